"""Inverting a covariance through its Cholesky factor, leaving out its numerical null space.

The matrix C has a unit diagonal, and is given whole or as a triangle R with RᵀR = C. Column k
less its regression on the earlier ones is a direction v. It is independent if its variance vᵀCv
exceeds Σ vⱼ²·roundoffⱼ, and null otherwise. This reveals the rank with no pivoting.
The steps of the elimination in place take any batch along trailing axes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._backend import batch_last, fallback_if, lapack, platform
from .._math.arithmetic import (
    as_diagonal,
    diagonal,
    epsilon,
    places,
    reciprocal,
    safe_sqrt,
    zero_unless,
)
from .small import dot, matvec, short_max, short_sum

PANEL = 32
CLEARANCE = 4  # an estimate of the least eigenvalue must exceed the roundoff this many times
MOST_IN_PLACE = 64  # features; with more, a library call costs less than the elementwise steps
MOST_BATCH_LAST = 20  # with more, a row is long enough to vectorise


# The directions as rows, (d, d), in the user's units: of unit variance, or if null of unit length
# and at right angles to all others. Which of them are independent. And their `extremes`.
Directions = tuple[Array, Array, Array]


def of_covariance(
    matrix: Array, roundoff: Array, inverse_scale: Array, targets: Array, reveals_rank: bool
) -> tuple[Directions, Array]:
    """Factor a correlation matrix, and solve C β = `targets` for the β of least norm.

    `matrix` is the covariance C with each column multiplied by `inverse_scale`, and with zeros for
    a constant column. β is in the user's units. Unless it `reveals_rank`, a large singular matrix
    is not examined, and only gets a least eigenvalue of about zero.
    """

    def with_solution(found: Directions) -> tuple[Directions, Array]:
        factor = zero_unless(found[1], found[0].T)
        return found, dot(factor, dot(factor.T, targets))

    if len(matrix) <= MOST_IN_PLACE:
        eliminate = batch_last(_in_place) if len(matrix) <= MOST_BATCH_LAST else _in_place
        return with_solution(eliminate(matrix, roundoff, inverse_scale))

    varies = diagonal(matrix) > 0
    lower = cholesky(matrix + as_diagonal((~varies).astype(matrix.dtype)))
    factored = lax.is_finite(lower[0, 0])
    if not reveals_rank:  # nothing replaces the result, so it must not hold NaN
        lower = jnp.where(factored, lower, jnp.eye(len(lower)))

    def solve(b: Array) -> Array:
        return lapack(_cholesky_solve)(lower, zero_unless(varies[:, None] & factored, b))

    bound = jnp.min(diagonal(lower)) ** -2
    sizes = extremes(lambda v: matrix @ v, lambda v: solve(v[:, None])[:, 0], roundoff, bound)
    clear = factored & (sizes[1] ** 2 > CLEARANCE * jnp.max(zero_unless(varies, roundoff)))
    sizes = jnp.where(clear, sizes, sizes[0] * np.array([1, epsilon(sizes)], sizes.dtype))
    found = lower_inverse(lower) * inverse_scale, varies & factored, sizes
    quick = found, inverse_scale[:, None] * solve(inverse_scale[:, None] * targets)

    def rank_revealing() -> tuple[Directions, Array]:
        final, rows, independent, _ = _rank_revealing(matrix, roundoff, inverse_scale, False)
        return with_solution((final, independent, _extremes(matrix, rows, independent, False)))

    return fallback_if(~clear, quick, rank_revealing) if reveals_rank else quick


def of_triangle(upper: Array, roundoff: Array, inverse_scale: Array) -> tuple[Directions, Array]:
    """Like `of_covariance`, for the triangle R of a QR factorisation.

    It also returns orthonormal rows, which are R times each independent direction.
    """
    rows = lower_inverse(upper.T)
    clear = jnp.all(short_sum(rows * rows * roundoff, 1) < 1)
    every, identity = jnp.ones(len(upper), bool), jnp.eye(len(upper), dtype=upper.dtype)
    quick = rows * inverse_scale, rows, every, identity
    final, rows, independent, basis = fallback_if(
        ~clear, quick, _rank_revealing, upper, roundoff, inverse_scale, True
    )
    return (final, independent, _extremes(upper, rows, independent, True)), basis


def _rank_revealing(
    matrix: Array, roundoff: Array, inverse_scale: Array, is_triangle: bool
) -> tuple[Array, Array, Array, Array]:
    """The directions in the user's units, and then what `_gram_schmidt` found."""
    rows, independent, basis = _gram_schmidt(matrix, roundoff, is_triangle)
    gain = jnp.sum(jnp.where(independent[:, None], rows, 0) ** 2)
    return _least_norm(rows, independent, roundoff, inverse_scale, gain), rows, independent, basis


