"""Which solver a least-squares problem gets: the normal equation first, QR where it falls short."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from .._core.covariance import Covariance, factored
from .._core.implicit import differentiating
from .._core.rank import in_range, triangle_from_moments
from .._core.rows import Rows, triangle
from .._core.status import Status, flag, unless_invalid
from .._core.summarize import differentiable_summary, differentiate_summary, summarize_and_solve
from .._core.summary import Summary
from .._kernels.arithmetic import length
from .._kernels.batching import any_member, retry, tiled
from .normal import UNREFINED_CONDITION, moderate, normal_solution, refined, residual_covariance
from .precise import precise_solution
from .solution import (
    Problem,
    Solution,
    dense,
    differentiate,
    intercept_of,
    pose,
    second_moments,
    unsolved,
)
from .stable import stable_solution

METHODS = ("auto", "normal", "qr", "svd", "precise")


def solve_rows(rows: Rows, alpha: Array, intercept: bool, method: str) -> Solution:
    """The differentiable solution of Σ w r² + α‖β‖²."""
    if method == "normal" and not rows.wide:
        return solve_summary(differentiable_summary(rows), alpha, intercept)
    frozen = lax.stop_gradient((rows, alpha))
    normal = method == "auto" and not rows.wide
    attempt = partial(
        by_cholesky if normal else partial(_no_attempt, shape=rows.X.shape), intercept=intercept
    )
    summary, (problem, solution, sound) = summarize_and_solve(
        attempt, *frozen, covariance=not rows.wide
    )
    if normal:
        # A derivative would read the factor, which refinement does not improve.
        sound &= moderate(solution.condition) | (differentiating((rows, alpha)) == 0)
        solution = _refine(solution, sound, frozen[0], problem)
    by_qr = partial(_by_qr, intercept=intercept, method=method)
    solution = retry(problem.valid & ~sound, solution, by_qr, *frozen, problem)

    summary = differentiate_summary(summary, rows)
    if not rows.wide:
        return finish(solution, summary, alpha, intercept)
    problem = pose(summary, alpha, intercept)
    centred = summary._replace(mean=problem.centre).cleared(problem.valid)
    return _finish(solution, factored(rows.cleared(problem.valid), centred), problem)


def by_cholesky(summary: Summary, alpha: Array, intercept: bool) -> tuple[Problem, Solution, Array]:
    """The problem, the normal equation's solution, and whether that is sound."""
    problem = pose(summary, alpha, intercept)
    moments = second_moments(summary, intercept)
    offset = 0 if intercept else summary.mean.high[0, moments.shape[1] :]
    return problem, *normal_solution(moments, summary.variance.high + offset**2, problem)


def _no_attempt(
    summary: Summary, alpha: Array, intercept: bool, shape: tuple[int, ...]
) -> tuple[Problem, Solution, Array]:
    (m, d), c = shape, summary.mean.high.shape[1]
    return pose(summary, alpha, intercept), unsolved(d, min(m, d), c - d, alpha), jnp.array(False)


def _refine(solution: Solution, sound: Array, rows: Rows, problem: Problem) -> Solution:
    def steps(
        rows: Rows, coef: Array, root: Array, twice: Array, problem: Problem
    ) -> tuple[Array, Array]:
        def step(done: Array, coef: Array) -> Array:
            better = refined(coef, root, residual_covariance(rows, coef, problem), problem)
            return jnp.where(twice | (done == 0), better, coef)

        coef = lax.fori_loop(jnp.int32(0), 1 + any_member(twice).astype(jnp.int32), step, coef)
        return coef, intercept_of(coef, problem.centre)

    coef, offset, root, *_ = solution.factors
    wanted = sound & (solution.condition > UNREFINED_CONDITION)
    twice = ~moderate(solution.condition)
    return solution.with_coef(
        *retry(wanted, (coef, offset), steps, rows, coef, root, twice, problem, in_tiles=True)
    )


def _by_qr(rows: Rows, alpha: Array, problem: Problem, intercept: bool, method: str) -> Solution:
    compressed = triangle(rows, problem.total, problem.centre)
    solution = stable_solution(compressed, problem, by_svd=method == "svd")
    if method != "precise":
        return solution
    d = rows.X.shape[1]
    spread = jnp.hypot(length(compressed.top), jnp.pad(compressed.rest, (d, 0)))
    return precise_solution(solution, rows, alpha, spread, problem, intercept)


def solve_summary(summary: Summary, alpha: Array, intercept: bool) -> Solution:
    """The same from moments alone, which have squared the condition number."""

    def by_eigenvalues(summary: Summary, problem: Problem) -> Solution:
        moments = second_moments(summary, intercept)
        solution = stable_solution(triangle_from_moments(moments), problem, squared=True)
        squares = jnp.diagonal(moments)
        lost = ~jnp.all(jnp.isfinite(moments)) | jnp.any((squares > 0) & ~in_range(squares))
        return solution._replace(status=solution.status | flag(lost, Status.ILL_CONDITIONED))

    frozen = lax.stop_gradient(summary)
    problem, solution, sound = tiled(
        partial(by_cholesky, intercept=intercept), frozen, lax.stop_gradient(alpha)
    )
    sound &= moderate(solution.condition)
    solution = retry(problem.valid & ~sound, solution, by_eigenvalues, frozen, problem)
    return finish(solution, summary, alpha, intercept)


def finish(solution: Solution, summary: Summary, alpha: Array, intercept: bool) -> Solution:
    """`solution` with its derivative, through a differentiable `summary`, and its final status."""
    return _finish(solution, dense(summary, intercept), pose(summary, alpha, intercept))


def _finish(solution: Solution, covariance: Covariance, problem: Problem) -> Solution:
    return differentiate(solution, covariance, problem)._replace(
        rank=jnp.where(problem.valid, solution.rank, 0),
        status=unless_invalid(problem.valid, solution.status),
    )
