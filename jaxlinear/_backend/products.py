"""Ways to form the `Products` of one slab of rows."""

import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import diagonal
from .._math.rows import Rows
from .slabs import BLOCK_ROWS, ONE_BLOCK
from .sums import Extent, Multiply, Products, memberships

PANEL = 128  # a product of two panels this wide runs at full speed
MOST_PANELS = 4
FEW_TARGETS = 8
MANY_CLASSES = 64  # from here on, adding each row to its class beats a product with indicators


def across(left: Array, right: Array) -> Array:
    """leftᵀ right."""
    return lax.dot_general(left, right, (((0,), (0,)), ((), ())))


def by_matrices(
    rows: Rows, n_classes: int, extent: Extent, square: Callable[[Array, Array], Array] = across
) -> Products:
    X, y = rows.X, rows.targets
    shares = memberships(rows._replace(labels=None), 1).T
    left, scaled = (X * shares, y * shares) if rows.weighted else (X, y)
    xx = square(left, X) if extent == "covariance" else jnp.sum(left * X, 0)
    if n_classes >= MANY_CLASSES:
        weights, x = rows.class_sums(shares, n_classes)[:, 0], rows.class_sums(left, n_classes)
        xy = across(left, y)
    else:
        members = memberships(rows, n_classes)
        few = y.shape[1] <= FEW_TARGETS
        sums = _flat_times(jnp.concatenate([members, scaled.T]) if few else members, X)
        counted = rows.weights is None and rows.labels is None
        weights = jnp.full(1, len(X), X.dtype) if counted else jnp.sum(members, 1)
        x, xy = sums[:n_classes], sums[n_classes:].T if few else across(left, y)
    return Products(weights, x, xx, jnp.sum(scaled, 0), xy, jnp.sum(scaled * y, 0))


def fits_one_product(rows: Rows, n_classes: int, extent: Extent) -> bool:
    return extent == "covariance" and n_classes + rows.targets.shape[1] <= FEW_TARGETS


def by_one_product(
    rows: Rows, n_classes: int, square: Callable[[Array, Array], Array] = across
) -> Products:
    """With a few targets and the classes' indicators as more columns, one product has it all."""
    d, c = rows.X.shape[1], rows.X.shape[1] + rows.targets.shape[1]
    indicators = memberships(
        rows._replace(weights=None if rows.weighted else rows.weights), n_classes
    )
    table = jnp.hstack([rows.X, rows.targets, indicators.T])
    if rows.weighted:  # on both sides, so that there is one table to store
        table *= lax.sqrt(rows.row_weights())[:, None]
    found = square(table, table)
    squares = diagonal(found)
    return Products(
        squares[c:], found[c:, :d], found[:d, :d], found[c, d:c], found[:d, d:c], squares[d:c]
    )


def _flat_times(flat: Array, X: Array) -> Array:
    """`flat @ X`. XLA is slow for a single row, and transposes all of X if only X is batched."""
    batched = flat + 0 * X[0, 0]
    return batched @ X if len(flat) > 1 else (jnp.concatenate([batched, flat]) @ X)[:1]


