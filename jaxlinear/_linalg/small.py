"""Algebra on small arrays, as elementwise work. In a batch, library calls are far slower."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._backend import is_symbolic
from .._math.arithmetic import is_float

SHORT = 32  # terms of a sum
FEW_ROWS = FEW_COLUMNS = 4
LONG_VECTOR = 1024
TINY_PRODUCT = 256  # multiplications


def _reduce(x: Array, axis: int, start: float, combine: Callable[[Array, Array], Array]) -> Array:
    return lax.reduce(x, np.array(start, x.dtype), combine, [axis % x.ndim])


def _is_short(x: Array, axis: int) -> bool:
    return is_float(x) and not is_symbolic(x.shape[axis]) and 0 < x.shape[axis] <= SHORT


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _short_sum(x: Array, axis: int) -> Array:
    # a − (−b) is a + b, in a form that XLA does not recognise as a sum and so leaves to fuse.
    return _reduce(x, axis, 0, lambda a, b: lax.sub(a, lax.neg(b)))


_short_sum.defjvp(lambda axis, x, dx: (_short_sum(*x, axis), jnp.sum(dx[0], axis)))


def short_sum(x: Array, axis: int = -1) -> Array:
    """`jnp.sum`, spelt so that XLA does not hand a short one to a library, where nothing fuses."""
    return _short_sum(x, axis) if _is_short(x, axis) else jnp.sum(x, axis)


def short_max(x: Array, axis: int = -1) -> Array:
    """`jnp.max` of values that are at least 0, spelt like `short_sum`. It has no derivative."""
    x = lax.stop_gradient(x)
    if not _is_short(x, axis):
        return jnp.max(x, axis, initial=0)
    return _reduce(x, axis, 0, lambda a, b: lax.select(lax.gt(b, a) | lax.ne(b, b), b, a))


def for_each_vector(function: Callable[[Array], Any], vectors: Array) -> Any:
    """`vmap`, but long vectors go one by one, since XLA copies all that it reduces at once."""
    if vectors.shape[1] > LONG_VECTOR:
        return lax.map(function, vectors)
    return jax.vmap(function)(vectors)


def computed_once(x: Array) -> Array:
    """Return x, divided by 1 so that XLA computes it once.

    XLA copies cheap arithmetic into each kernel that reads its result, but never a division.
    """
    return lax.div(x, lax.select(lax.eq(x, x), lax.full_like(x, 1), lax.full_like(x, 2)))


@partial(jax.jit, inline=True)
def dot(left: Array, right: Array) -> Array:
    """`left @ right` at full precision."""
    if left.ndim == 1 and right.ndim == 2:
        return dot(left[None], right)[0]
    if left.ndim == right.ndim == 2 and 0 < left.size * right.shape[1] <= TINY_PRODUCT:
        return short_sum(left[:, None] * right.T[None])
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def outer_sum(left: Array, right: Array) -> Array:
    """leftᵀ right. A few rows give an elementwise sum, which fuses with what reads it."""
    if not 0 < len(left) <= FEW_ROWS:
        return left.T @ right
    return reduce(lax.add, (a[:, None] * b for a, b in zip(left, right, strict=True)))


def in_type_of_left(left: Array, right: Array) -> Array:
    """left @ right, formed in the type of `left` and returned in that of `right`."""
    return (left @ right.astype(left.dtype)).astype(right.dtype)


def rows_times(rows: Array, columns: Array) -> Array:
    """rows @ columns. For a few columns it is elementwise, and fuses with what makes the rows."""
    if not 0 < columns.shape[1] <= FEW_COLUMNS:
        return rows @ columns
    return jnp.stack([short_sum(rows * column) for column in columns.T], 1)


def transposed_times(rows: Array, columns: Array) -> Array:
    """rowsᵀ @ columns. For a few columns it and its transpose are elementwise."""
    if not 0 < columns.shape[1] <= FEW_COLUMNS:
        return rows.T @ columns
    return jnp.stack([jnp.sum(column[:, None] * rows, 0) for column in columns.T], 1)


def matvec(matrix: Array, vector: Array, axis: int) -> Array:
    """matrix @ vector if `axis` is 1, and vector @ matrix if it is 0. Batch axes come last."""
    if matrix.ndim == 2 and len(matrix) > SHORT:
        return matrix @ vector if axis else vector @ matrix
    return short_sum(matrix * lax.expand_dims(vector, [1 - axis]), axis)


@jax.custom_jvp
def small_inverse(matrix: Array) -> Array:
    """The inverse of a small positive definite matrix."""
    places = jnp.arange(len(matrix))

    def exchange(k: Array, work: Array) -> Array:  # Gauss-Jordan elimination, in place
        here = places == k
        row = jnp.where(here, 1, work[k]) / work[k, k]
        others = jnp.where(here[None], 0, work) - work[:, k, None] * row[None]
        return jnp.where(here[:, None], row[None], others)

    return lax.fori_loop(0, len(matrix), exchange, matrix)


@small_inverse.defjvp
def _small_inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = small_inverse(*primals)
    return inverse, -jnp.linalg.multi_dot([inverse, *tangents, inverse], precision="highest")