def is_semidefinite(matrix: Array, tolerance: Array) -> Array:
    """Whether no eigenvalue of the correlations is under −`tolerance`."""
    matrix, tolerance = lax.stop_gradient((matrix, tolerance))
    inverse_scale = reciprocal(safe_sqrt(diagonal(matrix)))
    shift = (tolerance + epsilon(matrix) * len(matrix)) * jnp.eye(len(matrix))
    lower = cholesky(matrix * inverse_scale * inverse_scale[:, None] + shift)
    return jnp.all(lax.is_finite(lower)) & jnp.all((inverse_scale[:, None] > 0) | (matrix == 0))


def cholesky(matrix: Array) -> Array:
    """The lower Cholesky factor, or NaN. LAPACK reads by columns, so the transpose saves a copy."""
    return lapack(lambda a: lax.linalg.cholesky(a.T, symmetrize_input=False))(matrix)


def cholesky_and_inverse(matrix: Array) -> tuple[Array, Array]:
    """L and L⁻¹. L's diagonal is all positive only if the matrix is positive definite."""
    if len(matrix) > MOST_BATCH_LAST:
        return (lower := cholesky(matrix)), lower_inverse(lower)
    inverse = batch_last(_eliminated)(matrix, jnp.zeros_like(matrix[0]))
    return jnp.tril(zero_unless(diagonal(inverse) > 0, dot(matrix, inverse.T))), inverse


def _cholesky_solve(lower: Array, b: Array) -> Array:
    solve = partial(lax.linalg.triangular_solve, lower, left_side=True, lower=True)
    return solve(solve(b), transpose_a=True)


def lower_inverse(lower: Array) -> Array:
    solve = partial(lax.linalg.triangular_solve, left_side=True, lower=True)
    return lapack(lambda lower: solve(lower, jnp.eye(len(lower), dtype=lower.dtype)))(lower)


def _in_place(matrix: Array, roundoff: Array, inverse_scale: Array) -> Directions:
    directions = _eliminated(matrix, roundoff)
    independent = diagonal(directions) > 0
    sizes = _extremes(matrix, directions, independent, False)
    final = _least_norm(directions, independent, roundoff, inverse_scale, sizes[1] ** -2)
    return final, independent, sizes


