"""From rows to their summary: the means, and then the products about those."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._backend import by_weights, fallback_if, map_rows, over_shards, sum_rows
from .._linalg.small import computed_once, outer_sum, short_sum
from .._math.arithmetic import (
    diagonal,
    epsilon,
    finite_or_zero,
    is_working_type,
    promote,
    reciprocal,
    zero_unless,
)
from .._math.compensated import DoubleWord, rounded_once
from .._math.rows import FEW_CLASSES, Rows
from .products import (
    Extent,
    Origins,
    Products,
    fits_one_reduction,
    growth_of_rounding,
    measured_rounding,
    own_type_products,
    products,
    symmetric,
)
from .summary import Summary

# A block of rows must be this tall to pay for adding up its d×d sums.
ROWS_PER_FEATURE, TALL_BLOCK = 4, 2048
MOST_RESAMPLED_COLUMNS = 64
# Sums about another point than the mean are kept if they are at most this many times too large.
MOST_CANCELLATION = 256
ALIKE_ROUNDINGS = 64


def sums_of(
    rows: Rows, n_classes: int = 1, extent: Extent = "covariance", fast: bool = False
) -> Summary:
    """The summary of the rows, with no derivative. If `fast`, products are in the data's type."""
    local = partial(_summary, n_classes=n_classes, extent=extent, fast=fast)
    few = rows.X.shape[1] + rows.targets.shape[1] <= MOST_RESAMPLED_COLUMNS
    plain = rows.labels is None and extent == "covariance" and not is_working_type(rows.X)
    if few and plain and rows.weights is not None and not fast:
        local = partial(by_weights, local, _resampled)
    return over_shards(local, Summary.merge, rows).replace(fast=fast)


def _summary(
    rows: Rows, n_classes: int = 1, extent: Extent = "covariance", fast: bool = False
) -> Summary:
    # One reduction is bound by reading the rows, so a narrower type would save it no time.
    fast &= extent == "covariance" and not fits_one_reduction(rows, n_classes, extent)
    scale = _scale(rows, n_classes)
    origins = _origins(rows, scale, n_classes, fast)
    if not (is_working_type(rows.X) and (rows.X_low or rows.y_low)):
        sums = _products_about(origins, rows, scale, n_classes, extent, fast)
        return _about_the_means(sums, origins, rows, scale)
    # One word of origin may be many deviations from the mean of data that has two. With no wider
    # type, the rest of the mean is taken off the low words.
    x, y = map(finite_or_zero, _offsets(origins, rows, scale, n_classes))
    X_low, y_low = (
        words and (words[0] - shift, *words[1:])
        for words, shift in [(rows.X_low, rows.of_class(x)), (rows.y_low, y[0])]
    )
    near = rows._replace(X_low=X_low, y_low=y_low)
    found = _about_the_means(
        _products_about(origins, near, scale, n_classes, extent, fast), origins, rows, scale
    )
    x_centre, y_centre = (
        DoubleWord(centre.high, centre.low + shift * bool(words))
        for centre, shift, words in zip(found.centres, (x, y), (X_low, y_low), strict=True)
    )
    return found.replace(x_centre=x_centre, y_centre=y_centre)


def _scale(rows: Rows, n_classes: int) -> Array:
    """The sum of the weights, or NaN if one is negative or a label is out of range."""
    scale = jnp.ones(())
    if rows.weights is not None and rows.weighted:
        scale = jnp.sum(jnp.where(rows.weights < 0, jnp.nan, promote(rows.weights)))
    if rows.labels is None:
        return scale
    unknown = (rows.labels < 0) | (rows.labels >= n_classes)
    return jnp.where(jnp.any(unknown & rows.present), jnp.nan, scale)


def _origins(rows: Rows, scale: Array, n_classes: int, fast: bool = False) -> Origins:
    plain = rows.weights is None and rows.labels is None and not (rows.X_low or rows.y_low)
    if plain and not (fast or is_working_type(rows.X)):
        return _typical_row(rows)
    origins = jnp.zeros((1, rows.X.shape[1])), jnp.zeros((1, rows.targets.shape[1]))
    # Beside a heavy row, the roundings of a first mean can be far more than the spread.
    for _ in range(2 if rows.weighted and is_working_type(rows.X) else 1):
        x, y = rows.in_own_type(*map(jnp.add, origins, _offsets(origins, rows, scale, n_classes)))
        origins = rounded_once(x), rounded_once(y)
    return origins


def _offsets(origins: Origins, rows: Rows, scale: Array, n_classes: int) -> Origins:
    """How far the means of X and y lie from the `origins`."""
    found = _products_about(origins, rows, scale, n_classes, "means")
    per_class = reciprocal(found.weights)[:, None]
    return found.x * per_class, found.y * per_class[:1]


def _typical_row(rows: Rows) -> Origins:
    """An origin that needs no pass over the data: the median of three rows.

    Like any value of a column, it lies within √m deviations of the mean. Sums that are wider than
    their data can afford that, and `_about_the_means` counts what it costs. It will not do for
    classes, whose means may be any distance apart.
    """

    def median(table: Array) -> Array:
        places = (int(share * len(table)) for share in (0.23, 0.54, 0.81))  # the ends are often odd
        a, b, c = (lax.slice_in_dim(table, i, i + 1) for i in places)
        return computed_once(promote(lax.clamp(lax.min(a, b), c, lax.max(a, b))))

    return median(rows.X), median(rows.targets)


