"""Passes over one data set, a block at a time, so that it is never copied."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._math.arithmetic import tree_where, zero_unless
from .._math.rows import Rows
from . import shards
from .chunks import cut, piece_size
from .control import is_symbolic, size_in_bytes, varying_like
from .platform import CPU, TPU, inside_a_fit, platform

T = TypeVar("T")


def _block_rows(rows: Rows, least: int, extra_bytes: int, block_bytes: int) -> int:
    """The rows in a block, so that its float64 copy fits `block_bytes`.

    Long blocks are rounded up.
    """
    count = len(rows.X)
    row_bytes = 2 * (size_in_bytes(rows) // count + extra_bytes)
    size = piece_size(count, row_bytes, max(block_bytes, least * row_bytes))
    return size if size <= 1024 else min(size + -size % 256, count)


def _block(term: Callable[..., T], size: int, step: Array, rows: Rows, shared: Any) -> T:
    count = len(rows.X)
    start = lax.min(step * size, count - size)  # the last block overlaps the one before it
    fresh = lax.iota(step.dtype, size) >= step * size - start if count % size else None
    return term(jax.tree.map(lambda leaf: cut(leaf, start, size), rows).only(fresh), *shared)


def sum_rows(
    term: Callable[..., T],
    rows: Rows,
    *shared: Any,
    merge: Callable[[T, T], T] = partial(jax.tree.map, lax.add),  # noqa: B008
    least: int = 1,
    extra_bytes: int = 0,
) -> T:
    """The total of `term(block, *shared)`, which must ignore rows of weight zero.

    A block has at least `least` rows, to pay for a large result. `term` adds `extra_bytes` to each.
    """
    count = len(rows.X)

    def walk(block_bytes: int, rows: Rows, shared: Any) -> T:
        size = _block_rows(rows, least, extra_bytes, block_bytes)
        if size == count:
            return term(rows, *shared)
        block = jax.jit(jax.checkpoint(partial(_block, term, size), prevent_cse=False))
        shapes = jax.eval_shape(block, 0, rows, shared)
        zeros = varying_like(
            jax.tree.map(lambda s: lax.full(s.shape, 0, s.dtype), shapes), rows, shared
        )
        return lax.fori_loop(
            0, -(-count // size), lambda i, sofar: merge(sofar, block(i, rows, shared)), zeros
        )

    if shards.splitting_axes(rows, count)[1]:  # the compiler splits whole arrays, but not a loop
        return term(rows, *shared)
    if inside_a_fit():
        return walk(platform().block_bytes, rows, shared)
    if _block_rows(rows, least, extra_bytes, CPU.block_bytes) == count:
        return term(rows, *shared)
    cpu, other = partial(walk, CPU.block_bytes), partial(walk, TPU.block_bytes)
    return lax.platform_dependent(rows, shared, cpu=cpu, default=other)


def stack_rows(term: Callable[..., T], rows: Rows, *shared: Any, least: int = 1) -> T:
    """Like `sum_rows`, but the blocks' results are stacked along a new first axis."""
    size = _block_rows(rows, least, 0, platform().block_bytes)
    steps = jnp.arange(-(-len(rows.X) // size))
    return lax.map(lambda step: _block(term, size, step, rows, shared), steps)


def is_large(matrix: Array) -> bool:
    """Whether a second copy of this matrix is worth avoiding."""
    return not is_symbolic(*matrix.shape) and size_in_bytes(matrix) > platform().block_bytes


def overwrite_columns(
    function: Callable[[T, Any], tuple[T, Any]], arrays: T, extras: Any, count: int
) -> tuple[T, Any]:
    """Replace the `arrays` in place, in `count` blocks along their last axis.

    As in `lax.scan`, `function(blocks, extra)` returns the new blocks and a result that is stacked.
    The last block overlaps the one before it, and sees zeros there.
    """
    width = jax.tree.leaves(arrays)[0].shape[-1]
    size = -(-width // count)

    def write(arrays: T, given: tuple[Array, Any]) -> tuple[T, Any]:
        step, extra = given
        start = lax.min(step * size, width - size)
        fresh = start + jnp.arange(size) >= step * size
        old = jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, start, size, -1), arrays)
        new, result = function(zero_unless(fresh, old), extra)
        put = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=-1)
        return jax.tree.map(put, arrays, tree_where(fresh, new, old)), result

    return lax.scan(write, arrays, (jnp.arange(count), extras))
