"""Eigenvalues and singular values, largest first, with the vectors as rows."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from . import device, tridiagonal
from .arithmetic import (
    as_diagonal,
    diagonal,
    dot,
    epsilon,
    finite_or_zero,
    flip,
    length,
    reciprocal,
    short_sum,
    where,
)
from .batching import LANE_FEATURES, alone_or_batched, in_lanes, one_at_a_time
from .jacobi import jacobi_svd
from .qr import householder

JACOBI_LIMIT = 16  # above this size LAPACK is faster, even one matrix at a time
MOST_LEADING = 6  # for more vectors it is faster to find them all
ROTATED_ENTRIES = 512**2  # for larger matrices `graded_axes` is too slow
GRADED_LIMIT = 512  # above this size the SVD that keeps small values' digits is too slow

Pairs = tuple[Array, Array]


@one_at_a_time
def eigh(matrix: Array) -> Pairs:
    """From the platform's library. Errors are roundings of the largest value."""
    vectors, values = lax.linalg.eigh(finite_or_zero(matrix), symmetrize_input=False)
    return values[::-1], vectors.T[::-1]


def rotates(size: int) -> bool:
    """Whether `graded_eigh` suits matrices of this size."""
    return device.current().is_cpu and size <= JACOBI_LIMIT and device.current().has_float64


def graded_eigh(matrix: Array, accuracy: Array) -> Pairs:
    """Of a small positive definite matrix. Small values keep their digits beside large ones."""
    return in_lanes(partial(jacobi_svd, graded=True))(matrix, accuracy)


def graded_axes(matrix: Array) -> Pairs:
    """Likewise, singular values and right vectors. It is slow, and a null vector is zero."""
    return jacobi_svd(finite_or_zero(matrix), graded=True)


def has_shortcut(size: int, k: int) -> bool:
    """Whether `leading_eigh` is faster than finding all pairs."""
    return device.current().is_cpu and k <= MOST_LEADING and size >= k + 5


def leading_eigh(matrix: Array, k: int) -> Pairs:
    """Of `eigh`, the first k + 1 values and k vectors. The vectors may be zero if values tie."""

    def by_library(matrix: Array) -> Pairs:
        values, vectors = eigh(matrix)
        return values[: k + 1], vectors[:k]

    def by_tridiagonal(matrix: Array) -> Pairs:
        trace = short_sum(diagonal(matrix))
        small = len(matrix) <= LANE_FEATURES
        reduce = (
            in_lanes(tridiagonal.by_reflections) if small else one_at_a_time(tridiagonal.by_library)
        )
        form = reduce(finite_or_zero(matrix / trace))
        values, vectors = in_lanes(partial(tridiagonal.leading_pairs, k=k))(*form)
        return values * trace, vectors

    if not has_shortcut(len(matrix), k):
        return by_library(matrix)
    return alone_or_batched(by_library, by_tridiagonal)(matrix)


def small_svd(matrix: Array) -> Pairs:
    """Singular values and right vectors, fast in batches. A null vector comes back as zero."""
    if len(matrix) > matrix.shape[1]:
        values, left = small_svd(flip(matrix))
        return values, dot(left, matrix) * reciprocal(values)[:, None]
    if not device.current().is_cpu:  # CUDA loops over the members of an SVD with a side above 32
        return in_lanes(partial(jacobi_svd, sweeps=2 * len(matrix).bit_length() + 1))(matrix)
    if len(matrix) <= JACOBI_LIMIT:
        return in_lanes(jacobi_svd)(matrix)
    _, values, vectors, _ = svd(matrix)
    return values, where(values[:, None] > epsilon(values) / 16 * values[0], vectors, 0)


class SVD(NamedTuple):
    left: Array
    values: Array
    right: Array  # one vector a row
    images: Array  # the length of the matrix times each of those, which should equal its value


def svd(matrix: Array, count: int | None = None) -> SVD:
    """The first `count` triples of the SVD. Small values keep their digits beside large ones.

    For that the large columns go first, into a QR factorisation and then LAPACK's older SVD.
    """
    matrix = finite_or_zero(matrix)  # LAPACK can loop for ever on an infinity
    order = jnp.argsort(-length(matrix))
    wide = len(matrix) < matrix.shape[1]
    basis, square = householder(matrix[:, order].T if wide else matrix[:, order])
    graded = device.current().is_cpu and len(square) <= GRADED_LIMIT
    algorithm = lax.linalg.SvdAlgorithm.QR if graded else None
    left, values, right = one_at_a_time(partial(lax.linalg.svd, algorithm=algorithm))(square)
    left, values, right, back = left[:, :count], values[:count], right[:count], jnp.argsort(order)
    if wide:
        return SVD(right.T, values, (basis @ left)[back].T, length(square.T @ left))
    right = _with_small_entries(square, left, values, right)
    return SVD(basis @ left, values, right[:, back], length(square @ right.T))


def _with_small_entries(upper: Array, left: Array, values: Array, right: Array) -> Array:
    """A huge column magnifies the rounding in its entry of v. Solving R v = σu avoids that."""
    solved = lax.linalg.triangular_solve(
        upper + as_diagonal((diagonal(upper) == 0).astype(upper.dtype)),
        left * values,
        left_side=True,
    ).T
    tolerance = epsilon(values) ** (1 / 3)
    stray = jnp.abs(length(upper @ right.T) - values) > tolerance * values
    return where((stray & (length(solved - right, 1) < tolerance))[:, None], solved, right)
