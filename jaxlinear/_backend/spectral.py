"""Eigenvalues and singular values, largest first, with the vectors as rows."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._math.arithmetic import as_diagonal, diagonal, epsilon, finite_or_zero, length
from . import tridiagonal
from .batching import in_lanes
from .context import current
from .jacobi import jacobi_svd
from .lanes import LANE_FEATURES
from .qr import householder

Pairs = tuple[Array, Array]


def eigh(matrix: Array) -> Pairs:
    """Errors are roundings of the largest value."""
    return current().eigh(finite_or_zero(matrix))


def graded_eigh(matrix: Array, accuracy: Array) -> Pairs:
    """Of a small positive definite matrix. Small values keep their digits beside large ones."""
    rotate = partial(jacobi_svd, graded=True)
    return (in_lanes(rotate) if len(matrix) <= LANE_FEATURES else rotate)(matrix, accuracy)


def graded_axes(matrix: Array) -> Pairs:
    """Likewise, singular values and right vectors. It is slow, and a null vector is zero."""
    return jacobi_svd(finite_or_zero(matrix), graded=True)


def by_tridiagonal(matrix: Array, k: int) -> Pairs:
    """The first k + 1 values and k vectors, fast in batches. The vectors are zero if values tie."""
    trace, reduce = jnp.sum(diagonal(matrix)), in_lanes(tridiagonal.by_reflections)
    if len(matrix) > LANE_FEATURES:
        reduce = current().library(tridiagonal.by_library)
    form = reduce(finite_or_zero(matrix / trace))
    values, vectors = in_lanes(partial(tridiagonal.leading_pairs, k=k))(*form)
    return values * trace, vectors


def axes_by_svd(matrix: Array) -> Pairs:
    """Singular values and right vectors. A null vector comes back as zero."""
    _, values, vectors, _ = svd(matrix)
    return values, jnp.where(values[:, None] > epsilon(values) / 16 * values[0], vectors, 0)


class SVD(NamedTuple):
    left: Array
    values: Array
    right: Array  # one vector a row
    images: Array  # the length of the matrix times each of those, which should equal its value


def svd(matrix: Array, count: int | None = None) -> SVD:
    """The first `count` triples of the SVD. Small values keep their digits beside large ones.

    For that the large columns go first, into a QR factorisation and then the SVD of its triangle.
    """
    matrix = finite_or_zero(matrix)  # LAPACK can loop for ever on an infinity
    order = jnp.argsort(-length(matrix))
    wide = len(matrix) < matrix.shape[1]
    basis, square = householder(matrix[:, order].T if wide else matrix[:, order])
    left, values, right = current().square_svd(square)
    left, values, right, back = left[:, :count], values[:count], right[:count], jnp.argsort(order)
    if wide:
        return SVD(right.T, values, (basis @ left)[back].T, length(square.T @ left))
    right = _with_small_entries(square, left, values, right)
    return SVD(basis @ left, values, right[:, back], length(square @ right.T))


def _with_small_entries(upper: Array, left: Array, values: Array, right: Array) -> Array:
    """A huge column magnifies the rounding in its entry of v. Solving R v = σu avoids that."""
    regular = upper + as_diagonal((diagonal(upper) == 0).astype(upper.dtype))
    solve = current().library(partial(lax.linalg.triangular_solve, left_side=True))
    solved = solve(regular, left * values).T
    # For a leading vector the solve magnifies the rounding of u instead, so the lesser error wins.
    moved, stray = length(solved - right, 1), length(upper @ right.T - left * values)
    better = (moved * values < stray) & (moved < epsilon(values) ** (1 / 3))
    return jnp.where(better[:, None], solved, right)
