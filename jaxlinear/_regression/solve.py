"""Least squares as algebra on a factored covariance: β = (C + αI)⁺ cov(X, y), b = ȳ − x̄ᵀβ."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._api.status import Status, flag, unless_invalid
from .._factor.driver import Route, summarise
from .._factor.factor import Factor, factor
from .._factor.tolerances import NEGLIGIBLE, TRUSTED_ERROR
from .._factor.wide import least_norm
from .._kernels.arithmetic import choose, dot, flip, reciprocal, short_sum, where
from .._kernels.batching import lanewise
from .._kernels.implicit import with_derivative_of
from .._kernels.spectral import svd
from .._stats.rows import Rows
from .._stats.summary import Summary
from .precise import refined

_ROUTES: dict[str, Route] = {
    "auto": "auto",
    "normal": "sums",
    "qr": "qr",
    "svd": "qr",
    "precise": "qr",
}
METHODS = tuple(_ROUTES)


class Problem(NamedTuple):
    """Minimise the weighted mean of squared errors, plus penalty·‖β‖²."""

    summary: Summary  # about zero if there is no intercept
    penalty: Array | None  # α over the total weight
    valid: Array


class Solution(NamedTuple):
    coef: Array  # (d, t)
    intercept: Array  # (t,)
    rank: Array
    condition: Array
    status: Array


def pose(summary: Summary, alpha: Array | None, intercept: bool) -> Problem:
    summary, valid = summary if intercept else summary.about_zero(), summary.valid
    if alpha is None:
        return Problem(summary, None, valid)
    usable = (alpha >= 0) & lax.is_finite(alpha)
    return Problem(summary, where(usable, alpha, 0) * reciprocal(summary.total), valid & usable)


def summary_for(rows: Rows, intercept: bool, method: str = "auto") -> Summary:
    # Without an intercept the means count too, and float32 sums cannot be vouched for.
    route = "wide" if method == "auto" and not intercept else _ROUTES[method]
    return summarise(rows, route="variances" if rows.wide else route)


def from_rows(
    rows: Rows, summary: Summary, alpha: Array | None, intercept: bool, method: str = "auto"
) -> Solution:
    problem = pose(summary, alpha, intercept)
    root: Any
    if rows.wide:
        found = least_norm(
            rows, problem.summary, problem.penalty, intercept, _ROUTES[method] == "qr"
        )
        solution, root = _solution(problem, *found[:4], rows.X.dtype), found.root
    else:
        factored = factor(problem.summary, problem.penalty)
        solution = from_factor(problem, factored, rows.X.dtype, by_svd=method == "svd")
        root = factored.root
    if method != "precise":
        return solution
    *exact, status = refined(
        *lax.stop_gradient((rows, problem.summary, alpha, solution.coef, root)), intercept
    )
    trusted = status & Status.ILL_CONDITIONED.value == 0
    coef, offset = with_derivative_of(solution[:2], choose(trusted, tuple(exact), solution[:2]))
    kept = solution.status & Status.RANK_DEFICIENT.value
    status = (
        kept
        | status
        | flag(jnp.any(_out_of_range(coef, problem.summary, rows.X.dtype)), Status.ILL_CONDITIONED)
    )
    return solution._replace(
        coef=coef, intercept=offset, status=unless_invalid(problem.valid, status)
    )


def from_summary(
    summary: Summary, alpha: Array | None, intercept: bool, dtype: jnp.dtype
) -> Solution:
    problem = pose(summary, alpha, intercept)
    return from_factor(problem, factor(problem.summary, problem.penalty), dtype)


def from_factor(
    problem: Problem, factored: Factor, dtype: jnp.dtype, by_svd: bool = False
) -> Solution:
    """`dtype` is the type that the solution will be rounded to."""
    solve = partial(_from_factor, dtype=dtype, by_svd=by_svd)
    return lanewise(solve, problem.summary.lane_size, problem, factored)


def _from_factor(problem: Problem, factored: Factor, dtype: jnp.dtype, by_svd: bool) -> Solution:
    coef = factored.solve(problem.summary.y.xy)
    if by_svd:
        coef = with_derivative_of(coef, where(factored.deficient, coef, _by_svd(factored)))
    error = factored.solution_error(coef, problem.summary)
    return _solution(problem, coef, factored.rank, factored.condition, error, dtype)


def _solution(
    problem: Problem, coef: Array, rank: Array, condition: Array, error: Array, dtype: jnp.dtype
) -> Solution:
    summary, deficient = problem.summary, rank < len(coef)
    offset = summary.y.mean.value[0] - short_sum(flip(summary.mean.value) * coef)
    trusted = (error <= TRUSTED_ERROR) & (jnp.abs(offset) <= float(jnp.finfo(dtype).max))
    doubtful = jnp.any(~trusted | _out_of_range(coef, summary, dtype), (0, 1))
    status = flag(deficient, Status.RANK_DEFICIENT) | flag(doubtful, Status.ILL_CONDITIONED)
    return Solution(
        coef,
        offset,
        where(problem.valid, rank, 0),
        where(deficient, 1 / float(jnp.finfo(dtype).eps), condition),
        unless_invalid(problem.valid, status),
    )


def _out_of_range(coef: Array, summary: Summary, dtype: jnp.dtype) -> Array:
    """Whether each coefficient matters, and is too large or too small for `dtype`."""
    limits, size = jnp.finfo(dtype), jnp.abs(coef)
    effect = size * summary.spread[:, None]
    lost = (size < float(limits.tiny)) & (
        effect > NEGLIGIBLE * TRUSTED_ERROR * summary.target_spread
    )
    return lost | ~(size <= float(limits.max))


def _by_svd(factored: Factor) -> Array:
    assert factored.triangle is not None
    unit = reciprocal(factored.scale)
    left, values, right, _ = svd(factored.triangle.upper * unit)
    return unit[:, None] * dot(right.T * reciprocal(values), dot(left.T, factored.triangle.top))
