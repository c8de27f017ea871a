"""From the exact fit and its row sums to standard errors and tests."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._factor.inverse import invert_sums
from ..._factor.tolerances import SUM_ROUNDINGS, TRUSTED_ERROR, unrepresentable
from ..._math.arithmetic import (
    as_diagonal,
    diagonal,
    epsilon,
    nan_unless,
    norm,
    reciprocal,
    safe_sqrt,
    zero_unless,
)
from ..._math.compensated import low_word, split
from ..._status import Status, flag, unless_invalid
from ..regression.fit import LinearFit
from .distributions import f_tail
from .model import (
    Model,
    RowSums,
    has_constant,
    is_foreign,
    residual_roundoff,
    split_roundoff,
    terms,
)
from .result import Inference, fitted_variance

LEAST_P_VALUE = 1e-30  # nobody reads the digits of a smaller one


class _Covariance(NamedTuple):
    covariance: Array  # (t, 1 + d, 1 + d)
    floor: Array  # (t,): a variance under this could be rounding
    wald: Array  # (t,): the statistic for all slopes being zero
    testable: Array


def _covariance_of(
    model: Model, sums: RowSums, df: Array, meat: Array | None, constant: Array, parts: int
) -> _Covariance:
    """Classical, or robust with this `meat`, which is a sum of so many `parts`."""
    noise = sums.unexplained * reciprocal(df)
    used = as_diagonal(jnp.append(model.constant[0], model.inverse.independent))
    explained = jnp.where(constant, model.explained[1], model.explained[0])
    if meat is None:
        wald = jnp.sum(explained**2, 0) * reciprocal(noise)
        return _Covariance(noise[:, None, None] * used, 0 * noise, wald, jnp.array(True))
    # Rows of high leverage pass the errors of their residuals on undiminished.
    errors = residual_roundoff(model)[1] ** 2 + model.inverse.error**2 * sums.unexplained
    floor = (
        parts * errors * sums.squared_leverage / TRUSTED_ERROR
        + SUM_ROUNDINGS * epsilon(noise) * noise
    )
    ones = zero_unless(constant, model.constant * reciprocal(norm(model.constant)))
    tested = used - ones * ones[:, None]
    wald, testable = jax.vmap(_wald, (1, 0, 0, None))(explained, meat, floor, tested)
    return _Covariance(meat, floor, wald, testable)


def _wald(explained: Array, covariance: Array, floor: Array, tested: Array) -> tuple[Array, Array]:
    """The statistic for the directions that `tested` projects on, and whether it exists."""
    size = lax.stop_gradient(jnp.trace(covariance))
    matrix = tested @ covariance @ tested + size * (jnp.eye(len(tested)) - tested)
    rounding = epsilon(size) * (4 * diagonal(matrix) + size / 16) + floor / SUM_ROUNDINGS
    found = invert_sums(matrix, rounding)
    exists = ~found.deficient & (found.error <= TRUSTED_ERROR)
    return jnp.sum((explained @ found.factor) ** 2), exists


def _is_indefinite(covariance: Array, floor: Array) -> Array:
    covariance, floor = lax.stop_gradient((covariance, floor))
    margin = floor + 4 * SUM_ROUNDINGS * epsilon(floor) * jnp.sum(jnp.abs(covariance))
    return invert_sums(covariance + margin * jnp.eye(len(covariance)), 0 * covariance[0]).deficient


def _corrected(
    meat: Array | None, cov: str, count: Array, df: Array, clusters: Array | None
) -> Array | None:
    """Apply statsmodels' default corrections for small samples."""
    if meat is not None and clusters is not None:
        signs = jnp.array([1, 1, -1])[: len(clusters)]  # what two ways share is counted once
        factors = signs * clusters * reciprocal(clusters - 1) * (count - 1) * reciprocal(df)
        return jnp.tensordot(factors, meat, 1)
    return meat * count * reciprocal(df) if meat is not None and cov == "HC1" else meat


