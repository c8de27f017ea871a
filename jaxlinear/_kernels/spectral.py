"""Eigenvalues and singular values, largest first, with the vectors as rows."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from . import tridiagonal
from .arithmetic import diagonal, dot, epsilon, finite_or_zero, length, reciprocal, short_sum
from .batching import alone_or_batched, in_lanes
from .jacobi import jacobi_svd
from .plan import Plan, by_platform

GRADED_SIZES = 25, 512
JACOBI_LIMIT = 20  # above this size LAPACK is faster, even one matrix at a time
MOST_LEADING = 6  # for more vectors it is faster to find them all

Pairs = tuple[Array, Array]


def library_eigh(matrix: Array) -> Pairs:
    values, vectors = jnp.linalg.eigh(finite_or_zero(matrix), symmetrize_input=False)
    return values[::-1], vectors.T[::-1]


def eigh(matrix: Array) -> Pairs:
    """Of a positive semi-definite matrix, fast in batches. A null vector may come back as zero."""

    def run(plan: Plan, matrix: Array) -> Pairs:
        if not plan.on_host:
            return library_eigh(matrix)
        if len(matrix) > JACOBI_LIMIT:
            return sequential_vmap(library_eigh)(matrix)
        return alone_or_batched(library_eigh, in_lanes(jacobi_svd))(matrix)

    return by_platform(run, matrix)


def leading_eigh(matrix: Array, k: int) -> Pairs:
    """Of `eigh`, the first k + 1 values and k vectors. The vectors may be zero if values tie."""

    def first(pairs: Pairs) -> Pairs:
        return pairs[0][: k + 1], pairs[1][:k]

    def by_tridiagonal(matrix: Array) -> Pairs:
        trace = short_sum(diagonal(matrix), 0)
        reduce = in_lanes(tridiagonal.by_reflections)
        if len(matrix) > JACOBI_LIMIT:
            reduce = sequential_vmap(tridiagonal.by_library)
        form = reduce(finite_or_zero(matrix / trace))
        values, vectors = in_lanes(partial(tridiagonal.leading_pairs, k=k))(*form)
        return values * trace, vectors

    def run(plan: Plan, matrix: Array) -> Pairs:
        if not plan.on_host:
            return first(library_eigh(matrix))
        return alone_or_batched(lambda m: first(library_eigh(m)), by_tridiagonal)(matrix)

    few = k <= MOST_LEADING and len(matrix) >= k + 5
    return by_platform(run, matrix) if few else first(eigh(matrix))


def small_svd(matrix: Array) -> Pairs:
    """Singular values and right vectors, fast in batches. A null vector may come back as zero."""
    if len(matrix) > matrix.shape[1]:
        values, left = small_svd(matrix.T)
        return values, dot(left, matrix) * reciprocal(values)[:, None]

    def by_library(matrix: Array) -> Pairs:
        _, values, vectors = svd(matrix)
        return values, jnp.where(values[:, None] > epsilon(values) / 16 * values[0], vectors, 0)

    def run(plan: Plan, matrix: Array) -> Pairs:
        if not plan.on_host:  # CUDA loops over the members of an SVD with a side above 32
            sweeps = 2 * len(matrix).bit_length() + 1
            return in_lanes(partial(jacobi_svd, sweeps=sweeps))(matrix)
        if len(matrix) > JACOBI_LIMIT:
            return sequential_vmap(by_library)(matrix)
        return alone_or_batched(by_library, in_lanes(jacobi_svd))(matrix)

    return by_platform(run, matrix)


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The thin SVD from the platform's library. On a CPU it must not be batched."""
    matrix = finite_or_zero(matrix)  # LAPACK can loop for ever on an infinity
    rows, columns = matrix.shape
    if rows == columns:
        return lax.linalg.svd(matrix, full_matrices=False, compute_uv=True)
    # CUDA would allocate the full U of a thin matrix, so make it square first.
    basis, square = jnp.linalg.qr(matrix if rows > columns else matrix.T)
    left, values, right = svd(square)
    left = dot(basis, left)
    return (left, values, right) if rows > columns else (right.T, values, left.T)


def graded_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """`svd` for columns of very different sizes: small singular values keep their digits.

    LAPACK holds to that for up to `GRADED_SIZES[0]` columns.
    """
    matrix = finite_or_zero(matrix)
    order = jnp.argsort(-length(matrix))
    wide = len(matrix) < matrix.shape[1]
    basis, square = jnp.linalg.qr(matrix[:, order].T if wide else matrix[:, order])
    left, values, right = svd(square)
    left = dot(basis, left)
    left, right = (right.T, left.T) if wide else (left, right)
    return left, values, right[:, jnp.argsort(order)]


def graded_axes(matrix: Array) -> Pairs:
    """The values and right vectors of `graded_svd`, by rotations where LAPACK would lose digits."""
    if not GRADED_SIZES[0] < matrix.shape[1] <= min(len(matrix), GRADED_SIZES[1]):
        return graded_svd(matrix)[1:]
    matrix = finite_or_zero(matrix)
    sizes = length(matrix)

    def by_rotations() -> Pairs:
        order = jnp.argsort(-sizes)
        values, vectors = jacobi_svd(jnp.linalg.qr(matrix[:, order], mode="r"), graded=True)
        # Null vectors come back as zeros, and QR fills their places. It would blur the others.
        filled = jnp.where(values[:, None] > 0, vectors, jnp.linalg.qr(vectors.T)[0].T)
        return values, filled[:, jnp.argsort(order)]

    uneven = jnp.any((sizes > 0) & (100 * sizes < jnp.max(sizes)))
    return lax.cond(uneven, by_rotations, lambda: graded_svd(matrix)[1:])
