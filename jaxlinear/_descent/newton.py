"""How far a point is from the minimum of a loss that has no closed form: one Newton step.

Distances are in the units that give the Hessian a unit diagonal, so the parameters' own do not
matter.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._api.fitting import compiled_fit
from .._backend import varying_like
from .._factor.inverse import invert_sums
from .._factor.tolerances import NEGLIGIBLE
from .._linalg.iterations import Operator, conjugate_gradients
from .._math.arithmetic import (
    diagonal,
    epsilon,
    finite_or_zero,
    norm,
    normal_noise,
    promote,
    reciprocal,
    safe_sqrt,
)
from .verdict import MOST_CHECKING_STEPS, solve_with_bound

MOST_DENSE = 512  # parameters; each costs a gradient. Beyond that no Hessian is formed
SCALING_ROUNDS, SCALING_PROBES = 8, 4


class Newton(NamedTuple):
    gap: Array  # a bound on the relative distance to a minimum
    flat: Array  # whether some direction has no measurable curvature
    solve: Callable[[Array], Array]  # linear; by the Hessian at the point, which is held still


def newton(loss: Callable[[Array], Array], point: Array, start: Array) -> Newton:
    """Check a minimum by a Newton step.

    If it lies at zero, `start` sets the scale to judge it on.
    """
    point, start, eps = *lax.stop_gradient((point, start)), epsilon(point)
    (loss_value, gradient), pull_back = jax.vjp(jax.value_and_grad(loss), point)
    loss_value, gradient, pull_back = lax.stop_gradient((loss_value, gradient, pull_back))

    def times(vectors: Array) -> Array:
        seeds = varying_like(vectors.T, gradient)
        return lax.map(lambda seed: pull_back((0 * loss_value, seed))[0], seeds).T

    def size(scale: Array) -> Array:
        natural = jnp.maximum(norm(scale * start), safe_sqrt(2 * jnp.abs(loss_value)))
        return jnp.maximum(norm(scale * point), NEGLIGIBLE * natural)

    if len(point) > MOST_DENSE:
        inverse_scale = _equilibrating(times, point)

        def scaled(vectors: Array) -> Array:
            return inverse_scale[:, None] * times(inverse_scale[:, None] * vectors)

        def iterate(_: object, b: Array) -> Array:
            return conjugate_gradients(scaled, b, eps**0.75, MOST_CHECKING_STEPS)[0]

        def solve(b: Array) -> Array:
            b = (inverse_scale * b)[:, None]
            return inverse_scale * lax.custom_linear_solve(scaled, b, iterate, symmetric=True)[:, 0]

        step, doubt = solve_with_bound(
            scaled, (inverse_scale * gradient)[:, None], inverse_scale > 0, 0 * loss_value
        )
        distance, most = norm(step[:, 0]) + doubt[0], size(reciprocal(inverse_scale))
        return Newton(
            _relative(distance, most), jnp.any((inverse_scale == 0) & (gradient != 0)), solve
        )

    inverse_factor, null, scale = _inverse(times(jnp.eye(len(point), dtype=point.dtype)))

    def solve_dense(b: Array) -> Array:
        return inverse_factor @ (b @ inverse_factor)

    gap = _relative(norm(scale * solve_dense(gradient)), size(scale))
    return Newton(gap, jnp.any(null != 0), solve_dense)


def _relative(distance: Array, size: Array) -> Array:
    return jnp.where(size > 0, distance * reciprocal(size), jnp.where(distance > 0, jnp.inf, 0))


@compiled_fit()
def _inverse(hessian: Array) -> tuple[Array, Array, Array]:
    """F with F Fᵀ = H⁺, the directions that it leaves out, and √ of the diagonal."""
    eps, hessian = epsilon(hessian), finite_or_zero(promote(hessian))
    found = invert_sums((hessian + hessian.T) / 2, eps / 2 * jnp.abs(diagonal(hessian)))
    return found.factor, found.null, found.scale


def _equilibrating(times: Operator, like: Array) -> Array:
    """Units that give the Hessian rows of about unit length, by Ruiz's method on random probes."""

    def improve(inverse_scale: Array, key: Array) -> tuple[Array, None]:
        probes = normal_noise(key, (len(like), SCALING_PROBES), like.dtype)
        sizes = (
            inverse_scale * norm(times(inverse_scale[:, None] * probes), 1) / SCALING_PROBES**0.5
        )
        return inverse_scale * reciprocal(safe_sqrt(sizes)), None

    keys = jax.random.split(jax.random.key(0), SCALING_ROUNDS)
    return lax.scan(improve, jnp.ones_like(like), keys)[0]
