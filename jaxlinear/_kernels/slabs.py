"""Reductions over the rows of one data set, a slab at a time, so that the rows are never copied."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
from jax import Array, lax

from . import plan, shards

T = TypeVar("T")

# Float32 dot products stay within a few roundings at this length.
BLOCK_ROWS = 256
ROWS_PER_COLUMN = 8  # keeps the blocks' own products small beside the rows


def reduce_rows(
    summarize: Callable[..., T],
    merge: Callable[[T, T], T],
    rows: Any,
    *shared: Any,
    least: int = 1,
    extra_bytes: int = 0,
) -> T:
    """`summarize(slab, *shared)` over slabs of `rows`, a pytree of arrays, merged into one.

    A slab has at least `least` rows, to pay for a large summary. `summarize` adds `extra_bytes` to
    each row.
    """

    def slab_rows(chosen: plan.Plan, rows: Any) -> int:
        leaves = jax.tree.leaves(rows)
        count = len(leaves[0])
        row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in leaves) // max(count, 1)
        if count * (row_bytes + extra_bytes) <= chosen.tile_bytes:
            return count
        size = max(plan.piece_size(chosen, count, row_bytes, extra_bytes), least)
        return min(size - size % BLOCK_ROWS if size > BLOCK_ROWS else size, count)

    def walk(chosen: plan.Plan, rows: Any, *shared: Any) -> T:
        count, size = len(jax.tree.leaves(rows)[0]), slab_rows(chosen, rows)
        if size == count:
            return summarize(rows, *shared)
        odd = count % size or size

        @jax.checkpoint
        def slab(step: Array, rows: Any, shared: Any) -> T:
            cut = partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
            return summarize(jax.tree.map(lambda a: cut(a, odd + step * size, size), rows), *shared)

        first = summarize(jax.tree.map(lambda leaf: leaf[:odd], rows), *shared)
        steps = (count - odd) // size
        return lax.fori_loop(0, steps, lambda i, sofar: merge(sofar, slab(i, rows, shared)), first)

    def local(rows: Any, *shared: Any) -> T:
        if slab_rows(plan.CPU, rows) == len(jax.tree.leaves(rows)[0]):
            return summarize(rows, *shared)
        return plan.by_platform(walk, rows, *shared)

    return shards.over_row_shards(local, merge, rows, *shared)


def block_count(count: int, width: int) -> int:
    """Into how many blocks a slab's products are cut. One that divides the rows is preferred."""
    target = max(BLOCK_ROWS, ROWS_PER_COLUMN * width)
    if count <= 2 * target:
        return 1
    fewest = -(-count // target)
    return next((n for n in range(fewest, 2 * fewest + 1) if count % n == 0), fewest)
