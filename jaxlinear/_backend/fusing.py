"""Short sums and small products in forms that XLA fuses with their neighbours.

As plain `jax.numpy` each becomes a library call: on a CPU up to 40 times slower on these shapes,
and on a GPU a kernel of its own. A back end has them rewritten in the finished program, so that
the mathematics need not know.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .batching import is_symbolic
from .primitive import jaxpr_as_function

Reduction = Callable[[Array, tuple[int, ...]], Array]
# From a primitive's name, its arguments' types and its parameters to a function in its place.
Rewrite = Callable[[str, list[Any], dict[str, Any]], Callable[..., Array] | None]

SHORT = 32
TINY_PRODUCT = 256  # up to this many multiplications, a library call costs more than it does


def disguised_sum(x: Array, axes: tuple[int, ...]) -> Array:
    """A sum that XLA's CPU back end does not recognise, and so keeps from its library."""
    return lax.reduce(x, np.zeros((), x.dtype), _less_minus, axes)


def _less_minus(a: Array, b: Array) -> Array:
    return lax.sub(a, lax.neg(b))


def disguised_max(x: Array, axes: tuple[int, ...]) -> Array:
    return lax.reduce(x, np.full((), -np.inf, x.dtype), _larger, axes)


def _larger(a: Array, b: Array) -> Array:
    return lax.select(lax.gt(b, a) | lax.ne(b, b), b, a)


def unrolled(combine: Callable[[Array, Array], Array], x: Array, axes: tuple[int, ...]) -> Array:
    """A reduction as elementwise work on slices."""
    for axis in sorted(axes, reverse=True):
        x = reduce(combine, [lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis])])
    return x


def lined_up(dimensions: Any, left: Any, right: Any) -> tuple[tuple[Any, Any], tuple[int, ...]]:
    """The sides of a `lax.dot_general`, shaped to broadcast, and the axes to sum over."""
    summed, batch = dimensions
    free = [
        [axis for axis in range(side.ndim) if axis not in (*summed[i], *batch[i])]
        for i, side in enumerate((left, right))
    ]
    left, right = (
        side.transpose((*batch[i], *free[i], *summed[i])) for i, side in enumerate((left, right))
    )
    start = len(batch[0])
    middle = start + len(free[0])
    end = middle + len(free[1])
    left = left.reshape(*left.shape[:middle], *[1] * len(free[1]), *left.shape[middle:])
    right = right.reshape(*right.shape[:start], *[1] * len(free[0]), *right.shape[start:])
    return (left, right), tuple(range(end, left.ndim))


def product_by(total: Reduction, dimensions: Any, dtype: Any, left: Array, right: Array) -> Array:
    """`lax.dot_general` as the `total` of elementwise products."""
    sides, axes = lined_up(dimensions, left.astype(dtype), right.astype(dtype))
    return total(lax.mul(*sides), axes)


def product_sizes(left: Any, right: Any, dimensions: Any) -> tuple[float, ...]:
    """The number of terms in each sum, and of rows and of columns in each member's result."""
    summed, batch = dimensions
    free = (
        extent(side, [a for a in range(side.ndim) if a not in (*summed[i], *batch[i])])
        for i, side in enumerate((left, right))
    )
    return extent(left, summed[0]), *free


def extent(array: Any, axes: Any) -> float:
    sizes = [array.shape[axis] for axis in axes]
    return math.inf if is_symbolic(*sizes) else math.prod(sizes)


def rewritten(rewrite: Rewrite, function: Callable[..., Any], *arrays: Array) -> list[Array]:
    """The flat results of `function(*arrays)`. They have no derivative."""
    done: dict[int, Any] = {}

    def of_value(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(of_value, value))
        if not hasattr(value, "eqns"):
            return value
        if id(value) not in done:
            inner = getattr(value, "jaxpr", value)
            new = inner.replace(eqns=list(map(of_equation, inner.eqns)))
            done[id(value)] = new if inner is value else value.replace(jaxpr=new)
        return done[id(value)]

    def of_equation(equation: Any) -> Any:
        types = [variable.aval for variable in equation.invars]
        better = rewrite(equation.primitive.name, types, equation.params)
        if better is None:
            return equation.replace(params={k: of_value(v) for k, v in equation.params.items()})
        with equation.ctx.manager:
            (call,) = jax.make_jaxpr(jax.jit(better))(*types).eqns
        return equation.replace(primitive=call.primitive, params=call.params)

    return jaxpr_as_function(of_value(jax.make_jaxpr(jax.jit(function))(*arrays)))(*arrays)


@jax.custom_jvp
def short_sum(x: Array) -> Array:
    """Along the last axis. This and `dot` are for code outside a fit, which is not rewritten."""
    return disguised_sum(x, (x.ndim - 1,)) if x.shape[-1] <= SHORT else jnp.sum(x, -1)


@short_sum.defjvp
def _short_sum_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return short_sum(*primals), jnp.sum(*tangents, -1)


def dot(left: Array, right: Array) -> Array:
    """`left @ right` at full precision."""
    if left.ndim == right.ndim == 2 and 0 < left.size * right.shape[1] <= TINY_PRODUCT:
        return short_sum(left[:, None] * right.T[None])
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def fused_product(total: Reduction, params: dict[str, Any], types: list[Any]) -> Any:
    dtype = params["preferred_element_type"] or types[0].dtype
    if not jnp.issubdtype(dtype, jnp.floating):
        return None
    return partial(product_by, total, params["dimension_numbers"], dtype)
