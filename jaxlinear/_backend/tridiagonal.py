"""A few leading eigenpairs through a tridiagonal form, with any batch along trailing axes.

The matrix has a trace of one, so every threshold here is absolute.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import diagonal, epsilon
from .batching import places

UNROLLED = 16


class Tridiagonal(NamedTuple):
    """Qᵀ A Q, where Q is the product of the reflections I − u uᵀ."""

    main: Array  # (d,)
    beside: Array  # (d − 1,)
    reflectors: Array  # (steps, d)


def by_library(matrix: Array) -> Tridiagonal:
    """For one matrix."""
    packed, main, beside, factors = lax.linalg.tridiagonal(matrix)
    vectors = jnp.triu(packed.T[:-1], 2) + jnp.eye(len(beside), len(main), 1, main.dtype)
    return Tridiagonal(main, beside, jnp.sqrt(factors)[:, None] * vectors)


def by_reflections(matrix: Array) -> Tridiagonal:
    index = places(len(matrix), matrix[0])

    # Each reflection is applied a step late: fused with its making, it would not be vectorised.
    def reflect(state: tuple[Array, ...], j: Array) -> tuple[tuple[Array, ...], Array]:
        work, u, image = state
        work = work - u[:, None] * image[None] - image[:, None] * u[None]
        row = lax.dynamic_index_in_dim(work, j, keepdims=False, allow_negative_indices=False)
        first = lax.dynamic_index_in_dim(row, j + 1, allow_negative_indices=False)
        row = jnp.where(index > j, row, 0)
        size = jnp.sqrt(jnp.sum(row * row, 0))[None]
        unit = jnp.where(size > epsilon(row) ** 2, lax.rsqrt(size * (size + jnp.abs(first))), 0)
        u = unit * jnp.where(index == j + 1, first + jnp.where(first < 0, -size, size), row)
        image = jnp.sum(work * u[None], 1)
        return (work, u, image - u * jnp.sum(u * image, 0)[None] / 2), u

    start: tuple[Array, ...] = matrix, jnp.zeros_like(matrix[0]), jnp.zeros_like(matrix[0])
    (work, _, _), reflectors = lax.scan(reflect, start, lax.iota(jnp.int32, len(matrix) - 1))
    return Tridiagonal(diagonal(work), diagonal(work[:-1, 1:]), reflectors[:-1])


def leading_pairs(main: Array, beside: Array, reflectors: Array, k: int) -> tuple[Array, Array]:
    """The k + 1 largest eigenvalues and k vectors, which are zero if their values nearly tie."""
    values = _by_bisection(main, beside, k + 1)
    vectors = _null_vectors(main[:, None] - values[None, :k], beside[:, None])

    def reflect(vectors: Array, u: Array) -> tuple[Array, None]:
        return vectors - u[:, None] * jnp.sum(u[:, None] * vectors, 0)[None], None

    vectors = jnp.swapaxes(lax.scan(reflect, vectors, reflectors, reverse=True)[0], 0, 1)
    # Each was found alone, so they overlap by eps over their gap. A Newton step squares that.
    products = jnp.sum(vectors[:, None] * vectors[None], 2)
    index = places(k, products)
    overlap = products - (index == jnp.swapaxes(index, 0, 1)).astype(main.dtype)
    apart = jnp.sum(jnp.sum(overlap**2, 1), 0) < epsilon(main)
    vectors -= jnp.sum(overlap[:, :, None] * vectors[None], 1) / 2
    return values, jnp.where(apart[None, None], vectors, 0)


def _next_pivot(pivot: Array, entry: Array, beside: Array) -> Array:
    pivot, least = entry - beside**2 / pivot, epsilon(entry) ** 2
    return jnp.where(jnp.abs(pivot) < least, -least, pivot)


def _by_bisection(main: Array, beside: Array, count: int) -> Array:
    """T − x has as many positive pivots as T has eigenvalues above x."""
    wanted = places(count, main).astype(main.dtype)
    squares = jnp.concatenate([jnp.zeros_like(beside[:1]), beside * beside])

    def above(x: Array) -> Array:
        """Pivots are ratios of leading minors, and a few of those stay in range undivided."""
        found, older, minor = jnp.zeros_like(x), jnp.zeros_like(x), jnp.ones_like(x)
        for entry, square in zip(main, squares, strict=True):
            older, minor = minor, (entry - x) * minor - square * older
            found += ((minor < 0) == (older < 0)).astype(x.dtype)
        return found

    def above_by_division(x: Array) -> Array:
        def count_on(state: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[tuple, None]:
            pivot = _next_pivot(state[0], row[0] - x, row[1])
            return (pivot, state[1] + (pivot > 0).astype(x.dtype)), None

        start = jnp.ones_like(x), jnp.zeros_like(x)
        return lax.scan(count_on, start, (main, lax.sqrt(squares)))[0][1]

    def halve(low: Array, width: Array) -> tuple[Array, None]:
        found = (above if len(main) <= UNROLLED else above_by_division)(low + width)
        return jnp.where(found > wanted, low + width, low), None

    # The largest eigenvalue may be as small as 1/d, and needs all its bits. An odd first width
    # keeps x off the round numbers that a minor could vanish at.
    steps = jnp.finfo(main.dtype).nmant + len(main).bit_length()
    widths = np.sqrt(0.3) * 0.5 ** np.arange(steps)
    return lax.scan(halve, jnp.zeros_like(main[:count]), widths.astype(main.dtype))[0]


def _null_vectors(main: Array, beside: Array) -> Array:
    """Of singular T: eliminate from both ends towards the row that is left with the least."""
    zero = jnp.zeros_like(beside[:1])
    # The two directions run side by side along axis 1.
    entries = jnp.stack([main, main[::-1]], 1)
    before = jnp.stack([jnp.concatenate([zero, side]) for side in (beside, beside[::-1])], 1)

    def eliminate(pivot: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        pivot = _next_pivot(pivot, *row)
        return pivot, pivot

    pivots = lax.scan(eliminate, jnp.ones_like(entries[0]), (entries, before))[1]
    left_over = -jnp.abs(pivots[:, 0] + pivots[::-1, 1] - main)
    index = places(len(main), main).astype(main.dtype)
    twist = jnp.max(jnp.where(left_over == jnp.max(left_over, 0)[None], index, -1), 0)[None]

    def extend(entry: Array, ratio: Array) -> tuple[Array, Array]:
        return entry * ratio, entry * ratio

    outside = jnp.stack([index < twist, index[::-1] > twist], 1)
    ratios = jnp.where(outside, -before[::-1, ::-1] / pivots, 1)
    halves = lax.scan(extend, jnp.ones_like(ratios[0]), ratios, reverse=True)[1]
    vectors = halves[:, 0] * halves[::-1, 1]
    return vectors * lax.rsqrt(jnp.sum(vectors * vectors, 0))[None]
