"""Walking a batch in tiles, so that no temporary is as large as the batch."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from .._math.implicit import with_derivative
from . import shards
from .batching import is_symbolic, size_in_bytes
from .context import current
from .primitive import inner_jaxprs

T = TypeVar("T")


class Levels(NamedTuple):
    """Nested `vmap`s, outermost first: their sizes, and which of them map each array."""

    sizes: tuple[int, ...]
    mapped: tuple[tuple[bool, ...], ...]

    def inside(self, size: int, flags: Sequence[bool]) -> "Levels":
        pairs = zip(flags, self.mapped, strict=True)
        return Levels((size, *self.sizes), tuple((new, *old) for new, old in pairs))

    def followed_by(self, count: int) -> "Levels":
        """With `count` more arrays, which every level maps."""
        return self._replace(mapped=(*self.mapped, *[(True,) * len(self.sizes)] * count))

    def summed(self, index: int, cotangent: Array) -> Array:
        """An array's cotangent, from those of all members."""
        shared = tuple(axis for axis, mapped in enumerate(self.mapped[index]) if not mapped)
        return jnp.sum(cotangent, shared) if shared else cotangent

    def of_one(self, arrays: Sequence[Array]) -> list[jax.ShapeDtypeStruct]:
        pairs = zip(arrays, self.mapped, strict=True)
        return [jax.ShapeDtypeStruct(a.shape[sum(mapped) :], a.dtype) for a, mapped in pairs]

    def take(self, arrays: Sequence[Array], start: Any, size: int) -> list[Array]:
        """`size` members from the flat index `start` on. Shared arrays stay as they are."""
        count = math.prod(self.sizes)

        def of_array(array: Array, mapped: tuple[bool, ...]) -> Array:
            if not any(mapped):
                return array
            if all(mapped):
                flat = array.reshape(count, *array.shape[len(mapped) :])
                return flat if size == count else cut(flat, start, size)
            places = jnp.unravel_index(start + jnp.arange(size), self.sizes)
            return array[tuple(place for place, used in zip(places, mapped, strict=True) if used)]

        return list(map(of_array, arrays, self.mapped))


def cut(array: Array, start: Any, size: int) -> Array:
    return lax.dynamic_slice_in_dim(array, start, size, allow_negative_indices=False)


