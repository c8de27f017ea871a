"""The one optax loop behind every iterative fit."""
