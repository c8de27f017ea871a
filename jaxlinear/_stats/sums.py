"""From rows to their summary, by sums or by QR, and the summary's derivative."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._kernels import qr, shards, slabs
from .._kernels.arithmetic import (
    cleared,
    diagonal,
    dot,
    epsilon,
    flip,
    held,
    ratio,
    reciprocal,
    root,
    short_sum,
    where,
)
from .._kernels.batching import lanewise
from .._kernels.compensated import Pair, settled
from .._kernels.device import widen, working_type
from .._kernels.implicit import with_derivative
from .._kernels.products import Extent, Products, memberships, products
from .rows import Rows
from .summary import Summary, Targets, merge

PILOT_ROWS = 32
ROWS_PER_FEATURE = 4  # a slab must be this tall to pay for its d×d sums

Origins = tuple[Array, Array | None]  # of X, (1 or K, d), and of y, (1, t)


def by_sums(
    rows: Rows, n_classes: int = 1, extent: Extent = "covariance", narrow: bool = False
) -> Summary:
    """The summary, with no derivative. If `narrow`, X's products stay in the data's type."""
    local = partial(_local_sums, n_classes=n_classes, extent=extent, narrow=narrow)
    return shards.over_row_shards(local, merge, rows)


def indicator_bytes(rows: Rows, n_classes: int) -> int:
    """What the classes' indicators add to a row."""
    return (n_classes - 1) * rows.X.dtype.itemsize if n_classes > 4 else 0


def _local_sums(rows: Rows, n_classes: int, extent: Extent, narrow: bool) -> Summary:
    m, d = rows.X.shape
    dtype = rows.X.dtype if narrow else working_type()
    count, total = count_and_total(rows)
    weighted = rows.weights is not None and rows.weights.dtype != bool
    scale = total if weighted else jnp.ones_like(total)

    def of_slab(slab: Rows, origins: Origins, scale: Array, extent: Extent) -> Products:
        X = slab.masked(slab.X.astype(dtype) - slab.of_class(origins[0]).astype(dtype))
        y = (
            None
            if origins[1] is None
            else slab.masked(slab.targets.astype(dtype) - origins[1].astype(dtype))
        )
        shares = slab.shares(scale) if weighted else slab.weights
        return widen(products(X, y, shares, slab.labels, n_classes, extent))

    def sums_about(origins: Origins, extent: Extent) -> Products:
        return rows.total(
            partial(of_slab, extent=extent),
            origins,
            scale,
            least=ROWS_PER_FEATURE * d if extent == "covariance" else 1,
            extra_bytes=indicator_bytes(rows, n_classes),
        )

    parts = rows.X, None if rows.y is None else rows.targets
    if rows.weights is None and rows.X.dtype != working_type():
        origins = jax.tree.map(_pilot_mean if narrow else _typical_row, parts)
    else:  # one more pass finds the means
        found = sums_about(
            jax.tree.map(lambda part: widen(jnp.zeros_like(part[:1])), parts), "means"
        )
        per_class = reciprocal(found.weights)[:, None]
        means = (found.x * per_class, None if found.y is None else found.y * per_class)
        origins = jax.tree.map(lambda mean: settled(mean.astype(dtype)), means)
    origins = jax.tree.map(held, widen(origins))
    sums = sums_about(origins, extent)
    if rows.labels is not None:
        stray = (rows.labels < 0) | (rows.labels >= n_classes)
        strays = (
            short_sum(sums.weights) != m if rows.weights is None else jnp.any(stray & rows.present)
        )
        scale = where(strays, jnp.nan, scale)
    return from_products(sums, origins, count, scale, float(jnp.finfo(dtype).eps), epsilon(rows.X))


def count_and_total(rows: Rows) -> tuple[Array, Array]:
    """Of the rows that are present, and of their weights. A negative one makes the total NaN."""
    if rows.weights is None:
        return (jnp.asarray(len(rows.X), working_type()),) * 2
    count = jnp.sum(rows.present, dtype=jnp.int32).astype(working_type())
    if rows.weights.dtype == bool:
        return count, count
    return count, jnp.sum(where(rows.weights < 0, jnp.nan, widen(rows.weights)))