def figures(
    model: Model,
    fit: LinearFit,
    sums: RowSums,
    meat: Array | None,
    clusters: Array | None,
    cov: str,
    dtype: jnp.dtype,
) -> Inference:
    """`meat` is (t, 1 + d, 1 + d), and `dtype` that of the result.

    With the numbers of `clusters`, there is a meat for each: one way, or two and then both.
    """
    summary, span, intercept = model.summary, model.span, fit._has_intercept
    (d, *target_shape), count, constant = fit.coef.shape, summary.count, has_constant(model, sums)
    df = count - intercept - model.inverse.rank
    df_model, df_tests = count - df - constant, df if clusters is None else jnp.min(clusters) - 1
    estimated = _covariance_of(
        model,
        sums,
        df,
        _corrected(meat, cov, count, df, clusters),
        constant,
        1 if clusters is None else len(clusters),
    )

    estimates, contrasts, units, determined = terms(model, intercept)
    variance = fitted_variance(contrasts, estimated.covariance)
    stderr = safe_sqrt(variance) * units[:, None] * model.unit
    t_values = estimates * reciprocal(safe_sqrt(variance))
    sigma = safe_sqrt(sums.unexplained * reciprocal(df)) * safe_sqrt(summary.total) * model.unit
    f_value = estimated.wald * reciprocal(df_model)
    tops = jnp.append(jnp.ones(len(stderr)), jnp.maximum(df_model, 1))[:, None]
    tails = f_tail(jnp.vstack([t_values**2, f_value]), tops, jnp.maximum(df_tests, 1))
    target = jnp.where(constant, summary.y_std, model.centred.y_std)
    left = sums.unexplained * (model.unit * reciprocal(target)) ** 2

    # What is known, and why the rest is not.
    valid = summary.valid & jnp.all(lax.is_finite(fit.coef))
    theta = zero_unless(valid, fit.theta).reshape(d + intercept, -1)
    foreign = is_foreign(model, sums, df)
    varies = target > constant * summary.y_mean_error
    perfect = safe_sqrt(sums.unexplained) <= sum(residual_roundoff(model))
    unit_leverage = sums.unit_leverage > 0
    few = jnp.array(False) if clusters is None else df_tests < jnp.maximum(df_model, 1)
    estimable = valid & (df > 0) & ~foreign
    has_covariance = estimable & ~unit_leverage & (df_tests > 0)
    # A coefficient that only rows of leverage 1 decide has no robust variance but rounding.
    zero_variance = ~perfect & (
        variance <= estimated.floor * jnp.sum(contrasts**2, 1, keepdims=True)
    )
    each = has_covariance & determined[:, None]
    overall = has_covariance & varies & ~perfect & (df_model > 0) & ~few
    indefinite = jnp.array(False)
    if clusters is not None and len(clusters) > 1:
        indefinite = has_covariance & jnp.any(~perfect & jax.vmap(_is_indefinite)(*estimated[:2]))
    singular = ~indefinite & (
        jnp.any(overall & ~estimated.testable) | jnp.any(each & zero_variance)
    )
    single_cluster = jnp.array(clusters is not None) & (df_tests <= 0)
    each, overall = each & ~zero_variance, overall & estimated.testable
    exact = jnp.any(estimable & perfect & varies)
    lost = jnp.any(each & ~perfect & unrepresentable(stderr, dtype))
    lost |= jnp.any(estimable & ~perfect & unrepresentable(sigma, dtype))
    # With few degrees of freedom, the roundings in tiny residuals do not average out.
    rounding = epsilon(variance) * jnp.hypot(1, norm(model.slopes)) + split_roundoff(model)
    noisy = 2 * rounding > TRUSTED_ERROR * safe_sqrt(sums.unexplained * df)
    lost |= jnp.any(estimable & ~perfect & noisy)
    # The roundings of y and of its fit move t, and the tail beyond t shrinks at this relative rate.
    rate = (df_tests + 1) * jnp.abs(t_values) * reciprocal(df_tests + t_values**2)
    data_error = rounding * norm(contrasts, 1)[:, None]
    uncertain = 2 * rate * data_error > TRUSTED_ERROR * safe_sqrt(variance)
    lost |= jnp.any(each & ~perfect & uncertain & (tails[:-1] > LEAST_P_VALUE))
    # A far tail also magnifies the relative error of the variance, by up to this factor.
    steepness = jnp.minimum(-jnp.log(jnp.maximum(tails, LEAST_P_VALUE)), df_tests / 2)
    shown = jnp.vstack([each & ~perfect, overall]) & (tails > LEAST_P_VALUE)
    lost |= jnp.any(shown & (steepness * model.error > TRUSTED_ERROR))
    causes = jnp.stack(
        [
            ~valid,
            ~span.whole,
            df <= 0,
            unit_leverage,
            foreign,
            ~jnp.all(varies),
            exact,
            singular,
            few & ~single_cluster,
            df_model == 0,
            single_cluster,
            indefinite,
        ]
    )
    bits = jnp.sum(causes.astype(jnp.int32) << jnp.arange(len(causes)), dtype=jnp.int32)
    undetermined = ~span.whole | (df <= 0) | unit_leverage | singular | single_cluster
    inexact = exact | lost | indefinite | ~(model.error <= TRUSTED_ERROR / 4)
    status = flag(undetermined, Status.RANK_DEFICIENT) | flag(inexact, Status.ILL_CONDITIONED)
    status |= flag(foreign, Status.NOT_CONVERGED)

    def known(condition: Array, value: Array) -> Array:
        return nan_unless(condition, value).reshape(*value.shape[:-1], *target_shape)

    centre, *centre_low = split(model.centred.x_centre, dtype, 3)
    whiten = model.inverse.factor * span.inverse_scale[:, None]
    return Inference(
        theta=known(valid, theta),
        stderr=known(each, stderr),
        t_values=known(each & ~perfect, t_values),
        p_values=known(each & ~perfect, tails[:-1]),
        sigma=known(estimable, sigma),
        r2=known(valid & ~foreign & varies, 1 - left),
        adjusted_r2=known(estimable & varies, 1 - left * (count - constant) * reciprocal(df)),
        f_value=known(overall, f_value),
        f_p_value=known(overall, tails[-1]),
        df_model=df_model,
        df_resid=df,
        status=unless_invalid(valid, status),
        _causes=jnp.where(valid, bits, 1),
        _centre=centre[0],
        _whiten=whiten,
        _covariance=nan_unless(has_covariance, estimated.covariance),
        _span=tuple(span),  # type: ignore[arg-type]
        _target_unit=model.unit,
        _df_tests=df_tests,
        _digits=zero_unless(valid, fit._digits),
        _low=(jnp.vstack(centre_low), low_word(whiten, dtype)),
        _cov=cov,
    )
