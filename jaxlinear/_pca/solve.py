"""Which route a PCA gets: the covariance first, an SVD where that falls short."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.covariance import Covariance, Dense, factored, rescaled
from .._core.eigen import differentiable_pairs
from .._core.rank import in_range, triangle_from_moments
from .._core.rows import Rows, triangle
from .._core.status import Status, flag, unless_invalid
from .._core.summarize import differentiable_summary, differentiate_summary, summarize_and_solve
from .._core.summary import Summary
from .._kernels.arithmetic import epsilon, reciprocal, root
from .._kernels.batching import retry, tiled
from .._kernels.compensated import Pair
from .routes import Axes, by_covariance, by_sketch, by_svd, no_axes, sketch_size

METHODS = ("auto", "covariance", "svd", "randomized")


class Solution(NamedTuple):
    values: Array  # (k,): of the covariance per unit of weight
    vectors: Array  # (k, d)
    status: Array


def column_scale(summary: Summary, standardize: bool) -> Array:
    """What each column is divided by. It is 0 for a constant one, which is then left out."""
    mean = summary.mean.high[0]
    if not standardize:
        return jnp.ones_like(mean)
    deviation = root(summary.variances[: len(mean)])
    return jnp.where(deviation > epsilon(mean) * jnp.abs(mean), deviation, 0)


def usable(summary: Summary) -> Array:
    return summary.valid & jnp.all(jnp.isfinite(summary.variances))


def solve_rows(
    rows: Rows, key: Array | None, k: int, standardize: bool, method: str
) -> tuple[Solution, Summary]:
    m, d = rows.X.shape
    if method == "covariance" and not rows.wide:
        summary = differentiable_summary(rows)
        return solve_summary(summary, k, standardize), summary
    sketched = method == "randomized"
    whole = not (rows.wide or sketched)

    def first_attempt(summary: Summary) -> tuple[Array, Axes, Array]:
        if whole and method == "auto":
            return _by_covariance(summary, k, standardize)
        r = sketch_size(k, (m, d)) if sketched else min(m, d)
        return column_scale(summary, standardize), no_axes(k, r, d, rows.X), usable(summary)

    def from_rows(rows: Rows, key: Array, total: Array, mean: Pair, scale: Array) -> Axes:
        unit = reciprocal(scale)[None]
        if sketched:
            return by_sketch(rows.standing_in_for(total, mean) * unit, k, key)
        return by_svd(triangle(rows, total, mean).top * unit, k, (mean.high * unit)[0])

    frozen = lax.stop_gradient(rows)
    summary, (scale, axes, needed) = summarize_and_solve(first_attempt, frozen, covariance=whole)
    axes = retry(needed, axes, from_rows, frozen, key, summary.total, summary.mean, scale)

    summary = differentiate_summary(summary, rows)
    valid = usable(summary)
    covariance: Covariance = Dense(summary.cleared(valid).covariance.high)
    if not whole:
        covariance = factored(rows.cleared(valid), summary.cleared(valid))
    return _finish(axes, covariance, summary, k, standardize, sketched), summary


def _by_covariance(summary: Summary, k: int, standardize: bool) -> tuple[Array, Axes, Array]:
    """The column scale, the axes, and whether they need an SVD."""
    scale = column_scale(summary, standardize)
    unit = reciprocal(scale)
    axes, sound = by_covariance(summary.covariance.high * unit[:, None] * unit[None], k)
    return scale, axes, usable(summary) & ~sound


def solve_summary(summary: Summary, k: int, standardize: bool) -> Solution:
    """The same from moments alone, which have squared the condition number."""

    def from_matrix(covariance: Array, mean: Array, scale: Array) -> Axes:
        unit = reciprocal(scale)
        return by_svd(triangle_from_moments(covariance).top * unit[None], k, mean * unit, True)

    frozen = lax.stop_gradient(summary)
    scale, axes, needed = tiled(lambda summary: _by_covariance(summary, k, standardize), frozen)
    axes = retry(needed, axes, from_matrix, frozen.covariance.high, frozen.mean.high[0], scale)
    covariance = Dense(summary.cleared(usable(summary)).covariance.high)
    return _finish(axes, covariance, summary, k, standardize, False)


def _finish(
    axes: Axes, covariance: Covariance, summary: Summary, k: int, standardize: bool, sketched: bool
) -> Solution:
    valid = usable(summary)
    if standardize:
        covariance = rescaled(covariance, column_scale(summary.cleared(valid), True))
    pairs, spectrum = jax.tree.map(lambda leaf: jnp.where(valid, leaf, 0), axes[:2])
    values, vectors = differentiable_pairs(pairs, spectrum, covariance, partial_spectrum=sketched)
    status = axes.status
    if standardize:  # a column whose squares underflow would pass for a constant
        faint = ~in_range(summary.variances) & ~in_range(summary.level**2) & (summary.level > 0)
        status |= flag(jnp.any(faint), Status.ILL_CONDITIONED)
    return Solution(values, vectors, unless_invalid(valid, status))
