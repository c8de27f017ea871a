"""What a model does with eigenpairs: fixing their signs, and differentiating them."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from .._kernels.arithmetic import dot, places, reciprocal, short_max, short_sum, where
from .._kernels.compensated import exact
from .._kernels.implicit import with_derivative
from .._stats.summary import Summary
from .spectrum import Spectrum, of_summary
from .tolerances import SIGN_ROUNDINGS


def of_matrix(matrix: Array, rounding: Array, data_epsilon: Array) -> tuple[Array, Array]:
    """All pairs of a small covariance whose diagonal is known to `rounding`, with derivatives."""
    one, zeros = jnp.ones_like(data_epsilon), jnp.zeros_like(matrix[:1])
    summary = Summary(one, one[None], exact(zeros), matrix, rounding, data_epsilon, jnp.array(True))
    return differentiable_pairs(of_summary(summary, len(matrix)), matrix, False)


def orientation(vectors: Array, eps: Any) -> Array:
    """The signs, (k, 1), that make each row's largest entry, or the first that ties, positive."""
    vectors = lax.stop_gradient(vectors)
    size = jnp.abs(vectors)
    largest = size >= (1 - SIGN_ROUNDINGS * eps) * short_max(size, 1)[:, None]
    # Earlier entries get more votes, and a negative one half a vote more, which marks it.
    votes = (size.shape[1] - places(size.shape[1], size[0])).astype(size.dtype) + where(
        vectors < 0, 0.5, 0 * size
    )
    winner = short_max(where(largest, votes, 0), 1)
    return (1 - 4 * (winner - lax.floor(winner)))[:, None]


def differentiable_pairs(
    found: Spectrum,
    covariance: Array,
    is_rows: bool,
    complete: Callable[..., Spectrum] | None = None,
    *args: Any,
) -> tuple[Array, Array]:
    """The values and vectors of `found`, with their derivatives.

    They are those of `covariance`, or if it `is_rows` of its cross products. Unless `found` has
    all but a null space, `complete(*args)` must, which only a derivative calls.
    """

    def correction(pairs: tuple[Array, Array], inputs: Any, moved: Any) -> tuple[Array, Array]:
        known, args = lax.stop_gradient(inputs[1:])
        if complete is not None:
            k, whole = len(known.values), complete(*args)
            # The kept vectors stay as they are: within a tie another solver could choose others.
            parts = zip(known[:3], whole, strict=False)
            values, vectors, uncertainty = (jnp.concatenate([a, b[k:]]) for a, b in parts)
            known = Spectrum(values, vectors, uncertainty, known.status)
        return _correction(pairs, known, *(_operator(c[0], is_rows) for c in (inputs, moved)))

    return with_derivative(correction, found[:2], (covariance, found, args))


def _operator(covariance: Array, is_rows: bool) -> Callable[[Array], Array]:
    return lambda x: dot(covariance.T, dot(covariance, x)) if is_rows else dot(covariance, x)


# From Σv = λv and ‖v‖ = 1: dλ = vᵀ dΣ v, and (λ − Σ) dv = dΣ v − dλ v with dv ⟂ v. Adding λ₁ v vᵀ
# to the left side enforces the last condition. Only gaps between a kept value and another one
# enter, so ties among the discarded do no harm. Within a tie the basis is held still.
def _correction(
    pairs: tuple[Array, Array],
    spectrum: Spectrum,
    times: Callable[[Array], Array],
    moved_times: Callable[[Array], Array],
) -> tuple[Array, Array]:
    (values, vectors), (all_values, basis, uncertainty, _) = pairs, spectrum
    k, columns = len(values), vectors.T
    image = moved_times(columns)
    new_values = short_sum(columns * image)

    def shifted(x: Array) -> Array:
        return x * values - times(x) + all_values[0] * columns * short_sum(columns * x)

    def solve(_: object, b: Array) -> Array:
        gaps = all_values[:k] - all_values[:, None]
        gaps = where(jnp.abs(gaps) > uncertainty[:k] + uncertainty[:, None], gaps, 0)
        gaps = where(jnp.eye(len(basis), k, dtype=bool), all_values[0], gaps)
        inside = dot(basis, b)
        null = (b - dot(basis.T, inside)) * reciprocal(all_values[:k])
        whole = jnp.sum(basis**2) > len(b) - 0.5
        return dot(basis.T, reciprocal(gaps) * inside) + where(whole, 0, null)

    residual = image - columns * new_values
    return new_values, lax.custom_linear_solve(shifted, residual, solve, symmetric=True).T