def piece_size(count: int, item_bytes: int, tile_bytes: int) -> int:
    """How many of `count` items go into each of about equal pieces."""
    if is_symbolic(count):
        return count
    pieces = -(-count // max(tile_bytes // max(item_bytes, 1), 1))
    return -(-count // max(pieces, 1))


def largest_value(function: Callable[..., Any], *args: Any) -> int:
    """In bytes, among those that `function(*args)` computes."""

    def within(jaxpr: Any) -> int:
        sizes = [0]
        for equation in jaxpr.eqns:
            sizes += [size_in_bytes(variable.aval) for variable in equation.outvars]
            sizes += map(within, inner_jaxprs(equation.params))
        return max(sizes)

    return within(jax.make_jaxpr(function)(*args))


def in_tiles(member: Callable[..., T], levels: Levels, arrays: Sequence[Array]) -> T:
    """`member(*arrays)` mapped over `levels`. On a mesh each device takes its own members."""
    if not levels.sizes:
        return member(*arrays)
    mesh, axes = shards.splitting_axes(arrays, levels.sizes[0])
    if not axes or not levels.mapped[0][0]:
        return _in_cache(member, levels, arrays)
    own = levels.sizes[0] // shards.device_count(mesh, axes)
    local = levels._replace(sizes=(own, *levels.sizes[1:]))
    specs = tuple(PartitionSpec(axes) if mapped[0] else PartitionSpec() for mapped in levels.mapped)
    return shards.per_device(
        lambda *arrays: _in_cache(member, local, arrays), mesh, specs, PartitionSpec(axes)
    )(*arrays)


def _in_cache(member: Callable[..., T], levels: Levels, arrays: Sequence[Array]) -> T:
    member, one = jax.jit(member), levels.of_one(arrays)
    own = [array for array, mapped in zip(one, levels.mapped, strict=True) if any(mapped)]
    # A tile is measured by its data, beside which a float64 copy is usual.
    member_bytes = max(size_in_bytes(own), 2 * largest_value(member, *one) - 3 * size_in_bytes(own))
    size = piece_size(math.prod(levels.sizes), member_bytes, current().tile_bytes)
    features = one[0].shape[-1] if one[0].shape else 1
    return _walk(member, levels, arrays, size, partial(current().vmap, features=features))


def mapped_in_tiles(
    function: Callable[..., T],
    batch: Any,
    *shared: Any,
    member_bytes: int,
    features: int | None = None,
    for_derivatives: Callable[..., T] | None = None,
) -> T:
    """`function(member, *shared)` for each member of `batch`, a tile at a time.

    Given the number of `features` it is tuned, and must then take every array as an argument.
    A derivative then repeats each tile's work, by `for_derivatives` if that is given.
    """
    leaves, structure = jax.tree.flatten((batch, *shared))

    def flattened(function: Callable[..., T]) -> Callable[..., T]:
        return jax.jit(lambda *arrays: function(*jax.tree.unflatten(structure, arrays)))

    member = flattened(function)
    flags = [(place < len(jax.tree.leaves(batch)),) for place in range(len(leaves))]

    def vmap(member: Callable[..., T], axes: Any) -> Callable[..., T]:
        if features is None:
            return jax.vmap(member, axes)

        def plainly(_: T, __: Any, moved: tuple[Array, ...]) -> T:
            plain = flattened(for_derivatives) if for_derivatives else member
            return jax.checkpoint(jax.vmap(plain, axes))(*moved)

        tuned = current().vmap(member, axes, features)
        return lambda *arrays: with_derivative(plainly, tuned(*lax.stop_gradient(arrays)), arrays)

    count = len(leaves[0])
    size = piece_size(count, member_bytes, current().tile_bytes)
    return _walk(member, Levels((count,), tuple(flags)), leaves, size, vmap)


def map_rows(function: Callable[..., T], rows: Any, *shared: Any) -> T:
    """`function(row, *shared)` for each row, a block at a time unless they lie on a mesh."""
    count = jax.tree.leaves(rows)[0].shape[0]
    if is_symbolic(count) or not count or shards.splitting_axes(rows, count)[1]:
        return jax.vmap(lambda row: function(row, *shared))(rows)
    return mapped_in_tiles(function, rows, *shared, member_bytes=size_in_bytes(rows) // count)


def _room(arrays: Sequence[Array]) -> int:
    """The bytes that a temporary may take beside these: enough for each of them in float64."""
    return max([current().shared_bytes, *(2 * size_in_bytes(array) for array in arrays)])


def each(function: Callable[..., T], *args: Any, mapped: Any = None) -> T:
    """`jax.vmap(function)(*args)`, a part at a time if that would hold too much at once.

    `mapped` marks the leaves that have the batch's axis, if not all do. Work on the others is
    done once for each part.
    """
    leaves, structure = jax.tree.flatten(args)
    flags = [True] * len(leaves) if mapped is None else jax.tree.leaves(mapped)
    count = next(leaf.shape[0] for leaf, flag in zip(leaves, flags, strict=True) if flag)
    member = jax.jit(lambda *arrays: function(*jax.tree.unflatten(structure, arrays)))
    whole = jax.vmap(member, [0 if flag else None for flag in flags])
    needed = largest_value(whole, *leaves)
    if needed <= _room(leaves) or is_symbolic(count):
        return whole(*leaves)
    room = _room([leaf for leaf, flag in zip(leaves, flags, strict=True) if not flag])
    levels = Levels((count,), tuple((flag,) for flag in flags))
    return _walk(member, levels, leaves, piece_size(count, needed // count, room))


def _walk(
    member: Any, levels: Levels, arrays: Sequence[Array], size: int, vmap: Any = jax.vmap
) -> Any:
    count = math.prod(levels.sizes)
    axes = [0 if any(mapped) else None for mapped in levels.mapped]

    def tile(start: Any) -> Any:
        return vmap(member, axes)(*levels.take(arrays, start, size))

    def write(step: Array, results: Any) -> Any:
        start = lax.min(step * size, count - size)  # the last tile overlaps
        return jax.tree.map(
            lambda old, new: lax.dynamic_update_slice_in_dim(
                old, new, start, 0, allow_negative_indices=False
            ),
            results,
            tile(start),
        )

    if size == count != 0:
        results = tile(0)
    else:
        one = member.eval_shape(*levels.of_one(arrays))
        results = jax.tree.map(lambda leaf: lax.full((count, *leaf.shape), 0, leaf.dtype), one)
        results = lax.fori_loop(0, -(-count // size), write, results) if count else results
    return jax.tree.map(lambda leaf: leaf.reshape(*levels.sizes, *leaf.shape[1:]), results)
