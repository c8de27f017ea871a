"""Pickles name this package."""
