"""Factorisations and iterations. They take matrices, and know no summary or model."""
