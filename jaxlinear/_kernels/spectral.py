"""Eigenvalues and singular values, largest first, with the vectors as rows."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from .arithmetic import dot, finite_or_zero, length, reciprocal
from .batching import in_lanes
from .jacobi import jacobi_svd
from .plan import Plan, by_platform

GRADED_SIZES = 25, 512
JACOBI_LIMIT = 20  # above this size LAPACK is faster, even one matrix at a time


def library_eigh(matrix: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(finite_or_zero(matrix), symmetrize_input=False)
    return values[::-1], vectors.T[::-1]


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Of a positive semi-definite matrix, fast in batches. A null vector may come back as zero."""

    def run(plan: Plan, matrix: Array) -> tuple[Array, Array]:
        if not plan.on_host:
            return library_eigh(matrix)
        if len(matrix) > JACOBI_LIMIT:
            return jax.custom_batching.sequential_vmap(library_eigh)(matrix)
        return in_lanes(jacobi_svd)(matrix)

    return by_platform(run, matrix)


def small_svd(matrix: Array) -> tuple[Array, Array]:
    """Singular values and right vectors, fast in batches. A null vector may come back as zero."""
    if len(matrix) > matrix.shape[1]:
        values, left = small_svd(matrix.T)
        return values, dot(left, matrix) * reciprocal(values)[:, None]

    def run(plan: Plan, matrix: Array) -> tuple[Array, Array]:
        if not plan.on_host:  # CUDA loops over the members of an SVD with a side above 32
            sweeps = 2 * len(matrix).bit_length() + 1
            return in_lanes(partial(jacobi_svd, sweeps=sweeps))(matrix)
        if len(matrix) > JACOBI_LIMIT:
            return jax.custom_batching.sequential_vmap(lambda m: svd(m)[1:])(matrix)
        return in_lanes(jacobi_svd)(matrix)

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


def graded_axes(matrix: Array) -> tuple[Array, Array]:
    """The values and right vectors of `graded_svd`, by rotations where LAPACK would lose digits."""
    if not GRADED_SIZES[0] < matrix.shape[1] <= min(len(matrix), GRADED_SIZES[1]):
        return graded_svd(matrix)[1:]
    matrix = finite_or_zero(matrix)
    sizes = length(matrix)

    def by_rotations() -> tuple[Array, Array]:
        order = jnp.argsort(-sizes)
        values, vectors = jacobi_svd(jnp.linalg.qr(matrix[:, order], mode="r"), graded=True)
        # Null vectors come back as zeros, and QR fills their places. It would blur the others.
        filled = jnp.where(values[:, None] > 0, vectors, jnp.linalg.qr(vectors.T)[0].T)
        return values, filled[:, jnp.argsort(order)]

    uneven = jnp.any((sizes > 0) & (100 * sizes < jnp.max(sizes)))
    return lax.cond(uneven, by_rotations, lambda: graded_svd(matrix)[1:])
