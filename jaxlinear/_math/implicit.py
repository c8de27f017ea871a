"""Derivatives for values that were computed without any."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

T = TypeVar("T")
Parts = tuple[Array, Array]


def with_derivative(correction: Callable[[T, Any, Any], T], value: T, inputs: Any) -> T:
    """Return `value`, a function of `inputs`, with the derivative that `correction` describes.

    `correction(value, inputs, moved)` must differentiate, with respect to `moved` and at
    `moved = inputs`, to the tangent of `value`. One Newton step from `value` towards the solution
    for `moved` does. The rule gets `value` with this same derivative attached, so higher
    derivatives follow, and the solver itself is never differentiated.
    """

    @jax.custom_jvp
    def attach(value: T, inputs: Any) -> T:
        # As in the rule: under `vmap` both must leave the batch on the same axis.
        return jax.checkpoint(lambda value: value, prevent_cse=False)(value)

    def rule(primals: tuple[T, Any], tangents: tuple[T, Any]) -> tuple[T, T]:
        # Reversing a loop would otherwise write `attach` out, and lose the second derivative.
        value, inputs = jax.checkpoint(attach, prevent_cse=False)(*primals), primals[1]
        leaves, structure = jax.tree.flatten(inputs)
        changes = enumerate(jax.tree.leaves(tangents[1]))
        moving = {i: change for i, change in changes if not isinstance(change, SymbolicZero)}

        def of_moving(moved: dict[int, Any]) -> T:
            mixed = (moved.get(i, leaf) for i, leaf in enumerate(leaves))
            return correction(value, inputs, jax.tree.unflatten(structure, mixed))

        return value, jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))[1]

    attach.defjvp(rule, symbolic_zeros=True)
    return attach(value, inputs)


def with_derivative_of(like: T, value: T) -> T:
    """`value`, with the derivative of `like`, which is the same but for rounding."""
    return with_derivative(lambda _, __, moved: moved, jax.lax.stop_gradient(value), like)


def plus_tangent_of(term: Callable[[Any], T], value: T, inputs: Any) -> T:
    """`value + term(inputs)` for a term that is zero, and is only computed for its derivative."""

    def correction(_: T, __: Any, moved: tuple[T, Any]) -> T:
        return jax.tree.map(jax.lax.add, moved[0], term(moved[1]))

    return with_derivative(correction, jax.lax.stop_gradient(value), (value, inputs))


def solve_in_two_parts(
    system: Callable[[Array, Array], Parts], solver: Callable[[Array, Array], Parts], *sides: Array
) -> Parts:
    """`lax.custom_linear_solve` of a symmetric system in two blocks of rows.

    They go in as one array, since JAX fails on a pytree of which only a part has a derivative.
    """

    def parts(whole: Array) -> Parts:
        return whole[: len(sides[0])], whole[len(sides[0]) :]

    found = jax.lax.custom_linear_solve(
        lambda whole: jnp.concatenate(system(*parts(whole))),
        jnp.concatenate(sides),
        lambda _, whole: jnp.concatenate(solver(*parts(whole))),
        symmetric=True,
    )
    return parts(found)
