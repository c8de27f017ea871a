"""What a model does with eigenpairs: fixing their signs, and differentiating them."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._api.status import Status
from .._backend import backend
from .._math.arithmetic import reciprocal
from .._math.implicit import with_derivative
from .spectrum import Spectrum, judged
from .tolerances import SIGN_ROUNDINGS, resolution


def oriented(vectors: Array, eps: Any) -> Array:
    """With signs that make each row's largest entry, or the first that ties, positive."""
    size = jnp.abs(lax.stop_gradient(vectors))
    largest = size >= (1 - SIGN_ROUNDINGS * eps) * jnp.max(size, 1, keepdims=True)
    # Earlier entries get more votes, and a negative one half a vote more, which marks it.
    votes = np.arange(size.shape[1], 0, -1, dtype=size.dtype) + 0.5 * (vectors < 0)
    winner = jnp.max(jnp.where(largest, votes, 0), 1, keepdims=True)
    return jnp.where(winner > lax.floor(winner), -vectors, vectors)


def singular_axes(matrix: Array, accuracy: Array | None = None) -> tuple[Array, Array]:
    """Singular values and right vectors of a small matrix, with no derivative. Null ones are 0."""
    matrix = lax.stop_gradient(matrix)
    if len(matrix) <= matrix.shape[1]:
        return backend().axes(matrix, accuracy)
    values, left = backend().axes(matrix.T, accuracy)
    return values, left @ matrix * reciprocal(values)[:, None]


def principal_axes(rows: Array, k: int, data_epsilon: Array) -> tuple[Array, Array, Array]:
    """The first k eigenpairs of the cross products of a few rows, and the status of a tie."""
    singular, axes = singular_axes(rows, lax.stop_gradient(data_epsilon))
    noise = resolution(singular) * singular[0]
    error = noise * (2 * singular + noise)
    every, kept = (
        judged(singular**2, axes, error, None, n, data_epsilon) for n in (len(singular), k)
    )
    values, axes = differentiable_pairs(every, rows, True)
    return values[:k], axes[:k], kept.status & Status.TIED_EIGENVALUES.value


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
    return lambda x: covariance.T @ (covariance @ x) if is_rows else covariance @ x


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
    new_values = jnp.sum(columns * image, 0)

    def shifted(x: Array) -> Array:
        return x * values - times(x) + all_values[0] * columns * jnp.sum(columns * x, 0)

    def solve(_: object, b: Array) -> Array:
        gaps = all_values[:k] - all_values[:, None]
        gaps = jnp.where(jnp.abs(gaps) > uncertainty[:k] + uncertainty[:, None], gaps, 0)
        gaps = jnp.where(jnp.eye(len(basis), k, dtype=bool), all_values[0], gaps)
        inside = basis @ b
        null = (b - basis.T @ inside) * reciprocal(all_values[:k])
        whole = jnp.sum(basis**2) > len(b) - 0.5
        return basis.T @ (reciprocal(gaps) * inside) + jnp.where(whole, 0, null)

    residual = image - columns * new_values
    return new_values, lax.custom_linear_solve(shifted, residual, solve, symmetric=True).T
