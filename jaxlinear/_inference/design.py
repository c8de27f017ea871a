"""What the columns of X can and cannot tell apart."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core.covariance import Factored, factored
from .._core.rows import Rows
from .._core.summarize import differentiable_summary
from .._kernels.arithmetic import dot, epsilon, length, reciprocal, root
from .._kernels.batching import retry
from .._kernels.spectral import svd
from .._regression.solution import Problem, Solution, pose
from .._regression.solve import solve_rows


class Design(NamedTuple):
    problem: Problem
    centred: Factored
    solution: Solution
    spread: Array  # (d,): root mean squares of the centred columns


def analyse(rows: Rows, intercept: bool) -> Design:
    """By QR, since the normal equation's inverse has lost κ² roundings."""
    zero = jnp.zeros((), rows.X.dtype)
    summary = differentiable_summary(rows, covariance=False)
    problem = pose(summary, zero, intercept)
    summary = summary._replace(mean=problem.centre).cleared(problem.valid)
    centred = factored(rows.cleared(problem.valid), summary)
    spread = length(root(centred.shares)[:, None] * centred.features)
    return Design(problem, centred, solve_rows(rows, zero, intercept, "qr"), spread)


class Span(NamedTuple):
    """The combinations of coefficients that the data determines: the row space of X.

    It is judged on unit-length columns, so that units do not matter.
    """

    unit: Array  # (d,)
    basis: Array  # (d, r), orthonormal, with zero columns past the rank
    whole: Array

    def holds(self, vectors: Array) -> Array:
        """For each row of `vectors`, whether it lies in the span."""
        scaled = vectors * self.unit[None]
        outside = length(scaled - dot(dot(scaled, self.basis), self.basis.T), 1)
        return self.whole | (outside <= epsilon(outside) ** 0.4 * jnp.maximum(length(scaled, 1), 1))

    def holds_axes(self) -> Array:
        """For each coefficient, whether the data determines it."""
        return self.whole | (1 - jnp.sum(self.basis**2, 1) <= 64 * epsilon(self.basis))


def span_of(design: Design) -> Span:
    problem, centred, solution, spread = lax.stop_gradient(design)
    level = jnp.abs(problem.centre.high[0, : len(spread)])
    varies = spread > epsilon(spread) * level
    unit = reciprocal(jnp.where(varies, spread, jnp.where(level > 0, level, 1)))
    image = jnp.where(varies[:, None], centred.times(solution.factors.root), 0) * unit[:, None]

    def orthonormal(image: Array, rank: Array) -> Array:
        return jnp.where(
            jnp.arange(image.shape[1], dtype=rank.dtype)[None] < rank, svd(image)[0], 0
        )

    whole = solution.rank == len(spread)
    return Span(
        unit, retry(~whole, jnp.zeros_like(image), orthonormal, image, solution.rank), whole
    )
