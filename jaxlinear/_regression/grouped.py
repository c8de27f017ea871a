"""One regression for each group of a long table."""

from functools import partial
from typing import Any

import jax
from jax import Array, lax

from .._core import inputs
from .._core.groups import group_summaries, group_triangle, into_chunks
from .._core.inputs import Data
from .._core.result import warn
from .._core.rows import Rows
from .._core.summary import Summary
from .._kernels.batching import retry, tiled
from .._kernels.shards import on_any_mesh
from .fit import LinearFit, linear_fit
from .normal import moderate, refined, residual_covariance
from .solution import Problem, Solution, intercept_of
from .solve import by_cholesky, finish
from .stable import stable_solution


def ols_by_group(
    X: Data,
    y: Data,
    groups: Data,
    n_groups: int | None = None,
    *,
    weights: Data = None,
    alpha: Any = 0.0,
    intercept: bool = True,
) -> LinearFit:
    """`ols`, or `ridge` if `alpha` > 0, on the rows of each group: a batch of `n_groups` fits.

    `groups` is (m,) ids from 0, in any order; `n_groups` is inferred if it is concrete. A group
    with no rows is `INVALID_INPUT`. An id out of range makes every group so, since its row could
    belong to any: give it a weight of zero to leave it out.

    >>> import jaxlinear as jl
    >>> jl.ols_by_group([[0], [0], [1], [1]], [1, 0, 3, 5], [0, 1, 0, 1]).coef.round(4).tolist()
    [[2.0], [5.0]]
    """
    rows, n_groups = inputs.labelled(
        X, groups, n_groups, weights, ("groups", "n_groups"), inputs.numeric(y, "y")
    )
    alpha = inputs.shaped(alpha, "alpha", (), rows.X.dtype)
    fits = _fit(rows, alpha, n_groups=n_groups, intercept=inputs.boolean(intercept, "intercept"))
    warn(fits)
    return fits


@partial(jax.jit, static_argnames=("n_groups", "intercept"))
@on_any_mesh
def _fit(rows: Rows, alpha: Array, *, n_groups: int, intercept: bool) -> LinearFit:
    chunks = into_chunks(rows, n_groups)
    summaries = group_summaries(chunks)
    frozen_rows, frozen_summaries, frozen_alpha = lax.stop_gradient((chunks.rows, summaries, alpha))
    attempt = partial(tiled, partial(by_cholesky, intercept=intercept))
    problems, solutions, sound = jax.vmap(attempt, (0, None))(frozen_summaries, frozen_alpha)

    owners = jax.tree.map(lambda leaf: leaf[chunks.group], (solutions.factors.coef, problems))
    residuals = chunks.total(jax.vmap(partial(tiled, residual_covariance))(frozen_rows, *owners))

    def by_qr(rows: Rows, start: Array, size: Array, problem: Problem) -> Solution:
        return stable_solution(
            group_triangle(rows, start, size, problem.total, problem.centre), problem
        )

    def fit(
        solution: Solution,
        sound: Array,
        residual: Array,
        problem: Problem,
        summary: Summary,
        *span: Array,
    ) -> LinearFit:
        coef = refined(solution.factors.coef, solution.factors.root, residual, problem)
        solution = solution.with_coef(coef, intercept_of(coef, problem.centre))
        sound &= moderate(solution.condition)
        solution = retry(problem.valid & ~sound, solution, by_qr, frozen_rows, *span, problem)
        return linear_fit(finish(solution, summary, alpha, intercept), intercept, rows.target_shape)

    return jax.vmap(fit)(
        solutions, sound, residuals, problems, summaries, chunks.start, chunks.size
    )
