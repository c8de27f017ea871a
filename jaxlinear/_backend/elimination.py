"""Inverting a covariance through its Cholesky factor, leaving out directions that are only noise.

The matrix C has a unit diagonal, and is given whole or as a triangle R with RᵀR = C. Column k
less its regression on the earlier ones is a direction v. It is live if its variance vᵀCv exceeds
the noise Σ vⱼ²·noiseⱼ. This reveals the rank, although the order of the columns is never changed.
Functions that end in `lanes` take any batch along trailing axes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import diagonal
from .attempts import doubt, is_hopeful, retry
from .batching import in_lanes, places
from .context import current
from .fusing import SHORT
from .lanes import LANE_FEATURES

PANEL = 32


class Directions(NamedTuple):
    rows: Array  # (d, d), in the user's units: a live one has unit variance, a dead one unit length
    live: Any  # (d,); live rows are at right angles to dead ones, and so are those to each other
    extremes: Array  # (2,): √ of C's largest eigenvalue, from below, and of its least live one


def by_cholesky(matrix: Array, noise: Array, unit: Array) -> Directions:
    """`unit` is what the columns were multiplied by. A constant one is zero in `matrix`."""
    live = diagonal(matrix) > 0
    rows = current().library(_inverse_cholesky)(
        jnp.where(live, matrix, np.eye(len(matrix), dtype=matrix.dtype))
    )
    clear = jnp.all(~live | (jnp.sum(rows * rows * noise, 1) < 1))

    def carefully(matrix: Array, noise: Array, unit: Array) -> Any:
        return _carefully(matrix, noise, unit, False)[:3]

    rows, final, live = retry(~clear, (rows, rows * unit, live), carefully, matrix, noise, unit)
    return Directions(final, live, _extremes_lanes(matrix, rows, live, False))


def by_entries(matrix: Array, noise: Array, unit: Array) -> Directions:
    """Likewise, on single numbers. Hope covers constant columns too, which spares much algebra."""
    if not is_hopeful():
        return by_cholesky(matrix, noise, unit)
    rows, live = _inverse_cholesky_by_entries(matrix), np.ones(len(matrix), bool)
    doubt(~jnp.all(jnp.sum(rows * rows * noise, 1) < 1))
    return Directions(rows * unit, live, _extremes_lanes(matrix, rows, live, False))


def of_triangle(upper: Array, noise: Array, unit: Array) -> tuple[Directions, Array]:
    """Likewise. With them come orthonormal rows: the triangle times each live direction."""
    rows = current().library(_lower_inverse)(upper.T)
    clear = jnp.all(jnp.sum(rows * rows * noise, 1) < 1)
    quick = rows, rows * unit, jnp.ones(len(upper), bool), jnp.eye(len(upper), dtype=upper.dtype)
    carefully: Any = partial(_carefully, is_triangle=True)
    rows, final, live, basis = retry(~clear, quick, carefully, upper, noise, unit)
    return Directions(final, live, _extremes_lanes(upper, rows, live, True)), basis


def _carefully(matrix: Array, noise: Array, unit: Array, is_triangle: bool) -> tuple[Array, ...]:
    rows, live, basis = _gram_schmidt(matrix, noise, is_triangle)
    gain = jnp.sum(jnp.where(live[:, None], rows, 0) ** 2)
    return rows, _least_norm_lanes(rows, live, noise, unit, gain), live, basis


def in_place(matrix: Array, noise: Array, unit: Array) -> Directions:
    """The same as `by_cholesky`, in a loop of elementwise steps."""
    solve = partial(_in_place_lanes, hopeful=is_hopeful())
    found = (in_lanes(solve) if len(matrix) <= LANE_FEATURES else solve)(matrix, noise, unit)
    doubt(~jnp.all(found.live))
    return found


def _lower_inverse(lower: Array) -> Array:
    identity = jnp.eye(len(lower), dtype=lower.dtype)
    return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)


def _inverse_cholesky(matrix: Array) -> Array:
    return _lower_inverse(lax.linalg.cholesky(matrix, symmetrize_input=False))


def _inverse_cholesky_by_entries(matrix: Array) -> Array:
    """Algebra on single numbers, which in a batch is elementwise and fuses."""
    d, zero = len(matrix), np.zeros((), matrix.dtype)
    rest = {(i, j): matrix[i, j] for i in range(d) for j in range(i + 1)}
    inverse: dict[tuple[int, int], Any] = {}
    for k in range(d):
        inverse[k, k] = gain = lax.rsqrt(rest[k, k])
        inverse |= {(k, j): inverse[k, j] * gain for j in range(k)}
        column = {i: rest[i, k] * gain for i in range(k + 1, d)}
        for i, entry in column.items():
            inverse |= {
                (i, j): inverse.get((i, j), zero) + -entry * inverse[k, j] for j in range(k + 1)
            }
            rest |= {(i, j): rest[i, j] - entry * column[j] for j in range(k + 1, i + 1)}
    return jnp.stack([inverse.get(place, zero) for place in np.ndindex(d, d)]).reshape(d, d)


def _in_place_lanes(matrix: Array, noise: Array, unit: Array, hopeful: bool) -> Directions:
    """Elimination in place: finished columns hold the directions, the others what is left of C."""
    rows = places(len(matrix), matrix)
    index = places(len(matrix), noise)

    def pivot_row(work: Array, k: Array) -> Array:
        row = lax.dynamic_index_in_dim(work, k, keepdims=False, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(row, k, allow_negative_indices=False)
        row = jnp.where(index == k, 1, row)
        live = pivot > jnp.sum(jnp.where(index <= k, row * row * noise, 0), 0)[None]
        # A dead direction is marked by its sign, and takes nothing from the later columns.
        return row * jnp.where(
            live, lax.rsqrt(pivot), jnp.where(index <= k, -jnp.ones_like(pivot), 0)
        )

    # Each row is used a step after it is made: fused with its making, it would not be vectorised.
    def eliminate(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        work, row = state
        kept = ((rows != k) & (index[None] != k)).astype(work.dtype)
        multipliers = jnp.where(rows > k, -row[:, None], (rows == k).astype(work.dtype))
        work = work * kept + multipliers * row[None]
        return work, pivot_row(work, k + 1)

    start = matrix, jnp.zeros_like(noise)
    work = lax.fori_loop(np.int32(-1), np.int32(len(matrix)), eliminate, start)[0]
    live, directions = diagonal(work) > 0, jnp.where(rows >= index[None], work, 0)
    sizes = _extremes_lanes(matrix, directions, live, False)
    if hopeful:
        return Directions(directions * unit[None], live, sizes)
    final = _least_norm_lanes(directions, live, noise, unit, sizes[1] ** -2)
    return Directions(final, live, sizes)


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
        gain = jnp.where(alive, lax.rsqrt(inner[k]), 0)
        panel -= jnp.where(index > k, inner * gain**2, 0)[:, None] * row
        return panel.at[k].set(row * jnp.where(alive, gain, 1)), live.at[k].set(alive)

    def of_panel(done: Array, start: Array) -> tuple[Array, list[Array]]:
        panel = lax.dynamic_slice_in_dim(table, start, size)
        for _ in range(2 if size < d else 0):  # twice is enough for orthogonality
            panel -= (panel[:, paired] @ done[:, d:].T) @ done
        panel, live = lax.fori_loop(0, size, step, (panel, index < 0))
        done = lax.dynamic_update_slice_in_dim(done, jnp.where(live[:, None], panel, 0), start, 0)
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
    index = places(len(rows), live)
    leak = gain * jnp.max(jnp.where(live, noise, 0), 0)
    faint = ~live[:, None] & (rows * rows <= jnp.minimum(16 * leak, 1e-6))

    def project(k: Array, rows: Array) -> Array:
        null = lax.dynamic_index_in_dim(
            jnp.where(live[:, None], 0, rows), k, 0, False, allow_negative_indices=False
        )
        squares = jnp.sum(null * null, 0)
        null *= jnp.where(squares > 0, lax.rsqrt(squares), 0)
        chosen = ((index == k) & ~live)[:, None]
        return jnp.where(chosen, null, rows - jnp.sum(rows * null, 1)[:, None] * null)

    start = jnp.where(faint, 0, rows) * unit[None]
    last = jnp.max(jnp.where(live, -1, index))  # of the dead rows, of which there are usually none
    return lax.fori_loop(np.int32(0), last + 1, lambda i, rows: project(last - i, rows), start)


def _times(matrix: Array, vector: Array, axis: int) -> Array:
    if matrix.ndim == 2 and len(matrix) > SHORT:
        return matrix @ vector if axis else vector @ matrix
    return jnp.sum(matrix * lax.expand_dims(vector, [1 - axis]), axis)


def _extremes_lanes(matrix: Array, rows: Array, live: Any, is_triangle: bool) -> Array:
    """Of C, whose inverse the live `rows` are a root of."""
    rows = jnp.where(live[:, None], rows, 0)

    def times(vector: Array) -> Array:
        image = _times(matrix, vector, 1)
        return _times(matrix, image, 0) if is_triangle else image

    # In float64 so few steps need no rescaling.
    bound = jnp.sum(rows * rows, (0, 1)) + 1 if matrix.dtype == np.float32 else 1
    return extremes(times, lambda v: _times(rows, _times(rows, v, 1), 0), matrix[0], bound)


def extremes(
    times: Callable[[Array], Array],
    solved: Callable[[Array], Array],
    like: Array,
    bound: Array | int = 1,
) -> Array:
    """`Directions.extremes`, by power iteration on C and on its inverse, which is under `bound`."""
    # Uneven entries, so that no symmetry of the data hides an eigenvector from the start.
    uneven = np.cos(2.4 * np.arange(len(like))).astype(like.dtype)

    def step(vectors: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        strong, weak = vectors[2:]
        return strong, weak, times(strong), solved(weak) / bound

    vectors = current().power_iteration(step, (lax.broadcast_in_dim(uneven, like.shape, [0]),) * 4)
    sizes = jnp.sum(jnp.stack([vectors[2], vectors[1], vectors[0], vectors[3] * bound], 1) ** 2, 0)
    return lax.sqrt(lax.sqrt(jnp.where(sizes[3] > 0, sizes[:2] / sizes[2:], 1)))
