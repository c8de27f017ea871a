"""The symmetric square root of a covariance, its inverse, and the log-determinant."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._backend import fallback_if
from .._math.arithmetic import (
    as_diagonal,
    diagonal,
    epsilon,
    finite_or_zero,
    norm,
    reciprocal,
    safe_sqrt,
    zero_unless,
)
from .._math.implicit import plus_tangent_of, with_derivative
from .._stats.summary import Summary
from .._status import Status, flag
from .choice import square_factor
from .tolerances import data_error, resolution

FAR_APART = 1e-6  # as a ratio of eigenvalues


class Roots(NamedTuple):
    """Where C is singular, the inverse and the determinant leave out its null space."""

    matrix: Array  # C^(1/2)
    inverse: Array
    log_det: Array
    rank: Array
    status: Array


def roots_of(summary: Summary, penalty: Array) -> Roots:
    """Of C + penalty·I. They are smooth also where eigenvalues tie, and so are the derivatives."""
    shifted = summary.plus_identity(penalty)
    values, vectors, _, status = square_factor(shifted).spectrum(len(summary.xx))
    frozen = lax.stop_gradient(summary)
    if summary.fast:
        graded = (values > 0) & (values < epsilon(values) * values[0])
        status |= flag(jnp.any(graded), Status.ILL_CONDITIONED)
    else:
        graded, matrix = values[-1] < FAR_APART * values[0], lax.stop_gradient(shifted.xx)
        vectors = fallback_if(graded, vectors, _refined, matrix, values, vectors)
    sizes = safe_sqrt(values)
    sizes = zero_unless((penalty > 0) | (sizes > norm(vectors * data_error(frozen), 1)), sizes)
    found: tuple[Array, ...] = (
        vectors.T * sizes @ vectors,
        vectors.T * reciprocal(sizes) @ vectors,
        2 * jnp.sum(jnp.log(jnp.where(sizes > 0, sizes, 1))),
    )
    correction = partial(_correction, not summary.fast)
    found = with_derivative(correction, found, (shifted.xx, sizes, vectors))
    return Roots(found[0], found[1], found[2], jnp.sum(sizes > 0), status)


def _refined(matrix: Array, values: Array, vectors: Array) -> Array:
    """Each vector, less what the solver left in it of those of far larger values.

    That is tiny, but whitening multiplies it by the huge columns.
    """
    products, terms = vectors @ matrix @ vectors.T, abs(vectors) @ abs(matrix) @ abs(vectors.T)
    real = (abs(products) > resolution(matrix) * terms) & (values[:, None] < FAR_APART * values)
    return vectors - finite_or_zero(zero_unless(real, products) * reciprocal(values)) @ vectors


# R² = C gives R dR + dR R = dC, which the eigenvectors make diagonal, with sums of roots and no
# gaps. The inverse W has dW = −W dR W, and where C is singular its range turns too.
def _correction(
    turns: bool, known: tuple[Array, ...], inputs: Any, moved: Any
) -> tuple[Array, ...]:
    (R, W, _), (sizes, vectors) = known, lax.stop_gradient(inputs[1:])

    def solve(_: object, b: Array) -> Array:
        return vectors.T @ (vectors @ b @ vectors.T * reciprocal(sizes + sizes[:, None])) @ vectors

    def turn() -> Array:
        half = W @ (W @ (change - (change @ R) @ W))
        return half + half.T

    change = lax.custom_linear_solve(
        lambda E: R @ E + E @ R, moved[0] - R @ R, solve, symmetric=True
    )
    turned = fallback_if(jnp.any(sizes == 0), jnp.zeros_like(W), turn) if turns else 0
    return change, turned - W @ change @ W, 2 * jnp.sum(W * change)


class Span(NamedTuple):
    """Wide rows X, and the SVD of `spanning`, which is X times the `amplitudes`."""

    basis: Array  # (d, m): the right vectors, or zero where `is_null`
    is_null: Array  # (m,)
    left: Array  # (m, m), with no derivative
    spanning: Array
    inside: Array  # X @ basis
    amplitudes: Array  # (m,), with no derivative
    shares: Array  # (m,): each row's weight in C


def with_lost_directions(roots: Roots, span: Span, penalty: Array) -> tuple[Roots, Array]:
    """The roots within the basis, and the basis, made right for second derivatives.

    Rows that depend on each other span a new direction as soon as they move, and its variance is
    of second order. So each null column of the basis, though zero, moves with the part of the rows
    that leaves the span. The roots gain their first-order change for that part.
    """
    root = safe_sqrt(lax.stop_gradient(penalty))
    null = zero_unless(span.is_null, span.left)

    def leaving(inputs: tuple[Array, Array, Array]) -> Array:
        spanning, basis, mixes = inputs
        columns = spanning.T @ mixes
        return columns - basis @ (basis.T @ columns)

    inputs = span.spanning, span.basis, null * reciprocal(root)
    basis = plus_tangent_of(leaving, span.basis, inputs)
    # X is these coordinates times the whole basis.
    coordinates = span.inside + null * root * reciprocal(span.amplitudes)[:, None]
    added = coordinates.T @ (span.shares[:, None] * coordinates)
    added = zero_unless(span.is_null | span.is_null[:, None], added)
    sizes = diagonal(lax.stop_gradient(roots.matrix))
    of_root = added * reciprocal(sizes + sizes[:, None])
    of_inverse = -of_root * reciprocal(sizes) * reciprocal(sizes)[:, None]
    # Applying a root takes the value outside the span off twice for a column that is zero.
    outside = as_diagonal(span.is_null.astype(root.dtype))
    log_det = plus_tangent_of(
        lambda parts: jnp.sum(parts[0] * (parts[1].T @ parts[1])),
        roots.log_det,
        (added * reciprocal(root) * reciprocal(root), basis),
    )
    return roots._replace(
        matrix=roots.matrix + of_root + root * outside,
        inverse=roots.inverse + of_inverse + reciprocal(root) * outside,
        log_det=log_det,
    ), basis