def by_panels(left: Array, right: Array) -> Array:
    """leftᵀ right, where that is symmetric. Of a large one only a triangle of panels is formed."""
    d = left.shape[1]
    width = -(-d // (MOST_PANELS * PANEL)) * PANEL
    edges = [*range(0, max(d - width // 2, 1), width), d]
    strips: list[Array] = []
    for start, stop in itertools.pairwise(edges):
        above = [earlier[start:stop].T for earlier in strips]
        strips.append(jnp.vstack([*above, across(left[:, start:], right[:, start:stop])]))
    return jnp.hstack(strips)


def in_blocks(multiply: Multiply, rows: Rows, n_classes: int, extent: Extent) -> Products:
    """Float32 rounding grows with the length of a sum, so short blocks are summed first."""
    m, d = rows.X.shape
    size = max(BLOCK_ROWS, 2 * d, 2 * n_classes)
    if m <= 2 * size:
        return multiply(rows, n_classes, extent)
    whole = m - m % size
    blocks = jax.tree.map(lambda a: a[:whole].reshape(m // size, size, *a.shape[1:]), rows)

    def of_rows(rows: Rows) -> Products:
        return multiply(rows, n_classes, extent)

    found = jax.tree.map(_total, jax.vmap(of_rows)(blocks))
    if whole == m:
        return found
    return jax.tree.map(jnp.add, found, of_rows(jax.tree.map(lambda a: a[whole:], rows)))


def _total(parts: Array) -> Array:
    """Along the first axis and in the working type. Without float64, as a tree of short sums."""
    parts = parts.astype(float)
    while parts.dtype != np.float64 and len(parts) > 64:
        parts = jnp.pad(parts, [(0, -len(parts) % 32)] + [(0, 0)] * (parts.ndim - 1))
        parts = jnp.sum(parts.reshape(len(parts) // 32, 32, *parts.shape[1:]), 1)
    return jnp.sum(parts, 0)


def count_terms(rows: Rows, n_classes: int, extent: Extent) -> int:
    """How many operands `by_reduction` would have."""
    d, t = rows.X.shape[1], rows.targets.shape[1]
    return (d * (d + 1) // 2 if extent == "covariance" else d) + (d + 1) * (n_classes + t) + 2 * t


def _in_short_blocks(m: int) -> tuple[int, ...]:
    """A shape for m rows whose last axis is short. Where it can, it needs no padding."""
    sizes = range(BLOCK_ROWS, BLOCK_ROWS // 4, -1)
    size = next((size for size in sizes if m % size == 0), BLOCK_ROWS)
    return (m,) if m <= ONE_BLOCK else (-(-m // size), size)


def _add_all(left: list[Array], right: list[Array]) -> list[Array]:
    return list(map(lax.add, left, right))


def by_reduction(rows: Rows, n_classes: int, extent: Extent) -> Products:
    """One many-operand reduction reads the rows once, and stores nothing on the way."""
    (m, d), t, dtype = rows.X.shape, rows.targets.shape[1], rows.X.dtype
    length = _in_short_blocks(m)

    def columns(table: Array) -> list[Array]:
        table = table.reshape(m, table.size // m)
        if len(length) > 1:
            table = jnp.pad(table, [(0, -m % length[1]), (0, 0)]).reshape(*length, table.shape[1])
        return [lax.index_in_dim(table, j, len(length), False) for j in range(table.shape[-1])]

    plain = columns(rows.X) + columns(rows.targets)
    (share,) = columns(memberships(rows._replace(labels=None), 1).T)
    weighted = [lax.mul(share, z) for z in plain] if rows.weighted else plain
    terms, c = [share, *weighted], d + t
    if rows.labels is not None:
        (label,), zero = columns(rows.labels), lax.full_like(share, 0)
        # By arithmetic, since a GPU would store the results of comparisons.
        masks = [lax.max(1 - lax.abs(label.astype(dtype) - k), zero) for k in range(n_classes)]
        terms = [lax.mul(mask, term) for mask in masks for term in terms]
    first = len(terms)
    of_X = {
        "means": [],
        "variances": [(i, i) for i in range(d)],
        "covariance": [(i, j) for i in range(d) for j in range(i + 1)],
    }[extent]
    of_y = [(i, j) for i in range(d, c) for j in (*range(d), i)] if of_X else []
    terms += [lax.mul(weighted[i], plain[j]) for i, j in of_X + of_y]
    sums = lax.reduce(terms, [np.zeros((), dtype)] * len(terms), _add_all, (len(length) - 1,))

    if extent == "covariance":
        high, low = np.maximum(*np.ogrid[:d, :d]), np.minimum(*np.ogrid[:d, :d])
        square = (first + high * (high + 1) // 2 + low).ravel()
    else:
        square = first + np.arange(len(of_X))
    order = [*range(first), *square, *range(first + len(of_X), len(terms))]

    every = jnp.stack([sums[i] for i in order], -1)
    every = jnp.sum(every, 0) if len(length) > 1 else every
    by_class, xx, targets = (
        every[start:stop]
        for start, stop in [
            (0, first),
            (first, first + len(square)),
            (first + len(square), len(order)),
        ]
    )
    by_class, targets = (
        by_class.reshape(n_classes, c + 1),
        targets.reshape(len(of_y) // (d + 1), d + 1),
    )
    xx = xx.reshape(d, d) if extent == "covariance" else xx
    of_targets = by_class[0, d + 1 :], targets[:, :d].T, targets[:, d]
    return Products(by_class[:, 0], by_class[:, 1 : d + 1], xx, *of_targets)
