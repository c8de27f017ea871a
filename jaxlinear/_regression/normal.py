"""The normal equation: Cholesky on centred, scaled columns, and one step of refinement."""

import jax.numpy as jnp
from jax import Array

from .._core.rank import clearly_full_rank, in_range
from .._core.rows import Rows
from .._kernels.arithmetic import add, diagonal, dot, epsilon
from .._kernels.cholesky import cholesky_solve
from .._kernels.slabs import reduce_rows
from .solution import Factors, Problem, Solution, intercept_of

# The normal equation loses κ² roundings and QR loses κ, so up to here they are alike.
UNREFINED_CONDITION = 2.5


def normal_solution(
    moments: Array, target_variance: Array, problem: Problem
) -> tuple[Solution, Array]:
    """β from (cov(X) + penalty·I) β = cov(X, y), and whether one refinement makes it as good as QR.

    Refining squares the relative error κ²·eps, which then stays under κ·eps while κ³·eps < 1.
    """
    d = moments.shape[1]
    hessian = moments[:d] + problem.penalty * jnp.eye(d, dtype=moments.dtype)
    root, coef, condition = cholesky_solve(hessian, moments[d:].T)
    sound = (
        (condition < 0.3 * epsilon(coef) ** (-1 / 3))
        & clearly_full_rank(diagonal(hessian), problem.centre.high[0, :d], condition)
        & jnp.all(in_range(target_variance))
    )
    factors = Factors(coef, intercept_of(coef, problem.centre), root, jnp.zeros_like(root), None)
    return Solution(factors, jnp.int32(d), condition, jnp.int32(0)), sound


def residual_covariance(rows: Rows, coef: Array, problem: Problem) -> Array:
    """cov(X, y − Xβ), from the rows: the moments have already lost the digits that are wanted."""

    def of_slab(rows: Rows, coef: Array, problem: Problem) -> Array:
        high, low = problem.centre
        columns = rows.columns(0).minus(high).minus(low)
        if columns.weights is None:
            return columns.against_residuals(coef, None) / problem.total
        return columns.against_residuals(coef, columns.weights / problem.total)

    return reduce_rows(of_slab, add, rows, coef, problem)


def refined(
    coef: Array, root: Array, residual_covariance: Array, problem: Problem
) -> tuple[Array, Array]:
    """The coefficients after one Newton step, and their intercept."""
    coef += dot(root, dot(root.T, residual_covariance - problem.penalty * coef))
    return coef, intercept_of(coef, problem.centre)