def pilot(table: Array) -> Array:
    """A few rows, evenly spread."""
    return lax.slice_in_dim(table, 0, len(table), max(len(table) // PILOT_ROWS, 1))[:PILOT_ROWS]


def _pilot_mean(table: Array) -> Array:
    rows = widen(pilot(table))
    return (short_sum(rows)[None] / len(rows)).astype(table.dtype)


def _typical_row(table: Array) -> Array:
    """The median of three rows: wider sums need no better origin, and an outlier cannot move it."""
    a, b, c = (lax.slice_in_dim(table, i, i + 1) for i in (0, len(table) // 2, len(table) - 1))
    return lax.clamp(lax.min(a, b), c, lax.max(a, b))


def from_products(
    sums: Products, origins: Origins, count: Array, scale: Array, eps: float, data_eps: float
) -> Summary:
    """Move sums about `origins` to the means. The weights in `sums` were divided by `scale`."""
    centre = partial(_centred_sums, eps=eps)
    found = lanewise(centre, sums.x.shape[1], sums, origins, scale)
    return found._replace(count=count, data_epsilon=jnp.asarray(data_eps, scale.dtype))


def _centred_sums(sums: Products, origins: Origins, scale: Array, eps: float) -> Summary:
    weights = sums.weights * scale
    finite = lax.is_finite(short_sum(weights + short_sum(sums.x * 0, 1)))
    (shares, x, xx), origin = cleared(finite, (sums[:3], origins[0]))
    total, full = short_sum(shares), xx.ndim == x.ndim
    offsets, targets = ratio(x, shares[:, None]), None
    if sums.y is not None:
        usable = lax.is_finite(sums.y) & finite
        parts: list[Any] = [sums.y, sums.xy, sums.yy, origins[1]]
        y, xy, yy, y_origin = cleared(usable, parts)
        y_offset = ratio(y, total)
        moved = ratio(xy - flip(offsets) * y, total), ratio(yy - y_offset * y, total)
        targets = Targets(Pair(y_origin, y_offset[None]), *moved, usable)
    return Summary(
        scale,
        where(finite, weights, 0),
        Pair(jnp.broadcast_to(origin, offsets.shape), offsets),
        ratio(xx - (dot(flip(x), offsets) if full else short_sum(x * offsets)), total),
        ratio(eps * (diagonal(xx) if full else xx), total),
        scale,
        finite,
        targets,
    )


def standing_in(rows: Rows, summary: Summary) -> tuple[Array, Array]:
    """X and y, centred and scaled so that their cross products are the summary's covariances."""
    amplitudes = root(rows.shares(summary.total))[:, None]
    X = amplitudes * rows.centred(cleared(summary.finite, rows.X), summary.mean)
    if summary.targets is None:
        return X, X[:, :0]
    return X, amplitudes * rows.centred(cleared(summary.y.finite, rows.targets), summary.y.mean)


def by_qr(rows: Rows, summary: Summary) -> qr.Triangle:
    """The triangle of the rows that `summary` is of."""

    def of_slab(slab: Rows, fresh: Array | None, summary: Summary) -> qr.Triangle:
        slab = slab.only(fresh)
        weights = None if slab.weights is None else cleared(summary.finite, slab.weights)
        return qr.compress_tall(*standing_in(slab._replace(weights=weights), summary))

    def local(rows: Rows, summary: Summary) -> qr.Triangle:
        least = 4 * ROWS_PER_FEATURE * rows.X.shape[1]
        return qr.merge_stack(slabs.stack_over_slabs(of_slab, rows, summary, least=least))

    return shards.over_row_shards(local, qr.merge, rows, summary)


def differentiable(summary: Summary, rows: Rows) -> Summary:
    """`summary`, which was computed from `rows`, with its derivative."""
    attached = with_derivative(_correction, summary._replace(triangle=None), rows)
    fixed = "count", "rounding", "data_epsilon", "triangle"
    return attached._replace(**{name: getattr(summary, name) for name in fixed})


# For the centred rows z and their shares s of the weight, dmean = Σ (ds z + s dx) within a class,
# and dcovariance = Σ (ds z zᵀ + s z dxᵀ + s dx zᵀ): the means' movement drops out as Σ s z = 0.
def _correction(summary: Summary, rows: Rows, moved: Rows) -> Summary:
    def clean(rows: Rows) -> tuple[Rows, Array]:
        y = rows.targets if summary.targets is None else cleared(summary.y.finite, rows.targets)
        return rows._replace(y=None).cleared(summary.finite), rows.masked(y)

    def cross(left: Array, right: Array) -> Array:
        return (
            _few_rows_times(left.T, right) if summary.has_covariance else jnp.sum(left * right, 0)
        )

    (rows, y), (moved, dy) = clean(rows), clean(moved)
    one, n_classes = jnp.ones_like(summary.total), len(summary.weights)
    z, dx, dy = rows.centred(rows.X, summary.mean), widen(rows.masked(moved.X)), widen(dy)
    shares, per_class = rows.shares(summary.total)[:, None], reciprocal(summary.weights)[:, None]
    members = memberships(rows.shares(one), rows.labels, n_classes, z) * per_class
    half = cross(shares * z, dx)
    mean, xx, weights = _few_rows_times(members, dx), half + half.T, summary.weights

    reweighted = rows.weights is not None and rows.weights.dtype != bool
    if reweighted:
        new_members = memberships(moved.shares(one), rows.labels, n_classes, z)
        weights = jnp.sum(new_members, 1)
        new_shares = moved.shares(jnp.sum(weights))[:, None]
        mean += (new_members * per_class) @ z
        xx += cross(new_shares * z, z)

    targets = summary.targets
    if targets is not None:
        e = rows.centred(y, targets.mean)
        y_mean = _few_rows_times(members, dy)
        xy = _few_rows_times((shares * e).T, dx).T + (shares * z).T @ dy
        yy = 2 * jnp.sum(shares * e * dy, 0)
        if reweighted:
            y_mean += new_shares.T @ e
            xy, yy = xy + z.T @ (new_shares * e), yy + jnp.sum(new_shares * e * e, 0)
        targets = Targets(Pair(targets.mean.high, y_mean), xy, yy, targets.finite)
    return summary._replace(
        weights=weights, mean=Pair(summary.mean.high, mean), xx=xx, targets=targets
    )


def _few_rows_times(left: Array, right: Array) -> Array:
    """`left @ right`. For few rows its transpose is elementwise, and needs no temporary."""
    if not 0 < len(left) <= 4:
        return left @ right
    return jnp.stack([jnp.sum(row[:, None] * right, 0) for row in left])
