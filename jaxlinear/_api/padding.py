"""Rounding the number of rows up, so that tables of many lengths share a few compiled programs."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._backend import outside_transformations, values_are_known
from .._math.rows import Rows

T = TypeVar("T")

MOST_VALUES = 1 << 19  # a larger copy is no longer cheap beside a compilation
SHORT_LENGTHS = 256, 1024, 4096  # longer tables go to the next power of two
CHEAP_WORK = 1 << 22  # multiplications, up to which a table may grow more than twofold


def _length(m: int, d: int) -> int:
    cheap = (size for size in SHORT_LENGTHS if m <= size and size * d * d <= CHEAP_WORK)
    return next(cheap, max(1 << (m - 1).bit_length(), 16))


def _can_pad(arrays: Any) -> bool:
    leaves = jax.tree.leaves(arrays)
    return (
        values_are_known(leaves)
        and sum(leaf.size for leaf in leaves) <= MOST_VALUES
        and all(jax.typeof(leaf).sharding.mesh.empty for leaf in leaves if isinstance(leaf, Array))
    )


def _where_it_was(new: np.ndarray, old: Any) -> Any:
    return jax.device_put(new, old.sharding) if isinstance(old, Array) and old.committed else new


def lengthened(array: Any, length: int) -> Any:
    """With rows of zeros. They are added on the host, where no shape needs a program."""
    if array is None or array.shape[0] == length:
        return array
    if isinstance(array, jax.core.Tracer):
        return jnp.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1))
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    with jax.transfer_guard_device_to_host("allow"):
        longer[: array.shape[0]] = array
    return _where_it_was(longer, array)


def shortened(result: T, length: int) -> T:
    """The first rows of each array in `result`."""

    def of_one(leaf: Array) -> Array:
        if len(leaf) == length or isinstance(leaf, jax.core.Tracer):
            return leaf if len(leaf) == length else leaf[:length]
        return jax.device_put(_where_it_was(jax.device_get(leaf)[:length], leaf))

    return jax.tree.map(of_one, result)


def padded(rows: Rows) -> Rows:
    """With more rows of weight zero, where that pays. Wide data stays wide."""
    if not _can_pad(rows):
        return rows
    m, d = rows.X.shape
    length = min(_length(m, CHEAP_WORK), d - 1) if rows.wide else _length(m, d)
    weights = np.ones(m, bool) if rows.weights is None else rows.weights
    return Rows(*(lengthened(part, length) for part in rows._replace(weights=weights)))


def row_by_row(function: Callable[..., T], fit: Any, X: Any, *more: Any) -> T:
    """`function(fit, X, *more)`, whose results have a row for each row of X and of `more`."""
    if X.ndim != 2 or not outside_transformations() or not _can_pad((X, more)):
        return function(fit, X, *more)
    length = _length(len(X), 1)
    with jax.transfer_guard_host_to_device("allow"):
        found = function(fit, *(lengthened(part, length) for part in (X, *more)))
    return shortened(found, len(X))
