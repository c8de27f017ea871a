"""A function of one data set, with the `vmap`s and derivatives that have been applied to it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .tiles import Levels, in_tiles

SHARED_BYTES = 1 << 29  # of the d×d matrices that fits of one X may hold at once


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Program:
    """`member` takes and returns flat arrays. The first is the bulk of the data, usually X.

    A `vmap` that maps the first array becomes a level of the walk in tiles, and derivatives are
    taken inside each tile. One that shares it goes into `member`, so that work on it is done once.
    """

    member: Callable[..., list[Array]]
    outputs: tuple[jax.ShapeDtypeStruct, ...]  # of one member
    levels: Levels
    extra_bytes: int

    def __repr__(self) -> str:
        return f"Program{self.levels.sizes}"

    def body(self, *arrays: Array) -> list[Array]:
        return in_tiles(self.member, self.levels, arrays, list(self.outputs), self.extra_bytes)

    def mapped(
        self, arrays: Sequence[Array], axes: Sequence[int | None]
    ) -> tuple["Program", list[Array], int]:
        """The program under one more `vmap`, its arguments, and the new axis of its outputs."""
        pairs = list(zip(arrays, axes, self.levels.mapped, strict=True))
        size = next(array.shape[axis] for array, axis, _ in pairs if axis is not None)
        flags, tiled = [axis is not None for axis in axes], axes[0] is not None
        moved = [
            array if axis is None else jnp.moveaxis(array, axis, 0 if tiled else sum(mapped))
            for array, axis, mapped in pairs
        ]
        if tiled:
            return dataclasses.replace(self, levels=self.levels.inside(size, flags)), moved, 0

        def member(*arrays: Array) -> list[Array]:
            def one(own: list[Array | None]) -> list[Array]:
                return self.member(
                    *(a if b is None else b for a, b in zip(arrays, own, strict=True))
                )

            own = [array if flag else None for array, flag in zip(arrays, flags, strict=True)]
            most = max(SHARED_BYTES // (32 * min(arrays[0].shape, default=1) ** 2 + 1), 1)
            return jax.vmap(one)(own) if size <= most else lax.map(one, own, batch_size=most)

        outputs = tuple(jax.ShapeDtypeStruct((size, *o.shape), o.dtype) for o in self.outputs)
        shared = dataclasses.replace(self, member=member, outputs=outputs)
        return shared, moved, len(self.levels.sizes)

    def tangent(self, moving: Sequence[int]) -> "Program":
        """From the arguments and the changes of the `moving` ones to those of the float outputs."""
        count = len(self.levels.mapped)

        def member(*arrays: Array) -> list[Array]:
            def floats(moved: dict[int, Array]) -> list[Array]:
                outputs = self.member(*(moved.get(i, arrays[i]) for i in range(count)))
                return [output for output in outputs if output.dtype.kind == "f"]

            changes = dict(zip(moving, arrays[count:], strict=True))
            return jax.jvp(floats, ({i: arrays[i] for i in moving},), (changes,))[1]

        outputs = tuple(output for output in self.outputs if output.dtype.kind == "f")
        mapped = (*self.levels.mapped, *(self.levels.mapped[i] for i in moving))
        return Program(member, outputs, self.levels._replace(mapped=mapped), self.extra_bytes)

    def transposed(self, linear: Mapping[int, Any], seeded: Sequence[int]) -> "Program":
        """From the other arguments and cotangents of the `seeded` outputs to `linear`'s."""
        count, mapped = len(self.levels.mapped), self.levels.mapped
        known = [i for i in range(count) if i not in linear]
        shapes = {
            i: jax.ShapeDtypeStruct(kind.shape[sum(mapped[i]) :], kind.dtype)
            for i, kind in linear.items()
        }

        def member(*arrays: Array) -> list[Array]:
            def forward(unknown: dict[int, Array]) -> list[Array]:
                every = dict(zip(known, arrays, strict=False)) | unknown
                outputs = self.member(*(every[i] for i in range(count)))
                return [outputs[i] for i in seeded]

            zeros = {i: jnp.zeros(shape.shape, shape.dtype) for i, shape in shapes.items()}
            (found,) = jax.vjp(forward, zeros)[1](list(arrays[len(known) :]))
            return [found[i] for i in linear]

        everywhere = (True,) * len(self.levels.sizes)
        flags = (*(mapped[i] for i in known), *[everywhere] * len(seeded))
        levels = self.levels._replace(mapped=flags)
        return Program(member, tuple(shapes.values()), levels, self.extra_bytes)
