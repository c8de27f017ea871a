"""Symmetric matrices that users hold, with the digits of their own type."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import diagonal, promote, safe_sqrt, zero_unless
from . import arrays
from .arrays import Data

# How far two entries that should be equal may differ, and how indefinite a matrix may be.
ROUNDINGS = 32


class Symmetric(NamedTuple):
    high: Array
    low: tuple[Array, ...]  # as `Rows.X_low`
    epsilon: Array  # of the entries as they came

    def read(self) -> tuple[Array, Array]:
        """In the working type, or else zeros; and whether it is finite and symmetric."""
        matrix = sum(promote(self.low), promote(self.high))
        frozen = jnp.abs(lax.stop_gradient(matrix))
        scale = safe_sqrt(diagonal(frozen))
        # Without a large diagonal, as in an indefinite matrix, the rows' own sizes set the scale.
        rows = jnp.max(frozen, 1)
        size = jnp.maximum(scale * scale[:, None], jnp.minimum(rows, rows[:, None]))
        valid = jnp.all(jnp.abs(matrix - matrix.T) <= ROUNDINGS * self.epsilon * size)
        valid &= jnp.all(lax.is_finite(frozen))
        matrix = zero_unless(valid, matrix)
        return (matrix + matrix.T) / 2, valid


def square(value: Data, name: str) -> Any:
    array = arrays.numeric(value, name)
    if array.ndim != 2 or array.shape[0] != array.shape[1] or not array.size:
        raise ValueError(
            f"{name} has shape {array.shape}; pass a square matrix, or map over a batch with "
            "jax.vmap"
        )
    return array


def symmetric(array: Any, dtype: np.dtype) -> Symmetric:
    high, low = arrays.words(array, dtype)
    own = jnp.finfo(array.dtype if array.dtype.kind not in "iub" else np.float64).eps
    held = float(np.finfo(dtype).eps) ** (1 + arrays.is_concrete(array))
    return Symmetric(high, low, np.asarray(max(float(own), held), dtype))  # type: ignore[arg-type]
