"""Walking a batch in tiles that fit the cache, so that no temporary is as large as the batch."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from . import device, shards

T = TypeVar("T")


class Levels(NamedTuple):
    """Nested `vmap`s, outermost first: their sizes, and which of them map each array."""

    sizes: tuple[int, ...]
    mapped: tuple[tuple[bool, ...], ...]

    def inside(self, size: int, flags: Sequence[bool]) -> "Levels":
        pairs = zip(flags, self.mapped, strict=True)
        return Levels((size, *self.sizes), tuple((new, *old) for new, old in pairs))

    def summed(self, index: int, cotangent: Array) -> Array:
        """An array's cotangent, from those of all members."""
        shared = tuple(axis for axis, mapped in enumerate(self.mapped[index]) if not mapped)
        return jnp.sum(cotangent, shared) if shared else cotangent

    def take(self, arrays: Sequence[Array], start: Any, size: int) -> list[Array]:
        """`size` members from the flat index `start` on. Shared arrays stay as they are."""
        count = math.prod(self.sizes)

        def of_one(array: Array, mapped: tuple[bool, ...]) -> Array:
            if not any(mapped):
                return array
            if all(mapped):
                flat = array.reshape(count, *array.shape[len(mapped) :])
                return flat if size == count else cut(flat, start, size)
            places = jnp.unravel_index(start + jnp.arange(size), self.sizes)
            return array[tuple(place for place, used in zip(places, mapped, strict=True) if used)]

        return list(map(of_one, arrays, self.mapped))


def cut(array: Array, start: Any, size: int) -> Array:
    return lax.dynamic_slice_in_dim(array, start, size, allow_negative_indices=False)


def put(array: Array, new: Array, start: Any) -> Array:
    return lax.dynamic_update_slice_in_dim(array, new, start, 0, allow_negative_indices=False)


def size_in_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def piece_size(count: int, item_bytes: int, tile_bytes: int) -> int:
    """How many of `count` items go into each of about equal pieces."""
    pieces = -(-count // max(tile_bytes // max(item_bytes, 1), 1))
    return -(-count // max(pieces, 1))


def in_tiles(
    member: Callable[..., T],
    levels: Levels,
    arrays: Sequence[Array],
    outputs: Any,
    extra_bytes: int = 0,
) -> T:
    """`member(*arrays)` mapped over `levels`. `outputs` has the shapes that one member returns."""
    if not levels.sizes:
        return member(*arrays)
    mesh, axes = shards.splitting_axes(arrays, levels.sizes[0])
    if not axes or not levels.mapped[0][0]:
        return _walk(member, levels, arrays, outputs, extra_bytes)
    own = levels.sizes[0] // shards.device_count(mesh, axes)
    local = levels._replace(sizes=(own, *levels.sizes[1:]))
    specs = tuple(PartitionSpec(axes) if mapped[0] else PartitionSpec() for mapped in levels.mapped)
    return shards.per_device(
        lambda *arrays: _walk(member, local, arrays, outputs, extra_bytes),
        mesh,
        specs,
        PartitionSpec(axes),
    )(*arrays)


def _walk(
    member: Callable[..., T], levels: Levels, arrays: Sequence[Array], outputs: Any, extra: int
) -> T:
    count = math.prod(levels.sizes)
    axes = [0 if any(mapped) else None for mapped in levels.mapped]
    pairs = zip(arrays, levels.mapped, strict=True)
    own = sum(math.prod(a.shape[sum(m) :]) * a.dtype.itemsize for a, m in pairs if any(m))
    size = piece_size(count, max(own, size_in_bytes(outputs)) + extra, device.current().tile_bytes)

    def tile(start: Any) -> list[Array]:
        return jax.tree.leaves(jax.vmap(member, axes)(*levels.take(arrays, start, size)))

    def write(step: Array, results: list[Array]) -> list[Array]:
        start = lax.min(step * size, count - size)  # the last tile overlaps
        return [put(old, new, start) for old, new in zip(results, tile(start), strict=True)]

    if 0 < size == count:
        results = tile(0)
    else:
        results = [lax.full((count, *o.shape), 0, o.dtype) for o in jax.tree.leaves(outputs)]
        results = lax.fori_loop(0, -(-count // size), write, results) if count else results
    shaped = [result.reshape(*levels.sizes, *result.shape[1:]) for result in results]
    return jax.tree.unflatten(jax.tree.structure(outputs), shaped)


def map_in_tiles(
    function: Callable[..., T], size: int, batched: Any, *args: Any, extra_bytes: int = 0
) -> T:
    """`vmap` of `function` over the leaves of `args` that `batched` marks, a tile at a time."""
    leaves, structure = jax.tree.flatten(args)
    flags = jax.tree.leaves(batched)
    member = jax.jit(lambda *arrays: function(*jax.tree.unflatten(structure, arrays)))
    one = (
        jax.ShapeDtypeStruct(a.shape[flag:], a.dtype) for a, flag in zip(leaves, flags, strict=True)
    )
    levels = Levels((size,), tuple((flag,) for flag in flags))
    return _walk(member, levels, leaves, member.eval_shape(*one), extra_bytes)
