"""Whether a run has arrived. A small gradient can hide a large error along a flat direction."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._api.status import Status, flag
from .._factor.iterations import Operator, conjugate_gradients
from .._factor.tolerances import TRUSTED_ERROR
from .._math.arithmetic import length, reciprocal

PROBE_TOLERANCE = 1e-4
MOST_CHECKING_STEPS = 500


class Ending(NamedTuple):
    """How a run ended, as far as the loop can tell."""

    params: Any
    at_rounding: Array  # whether the gradient is as small as rounding lets it be
    met_tol: Array | None  # None without a `tol`
    uses_tol: Array | None  # a `tol` of 0 only keeps the run going
    diverged: Array
    mismatch: Array  # whether the user's own gradient is not that of the loss

    def status(self, gap: Array, comparable: Array | bool = True) -> Array:
        """`gap` bounds the relative distance to the exact answer, if that is unique."""
        near = gap <= TRUSTED_ERROR / 2
        converged = jnp.where(
            comparable, (gap <= TRUSTED_ERROR / 10) | (near & self.at_rounding), self.at_rounding
        )
        if self.met_tol is not None and self.uses_tol is not None:
            converged = jnp.where(
                self.uses_tol, self.met_tol & jnp.where(comparable, near, True), converged
            )
        return jnp.where(
            self.diverged, Status.DIVERGED.value, flag(~converged, Status.NOT_CONVERGED)
        )


def solve_with_bound(
    times: Operator, targets: Array, used: Array, floor: Array
) -> tuple[Array, Array]:
    """H⁻¹ targets without forming H, and a bound on each column's error, or infinity.

    H has a unit diagonal where `used`, and no eigenvalue under `floor`. A random probe is solved
    for too: it has a part along every direction, so it cannot converge while a weak one is missed.
    """
    d = len(targets)
    probe = jax.random.normal(jax.random.key(0), (d, 1), jnp.float32) * used[:, None]
    tolerance = PROBE_TOLERANCE / d**0.5
    both, residuals = conjugate_gradients(
        times, jnp.hstack([targets, probe]), tolerance, MOST_CHECKING_STEPS
    )
    # The probe's part along the weakest direction is above 1/100 in 99 draws of 100.
    inverse = jnp.where(residuals[-1] <= tolerance, 100 * length(both[:, -1]), jnp.inf)
    inverse = jnp.minimum(inverse, jnp.where(floor > 0, reciprocal(floor), jnp.inf))
    missed = residuals[:-1] * length(targets)
    return both[:, :-1], jnp.where(jnp.isfinite(inverse), missed * inverse, jnp.inf)
