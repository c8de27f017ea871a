"""Operations that stay finite, with their derivatives, at zero and at the ends of the range."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

T = TypeVar("T")

LARGEST_LITERAL = 64  # rows of a square constant that is written into the program
# For indices known to be good: each check would be one more kernel to compile.
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def epsilon(array: Any) -> float:
    return float(jnp.finfo(array.dtype).eps)


def promote(tree: T) -> T:
    """`tree` with its floats in the working type, which inside a fit is JAX's default float."""
    return jax.tree.map(lambda leaf: leaf.astype(float) if is_float(leaf) else leaf, tree)


def is_working_type(array: Any) -> bool:
    return bool(array.dtype == jax.dtypes.canonicalize_dtype(float))


def in_range(squares: Array, dtype: Any = None) -> Array:
    """Whether squares of this size have neither overflowed nor lost digits to underflow."""
    limits = jnp.finfo(squares.dtype if dtype is None else dtype)
    return (squares > float(limits.tiny) * 1e4) & (squares < float(limits.max))


def tree_where(condition: Array, if_true: T, if_false: T) -> T:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def zero_unless(keep: Array, tree: T) -> T:
    """`tree`, or zeros in its place."""
    return jax.tree.map(lambda leaf: jnp.where(keep, leaf, np.zeros((), leaf.dtype)), tree)


def nan_unless(known: Array, value: Array) -> Array:
    """`value` where it is `known`, and NaN elsewhere.

    If all is known it computes no NaN, as `jax_debug_nans` needs. It never puts one into a
    gradient.
    """
    return jnp.where(known, value, 0 / lax.convert_element_type(known, value.dtype))


def finite_or_zero(x: Array) -> Array:
    return jnp.where(lax.is_finite(x), x, 0)


def diagonal(matrix: Array) -> Array:
    """The diagonal of the leading d × d square of an array of (n, d, ...), where n ≥ d.

    It is a strided slice, which is cheaper than the gather of `jnp.diagonal`.
    """
    n, d, *rest = matrix.shape
    return lax.slice_in_dim(matrix.reshape(n * d, *rest), 0, d * d, d + 1)


def places(size: int, like: Array) -> Any:
    """The indices 0 to size − 1, shaped to broadcast along the first axis of `like`."""
    return np.arange(size, dtype=np.int32).reshape(size, *[1] * (like.ndim - 1))


def _diagonal_mask(size: int) -> Any:
    # XLA hoists a computed mask out of a loop twice, for a fit and for its derivative. It then no
    # longer sees that the two do the same work. A literal avoids that.
    return (np if size <= LARGEST_LITERAL else jnp).eye(size, dtype=bool)


def as_diagonal(entries: Array) -> Array:
    return zero_unless(_diagonal_mask(len(entries)), entries[None])


def plus_on_diagonal(matrix: Array, amount: Array) -> Array:
    return jnp.where(_diagonal_mask(len(matrix)), matrix + amount, matrix)


def ratio(top: Array, bottom: Array) -> Array:
    """top / bottom, taking 0/0 as 0. `top` must be zero wherever `bottom` is."""
    return top / jnp.where(bottom == 0, 1, bottom)


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """1/x, and 0 at 0."""
    return (x != 0).astype(x.dtype) / jnp.where(x == 0, 1, x)


@reciprocal.defjvp
def _reciprocal_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # JAX's own rule forms x⁻², which leaves the range of floats long before the derivative does.
    inverse = reciprocal(*primals)
    return inverse, -(zero_unless(inverse != 0, tangents[0]) * inverse) * inverse


def safe_sqrt(x: Array) -> Array:
    """√x, and 0 where x ≤ 0."""
    empty = x <= 0
    return jnp.where(empty, 0, lax.sqrt(jnp.where(empty, 1, x)))


def norm(x: Array, axis: int = 0) -> Array:
    """Euclidean norms along an axis, with no overflow or underflow in the squares."""
    peak = jnp.max(jnp.abs(lax.stop_gradient(x)), axis, keepdims=True, initial=0)
    return jnp.squeeze(peak, axis) * safe_sqrt(jnp.sum((x * reciprocal(peak)) ** 2, axis))


def normal_noise(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """It is drawn in float32, since a TPU may refuse to make float64 out of random bits."""
    return jax.random.normal(key, shape, np.float32).astype(dtype)
