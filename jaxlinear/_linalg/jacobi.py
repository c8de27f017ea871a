"""Jacobi rotations. They are slow for large matrices, but keep the digits of small values."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import IN_BOUNDS, diagonal, epsilon, norm, places, reciprocal
from .small import computed_once, short_max, short_sum

FEWEST_SWEEPS, MAX_SWEEPS = 3, 30
MOST_COUNTED = 32
LARGEST_ROTATED = 512  # rows; a larger matrix takes too long for a mere gain in digits
ORTHOGONAL_ROUNDINGS = 128  # rows whose cosine is this small are orthogonal


def jacobi_svd(
    matrix: Array, accuracy: Array | None = None, graded: bool = False
) -> tuple[Array, Array]:
    """Singular values, largest first, and right singular vectors as rows, of a matrix not tall.

    Rows are rotated in pairs until all are orthogonal to `accuracy`.
    The vector of a singular value of zero is zero. Unless the rows are `graded`, so is one that is
    under a rounding of the largest. A batch may lie along trailing axes.
    """
    count, eps, floor = len(matrix), epsilon(matrix), _least_square(matrix, graded)
    peak = short_sum(short_sum(jnp.abs(matrix), 1), 0) / count
    rows = matrix * reciprocal(peak)[None, None]
    if count > 1:
        rows = _orthogonalize(rows, floor, eps if accuracy is None else accuracy)
    squares = short_sum(rows * rows, 1)
    norms = jnp.sqrt(jnp.where(squares > floor, squares, 0))
    values, vectors = _largest_first(norms, rows, count)
    return values * peak[None], vectors * reciprocal(values)[:, None]


def _least_square(matrix: Array, graded: bool) -> float:
    """A row left over from cancellation never becomes orthogonal: it shrinks to this square."""
    eps = epsilon(matrix)
    return float(jnp.finfo(matrix.dtype).tiny) / eps**1.5 if graded else eps**2 / 256


def whole_jacobi_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """U, σ and Vᵀ of a square matrix. The row of Vᵀ for a singular value of zero is zero."""
    size, floor = len(matrix), _least_square(matrix, graded=True)
    peak = jnp.max(jnp.abs(matrix))
    # The identity is rotated along with the rows, which makes it Uᵀ.
    both = jnp.hstack([matrix * reciprocal(peak), jnp.eye(size, dtype=matrix.dtype)])
    both = _orthogonalize(both, floor, epsilon(matrix), size)[:size]
    # Roundings make each rotation a little short, which adds up. The identity shows by how much.
    rows, turn = jnp.split(both / norm(both[:, size:], 1)[:, None], 2, 1)
    squares = jnp.sum(rows * rows, 1)
    norms = jnp.sqrt(jnp.where(squares > floor, squares, 0))
    order = jnp.argsort(-norms)
    return turn[order].T, norms[order] * peak, (rows * reciprocal(norms)[:, None])[order]


def diagonalise(matrix: Array, vectors: Array, negligible: Array | float) -> tuple[Array, Array]:
    """The eigenvalues of a symmetric matrix, largest first, and its eigenvectors times `vectors`.

    Those are orthonormal rows. Two-sided rotations go on until each entry off the diagonal is
    `negligible`, or is a rounding of the geometric mean of its two diagonal entries.
    """
    size, spare = len(matrix), len(matrix) % 2
    half, rounding = (size + 1) // 2, 4 * epsilon(matrix)

    def matter(matrix: Array) -> Array:
        scale = lax.sqrt(jnp.abs(diagonal(matrix)))
        large = jnp.abs(matrix + matrix.T) > 2 * (rounding * scale * scale[:, None] + negligible)
        return large & ~jnp.eye(len(matrix), dtype=bool)

    def rotate(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        matrix, vectors = state
        a, b = jnp.split(diagonal(matrix), 2)
        cross = diagonal(matrix[:half, half:]) + diagonal(matrix[half:, :half])
        unit = reciprocal(jnp.abs(a) + jnp.abs(b) + jnp.abs(cross))
        turn = _round(a * unit, b * unit, cross * unit, cross != 0)
        return turn(turn(matrix).T), turn(vectors)

    def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        matrix, vectors = lax.fori_loop(0, 2 * half - 1, rotate, state[:2])
        return (matrix + matrix.T) / 2, vectors, state[2] + 1

    start = jnp.pad(matrix, (0, spare)), jnp.pad(vectors, [(0, spare), (0, 0)]), jnp.int32(0)
    matrix, vectors, _ = lax.while_loop(
        lambda state: jnp.any(matter(state[0])) & (state[2] < MAX_SWEEPS), sweep, start
    )
    lengths = norm(vectors[:size], 1)  # as in `whole_jacobi_svd`
    values = diagonal(matrix)[:size] / lengths**2
    order = jnp.argsort(-values)
    return values[order], vectors[order] / lengths[order, None]


def two_rows_svd(matrix: Array) -> tuple[Array, Array]:
    """`jacobi_svd` of one or two rows, with no loop.

    A second rotation mends the first's rounding.
    """
    peak = short_max(jnp.abs(matrix).ravel())
    rows = matrix * reciprocal(peak)
    for _ in range(2 * (len(rows) - 1)):
        (a, b), cross = short_sum(rows * rows, 1), 2 * short_sum(rows[0] * rows[1])
        slope = jnp.abs(a - b) + lax.sqrt((a - b) ** 2 + cross**2)
        # Once, as in `_round`.
        slope, cross = computed_once(jnp.where(slope > 0, slope, 1)), computed_once(cross)
        gain = lax.rsqrt(slope**2 + cross**2)
        cosine = jnp.where(a >= b, slope, cross) * gain
        sine = jnp.where(a >= b, cross, slope) * gain
        rows = jnp.stack([cosine * rows[0] + sine * rows[1], cosine * rows[1] - sine * rows[0]])
    squares = short_sum(rows * rows, 1)
    norms = lax.sqrt(jnp.where(squares > epsilon(rows) ** 2 / 256, squares, 0))
    return norms * peak, rows * reciprocal(norms)[:, None]


def _largest_first(norms: Array, rows: Array, count: int) -> tuple[Array, Array]:
    if count > MOST_COUNTED:
        order = jnp.argsort(-norms, 0)[:count]
        return jnp.take_along_axis(norms, order, 0), jnp.take_along_axis(rows, order[:, None], 0)
    # Sorting by counting: a sort would not vectorise along the batch.
    index = places(len(rows), norms)
    ahead = (norms[None] > norms[:, None]) | (
        (norms[None] == norms[:, None]) & (index[None] < index[:, None])
    )
    chosen = jnp.sum(ahead, 1, index.dtype)[None] == index[:count, None]
    values = short_sum(jnp.where(chosen, norms[None], 0), 1)
    return values, short_sum(jnp.where(chosen[:, :, None], rows[None], 0), 1)


def _slope(a: Array, b: Array, cross: Array) -> Array:
    """`cross` over this is the tangent of the angle that rotates `cross` away."""
    return jnp.abs(b - a) + lax.sqrt((b - a) ** 2 + cross**2)


def _round(a: Array, b: Array, cross: Array, wanted: Array) -> Callable[[Array], Array]:
    """One round of a round-robin tournament, in which rows i and i + half meet.

    It rotates each `wanted` pair so that [[a, cross/2], [cross/2, b]] becomes diagonal. Then row 0
    stays and the others move on, so that after a whole sweep all are back where they began.
    """
    half, slope = len(a), _slope(a, b, cross)
    circle = np.r_[1:half, 2 * half - 1 : half - 1 : -1]
    source = np.zeros(2 * half, np.int32)
    source[circle] = np.roll(circle, 1)
    sign = np.where(source < half, -1, 1).reshape(-1, *[1] * a.ndim).astype(a.dtype)

    def pick(array: Array, index: np.ndarray) -> Array:
        return array.at[index].get(**IN_BOUNDS)

    # Once, since at a tie an FMA in one use and not in another would change all their digits.
    turns = wanted & (slope > 0)
    rise = jnp.where(turns, jnp.where(b < a, -cross, cross), 0)
    turn = computed_once(jnp.stack([jnp.where(turns, slope, 1), rise], 1))
    turn /= lax.sqrt(turn[:, 0] ** 2 + turn[:, 1] ** 2)[:, None]
    cosine, sine = pick(turn, source % half).swapaxes(0, 1)[:, :, None]
    partner = (source + half) % (2 * half)
    return lambda rows: cosine * pick(rows, source) + sign * sine * pick(rows, partner)


def _orthogonalize(
    rows: Array, floor: float, accuracy: Array | float, width: int | None = None
) -> Array:
    """The rows, rotated until their first `width` entries are orthogonal."""
    rows = jnp.concatenate([rows, jnp.zeros_like(rows[: len(rows) % 2])])
    half, eps = len(rows) // 2, epsilon(rows)

    def rotate(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (rows, busy), seen = state, state[0][:, :width]
        squares = short_sum(seen * seen, 1)
        a, b, cross = squares[:half], squares[half:], short_sum(seen[:half] * seen[half:], 1)
        real, size = jnp.minimum(a, b) > floor, 1 / (a + b)
        a, b, cross = a * size, b * size, 2 * cross * size
        # Convergence is quadratic, so a sweep with cosines and angles under √accuracy is the last.
        least = jnp.minimum(a * b, _slope(a, b, cross) ** 2)
        busy |= real & (
            cross**2 > accuracy / 16 * least + (ORTHOGONAL_ROUNDINGS * eps) ** 2 * a * b
        )
        return _round(a, b, cross, real)(rows), busy

    idle = jnp.zeros((half, *rows.shape[2:]), bool)

    def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows, busy = lax.fori_loop(0, 2 * half - 1, rotate, (state[0], idle))
        return rows, busy, state[2] + 1

    start = rows, ~idle, jnp.int32(0)
    if half > 1:  # a GPU waits for the host at each test below, so these sweeps go without one
        start = lax.fori_loop(0, FEWEST_SWEEPS, lambda _, state: sweep(state), start)
    return lax.while_loop(lambda s: jnp.any(s[1]) & (s[2] < MAX_SWEEPS), sweep, start)[0]
