"""Small sums and products that fuse, and operations whose derivatives stay finite at zero."""

from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

T = TypeVar("T")

SHORT = 32
TINY_PRODUCT = (
    256  # up to this many multiplications, a batched library call costs more than it does
)
# For indices known to be good: each check would be one more kernel to compile.
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def where(condition: Any, if_true: Any, if_false: Any) -> Array:
    """`jnp.where` for one dtype. That one is a nested `jit`, which slows every first call."""
    dtype: Any = jnp.result_type(if_true, if_false)
    parts = [
        part if isinstance(part, Array) else np.asarray(part, kind)
        for part, kind in [(condition, bool), (if_true, dtype), (if_false, dtype)]
    ]
    shape = np.broadcast_shapes(*(part.shape for part in parts))
    axes = range(len(shape))
    test, *values = (
        part
        if part.shape == shape
        else lax.broadcast_in_dim(part, shape, axes[len(shape) - part.ndim :])
        for part in parts
    )
    return lax.select(test, *(lax.convert_element_type(value, dtype) for value in values))


def choose(condition: Array, if_true: T, if_false: T) -> T:
    """`where` over two pytrees."""
    return jax.tree.map(partial(where, condition), if_true, if_false)


def cleared(keep: Array, tree: T) -> T:
    """`tree`, or zeros in its place."""
    return jax.tree.map(lambda leaf: where(keep, leaf, np.zeros((), leaf.dtype)), tree)


def nan_unless(known: Array, value: Array) -> Array:
    """It makes no NaN where all is known, as `jax_debug_nans` wants, and none in a gradient."""
    return where(known, value, 0 / lax.convert_element_type(known, value.dtype))


def dot(left: Array, right: Array) -> Array:
    """`left @ right`, at full precision also outside `widened`. Two matrices may have lanes."""
    tiny = left.ndim == right.ndim == 2 and 0 < left.size * right.shape[1] <= TINY_PRODUCT
    if tiny or left.ndim == right.ndim > 2:
        return short_sum(lax.expand_dims(left, [2]) * lax.expand_dims(right, [0]), 1)
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def held(x: Array) -> Array:
    """x, computed once.

    XLA copies cheap arithmetic into each kernel that reads its result, which slows both compiling
    and running, and jax 0.10 drops barriers too early to stop it. A division is never copied.
    """
    return lax.div(x, lax.select(lax.eq(x, x), lax.full_like(x, 1), lax.full_like(x, 2)))


def flip(matrix: Array) -> Array:
    """The transpose, which leaves any lanes where they are."""
    return lax.transpose(matrix, (1, 0, *range(2, matrix.ndim)))


@partial(jax.custom_jvp, nondiff_argnums=[1])
def short_sum(x: Array, axis: int = 0) -> Array:
    """A sum of a few terms that fuses with its neighbours.

    XLA's CPU back end gives any plain sum to a library that is up to 40 times slower on these
    shapes. It does not recognise this one.
    """
    if x.shape[axis] == 1:
        return lax.squeeze(x, [axis])
    if x.shape[axis] > SHORT:
        return lax.reduce_sum(x, [axis])
    return lax.reduce(x, np.zeros((), x.dtype), _disguised_add, (axis,))


def _disguised_add(a: Array, b: Array) -> Array:
    return lax.sub(a, lax.neg(b))


@short_sum.defjvp
def _short_sum_jvp(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return short_sum(*primals, axis), lax.reduce_sum(*tangents, [axis])


def _larger(a: Array, b: Array) -> Array:
    return lax.select(lax.gt(b, a), b, a)


def short_max(x: Array, axis: int = 0) -> Array:
    """Likewise for the largest of a few numbers. It skips NaN, and has no derivative."""
    return lax.reduce(lax.stop_gradient(x), np.full((), -np.inf, x.dtype), _larger, (axis,))


def diagonal(matrix: Array) -> Array:
    """Of the leading square of (n, d, ...), n ≥ d. A strided slice, where `jnp`'s is a gather."""
    n, d, *rest = matrix.shape
    return lax.slice_in_dim(matrix.reshape(n * d, *rest), 0, d * d, d + 1)


def as_diagonal(entries: Array) -> Array:
    index = places(len(entries), entries)
    return where(index[:, None] == index, entries, 0)


def places(size: int, like: Array) -> Any:
    """0 to size − 1 along the first of as many axes as `like` has."""
    return np.arange(size, dtype=np.int32).reshape(size, *[1] * (like.ndim - 1))


def is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def epsilon(array: Any) -> float:
    return float(jnp.finfo(array.dtype).eps)


def ratio(top: Array, bottom: Array) -> Array:
    """For a `top` that is zero where `bottom` is. Like `held`, it is computed once."""
    return top / where(bottom == 0, 1, bottom)


def reciprocal(x: Array) -> Array:
    """1/x, and 0 at 0."""
    zero = x == 0
    return where(zero, 0, _inverse(where(zero, 1, x)))


@jax.custom_jvp
def _inverse(x: Array) -> Array:
    return 1 / x


@_inverse.defjvp
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # JAX's own rule forms x⁻², which leaves the range of floats long before the derivative does.
    inverse = _inverse(*primals)
    return inverse, -(tangents[0] * inverse) * inverse


def root(x: Array) -> Array:
    """√x, and 0 where x ≤ 0."""
    empty = x <= 0
    return where(empty, 0, lax.sqrt(where(empty, 1, x)))


def length(x: Array, axis: int = 0) -> Array:
    """Euclidean norms along an axis, with no overflow or underflow in the squares."""
    peak = lax.stop_gradient(jnp.max(jnp.abs(x), axis, keepdims=True, initial=0))
    return jnp.squeeze(peak, axis) * root(jnp.sum((x * reciprocal(peak)) ** 2, axis))


def finite_or_zero(x: Array) -> Array:
    return where(lax.is_finite(x), x, 0)


def add(left: T, right: T) -> T:
    return jax.tree.map(lax.add, left, right)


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
