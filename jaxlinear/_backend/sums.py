"""From products about an origin to centred sums, and the passes that every back end shares."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import cleared, diagonal, epsilon, promote, reciprocal
from .._math.compensated import Pair, rounded_once
from .._math.rows import FEW_CLASSES, Rows
from .slabs import sum_over_slabs

ROWS_PER_FEATURE = 4  # a slab must be this tall to pay for its d×d sums
# Sums about another point than the mean are kept if they are at most this many times too large.
MOST_CANCELLATION = 256

Extent = Literal["means", "variances", "covariance"]  # how much of XᵀX is wanted
Origins = tuple[Array, Array]  # of X, (1 or K, d), and of y, (1, t)


class Products(NamedTuple):
    """Weighted sums over the rows. There are K classes, d features and t targets."""

    weights: Array  # (K,)
    x: Array  # (K, d)
    xx: Array  # (d, d), or only its diagonal
    y: Array  # (t,)
    xy: Array  # (d, t)
    yy: Array  # (t,)


# Of rows that hold zeros where they are absent, and whose weights are their shares.
Multiply = Callable[[Rows, int, Extent], Products]


class FeatureSums(NamedTuple):
    """Covariances are about the class means, and per unit of weight."""

    count: Array  # type: ignore[assignment]
    weights: Array
    x_centre: Pair
    xx: Array
    rounding: Array
    finite: Array


class TargetSums(NamedTuple):
    """Each array's last axis is that of the targets."""

    y_centre: Pair
    xy: Array
    yy: Array
    y_finite: Array


Sums = tuple[FeatureSums, TargetSums]


class Tally(NamedTuple):
    count: Array  # type: ignore[assignment]  # of the rows that are present
    scale: Array  # what the weights are divided by; NaN if one is negative or a label is stray
    in_classes: bool = False  # whether the classes' weights must add up to the count


def tally(rows: Rows, n_classes: int) -> Tally:
    count, scale = jnp.asarray(len(rows.X), float), jnp.ones(())
    if rows.weights is not None:
        count = jnp.sum(rows.present, dtype=jnp.int32).astype(float)
        if rows.weighted:
            scale = jnp.sum(jnp.where(rows.weights < 0, jnp.nan, promote(rows.weights)))
    # Float64 counts rows exactly, so that `centred` can miss a stray one at no cost.
    exact = not rows.weighted and count.dtype == np.float64
    if rows.labels is not None and not exact:
        stray = (rows.labels < 0) | (rows.labels >= n_classes)
        scale = jnp.where(jnp.any(stray & rows.present), jnp.nan, scale)
    return Tally(count, scale, exact and rows.labels is not None)


def products_about(
    origins: Origins,
    rows: Rows,
    scale: Array,
    multiply: Multiply,
    n_classes: int,
    extent: Extent,
    dtype: Any = float,
) -> Products:
    """One pass over the rows, which are multiplied in `dtype`."""

    def of_slab(slab: Rows, origins: Origins, scale: Array) -> Products:
        X, y = (
            slab.centred_X([origins[0].astype(dtype)]),
            slab.centred_y([origins[1].astype(dtype)]),
        )
        shares = slab.shares(scale).astype(dtype) if rows.weighted else slab.weights
        return promote(multiply(Rows(X, y, shares, slab.labels), n_classes, extent))

    return sum_over_slabs(
        of_slab,
        rows,
        origins,
        scale,
        least=ROWS_PER_FEATURE * rows.X.shape[1] if extent == "covariance" else 1,
        extra_bytes=4 * min(n_classes, 64) if n_classes > FEW_CLASSES else 0,
    )


def zero_origins(rows: Rows) -> Origins:
    return jnp.zeros((1, rows.X.shape[1])), jnp.zeros((1, rows.targets.shape[1]))


def typical_row(rows: Rows) -> Origins:
    """The median of three rows, which no outlier can move. Float64 sums need no better origin."""

    def median(table: Array) -> Array:
        a, b, c = (lax.slice_in_dim(table, i, i + 1) for i in (0, len(table) // 2, len(table) - 1))
        return promote(lax.clamp(lax.min(a, b), c, lax.max(a, b)))

    return median(rows.X), median(rows.targets)


def means(rows: Rows, scale: Array, multiply: Multiply, n_classes: int) -> Origins:
    """By a pass of their own."""
    found = products_about(zero_origins(rows), rows, scale, multiply, n_classes, "means")
    per_class = reciprocal(found.weights)[:, None]
    return rounded_once(found.x * per_class), rounded_once(found.y * per_class[:1])


def in_two_passes(rows: Rows, multiply: Multiply, n_classes: int, extent: Extent) -> Sums:
    counted = tally(rows, n_classes)
    origins = means(rows, counted.scale, multiply, n_classes)
    found = products_about(origins, rows, counted.scale, multiply, n_classes, extent)
    return centred(found, origins, counted)


def centred(sums: Products, origins: Origins, counted: Tally, eps: Any = None) -> Sums:
    """Move sums about `origins` to the means. `eps` is their rounding, if not their own type's."""
    weights = sums.weights * counted.scale
    finite = jnp.all(lax.is_finite(weights[:, None] + sums.x))
    if counted.in_classes:
        finite &= jnp.sum(weights) == counted.count
    usable = lax.is_finite(sums.y) & finite
    (shares, x, xx), origin = cleared(finite, (sums[:3], origins[0]))
    (y, xy, yy), y_origin = cleared(usable, (sums[3:], origins[1]))
    total, whole = jnp.sum(shares), xx.ndim == 2
    per_weight = reciprocal(total)
    offsets, y_offset = x * reciprocal(shares)[:, None], y * per_weight
    drift = offsets * lax.sqrt(shares)[:, None]
    of_X = FeatureSums(
        counted.count,
        cleared(finite, weights),
        Pair(jnp.broadcast_to(origin, offsets.shape), offsets),
        (xx - (drift.T @ drift if whole else jnp.sum(drift**2, 0))) * per_weight,
        (epsilon(xx) if eps is None else eps) * (diagonal(xx) if whole else xx) * per_weight,
        finite,
    )
    moved = (xy - offsets[0, :, None] * y) * per_weight, (yy - y_offset * y) * per_weight
    return of_X, TargetSums(Pair(y_origin, y_offset[None]), *moved, usable)


def far_from_origin(sums: Sums) -> Array:
    """Whether moving them to the means has cancelled too many digits."""
    of_X, of_y = sums
    variances = diagonal(of_X.xx) if of_X.xx.ndim == 2 else of_X.xx
    far = of_X.rounding > MOST_CANCELLATION * epsilon(variances) * variances
    return jnp.any(jnp.append(far, of_y.y_centre.low[0] ** 2 > MOST_CANCELLATION * of_y.yy))


def memberships(rows: Rows, n_classes: int) -> Array:
    """Each row's share in each class, (K, m)."""
    shares = jnp.ones(len(rows.X), bool) if rows.weights is None else rows.weights
    if rows.labels is None:
        return shares.astype(rows.X.dtype)[None]
    members = rows.labels == lax.iota(rows.labels.dtype, n_classes)[:, None]
    return cleared(members, shares.astype(rows.X.dtype)[None])
