"""What `jax.vmap` turns into: tiles, retries of single members, and lane-wise small solvers.

None of these has a derivative. Callers stop gradients, and attach an implicit rule to the result.
Every array must come in as an argument, since `custom_vmap` cannot batch a closure.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.sharding import PartitionSpec

from . import shards
from .arithmetic import IN_BOUNDS, varying_like
from .plan import Plan, by_platform, piece_size

T = TypeVar("T")


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _put(members: Array, new: Array, start: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(members, new, start, 0, allow_negative_indices=False)


class Levels(NamedTuple):
    """The enclosing `vmap`s, outermost first: their sizes, and which of them map each leaf."""

    sizes: tuple[int, ...]
    mapped: tuple[tuple[bool, ...], ...]

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.sizes)

    def split(self, first: Any) -> tuple["Levels", "Levels"]:
        """The levels of the leading arguments `first`, and of the others."""
        cut = len(jax.tree.leaves(first))
        return Levels(self.sizes, self.mapped[:cut]), Levels(self.sizes, self.mapped[cut:])

    def take(self, args: Any, index: Any, size: int | None = None) -> Any:
        """The members at flat `index`, or the `size` members from it on. Shared leaves stay."""

        def take_leaf(leaf: Array, mapped: tuple[bool, ...]) -> Array:
            if not any(mapped):
                return leaf
            if all(mapped):
                flat = leaf.reshape(self.count, *leaf.shape[len(mapped) :])
                if size == self.count:
                    return flat
                if size is None and index.ndim:
                    return flat.at[index].get(**IN_BOUNDS)
                cut = lax.dynamic_slice_in_dim(flat, index, size or 1, allow_negative_indices=False)
                return cut if size else cut[0]
            members = index if size is None else index + jnp.arange(size, dtype=jnp.int32)
            places = jnp.unravel_index(members, self.sizes)
            return leaf[tuple(place for place, used in zip(places, mapped, strict=True) if used)]

        leaves, structure = jax.tree.flatten(args)
        return jax.tree.unflatten(structure, map(take_leaf, leaves, self.mapped))

    def vmap(self, function: Callable[..., T], args: Any, size: int) -> T:
        """`function` over members as `take` returns them."""
        axes = jax.tree.unflatten(
            jax.tree.structure(args), (0 if any(m) else None for m in self.mapped)
        )
        return jax.vmap(function, axes, axis_size=size)(*args)


def _over_batch(
    single: Callable[..., T], batch: Callable[..., T], args: Any, levels: Levels | None = None
) -> T:
    """`single(*args)`, or under any nest of `vmap`s `batch(levels, args)`, which sees it whole.

    Shared arguments are not broadcast. `batch` returns its members along one flat axis.
    """
    inner = levels or Levels((), ((),) * len(jax.tree.leaves(args)))

    @custom_vmap
    def call(*args: Any) -> T:
        return _on_batch_shards(batch, inner, args) if inner.sizes else single(*args)

    @call.def_vmap
    def rule(size: int, in_batched: Any, *args: Any) -> tuple[T, Any]:
        flags = zip(jax.tree.leaves(in_batched), inner.mapped, strict=True)
        outer = Levels((size, *inner.sizes), tuple((new, *old) for new, old in flags))
        result = _over_batch(single, batch, args, outer)
        return result, jax.tree.map(lambda _: True, result)

    return call(*args)


def _on_batch_shards(batch: Callable[..., T], levels: Levels, args: Any) -> T:
    def local(levels: Levels, args: Any) -> T:
        result = batch(levels, args)
        return jax.tree.map(lambda leaf: leaf.reshape(*levels.sizes, *leaf.shape[1:]), result)

    mesh, axes = shards.splitting_axes(args, levels.sizes[0])
    # With the largest array shared, as in a bootstrap, it is the rows that lie on the mesh.
    leaves = zip(jax.tree.leaves(args), levels.mapped, strict=True)
    if not axes or not max(leaves, key=lambda pair: math.prod(pair[0].shape[sum(pair[1]) :]))[1][0]:
        return local(levels, args)
    split = PartitionSpec(axes)
    specs = jax.tree.unflatten(
        jax.tree.structure(args),
        (split if mapped[0] else PartitionSpec() for mapped in levels.mapped),
    )
    sizes = (levels.sizes[0] // shards.device_count(mesh, axes), *levels.sizes[1:])
    return shards.per_device(partial(local, levels._replace(sizes=sizes)), mesh, (specs,), split)(
        args
    )


def tiled(function: Callable[..., T], *args: Any, extra_bytes: int = 0) -> T:
    """`function(*args)`. A batch is walked in tiles, so that no temporary is as large as it.

    `function` adds `extra_bytes` to each member's data.
    """
    member = jax.jit(function)  # traced once, however often it is batched
    member_bytes = _bytes(args)
    shapes = member.eval_shape(*args)

    def walk(levels: Levels, plan: Plan, args: Any) -> T:
        size = piece_size(plan, levels.count, member_bytes, extra_bytes)

        def tile(start: Array) -> T:
            return levels.vmap(member, levels.take(args, start, size), size)

        def write(step: Array, results: T) -> T:
            start = jnp.minimum(step * size, levels.count - size)  # the last tile overlaps
            return jax.tree.map(lambda all, new: _put(all, new, start), results, tile(start))

        blank = jax.tree.map(lambda s: jnp.zeros((levels.count, *s.shape), s.dtype), shapes)
        if levels.count == 0:
            return blank
        if size == levels.count:
            return tile(jnp.int32(0))
        return lax.fori_loop(0, -(-levels.count // size), write, varying_like(blank, args))

    return _over_batch(member, lambda levels, args: by_platform(partial(walk, levels), args), args)


def retry(
    needed: Array, result: T, function: Callable[..., T], *args: Any, in_tiles: bool = False
) -> T:
    """`function(*args)` if `needed`, else `result`. In a batch only the needy members pay.

    Unless `in_tiles`, a CPU takes them one at a time, so `function` may call LAPACK: two batched
    LAPACK calls in one program deadlock jax 0.10.
    """
    member = jax.jit(function)
    member_bytes = _bytes(args)

    def single(needed: Array, result: T, args: Any) -> T:
        return lax.cond(needed, lambda: varying_like(member(*args), result), lambda: result)

    def batch(levels: Levels, everything: Any) -> T:
        own, theirs = levels.split(everything[:2])
        needed, results = own.vmap(
            lambda *both: both, own.take(everything[:2], 0, own.count), own.count
        )

        def walk(plan: Plan, needed: Array, results: T, args: Any) -> T:
            size = piece_size(plan, levels.count, 2 * member_bytes)
            size = size if in_tiles else min(size, plan.retry_size)
            places = lax.iota(jnp.int32, levels.count)
            queue = lax.sort(jnp.where(needed, places, levels.count), is_stable=False)
            waiting = jnp.sum(needed, dtype=jnp.int32)

            def redo(state: tuple[Array, T]) -> tuple[Array, T]:
                done, results = state
                if size == 1:
                    index = lax.dynamic_index_in_dim(
                        queue, done, keepdims=False, allow_negative_indices=False
                    )
                    redone = member(*theirs.take(args, index))
                    return done + 1, jax.tree.map(
                        lambda all, new: _put(all, new[None], index), results, redone
                    )
                index = queue.at[jnp.minimum(done + places[:size], waiting - 1)].get(**IN_BOUNDS)
                redone = theirs.vmap(member, theirs.take(args, index), size)
                return done + size, jax.tree.map(
                    lambda all, new: all.at[index].set(new, **IN_BOUNDS), results, redone
                )

            start = varying_like(jnp.int32(0), needed), results
            return lax.while_loop(lambda state: state[0] < waiting, redo, start)[1]

        if levels.count == 0:
            return results
        return lax.cond(
            jnp.any(needed),
            lambda: by_platform(walk, needed, results, everything[2]),
            lambda: results,
        )

    return _over_batch(single, batch, (*varying_like((needed, result), needed, result, args), args))


@custom_vmap
def any_member(flag: Array) -> Array:
    """Whether `flag` holds for any member. It is not batched, so a `cond` on it stays a branch."""
    return flag


@any_member.def_vmap
def _any_member_rule(size: int, in_batched: Any, flags: Array) -> tuple[Array, bool]:
    return any_member(jnp.any(flags)), False


def alone_or_batched(alone: Callable[..., T], batched: Callable[..., T]) -> Callable[..., T]:
    """Two ways to one result: `batched` is faster under `vmap`, and `alone` compiles sooner."""
    wrapped = custom_vmap(lambda *arrays: alone(*arrays))

    @wrapped.def_vmap
    def rule(size: int, in_batched: Any, *args: Array) -> tuple[T, Any]:
        result = jax.vmap(batched, [0 if b else None for b in in_batched])(*args)
        return result, jax.tree.map(lambda _: True, result)

    return wrapped


def in_lanes(function: Callable[..., T]) -> Callable[..., T]:
    """Batch `function` by giving its arrays trailing axes, which SIMD lanes then run along."""
    wrapped = custom_vmap(lambda *arrays: function(*arrays))  # or it would trace the defaults

    @wrapped.def_vmap
    def rule(size: int, in_batched: Any, *args: Array) -> tuple[T, Any]:
        last = jax.vmap(lambda *args: args, [0 if b else None for b in in_batched], -1, None, size)
        result = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), wrapped(*last(*args)))
        return result, jax.tree.map(lambda _: True, result)

    return wrapped
