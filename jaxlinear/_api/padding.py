"""Rounding the number of rows up, so that tables of many lengths share a few compiled programs."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._backend import values_are_known
from .._math.rows import Rows
from .result import on_host

T = TypeVar("T")

MOST_VALUES = 1 << 19  # a larger copy is no longer cheap beside a compilation
SHORT_LENGTHS = 256, 1024, 4096  # longer tables go to the next power of two
CHEAP_WORK = 1 << 22  # multiplications, up to which a table may grow more than twofold


def _length(m: int, d: int) -> int:
    cheap = (size for size in SHORT_LENGTHS if m <= size and size * d * d <= CHEAP_WORK)
    return next(cheap, max(1 << (m - 1).bit_length(), 16))


def _can_pad(*arrays: Any) -> bool:
    given = [array for array in arrays if array is not None]
    return (
        values_are_known(given)
        and sum(array.size for array in given) <= MOST_VALUES
        and all(isinstance(a, np.ndarray) or jax.typeof(a).sharding.mesh.empty for a in given)
    )


def lengthened(array: Any, length: int) -> Any:
    """Append rows of zeros. That is done on the host, so that no new shape is compiled."""
    if array is None or (shape := array.shape)[0] == length:
        return array
    if isinstance(array, jax.core.Tracer):
        return jnp.pad(array, [(0, length - shape[0])] + [(0, 0)] * (len(shape) - 1))
    longer = np.zeros((length, *shape[1:]), array.dtype)
    longer[: shape[0]] = on_host(array)
    return jax.device_put(longer, array.sharding) if getattr(array, "committed", False) else longer


def shortened(result: T, length: int) -> T:
    """The first rows of each array in `result`."""

    def of_one(leaf: Array) -> Array:
        if len(leaf) == length:
            return leaf
        if isinstance(leaf, jax.core.Tracer):
            return leaf[:length]
        return jax.device_put(on_host(leaf)[:length], leaf.sharding if leaf.committed else None)

    return jax.tree.map(of_one, result)


def padded(rows: Rows) -> Rows:
    """Append rows of weight zero up to a standard length, if that pays. Wide data stays wide."""
    if not _can_pad(*jax.tree.leaves(rows)):
        return rows
    m, d = rows.X.shape
    length = min(_length(m, CHEAP_WORK), d - 1) if rows.wide else _length(m, d)
    weights: Any = np.arange(length) < m if rows.weights is None else rows.weights
    return jax.tree.map(lambda part: lengthened(part, length), rows._replace(weights=weights))


def padded_for_predictions(rows: Rows) -> Rows:
    """Append rows of zeros up to a standard length. The caller drops their results."""
    if rows.X.ndim != 2 or not _can_pad(*jax.tree.leaves(rows)):
        return rows
    return jax.tree.map(lambda part: lengthened(part, _length(len(rows.X), 1)), rows)
