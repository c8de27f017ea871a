"""Derivatives for values that were computed without any."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from .._kernels.arithmetic import varying_like

T = TypeVar("T")


@jax.custom_jvp
def differentiating(inputs: Any) -> Array:
    """1 if a derivative with respect to `inputs` is being taken, and otherwise 0."""
    return jnp.float32(0)


@differentiating.defjvp
def _differentiating_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return jnp.float32(1), jnp.float32(0)


def with_derivative(correction: Callable[[T, Any, Any], T], value: T, inputs: Any) -> T:
    """Return `value`, a function of `inputs`, with the derivative that `correction` describes.

    `correction(value, inputs, moved)` must differentiate, with respect to `moved` and at
    `moved = inputs`, to the tangent of `value`. One Newton step from `value` towards the solution
    for `moved` does. The rule gets `value` with this same derivative attached, so higher
    derivatives follow, and the solver itself is never differentiated.
    """

    @jax.custom_jvp
    def attach(value: T, inputs: Any) -> T:
        return value

    def rule(primals: tuple[T, Any], tangents: tuple[T, Any]) -> tuple[T, T]:
        value, inputs = attach(*primals), primals[1]
        leaves, structure = jax.tree.flatten(inputs)
        changes = enumerate(jax.tree.leaves(tangents[1]))
        moving = {i: change for i, change in changes if not isinstance(change, SymbolicZero)}

        def corrected(moved: dict[int, Any]) -> T:
            mixed = (moved.get(i, leaf) for i, leaf in enumerate(leaves))
            return correction(value, inputs, jax.tree.unflatten(structure, mixed))

        tangent = jax.jvp(corrected, ({i: leaves[i] for i in moving},), (moving,))[1]
        return value, varying_like(tangent, value)

    attach.defjvp(rule, symbolic_zeros=True)
    return attach(varying_like(value, value, inputs), inputs)
