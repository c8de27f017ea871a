"""Passes over the rows of one data set, a slab at a time, so that the rows are never copied."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._math.rows import Rows
from . import context, shards
from .batching import size_in_bytes, varying_like
from .tiles import cut, piece_size

T = TypeVar("T")

CACHE_BYTES = 9 << 18  # how much data one step of a loop takes on a CPU
DEVICE_BYTES = 1 << 29  # and on an accelerator whose memory is not known
BLOCK_ROWS = 256  # sums of this many terms stay within a few roundings
ONE_BLOCK = 4 * BLOCK_ROWS


def _slab_rows(rows: Rows, least: int, extra_bytes: int, tile_bytes: int) -> int:
    """All rows if they are few, and otherwise whole blocks where a slab has room for them."""
    count = len(rows.X)
    row_bytes = size_in_bytes(rows) // count + extra_bytes
    size = piece_size(count, row_bytes, max(tile_bytes, least * row_bytes))
    return size if size <= ONE_BLOCK else min(size + -size % BLOCK_ROWS, count)


def _slab(term: Callable[..., T], size: int, step: Array, rows: Rows, shared: Any) -> T:
    count = len(rows.X)
    start = lax.min(step * size, count - size)  # the last slab overlaps the one before it
    fresh = lax.iota(step.dtype, size) >= step * size - start if count % size else None
    return term(jax.tree.map(lambda leaf: cut(leaf, start, size), rows).only(fresh), *shared)


def _add(left: T, right: T) -> T:
    return jax.tree.map(lax.add, left, right)


def sum_over_slabs(
    term: Callable[..., T],
    rows: Rows,
    *shared: Any,
    merge: Callable[[T, T], T] = _add,
    least: int = 1,
    extra_bytes: int = 0,
) -> T:
    """The total of `term(slab, *shared)`, which must ignore rows of weight zero.

    A slab has at least `least` rows, to pay for a large result. `term` adds `extra_bytes` to each.
    """
    count = len(rows.X)

    def walk(tile_bytes: int, rows: Rows, shared: Any) -> T:
        size = _slab_rows(rows, least, extra_bytes, tile_bytes)
        if size == count:
            return term(rows, *shared)
        slab = jax.jit(jax.checkpoint(partial(_slab, term, size), prevent_cse=False))
        shapes = jax.eval_shape(slab, 0, rows, shared)
        zeros = varying_like(
            jax.tree.map(lambda s: lax.full(s.shape, 0, s.dtype), shapes), rows, shared
        )
        return lax.fori_loop(
            0, -(-count // size), lambda i, sofar: merge(sofar, slab(i, rows, shared)), zeros
        )

    if shards.splitting_axes(rows, count)[1]:  # the compiler splits whole arrays, but not a walk
        return term(rows, *shared)
    if context.inside_a_fit():
        return walk(context.current().tile_bytes, rows, shared)
    if count * extra_bytes + size_in_bytes(rows) <= CACHE_BYTES:
        return term(rows, *shared)
    cpu, other = partial(walk, CACHE_BYTES), partial(walk, DEVICE_BYTES)
    return lax.platform_dependent(rows, shared, cpu=cpu, default=other)


def stack_over_slabs(term: Callable[..., T], rows: Rows, *shared: Any, least: int = 1) -> T:
    """Likewise, with the slabs' results along a new first axis."""
    size = _slab_rows(rows, least, 0, min(context.current().tile_bytes, DEVICE_BYTES))
    steps = jnp.arange(-(-len(rows.X) // size))
    return lax.map(lambda step: _slab(term, size, step, rows, shared), steps)
