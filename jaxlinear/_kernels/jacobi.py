"""One-sided Jacobi rotations, with any batch along trailing axes."""

import jax.numpy as jnp
from jax import Array, lax

from .arithmetic import epsilon, reciprocal, varying_like

MAX_SWEEPS = 30
SETTLED_ROUNDINGS = 128  # a sweep that starts from cosines this small is the last


def jacobi_svd(matrix: Array, sweeps: int | None = None) -> tuple[Array, Array]:
    """Singular values, largest first, and right singular vectors as rows, of a matrix not tall.

    Rows are rotated in pairs until all are orthogonal, or for a fixed number of `sweeps`.
    The vector of a singular value of zero is zero.
    """
    count = len(matrix)
    peak = jnp.max(jnp.abs(matrix), (0, 1))
    rows = matrix * reciprocal(peak)[None, None]
    if count > 1:
        rows = _orthogonalize(rows, sweeps)
    squares = jnp.sum(rows * rows, 1)
    norms = jnp.sqrt(jnp.where(_above_noise(squares), squares, 0))
    # Sorting by counting: a sort would not run along the lanes.
    index = jnp.arange(len(rows)).reshape(-1, *[1] * (norms.ndim - 1))
    ahead = (norms[None] > norms[:, None]) | (
        (norms[None] == norms[:, None]) & (index[None] < index[:, None])
    )
    chosen = jnp.sum(ahead, 1, dtype=index.dtype)[None] == index[:count, None]
    values = jnp.sum(jnp.where(chosen, norms[None], 0), 1)
    vectors = jnp.sum(jnp.where(chosen[:, :, None], rows[None], 0), 1)
    return values * peak[None], vectors * reciprocal(values)[:, None]


def _above_noise(squares: Array) -> Array:
    """A row left over from cancellation never becomes orthogonal: it only shrinks."""
    return squares > epsilon(squares) ** 2 / 256


def _orthogonalize(rows: Array, sweeps: int | None) -> Array:
    rows = jnp.concatenate([rows, jnp.zeros_like(rows[: len(rows) % 2])])
    half, eps = len(rows) // 2, epsilon(rows)

    def rotate(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        top, bottom, busy = state
        a, b, cross = (jnp.sum(u * v, 1) for u, v in [(top, top), (bottom, bottom), (top, bottom)])
        real = _above_noise(jnp.minimum(a, b))
        busy |= real & (jnp.abs(cross) > SETTLED_ROUNDINGS * eps * jnp.sqrt(a * b))
        gap = (b - a) / 2
        slope = gap + jnp.where(gap < 0, -1, 1) * jnp.sqrt(gap * gap + cross * cross)
        tangent = jnp.where(real & (cross * cross > 0), cross / slope, 0)
        cosine = (1 / jnp.sqrt(1 + tangent * tangent))[:, None]
        sine = cosine * tangent[:, None]
        top, bottom = cosine * top - sine * bottom, sine * top + cosine * bottom
        if half > 1:  # a round-robin tournament: the first row stays, the others move round
            top, bottom = (
                jnp.concatenate([top[:1], bottom[:1], top[1:-1]]),
                jnp.concatenate([bottom[1:], top[-1:]]),
            )
        return top, bottom, busy

    idle = varying_like(jnp.zeros((half, *rows.shape[2:]), bool), rows)

    def sweep(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        top, bottom, _, done = state
        return *lax.fori_loop(0, 2 * half - 1, rotate, (top, bottom, idle)), done + 1

    if sweeps is None:
        start = rows[:half], rows[half:], ~idle, varying_like(jnp.int32(0), rows)
        result = lax.while_loop(lambda s: jnp.any(s[2]) & (s[3] < MAX_SWEEPS), sweep, start)[:2]
    else:
        rounds = sweeps * (2 * half - 1)
        result = lax.fori_loop(0, rounds, rotate, (rows[:half], rows[half:], idle))[:2]
    return jnp.concatenate(result)
