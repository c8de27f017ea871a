"""What the loop descends on. Parameters are any pytree of arrays of one float type."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from .._linalg.small import short_sum
from .._math.arithmetic import epsilon
from .._math.rows import Rows


class Objective(NamedTuple):
    """A minibatch argument of None stands for all the rows."""

    value: Callable[[Any, Rows | None], tuple[Array, Array]]  # to minimise; in the user's units
    gradient: Callable[[Any, Rows | None], Any]  # hand-derived
    gradient_norm: Callable[[Any, Any], Array]  # free of units, from parameters and gradient
    ceiling: Array  # a value that no sensible parameters exceed
    default: optax.GradientTransformation  # the optimizer, unless the user has one
    valid: Array
    export: Callable[[Any], Any]  # from parameters to what the trace shows of them
    rows: Rows | None = None  # that minibatches are taken from
    cheap: bool = True  # whether all the rows cost no more than a minibatch
    # The relative distance from the exact answer, where that is known and unique; else infinite.
    distance: Callable[[Any], Array] | None = None
    # For a user's own loss, whether a small gradient means that the minimum is near. It is asked
    # only between blocks, and the value only for the trace.
    near: Callable[[Any], Array] | None = None
    # For `default`: a minibatch's gradient with less noise, where `gradient` is not linear in it.
    variance_reduced: Callable[[Array, Rows | None], Array] | None = None


def default_tol(like: Any) -> float:
    return max(8 * epsilon(jax.tree.leaves(like)[0]), 1e-12)


def tree_norm(tree: Any) -> Array:
    """The Euclidean norm of all leaves. It only judges a run, so it has no derivative."""
    leaves = jax.tree.leaves(lax.stop_gradient(tree))
    return jnp.sqrt(short_sum(jnp.concatenate([leaf.ravel() for leaf in leaves]) ** 2))
