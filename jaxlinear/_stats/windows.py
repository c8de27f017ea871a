"""The summary of every window of consecutive rows, by merges alone.

The rows are cut into short blocks. A window that ends in a block is a head, which is part of the
block a window earlier; a middle, which all these windows share; and a tail within the block. No
summary is ever subtracted, so a row leaves no trace once it has left the window. Each part is as
its own last row sees it, and is aged when it meets a later one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import map_rows
from .._linalg.qr import QR
from .._linalg.small import computed_once
from .._math.arithmetic import epsilon, is_float, promote, tree_where, zero_unless
from .._math.compensated import DoubleWord
from .._math.rows import Rows, is_moderate
from .decay import SortedRows, aged, aged_rows
from .summary import Summary
from .triangular import TriangularSummary

T = TypeVar("T")

BLOCK = 16


class Window(NamedTuple):
    """The static options of rolling windows."""

    rows: int
    min_rows: int = 0  # one with fewer is invalid


class _Block(NamedTuple):
    tail: Rows
    index_in_group: Array | None  # of each of those rows
    own: Any  # the model's argument for each
    head: Rows | None  # with its rows aged
    middle: Summary | None


def over_windows(
    model: Callable[..., T],
    table: SortedRows,
    window: Window,
    summarise: Callable[[Rows], Summary],
    triangles: bool,
    own: Any,
    *shared: Any,
) -> T:
    """For each row, `model(summary, own[row], *shared)` of the window that ends there.

    `summarise` is for whole blocks, and gives `triangles` or not.
    """
    (rows, _, index_in_group, halflife), (m, d), span = table, table.rows.X.shape, window.rows
    expanding, size = span >= m, max(BLOCK, 2 * d)
    size = min(span, m) if min(span, m) <= 2 * size else size
    count = -(-m // size)

    def blocks(tree: Any, delay: int = 0) -> Any:
        def of_one(leaf: Array) -> Array:
            padding = [(delay, count * size - m - delay, 0)] + [(0, 0, 0)] * (leaf.ndim - 1)
            padded = lax.pad(leaf, jnp.zeros((), leaf.dtype), padding)
            return padded.reshape(count, size, *leaf.shape[1:])

        return jax.tree.map(of_one, tree)

    def of_ends(delay: int) -> tuple[Rows, Array | None]:
        """Each block as its last row sees it, and that row's index in its group."""
        last = None if index_in_group is None else blocks(index_in_group, delay)[:, -1]
        return jax.vmap(partial(aged_rows, halflife=halflife))(blocks(rows, delay), last), last

    middles = None
    if size < min(span, m):
        whole, part = (1 << (count - 1).bit_length(), 0) if expanding else divmod(span - size, size)
        middles = _middles(summarise, *of_ends(0), whole, part, halflife)
    heads = None if expanding else of_ends(span)[0]
    parts = _Block(
        blocks(rows), blocks(index_in_group), blocks(table.like_rows(own)), heads, middles
    )

    row_bytes = 4 * size * (d + 3) * (d + rows.targets.shape[1] + 1)
    of_block = partial(_within_block, model, window, triangles)
    found = map_rows(of_block, parts, halflife, shared, row_bytes=row_bytes)
    return table.as_given(jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:m], found))


def _within_block(
    model: Callable[..., T],
    window: Window,
    triangles: bool,
    block: _Block,
    halflife: Array | None,
    shared: tuple[Any, ...],
) -> T:
    """The summaries of the windows that end in one block."""
    size, dtype = len(block.tail.X), block.tail.X.dtype
    empty = _of_row(jax.tree.map(lambda leaf: leaf[0], block.tail), triangles).emptied()

    def with_earlier(seen: Summary, row: Rows) -> tuple[Summary, Summary]:
        return seen.merge(_of_row(row, triangles)), seen

    def with_later(seen: Summary, step: tuple[Any, ...]) -> tuple[Summary, Any]:
        row, index_in_group, *others = step
        seen = aged(seen, 1, index_in_group, halflife).merge(_of_row(row, triangles))
        return seen, of_window(seen, index_in_group, *others)

    def of_window(found: Summary, index_in_group: Any, own: Any, head: Any, since_head: Array) -> T:
        if head is not None:
            found = aged(head, since_head, index_in_group, halflife).merge(found)
        if window.min_rows:
            found = tree_where(found.count >= window.min_rows, found, _invalid(empty))
        found = jax.tree.map(lambda a: computed_once(a) if is_float(a) else a, found)
        result = model(found, own, *shared)
        return jax.tree.map(lambda a: a.astype(dtype) if is_float(a) else a, result)

    heads = block.head and lax.scan(with_earlier, empty, block.head, reverse=True)[1]
    steps = *block[:3], heads, lax.iota(jnp.int32, size) + (window.rows - size + 1)
    return lax.scan(with_later, block.middle or empty, steps)[1]


