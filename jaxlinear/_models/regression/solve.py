"""Least squares as algebra on a factored covariance."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ..._factor import Factor, Method, solution
from ..._factor.factor import Solution
from ..._factor.tolerances import NEGLIGIBLE, TRUSTED_ERROR
from ..._linalg.small import dot
from ..._math.arithmetic import reciprocal, zero_unless
from ..._math.compensated import DoubleWord
from ..._stats.summary import Summary
from ..._status import Status, flag, unless_invalid


class Problem(NamedTuple):
    """Minimise the weighted mean of squared errors, plus penalty·‖β‖²."""

    summary: Summary  # about zero if there is no intercept
    penalty: Array | None  # α over the total weight
    valid: Array


class Estimate(NamedTuple):
    coef: Array  # (d, t)
    intercept: Array  # (t,)
    rank: Array
    condition: Array
    status: Array
    x_centre: DoubleWord  # (1, d) and (1, t): a point that the fit passes through
    y_centre: DoubleWord


def make_problem(summary: Summary, alpha: Array | None, intercept: bool) -> Problem:
    summary, valid = summary.centred_if(intercept), summary.valid
    if alpha is None:
        return Problem(summary, None, valid)
    alpha, usable = amounts(alpha)
    return Problem(summary, alpha * reciprocal(summary.total), valid & usable)


def amounts(values: Array) -> tuple[Array, Array]:
    """The penalties, and whether all are finite and at least 0. If not, they become zeros."""
    usable = jnp.all((values >= 0) & jnp.isfinite(values))
    return zero_unless(usable, values), usable


def usable_penalty_weights(weights: Array | None) -> tuple[Array | None, Array | bool]:
    """`amounts` for the weights of a penalty, which may also be infinite."""
    if weights is None:
        return None, True
    usable = jnp.all(weights >= 0)
    return zero_unless(usable, weights), usable


def leave_out(
    summary: Summary, weights: Array | None
) -> tuple[Summary, Array | None, Array | None]:
    """The summary and the penalty weights without the columns whose weight is infinite.

    Those become columns of zeros with no penalty, which every solver gives a coefficient of zero,
    whatever α is. The last result marks the columns that are kept.
    """
    if weights is None:
        return summary, None, None
    kept = weights < jnp.inf
    return summary.scaled(kept.astype(float)), zero_unless(kept, weights), kept


def solve(factor: Factor, valid: Array, dtype: jnp.dtype, kept: Array | None = None) -> Estimate:
    return _with_status(factor.solve(), factor.summary, valid, dtype, kept)


def estimate(
    summary: Summary,
    alpha: Array | None,
    intercept: bool,
    dtype: jnp.dtype,
    penalty_weights: Array | None = None,
    method: Method = "auto",
) -> Estimate:
    """β = (C + αW)⁺ cov(X, y), where α is one number or one for each target."""
    summary, penalty, valid = make_problem(summary, alpha, intercept)
    weights, usable = usable_penalty_weights(penalty_weights)
    summary, weights, kept = leave_out(summary, weights)
    found = solution(summary, penalty, weights, method)
    return _with_status(found, summary, valid & usable, dtype, kept)


def _with_status(
    found: Solution, summary: Summary, valid: Array, dtype: jnp.dtype, kept: Array | None
) -> Estimate:
    """Add the intercept ȳ − x̄ᵀβ, and the status that both will have once rounded to `dtype`."""
    coef, error, rank, condition = found
    coef = coef if kept is None else zero_unless(kept[:, None], coef)
    intercept = summary.y_mean - dot(summary.mean, coef)

    deficient = rank < (len(coef) if kept is None else jnp.sum(kept))
    trusted = (error <= TRUSTED_ERROR) & representable(coef, intercept, summary, dtype)
    status = flag(deficient, Status.RANK_DEFICIENT) | flag(~trusted, Status.ILL_CONDITIONED)
    condition = jnp.where(deficient, 1 / float(jnp.finfo(dtype).eps), condition)
    status = unless_invalid(valid, status)
    return Estimate(coef, intercept, zero_unless(valid, rank), condition, status, *summary.centres)


def representable(coef: Array, intercept: Array, summary: Summary, dtype: jnp.dtype) -> Array:
    """Whether none is too large for `dtype`, and no coefficient that matters is too small."""
    tiny, huge, size = float(jnp.finfo(dtype).tiny), float(jnp.finfo(dtype).max), jnp.abs(coef)
    # One that has underflowed in the working type too may have been anything under `tiny`.
    most = jnp.where(size > 0, size, float(jnp.finfo(coef.dtype).tiny))
    matters = most * summary.std[:, None] > NEGLIGIBLE * TRUSTED_ERROR * summary.y_std
    matters &= (size > 0) | (summary.y_std > 0)
    return jnp.all(~(matters & (size < tiny)) & (size <= huge) & (jnp.abs(intercept) <= huge))
