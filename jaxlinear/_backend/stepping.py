"""Loops outside a fit. On an accelerator each branch in one would wait for the host."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from .batching import any_member

S = TypeVar("S")

UNROLLED_STEPS = 5  # they share the kernels that count and record them


def branch_unless_idle(busy: Array) -> Array:
    """The predicate of a branch that only saves work. Where it would wait for the host, true."""
    return lax.platform_dependent(any_member(busy), cpu=lambda busy: busy, default=jnp.ones_like)


def steps_while(
    busy: Callable[[S], Array] | None,
    step: Callable[[S, Array], S],
    record: Callable[[S], Any],
    state: S,
    indices: Array,
) -> tuple[S, Any]:
    """The last state and the records of all. `step` must leave a state that is not `busy` alone.

    Without `busy` there is no branch, so work that is the same at every step can leave the loop.
    """

    def skipping(state: S, index: Array) -> tuple[S, Any]:
        if busy is None:
            return blindly(state, index)
        state = lax.cond(any_member(busy(state)), step, lambda state, _: state, state, index)
        return state, record(state)

    def blindly(state: S, index: Array) -> tuple[S, Any]:
        state = step(state, index)
        return state, record(state)

    return lax.platform_dependent(
        state,
        cpu=lambda state: lax.scan(skipping, state, indices),
        default=lambda state: lax.scan(blindly, state, indices, unroll=UNROLLED_STEPS),
    )
