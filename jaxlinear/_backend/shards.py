"""Meshes: each device works on the rows or members that it holds, and only summaries travel."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from .control import is_symbolic

T = TypeVar("T")


def _mesh_of(tree: Any) -> Any:
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree))
    return next((mesh for mesh in meshes if not mesh.empty), jax.sharding.get_abstract_mesh())


def on_any_mesh(function: Callable[..., T], spec: Sequence[Any] = ()) -> Callable[..., T]:
    """Let `function` see explicit mesh axes as automatic ones. Its results are split by `spec`."""

    @wraps(function)
    def wrapped(*args: Any, **options: Any) -> T:
        mesh = _mesh_of(args)
        if not mesh.explicit_axes:
            return function(*args, **options)
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(
                lambda *arrays: function(*arrays, **options),
                axes=mesh.explicit_axes,
                out_sharding=NamedSharding(mesh, PartitionSpec(*spec)),
            )(*args)

    return wrapped


def splitting_axes(tree: Any, size: int) -> tuple[AbstractMesh, tuple[str, ...]]:
    """The mesh of `tree`, and those of its automatic axes that split `size` items evenly."""
    mesh = _mesh_of(tree)
    axes: tuple[str, ...] = ()
    for axis in () if is_symbolic(size) else mesh.auto_axes:
        if mesh.shape[axis] > 1 and size % device_count(mesh, (*axes, axis)) == 0:
            axes += (axis,)
    return mesh, axes


def device_count(mesh: AbstractMesh, axes: Sequence[str]) -> int:
    return math.prod(mesh.shape[axis] for axis in axes)


def per_device(
    function: Callable[..., T], mesh: AbstractMesh, in_specs: Any, out_specs: Any
) -> Callable[..., T]:
    names = frozenset(mesh.auto_axes)
    return jax.shard_map(
        function,
        mesh=mesh,
        in_specs=in_specs,
        out_specs=out_specs,
        axis_names=names,
        check_vma=False,
    )


def from_all_devices(tree: T, axes: Any) -> T:
    """Inside `shard_map` or `vmap`: every device's `tree`, stacked in the same order on each."""
    places = jnp.arange(lax.axis_size(axes)) == lax.axis_index(axes)

    def gather(leaf: jax.Array) -> jax.Array:
        # A sum of one value and zeros is exact, and unlike all_gather it is typed as replicated.
        mine = lax.expand_dims(places, range(1, leaf.ndim + 1))
        return lax.psum(jnp.where(mine, leaf[None], jnp.zeros((), leaf.dtype)), axes).astype(
            leaf.dtype
        )

    return jax.tree.map(gather, tree)


def fold(merge: Callable[[T, T], T], stack: T) -> T:
    first, rest = (jax.tree.map(lambda leaf, at=at: leaf[at], stack) for at in (0, slice(1, None)))
    return lax.scan(lambda merged, one: (merge(merged, one), None), first, rest)[0]


def over_shards(
    of_rows: Callable[..., T], merge: Callable[[T, T], T], rows: Any, *shared: Any
) -> T:
    """`of_rows(rows, *shared)`, run where the rows are if they lie on a mesh."""
    mesh, axes = splitting_axes(rows, len(jax.tree.leaves(rows)[0]))
    if not axes:
        return of_rows(rows, *shared)

    def local(rows: Any, shared: Any) -> T:
        return fold(merge, from_all_devices(of_rows(rows, *shared), axes))

    specs = PartitionSpec(axes), PartitionSpec()
    return per_device(local, mesh, specs, PartitionSpec())(rows, shared)
