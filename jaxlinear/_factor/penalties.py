"""C + αI has the eigenvectors of C, so one decomposition serves a batch of penalties."""

import jax.numpy as jnp
from jax import Array

from .. import _backend
from .._math.arithmetic import epsilon, root
from .._stats.summary import Summary
from .factor import Solution
from .inverse import Inverse
from .spectrum import is_accurate
from .square import solution_error
from .tolerances import SUM_ROUNDINGS


def by_eigenvalues(summary: Summary, penalty: Array) -> tuple[Array, Solution]:
    """Whether roundings of the largest eigenvalue show in it, and the solution."""
    values, vectors = _backend.eigh(summary.xx)
    values, scale = values + penalty, root(summary.variances + penalty)

    def solved(columns: Array) -> Array:
        return vectors.T @ ((vectors @ columns) / values[:, None])

    extremes = _backend.extremes(
        lambda v: (summary.xx @ (v / scale) + penalty * v / scale) / scale,
        lambda v: scale * solved((scale * v)[:, None])[:, 0],
        scale,
    )
    rounding = jnp.max(summary.rounding / scale**2) + epsilon(values) / 4
    inverse_root, live = vectors.T / root(values), jnp.ones(len(values), bool)
    found = Inverse(
        inverse_root,
        jnp.zeros_like(vectors),
        live,
        scale,
        jnp.zeros_like(scale),
        extremes[0],
        extremes[1],
        rounding,
        jnp.array(True),
    )
    coef = solved(summary.xy)
    error = solution_error(coef, summary, found, lambda first_order: first_order * found.condition)
    kept = is_accurate(values, len(values), summary.data_epsilon / 16) & (penalty > 0)
    kept &= 2 * SUM_ROUNDINGS * jnp.max(summary.rounding) < values[-1]
    return ~kept, Solution(coef, error, found.rank, found.condition)
