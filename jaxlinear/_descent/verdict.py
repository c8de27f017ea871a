"""Whether a run has arrived. A small gradient can hide a large error along a flat direction."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._factor.tolerances import TRUSTED_ERROR
from .._linalg.iterations import Operator, conjugate_gradients
from .._math.arithmetic import is_float, norm, normal_noise, reciprocal, tree_where, zero_unless
from .._math.implicit import with_derivative
from .._status import Status, flag, has

T = TypeVar("T")

PROBE_TOLERANCE = 1e-4
MOST_CHECKING_STEPS = 500


class Ending(NamedTuple):
    """How a run ended, as far as the loop can tell."""

    params: Any
    at_rounding: Array  # whether the gradient is as small as rounding lets it be
    met_tol: Array
    uses_tol: Array  # whether the user gave one; a `tol` of 0 only keeps the run going
    diverged: Array
    mismatch: Array  # whether the user's own gradient is not that of the loss

    def status(self, gap: Array, comparable: Array | bool = True) -> Array:
        """`gap` bounds the relative distance to the exact answer, if that is unique."""
        near = gap <= TRUSTED_ERROR / 2
        converged = jnp.where(
            comparable, (gap <= TRUSTED_ERROR / 10) | (near & self.at_rounding), self.at_rounding
        )
        converged = jnp.where(
            self.uses_tol, self.met_tol & jnp.where(comparable, near, True), converged
        )
        return jnp.where(
            self.diverged, Status.DIVERGED.value, flag(~converged, Status.NOT_CONVERGED)
        )


def has_converged(status: Array) -> Array:
    return ~has(status, Status.NOT_CONVERGED | Status.DIVERGED | Status.WRONG_GRADIENT)


def with_derivative_of_optimum(fit: T, closed_form: Callable[..., T], *inputs: Any) -> T:
    """A run that has converged has the derivative of `closed_form(*inputs)`, and not of its steps.

    Those may have been too few for their derivative to settle, or none at all.
    """
    leaves, structure = jax.tree.flatten(fit)
    floats = {i: leaf for i, leaf in enumerate(leaves) if is_float(leaf)}

    def correction(_: Any, known: tuple, moved: tuple) -> dict[int, Array]:
        exact = jax.tree.leaves(closed_form(*moved[1]))
        return tree_where(known[2], {i: exact[i] for i in moved[0]}, moved[0])

    converged = has_converged(fit.status)  # type: ignore[attr-defined]
    floats = with_derivative(correction, lax.stop_gradient(floats), (floats, inputs, converged))
    return jax.tree.unflatten(structure, [floats.get(i, leaf) for i, leaf in enumerate(leaves)])


def solve_with_bound(
    times: Operator, targets: Array, used: Array, floor: Array
) -> tuple[Array, Array]:
    """H⁻¹ targets without forming H, and a bound on each column's error, or infinity.

    H has a unit diagonal where `used`, and no eigenvalue under `floor`. A random probe is solved
    for too: it has a part along every direction, so it cannot converge while a weak one is missed.
    """
    d = len(targets)
    probe = zero_unless(used[:, None], normal_noise(jax.random.key(0), (d, 1), targets.dtype))
    tolerance = PROBE_TOLERANCE / d**0.5
    both, residuals = conjugate_gradients(
        times, jnp.hstack([targets, probe]), tolerance, MOST_CHECKING_STEPS
    )
    # The probe's part along the weakest direction is above 1/100 in 99 draws of 100.
    inverse = jnp.where(residuals[-1] <= tolerance, 100 * norm(both[:, -1]), jnp.inf)
    inverse = jnp.minimum(inverse, jnp.where(floor > 0, reciprocal(floor), jnp.inf))
    missed = residuals[:-1] * norm(targets)
    return both[:, :-1], jnp.where(jnp.isfinite(inverse), missed * inverse, jnp.inf)
