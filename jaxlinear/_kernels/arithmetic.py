"""Products at full precision, and operations whose derivatives stay finite at zero."""

import operator
from functools import reduce
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

T = TypeVar("T")

TINY = 6  # a batched product of matrices this small takes a slow path on the CPU
SHORT = 32
UNROLLED = 20
# For indices known to be good: each check would be one more kernel to compile.
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def dot(left: Array, right: Array) -> Array:
    """`left @ right`. The default precision is TF32 on recent GPUs and bfloat16 on TPUs."""
    if left.ndim == right.ndim == 2 and len(right) > 0 and max(*left.shape, *right.shape) <= TINY:
        return reduce(operator.add, (left[:, k, None] * right[None, k] for k in range(len(right))))
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def column_products(left: Array, right: Array) -> Array:
    """`left.T @ right`. For few columns its transpose is elementwise, and needs no temporary."""
    if not 0 < left.shape[1] <= UNROLLED:
        return einsum("mi,mj->ij", left, right)
    return jnp.stack([jnp.sum(left[:, k, None] * right, 0) for k in range(left.shape[1])])


def short_sum(x: Array, axis: int) -> Array:
    """A sum of a few terms that fuses with its neighbours, for code that is not differentiated.

    XLA's CPU back end gives any plain sum to a library that is up to 40 times slower on these
    shapes. It does not recognise this one.
    """
    if x.shape[axis] == 1:
        return jnp.squeeze(x, axis)
    if x.shape[axis] > SHORT:
        return jnp.sum(x, axis)
    return lax.reduce(x, np.zeros((), x.dtype), lambda a, b: a - (-b), (axis % x.ndim,))


def einsum(subscripts: str, *operands: Array) -> Array:
    return jnp.einsum(subscripts, *operands, precision=lax.Precision.HIGHEST)


def short_max(x: Array, axis: int) -> Array:
    """Likewise for the largest of a few numbers. It skips NaN."""
    lowest = np.full((), -np.inf, x.dtype)
    return lax.reduce(x, lowest, lambda a, b: lax.select(b > a, b, a), (axis,))


def diagonal(matrix: Array) -> Array:
    """Of the leading square of (n, d, ...), n ≥ d. A strided slice, where `jnp`'s is a gather."""
    n, d, *rest = matrix.shape
    return lax.slice_in_dim(matrix.reshape(n * d, *rest), 0, d * d, d + 1)


def places(size: int, like: Array) -> Array:
    """0 to size − 1 along the first of as many axes as `like` has."""
    return jnp.arange(size, dtype=jnp.int32).reshape(size, *[1] * (like.ndim - 1))


def epsilon(array: Array) -> float:
    return float(jnp.finfo(array.dtype).eps)


def reciprocal(x: Array) -> Array:
    """1/x, and 0 at 0."""
    return lax.select(x == 0, jnp.zeros_like(x), _inverse(jnp.where(x == 0, 1, x)))


@jax.custom_jvp
def _inverse(x: Array) -> Array:
    return 1 / x


@_inverse.defjvp
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # JAX's own rule forms x⁻², which leaves float32's range long before the derivative does.
    inverse = _inverse(*primals)
    return inverse, -(tangents[0] * inverse) * inverse


def root(x: Array) -> Array:
    """√x, and 0 where x ≤ 0."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def length(x: Array, axis: int = 0) -> Array:
    """Euclidean norms along an axis, with no overflow or underflow in the squares."""
    peak = lax.stop_gradient(jnp.max(jnp.abs(x), axis, keepdims=True, initial=0))
    return jnp.squeeze(peak, axis) * root(jnp.sum((x * reciprocal(peak)) ** 2, axis))


def finite_or_zero(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x, 0)


def choose(condition: Array, if_true: T, if_false: T) -> T:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def add(left: T, right: T) -> T:
    return jax.tree.map(jnp.add, left, right)


def varying_like(tree: T, *sources: Any) -> T:
    """`tree`, typed as varying over every `shard_map` axis that any source varies over.

    Loop carries and the branches of a `cond` must agree in this. It compiles to nothing.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tree
    never = jnp.array(False)
    for leaf in jax.tree.leaves(sources):
        never |= jnp.zeros_like(leaf, bool, shape=())
    # Not `jnp.where`, which hands an empty array back untouched.
    return jax.tree.map(lambda leaf: lax.select(never, leaf, leaf), tree)
