"""The inverse Cholesky factor of a covariance matrix, with its condition number."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from .arithmetic import diagonal, dot, places, short_sum
from .batching import in_lanes
from .plan import Plan, by_platform

LANE_LIMIT = 24  # above this size LAPACK is faster, even one matrix at a time
POWER_STEPS = 4


class Cholesky(NamedTuple):
    root: Array  # F with F Fᵀ = C⁻¹
    solution: Array  # C⁻¹ rhs
    condition: Array  # of the unit-length columns behind C, from below; NaN or huge if singular


def cholesky_solve(covariance: Array, rhs: Array) -> Cholesky:
    """Factor C, (d, d), on unit diagonal, and solve for `rhs`, (d, t)."""

    def run(plan: Plan, covariance: Array, rhs: Array) -> Cholesky:
        if not plan.on_host:
            return _solve(_library_inverse, dot, covariance, rhs)
        if len(covariance) > LANE_LIMIT:
            return _solve(sequential_vmap(_library_inverse), dot, covariance, rhs)
        return in_lanes(partial(_solve, _lane_inverse, _lane_dot))(covariance, rhs)

    return by_platform(run, covariance, rhs)


def _solve(
    invert: Callable[[Array], Array],
    times: Callable[[Array, Array], Array],
    covariance: Array,
    rhs: Array,
) -> Cholesky:
    size = len(covariance)
    unit = 1 / jnp.sqrt(diagonal(covariance))
    correlation = covariance * unit[:, None] * unit[None]
    lower = invert(correlation)
    upper = jnp.swapaxes(lower, 0, 1)
    solution = unit[:, None] * times(upper, times(lower, unit[:, None] * rhs))

    # Power iterations on C and C⁻¹. Their few steps need no rescaling, short of a hopeless κ.
    def step(_: int, vectors: tuple[Array, ...]) -> tuple[Array, ...]:
        strong, weak = vectors[2:]
        return strong, weak, times(correlation, strong), times(upper, times(lower, weak))

    # Uneven entries, so that no symmetry of the data hides an eigenvector from the start.
    uneven = jnp.cos(2.4 * places(size, unit[:, None]).astype(rhs.dtype)) + 0 * unit[:, None]
    vectors = lax.fori_loop(0, POWER_STEPS, step, (uneven,) * 4)
    strong, weak, stronger, weaker = (short_sum(v[:, 0] * v[:, 0], 0) for v in vectors)
    condition = jnp.sqrt(jnp.sqrt((stronger / strong) * (weaker / weak)))
    return Cholesky(unit[:, None] * upper, solution, jnp.maximum(condition, 1))


def _library_inverse(correlation: Array) -> Array:
    lower = lax.linalg.cholesky(correlation, symmetrize_input=False)
    identity = jnp.eye(len(lower), dtype=lower.dtype)
    return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)


def _lane_dot(left: Array, right: Array) -> Array:
    return short_sum(left[:, :, None] * right[None], 1)


def _lane_inverse(correlation: Array) -> Array:
    """L⁻¹ by elimination in place: finished columns hold L⁻¹, the others the Schur complement."""
    rows = places(len(correlation), correlation)
    columns = jnp.swapaxes(rows, 0, 1)

    def pivot_row(work: Array, k: Array | int) -> Array:
        row = lax.dynamic_index_in_dim(work, k, keepdims=False, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(row, k, allow_negative_indices=False)
        return jnp.where(columns[0] == k, 1, row) / jnp.sqrt(pivot)

    def eliminate(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        work, row = state
        kept = ((rows != k) & (columns != k)).astype(work.dtype)
        multipliers = jnp.where(rows > k, -row[:, None], (rows == k).astype(work.dtype))
        work = work * kept + multipliers * row[None]
        return work, pivot_row(work, k + 1)

    start = correlation, pivot_row(correlation, 0)
    return jnp.where(rows >= columns, lax.fori_loop(0, len(correlation), eliminate, start)[0], 0)