def _invalid(empty: Summary) -> Summary:
    """It is not singular, so that it needs none of the routes for hard data."""
    identity = jnp.eye(len(empty.xx))
    found = empty.replace(xx=identity, finite=jnp.array(False))
    if isinstance(found, TriangularSummary):
        return found.replace(triangle=found.triangle._replace(r=identity))
    return found


def _of_row(row: Rows, triangles: bool) -> Summary:
    assert row.weights is not None and row.y is not None
    x, y, weight = promote((row.X, row.y, row.weights.astype(float)))
    d, t, present = len(x), len(y), weight != 0
    finite = ~present | (jnp.all(lax.is_finite(x)) & (weight > 0) & lax.is_finite(weight))
    y_finite = ~present | lax.is_finite(y)
    # An absent row is the origin of its own sums, for the derivative with respect to its weight.
    used = (
        (present | (is_moderate(row.X) & is_moderate(row.y))) & finite
        if row.weighted
        else present & finite
    )

    def centre(kept: Array, high: Array, low: tuple[Array, ...]) -> DoubleWord:
        high = jnp.where(present, high, lax.stop_gradient(high))
        return DoubleWord(
            *zero_unless(kept, (high[None], sum(promote(low), jnp.zeros_like(high))[None]))
        )

    found = Summary(
        count=present.astype(x.dtype),
        weights=zero_unless(used, weight)[None],
        squared_shares=present.astype(x.dtype),
        x_centre=centre(used, x, row.X_low),
        xx=jnp.zeros((d, d)),
        rounding=jnp.zeros(d),
        finite=finite,
        data_epsilon=jnp.asarray(epsilon(row.X), float),
        mean_epsilon=row.mean_epsilon,
        y_centre=centre(used & y_finite, y, row.y_low),
        xy=jnp.zeros((d, t)),
        yy=jnp.zeros(t),
        y_finite=y_finite,
    )
    if not triangles:
        return found
    return TriangularSummary(**found.sums(), triangle=QR(found.xx, found.xy, found.yy))


def _delayed(batch: Summary, steps: Any) -> Summary:
    """Member i is the one `steps` before it, or empty."""
    source = jnp.arange(len(batch.count)) - steps
    taken = jax.tree.map(
        lambda leaf: leaf.at[source].get(mode="clip", wrap_negative_indices=False), batch
    )
    return jax.vmap(tree_where)(source >= 0, taken, batch.emptied())


def _middles(
    summarise: Callable[[Rows], Summary],
    blocks: Rows,
    index_in_group: Array | None,
    whole: int,
    part: int,
    halflife: Array | None,
) -> Summary:
    """For each block, the `whole` ones before it and `part` rows before those.

    Runs of blocks double or gain a block, as the bits of `whole` say. `index_in_group` is that of
    each block's last row.
    """
    size, single = blocks.X.shape[1], jax.vmap(summarise)(blocks)

    def lengthened(runs: Summary, length: Any, earlier: Summary) -> Summary:
        def joined(early: Summary, late: Summary, index_in_group: Array | None) -> Summary:
            return aged(early, length * size, index_in_group, halflife).merge(late)

        return jax.vmap(joined)(_delayed(earlier, length), runs, index_in_group)

    def grow(runs: Summary, step: Array) -> tuple[Summary, None]:
        return lengthened(runs, step[0], tree_where(step[1] == 1, single, runs)), None

    steps: list[tuple[int, int]] = []  # the runs' length, and what they gain
    while (length := steps[0][0] if steps else whole) > 1:
        steps.insert(0, (length - 1, 1) if length % 2 else (length // 2, length // 2))
    runs = lax.scan(grow, single, jnp.array(steps, jnp.int32))[0] if steps else single
    if part:
        ends = jax.vmap(summarise)(jax.tree.map(lambda leaf: leaf[:, -part:], blocks))
        runs = lengthened(runs, whole, ends)
    return _delayed(runs, 1)
