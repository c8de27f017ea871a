"""The normal equation: Cholesky on centred, scaled columns, and refinement."""

import jax.numpy as jnp
from jax import Array

from .._core.rank import clearly_full_rank, in_range
from .._core.rows import Rows
from .._core.status import TRUSTED_ERROR
from .._kernels.arithmetic import add, diagonal, dot, epsilon, short_sum
from .._kernels.cholesky import cholesky_solve
from .._kernels.slabs import reduce_rows
from .solution import Factors, Problem, Solution, intercept_of
from .stable import likely_error

# The normal equation loses κ² roundings and QR loses κ, so up to here they are alike.
UNREFINED_CONDITION = 2.5


def normal_solution(
    moments: Array, target_squares: Array, problem: Problem
) -> tuple[Solution, Array]:
    """β from (cov(X) + penalty·I) β = cov(X, y), and whether refining makes it as good as QR.

    Each refinement multiplies the error by κ²·eps. Two bring it well under κ·eps while κ³·eps < 1.
    """
    d = moments.shape[1]
    hessian = moments[:d] + problem.penalty * jnp.eye(d, dtype=moments.dtype)
    root, coef, condition = cholesky_solve(hessian, moments[d:].T)
    # Where QR might have to flag the fit, it is left to decide.
    size, target = (
        jnp.sqrt(short_sum(coef**2 * diagonal(hessian)[:, None], 0)),
        jnp.sqrt(target_squares),
    )
    error = likely_error(size, target, target, 1, 1 / condition, problem.size, squared=False)
    sound = (
        (condition < epsilon(coef) ** (-1 / 3))
        & (moderate(condition) | jnp.all(error <= TRUSTED_ERROR))
        & clearly_full_rank(diagonal(hessian), problem.centre.high[0, :d], condition)
        & jnp.all(in_range(target_squares))
    )
    factors = Factors(coef, intercept_of(coef, problem.centre), root, jnp.zeros_like(root), None)
    return Solution(factors, jnp.int32(d), condition, jnp.int32(0)), sound


def moderate(condition: Array) -> Array:
    """Whether one refinement is enough, and the Cholesky factor itself has three digits."""
    return condition < 0.3 * epsilon(condition) ** (-1 / 3)


def residual_covariance(rows: Rows, coef: Array, problem: Problem) -> Array:
    """cov(X, y − Xβ), from the rows: the moments have already lost the digits that are wanted."""

    def of_slab(rows: Rows, coef: Array, problem: Problem) -> Array:
        high, low = problem.centre
        columns = rows.columns(0).minus(high).minus(low)
        if columns.weights is None:
            return columns.against_residuals(coef, None) / problem.total
        return columns.against_residuals(coef, columns.weights / problem.total)

    return reduce_rows(of_slab, add, rows, coef, problem)


def refined(coef: Array, root: Array, residual_covariance: Array, problem: Problem) -> Array:
    """The coefficients after one Newton step."""
    return coef + dot(root, dot(root.T, residual_covariance - problem.penalty * coef))
