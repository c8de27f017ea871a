"""Branches, library calls and loops that behave well under `jax.vmap` and `shard_map`."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.export
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from .._math.arithmetic import tree_where
from .platform import platform

T = TypeVar("T")


def in_axes(batched: Any) -> Any:
    return jax.tree.map(lambda flag: 0 if flag else None, batched)


def all_batched(result: T) -> tuple[T, Any]:
    return result, jax.tree.map(lambda _: True, result)


def is_symbolic(*sizes: Any) -> bool:
    """Whether an export has left any of these sizes open."""
    return any(map(jax.export.is_symbolic_dim, sizes))


def size_in_bytes(tree: Any) -> int:
    """A size that an export has left open counts as 1."""
    return sum(
        math.prod(n for n in leaf.shape if not is_symbolic(n)) * leaf.dtype.itemsize
        for leaf in jax.tree.leaves(tree)
    )


@custom_vmap
def any_member(flag: Array) -> Array:
    """Whether `flag` holds for any member. It is not batched, so a `cond` on it stays a branch."""
    return flag


@any_member.def_vmap
def _any_member_rule(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return any_member(jnp.any(flags)), False


def fallback_if(needed: Array, result: T, slow: Callable[..., T], *args: Any) -> T:
    """`slow(*args)` if `needed`, else `result`. A batch runs it once, if any member needs it."""

    @jax.named_scope("fallback")
    def mended() -> T:
        return tree_where(needed, slow(*args), result)

    return lax.cond(any_member(needed), mended, lambda: result)


def lapack(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, which takes a matrix first, in a form that is safe to batch.

    Up to jax 0.11.0, two batched LAPACK calls in one program can deadlock a CPU, so there the
    matrices go one at a time. It has no derivative, and every array must be an argument.
    """
    can_deadlock = platform().is_cpu and jax.__version_info__ <= (0, 11, 0)
    return _matrix_by_matrix(function) if can_deadlock else function


def _matrix_by_matrix(function: Callable[..., T]) -> Callable[..., T]:
    wrapped = custom_vmap(lambda *arrays: function(*arrays))

    @wrapped.def_vmap
    def rule(size: int, batched: list[bool], *arrays: Array) -> tuple[T, Any]:
        if not batched[0]:  # more right-hand sides are still one call
            return all_batched(_matrix_by_matrix(jax.vmap(function, in_axes(batched)))(*arrays))
        mapped = {i: array for i, array in enumerate(arrays) if batched[i]}
        return all_batched(
            lax.map(lambda own: wrapped(*(own.get(i, a) for i, a in enumerate(arrays))), mapped)
        )

    return wrapped


def batch_last(function: Callable[..., T]) -> Callable[..., T]:
    """Batch `function` by giving its arrays trailing axes, along which tiny algebra vectorises.

    It has no derivative, and every array must come in as an argument.
    """
    wrapped = custom_vmap(lambda *arrays: function(*arrays))  # or it would trace the defaults

    @wrapped.def_vmap
    def rule(size: int, batched: Any, *args: Array) -> tuple[T, Any]:
        last = jax.vmap(lambda *args: args, in_axes(batched), -1, None, size)(*args)
        return all_batched(jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), wrapped(*last)))

    return wrapped


def varying_like(tree: T, *sources: Any) -> T:
    """`tree`, typed as varying over every `shard_map` axis that any source varies over.

    Loop carries and the branches of a `cond` must agree in this. It compiles to nothing.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tree
    never = jnp.array(False)
    for leaf in jax.tree.leaves(sources):
        never |= jnp.zeros_like(leaf, bool, shape=())
    # Not `jnp.where`, which hands an empty array back untouched.
    return jax.tree.map(lambda leaf: lax.select(never, leaf, leaf), tree)
