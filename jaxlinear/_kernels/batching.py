"""Branches and small solvers that stay cheap under `jax.vmap`.

Only `lanewise` and `batched_by` have a derivative. Callers of the others attach an implicit rule.
Every array must come in as an argument, since `custom_vmap` cannot batch a closure.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap

from . import device
from .arithmetic import IN_BOUNDS, choose
from .implicit import jvp_of_moving

T = TypeVar("T")

LANE_FEATURES = 20


def _axes(batched: Any) -> Any:
    return jax.tree.map(lambda flag: 0 if flag else None, batched)


def _all_batched(result: T) -> tuple[T, Any]:
    return result, jax.tree.map(lambda _: True, result)


@custom_vmap
def any_member(flag: Array) -> Array:
    """Whether `flag` holds for any member. It is not batched, so a `cond` on it stays a branch."""
    return flag


@any_member.def_vmap
def _any_member_rule(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return any_member(jnp.any(flags)), False


def when(needed: Array, result: T, function: Callable[..., T], *args: Any) -> T:
    """`function(*args)` if `needed`, else `result`. A tile runs it if any of its members must."""
    return lax.cond(
        any_member(needed), lambda: choose(needed, function(*args), result), lambda: result
    )


def retry(needed: Array, result: T, function: Callable[..., T], *args: Any) -> T:
    """Like `when`, for work so slow that only the members that need it should pay."""
    member = jax.jit(function)

    @custom_vmap
    def call(needed: Array, result: T, args: Any) -> T:
        return lax.cond(needed, lambda: member(*args), lambda: result)

    @call.def_vmap
    def rule(size: int, batched: Any, needed: Array, result: T, args: Any) -> tuple[T, Any]:
        axes = _axes(batched[2])
        results = jax.vmap(lambda r: r, (_axes(batched[1]),), axis_size=size)(result)
        if not batched[0]:
            every = jax.vmap(member, axes, axis_size=size)
            return _all_batched(retry(needed, results, every, *args))
        group = -(-size // 16)
        waiting = jnp.sum(needed, dtype=jnp.int32)
        places = lax.iota(jnp.int32, size)

        def redo(state: tuple[Array, T]) -> tuple[Array, T]:
            done, results = state
            queue = lax.sort(jnp.where(needed, places, size), is_stable=False)
            index = queue.at[jnp.minimum(done + places[:group], waiting - 1)].get(**IN_BOUNDS)
            taken = jax.tree.map(
                lambda leaf, flag: leaf.at[index].get(**IN_BOUNDS) if flag else leaf,
                args,
                batched[2],
            )
            redone = jax.vmap(member, axes, axis_size=group)(*taken)
            return done + group, jax.tree.map(
                lambda old, new: old.at[index].set(new, **IN_BOUNDS), results, redone
            )

        def every_needy() -> T:
            return lax.while_loop(lambda state: state[0] < waiting, redo, (jnp.int32(0), results))[
                1
            ]

        # Without the branch XLA would hoist work out of a loop that seldom runs.
        return _all_batched(lax.cond(any_member(waiting > 0), every_needy, lambda: results))

    return call(needed, result, args)


def one_at_a_time(function: Callable[..., T]) -> Callable[..., T]:
    """For library factorisations: two batched LAPACK calls in one program deadlock jax 0.10."""

    def call(*arrays: Array) -> T:
        return (sequential_vmap(function) if device.current().is_cpu else function)(*arrays)

    return call


def alone_or_batched(alone: Callable[..., T], batched: Callable[..., T]) -> Callable[..., T]:
    """Two ways to one result: `batched` is faster under `vmap`, and `alone` compiles sooner."""
    wrapped = custom_vmap(lambda *arrays: alone(*arrays))

    @wrapped.def_vmap
    def rule(size: int, in_batched: Any, *args: Any) -> tuple[T, Any]:
        return _all_batched(jax.vmap(batched, tuple(_axes(in_batched)))(*args))

    return wrapped


def in_lanes(function: Callable[..., T]) -> Callable[..., T]:
    """Batch `function` by giving its arrays trailing axes, which SIMD lanes then run along."""
    wrapped = custom_vmap(lambda *arrays: function(*arrays))  # or it would trace the defaults

    @wrapped.def_vmap
    def rule(size: int, batched: Any, *args: Array) -> tuple[T, Any]:
        last = jax.vmap(lambda *args: args, _axes(batched), -1, None, size)(*args)
        return _all_batched(jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), wrapped(*last)))

    return wrapped


def lanewise(function: Callable[..., T], size: int, *args: Any) -> T:
    """`function(*args)`, with its derivative. On a CPU a batch of small `size` runs `in_lanes`.

    Broadcasting from the right works unchanged with trailing axes. So `function` need only use
    `dot` and `flip` for `@` and `.T`, name the axis of each reduction, and count with `places`.
    """
    if size > LANE_FEATURES or not device.current().is_cpu:
        return function(*args)
    return batched_by(in_lanes, function, *args)


def batched_by(batching: Callable[..., Any], function: Callable[..., T], *args: Any) -> T:
    """`batching(function)(*args)`, with the derivative of `function`."""
    call = jax.custom_jvp(lambda *args: batching(function)(*args))

    def rule(primals: Any, tangents: Any) -> tuple[T, T]:
        return jvp_of_moving(function, primals, tangents)

    call.defjvp(rule, symbolic_zeros=True)
    return call(*args)
