"""A solved least-squares problem, and its derivative."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.covariance import Covariance, Dense
from .._core.implicit import with_derivative
from .._core.summary import Summary
from .._kernels.arithmetic import dot, reciprocal, short_sum, varying_like
from .._kernels.batching import any_member
from .._kernels.compensated import Pair


class Problem(NamedTuple):
    """What a solver needs beside the rows. All is per unit of weight: H = cov(X) + penalty·I."""

    centre: Pair  # (1, c): the mean of [X | y], or zero without an intercept
    total: Array
    size: Array
    penalty: Array  # α / total
    free_rows: Array  # a bound on the rank: the rows, less one for an intercept
    valid: Array


def pose(summary: Summary, alpha: Array, intercept: bool) -> Problem:
    centre = summary.mean if intercept else jax.tree.map(jnp.zeros_like, summary.mean)
    size, valid = summary.size.high, summary.valid & (alpha >= 0) & jnp.isfinite(alpha)
    penalty = jnp.where(valid, alpha, 0) * reciprocal(jnp.where(valid, summary.total, 0))
    return Problem(centre, summary.total, size, penalty, size - int(intercept), valid)


def second_moments(summary: Summary, intercept: bool) -> Array:
    """[X | y]ᵀX per unit of weight, centred if there is an intercept."""
    covariance, mean = summary.covariance.high, summary.mean.high
    return covariance if intercept else covariance + mean.T * mean[:, : covariance.shape[1]]


class Factors(NamedTuple):
    """The differentiable part of a solution. r is min(m, d); columns past the rank are zero."""

    coef: Array  # (d, t)
    intercept: Array  # (t,)
    root: Array  # (d, r): F with F Fᵀ = H⁻¹ on the row space of X
    basis: Array  # (d, r): of that row space, orthonormal; zero if it is the whole space
    bare_root: Array | None  # for wide data, `root` at no penalty


class Solution(NamedTuple):
    factors: Factors
    rank: Array
    condition: Array
    status: Array

    def with_coef(self, coef: Array, intercept: Array) -> "Solution":
        return self._replace(factors=self.factors._replace(coef=coef, intercept=intercept))


def intercept_of(coef: Array, centre: Pair) -> Array:
    d = len(coef)
    high, low = (part[0, d:] - short_sum(part[0, :d, None] * coef, 0) for part in centre)
    return high + low


def unsolved(d: int, r: int, t: int, like: Array) -> Solution:
    zeros = partial(jnp.zeros, dtype=like.dtype)
    root = zeros((d, r))
    factors = Factors(zeros((d, t)), zeros(t), root, root, root if r < d else None)
    return Solution(factors, jnp.int32(0), zeros(()), jnp.int32(0))


def differentiate(solution: Solution, covariance: Covariance, problem: Problem) -> Solution:
    """`solution` with its derivative. Of an invalid problem, it is zero."""
    inputs = covariance, problem.centre.high[0], problem.penalty
    factors, inputs = jax.tree.map(
        lambda leaf: jnp.where(problem.valid, leaf, 0), (solution.factors, inputs)
    )
    return solution._replace(factors=with_derivative(_correction, factors, inputs))


Inputs = tuple[Covariance, Array, Array]


# With S = cov(X) and b = cov(X, y), H β = b gives dβ = F Fᵀ (db − dH β), and Fᵀ H F = I gives
# dF = −F (Fᵀ dH F) / 2. If the row space is not the whole space it turns as S moves, and carries
# each vector v in it along by (I − Q Qᵀ) dS S⁺ v, where Q is its basis.
def _correction(factors: Factors, inputs: Inputs, moved: Inputs) -> Factors:
    coef, _, root, basis, bare_root = factors
    covariance, mean, penalty = moved
    d, t = coef.shape

    def shrink(root: Array, penalty: Array | float) -> Array:
        return -dot(root, dot(root.T, covariance.times(root) + penalty * root)) / 2

    def carry(vectors: Array) -> Array:
        partial_span = jnp.any(basis != 0)
        bare = jnp.where(partial_span, root if bare_root is None else bare_root, 0)

        def turned() -> Array:
            # S⁺ v alone can overflow in tiny units, so half of its scale is applied afterwards.
            size = lax.stop_gradient(jnp.max(jnp.abs(bare)))
            moved = covariance.times(dot(bare * reciprocal(size), dot(bare.T, vectors)))
            return (moved - dot(basis, dot(basis.T, moved))) * size

        nothing = varying_like(jnp.zeros_like(vectors), vectors, bare, covariance)
        return lax.cond(any_member(partial_span), turned, lambda: nothing)

    downhill = covariance.times(jnp.vstack([-coef, jnp.eye(t, dtype=coef.dtype)])) - penalty * coef
    new_coef = dot(root, dot(root.T, downhill)) + carry(coef)
    new_intercept = mean[d:] - jnp.sum(mean[:d, None] * coef + inputs[1][:d, None] * new_coef, 0)
    return Factors(
        new_coef,
        new_intercept,
        shrink(root, penalty) + carry(root),
        carry(basis),
        None if bare_root is None else shrink(bare_root, 0.0) + carry(bare_root),
    )


def dense(summary: Summary, intercept: bool) -> Dense:
    return Dense(second_moments(summary.cleared(summary.valid), intercept))
