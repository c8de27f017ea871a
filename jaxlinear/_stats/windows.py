"""The summary of every window of consecutive rows, by merges alone.

The rows are cut into short blocks. A window that ends in a block is a head, which is part of the
block a window earlier; a middle, which all these windows share; and a tail within the block. No
summary is ever subtracted, so a row leaves no trace once it has left the window.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import Triangle, backend, mapped_in_tiles
from .._math.arithmetic import choose, cleared, epsilon, is_float, promote
from .._math.compensated import exact
from .._math.rows import Rows
from .summary import Summary
from .triangular import TriangularSummary

T = TypeVar("T")

BLOCK = 16


def over_windows(
    model: Callable[..., T],
    rows: Rows,
    window: int,
    summarise: Callable[[Rows], Summary],
    triangles: bool,
    *shared: Any,
) -> T:
    """For each row, `model(summary, *shared)` of the `window` rows that end there.

    `summarise` is for whole blocks, and gives `triangles` or not.
    """
    m, d = rows.X.shape
    expanding, size = window >= m, max(BLOCK, 2 * d)
    size = min(window, m) if min(window, m) <= 2 * size else size
    count = -(-m // size)
    rows = Rows(rows.X, rows.targets, rows.present if rows.weights is None else rows.weights)

    def blocks(delay: int) -> Rows:
        def of_one(leaf: Array) -> Array:
            padding = [(delay, count * size - m - delay, 0)] + [(0, 0, 0)] * (leaf.ndim - 1)
            return lax.pad(leaf, jnp.zeros((), leaf.dtype), padding).reshape(
                count, size, *leaf.shape[1:]
            )

        return jax.tree.map(of_one, rows)

    def of_block(parts: tuple[Rows, Rows | None, Summary | None], *shared: Any) -> T:
        found = jax.vmap(lambda summary: model(summary, *shared))(_within_block(*parts, triangles))
        return jax.tree.map(
            lambda leaf: leaf.astype(rows.X.dtype) if leaf.dtype.kind == "f" else leaf, found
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
    heads = None if expanding else blocks(window)
    block_bytes = 4 * size * (d + 3) * (d + rows.targets.shape[1] + 1)
    found = mapped_in_tiles(
        of_block, (tails, heads, middles), *shared, member_bytes=block_bytes, features=d
    )
    return jax.tree.map(lambda leaf: leaf.reshape(count * size, *leaf.shape[2:])[:m], found)


def _within_block(
    tail: Rows, head: Rows | None, middle: Summary | None, triangles: bool
) -> Summary:
    """The windows that end in one block."""

    def add_row(seen: Summary, row: Rows) -> Summary:
        return seen.merge(_of_row(row, triangles))

    empty = _of_row(jax.tree.map(lambda leaf: leaf[0], tail), triangles).emptied()
    found = lax.scan(lambda seen, row: (add_row(seen, row),) * 2, middle or empty, tail)[1]
    if head is None:
        return found
    later = lax.scan(lambda seen, row: (add_row(seen, row), seen), empty, head, reverse=True)[1]
    return jax.tree.map(
        lambda a: backend().hold(a) if is_float(a) else a, _merge_each(later, found)
    )


def _of_row(row: Rows, triangles: bool) -> Summary:
    assert row.weights is not None and row.y is not None
    x, y, weight = promote((row.X, row.y, row.weights.astype(row.X.dtype)))
    d, t, present = len(x), len(y), weight != 0
    finite = ~present | (jnp.all(lax.is_finite(x)) & (weight > 0) & lax.is_finite(weight))
    y_finite = ~present | lax.is_finite(y)
    found = Summary(
        count=present.astype(x.dtype),
        weights=cleared(finite, weight)[None],
        x_centre=exact(cleared(present & finite, x)[None]),
        xx=jnp.zeros((d, d)),
        rounding=jnp.zeros(d),
        finite=finite,
        data_epsilon=jnp.asarray(epsilon(row.X), float),
        y_centre=exact(cleared(present & y_finite, y)[None]),
        xy=jnp.zeros((d, t)),
        yy=jnp.zeros(t),
        y_finite=y_finite,
    )
    if not triangles:
        return found
    return TriangularSummary(**found.sums(), triangle=Triangle(found.xx, found.xy, found.yy))


def _merge_each(first: Summary, second: Summary) -> Summary:
    return jax.vmap(Summary.merge)(first, second)


def _delayed(batch: Summary, steps: Any) -> Summary:
    """Member i is the one `steps` before it, or empty."""
    source = jnp.arange(len(batch.count)) - steps
    taken = jax.tree.map(
        lambda leaf: leaf.at[source].get(mode="clip", wrap_negative_indices=False), batch
    )
    return jax.vmap(choose)(source >= 0, taken, batch.emptied())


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

    return lax.fori_loop(0, count.bit_length(), double, (blocks, blocks.emptied()))[1]
