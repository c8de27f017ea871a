"""The exact least-squares fit, and the sums over its rows that standard errors need.

The work is in whitened coordinates: the fitted mean, and then Fᵀ times the slopes. There XᵀWX is
the identity, so a sandwich is only its meat. Each target is in units of its own spread.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._factor.inverse import Inverse
from ..._factor.tolerances import NEGLIGIBLE, SUM_ROUNDINGS, TRUSTED_ERROR
from ..._math.arithmetic import epsilon, finite_or_zero, norm, ratio, reciprocal, safe_sqrt
from ..._math.rows import Rows
from ..._stats.summary import Summary
from ..regression.fit import LinearFit
from .design import RowSpace, analyse


class Model(NamedTuple):
    """The exact fit, which the figures are computed from."""

    summary: Summary  # as the data gave it
    centred: Summary  # about zero if there is no intercept
    inverse: Inverse  # of the unit-length columns
    span: RowSpace
    unit: Array  # (t,): each target's spread, or 1
    slopes: Array  # (d, t): between unit-length columns and targets
    error: Array
    constant: Array  # (1 + d,): the whitened fit to a column of ones
    explained: Array  # (2, 1 + d, t): the whitened fit to y about the model's centre, and its mean
    missed_slopes: Array  # (t,): how far the user's fit is from `slopes`
    missed_values: Array  # (t,): and its predictions from theirs


def model_of(summary: Summary, fit: LinearFit) -> Model:
    intercept = fit._has_intercept
    centred = summary.centred_if(intercept)
    factor, span = analyse(centred)
    inverse, (coef, error, *_) = factor.inverse, factor.solve()
    std = lax.stop_gradient(centred.y_std)
    unit = jnp.where(std > 0, std, 1)
    ones = (summary.mean * span.inverse_scale) @ inverse.factor * (not intercept)
    given = finite_or_zero(fit.coef).reshape(coef.shape) / span.inverse_scale[:, None]
    wrong = lax.stop_gradient((given - coef) / unit)
    explained = [
        inverse.factor.T @ (part.xy * span.inverse_scale[:, None]) / unit
        for part in (centred, summary)
    ]
    return Model(
        summary,
        centred,
        inverse,
        span,
        unit,
        coef / unit,
        jnp.maximum(error, inverse.error),
        jnp.append(1.0 * intercept, ones),
        jnp.pad(jnp.stack(explained), [(0, 0), (1, 0), (0, 0)]),
        norm(wrong),
        safe_sqrt(factor.variances_along(wrong)),
    )


class RowSums(NamedTuple):
    unexplained: Array  # (t,): the mean squared residual
    ones_missed: Array  # the mean squared residual of a column of ones
    squared_leverage: Array  # summed, and inflated as the residuals are
    unit_leverage: Array  # how many rows have a leverage of 1


def of_rows(rows: Rows, model: Model, intercept: bool, cov: str) -> tuple[RowSums, Array, Array]:
    """These rows' part of the sums, their whitened columns, and their weighted residuals."""
    X, y, shares = model.centred.centred(rows)
    X, y, shares = X * model.span.inverse_scale, y / model.unit, shares[:, None]
    columns = jnp.pad(X @ model.inverse.factor, [(0, 0), (1, 0)], constant_values=intercept)
    residuals = y - X @ model.slopes
    slack = 1 - shares * jnp.sum(columns**2, 1, keepdims=True)
    least = jnp.maximum(model.inverse.error, SUM_ROUNDINGS * epsilon(slack))
    unit_leverage = (slack * TRUSTED_ERROR <= least) & (shares > 0) & (cov in ("HC2", "HC3"))
    inflation = {"HC2": safe_sqrt(reciprocal(slack)), "HC3": reciprocal(slack)}.get(cov, 1)
    sums = RowSums(
        jnp.sum(shares * residuals**2, 0),
        jnp.zeros(()) if intercept else shares[:, 0] @ (1 - columns @ model.constant) ** 2,
        jnp.sum(((1 - slack) * inflation) ** 2),
        jnp.sum(unit_leverage, dtype=X.dtype),
    )
    return sums, columns, shares * residuals * inflation


