"""The summary of every window of consecutive rows, by merges alone.

The rows are cut into short blocks. A window that ends in a block is a head, which is part of the
block a window earlier; a middle, which all these windows share; and a tail within the block. No
summary is ever subtracted, so a row leaves no trace once it has left the window.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._kernels import device, qr
from .._kernels.arithmetic import choose, cleared, epsilon, held
from .._kernels.batching import lanewise
from .._kernels.compensated import exact
from .._kernels.tiles import piece_size
from .rows import Rows
from .summary import Summary, Targets, empty_like, merge

T = TypeVar("T")

BLOCK = 16


def over_windows(
    model: Callable[[Summary], T],
    rows: Rows,
    window: int,
    summarise: Callable[[Rows], Summary],
    triangles: bool,
) -> T:
    """For each row, `model` of the summary of the `window` rows that end there.

    `summarise` is for whole blocks, and gives `triangles` or not.
    """
    m, d = rows.X.shape
    expanding, size = window >= m, max(BLOCK, 2 * d)
    size = min(window, m) if min(window, m) <= 2 * size else size
    count = -(-m // size)
    block_bytes = 4 * size * (d + 3) * (d + rows.targets.shape[1] + 1)
    per_tile = piece_size(count, block_bytes, device.current().tile_bytes)
    count += -count % per_tile
    rows = Rows(
        rows.X,
        None if rows.y is None else rows.targets,
        rows.present if rows.weights is None else rows.weights,
    )

    def blocks(delay: int) -> Rows:
        def of_one(leaf: Array) -> Array:
            padding = [(delay, count * size - m - delay, 0)] + [(0, 0, 0)] * (leaf.ndim - 1)
            return lax.pad(leaf, jnp.zeros((), leaf.dtype), padding).reshape(
                count, size, *leaf.shape[1:]
            )

        return jax.tree.map(of_one, rows)

    def of_block(tail: Rows, head: Rows | None, middle: Summary | None) -> T:
        size = sys.maxsize if triangles else d
        found = lanewise(partial(_within_block, triangles=triangles), size, tail, head, middle)
        return jax.tree.map(
            lambda leaf: leaf.astype(rows.X.dtype) if leaf.dtype.kind == "f" else leaf,
            jax.vmap(model)(found),
        )

    tails, middles = blocks(0), None
    if size < min(window, m):
        whole, part = (
            (1 << (count - 1).bit_length(), 0) if expanding else divmod(window - size, size)
        )
        middles = _earlier_blocks(jax.vmap(summarise)(tails), whole)
        if part:
            ends = jax.vmap(summarise)(jax.tree.map(lambda leaf: leaf[:, -part:], tails))
            middles = _merge_each(_delayed(ends, whole + 1), middles)
    parts = tails, None if expanding else blocks(window), middles
    tiles = jax.tree.map(
        lambda leaf: leaf.reshape(count // per_tile, per_tile, *leaf.shape[1:]), parts
    )
    found = lax.map(jax.checkpoint(lambda tile: jax.vmap(of_block)(*tile)), tiles)
    return jax.tree.map(lambda leaf: leaf.reshape(count * size, *leaf.shape[3:])[:m], found)


def _within_block(
    tail: Rows, head: Rows | None, middle: Summary | None, triangles: bool
) -> Summary:
    """The windows that end in one block."""

    def add_row(seen: Summary, row: Rows) -> Summary:
        return merge(seen, _of_row(row, triangles))

    empty = empty_like(_of_row(jax.tree.map(lambda leaf: leaf[0], tail), triangles))
    found = lax.scan(lambda seen, row: (add_row(seen, row),) * 2, middle or empty, tail)[1]
    if head is None:
        return found
    later = lax.scan(lambda seen, row: (add_row(seen, row), seen), empty, head, reverse=True)[1]
    found = jax.vmap(merge)(later, found)
    return jax.tree.map(lambda leaf: held(leaf) if leaf.dtype.kind == "f" else leaf, found)


def _of_row(row: Rows, triangles: bool) -> Summary:
    assert row.weights is not None
    x, weight = device.widen((row.X, row.weights.astype(row.X.dtype)))
    present = weight != 0
    finite = ~present | (jnp.all(lax.is_finite(x), 0) & (weight > 0) & lax.is_finite(weight))
    x, weight = cleared(present & finite, (x, weight))
    d, t, targets = len(x), 0 if row.y is None else len(row.y), None

    def zeros(*shape: int) -> Array:
        return jnp.zeros((*shape, *weight.shape), x.dtype)

    if row.y is not None:
        y = cleared(present, device.widen(row.y))
        usable = lax.is_finite(y)
        targets = Targets(exact(cleared(usable, y)[None]), zeros(d, t), zeros(t), usable)
    return Summary(
        present.astype(x.dtype),
        weight[None],
        exact(x[None]),
        zeros(d, d),
        zeros(d),
        zeros() + epsilon(row.X),
        finite,
        targets,
        qr.Triangle(zeros(d, d), zeros(d, t), zeros(t)) if triangles else None,
    )


def _merge_each(first: Summary, second: Summary) -> Summary:
    return jax.vmap(lambda a, b: lanewise(merge, a.lane_size, a, b))(first, second)


def _delayed(batch: Summary, steps: Any) -> Summary:
    """Member i is the one `steps` before it, or empty."""
    source = jnp.arange(len(batch.count)) - steps
    taken = jax.tree.map(
        lambda leaf: leaf.at[source].get(mode="clip", wrap_negative_indices=False), batch
    )
    return jax.vmap(choose)(source >= 0, taken, empty_like(batch))


def _earlier_blocks(blocks: Summary, count: int) -> Summary:
    """For each block the merge of the `count` before it, from runs that double in length."""

    def double(bit: Array, state: tuple[Summary, Summary]) -> tuple[Summary, Summary]:
        runs, found = state
        covered = count & ((1 << bit) - 1)
        found = lax.cond(
            count >> bit & 1,
            lambda: _merge_each(_delayed(runs, covered + 1), found),
            lambda: found,
        )
        return _merge_each(_delayed(runs, 1 << bit), runs), found

    return lax.fori_loop(0, count.bit_length(), double, (blocks, empty_like(blocks)))[1]
