"""The sums of products over one block of rows."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import epsilon, promote
from .._math.rows import Rows

MOST_PANELS, PANEL_STEP, NARROWEST = 4, 32, 64  # narrower panels would not run at full speed
FEW_COLUMNS = 8
MOST_TERMS = 64  # a reduction with more operands is slow, both to compile and to run
MANY_CLASSES = 64  # from here on, adding each row to its class beats a product with indicators
SHORT_SUM = 256  # sums of this many terms stay within a few roundings

Extent = Literal["means", "variances", "covariance"]  # how much of XᵀX is wanted
Origins = tuple[Array, Array]  # of X, (1 or K, d), and of y, (1, t)
Panels = tuple[Array, ...]  # bands of rows of a symmetric matrix, from the diagonal on


class Products(NamedTuple):
    """Weighted sums over the rows. There are K classes, d features and t targets."""

    weights: Array  # (K,)
    x: Array  # (K, d)
    xx: Panels  # or the diagonal alone
    y: Array  # (t,)
    xy: Array  # (d, t)
    yy: Array  # (t,)
    squares: Array | None = None  # (d,): the diagonal of `xx` once more, with less rounding


def products(rows: Rows, origins: Origins, n_classes: int, extent: Extent) -> Products:
    """Sum the products of the rows about the `origins`, in the type of those.

    The rows' weights must already be their shares of the total.
    """
    m, d = rows.X.shape
    size = max(SHORT_SUM, 2 * d, 2 * n_classes)
    if origins[0].dtype != np.float64 and m > 2 * size:
        count = -(-m // size)
        return _in_short_sums(rows, origins, -(-m // count), n_classes, extent)
    if fits_one_reduction(rows, n_classes, extent):
        return _by_reduction(rows, origins, n_classes, extent)
    X, y = rows.centred_X(origins[:1]), rows.centred_y(origins[1:])
    return _by_matrices(Rows(X, y, rows.weights, rows.labels), n_classes, extent)


def fits_one_reduction(rows: Rows, n_classes: int, extent: Extent) -> bool:
    """Whether the sums are so few that they take no matrix product."""
    d, t = rows.X.shape[1], rows.targets.shape[1]
    of_X = d * (d + 1) // 2 if extent == "covariance" else d
    return of_X + (d + 1) * (n_classes + t) + 2 * t <= MOST_TERMS


def product_type(rows: Rows, fast: bool) -> Any:
    """The type for further products with rows whose summary may be `fast`.

    With few features that summary is exact, and its error estimate would not cover narrow products.
    """
    d = rows.X.shape[1]
    return rows.X.dtype if fast and d * (d + 1) // 2 > MOST_TERMS else float


def own_type_products(rows: Rows, origins: Origins, n_classes: int, extent: Extent) -> Products:
    """`products` in the type of the data. The sums come back in the working type.

    The squares are summed in the working type too. That measures the rounding of the products,
    which is far larger for columns of few distinct values than for others.
    """
    dtype, shares = rows.X.dtype, promote(rows.row_weights())[:, None]
    if not (rows.X_low or rows.y_low):
        origins = origins[0].astype(dtype), origins[1].astype(dtype)
    X, y = rows.centred_X(origins[:1]).astype(dtype), rows.centred_y(origins[1:]).astype(dtype)
    weights = shares[:, 0].astype(dtype) if rows.weighted else rows.weights
    zeros = jnp.zeros_like(X[:1]), jnp.zeros_like(y[:1])
    found = promote(products(Rows(X, y, weights, rows.labels), zeros, n_classes, extent))
    squares, yy = (jnp.sum(shares * promote(table) ** 2, 0) for table in (X, y))
    return found._replace(weights=rows.class_sums(shares, n_classes)[:, 0], yy=yy, squares=squares)


def growth_of_rounding(count: Array | int) -> Array:
    """How many times as much a float64 matrix product of `count` rows rounds as a short sum.

    Its kernel may add up a few thousand terms one after another, so the error grows as √count.
    """
    return jnp.clip(jnp.sqrt(count / SHORT_SUM), 1, 3)


def measured_rounding(found: Array, squares: Array, like: Array) -> Array:
    """Estimate the rounding of products in the type of `like`, from their diagonal.

    The diagonal was `found` in that type, and is `squares` in a wider one. The difference stands
    for the error of the other entries too. A few columns are a poor sample, so they get more
    margin.
    """
    least = epsilon(like) * (1 / 2 + 2 / len(squares) ** 0.5)
    return jnp.hypot(found - squares, least * squares)


def _panel_starts(size: int) -> range:
    count = min(size // NARROWEST, MOST_PANELS)
    return range(0, size, size if count < 2 else -(-size // (count * PANEL_STEP)) * PANEL_STEP)


def panels(X: Array, few: Array, many: Array) -> tuple[Panels, Array, Array]:
    """XᵀX, Xᵀ few and [X, few]ᵀ many. With many columns, XᵀX takes little over half the work."""
    starts, extra = _panel_starts(X.shape[1]), few.shape[1]
    parts = [X[:, start : start + starts.step] for start in starts]
    # The quickest kernels want each column in one piece. But copying a long, narrow table into that
    # order costs more than it saves. Either way `few` joins X, since a thin product would be slow.
    if len(parts) > 1 or len(X) <= 2 * SHORT_SUM:
        parts = [*(part.T for part in parts[:-1]), jnp.vstack([parts[-1].T, few.T])]
        (parts, many), row_axis = lax.optimization_barrier((parts, many.T)), 1
    else:
        parts, row_axis = [jnp.hstack([X, few])], 0

    def across(left: Array, right: Array) -> Array:
        return lax.dot_general(left, right, (((row_axis,), (row_axis,)), ((), ())))

    bands = [jnp.hstack([across(a, b) for b in parts[i:]]) for i, a in enumerate(parts)]
    bands[-1] = bands[-1][: len(bands[-1]) - extra]
    upper, cross = zip(
        *(jnp.split(band, [band.shape[1] - extra], 1) for band in bands), strict=True
    )
    return upper, jnp.vstack(cross), jnp.vstack([across(part, many) for part in parts])


def symmetric(upper: Panels) -> Array:
    """Assemble the whole symmetric matrix from its upper panels."""
    done: list[Array] = []
    for panel in upper:
        start = upper[0].shape[1] - panel.shape[1]
        done.append(
            jnp.hstack([*(above[:, start : start + len(panel)].T for above in done), panel])
        )
    return jnp.vstack(done)


def bands_of(rows: Array) -> list[Array]:
    starts = _panel_starts(len(rows))
    return [rows[start : start + starts.step] for start in starts]


def gram(rows: Array) -> Array:
    """rows @ rows.T, of which only the upper panels are computed."""
    parts = bands_of(rows)
    return symmetric(tuple(jnp.hstack([a @ b.T for b in parts[i:]]) for i, a in enumerate(parts)))


def _indicators(rows: Rows, n_classes: int) -> Array:
    """Whether each row is present in each class, (m, K)."""
    members = rows.present[:, None]
    if rows.labels is not None:
        members &= rows.labels[:, None] == lax.iota(rows.labels.dtype, n_classes)
    return members.astype(rows.X.dtype)


def _by_matrices(rows: Rows, n_classes: int, extent: Extent) -> Products:
    """`products` by one matrix product, with the targets and class indicators as more columns."""
    X, y, (d, t) = rows.X, rows.targets, (rows.X.shape[1], rows.targets.shape[1])
    shares, none = rows.row_weights()[:, None], X[:, :0]
    members = _indicators(rows, n_classes) if n_classes < MANY_CLASSES else none
    xx: Panels
    y_sums, weighted = None, shares * X if rows.weighted else X  # absent rows are zero already
    if extent != "covariance":
        xx, xy = (jnp.sum(weighted * X, 0),), X.T @ (shares * y)
        x = rows.class_sums(weighted, 1) if rows.labels is None else (shares * members).T @ X
    else:
        X_, y_, members = (lax.sqrt(shares) * a if rows.weighted else a for a in (X, y, members))
        if t > FEW_COLUMNS:
            xx, cross, of_y = panels(X_, members, y_)
            xy, y_sums = of_y[:d], jnp.sum(of_y[d:], 0)
        else:
            xx, cross, _ = panels(X_, jnp.hstack([y_, members]), none)
            xy, cross = cross[:, :t], cross[:, t:]
        x = cross.T
    return Products(
        rows.class_sums(shares, n_classes)[:, 0],
        x if members.shape[1] else rows.class_sums(weighted, n_classes),
        xx,
        jnp.sum(shares * y, 0) if y_sums is None else y_sums,
        xy,
        jnp.sum(shares * y * y, 0),
    )


def _in_short_sums(
    rows: Rows, origins: Origins, size: int, n_classes: int, extent: Extent
) -> Products:
    """`products` as a tree of short sums, since float32 rounding grows with the length of a sum."""

    def folded(array: Array, size: int) -> Array:
        array = jnp.pad(array, [(0, -len(array) % size)] + [(0, 0)] * (array.ndim - 1))
        return array.reshape(len(array) // size, size, *array.shape[1:])

    def total(parts: Array) -> Array:
        return jnp.sum(parts, 0) if len(parts) <= 64 else total(jnp.sum(folded(parts, 32), 1))

    rows = rows._replace(weights=rows.present if rows.weights is None else rows.weights)
    blocks = jax.tree.map(lambda leaf: folded(leaf, size), rows)
    parts = jax.vmap(lambda block: products(block, origins, n_classes, extent))(blocks)
    return jax.tree.map(total, parts)


def _in_short_blocks(m: int) -> tuple[int, ...]:
    """A shape for m rows whose last axis is short. Where it can, it needs no padding."""
    sizes = range(SHORT_SUM, SHORT_SUM // 4, -1)
    size = next((size for size in sizes if m % size == 0), SHORT_SUM)
    return (m,) if m <= 4 * SHORT_SUM else (-(-m // size), size)


def _add_all(left: list[Array], right: list[Array]) -> list[Array]:
    return list(map(lax.add, left, right))


def _by_reduction(rows: Rows, origins: Origins, n_classes: int, extent: Extent) -> Products:
    """One many-operand reduction reads the rows once, and stores nothing on the way."""
    (m, d), t, dtype = rows.X.shape, rows.targets.shape[1], origins[0].dtype
    length = _in_short_blocks(m)

    def folded(column: Array) -> Array:
        return (jnp.pad(column, (0, -m % length[1])) if length[1:] else column).reshape(length)

    plain = list(map(folded, rows.centred_columns(*origins)))
    share = folded(rows.row_weights().astype(dtype))
    weighted = [lax.mul(share, z) for z in plain] if rows.weighted else plain
    terms, c = [share, *weighted], d + t
    if rows.labels is not None:
        label, zero = folded(rows.labels), lax.full_like(share, 0)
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
    by_class, xx, targets = jnp.split(every, [first, first + len(square)])
    by_class = by_class.reshape(n_classes, c + 1)
    targets = targets.reshape(len(of_y) // (d + 1), d + 1)
    xx = xx.reshape(d, d) if extent == "covariance" else xx
    of_targets = by_class[0, d + 1 :], targets[:, :d].T, targets[:, d]
    return Products(by_class[:, 0], by_class[:, 1 : d + 1], (xx,), *of_targets)
