"""What PCA and LDA by descent share: a covariance to multiply by, and axes within a subspace."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from ..._kernels.arithmetic import add, diagonal, dot, finite_or_zero, varying_like
from ..._kernels.cholesky import cholesky_solve
from ..._kernels.slabs import reduce_rows
from ..._kernels.spectral import eigh
from ..covariance import Dense, factored
from ..eigen import Spectrum, differentiable_pairs
from ..implicit import with_derivative
from ..rank import resolution
from ..rows import Rows
from ..summary import Summary

Operator = Callable[[Array], Array]


def covariance_operator(rows: Rows, batch: Rows | None, summary: Summary, unit: Array) -> Operator:
    """Multiplies by the covariance of the columns times `unit`, from moments if they are held."""

    def of_slab(rows: Rows, summary: Summary, valid: Array, vectors: Array) -> Array:
        return factored(rows.cleared(valid), summary).times(vectors)

    valid = summary.valid
    summary = summary.cleared(valid)
    if batch is None and summary.covariance.high.size:
        return Dense(summary.covariance.high * unit[:, None] * unit[None]).times
    chosen = rows if batch is None else batch
    return lambda vectors: (
        unit[:, None] * reduce_rows(of_slab, add, chosen, summary, valid, unit[:, None] * vectors)
    )


def orthonormal(vectors: Array, metric: Operator = lambda vectors: vectors) -> Array:
    """Columns with the same span that are orthonormal under `metric`."""

    def correction(root: Array, _: Array, gram: Array) -> Array:
        return -dot(root, dot(root.T, dot(gram, root))) / 2

    def once(_: int, vectors: Array) -> Array:
        gram = dot(vectors.T, metric(vectors))
        root = cholesky_solve(*lax.stop_gradient((gram, gram[:, :0]))).root
        return dot(vectors, with_derivative(correction, finite_or_zero(root), gram))

    # The second round mends what the first loses to its squared condition number.
    return lax.fori_loop(0, 2, once, varying_like(vectors, metric(vectors)))


def best_axes(basis: Array, operator: Operator) -> tuple[Array, Array]:
    """Rayleigh-Ritz: eigenvalues, and eigenvectors as rows, within an orthonormal `basis`."""
    small = dot(basis.T, operator(basis))
    # The shift keeps the vectors of zero eigenvalues, which the fast solver would drop.
    shift = lax.stop_gradient(jnp.sum(diagonal(small))) / 1024
    shift = jnp.where(shift > 0, shift, 1)
    small = (small + small.T) / 2 + shift * jnp.eye(len(small), dtype=small.dtype)
    values, vectors = eigh(lax.stop_gradient(small))
    error = jnp.broadcast_to(resolution(values, squared=False) * values[0], values.shape)
    values, vectors = differentiable_pairs(
        (values, vectors), Spectrum(values, vectors, error), Dense(small)
    )
    return jnp.where(values - shift > error, values - shift, 0), dot(vectors, basis.T)


def aligned(vectors: Array, reference: Array) -> Array:
    """Rows signed like those of the closed form, where the sign rule is too close to call."""
    return jnp.where(jnp.sum(vectors * reference, 1, keepdims=True) < 0, -vectors, vectors)