def _products_about(
    origins: Origins, rows: Rows, scale: Array, n_classes: int, extent: Extent, fast: bool = False
) -> Products:
    """One pass over the rows: cast a block, subtract the origin, and multiply."""

    def of_block(block: Rows, origins: Origins, scale: Array) -> Products:
        shares = block.shares(scale) if rows.weighted else block.weights
        multiply = own_type_products if fast else products
        return multiply(block._replace(weights=shares), origins, n_classes, extent)

    tall = TALL_BLOCK // 2 if fast else TALL_BLOCK  # shorter sums round less
    least = min(ROWS_PER_FEATURE * rows.X.shape[1], tall) if extent == "covariance" else 1
    extra_bytes = 4 * min(n_classes, 64) if n_classes > FEW_CLASSES else 0
    return sum_rows(of_block, rows, origins, scale, least=least, extra_bytes=extra_bytes)


def _about_the_means(sums: Products, origins: Origins, rows: Rows, scale: Array) -> Summary:
    weights, whole = sums.weights * scale, sums.xx[0].ndim == 2
    finite = jnp.all(lax.is_finite(weights[:, None] + sums.x))
    usable = lax.is_finite(sums.y) & finite
    xx = symmetric(sums.xx) if whole else sums.xx[0]
    shares, x, xx, origin = zero_unless(finite, (sums.weights, sums.x, xx, origins[0]))
    y, xy, yy, y_origin = zero_unless(usable, (sums.y, sums.xy, sums.yy, origins[1]))
    per_weight = reciprocal(short_sum(shares))
    offsets, y_offset = x * reciprocal(shares)[:, None], y * per_weight
    moved = offsets * lax.sqrt(shares)[:, None]
    about_origin, of_offsets = diagonal(xx) if whole else xx, short_sum(moved**2, 0)
    # Far from the origin all terms of a sum are alike, and their roundings do not average out.
    alike = zero_unless(of_offsets > 0.9 * about_origin, ALIKE_ROUNDINGS * of_offsets)
    count = len(rows.X) if rows.weights is None else jnp.sum(rows.present, dtype=jnp.int32)
    rounding = epsilon(xx) * (about_origin + alike)
    if whole and xx.dtype == np.float64 and not fits_one_reduction(rows, len(shares), "covariance"):
        rounding *= growth_of_rounding(count)
    if sums.squares is not None:
        rounding += measured_rounding(about_origin, zero_unless(finite, sums.squares), rows.X)
    squared = reciprocal(jnp.asarray(count, float))
    if rows.weighted:
        squared = zero_unless(finite, jnp.sum(rows.shares(jnp.sum(weights)) ** 2))
    return Summary(
        count=jnp.asarray(count, float),
        weights=zero_unless(finite, weights),
        squared_shares=squared,
        x_centre=DoubleWord(jnp.broadcast_to(origin, offsets.shape), offsets),
        xx=(xx - (outer_sum(moved, moved) if whole else of_offsets)) * per_weight,
        rounding=rounding * per_weight,
        finite=finite,
        data_epsilon=jnp.asarray(epsilon(rows.X), float),
        mean_epsilon=rows.mean_epsilon,
        y_centre=DoubleWord(y_origin, y_offset[None]),
        xy=(xy - offsets[0, :, None] * y) * per_weight,
        yy=(yy - y_offset * y) * per_weight,
        y_finite=usable,
    )


def _resampled(rows: Rows) -> Summary:
    """A summary for each row of weights, (members, m), as in a bootstrap.

    All of them come from one matrix product: the weights times the products of each row's entries.
    """
    (m, d), weights = rows.X.shape, jnp.asarray(rows.weights)
    upper = np.triu_indices(d + rows.targets.shape[1] + 1)
    place = np.zeros((upper[0][-1] + 1,) * 2, np.int32)
    place[upper] = place.T[upper] = np.arange(len(upper[0]))
    # The first member's mean is the origin, since junk in the others' absent rows cannot move it.
    first = rows._replace(weights=weights[0])
    origins = jax.tree.map(finite_or_zero, _origins(first, _scale(first, 1), 1))

    def of_block(block: Rows, weights: Array) -> Array:
        z = jnp.hstack([block.centred_X(origins[:1]), block.centred_y(origins[1:])])
        bad = ~jnp.all(lax.is_finite(z * z), 1, keepdims=True)
        z = jnp.hstack([zero_unless(~bad, z), block.present[:, None]])
        own = lax.dynamic_slice_in_dim(weights, jnp.asarray(block.labels)[0], len(z), 1)
        return own.astype(float) @ jnp.hstack([z[:, upper[0]] * z[:, upper[1]], bad])

    def of_member(terms: Array, weights: Array) -> tuple[Array, Summary]:
        S, own = terms[place], rows._replace(weights=weights)
        sums = S[-1, -1:], S[-1:, :d], (S[:d, :d],), S[-1, d:-1], S[:d, d:-1], diagonal(S)[d:-1]
        found = _about_the_means(Products(*sums), origins, own, jnp.ones(()))
        far = diagonal(S)[:-1] > MOST_CANCELLATION * S[-1, -1] * jnp.append(
            found.variances, found.yy
        )
        usable = (terms[-1] == 0) & jnp.all(lax.is_finite(terms)) & jnp.all(weights >= 0)
        return ~usable | jnp.any(far), found

    numbered = rows._replace(weights=None, labels=lax.iota(jnp.int32, m))
    row_bytes = len(weights) + 2 * len(upper[0])
    terms = sum_rows(of_block, numbered, weights, least=256, extra_bytes=row_bytes)
    needed, found = map_rows(lambda member: of_member(*member), (terms, weights))
    alone = partial(lax.map, lambda weights: _summary(rows._replace(weights=weights)))
    return fallback_if(jnp.any(needed), found, alone, weights)
