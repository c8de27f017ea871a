"""Eigenvalues and singular values, largest first, with the vectors as rows."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._backend import batch_last, lapack, platform
from .._math.arithmetic import as_diagonal, diagonal, epsilon, finite_or_zero, norm
from .._math.compensated import power_of_two
from .jacobi import diagonalise, jacobi_svd, two_rows_svd, whole_jacobi_svd
from .qr import householder

MOST_ROTATED = 16  # rows; with more, the library is faster than Jacobi rotations
MOST_QR_ITERATED = 512  # above this size the SVD that keeps small values' digits is too slow


def eigh(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors, or NaN if the library fails.

    Each value has an error of a few roundings of the largest.
    """
    matrix, library = finite_or_zero(matrix), partial(lax.linalg.eigh, symmetrize_input=False)
    if platform().has_sure_solvers:
        vectors, values = lapack(library)(matrix)
        return values[::-1], vectors.T[::-1]
    # XLA's own solver overflows on large entries, and stops at 1e-6 of the norm in any type. So it
    # gets entries near 1, and rotations take off whatever residual it leaves.
    unit = power_of_two(jnp.max(jnp.abs(matrix)))
    matrix /= unit
    vectors, values = library(matrix)
    negligible = 2 * epsilon(matrix) * jnp.max(jnp.abs(values))
    values, vectors = diagonalise(vectors.T @ matrix @ vectors, vectors.T, negligible)
    return values * unit, vectors


def graded_eigh(matrix: Array, accuracy: Array) -> tuple[Array, Array]:
    """`eigh` of a small positive definite matrix, in which small eigenvalues keep their digits."""
    rotate = partial(jacobi_svd, graded=True)
    return (batch_last(rotate) if len(matrix) <= MOST_ROTATED else rotate)(matrix, accuracy)


def small_svd(matrix: Array) -> tuple[Array, Array]:
    """Singular values and right vectors of a matrix that is not tall. A null vector is zero."""
    if len(matrix) <= 2:
        return two_rows_svd(matrix)
    if len(matrix) <= MOST_ROTATED:
        return batch_last(jacobi_svd)(matrix)
    _, values, vectors, *_ = svd(matrix)
    return values, jnp.where(values[:, None] > epsilon(values) / 16 * values[0], vectors, 0)


class SVD(NamedTuple):
    left: Array
    values: Array
    right: Array  # one vector a row
    images: Array  # how long the matrix times each of those may be, which should be its value
    column_norms: Array


def svd(matrix: Array, count: int | None = None) -> SVD:
    """The first `count` triples of the SVD. Small values keep their digits beside large ones.

    For that the large columns go first, into a QR factorisation and then the SVD of its triangle.
    """
    matrix = finite_or_zero(matrix)  # LAPACK can loop for ever on an infinity
    order = jnp.argsort(-(sizes := norm(matrix)))
    wide = len(matrix) < matrix.shape[1]
    pivots = jnp.argsort(-jnp.vecdot(matrix, matrix))  # for a wide one, whose QR is of its rows
    basis, square = householder(matrix[pivots][:, order].T if wide else matrix[:, order])
    left, values, right = _square_svd(square)
    left, values, right, back = left[:, :count], values[:count], right[:count], jnp.argsort(order)
    if wide:
        images = norm(square.T @ left)
        left, right = right.T[jnp.argsort(pivots)], left.T @ basis[back].T
        return SVD(left, values, right, images, sizes)
    right = _with_small_entries(square, left, values, right)
    return SVD(basis @ left, values, right[:, back], norm(square @ right.T), sizes)


def _square_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The SVD by LAPACK's QR iteration or by rotations, which both keep small values' digits."""
    if not platform().has_sure_solvers:
        left, values, right = whole_jacobi_svd(matrix)
        return left, values, jnp.where(values[:, None] > 0, right, householder(right.T)[0].T)
    graded = platform().is_cpu and not platform().exported and len(matrix) <= MOST_QR_ITERATED
    algorithm = lax.linalg.SvdAlgorithm.QR if graded else None
    left, values, right = lapack(partial(lax.linalg.svd, algorithm=algorithm))(matrix)
    return left, values, right


def _with_small_entries(upper: Array, left: Array, values: Array, right: Array) -> Array:
    """A huge column magnifies the rounding in its entry of v. Solving R v = σu avoids that."""
    regular = upper + as_diagonal((diagonal(upper) == 0).astype(upper.dtype))
    solve = lapack(partial(lax.linalg.triangular_solve, left_side=True))
    solved = solve(regular, left * values).T
    # For a leading vector the solve magnifies the rounding of u instead, so the lesser error wins.
    moved, residual = norm(solved - right, 1), norm(upper @ right.T - left * values)
    better = (moved * values < residual) & (moved < epsilon(values) ** (1 / 3))
    return jnp.where(better[:, None], solved, right)