def of_summary(model: Model, intercept: bool) -> tuple[Model, RowSums]:
    """The sums for classical errors, without the rows.

    Their rounding is added to the model's error.
    """
    summary, centred, unit = model.summary, model.centred, model.span.inverse_scale[:, None]
    coef, ones = model.slopes * unit, model.inverse.factor @ model.constant[1:, None] * unit
    unexplained, error = centred.mean_squared_error(coef * model.unit, model.unit)
    missed = (1 - summary.mean @ ones) ** 2 + summary.variances_along(ones)
    sums = RowSums(unexplained, missed[0] * (not intercept), jnp.zeros(()), jnp.zeros(()))
    error = jnp.max(ratio(error, jnp.maximum(unexplained, error)))
    return model._replace(error=jnp.maximum(model.error, error / 4)), sums


def is_foreign(model: Model, sums: RowSums, df: Array) -> Array:
    """Whether the user's slopes miss the exact ones by more than rounding, and enough to show."""
    sizes = norm(model.slopes)
    rounding = 4 * model.summary.data_epsilon * sizes
    shows = (
        model.missed_values
        > jnp.maximum(0.1 * safe_sqrt(sums.unexplained * reciprocal(df)), NEGLIGIBLE) + rounding
    )
    return jnp.any(
        shows
        | model.span.whole & (model.missed_slopes > TRUSTED_ERROR * jnp.maximum(sizes, NEGLIGIBLE))
    )


def residual_roundoff(model: Model) -> tuple[Array, Array]:
    """For each target, the residuals that rounding could cause: in the data, and in arithmetic."""
    centred, found = model.centred, model.inverse
    size = jnp.hypot(1, norm(model.slopes))
    of_means = model.slopes * (centred.mean_error * model.span.inverse_scale)[:, None]
    of_means = jnp.hypot(norm(of_means), centred.y_mean_error / model.unit)
    of_spread = jnp.hypot(
        centred.data_epsilon, norm(model.slopes * centred.column_epsilon[..., None])
    )
    return jnp.hypot(of_spread, of_means) / 2, found.residual_error * size


def split_roundoff(model: Model) -> Array:
    """For each target, the likely change of a residual from splitting host data into words."""
    centred, (of_X, of_y) = model.centred, model.centred.split_error
    levels = norm(model.slopes * (centred.abs_mean * model.span.inverse_scale)[:, None])
    return jnp.hypot(of_X * levels, of_y * centred.y_mean / model.unit)


def has_constant(model: Model, sums: RowSums) -> Array:
    """Whether ones are in the span: an intercept, or a column of the user, as in statsmodels."""
    found = model.inverse
    roundoff = norm(found.factor @ model.constant[1:] * found.roundoff)
    return (model.constant[0] > 0) | (safe_sqrt(sums.ones_missed) <= 2 * roundoff) & (
        found.rank > 0
    )


def terms(model: Model, intercept: bool) -> tuple[Array, Array, Array, Array]:
    """For each entry of θ: its estimate, whitened contrast and unit, and if it is determined."""
    centred, span, inverse_factor = model.centred, model.span, model.inverse.factor
    centre, eps = centred.means * span.inverse_scale, centred.data_epsilon
    of_slopes = (
        model.slopes,
        jnp.pad(inverse_factor, [(0, 0), (1, 0)]),
        span.inverse_scale,
        span.holds_axes(eps),
    )
    if not intercept:
        return of_slopes
    of_intercept = (
        centred.y_mean[None] / model.unit - centre @ model.slopes,
        jnp.pad(-centre @ inverse_factor, [(0, 0), (1, 0)], constant_values=1),
        jnp.ones(1),
        span.holds(centred.means, eps),
    )
    return tuple(map(jnp.concatenate, zip(of_intercept, of_slopes, strict=True)))  # type: ignore[return-value]
