"""The optimizers that need no tuning."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from .._linalg.small import short_sum
from .._math.arithmetic import reciprocal
from .objective import Objective
from .settings import Settings


def default_optimizer(objective: Objective, settings: Settings) -> optax.GradientTransformation:
    if settings.batch_size is None:
        memory = 1.0 if objective.quadratic else 0.98
        found = optax.flatten(_accelerated(objective.curvature, memory))
    else:
        found = _stochastic(lax.stop_gradient(objective.step_size), settings.steps)
    if (precondition := objective.precondition) is None or not (
        settings.batch_size is None or objective.cheap
    ):
        return found
    return optax.chain(
        optax.stateless(lambda gradient, params: precondition(params, gradient)), found
    )


class _State(NamedTuple):
    momentum: Array  # the momentum that the last update already included
    age: Array  # steps since the last restart
    curvature: Array
    params: Array
    gradient: Array


def _inner(a: Array, b: Array) -> Array:
    return short_sum(lax.stop_gradient(a * b).ravel())


def _accelerated(curvature: Array, memory: float) -> optax.GradientTransformation:
    """Nesterov's method, restarted whenever it runs uphill, with steps of 1/L.

    L starts at `curvature`, and rises to the steepest change of gradient seen. It fades by
    `memory` at each step, which is 1 for a quadratic. Every step is smooth in the data, so a run
    can be differentiated in reverse, unlike one with a line search.
    """

    def init(params: Array) -> _State:
        zeros = jnp.zeros_like(params)
        return _State(zeros, jnp.zeros_like(curvature), lax.stop_gradient(curvature), params, zeros)

    def update(gradient: Array, state: _State, params: Array) -> tuple[Array, _State]:
        moved, turned = lax.stop_gradient((params - state.params, gradient - state.gradient))
        seen = jnp.sqrt(_inner(turned, turned) * reciprocal(_inner(moved, moved)))
        curvature = jnp.maximum(memory * state.curvature, seen)
        descent = -gradient * reciprocal(curvature)
        velocity = state.momentum + descent
        age = jnp.where(_inner(gradient, velocity) > 0, 0, state.age + 1)
        momentum = velocity * (age / (age + 3))
        return descent + momentum, _State(momentum, age, curvature, params, gradient)

    return optax.GradientTransformation(init, update)


def _stochastic(step_size: Any, steps: int) -> optax.GradientTransformation:
    """For minibatches: Adam, with a step that falls to zero so that their noise averages out."""
    return optax.chain(
        optax.scale_by_adam(b2=0.99, eps_root=1e-16),
        optax.scale_by_schedule(optax.cosine_decay_schedule(1.0, steps, exponent=2)),
        optax.stateless(lambda updates, _: -step_size * updates),
    )
