"""Ways for a function of one data set to meet `jax.vmap`.

None has a derivative: callers attach an implicit one. Every array must come in as an argument,
since `custom_vmap` cannot batch a closure.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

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


def is_any_member(equation: Any) -> bool:
    return equation.primitive.name == "custom_vmap_call" and not equation.params["call"].eqns


def alone_or_batched(alone: Callable[..., T], batched: Callable[..., T]) -> Callable[..., T]:
    """Two ways to one result: `batched` is faster under `vmap`, and `alone` compiles sooner."""
    wrapped = custom_vmap(lambda *arrays: alone(*arrays))

    @wrapped.def_vmap
    def rule(size: int, in_batched: Any, *args: Any) -> tuple[T, Any]:
        return all_batched(jax.vmap(batched, tuple(in_axes(in_batched)))(*args))

    return wrapped


def in_lanes(function: Callable[..., T]) -> Callable[..., T]:
    """Batch `function` by giving its arrays trailing axes, which SIMD lanes then run along."""
    wrapped = custom_vmap(lambda *arrays: function(*arrays))  # or it would trace the defaults

    @wrapped.def_vmap
    def rule(size: int, batched: Any, *args: Array) -> tuple[T, Any]:
        last = jax.vmap(lambda *args: args, in_axes(batched), -1, None, size)(*args)
        return all_batched(jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), wrapped(*last)))

    return wrapped


def places(size: int, like: Array) -> Any:
    """0 to size − 1 along the first of as many axes as `like` has, which may include lanes."""
    return np.arange(size, dtype=np.int32).reshape(size, *[1] * (like.ndim - 1))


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
