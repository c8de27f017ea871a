"""Passes over the rows of one data set, a slab at a time, so that the rows are never copied."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from . import device, shards
from .arithmetic import add, varying_like
from .tiles import cut, piece_size, size_in_bytes

T = TypeVar("T")

BLOCK_ROWS = 256  # sums of this many terms stay within a few roundings
ONE_BLOCK = 4 * BLOCK_ROWS


def _slab_rows(rows: Any, least: int, extra_bytes: int, tile_bytes: int) -> int:
    """All rows if they are few, and otherwise whole blocks where a slab has room for them."""
    count = len(jax.tree.leaves(rows)[0])
    row_bytes = size_in_bytes(rows) // count + extra_bytes
    size = piece_size(count, row_bytes, max(tile_bytes, least * row_bytes))
    if size <= ONE_BLOCK:
        return size
    size = -(-size // 2) if size + -size % BLOCK_ROWS > count else size
    return size + -size % BLOCK_ROWS


def _slab(term: Callable[..., T], size: int, step: Array, rows: Any, shared: Any) -> T:
    count = len(jax.tree.leaves(rows)[0])
    start = lax.min(step * size, count - size)  # the last slab overlaps the one before it
    fresh = lax.iota(step.dtype, size) >= step * size - start if count % size else None
    return term(jax.tree.map(lambda leaf: cut(leaf, start, size), rows), fresh, *shared)


def sum_over_slabs(
    term: Callable[..., T],
    rows: Any,
    *shared: Any,
    merge: Callable[[T, T], T] = add,
    least: int = 1,
    extra_bytes: int = 0,
) -> T:
    """The total of `term(slab, fresh, *shared)` over `rows`, a pytree of arrays.

    `fresh` marks the rows that count, or is None for all. A slab has at least `least` rows, to pay
    for a large result. `term` adds `extra_bytes` to each row.
    """
    count = len(jax.tree.leaves(rows)[0])

    def walk(tile_bytes: int, rows: Any, shared: Any) -> T:
        size = _slab_rows(rows, least, extra_bytes, tile_bytes)
        if size == count:
            return term(rows, None, *shared)
        slab = jax.jit(jax.checkpoint(partial(_slab, term, size), prevent_cse=False))
        shapes = jax.eval_shape(slab, 0, rows, shared)
        zeros = varying_like(
            jax.tree.map(lambda s: lax.full(s.shape, 0, s.dtype), shapes), rows, shared
        )
        return lax.fori_loop(
            0, -(-count // size), lambda i, sofar: merge(sofar, slab(i, rows, shared)), zeros
        )

    if shards.splitting_axes(rows, count)[1]:  # the compiler splits whole arrays, but not a walk
        return term(rows, None, *shared)
    if device.is_lowering():
        return walk(device.current().tile_bytes, rows, shared)
    cpu, other = (partial(walk, chosen.tile_bytes) for chosen in (device.CPU, device.TPU))
    if count * extra_bytes + size_in_bytes(rows) <= device.CPU.tile_bytes:
        return term(rows, None, *shared)
    return lax.platform_dependent(rows, shared, cpu=cpu, default=other)


def stack_over_slabs(term: Callable[..., T], rows: Any, *shared: Any, least: int = 1) -> T:
    """Likewise, with the slabs' results along a new first axis."""
    count = len(jax.tree.leaves(rows)[0])
    size = _slab_rows(rows, least, 0, device.current().tile_bytes)
    steps = jnp.arange(-(-count // size))
    return lax.map(lambda step: _slab(term, size, step, rows, shared), steps)
