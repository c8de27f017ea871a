"""A function of one data set, with the `vmap`s and derivatives that have been applied to it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from . import choice, context
from .attempts import retry
from .fusing import rewritten
from .tiles import Levels, each, in_tiles

# From whether to be hopeful, and flat arrays, to flat arrays and whether they are in doubt.
Member = Callable[..., tuple[list[Array], Array]]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Program:
    """The first array is the bulk of the data, usually X.

    A `vmap` that maps it becomes a level of the walk in tiles, and derivatives are taken inside
    each tile. One that shares it goes into `member`, so that work on it is done once.
    """

    member: Member
    outputs: tuple[jax.ShapeDtypeStruct, ...]  # of one member
    levels: Levels
    float64_data: bool
    linear: tuple[frozenset[int], ...]  # the sets of arguments that it is linear in
    # `member` with more outputs, which are of these types, and `member` that takes them too.
    keeping: tuple[Member, Member, tuple[jax.ShapeDtypeStruct, ...]] | None = None

    def __repr__(self) -> str:
        return f"Program{self.levels.sizes}"

    def tracing_for(
        self, platform: str, client: Any, exported: bool
    ) -> AbstractContextManager[None]:
        backend = choice.backend_for(platform, client, exported)
        return context.tracing_for(backend, backend.has_float64 or self.float64_data)

    def body(self, *arrays: Array) -> list[Array]:
        backend = context.current()

        def surely(*arrays: Array) -> list[Array]:
            return self.member(False, *arrays)[0]

        def hopefully(*arrays: Array) -> list[Array]:
            outputs, doubt = self.member(True, *arrays)
            return retry(doubt, outputs, surely, *arrays)

        # Float64 data needs its retry too often for hope to pay.
        one = hopefully if backend.retries_last and not self.float64_data else surely
        return rewritten(backend.rewrite, lambda *a: in_tiles(one, self.levels, a), *arrays)

    @property
    def reusing(self) -> tuple["Program", "Program"] | None:
        """The program that also returns what it kept, and the one that takes that."""
        if self.keeping is None:
            return None
        keeps, reuses, kept = self.keeping
        return (
            dataclasses.replace(self, member=keeps, outputs=self.outputs + kept, keeping=None),
            dataclasses.replace(
                self, member=reuses, levels=self.levels.followed_by(len(kept)), keeping=None
            ),
        )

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

        def member(hopeful: bool, *arrays: Array) -> tuple[list[Array], Array]:
            outputs, doubts = each(partial(self.member, hopeful), *arrays, mapped=flags)
            return outputs, jnp.any(doubts)

        outputs = tuple(jax.ShapeDtypeStruct((size, *o.shape), o.dtype) for o in self.outputs)
        shared = dataclasses.replace(self, member=member, outputs=outputs, keeping=None)
        return shared, moved, len(self.levels.sizes)

    def tangent(self, moving: Sequence[int]) -> "Program":
        """From the arguments and the changes of the `moving` ones to those of the float outputs."""
        count = len(self.levels.mapped)

        def member(hopeful: bool, *arrays: Array) -> tuple[list[Array], Array]:
            def floats(moved: dict[int, Array]) -> tuple[list[Array], Array]:
                every = (moved.get(i, arrays[i]) for i in range(count))
                outputs, doubt = self.member(hopeful, *every)
                return [output for output in outputs if output.dtype.kind == "f"], doubt

            changes = dict(zip(moving, arrays[count:], strict=True))
            return jax.jvp(floats, ({i: arrays[i] for i in moving},), (changes,), has_aux=True)[1:]

        outputs = tuple(output for output in self.outputs if output.dtype.kind == "f")
        mapped = (*self.levels.mapped, *(self.levels.mapped[i] for i in moving))
        change_of = dict(zip(moving, range(count, len(mapped)), strict=True))
        linear = (
            frozenset(change_of.values()),
            *(old | {change_of[i] for i in old if i in change_of} for old in self.linear),
        )
        levels = self.levels._replace(mapped=mapped)
        return Program(member, outputs, levels, self.float64_data, linear)

    def transposed(self, linear: Mapping[int, Any], seeded: Sequence[int]) -> "Program":
        """From the other arguments and cotangents of the `seeded` outputs to `linear`'s."""
        if not any(linear.keys() <= allowed for allowed in self.linear):
            raise TypeError(
                "this fit is not linear in the argument that is transposed; only least squares is, "
                "and only in y. For the transpose of its derivative use jax.vjp"
            )
        count, mapped = len(self.levels.mapped), self.levels.mapped
        known = [i for i in range(count) if i not in linear]
        shapes = {
            i: jax.ShapeDtypeStruct(kind.shape[sum(mapped[i]) :], kind.dtype)
            for i, kind in linear.items()
        }

        def member(hopeful: bool, *arrays: Array) -> tuple[list[Array], Array]:
            def forward(unknown: dict[int, Array]) -> tuple[list[Array], Array]:
                every = dict(zip(known, arrays, strict=False)) | unknown
                outputs, doubt = self.member(hopeful, *(every[i] for i in range(count)))
                return [outputs[i] for i in seeded], doubt

            zeros = {i: jnp.zeros(shape.shape, shape.dtype) for i, shape in shapes.items()}
            _, pull_back, doubt = jax.vjp(forward, zeros, has_aux=True)
            (found,) = pull_back(list(arrays[len(known) :]))
            return [found[i] for i in linear], doubt

        levels = self.levels._replace(mapped=tuple(mapped[i] for i in known))
        seeds = frozenset(range(len(known), len(known) + len(seeded)))
        outputs = tuple(shapes.values())
        return Program(
            member, outputs, levels.followed_by(len(seeded)), self.float64_data, (seeds,)
        )