def _eliminated(matrix: Array, roundoff: Array) -> Array:
    """The directions, as the rows of a lower triangle. A null one has −1 on the diagonal.

    On the way, finished columns hold the directions, and the others what is left of C.
    """
    rows = places(len(matrix), matrix)
    index = places(len(matrix), roundoff)

    def pivot_row(work: Array, k: Array) -> Array:
        row = lax.dynamic_index_in_dim(work, k, keepdims=False, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(row, k, allow_negative_indices=False)
        row = jnp.where(index == k, 1, row)
        independent = pivot > short_sum(jnp.where(index <= k, row * row * roundoff, 0), 0)[None]
        # A null direction is marked by its sign, and takes nothing from the later columns.
        return row * jnp.where(
            independent, lax.rsqrt(pivot), jnp.where(index <= k, -jnp.ones_like(pivot), 0)
        )

    # Each row is used a step after it is made: fused with its making, it would not be vectorised.
    def eliminate(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        work, row = state
        kept = ((rows != k) & (index[None] != k)).astype(work.dtype)
        multipliers = jnp.where(rows > k, -row[:, None], (rows == k).astype(work.dtype))
        work = work * kept + multipliers * row[None]
        return work, pivot_row(work, k + 1)

    start = matrix, jnp.zeros_like(roundoff)
    unroll = len(matrix) <= platform().most_unrolled
    work = lax.fori_loop(np.int32(-1), np.int32(len(matrix)), eliminate, start, unroll=unroll)[0]
    return jnp.where(rows >= index[None], work, 0)


def _gram_schmidt(matrix: Array, roundoff: Array, is_triangle: bool) -> tuple[Array, Array, Array]:
    """The directions, which of them are independent, and their images, found a panel at a time."""
    d, size = len(matrix), min(len(matrix), PANEL)
    index = lax.iota(jnp.int32, size)
    paired = slice(d, None) if is_triangle else slice(d)  # what an image is multiplied with

    def step(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        panel, independent = state
        row = panel[k]
        inner = panel[:, paired] @ row[d:]
        is_independent = inner[k] > row[:d] ** 2 @ roundoff
        gain = jnp.where(is_independent, lax.rsqrt(inner[k]), 0)
        panel -= jnp.where(index > k, inner * gain**2, 0)[:, None] * row
        panel = panel.at[k].set(row * jnp.where(is_independent, gain, 1))
        return panel, independent.at[k].set(is_independent)

    def of_panel(done: Array, start: Array) -> tuple[Array, list[Array]]:
        # Each row is a direction beside its image under the matrix.
        images = matrix.T.at[start + index].get(mode="fill", fill_value=0)
        panel = jnp.hstack([jax.nn.one_hot(start + index, d, dtype=matrix.dtype), images])
        for _ in range(2 if size < d else 0):  # twice is enough for orthogonality
            panel -= (panel[:, paired] @ done[:, d:].T) @ done
        panel, independent = lax.fori_loop(0, size, step, (panel, index < 0))
        kept = jnp.where(independent[:, None], panel, 0)
        done = lax.dynamic_update_slice_in_dim(done, kept, start, 0)
        return done, [panel[:, :d], independent]

    starts = jnp.arange(0, d, size)
    done, found = lax.scan(of_panel, jnp.zeros((d + -d % size, 2 * d), matrix.dtype), starts)
    rows, independent = found
    return rows.reshape(-1, d)[:d], independent.ravel()[:d], done[:d, d:]


def _least_norm(
    rows: Array, independent: Array, roundoff: Array, inverse_scale: Array, gain: Array
) -> Array:
    """Put `rows` into the user's units, and project each null direction out of all the others.

    Those units would blow up the rounding in a null direction, and tie a column of 1e-6 to an
    unrelated dependency among columns of 1e6. So entries that roundoff can explain are cut first.
    `gain` is the size of C's inverse.
    """
    null_index = jnp.where(independent, -1, places(len(rows), independent))
    null_error = gain * short_max(jnp.where(independent, roundoff, 0), 0)
    faint = ~independent[:, None] & (rows * rows <= jnp.minimum(16 * null_error, 1e-6))

    def project(k: Array, rows: Array) -> Array:
        chosen = (null_index == k)[:, None]
        null = lax.dynamic_index_in_dim(
            zero_unless(chosen, rows), k, 0, False, allow_negative_indices=False
        )
        squares = short_sum(null * null, 0)
        null *= jnp.where(squares > 0, lax.rsqrt(squares), 0)
        return jnp.where(chosen, null, rows - short_sum(rows * null, 1)[:, None] * null)

    start = jnp.where(faint, 0, rows) * inverse_scale[None]
    last = jnp.max(null_index)  # there is usually no null row
    return lax.fori_loop(np.int32(0), last + 1, lambda i, rows: project(last - i, rows), start)


def _extremes(matrix: Array, rows: Array, independent: Any, is_triangle: bool) -> Array:
    """`extremes` of C, given `rows` whose independent ones satisfy rowsᵀ rows = C⁺."""
    rows = jnp.where(independent[:, None], rows, 0)

    def times(vector: Array) -> Array:
        image = matvec(matrix, vector, 1)
        return matvec(matrix, image, 0) if is_triangle else image

    # In float64 so few steps need no rescaling.
    bound = short_sum(short_sum(rows * rows, 1), 0) + 1 if matrix.dtype == np.float32 else 1
    return extremes(times, lambda v: matvec(rows, matvec(rows, v, 1), 0), matrix[0], bound)


def extremes(
    times: Callable[[Array], Array],
    solved: Callable[[Array], Array],
    like: Array,
    bound: Array | int = 1,
) -> Array:
    """The square roots of C's largest eigenvalue, and of its least one that is not null.

    They come from power iteration on C and on its inverse, whose size is about `bound`.
    """
    # Uneven entries, so that no symmetry of the data hides an eigenvector from the start.
    uneven = np.cos(2.4 * np.arange(len(like))).astype(like.dtype)

    def step(_: int, vectors: tuple[Array, ...]) -> tuple[Array, ...]:
        strong, weak = vectors[2:]
        return strong, weak, times(strong), solved(weak) / bound

    start = (lax.broadcast_in_dim(uneven, like.shape, [0]),) * 4
    vectors = lax.fori_loop(0, 4, step, start, unroll=len(like) <= platform().most_unrolled)
    sizes = short_sum(
        jnp.stack([vectors[2], vectors[1], vectors[0], vectors[3] * bound], 1) ** 2, 0
    )
    return lax.sqrt(lax.sqrt(jnp.where(sizes[3] == 0, 1, sizes[:2] / sizes[2:])))
