"""Householder QR of a tall matrix that is read a block at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .arithmetic import dot, length, varying_like

# Rounding grows with the length of a block and with the number of blocks folded into one
# triangle. Both are bounded, so that the rank tolerance need not grow with the row count.
LEAF_ROWS = 256
CHAIN_LENGTH = 16


class Triangle(NamedTuple):
    """[X | y] compressed: ‖y − Xβ‖² = ‖top[:, d:] − top[:, :d] β‖² + rest², for each target."""

    top: Array
    rest: Array


def compress(matrix: Array, n_features: int) -> Triangle:
    """The triangle of [X | y], where X is the first `n_features` columns and is not wide."""
    if matrix.shape[1] <= 2 * n_features + 8:
        upper = jnp.linalg.qr(matrix, mode="r")
        return Triangle(upper[:n_features], length(upper[n_features:, n_features:]))
    # Many targets: they need not be made orthogonal to each other.
    basis, upper = jnp.linalg.qr(matrix[:, :n_features])
    targets = matrix[:, n_features:]
    inside = dot(basis.T, targets)
    return Triangle(jnp.hstack([upper, inside]), length(targets - dot(basis, inside)))


def merge(first: Triangle, second: Triangle) -> Triangle:
    top, rest = compress(jnp.vstack([first.top, second.top]), len(first.top))
    return Triangle(top, jnp.hypot(rest, jnp.hypot(first.rest, second.rest)))


def leaf_rows(count: int, n_features: int) -> int:
    return min(count, max(LEAF_ROWS, 4 * n_features))


def compress_blocks(
    read: Callable[[Array], Array], n_blocks: Array | int, most_blocks: int, n_features: int
) -> Triangle:
    """The triangle of the blocks `read(0)` to `read(n_blocks − 1)`, stacked."""
    block = jax.eval_shape(read, jnp.int32(0))
    width, chains = (
        block.shape[1],
        -(-most_blocks // max(CHAIN_LENGTH, math.isqrt(most_blocks) // 2)),
    )

    def leaf(step: Array) -> Triangle:
        return compress(
            jnp.pad(read(step), [(0, max(n_features - block.shape[0], 0)), (0, 0)]), n_features
        )

    if most_blocks == 1:
        return leaf(jnp.int32(0))

    # A block is factored by itself first: beside a large triangle its rows would be rounded away.
    def fold(step: Array, stack: Triangle) -> Triangle:
        merged = merge(jax.tree.map(lambda part: part[step % chains], stack), leaf(step))
        return jax.tree.map(lambda part, new: part.at[step % chains].set(new), stack, merged)

    empty = Triangle(
        jnp.zeros((chains, n_features, width), block.dtype),
        jnp.zeros((chains, width - n_features), block.dtype),
    )
    stack = lax.fori_loop(
        jnp.int32(0), jnp.int32(n_blocks), fold, varying_like(empty, read(jnp.int32(0)))
    )
    if chains == 1:
        return Triangle(stack.top[0], stack.rest[0])
    top, rest = compress(stack.top.reshape(-1, width), n_features)
    return Triangle(top, jnp.hypot(rest, length(stack.rest)))
