"""Symmetric matrices that users hold, with the digits of their own type."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import diagonal, nan_unless, promote, reciprocal, safe_sqrt, zero_unless
from . import arrays, frames, matching
from .arrays import Data


class Symmetric(NamedTuple):
    high: Array
    low: tuple[Array, ...]  # as `Rows.X_low`
    epsilon: Array  # of the entries as they came

    def read(self) -> tuple[Array, Array]:
        """The matrix in the working type, and whether it is finite and symmetric.

        If not, it is zero.
        """
        matrix = sum(promote(self.low), promote(self.high))
        frozen = jnp.abs(lax.stop_gradient(matrix))
        # Each column's scale is √ of its diagonal entry. An indefinite matrix may lack those, and
        # then the other entries set it.
        others = jnp.max(frozen * reciprocal(safe_sqrt(jnp.max(frozen, 1))), 1)
        scale = jnp.maximum(safe_sqrt(diagonal(frozen)), others)
        # An inverse is asymmetric by about κ/20 roundings, so this allows for κ = 1e5 in float32.
        allowed = jnp.maximum(promote(self.epsilon) ** 0.4, 4 * self.epsilon)
        valid = jnp.all(jnp.abs(matrix - matrix.T) <= allowed * scale * scale[:, None])
        valid &= jnp.all(lax.is_finite(frozen))
        matrix = zero_unless(valid, matrix)
        return matrix / 2 + matrix.T / 2, valid


def square(value: Data, name: str, names: matching.Names | None = None) -> Any:
    """As an array. A frame's columns are put in the order of `names`, and its rows in theirs."""
    value = matching.columns(value, names, name)
    array, table = arrays.numeric(value, name), frames.indexed(value)
    arrays.require_known_shape(array, name)
    if getattr(table, "ndim", 0) == 2:
        rows, columns = (tuple(map(str, labels)) for labels in table.axes)
        if set(columns) <= set(rows) and (order := matching.places_of(columns, rows, name, "rows")):
            array = array[order]
    if array.ndim != 2 or array.shape[0] != array.shape[1] or not array.size:
        raise ValueError(
            f"{name} has shape {array.shape}; pass a square matrix, or map over a batch with "
            "jax.vmap"
        )
    return array


def symmetric(array: Any, dtype: np.dtype) -> Symmetric:
    high, low = arrays.words(array, dtype)
    narrowed = array.dtype.itemsize > dtype.itemsize
    for entries in (array.diagonal()[None], array.reshape(-1, 1)) if narrowed else ():
        if (too_small := arrays.underflows(entries, None, dtype)) is not None:
            high = nan_unless(~jnp.any(too_small), high)  # as one that is too large is infinite
    own = jnp.finfo(array.dtype if array.dtype.kind not in "iub" else np.float64).eps
    held = float(np.finfo(dtype).eps) ** 2
    return Symmetric(high, low, np.asarray(max(float(own), held), dtype))  # type: ignore[arg-type]
