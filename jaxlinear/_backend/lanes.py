"""`jax.vmap` with the batch as the last axis of every small array, along the SIMD lanes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .batching import is_any_member, is_symbolic
from .fusing import lined_up
from .primitive import bind_again, scan_layout
from .walking import ELEMENTWISE, walk

LANE_FEATURES = 20  # up to this size, lanes are faster

# These name their axes from the front, so they need no change.
UNCHANGED = frozenset(
    (
        "concatenate",
        "rev",
        "squeeze",
        "stack",
        "reduce_sum",
        "reduce_max",
        "reduce_min",
        "reduce_or",
        "reduce_and",
    )
)


class _Mapped(NamedTuple):
    array: Array
    axis: int  # 0 or −1

    def along(self, axis: int) -> Array:
        return self.array if axis == self.axis else jnp.moveaxis(self.array, self.axis, axis)


def _in_lanes(value: Any, shape: tuple[int, ...], size: int) -> Array:
    """With this shape and then the lanes."""
    if not isinstance(value, _Mapped):
        return lax.broadcast_in_dim(value, (*shape, size), range(value.ndim))
    array = value.along(-1)
    if array.shape[:-1] == shape:
        return array
    return lax.broadcast_in_dim(array, (*shape, size), (*range(array.ndim - 1), len(shape)))


def _along_lanes(equation: Any, values: list[Any], size: int) -> Array | None:
    name, params, shape = equation.primitive.name, equation.params, equation.outvars[0].aval.shape
    if name in ELEMENTWISE:
        return bind_again(equation, *(_in_lanes(value, shape, size) for value in values))[0]
    if name not in (*UNCHANGED, "broadcast_in_dim", "reshape", "slice", "transpose", "dot_general"):
        return None
    pairs = zip(values, equation.invars, strict=True)
    x, *others = (_in_lanes(value, variable.aval.shape, size) for value, variable in pairs)
    if name == "broadcast_in_dim":
        return lax.broadcast_in_dim(
            x, (*shape, size), (*params["broadcast_dimensions"], len(shape))
        )
    if name == "reshape":
        return lax.reshape(
            x, (*shape, size), params["dimensions"] and (*params["dimensions"], x.ndim - 1)
        )
    if name == "slice":
        strides = params["strides"] and (*params["strides"], 1)
        return lax.slice(
            x, (*params["start_indices"], 0), (*params["limit_indices"], size), strides
        )
    if name == "transpose":
        return lax.transpose(x, (*params["permutation"], len(shape)))
    if name == "dot_general":
        dtype = equation.outvars[0].aval.dtype
        sides, axes = lined_up(params["dimension_numbers"], x, others[0], lanes=1)
        return lax.reduce_sum(lax.mul(*(side.astype(dtype) for side in sides)), axes)
    return bind_again(equation, x, *others)[0]


def _scan(equation: Any, values: list[Any], size: int) -> list[Any]:
    """With lanes in its body too."""
    params, body = equation.params, equation.params["jaxpr"]
    fixed, carried = scan_layout(equation)
    shapes = [variable.aval.shape for variable in (*equation.invars, *body.jaxpr.outvars)]
    moving = [
        _in_lanes(v, shape, size) for v, shape in zip(values[fixed:], shapes[fixed:], strict=False)
    ]

    def step(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
        found = walk(
            partial(_step, size), body, [*values[:fixed], *(_Mapped(a, -1) for a in carry + row)]
        )
        found = [
            _in_lanes(v, shape, size) for v, shape in zip(found, shapes[len(values) :], strict=True)
        ]
        return found[:carried], found[carried:]

    last, rows = lax.scan(
        step, moving[:carried], moving[carried:], params["length"], params["reverse"]
    )
    return [_Mapped(array, -1) for array in last + rows]


def _step(size: int, equation: Any, values: list[Any]) -> list[Any]:
    mapped = [value for value in values if isinstance(value, _Mapped)]
    if not mapped:
        return bind_again(equation, *values)
    sides = [n for v in (*equation.invars, *equation.outvars) for n in v.aval.shape]
    small = not is_symbolic(*sides) and max(sides, default=0) <= LANE_FEATURES
    if small and equation.primitive.name == "scan":
        return _scan(equation, values, size)
    only_moves = equation.primitive.name in ("reshape", "slice") and mapped[0].axis == -1
    only_moves |= equation.primitive.name == "stack" and not equation.invars[0].aval.ndim
    if (small or only_moves) and (found := _along_lanes(equation, values, size)) is not None:
        return [_Mapped(found, -1)]

    arrays = [value.along(0) if isinstance(value, _Mapped) else value for value in values]
    axes = [0 if isinstance(value, _Mapped) else None for value in values]
    results = jax.vmap(partial(bind_again, equation), axes)(*arrays)
    return [results[0][0]] if is_any_member(equation) else [_Mapped(r, 0) for r in results]


def mapped_along_lanes(
    member: Callable[..., Any], axes: Sequence[int | None], *arrays: Array
) -> Any:
    """`jax.vmap(member, axes)(*arrays)`, with no derivative."""
    pairs = list(zip(arrays, axes, strict=True))
    size = next(array.shape[0] for array, axis in pairs if axis == 0)
    one = [jax.ShapeDtypeStruct(a.shape[axis == 0 :], a.dtype) for a, axis in pairs]
    closed, shapes = jax.make_jaxpr(member, return_shape=True)(*one)
    found = walk(
        partial(_step, size), closed, [a if axis is None else _Mapped(a, 0) for a, axis in pairs]
    )
    return jax.tree.unflatten(
        jax.tree.structure(shapes),
        [r.along(0) if isinstance(r, _Mapped) else lax.broadcast(r, [size]) for r in found],
    )
