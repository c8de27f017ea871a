"""Leading eigenpairs of a covariance: their signs, their ties and their derivatives."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._kernels.arithmetic import dot, epsilon, reciprocal, short_max
from .covariance import Covariance
from .implicit import with_derivative

SIGN_ROUNDINGS = 256


class Spectrum(NamedTuple):
    values: Array  # (r,), largest first
    vectors: Array  # (r, d)
    uncertainty: Array  # (r,): a generous bound on each value's error

    def tied_after(self, k: int) -> Array:
        """Whether the gap after the first k values is too narrow to fix them to two digits."""
        if k >= len(self.values):
            return jnp.zeros_like(self.values[0], bool)
        gap = self.values[k - 1] - self.values[k]
        return gap <= 2 * (self.uncertainty[k - 1] + self.uncertainty[k])


def orientation(vectors: Array) -> Array:
    """The signs, (k, 1), that make each row's largest entry, or the first that ties, positive."""
    vectors = lax.stop_gradient(vectors)
    size = jnp.abs(vectors)
    largest = size >= (1 - SIGN_ROUNDINGS * epsilon(size)) * short_max(size, 1)[:, None]
    votes = jnp.where(
        largest, jnp.sign(vectors) * jnp.arange(size.shape[1], 0, -1, size.dtype)[None], 0
    )
    return jnp.where(short_max(votes, 1) < short_max(-votes, 1), -1, 1).astype(size.dtype)[:, None]


def oriented(vectors: Array) -> Array:
    return orientation(vectors) * vectors


def differentiable_pairs(
    pairs: tuple[Array, Array],
    spectrum: Spectrum,
    covariance: Covariance,
    partial_spectrum: bool = False,
) -> tuple[Array, Array]:
    """The leading values and vectors of `spectrum`, differentiable through `covariance`.

    What `spectrum` leaves out is the null space, or with `partial_spectrum` is unknown.
    """
    correction = partial(_correction, partial_spectrum=partial_spectrum)
    return with_derivative(correction, pairs, (covariance, spectrum))


# From Σv = λv and ‖v‖ = 1: dλ = vᵀ dΣ v, and (λ − Σ) dv = dΣ v − dλ v with dv ⟂ v. Adding λ₁ v vᵀ
# to the left side enforces the last condition. Only gaps between a kept value and another one
# enter, so ties among the discarded do no harm. Within a tie the basis is held still.
def _correction(
    pairs: tuple[Array, Array],
    inputs: tuple[Covariance, Spectrum],
    moved: tuple[Covariance, Spectrum],
    partial_spectrum: bool,
) -> tuple[Array, Array]:
    (values, vectors), (covariance, (all_values, basis, uncertainty)) = pairs, inputs
    k, columns = len(values), vectors.T
    if partial_spectrum:
        all_values, basis, uncertainty = all_values[:k], basis[:k], uncertainty[:k]
    image = moved[0].times(columns)
    new_values = jnp.sum(columns * image, 0)

    def shifted(x: Array) -> Array:
        along = columns * jnp.sum(columns * x, 0, keepdims=True)
        return x * values[None] - covariance.times(x) + all_values[0] * along

    def outside(x: Array) -> Array:
        return x - dot(basis.T, dot(basis, x))

    def solve(_: object, b: Array) -> Array:
        gaps = all_values[None, :k] - all_values[:, None]
        gaps = jnp.where(jnp.abs(gaps) > uncertainty[None, :k] + uncertainty[:, None], gaps, 0)
        gaps = jnp.where(jnp.eye(len(basis), k, dtype=bool), all_values[0], gaps)
        inverse = reciprocal(all_values[:k])
        rest = outside(b) * inverse[None]
        if partial_spectrum:

            def by_conjugate_gradients(b: Array, inverse: Array) -> Array:
                size = jnp.max(jnp.abs(b))
                return (
                    size
                    * jax.scipy.sparse.linalg.cg(
                        lambda x: x - inverse * outside(covariance.times(outside(x))),
                        b[:, None] * reciprocal(size),
                        tol=8 * epsilon(b),
                        maxiter=500,
                    )[0][:, 0]
                )

            rest = jax.vmap(by_conjugate_gradients, (1, 0), 1)(rest, inverse)
        complete = jnp.sum(basis**2) > len(b) - 0.5
        return dot(basis.T, reciprocal(gaps) * dot(basis, b)) + jnp.where(complete, 0, rest)

    residual = image - columns * new_values[None]
    return new_values, lax.custom_linear_solve(shifted, residual, solve, symmetric=True).T
