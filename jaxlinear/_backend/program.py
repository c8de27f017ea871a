"""A function of one data set, with the `vmap`s and derivatives that have been applied to it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._math.arithmetic import is_float, promote
from . import primitive
from .chunks import BatchAxes, chunked_vmap, map_members
from .control import varying_like
from .platform import CPU, tracing_for

T = TypeVar("T")
Flat = Callable[..., list[Array]]


def run_in_float64(
    function: Callable[..., T],
    data: Any,
    options: Any,
    linear: Array | None = None,
    shared: Sequence[Any] = (),
) -> T:
    """`function(data, *options)` in the working type, rounded once to the type of the data.

    The working type is float64, unless both the platform and the data lack it. The `options` arrive
    in it, and `data` as it is, so that it is never copied. The result is `linear` in that array.
    A `vmap` over `shared` arrays alone is left whole, since `function` has a rule for it.
    """
    given, structure = jax.tree.flatten((data, options))
    leaves = [jnp.asarray(leaf) for leaf in given]
    dtype = next(leaf.dtype for leaf in leaves if is_float(leaf))

    def rounded(leaf: Array) -> Array:
        return leaf.astype({"f": dtype, "i": np.dtype(np.int32)}.get(leaf.dtype.kind, leaf.dtype))

    @jax.jit  # traced once, however it is batched and differentiated
    def model(*arrays: Array) -> T:
        data, options = jax.tree.unflatten(structure, arrays)
        return jax.tree.map(rounded, function(data, *promote(options)))

    def member(*arrays: Array) -> list[Array]:
        return jax.tree.leaves(model(*arrays))

    def places(arrays: Sequence[Any]) -> frozenset[int]:
        return frozenset(i for i, leaf in enumerate(given) if any(leaf is a for a in arrays))

    # Every platform gives results of the same types. The CPU's trace is the likeliest to be used.
    no_mesh = jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))
    with tracing_for(CPU, True), no_mesh:
        result = model.eval_shape(*(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in leaves))
    outputs, result_structure = jax.tree.flatten(result)
    program = Program(
        member,
        member,
        tuple(outputs),
        BatchAxes((), ((),) * len(leaves)),
        dtype == np.float64,
        (places([linear]),),
        places(shared),
    )
    found = primitive.run(program, *varying_like(leaves, leaves))
    return jax.tree.unflatten(result_structure, found)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Program:
    """The first array is the bulk of the data, usually X.

    A `vmap` that maps it becomes one of the `axes` of a loop over chunks, and derivatives are taken
    inside each chunk. One that shares it goes into `member`, so that work on it is done once.
    """

    member: Flat
    in_chunks: Flat  # the same for derivatives, which the rules for `shared` arrays do not cover
    outputs: tuple[jax.ShapeDtypeStruct, ...]  # of one member
    axes: BatchAxes
    float64_data: bool
    linear: tuple[frozenset[int], ...]  # the sets of arguments that it is linear in
    shared: frozenset[int] = frozenset()

    def __repr__(self) -> str:
        return f"Program{self.axes.sizes}"

    def body(self, *arrays: Array) -> list[Array]:
        return map_members(self.member, self.axes, arrays)

    def mapped(
        self, arrays: Sequence[Array], axes: Sequence[int | None]
    ) -> tuple["Program", list[Array], int]:
        """The program under one more `vmap`, its arguments, and the new axis of its outputs."""
        pairs = list(zip(arrays, axes, self.axes.mapped, strict=True))
        size = next(array.shape[axis] for array, axis, _ in pairs if axis is not None)
        flags = [axis is not None for axis in axes]
        moved = [
            array if axis is None else jnp.moveaxis(array, axis, 0 if flags[0] else sum(mapped))
            for array, axis, mapped in pairs
        ]
        if flags[0]:
            return dataclasses.replace(self, axes=self.axes.inside(size, flags)), moved, 0
        in_chunks: Flat = partial(chunked_vmap, self.in_chunks, mapped=flags)
        member = in_chunks
        if {i for i, flag in enumerate(flags) if flag} <= self.shared:
            member = jax.vmap(self.member, [0 if flag else None for flag in flags])
        outputs = tuple(jax.ShapeDtypeStruct((size, *o.shape), o.dtype) for o in self.outputs)
        program = dataclasses.replace(self, member=member, in_chunks=in_chunks, outputs=outputs)
        return program, moved, len(self.axes.sizes)

    def tangent(self, moving: Sequence[int]) -> "Program":
        """The JVP: it takes the arguments and the tangents of the `moving` ones.

        It returns the tangents of the outputs that are floats.
        """
        count = len(self.axes.mapped)

        def member(*arrays: Array) -> list[Array]:
            def floats(moved: dict[int, Array]) -> list[Array]:
                outputs = self.in_chunks(*(moved.get(i, arrays[i]) for i in range(count)))
                return list(filter(is_float, outputs))

            changes = dict(zip(moving, arrays[count:], strict=True))
            return jax.jvp(floats, ({i: arrays[i] for i in moving},), (changes,))[1]

        mapped = (*self.axes.mapped, *(self.axes.mapped[i] for i in moving))
        change_of = dict(zip(moving, range(count, len(mapped)), strict=True))
        linear = (
            frozenset(change_of.values()),
            *(old | {change_of[i] for i in old if i in change_of} for old in self.linear),
        )
        outputs, axes = tuple(filter(is_float, self.outputs)), self.axes._replace(mapped=mapped)
        return Program(member, member, outputs, axes, self.float64_data, linear)

    def transposed(self, linear: Mapping[int, Any], seeded: Sequence[int]) -> "Program":
        """The transpose with respect to the `linear` arguments.

        It takes the other arguments and the cotangents of the `seeded` outputs.
        """
        if not any(linear.keys() <= allowed for allowed in self.linear):
            raise TypeError(
                "this fit is not linear in the argument that is transposed; only least squares is, "
                "and only in y. For the transpose of its derivative use jax.vjp"
            )
        count, mapped = len(self.axes.mapped), self.axes.mapped
        known = [i for i in range(count) if i not in linear]
        shapes = {
            i: jax.ShapeDtypeStruct(kind.shape[sum(mapped[i]) :], kind.dtype)
            for i, kind in linear.items()
        }

        def member(*arrays: Array) -> list[Array]:
            def forward(unknown: dict[int, Array]) -> list[Array]:
                every = dict(zip(known, arrays, strict=False)) | unknown
                outputs = self.in_chunks(*(every[i] for i in range(count)))
                return [outputs[i] for i in seeded]

            zeros = {i: jnp.zeros(shape.shape, shape.dtype) for i, shape in shapes.items()}
            (found,) = jax.vjp(forward, zeros)[1](list(arrays[len(known) :]))
            return [found[i] for i in linear]

        axes = self.axes._replace(mapped=tuple(mapped[i] for i in known)).followed_by(len(seeded))
        seeds = frozenset(range(len(known), len(known) + len(seeded)))
        return Program(member, member, tuple(shapes.values()), axes, self.float64_data, (seeds,))
