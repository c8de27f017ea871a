"""Cross products of columns."""

import jax.numpy as jnp
from jax import Array

from .arithmetic import dot


def cross_products(columns: Array, n_features: int) -> tuple[Array, Array]:
    """Of (blocks, c, rows): every column against the first `n_features`, and the others' squares."""
    squares = jnp.sum(columns[:, n_features:] ** 2, (0, 2))
    return dot(columns, columns[:, :n_features].mT).sum(0), squares
