"""Small arrays taken apart into single numbers.

Mapped over a batch, algebra on single numbers is all elementwise. A GPU then does it in the
registers of a few kernels, where small arrays would pass through memory at every step.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .batching import is_symbolic
from .fusing import lined_up
from .primitive import bind_again, jaxpr_as_function, scan_layout
from .walking import ELEMENTWISE, walk

SHORT_AXIS = 10

COMBINED_BY = {
    "reduce_sum": lax.add_p,
    "reduce_max": lax.max_p,
    "reduce_min": lax.min_p,
    "reduce_or": lax.or_p,
    "reduce_and": lax.and_p,
}


def _broadcast(x: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, added), shape)


def _slice(x: np.ndarray, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    index: Any = *map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...
    return x[index]


MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(
        dimensions or range(x.ndim)
    ).reshape(new_sizes),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "stop_gradient": lambda x: x,
    "transpose": lambda x, permutation: x.transpose(permutation),
}


class _Numbers:
    """The single numbers of one program. A small array is an array of indices into them."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._taken: dict[int, tuple[Array, range]] = {}
        self._known: dict[Any, int] = {}

    def _once(self, key: Any, make: Callable[[], Any]) -> int:
        if key not in self._known:
            self.values.append(make())
            self._known[key] = len(self.values) - 1
        return self._known[key]

    def apart(self, value: Any) -> np.ndarray:
        if isinstance(value, _Apart):
            return value.indices
        if isinstance(value, jax.core.Tracer):
            if id(value) not in self._taken:
                first = len(self.values)
                self.values += list(value.ravel()) if value.ndim else [value]
                self._taken[id(value)] = value, range(first, len(self.values))
            found = list(self._taken[id(value)][1])
        else:
            found = [
                self._once((x.dtype, x.tobytes()), partial(x.dtype.type, x))
                for x in np.ravel(value)
            ]
        return np.array(found, int).reshape(np.shape(value))

    def whole(self, value: Any, kind: Any) -> Any:
        if not isinstance(value, _Apart):
            return value
        entries = [self.values[i] for i in value.indices.flat]
        return (
            jnp.stack(entries).reshape(kind.shape) if entries else jnp.zeros(kind.shape, kind.dtype)
        )

    def apply(self, primitive: Any, params: dict[str, Any], *indices: int) -> int:
        name, values = primitive.name, [self.values[i] for i in indices]
        zeros = [isinstance(value, np.generic) and value == 0 for value in values]
        # The zeros of a triangle cost nothing. So a NaN times a constant zero is zero here.
        if name == "mul" and any(zeros):
            return indices[zeros.index(True)]
        if name == "add" and any(zeros):
            return indices[1 - zeros.index(True)]
        if name == "select_n" and (isinstance(values[0], np.generic) or indices[1] == indices[-1]):
            return indices[1 + int(values[0])] if indices[1] != indices[-1] else indices[1]
        key = name, repr(params), *(sorted(indices) if name in ("add", "mul") else indices)
        return self._once(key, lambda: primitive.bind(*values, **params))

    def total(self, combine: Any, terms: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        kept = [axis for axis in range(terms.ndim) if axis not in axes]
        shape = [terms.shape[axis] for axis in kept]
        rows = terms.transpose(*kept, *axes).reshape(int(np.prod(shape)), -1)
        return np.reshape([reduce(partial(self.apply, combine, {}), row) for row in rows], shape)


class _Apart:
    def __init__(self, indices: Any) -> None:
        self.indices = np.asarray(indices, int)


def _is_small(variable: Any) -> bool:
    shape = variable.aval.shape
    return (
        not is_symbolic(*shape)
        and max(shape, default=0) <= SHORT_AXIS
        and variable.aval.size <= SHORT_AXIS**2
    )


def _of_entries(numbers: _Numbers, equation: Any, values: list[Any]) -> Any:
    """The indices of the result, or None if the equation cannot be taken apart."""
    name, params, result = equation.primitive.name, equation.params, equation.outvars[0]
    small = all(map(_is_small, (*equation.invars, *equation.outvars)))
    taken_apart = all(isinstance(value, _Apart) for value in values) and name != "broadcast_in_dim"
    if name in MOVES and (small or taken_apart):
        return MOVES[name](*map(numbers.apart, values), **params)
    if not small:
        return None
    if name == "convert_element_type" and not isinstance(values[0], _Apart | jax.core.Tracer):
        return numbers.apart(np.asarray(values[0], params["new_dtype"]))
    if name in ELEMENTWISE:
        each = np.vectorize(partial(numbers.apply, equation.primitive, params), [int])
        return each(*map(numbers.apart, values))
    if not all(v.aval.size and v.aval.dtype == result.aval.dtype for v in equation.invars[:1]):
        return None
    if name in COMBINED_BY:
        return numbers.total(COMBINED_BY[name], numbers.apart(values[0]), params["axes"])
    if name == "dot_general" and result.aval.size:
        times = np.vectorize(partial(numbers.apply, lax.mul_p, {"out_dtype": None}), [int])
        left, right = map(numbers.apart, values)
        terms, axes = lined_up(params["dimension_numbers"], left, right)
        return numbers.total(lax.add_p, times(*terms), axes)
    return None


def _step(numbers: _Numbers, equation: Any, values: list[Any]) -> list[Any]:
    if (found := _of_entries(numbers, equation, values)) is not None:
        return [_Apart(found)]
    arrays = list(map(numbers.whole, values, (variable.aval for variable in equation.invars)))
    if equation.primitive.name == "scan" and all(
        map(_is_small, equation.params["jaxpr"].jaxpr.invars)
    ):
        return _scan(equation, arrays)
    return bind_again(equation, *arrays)


def _scan(equation: Any, arrays: list[Any]) -> list[Any]:
    """With its body taken apart too. It carries single numbers, and stores floats in one row."""
    params, (fixed, carried) = equation.params, scan_layout(equation)
    kinds = [variable.aval for variable in params["jaxpr"].jaxpr.outvars]
    floats = [i for i in range(carried, len(kinds)) if kinds[i].dtype == np.float64]

    def whole(numbers: list[list[Array]]) -> list[Array]:
        pairs = zip(numbers, kinds, strict=False)
        return [jnp.array(own, kind.dtype).reshape(kind.shape) for own, kind in pairs]

    def body(shared: list[Array], carry: list[list[Array]], row: list[Array]) -> Any:
        found = jaxpr_as_function(params["jaxpr"])(*shared, *whole(carry), *row)
        others = {i: found[i] for i in range(carried, len(kinds)) if i not in floats}
        packed = [number for i in floats for number in found[i].ravel()]
        return [list(array.ravel()) for array in found[:carried]], (packed, others)

    def step(carry: Any, row: Any) -> Any:
        leaves, structure = jax.tree.flatten((arrays[:fixed], carry, row))
        carry, (packed, others) = by_entries(
            lambda *leaves: body(*jax.tree.unflatten(structure, leaves)), *leaves
        )
        return carry, (jnp.array(packed, np.float64), others)

    start = [list(jnp.ravel(array)) for array in arrays[fixed : fixed + carried]]
    last, (packed, rows) = lax.scan(
        step, start, arrays[fixed + carried :], params["length"], params["reverse"]
    )
    parts = jnp.split(packed, np.cumsum([kinds[i].size for i in floats]), 1)
    rows |= {
        i: part.reshape(len(part), *kinds[i].shape) for i, part in zip(floats, parts, strict=False)
    }
    return whole(last) + [rows[i] for i in sorted(rows)]


def by_entries(function: Callable[..., Any], *arrays: Array) -> Any:
    """`function(*arrays)`, with no derivative."""
    (closed, shapes), numbers = jax.make_jaxpr(function, return_shape=True)(*arrays), _Numbers()
    kinds, structure = jax.tree.flatten(shapes)
    results = walk(partial(_step, numbers), closed, list(arrays))
    return jax.tree.unflatten(structure, map(numbers.whole, results, kinds))
