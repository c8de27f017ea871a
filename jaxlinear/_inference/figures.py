"""From a least-squares problem to its standard errors and tests.

The work is in whitened coordinates: the fitted mean, and then Fᵀ times the slopes. There XᵀWX is
the identity, so a sandwich is only its filling. Each target is in units of its own spread.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._api.status import Status, flag, unless_invalid
from .._factor.factor import Factor, factor_matrix
from .._factor.tolerances import NEGLIGIBLE, QUICK_CONDITION, SUM_ROUNDINGS, TRUSTED_ERROR
from .._kernels.arithmetic import (
    as_diagonal,
    cleared,
    diagonal,
    epsilon,
    length,
    nan_unless,
    reciprocal,
    root,
    where,
)
from .._regression.fit import LinearFit
from .._stats.rows import Rows
from .._stats.summary import Summary
from .design import Span, analyse
from .distributions import f_tail
from .result import Inference, fitted_variance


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


def _is_foreign(model: Model, slopes: Array, sums: RowSums, df: Array) -> Array:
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


def _residual_noise(model: Model) -> tuple[Array, Array]:
    """For each target, how large residuals could be from the rounding of data, and of arithmetic."""
    centred, found = model.centred, model.factor
    spreads = jnp.hypot(1, length(model.slopes))
    levels = model.slopes * (centred.level * model.span.unit)[:, None]
    levels = jnp.hypot(length(levels), centred.y.mean.value[0] / model.unit)
    ratio = found.strongest / found.weakest
    ratio = ratio if found.triangle is None else jnp.minimum(ratio, QUICK_CONDITION)
    return centred.data_epsilon / 2 * jnp.hypot(
        spreads, levels
    ), 8 * found.rounding * ratio * spreads


def _wald(explained: Array, covariance: Array, floor: Array, tested: Array) -> tuple[Array, Array]:
    """The statistic for the directions that `tested` projects on, and whether it exists.

    A variance under `floor` could be rounding.
    """
    size = lax.stop_gradient(jnp.trace(covariance))
    matrix = tested @ covariance @ tested + size * (jnp.eye(len(tested)) - tested)
    rounding = epsilon(size) * (4 * diagonal(matrix) + size / 16) + floor / SUM_ROUNDINGS
    found = factor_matrix(matrix, rounding)
    exists = ~found.deficient & (found.error <= TRUSTED_ERROR)
    return jnp.sum((explained @ found.root) ** 2), exists


def figures(
    model: Model,
    fit: LinearFit,
    sums: RowSums,
    filling: Array | None,
    clusters: Array | None,
    cov: str,
) -> Inference:
    """`filling` is (t, 1 + d, 1 + d), and `clusters` how many there are."""
    summary, found, span, intercept = model.summary, model.factor, model.span, fit._has_intercept
    (d, *target_shape), eps, count = fit.coef.shape, summary.data_epsilon, summary.count
    valid = summary.valid & jnp.all(lax.is_finite(fit.coef))
    theta = cleared(valid, fit.theta).reshape(d + intercept, -1)
    df = count - intercept - found.rank
    foreign = _is_foreign(model, theta[-d:] / span.unit[:, None] / model.unit, sums, df)

    # A constant among the user's own columns counts as an intercept, as it does in statsmodels.
    has_constant = intercept | (
        root(sums.ones_missed) <= 2 * length(found.root @ model.constant[1:] * found.noise)
    )
    has_constant &= found.rank + intercept > 0
    df_model = found.rank + intercept - has_constant.astype(df.dtype)
    about = jax.tree.map(
        lambda *both: where(has_constant, *both),
        *((part.target_spread, part.y.mean.value[0]) for part in (summary, model.centred)),
    )
    varies = about[0] > eps * jnp.abs(about[1])
    left = sums.unexplained * (model.unit * reciprocal(about[0])) ** 2
    explained = where(has_constant, sums.explained[1], sums.explained[0])

    used = as_diagonal(jnp.append(intercept, found.live).astype(df.dtype))
    noise, df_tests = sums.unexplained * reciprocal(df), df if clusters is None else clusters - 1
    from_data, from_arithmetic = _residual_noise(model)
    perfect = root(sums.unexplained) <= from_data + from_arithmetic
    floor = jnp.zeros_like(noise)
    if filling is None:
        covariance = noise[:, None, None] * used
        wald, testable = jnp.sum(explained**2, 0) * reciprocal(noise), jnp.array(True)
    else:
        correction = {"HC1": count * reciprocal(df)}.get(cov, 1)
        if clusters is not None:
            correction = clusters * reciprocal(df_tests) * (count - 1) * reciprocal(df)
        covariance = correction * filling
        # Rows of high leverage pass the errors of their residuals on undiminished.
        floor = (from_arithmetic**2 + found.error**2 * sums.unexplained) * sums.squared_leverage
        floor = floor / TRUSTED_ERROR + SUM_ROUNDINGS * epsilon(noise) * noise
        constant = cleared(has_constant, model.constant * reciprocal(length(model.constant)))
        tested = used - constant * constant[:, None]
        wald, testable = jax.vmap(_wald, (1, 0, 0, None))(explained, covariance, floor, tested)

    centre = model.centred.mean.value[0] * span.unit
    estimates = jnp.vstack(
        [
            (model.centred.y.mean.value / model.unit - centre @ model.slopes)[: int(intercept)],
            model.slopes,
        ]
    )
    contrasts = jnp.vstack(
        [
            jnp.append(1, -centre @ found.root)[None][: int(intercept)],
            jnp.pad(found.root, [(0, 0), (1, 0)]),
        ]
    )
    variance = fitted_variance(contrasts, covariance)
    # A coefficient that only rows of leverage 1 decide has no robust variance but rounding.
    some = variance > floor * jnp.sum(contrasts**2, 1, keepdims=True)
    determined = jnp.append(
        span.holds(model.centred.mean.value, eps)[: int(intercept)], span.holds_axes(eps)
    )
    t_values = estimates * reciprocal(root(variance))
    f_value = wald * reciprocal(df_model)
    tops = jnp.append(jnp.ones(len(theta)), jnp.maximum(df_model, 1))[:, None]
    tails = f_tail(jnp.vstack([t_values**2, f_value]), tops, jnp.maximum(df_tests, 1))

    estimable = valid & (df > 0) & ~foreign
    spread_known = estimable & (sums.pinned == 0) & (df_tests > 0)
    each = spread_known & determined[:, None] & (some | perfect)
    overall = spread_known & varies & ~perfect & (df_model > 0)
    few = jnp.array(False) if clusters is None else df_tests < jnp.maximum(df_model, 1)
    singular = jnp.any(overall & ~testable & ~few) | jnp.any(
        spread_known & determined[:, None] & ~each
    )
    exact = jnp.any(estimable & perfect & varies)
    pinned = sums.pinned > 0
    causes = [
        ~valid,
        ~span.whole,
        df <= 0,
        pinned,
        foreign,
        ~jnp.all(varies),
        exact,
        singular,
        few,
        df_model == 0,
    ]
    bits = jnp.sum(jnp.stack(causes).astype(jnp.int32) << jnp.arange(len(causes)), dtype=jnp.int32)

    stderr = root(variance) * jnp.append(jnp.ones(int(intercept)), span.unit)[:, None] * model.unit
    sigma = root(noise) * root(summary.total) * model.unit
    status = (
        flag(~span.whole | (df <= 0) | pinned | singular | few, Status.RANK_DEFICIENT)
        | flag(exact | ~(model.error <= TRUSTED_ERROR / 4), Status.ILL_CONDITIONED)
        | flag(foreign, Status.NOT_CONVERGED)
    )

    def known(condition: Array, value: Array) -> Array:
        return nan_unless(condition, value).reshape(*value.shape[:-1], *target_shape)

    return Inference(
        theta=known(valid, theta),
        stderr=known(each, stderr),
        t_values=known(each & ~perfect, t_values),
        p_values=known(each & ~perfect, tails[:-1]),
        sigma=known(estimable, sigma),
        r2=known(valid & ~foreign & varies, 1 - left),
        adjusted_r2=known(estimable & varies, 1 - left * (count - has_constant) * reciprocal(df)),
        f_value=known(overall & testable & ~few, f_value),
        f_p_value=known(overall & testable & ~few, tails[-1]),
        df_model=df_model,
        df_resid=df,
        status=unless_invalid(valid, status),
        _causes=where(valid, bits, 1),
        _centre=model.centred.mean.value[0],
        _whiten=found.root * span.unit[:, None],
        _covariance=nan_unless(spread_known, covariance),
        _span=tuple(span),  # type: ignore[arg-type]
        _target_unit=model.unit,
        _df_tests=df_tests,
        _cov=cov,
    )
