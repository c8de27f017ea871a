"""Mapping over a batch in chunks, so that no temporary is as large as the batch."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from . import shards
from .control import is_symbolic, size_in_bytes
from .platform import platform
from .primitive import inner_jaxprs

T = TypeVar("T")

SHARED_BYTES = 1 << 25  # members that share their data may always take this much together
# A batch this small is not cut up. XLA then lets a fit and its derivative share their sums and
# factors, which it cannot do between two loops.
WHOLE_BYTES = 1 << 24
FALLBACK_COPIES = 3  # of its largest array, which a fallback reserves even if it does not run


class BatchAxes(NamedTuple):
    """Nested `vmap`s, outermost first: their sizes, and which of them map each array."""

    sizes: tuple[int, ...]
    mapped: tuple[tuple[bool, ...], ...]

    def inside(self, size: int, flags: Sequence[bool]) -> "BatchAxes":
        pairs = zip(flags, self.mapped, strict=True)
        return BatchAxes((size, *self.sizes), tuple((new, *old) for new, old in pairs))

    def followed_by(self, count: int) -> "BatchAxes":
        """Append `count` more arrays, each of which every `vmap` maps."""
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


def piece_size(count: int, item_bytes: int, most_bytes: int) -> int:
    """How many of `count` items go into each of about equal pieces."""
    if is_symbolic(count):
        return count
    pieces = -(-count // max(most_bytes // max(item_bytes, 1), 1))
    return -(-count // max(pieces, 1))


def largest_value(function: Callable[..., Any], *args: Any, in_fallbacks: int = 1) -> int:
    """The size in bytes of the largest array that `function(*args)` computes.

    One in a branch counts `in_fallbacks` times.
    """

    def within(jaxpr: Any) -> int:
        sizes = [0]
        for equation in jaxpr.eqns:
            sizes += [size_in_bytes(variable.aval) for variable in equation.outvars]
            times = in_fallbacks if equation.primitive.name == "cond" else 1
            sizes += [times * within(inner) for inner in inner_jaxprs(equation.params)]
        return max(sizes)

    return within(jax.make_jaxpr(function)(*args))


def map_members(member: Callable[..., T], axes: BatchAxes, arrays: Sequence[Array]) -> T:
    """`member(*arrays)` mapped over `axes`. On a mesh each device takes its own members."""
    if not axes.sizes:
        return member(*arrays)
    member = jax.jit(member)

    def local(axes: BatchAxes, *arrays: Array) -> T:
        one = axes.of_one(arrays)
        results = size_in_bytes(jax.eval_shape(member, *one))
        # A derivative holds the rows in float64. Its fit counts them too, to be cut up alike.
        rows = size_in_bytes(one[0]) // one[0].dtype.itemsize * 8
        reserved = results + max(rows, largest_value(member, *one, in_fallbacks=FALLBACK_COPIES))
        size = count = math.prod(axes.sizes)
        if not is_symbolic(count) and count * reserved > WHOLE_BYTES:
            size = piece_size(count, results + largest_value(member, *one), platform().block_bytes)
        return _in_chunks(member, axes, arrays, size)

    mesh, names = shards.splitting_axes(arrays, axes.sizes[0])
    if not names or not axes.mapped[0][0]:
        return local(axes, *arrays)
    own = axes._replace(sizes=(axes.sizes[0] // shards.device_count(mesh, names), *axes.sizes[1:]))
    specs = tuple(PartitionSpec(names) if mapped[0] else PartitionSpec() for mapped in axes.mapped)
    return shards.per_device(partial(local, own), mesh, specs, PartitionSpec(names))(*arrays)


def map_rows(function: Callable[..., T], rows: Any, *shared: Any, row_bytes: int = 0) -> T:
    """`function(row, *shared)` for each of `rows`, in blocks unless they lie on a mesh."""
    leaves, structure = jax.tree.flatten((rows, *shared))
    count, flags = leaves[0].shape[0], [i < len(jax.tree.leaves(rows)) for i in range(len(leaves))]
    size = count
    if not is_symbolic(count) and count and not shards.splitting_axes(rows, count)[1]:
        row_bytes = row_bytes or 2 * size_in_bytes(rows) // count
        size = piece_size(count, row_bytes, platform().block_bytes)
    member = jax.jit(lambda *arrays: function(*jax.tree.unflatten(structure, arrays)))
    return _in_chunks(member, BatchAxes((count,), tuple(zip(flags))), leaves, size)


def chunked_vmap(function: Callable[..., T], *args: Any, mapped: Any = None) -> T:
    """`jax.vmap(function)(*args)`, a chunk at a time if that would hold too much at once.

    `mapped` marks the leaves that have the batch's axis, if not all do. Work on the others is
    done once for each chunk, so a chunk may be as large as they are in float64.
    """
    leaves, structure = jax.tree.flatten(args)
    flags = [True] * len(leaves) if mapped is None else jax.tree.leaves(mapped)
    count = next(leaf.shape[0] for leaf, flag in zip(leaves, flags, strict=True) if flag)
    member = jax.jit(lambda *arrays: function(*jax.tree.unflatten(structure, arrays)))
    whole = jax.vmap(member, [0 if flag else None for flag in flags])

    def room(arrays: Sequence[Array]) -> int:
        return max(SHARED_BYTES, platform().block_bytes, *(2 * size_in_bytes(a) for a in arrays))

    if is_symbolic(count) or (needed := largest_value(whole, *leaves)) <= room(leaves):
        return whole(*leaves)
    shared = [leaf for leaf, flag in zip(leaves, flags, strict=True) if not flag]
    size = piece_size(count, needed // count, room(shared))
    return _in_chunks(member, BatchAxes((count,), tuple(zip(flags))), leaves, size)


def _in_chunks(member: Any, axes: BatchAxes, arrays: Sequence[Array], size: int) -> Any:
    count = math.prod(axes.sizes)
    mapped = jax.vmap(member, [0 if any(mapped) else None for mapped in axes.mapped])

    def write(step: Array, results: Any) -> Any:
        start = lax.min(step * size, count - size)  # the last chunk overlaps
        put = partial(lax.dynamic_update_slice_in_dim, allow_negative_indices=False)
        chunk = jax.checkpoint(
            lambda start: mapped(*axes.take(arrays, start, size)), prevent_cse=False
        )
        return jax.tree.map(lambda old, new: put(old, new, start, 0), results, chunk(start))

    if size == count != 0:
        results = mapped(*axes.take(arrays, 0, size))
    else:
        one = member.eval_shape(*axes.of_one(arrays))
        results = jax.tree.map(lambda leaf: lax.full((count, *leaf.shape), 0, leaf.dtype), one)
        results = lax.fori_loop(0, -(-count // size), write, results) if count else results
    return jax.tree.map(lambda leaf: leaf.reshape(*axes.sizes, *leaf.shape[1:]), results)
