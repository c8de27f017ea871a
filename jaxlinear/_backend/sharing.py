"""Rules for a `vmap` that shares X, so that the work on X is done once.

None has a derivative, and every array must come in as an argument.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from .._math.rows import Rows
from .control import all_batched, in_axes, is_symbolic

A = TypeVar("A")
B = TypeVar("B")

FEWEST_MEMBERS = 8  # that pay for a decomposition, or for each row's products


def by_target(function: Callable[..., tuple[A, B]], rows: Rows, *known: Any) -> tuple[A, B]:
    """`function(rows, *known)`, where a batch of y alone becomes more targets.

    Its first result must not depend on y, and its second has the targets along each last axis.
    If there are `known` arguments, they are a pair of the same kind.
    """
    if rows.y is None:
        return function(rows, *known)
    function = jax.jit(function)
    call = custom_vmap(lambda *args: function(*args))

    @call.def_vmap
    def rule(size: int, batched: Any, rows: Rows, *known: Any) -> tuple[Any, Any]:
        others = jax.tree.leaves((batched[0]._replace(y=None), batched[1:2]))
        if any(others) or not batched[0].y or is_symbolic(size):
            return all_batched(jax.vmap(function, tuple(in_axes(batched)))(rows, *known))
        assert rows.y is not None
        m, t = rows.y.shape[1], math.prod(rows.y.shape[2:])

        def side_by_side(leaf: Array, mapped: bool) -> Array:
            leaf = jnp.moveaxis(leaf if mapped else lax.broadcast(leaf, [size]), 0, -2)
            return leaf.reshape(*leaf.shape[:-2], size * t)

        of_X, of_y = call(
            rows._replace(y=side_by_side(rows.y.reshape(size, m, t), True)),
            *known[:1],
            *jax.tree.map(side_by_side, known[1:], tuple(batched[2:])),
        )
        of_y = jax.tree.map(lambda a: jnp.moveaxis(a.reshape(*a.shape[:-1], size, t), -2, 0), of_y)
        return (of_X, of_y), (jax.tree.map(lambda _: False, of_X), all_batched(of_y)[1])

    return call(rows, *known)


def by_weights(function: Callable[[Rows], A], together: Callable[[Rows], A], rows: Rows) -> A:
    """`function(rows)`, or for a batch of weights alone `together`, with (members, m) of them."""
    function = jax.jit(function)
    call = custom_vmap(lambda rows: function(rows))

    @call.def_vmap
    def rule(size: int, batched: Any, rows: Rows) -> tuple[A, Any]:
        others = any(jax.tree.leaves(batched[0]._replace(weights=None)))
        if others or is_symbolic(size) or size < FEWEST_MEMBERS:
            return all_batched(jax.vmap(function, (in_axes(batched[0]),))(rows))
        return all_batched(together(rows))

    return call(rows)


def by_penalty(found: A, together: Callable[..., A], of_X: Any, data: Any, penalty: Array) -> A:
    """`found`, or for a batch of penalties `together(data, penalties, mapped)` in its place.

    That is if `of_X` is shared. `mapped` marks the leaves of `data` that are not.
    Unless a derivative needs them, the factorisations behind `found` are then never run.
    """
    call = custom_vmap(lambda found, *_: found)

    @call.def_vmap
    def rule(size: int, batched: Any, found: A, of_X: Any, data: Any, penalty: Array) -> Any:
        shares_X = batched[3] and not any(jax.tree.leaves(batched[1]))
        if not shares_X or is_symbolic(size) or size < FEWEST_MEMBERS:
            return found, batched[0]
        return all_batched(together(data, penalty, batched[2]))

    return call(found, of_X, data, penalty)
