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


# XLA's CPU back end does not recognise these, and so keeps them from its library.
DISGUISED: dict[str, Callable[[Array, Array], Array]] = {
    "reduce_sum": lambda a, b: lax.sub(a, lax.neg(b)),
    "reduce_max": lambda a, b: lax.select(lax.gt(b, a) | lax.ne(b, b), b, a),
}


def disguised(name: str, x: Array, axes: tuple[int, ...]) -> Array:
    return lax.reduce(
        x, np.array(-np.inf if name == "reduce_max" else 0, x.dtype), DISGUISED[name], axes
    )


def held(x: Array) -> Array:
    """x, computed once.

    On a CPU, XLA copies cheap arithmetic into each kernel that reads its result, which slows both
    compiling and running, and jax 0.10 drops barriers too early to stop it. A division is never
    copied.
    """
    return lax.div(x, lax.select(lax.eq(x, x), lax.full_like(x, 1), lax.full_like(x, 2)))


def unrolled_sum(x: Array, axes: tuple[int, ...]) -> Array:
    """A sum as elementwise work on slices."""
    for axis in sorted(axes, reverse=True):
        x = reduce(lax.add, [lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis])])
    return x


def lined_up(
    dimensions: Any, left: Any, right: Any, lanes: int = 0
) -> tuple[tuple[Any, Any], tuple[int, ...]]:
    """The sides of a `lax.dot_general`, shaped to broadcast, and the axes to sum over.

    The last axis of each side stays last if it holds `lanes`.
    """
    (summed, batch), sides, free = dimensions, [], []
    for i, side in enumerate((left, right)):
        own = side.ndim - lanes
        free.append([axis for axis in range(own) if axis not in (*summed[i], *batch[i])])
        sides.append(side.transpose((*batch[i], *free[i], *summed[i], *range(own, side.ndim))))
    (left, right), start = sides, len(batch[0])
    middle = start + len(free[0])
    left = left.reshape(*left.shape[:middle], *[1] * len(free[1]), *left.shape[middle:])
    right = right.reshape(*right.shape[:start], *[1] * len(free[0]), *right.shape[start:])
    return (left, right), tuple(range(middle + len(free[1]), left.ndim - lanes))


def product_by(total: Reduction, dimensions: Any, dtype: Any, left: Array, right: Array) -> Array:
    """`lax.dot_general` as the `total` of elementwise products."""
    sides, axes = lined_up(dimensions, left.astype(dtype), right.astype(dtype))
    return total(lax.mul(*sides), axes)


def product_in_lanes(dimensions: Any, dtype: Any, left: Array, right: Array) -> Array:
    """Likewise, computed with the batch as the last axis."""
    sides, axes = lined_up(dimensions, left.astype(dtype), right.astype(dtype))
    batch = range(len(dimensions[1][0]))
    last = [axis - len(batch) for axis in batch]
    terms = lax.mul(*(jnp.moveaxis(side, batch, last) for side in sides))
    return jnp.moveaxis(
        disguised("reduce_sum", terms, tuple(axis - len(batch) for axis in axes)), last, batch
    )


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
    return disguised("reduce_sum", x, (x.ndim - 1,)) if x.shape[-1] <= SHORT else jnp.sum(x, -1)


@short_sum.defjvp
def _short_sum_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return short_sum(*primals), jnp.sum(*tangents, -1)


@partial(jax.jit, inline=True)
def dot(left: Array, right: Array) -> Array:
    """`left @ right` at full precision."""
    if left.ndim == right.ndim == 2 and 0 < left.size * right.shape[1] <= TINY_PRODUCT:
        return short_sum(left[:, None] * right.T[None])
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)
