"""The exact least-squares fit, and the sums over its rows that standard errors need.

The work is in whitened coordinates: the fitted mean, and then Fᵀ times the slopes. There XᵀWX is
the identity, so a sandwich is only its filling. Each target is in units of its own spread.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._factor.factor import Factor
from .._factor.tolerances import NEGLIGIBLE, QUICK_CONDITION, SUM_ROUNDINGS, TRUSTED_ERROR
from .._kernels.arithmetic import epsilon, length, reciprocal, root, where
from .._stats.rows import Rows
from .._stats.summary import Summary
from .design import Span, analyse


class Model(NamedTuple):
    """The exact fit, which the figures are computed from."""

    summary: Summary  # as the data gave it
    centred: Summary  # about zero if there is no intercept
    factor: Factor  # of the unit-length columns
    span: Span
    unit: Array  # (t,): each target's spread, or 1
    slopes: Array  # (d, t): between unit-length columns and targets
    error: Array
    constant: Array  # (1 + d,): the whitened fit to a column of ones


def model_of(summary: Summary, intercept: bool) -> Model:
    centred = summary if intercept else summary.about_zero()
    scaled, found, span = analyse(centred)
    coef = found.solve(scaled.y.xy)
    spread = lax.stop_gradient(centred.target_spread)
    unit = where(spread > 0, spread, 1)
    ones = (summary.mean.value[0] * span.unit) @ found.root * (not intercept)
    error = jnp.maximum(jnp.max(found.solution_error(coef, scaled)), found.error)
    return Model(
        summary, centred, found, span, unit, coef / unit, error, jnp.append(1.0 * intercept, ones)
    )


class RowSums(NamedTuple):
    unexplained: Array  # (t,): the mean squared residual
    explained: Array  # (2, 1 + d, t): the whitened fit to y about the model's centre, and its mean
    ones_missed: Array  # the mean squared residual of a column of ones
    squared_leverage: Array
    pinned: Array  # how many rows have a leverage of 1


def of_rows(rows: Rows, model: Model, intercept: bool, cov: str) -> tuple[RowSums, Array, Array]:
    """These rows' part of the sums, their whitened columns, and their weighted residuals."""
    summary, centred = model.summary, model.centred
    rows = rows.cleared(summary.valid)
    shares = rows.shares(summary.total)[:, None]
    X = rows.centred(rows.X, centred.mean) * model.span.unit
    y, about_mean = (
        rows.centred(rows.targets, part.y.mean) / model.unit for part in (centred, summary)
    )
    columns = jnp.pad(X @ model.factor.root, [(0, 0), (1, 0)], constant_values=intercept)
    residuals = y - X @ model.slopes
    slack = 1 - shares * jnp.sum(columns**2, 1, keepdims=True)
    pinned = slack * TRUSTED_ERROR <= jnp.maximum(
        model.factor.error, SUM_ROUNDINGS * epsilon(slack)
    )
    sums = RowSums(
        jnp.sum(shares * residuals**2, 0),
        jnp.stack([columns.T @ (shares * part) for part in (y, about_mean)]),
        shares[:, 0] @ (1 - columns @ model.constant) ** 2,
        jnp.sum((1 - slack) ** 2),
        jnp.sum(pinned & (shares > 0), dtype=X.dtype) * (cov in ("HC2", "HC3")),
    )
    inflation = {"HC2": root(reciprocal(slack)), "HC3": reciprocal(slack)}.get(cov, 1)
    return sums, columns, shares * residuals * inflation


def is_foreign(model: Model, slopes: Array, sums: RowSums, df: Array) -> Array:
    """Whether `slopes` miss the exact ones by more than rounding, and by enough to show."""
    wrong, sizes = slopes - model.slopes, length(model.slopes)
    astray = root(jnp.sum(wrong * (model.factor.matrix @ wrong), 0))
    rounding = 4 * model.summary.data_epsilon * sizes
    shows = (
        astray > jnp.maximum(0.1 * root(sums.unexplained * reciprocal(df)), NEGLIGIBLE) + rounding
    )
    return jnp.any(
        shows | model.span.whole & (length(wrong) > TRUSTED_ERROR * jnp.maximum(sizes, NEGLIGIBLE))
    )


def residual_noise(model: Model) -> tuple[Array, Array]:
    """For each target, the residuals that rounding could cause: in the data, and in arithmetic."""
    centred, found = model.centred, model.factor
    spreads = jnp.hypot(1, length(model.slopes))
    levels = model.slopes * (centred.level * model.span.unit)[:, None]
    levels = jnp.hypot(length(levels), centred.y.mean.value[0] / model.unit)
    ratio = found.strongest / found.weakest
    ratio = ratio if found.triangle is None else jnp.minimum(ratio, QUICK_CONDITION)
    return centred.data_epsilon / 2 * jnp.hypot(
        spreads, levels
    ), 8 * found.rounding * ratio * spreads


def has_constant(model: Model, sums: RowSums) -> Array:
    """Whether ones are in the span: an intercept, or a column of the user, as in statsmodels."""
    found = model.factor
    noise = length(found.root @ model.constant[1:] * found.noise)
    return (model.constant[0] > 0) | (root(sums.ones_missed) <= 2 * noise) & (found.rank > 0)


def terms(model: Model, intercept: bool) -> tuple[Array, Array, Array, Array]:
    """For each entry of θ: its estimate, whitened contrast and unit, and if it is determined."""
    centred, span, inverse_root = model.centred, model.span, model.factor.root
    centre, eps = centred.mean.value * span.unit, centred.data_epsilon
    of_slopes = (
        model.slopes,
        jnp.pad(inverse_root, [(0, 0), (1, 0)]),
        span.unit,
        span.holds_axes(eps),
    )
    if not intercept:
        return of_slopes
    of_intercept = (
        centred.y.mean.value / model.unit - centre @ model.slopes,
        jnp.pad(-centre @ inverse_root, [(0, 0), (1, 0)], constant_values=1),
        jnp.ones(1),
        span.holds(centred.mean.value, eps),
    )
    return tuple(map(jnp.concatenate, zip(of_intercept, of_slopes, strict=True)))  # type: ignore[return-value]
