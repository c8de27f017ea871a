"""The optimizers that need no tuning."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from .._linalg.small import dot, short_sum
from .._math.arithmetic import norm, reciprocal

# The condition number of the Hessian that a preconditioned run meets, at most. Nesterov's method
# then gains a digit in about 25 steps.
MOST_CONDITION = 100


class _State(NamedTuple):
    momentum: Array  # the momentum that the last update already included
    age: Array  # steps since the last restart
    curvature: Array
    params: Array
    gradient: Array


def _inner(a: Array, b: Array) -> Array:
    return short_sum(lax.stop_gradient(a * b).ravel())


def accelerated(curvature: Array, memory: float = 0.98) -> optax.GradientTransformation:
    """Nesterov's method, restarted whenever it runs uphill, with steps of 1/L.

    L starts low, at `curvature`, and rises to the steepest change of gradient seen. It fades by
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

    return optax.flatten(optax.GradientTransformation(init, update))


def weak_directions(hessian: Array, root: Array) -> Array:
    """B for `preconditioned`, from a `root` F with F Fᵀ = H⁻¹.

    (I + B Bᵀ) H = H + ‖H‖/100. That leaves the strong directions as they are, and lifts the weak.
    """
    return lax.stop_gradient(root * lax.sqrt(norm(hessian.ravel()) / MOST_CONDITION))


def preconditioned(gradient: Array, weak: Array) -> Array:
    return gradient + dot(weak, dot(weak.T, gradient))


def stochastic(step_size: Any, steps: int) -> optax.GradientTransformation:
    """For minibatches: Adam, with a step that falls to zero so that their noise averages out.

    The step starts at about a tenth of the size of each parameter.
    """
    return optax.chain(
        optax.scale_by_adam(b2=0.99, eps_root=1e-16),
        optax.scale_by_schedule(optax.cosine_decay_schedule(1.0, steps, exponent=2)),
        optax.stateless(lambda updates, _: -lax.stop_gradient(step_size) * updates),
    )
