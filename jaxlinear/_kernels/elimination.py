"""Inverting a covariance through its Cholesky factor, leaving out directions that are only noise.

The matrix C has a unit diagonal, and is given whole or as a triangle R with RᵀR = C. Column k
less its regression on the earlier ones is a direction v. It is live if its variance vᵀCv exceeds
the noise Σ vⱼ²·noiseⱼ. This reveals the rank, although the order of the columns is never changed.
Functions that end in `lanes` take any batch along trailing axes.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import device
from .arithmetic import SHORT, diagonal, places, short_max, short_sum, where
from .batching import LANE_FEATURES, in_lanes, one_at_a_time, retry

# Above this size LAPACK is faster, although its threads then spin and slow the next tile's sums.
LIBRARY_SIZE = 72
PANEL = 32
POWER_STEPS = 4


class Inverse(NamedTuple):
    rows: Array  # (d, d), in the user's units: a live one has unit variance, a dead one unit length
    live: Array  # (d,); live rows are at right angles to dead ones, and so are those to each other
    extremes: Array  # (2,): √ of C's largest eigenvalue, from below, and of its least live one
    basis: Array | None  # for a triangle: orthonormal rows, R times each live direction


def invert(matrix: Array, noise: Array, unit: Array, is_triangle: bool = False) -> Inverse:
    """`unit` is what the columns were multiplied by. A constant one is zero in `matrix`."""
    if not is_triangle and len(matrix) <= LIBRARY_SIZE and device.current().is_cpu:
        solve = in_lanes(_invert_lanes) if len(matrix) <= LANE_FEATURES else _invert_lanes
        return solve(matrix, noise, unit)

    def carefully(matrix: Array, noise: Array, unit: Array) -> tuple[Array, ...]:
        rows, live, basis = _gram_schmidt(matrix, noise, is_triangle)
        found = (
            rows,
            _least_norm_lanes(rows, live, noise, unit, jnp.sum(where(live[:, None], rows, 0) ** 2)),
            live,
        )
        return (*found, basis) if is_triangle else found

    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    if is_triangle:
        live, rows = jnp.ones(len(matrix), bool), one_at_a_time(_lower_inverse)(matrix.T)
    else:
        live = diagonal(matrix) > 0
        rows = one_at_a_time(_inverse_cholesky)(where(live, matrix, identity))
    clear = jnp.all(~live | (short_sum(rows * rows * noise, 1) < 1))
    quick = (rows, rows * unit, live, *[identity] * is_triangle)
    rows, final, live, *basis = retry(~clear, quick, carefully, matrix, noise, unit)
    extremes = _extremes_lanes(matrix, where(live[:, None], rows, 0), is_triangle)
    return Inverse(final, live, extremes, basis[0] if basis else None)


def _lower_inverse(lower: Array) -> Array:
    identity = jnp.eye(len(lower), dtype=lower.dtype)
    return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)


def _inverse_cholesky(matrix: Array) -> Array:
    return _lower_inverse(lax.linalg.cholesky(matrix, symmetrize_input=False))


def _invert_lanes(matrix: Array, noise: Array, unit: Array) -> Inverse:
    """Elimination in place: finished columns hold the directions, the others what is left of C."""
    rows = places(len(matrix), matrix)
    index = places(len(matrix), noise)

    def pivot_row(work: Array, k: Array) -> Array:
        row = lax.dynamic_index_in_dim(work, k, keepdims=False, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(row, k, allow_negative_indices=False)
        row = where(index == k, 1, row)
        live = pivot > short_sum(where(index <= k, row * row * noise, 0), 0)[None]
        # A dead direction is marked by its sign, and takes nothing from the later columns.
        return row * where(live, lax.rsqrt(pivot), where(index <= k, -jnp.ones_like(pivot), 0))

    # Each row is used a step after it is made: fused with its making, it would not be vectorised.
    def eliminate(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        work, row = state
        kept = ((rows != k) & (index[None] != k)).astype(work.dtype)
        multipliers = where(rows > k, -row[:, None], (rows == k).astype(work.dtype))
        work = work * kept + multipliers * row[None]
        return work, pivot_row(work, k + 1)

    start = matrix, jnp.zeros_like(noise)
    work = lax.fori_loop(np.int32(-1), np.int32(len(matrix)), eliminate, start)[0]
    live, directions = diagonal(work) > 0, where(rows >= index[None], work, 0)
    extremes = _extremes_lanes(matrix, where(live[:, None], directions, 0), False)
    return Inverse(
        _least_norm_lanes(directions, live, noise, unit, extremes[1] ** -2), live, extremes, None
    )


def _gram_schmidt(matrix: Array, noise: Array, is_triangle: bool) -> tuple[Array, Array, Array]:
    """The directions, which of them are live, and their images, found a panel at a time."""
    d, size = len(matrix), min(len(matrix), PANEL)
    index = lax.iota(jnp.int32, size)
    paired = slice(d, None) if is_triangle else slice(d)  # what an image is multiplied with
    # Each row is a direction beside its image under the matrix.
    table = jnp.pad(
        jnp.hstack([jnp.eye(d, dtype=matrix.dtype), matrix.T]), [(0, -d % size), (0, 0)]
    )

    def step(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        panel, live = state
        row = panel[k]
        inner = panel[:, paired] @ row[d:]
        alive = inner[k] > row[:d] ** 2 @ noise
        gain = where(alive, lax.rsqrt(inner[k]), 0)
        panel -= where(index > k, inner * gain**2, 0)[:, None] * row
        return panel.at[k].set(row * where(alive, gain, 1)), live.at[k].set(alive)

    def of_panel(done: Array, start: Array) -> tuple[Array, list[Array]]:
        panel = lax.dynamic_slice_in_dim(table, start, size)
        for _ in range(2 if size < d else 0):  # twice is enough for orthogonality
            panel -= (panel[:, paired] @ done[:, d:].T) @ done
        panel, live = lax.fori_loop(0, size, step, (panel, index < 0))
        done = lax.dynamic_update_slice_in_dim(done, where(live[:, None], panel, 0), start, 0)
        return done, [panel[:, :d], live]

    starts = jnp.arange(0, d, size)
    done, found = lax.scan(of_panel, jnp.zeros_like(table), starts)
    rows, live = found
    return rows.reshape(-1, d)[:d], live.ravel()[:d], done[:d, d:]


def _least_norm_lanes(rows: Array, live: Array, noise: Array, unit: Array, gain: Array) -> Array:
    """`rows` in the user's units, with each dead one projected out of all the others.

    Those units would blow up the rounding in a dead direction, and tie a column of 1e-6 to an
    unrelated dependency among columns of 1e6. So entries that noise can explain are cut first.
    `gain` is the size of C's inverse.
    """
    index, doubt = (
        places(len(rows), live).astype(rows.dtype),
        gain * short_max(where(live, noise, 0)),
    )
    faint = ~live[:, None] & (rows * rows <= jnp.minimum(16 * doubt, 1e-6))

    def last_dead(before: Array | int) -> Array:
        return short_max(where(~live & (index < before), index, -1))[None]

    def project(state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, k = state
        chosen = (index == k)[:, None]
        null = short_sum(where(chosen, rows, 0), 0)
        null *= lax.rsqrt(short_sum(null * null, 0) + (k[0] < 0))
        return where(chosen, null, rows - short_sum(rows * null, 1)[:, None] * null), last_dead(k)

    start = where(faint, 0, rows) * unit[None], last_dead(len(rows))
    return lax.while_loop(lambda state: jnp.any(state[1] >= 0), project, start)[0]


def _times(matrix: Array, vector: Array, axis: int) -> Array:
    if matrix.ndim == 2 and len(matrix) > SHORT:
        return matrix @ vector if axis else vector @ matrix
    return short_sum(matrix * lax.expand_dims(vector, [1 - axis]), axis)


def _extremes_lanes(matrix: Array, rows: Array, is_triangle: bool) -> Array:
    """Power iterations on C and on its inverse, which `rows` is a root of."""
    # Uneven entries, so that no symmetry of the data hides an eigenvector from the start.
    uneven = np.cos(2.4 * np.arange(len(matrix))).astype(matrix.dtype)
    start = lax.broadcast_in_dim(uneven, matrix.shape[1:], [0])
    # In float64 so few steps need no rescaling.
    bound = jnp.sum(rows * rows, (0, 1)) + 1 if matrix.dtype == np.float32 else 1

    def step(_: Array, vectors: tuple[Array, ...]) -> tuple[Array, ...]:
        strong, weak = vectors[2:]
        stronger = _times(matrix, strong, 1)
        stronger = _times(matrix, stronger, 0) if is_triangle else stronger
        return strong, weak, stronger, _times(rows, _times(rows, weak, 1), 0) / bound

    vectors = lax.fori_loop(0, POWER_STEPS, step, (start,) * 4)
    sizes = short_sum(jnp.stack([vectors[2], vectors[1], vectors[0], vectors[3] * bound], 1) ** 2)
    return lax.sqrt(lax.sqrt(where(sizes[3] > 0, sizes[:2] / sizes[2:], 1)))
