"""The inverse Cholesky factor of a covariance matrix, with its condition number."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .arithmetic import dot
from .batching import in_lanes
from .plan import Plan, by_platform

LANE_LIMIT = 24  # above this size LAPACK is faster, even one matrix at a time
POWER_STEPS = 3


class Cholesky(NamedTuple):
    root: Array  # F with F Fᵀ = C⁻¹
    solution: Array  # C⁻¹ rhs
    condition: Array  # of the unit-length columns behind C, from below; NaN or huge if singular


def cholesky_solve(covariance: Array, rhs: Array) -> Cholesky:
    """Factor C, (d, d), on unit diagonal, and solve for `rhs`, (d, t)."""
    library = partial(_solve, _library_inverse, dot)

    def run(plan: Plan, covariance: Array, rhs: Array) -> Cholesky:
        if not plan.on_host:
            return library(covariance, rhs)
        if len(covariance) > LANE_LIMIT:
            return jax.custom_batching.sequential_vmap(library)(covariance, rhs)
        return in_lanes(partial(_solve, _lane_inverse, _lane_dot))(covariance, rhs)

    return by_platform(run, covariance, rhs)


def _solve(
    invert: Callable[[Array], Array],
    times: Callable[[Array, Array], Array],
    covariance: Array,
    rhs: Array,
) -> Cholesky:
    size = len(covariance)
    diagonal = covariance.reshape(size * size, *covariance.shape[2:])[:: size + 1]
    unit = lax.rsqrt(diagonal)
    correlation = covariance * unit[:, None] * unit[None]
    lower = invert(correlation)
    upper = jnp.swapaxes(lower, 0, 1)
    solution = unit[:, None] * times(upper, times(lower, unit[:, None] * rhs))

    # Power iterations on C and on C⁻¹, side by side.
    def step(_: int, vectors: tuple[Array, Array]) -> tuple[Array, Array]:
        strong, weak = (v * lax.rsqrt(jnp.sum(v * v, 0, keepdims=True)) for v in vectors)
        return times(correlation, strong), times(upper, times(lower, weak))

    # Uneven entries, so that no symmetry of the data hides an eigenvector from the start.
    uneven = jnp.cos(2.4 * _places(size, covariance[:, :1]).astype(rhs.dtype)) + 0 * unit[:, None]
    strong, weak = lax.fori_loop(0, POWER_STEPS + 1, step, (uneven, uneven))
    condition = jnp.sqrt(jnp.sqrt(jnp.sum(strong**2, (0, 1))) * jnp.sqrt(jnp.sum(weak**2, (0, 1))))
    return Cholesky(unit[:, None] * upper, solution, jnp.maximum(condition, 1))


def _places(size: int, like: Array) -> Array:
    return jnp.arange(size).reshape(size, *[1] * (like.ndim - 1))


def _library_inverse(correlation: Array) -> Array:
    lower = lax.linalg.cholesky(correlation, symmetrize_input=False)
    identity = jnp.eye(len(lower), dtype=lower.dtype)
    return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)


def _lane_dot(left: Array, right: Array) -> Array:
    return jnp.sum(left[:, :, None] * right[None], 1)


def _lane_inverse(correlation: Array) -> Array:
    """L⁻¹ by elimination in place: finished columns hold L⁻¹, the others the Schur complement."""
    rows = _places(len(correlation), correlation)
    columns = jnp.swapaxes(rows, 0, 1)

    def eliminate(k: Array, work: Array) -> Array:
        row = lax.dynamic_index_in_dim(work, k, keepdims=False, allow_negative_indices=False)
        scale = lax.rsqrt(lax.dynamic_index_in_dim(row, k, allow_negative_indices=False))
        pivot_row = (jnp.where(columns[0] == k, 1, row) * scale)[None]
        below = jnp.where(columns == k, 0, work) - jnp.swapaxes(pivot_row, 0, 1) * pivot_row
        return jnp.where(
            rows > k, below, jnp.where(rows < k, work, jnp.where(columns > k, 0, pivot_row))
        )

    return lax.fori_loop(0, len(correlation), eliminate, correlation)
