"""Try the quick way, and retry the sure way where that falls short.

A hopeful trace of a fit leaves its retries out, and returns whether any was needed. An eager call
then compiles them only for data that needs them, and a GPU waits for the host once in all.
A trace can also keep what it found, so that the one for its derivative need not find it again.
"""

import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from .._math.arithmetic import IN_BOUNDS, choose
from .batching import all_batched, any_member, in_axes, is_symbolic, size_in_bytes
from .context import current
from .primitive import trace_state

T = TypeVar("T")

GROUPS = 16  # the members that need a retry take it in groups of at most this part of the batch
MOST_KEPT_BYTES = 1 << 17  # a `vmap` that shares X gives each member a copy


@dataclasses.dataclass
class Attempt:
    """The record of one trace. Nested traces cannot write to it, since their values would leak."""

    hopeful: bool
    known: Iterator[Array] | None = None  # what an earlier trace kept
    doubts: list[Array] = dataclasses.field(default_factory=list)
    kept: list[Array] = dataclasses.field(default_factory=list)
    trace: Any = dataclasses.field(default_factory=trace_state)

    def run(self, function: Callable[..., T], *args: Any) -> tuple[T, Array]:
        """`function(*args)`, and whether it must be run again without hope."""
        token = _attempt.set(self)
        try:
            result = function(*args)
        finally:
            _attempt.reset(token)
        return result, reduce(jnp.logical_or, self.doubts, jnp.array(False))


_attempt: contextvars.ContextVar[Attempt | None] = contextvars.ContextVar("attempt", default=None)


def _this_attempt() -> Attempt:
    attempt = _attempt.get()
    return attempt if attempt is not None and attempt.trace == trace_state() else Attempt(False)


def is_hopeful() -> bool:
    return _this_attempt().hopeful


def doubt(needed: Array) -> None:
    """In a hopeful trace, note that work was left out which is `needed`."""
    _this_attempt().doubts.append(needed)


def inside(wrapper: Callable[..., Any], function: Callable[..., T], *args: Any) -> T:
    """`wrapper` traces `function` anew and gets its doubt as a second result, which is noted."""
    hopeful = is_hopeful()

    @jax.jit
    def with_its_doubt(*args: Any) -> tuple[T, Array]:
        return Attempt(hopeful).run(function, *args)

    result, needed = wrapper(with_its_doubt)(*args)
    doubt(needed)
    return result


def one_by_one(function: Callable[[Array], T], items: Array) -> T:
    """`lax.map`, whose retries a hopeful trace leaves out too."""

    def mapped(function: Callable[[Array], tuple[T, Array]]) -> Callable[[Array], tuple[T, Array]]:
        def call(items: Array) -> tuple[T, Array]:
            results, doubts = lax.map(function, items)
            return results, jnp.any(doubts)

        return call

    return inside(mapped, function, items)


def reusable(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)` with no derivative. The fit's derivative takes it from the fit if small."""
    attempt, args = _this_attempt(), lax.stop_gradient(args)
    earlier = len(attempt.kept)
    if attempt.known is None:
        result = function(*args)
    else:
        result = jax.eval_shape(lambda *args: function(*args), *args)
    if size_in_bytes(result) > MOST_KEPT_BYTES:
        return result if attempt.known is None else function(*args)
    if (known := attempt.known) is not None:
        return jax.tree.map(lambda _: next(known), result)
    attempt.kept[earlier:] = jax.tree.leaves(result)  # in place of what led to it
    return result


def when(needed: Array, result: T, function: Callable[..., T], *args: Any) -> T:
    """`function(*args)` if `needed`, else `result`. A batch runs it if any of its members must."""
    return lax.cond(
        any_member(needed), lambda: choose(needed, function(*args), result), lambda: result
    )


def fall_back(needed: Array, result: T, function: Callable[[], T]) -> T:
    """Like `when`, but a hopeful trace leaves it out. Unlike `retry`, it has derivatives."""
    if is_hopeful():
        doubt(needed)
        return result
    return when(needed, result, jax.named_scope("retry")(function))


def zero_unless(needed: Array, term: Callable[[], T], like: T) -> T:
    """`term()`, which is known to be zero unless `needed`. It has derivatives."""
    if not current().branches_freely:
        return term()
    return lax.cond(any_member(needed), term, lambda: jax.tree.map(jnp.zeros_like, like))


def retry(
    needed: Array, result: T, function: Callable[..., T], *args: Any, cheap: bool = False
) -> T:
    """Like `when`, for slow work that is seldom needed: only the members that need it pay,
    unless it is `cheap`.

    It has no derivative, and every array must come in as an argument.
    """
    if is_hopeful():
        doubt(needed)
        return result
    if cheap and current().branches_freely:  # a tile is small, and this compiles sooner
        return when(needed, result, function, *args)
    member = jax.jit(function)

    @custom_vmap
    def call(needed: Array, result: T, args: Any) -> T:
        return lax.cond(needed, jax.named_scope("retry")(lambda: member(*args)), lambda: result)

    @call.def_vmap
    def rule(size: int, batched: Any, needed: Array, result: T, args: Any) -> tuple[T, Any]:
        results = jax.vmap(lambda r: r, (in_axes(batched[1]),), axis_size=size)(result)
        every = jax.vmap(lambda args: member(*args), (in_axes(batched[2]),), axis_size=size)
        if not batched[0]:
            return all_batched(retry(needed, results, every, args))
        if is_symbolic(size):
            mixed = partial(jax.vmap(choose), needed)
            found = lax.cond(jnp.any(needed), lambda: mixed(every(args), results), lambda: results)
            return all_batched(found)
        return all_batched(_for_the_needy(needed, results, member, args, batched[2]))

    return call(needed, result, args)


def _for_the_needy(
    needed: Array, results: T, member: Callable[..., T], args: Any, batched: Any
) -> T:
    if not len(needed):
        return results
    size, pairs = len(needed), zip(*map(jax.tree.leaves, (args, batched)), strict=True)
    member_bytes = sum(size_in_bytes(leaf) // (size if flag else 1) for leaf, flag in pairs)
    group = max(min(-(-size // GROUPS), current().tile_bytes // GROUPS // (member_bytes + 1)), 1)

    places = lax.iota(jnp.int32, size)

    def redo(state: tuple[Array, T]) -> tuple[Array, T]:
        waiting, results = state
        if group == 1:
            index, function = jnp.argmax(waiting), member
        else:  # a short last group repeats its first member
            queue = lax.sort(jnp.where(waiting, places, size))[:group]
            index = jnp.where(queue < size, queue, queue[0])
            function = jax.vmap(member, in_axes(batched), axis_size=group)
        taken = jax.tree.map(
            lambda leaf, flag: leaf.at[index].get(**IN_BOUNDS) if flag else leaf, args, batched
        )
        return waiting & (places > jnp.max(index)), jax.tree.map(
            lambda old, new: old.at[index].set(new, **IN_BOUNDS), results, function(*taken)
        )

    @jax.named_scope("retry")
    def every_needy() -> T:
        return lax.while_loop(lambda state: jnp.any(state[0]), redo, (needed, results))[1]

    # Without the branch XLA would hoist work out of a loop that seldom runs.
    return lax.cond(any_member(jnp.any(needed)), every_needy, lambda: results)
