"""Standard errors and tests for least squares."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core import inputs
from .._core.inputs import Data
from .._core.rank import resolution
from .._core.result import is_concrete
from .._core.rows import Rows
from .._core.status import TRUSTED_ERROR, FitWarning, Status, explain, flag, unless_invalid
from .._kernels.arithmetic import dot, einsum, epsilon, length, reciprocal, root
from .._kernels.inverse import small_inverse
from .._kernels.shards import on_any_mesh
from .._regression.fit import LinearFit
from .design import Design, analyse, span_of
from .distributions import f_tail, t_two_tails
from .result import Inference, fitted_variance

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3")


def inference(
    fit: LinearFit, X: Data, y: Data, *, weights: Data = None, cov: str = "classical"
) -> Inference:
    """Standard errors, tests and intervals for `fit`, the least-squares fit of X, y and `weights`.

    `cov` is "classical", or one of "HC0" to "HC3" for errors of unequal variance. What cannot be
    estimated is NaN, and `causes` says why.

    >>> import jaxlinear as jl
    >>> X, y = [[0], [1], [2], [3]], [0, 2, 2, 4]
    >>> round(float(jl.inference(jl.ols(X, y), X, y).r2), 4)
    0.9
    """
    if not isinstance(fit, LinearFit):
        raise TypeError(f"fit is a {type(fit).__name__}; pass the LinearFit that jl.ols returns")
    if fit.batch_shape:
        raise ValueError(
            f"fit is a batch of shape {fit.batch_shape}; use jax.vmap(jl.inference)(fits, X, y)"
        )
    rows = inputs.supervised(X, y, weights)
    if fit.coef.shape != (shape := (rows.X.shape[1], *rows.target_shape)):
        raise ValueError(
            f"fit has coef of shape {fit.coef.shape} but X and y need {shape}; "
            "pass the data it was fitted to"
        )
    result = _infer(
        fit, rows, cov=inputs.option(cov, "cov", COVARIANCES), names=inputs.column_names(X)
    )
    if is_concrete(result) and result.status:
        reasons = "; ".join(result.causes)
        warnings.warn(
            f"{Status(int(result.status)).name}: {reasons}."
            if reasons
            else explain(jax.device_get(result.status)),
            FitWarning,
            2,
        )
    return result


def _covariance(
    design: Design, residuals: Array, df: Array, intercept: bool, cov: str
) -> tuple[Array, Array]:
    """Of the fitted mean and the whitened slopes, (t, 1 + r, 1 + r); and whether a leverage is 1.

    In those coordinates XᵀWX is the identity, so the sandwich is only its filling.
    """
    shares = design.centred.shares[:, None]
    scores = dot(design.centred.features, design.solution.factors.root)
    if cov == "classical":
        used = jnp.append(
            jnp.array(intercept),
            jnp.arange(scores.shape[1], dtype=jnp.int32) < design.solution.rank,
        )
        noise = jnp.sum(shares * residuals**2, 0) * reciprocal(df)
        return noise[:, None, None] * jnp.diag(used.astype(df.dtype))[None], jnp.array(False)
    scores = jnp.pad(scores, [(0, 0), (1, 0)], constant_values=int(intercept))
    slack = 1 - shares * jnp.sum(scores**2, 1, keepdims=True)
    inflations: dict[str, Array | int] = {
        "HC0": 1,
        "HC1": design.problem.size * reciprocal(df),
        "HC2": reciprocal(slack),
        "HC3": reciprocal(slack) ** 2,
    }
    filling = (shares * residuals) ** 2 * inflations[cov]
    pinned = jnp.any(slack <= 10 * resolution(slack, squared=False)) & (cov in ("HC2", "HC3"))
    return lax.map(lambda column: dot(scores.T, column[:, None] * scores), filling.T), pinned


@partial(jax.jit, static_argnames=("cov", "names"))
@on_any_mesh
def _infer(fit: LinearFit, rows: Rows, *, cov: str, names: tuple[str, ...] | None) -> Inference:
    intercept, (d, *target_shape) = fit._has_intercept, fit.coef.shape
    design = analyse(rows, intercept)
    problem, (X, y, shares), solution, _ = design
    valid = problem.valid & jnp.all(jnp.isfinite(fit.coef))
    theta = jnp.where(valid, fit.theta.astype(X.dtype), 0).reshape(d + intercept, -1)
    coef, whiten, centre = theta[-d:], solution.factors.root, problem.centre.high[0, :d]
    centre = jnp.where(valid, centre, 0)
    df_model = solution.rank.astype(X.dtype)
    df = problem.free_rows - df_model

    residuals = y - dot(X, solution.factors.coef)
    unexplained, total = (jnp.sum(shares[:, None] * part**2, 0) for part in (residuals, y))
    amplitudes = root(shares)[:, None]
    astray = length(amplitudes * dot(X, coef - solution.factors.coef))
    # Off by a tenth of a standard error, and by more than rounding.
    foreign = jnp.any(
        astray
        > jnp.maximum(0.1 * root(unexplained * reciprocal(df)), TRUSTED_ERROR / 10 * root(total))
    )

    covariance, pinned = _covariance(design, residuals, df, intercept, cov)
    span = span_of(design)
    variance = jnp.sum(einsum("di,tij->dtj", whiten, covariance[:, 1:, 1:]) * whiten[:, None], 2)
    determined = span.holds_axes()
    if intercept:
        variance = jnp.vstack([fitted_variance(-centre[None], whiten, covariance), variance])
        determined = jnp.append(span.holds(centre[None]), determined)
    estimable = valid & (df > 0) & ~foreign
    spread_known = estimable & ~pinned
    stderr = root(variance)
    t_values = theta / stderr

    explained = dot(whiten.T, dot(X.T, shares[:, None] * y))  # the whitened slopes
    unused = jnp.diag((jnp.arange(len(explained), dtype=X.dtype) >= df_model).astype(X.dtype))
    if cov == "classical":
        wald = jnp.sum(explained**2, 0) / (unexplained * reciprocal(df))
    else:
        wald = jax.vmap(lambda v, c: dot(v, dot(small_inverse(c + unused), v)), (1, 0))(
            explained, covariance[:, 1:, 1:]
        )
    f_value, varies = (
        wald / df_model,
        root(total) > epsilon(total) * jnp.abs(problem.centre.high[0, d:]),
    )
    left = unexplained * reciprocal(total)

    def known(condition: Array, value: Array) -> Array:
        return jnp.where(condition, value, jnp.nan).reshape(*value.shape[:-1], *target_shape)

    each = spread_known & determined[:, None]
    causes = jnp.stack([~valid, ~span.whole, df <= 0, pinned, foreign, ~jnp.all(varies)])
    causes = jnp.where(
        valid,
        jnp.sum(
            causes.astype(jnp.int32) << jnp.arange(len(causes), dtype=jnp.int32), dtype=jnp.int32
        ),
        1,
    )
    status = (
        solution.status
        | flag((df <= 0) | pinned, Status.RANK_DEFICIENT)
        | flag(foreign, Status.NOT_CONVERGED)
    )
    return Inference(
        theta=known(valid, theta),
        stderr=known(each, stderr),
        t_values=known(each, t_values),
        p_values=known(each, t_two_tails(t_values, df)),
        sigma=known(estimable, root(unexplained * problem.total * reciprocal(df))),
        r2=known(valid & ~foreign & varies, 1 - left),
        adjusted_r2=known(estimable & varies, 1 - left * problem.free_rows * reciprocal(df)),
        f_value=known(spread_known & varies, f_value),
        f_p_value=known(spread_known & varies, f_tail(f_value, df_model, df)),
        df_model=df_model,
        df_resid=df,
        status=unless_invalid(valid, status),
        _causes=causes,
        _centre=centre,
        _whiten=whiten,
        _covariance=jnp.where(spread_known, covariance, jnp.nan),
        _span=(span.unit, span.basis, span.whole),
        _names=names,
        _cov=cov,
    )
