"""Choosing the factor that suits a summary, and solving with one penalty or with many."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import by_penalty, chunked_vmap, fallback_if
from .._linalg.elimination import MOST_BATCH_LAST, extremes
from .._linalg.spectral import eigh
from .._math.arithmetic import epsilon, in_range, reciprocal, safe_sqrt
from .._math.implicit import with_derivative, with_derivative_of
from .._stats.deferred import DeferredSummary
from .._stats.matrix_free import MatrixFreeSummary
from .._stats.summary import Summary
from .._stats.triangular import TriangularSummary
from . import dual
from .choice import square_factor
from .factor import Factor, Method, Solution
from .fast import coefficient_error, row_rounding
from .ridge_path import ridge_path
from .span import DualFactor
from .tolerances import TRUSTED_ERROR, is_negligible


def factorise(summary: Summary, penalty: Array | None = None, method: Method = "auto") -> Factor:
    """The `Factor` that suits what `summary` holds. `penalty` is a number or (d,)."""
    if isinstance(summary, MatrixFreeSummary):
        return DualFactor(summary, penalty, method)
    return square_factor(summary, penalty, method)


def solution(
    summary: Summary, penalty: Array | None, weights: Array | None = None, method: Method = "auto"
) -> Solution:
    """(C + penalty·diag(weights))⁺ cov(X, y). `penalty` is a number, or one for each target."""
    found = _solution(summary, penalty, weights, method)
    if penalty is None or penalty.ndim:
        return found
    leaves, structure = jax.tree.flatten(lax.stop_gradient((summary, weights)))
    together = partial(_for_all_penalties, structure, method)
    frozen = lax.stop_gradient((found, (summary.xx, weights), penalty))
    shared = by_penalty(frozen[0], together, frozen[1], leaves, frozen[2])
    return shared._replace(coef=with_derivative_of(found.coef, shared.coef))


def _solution(
    summary: Summary, penalty: Array | None, weights: Array | None, method: Method
) -> Solution:
    if penalty is None or (weights is None and not penalty.ndim):
        return factorise(summary, penalty, method).solve()
    if isinstance(summary, MatrixFreeSummary):
        if weights is not None:  # with no penalty at all they change nothing
            weights = jnp.where(jnp.any(penalty > 0), weights, 1)
        return DualFactor(summary, penalty, method, weights).solve()
    weights = jnp.ones_like(summary.rounding) if weights is None else weights
    if penalty.ndim:
        return solve_by_target(summary, penalty, weights, method)
    return factorise(summary, penalty * weights, method).solve()


def _for_all_penalties(
    structure: Any, method: Method, leaves: list[Array], penalties: Array, mapped: list[bool]
) -> Solution:
    """Solve for a batch of penalties that share X.

    `leaves` are those of the summary and weights.
    """

    def alone(leaves: list[Array], penalty: Array) -> Solution:
        summary, weights = jax.tree.unflatten(structure, leaves)
        return _solution(summary, penalty, weights, method)

    def shared(leaves: list[Array], penalty: Array) -> tuple[Array, Solution]:
        summary, weights = jax.tree.unflatten(structure, leaves)
        return _by_eigenvalues(summary, weights, penalty)

    summary = jax.tree.unflatten(structure, leaves)[0]
    # Where the shared decomposition is not accurate, each penalty is solved alone as a fallback.
    plain = method in ("auto", "fast", "normal")
    plain &= not isinstance(summary, TriangularSummary | DeferredSummary)
    if not plain or len(summary.xx) <= MOST_BATCH_LAST:
        return chunked_vmap(alone, leaves, penalties, mapped=(mapped, True))
    axes = [0 if flag else None for flag in mapped], 0
    needed, found = jax.vmap(shared, axes)(leaves, penalties)

    def of_member(index: Array) -> Solution:
        own = [leaf[index] if flag else leaf for leaf, flag in zip(leaves, mapped, strict=True)]
        kept = jax.tree.map(lambda leaf: leaf[index], found)
        return fallback_if(needed[index], kept, alone, own, penalties[index])

    return fallback_if(jnp.any(needed), found, lax.map, of_member, jnp.arange(len(penalties)))


def _by_eigenvalues(
    summary: Summary, weights: Array | None, penalty: Array
) -> tuple[Array, Solution]:
    """Solve through the eigenvectors of C, which C + pI shares.

    The first result says whether that was too inaccurate, so that this penalty must be solved
    alone.
    """
    if weights is not None:
        inverse_scale = reciprocal(safe_sqrt(weights))
        needed, found = _by_eigenvalues(summary.scaled(inverse_scale), None, penalty)
        needed |= jnp.any(weights == 0)
        return needed, found._replace(coef=inverse_scale[:, None] * found.coef)
    rank = jnp.int32(len(summary.xx))
    if isinstance(summary, MatrixFreeSummary):
        needed, (found, _) = dual.by_eigenvalues(summary, penalty[None])
        return needed, found._replace(rank=rank)
    values, vectors = eigh(summary.xx)
    values, scale = values + penalty, safe_sqrt(summary.variances + penalty)
    sizes = extremes(
        lambda v: (summary.xx @ (v / scale) + penalty * v / scale) / scale,
        lambda v: scale * ((vectors @ (scale * v)) / values @ vectors),
        scale,
    )
    coef = (((vectors @ summary.xy).T / values) @ vectors).T
    if summary.fast:
        rounding = jnp.max(row_rounding(summary.xx, summary.rounding, penalty) / scale**2)
        rounding += epsilon(values) * values[0] / values[-1] * sizes[1] ** 2
        error = coefficient_error(summary, coef, scale, sizes[0], 2 * rounding / sizes[1] ** 2)
        kept = error <= TRUSTED_ERROR / 2
    else:
        error = (epsilon(values) * values[0] + jnp.max(summary.rounding)) / values[-1]
        kept = is_negligible(error, summary)
    kept &= (values[-1] > 0) & (penalty > 0) & in_range(values[0])
    return ~kept, Solution(coef, error, rank, jnp.maximum(sizes[0] / sizes[1], 1))


def solve_by_target(summary: Summary, penalties: Array, weights: Array, method: Method) -> Solution:
    """Solve with a penalty for each target.

    The rank, condition and error are those of the worst.
    """
    frozen, fixed, costs = lax.stop_gradient((summary, penalties, weights))
    factor = square_factor(frozen, jnp.min(fixed) * costs, method)
    path = ridge_path(frozen, jnp.min(fixed), costs)
    gains, gain_error = path.gains(fixed), jnp.max(path.gain_error(fixed))
    coef = path.basis @ (gains * path.inside)

    def times(coef: Array, xx: Array, weights: Array, penalties: Array) -> Array:
        return xx @ coef + weights[:, None] * coef * penalties

    # A β = b gives dβ = A⁻¹ (db − dA β), for each target's own A.
    def correction(coef: Array, inputs: tuple[Array, ...], moved: tuple[Array, ...]) -> Array:
        basis, gains = lax.stop_gradient(inputs[4:])
        return lax.custom_linear_solve(
            lambda step: times(step, *inputs[1:4]),
            moved[0] - times(coef, *moved[1:4]),
            lambda _, b: basis @ (gains * (basis.T @ b)),
            symmetric=True,
        )

    inputs = summary.xy, summary.xx, weights, penalties, path.basis, gains
    quick = factor.solve()._replace(coef=with_derivative(correction, coef, inputs))

    def one_at_a_time() -> Solution:
        def of_target(index: Array) -> Solution:
            own = summary.of_target(index), penalties[index] * weights
            return square_factor(*own, method).solve()

        coef, error, rank, condition = lax.map(jax.checkpoint(of_target), jnp.arange(len(fixed)))
        return Solution(coef[:, :, 0].T, jnp.max(error), jnp.min(rank), jnp.max(condition))

    if summary.fast:
        return quick._replace(error=quick.error + gain_error)
    accurate = jnp.all(jnp.isfinite(path.inside_error)) & (gain_error <= epsilon(gain_error) ** 0.5)
    return fallback_if(~accurate & summary.valid, quick, one_at_a_time)
