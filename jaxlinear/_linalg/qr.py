"""QR factorisations that keep only the triangle."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import batch_last, lapack
from .._math.arithmetic import length, places, reciprocal

# Rounding grows with the length of a block. Bounding it keeps the rank's tolerance free of m.
LEAF_ROWS = 256
SMALL = 400  # entries; a library call for each such matrix costs more than its arithmetic


def householder(matrix: Array) -> tuple[Array, Array]:
    """The thin QR factorisation."""
    q, r = lapack(jnp.linalg.qr)(matrix)
    return q, r


def _upper(matrix: Array) -> Array:
    return lapack(lambda matrix: jnp.linalg.qr(matrix, mode="r"))(matrix)


class Triangle(NamedTuple):
    """[X | y] compressed: ‖y − Xβ‖² = ‖top − upper β‖² + rest², for each target."""

    upper: Array  # (d, d)
    top: Array  # (d, t)
    rest: Array  # (t,)


def compress(X: Array, y: Array) -> Triangle:
    """The triangle of X, (m, d), and y, (m, t). Heavy rows should come first."""
    d, t = X.shape[1], y.shape[1]
    X, y = (jnp.pad(part, [(0, max(d - len(X), 0)), (0, 0)]) for part in (X, y))
    # Many targets need not be made orthogonal to each other. In a short matrix, which is a change
    # of penalty, mapped targets can share the factorisation.
    apart = t > d + 8 if len(X) > 4 * d else len(X) * (d + t) > SMALL
    if apart and t:
        basis, upper = householder(X)
        top = basis.T @ y
        return Triangle(upper, top, length(y - basis @ top))
    both = jnp.hstack([X, y])
    upper = batch_last(_by_projections)(both) if both.size <= SMALL else _upper(both)
    return Triangle(upper[:d, :d], upper[:d, d:], length(upper[d:, d:]))


def add_rows(triangle: Triangle, X: Array, y: Array) -> Triangle:
    """The triangle of these rows on top of its own."""
    found = compress(jnp.vstack([X, triangle.upper]), jnp.vstack([y, triangle.top]))
    return found._replace(rest=jnp.hypot(found.rest, triangle.rest))


def compress_tall(X: Array, y: Array) -> Triangle:
    """The same by a tree of short blocks, each level of which is one batched call."""
    leaf = max(LEAF_ROWS, 8 * X.shape[1])
    if len(X) <= 2 * leaf:
        return compress(X, y)
    count = -(-len(X) // leaf)

    def blocks(part: Array) -> Array:
        return jnp.pad(part, [(0, count * leaf - len(X)), (0, 0)]).reshape(
            count, leaf, part.shape[1]
        )

    return merge_stack(jax.vmap(compress)(blocks(X), blocks(y)))


def merge_stack(stack: Triangle) -> Triangle:
    count, d, t = stack.top.shape
    if count == 1:
        return Triangle(*(part[0] for part in stack))
    merged = compress_tall(stack.upper.reshape(count * d, d), stack.top.reshape(count * d, t))
    return merged._replace(rest=jnp.hypot(merged.rest, length(stack.rest)))


def merge_triangles(first: Triangle, second: Triangle) -> Triangle:
    return add_rows(first._replace(rest=jnp.hypot(first.rest, second.rest)), *second[:2])


def _by_projections(matrix: Array) -> Array:
    """Modified Gram-Schmidt, whose triangle is as accurate as Householder's. Batches may trail."""
    peak = jnp.max(jnp.abs(matrix), 0)[None]
    index = places(matrix.shape[1], matrix[0])

    def step(work: Array, k: Array) -> tuple[Array, Array]:
        column = lax.dynamic_index_in_dim(work, k, 1, allow_negative_indices=False)
        column *= reciprocal(lax.sqrt(jnp.sum(column * column, 0)))[None]
        row = jnp.where(index >= k, jnp.sum(column * work, 0), 0)
        return work - column * row[None], row

    return lax.scan(step, matrix * reciprocal(peak), lax.iota(jnp.int32, len(index)))[1] * peak
