"""Eigenvalues and singular values, largest first, with the vectors as rows."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._backend import batch_last, lapack, platform
from .._math.arithmetic import (
    as_diagonal,
    diagonal,
    epsilon,
    finite_or_zero,
    norm,
    promote,
    reciprocal,
    zero_unless,
)
from .._math.compensated import power_of_two
from .jacobi import diagonalise, jacobi_svd, two_rows_svd, whole_jacobi_svd
from .qr import householder, wide_qr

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


def leading_eigh(matrix: Array, count: int) -> tuple[Array, Array, Array]:
    """The first pairs of a float64 covariance, and a bound on each vector's error.

    It is decomposed in float32, which is quicker. The leading vectors, with some to spare, lose
    their parts along the others by a step of perturbation theory, and are then turned among
    themselves (Rayleigh-Ritz).
    """
    unit, size = power_of_two(jnp.max(diagonal(matrix))), count + max(count // 2, 16)
    rough, basis = promote(eigh((matrix / unit).astype(jnp.float32)))
    rough, (near, rest) = rough * unit, jnp.split(basis, [size])
    couplings = (near @ matrix - rough[:size, None] * near) @ rest.T
    gaps = rough[:size, None] - rough[size:]
    turns = zero_unless(gaps > jnp.abs(couplings), couplings * reciprocal(gaps))
    near = householder((near + turns @ rest).T)[0].T
    images = near @ matrix
    values, turn = (part[:count] for part in eigh(images @ near.T))
    vectors = turn @ near
    # By Davis and Kahan, the error is the residual over the gap to the values that were left out.
    gaps = values - rough[size] - jnp.finfo(jnp.float32).eps * rough[0]
    residuals = norm(turn @ images - values[:, None] * vectors, 1)
    return values, vectors, jnp.where(gaps > 0, residuals * reciprocal(gaps), jnp.inf)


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
    if len(matrix) < matrix.shape[1]:
        return _wide_svd(matrix, count)
    order = jnp.argsort(-(sizes := norm(matrix)))
    basis, square = householder(matrix[:, order])
    left, values, right = _square_svd(square)
    left, values = left[:, :count], values[:count]
    right = _with_small_entries(square, left, values, right[:count])
    return SVD(basis @ left, values, right[:, jnp.argsort(order)], norm(square @ right.T), sizes)


def _wide_svd(matrix: Array, count: int | None) -> SVD:
    """`svd` through a QR factorisation of the transpose."""
    pivots = jnp.argsort(-jnp.vecdot(matrix, matrix))
    combine, square, sizes = wide_qr(matrix, pivots)
    turn, values, left = _square_svd(square)
    turn, left = turn[:, :count], left[:count].T[jnp.argsort(pivots)]
    return SVD(left, values[:count], combine(turn.T), norm(square.T @ turn), sizes)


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
