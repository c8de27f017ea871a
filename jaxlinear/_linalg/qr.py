"""QR factorisations. Those of tall data keep only the triangle."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import batch_last, is_large, lapack, overwrite_columns, platform
from .._math.arithmetic import norm, places, reciprocal
from .._math.compensated import power_of_two

# Rounding grows with the length of a block. Bounding it keeps the rank's tolerance free of m.
LEAF_ROWS = 256
FEWEST_BLOCKS, MOST_BLOCKS = 4, 16  # of the columns of a large, wide matrix
SMALL = 400  # entries; a library call for each such matrix costs more than its arithmetic


def _column_units(matrix: Array) -> Array | float:
    """Powers of two that bring the columns near 1, for XLA's own QR, whose squares may overflow."""
    return 1.0 if platform().has_sure_solvers else power_of_two(jnp.max(jnp.abs(matrix), 0))


def householder(matrix: Array) -> tuple[Array, Array]:
    """The thin QR factorisation."""
    units = _column_units(matrix)
    q, r = lapack(jnp.linalg.qr)(matrix / units)
    return q, r * units


def _sorted_qr(matrix: Array) -> tuple[Array, Array, Array]:
    """Qᵀ and R for matrixᵀ = QR, and the columns' norms. The longest columns go first."""
    order = jnp.argsort(-(sizes := norm(matrix)))
    basis, square = householder(matrix.T[order])
    return basis[jnp.argsort(order)].T, square, sizes


def wide_qr(matrix: Array, pivots: Array) -> tuple[Callable[[Array], Array], Array, Array]:
    """`_sorted_qr` of the rows in the order of `pivots`, with Qᵀ as the function M ↦ M Qᵀ.

    A large matrix is factored in place, a block of columns at a time, and then the blocks'
    triangles are (TSQR). So only one copy of it is ever held.
    """
    m, d = matrix.shape
    # With this many, a block and the stack of triangles are equally small.
    count = min(math.isqrt(d // m), MOST_BLOCKS) if is_large(matrix) else 1
    if count < FEWEST_BLOCKS:
        basis, square, sizes = _sorted_qr(matrix[pivots])
        return lambda mixes: mixes @ basis, square, sizes

    def factor(blocks: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        basis, square, sizes = _sorted_qr(blocks[0][pivots])
        return (basis, sizes), square

    start = matrix, jnp.zeros(d, matrix.dtype)
    (bases, sizes), squares = overwrite_columns(factor, start, None, count)
    upper, square, _ = _sorted_qr(squares.reshape(count * m, m).T)

    def combine(mixes: Array) -> Array:
        own = jnp.pad(mixes @ upper, [(0, m - len(mixes)), (0, 0)]).reshape(m, count, m)
        found = overwrite_columns(
            lambda old, mix: (mix @ old, None), bases, own.swapaxes(0, 1), count
        )
        return found[0][: len(mixes)]

    return combine, square, sizes


def _upper(matrix: Array) -> Array:
    units = _column_units(matrix)
    return lapack(lambda matrix: jnp.linalg.qr(matrix, mode="r"))(matrix / units) * units


class QR(NamedTuple):
    """[X | y] compressed: ‖y − Xβ‖² = ‖qty − r β‖² + residual_norm², for each target."""

    r: Array  # (d, d)
    qty: Array  # (d, t)
    residual_norm: Array  # (t,)


def qr_reduce(X: Array, y: Array) -> QR:
    """The triangle of X, (m, d), and y, (m, t). Heavy rows should come first."""
    d, t = X.shape[1], y.shape[1]
    X, y = (jnp.pad(part, [(0, max(d - len(X), 0)), (0, 0)]) for part in (X, y))
    # Many targets need not be made orthogonal to each other. In a short matrix, which is a change
    # of penalty, mapped targets can share the factorisation.
    apart = t > d + 8 if len(X) > 4 * d else len(X) * (d + t) > SMALL
    if apart and t:
        basis, r = householder(X)
        qty = basis.T @ y
        return QR(r, qty, norm(y - basis @ qty))
    both = jnp.hstack([X, y])
    r = batch_last(_by_projections)(both) if both.size <= SMALL else _upper(both)
    return QR(r[:d, :d], r[:d, d:], norm(r[d:, d:]))


def add_rows(triangle: QR, X: Array, y: Array) -> QR:
    """Update the triangle with more rows."""
    found = qr_reduce(jnp.vstack([X, triangle.r]), jnp.vstack([y, triangle.qty]))
    return found._replace(residual_norm=jnp.hypot(found.residual_norm, triangle.residual_norm))


def tall_qr(X: Array, y: Array) -> QR:
    """`qr_reduce` for many rows, as a tree of short blocks (TSQR).

    Each level is one batched call.
    """
    leaf = max(LEAF_ROWS, 8 * X.shape[1])
    if len(X) <= 2 * leaf:
        return qr_reduce(X, y)
    count = -(-len(X) // leaf)

    def blocks(part: Array) -> Array:
        return jnp.pad(part, [(0, count * leaf - len(X)), (0, 0)]).reshape(
            count, leaf, part.shape[1]
        )

    return merge_stack(jax.vmap(qr_reduce)(blocks(X), blocks(y)))


def merge_stack(stack: QR) -> QR:
    count, d, t = stack.qty.shape
    if count == 1:
        return QR(*(part[0] for part in stack))
    merged = tall_qr(stack.r.reshape(count * d, d), stack.qty.reshape(count * d, t))
    return merged._replace(residual_norm=jnp.hypot(merged.residual_norm, norm(stack.residual_norm)))


def merge_triangles(first: QR, second: QR) -> QR:
    return add_rows(
        first._replace(residual_norm=jnp.hypot(first.residual_norm, second.residual_norm)),
        *second[:2],
    )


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
