"""The normal equation: Cholesky on centred, scaled columns, and one step of refinement."""

import jax.numpy as jnp
from jax import Array

from .._core.rank import clearly_full_rank, in_range
from .._core.rows import Rows, as_blocks
from .._kernels.arithmetic import add, dot, epsilon, reciprocal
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
        & clearly_full_rank(jnp.diagonal(hessian), problem.centre.high[0, :d], condition)
        & jnp.all(in_range(target_variance + jnp.finfo(coef.dtype).tiny * 1e5))
    )
    factors = Factors(coef, intercept_of(coef, problem.centre), root, jnp.zeros_like(root), None)
    return Solution(factors, jnp.int32(d), condition, jnp.int32(0)), sound


def residual_covariance(rows: Rows, coef: Array, problem: Problem) -> Array:
    """cov(X, y − Xβ), from the rows: the moments have already lost the digits that are wanted."""

    def of_slab(rows: Rows, coef: Array, problem: Problem) -> Array:
        columns, weights, _ = as_blocks(rows)
        high, low = problem.centre
        centred = (columns - high[:, :, None]) - low[:, :, None]
        d, t = coef.shape
        residuals = (
            dot(jnp.hstack([-coef.T, jnp.eye(t, dtype=coef.dtype)])[None], centred)
            if t <= d
            else (centred[:, d:] - dot(coef.T[None], centred[:, :d]))
        )
        share = reciprocal(problem.total) * (1 if weights is None else weights[:, None])
        features = centred if t <= d else centred[:, :d]
        return dot(features, (share * residuals).mT).sum(0)[:d]

    return reduce_rows(of_slab, add, rows, coef, problem)


def refined(factors: Factors, residual_covariance: Array, problem: Problem) -> Factors:
    downhill = residual_covariance - problem.penalty * factors.coef
    coef = factors.coef + dot(factors.root, dot(factors.root.T, downhill))
    return factors._replace(coef=coef, intercept=intercept_of(coef, problem.centre))
