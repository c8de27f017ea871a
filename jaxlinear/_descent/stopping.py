"""When a run stops. A small gradient is not enough: along a flat direction it hides a long way."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._factor.tolerances import TRUSTED_ERROR
from .objective import Objective, default_tol
from .settings import Controls, Settings

NEAR = TRUSTED_ERROR / 100
# A run gains when it beats its record by this share. It has stalled once it has not done so for a
# quarter of its steps, and for at least a few. One that is known to be far gets longer, since it
# may be passing a saddle point.
GAIN, IDLE_STEPS, IDLE_STEPS_IF_FAR = 0.1, 5, 200
# Parameters that are this many tolerances from the answer may be as near as their rounding allows.
ROUNDING_DISTANCE = 300


class Record(NamedTuple):
    """The least distance so far, or where that is unknown the least gradient."""

    least: Array
    step: Array  # at which it was set
    distance: Array  # of the latest point

    def has_stalled(self, taken: Array) -> Array:
        far = (self.distance > NEAR) & (self.distance < jnp.inf)
        fewest = jnp.where(far, IDLE_STEPS_IF_FAR, IDLE_STEPS)
        return taken - self.step >= jnp.maximum(taken // 4, fewest)


class Rule(NamedTuple):
    objective: Objective
    tol: Any
    is_given: bool  # whether `tol` is the user's
    stops_early: bool
    knows_gradient: bool  # of all rows, at every step

    def record(self, old: Record | None, params: Any, gradient_norm: Array, taken: Array) -> Record:
        distance = jnp.full_like(gradient_norm, jnp.inf)
        if self.stops_early and self.objective.distance is not None:
            distance = lax.stop_gradient(self.objective.distance(lax.stop_gradient(params)))
        measure = jnp.where(distance < jnp.inf, distance, gradient_norm)
        if old is None:
            return Record(measure, taken, distance)
        gains = measure < (1 - GAIN) * old.least
        return Record(
            jnp.where(gains, measure, old.least), jnp.where(gains, taken, old.step), distance
        )

    @property
    def waits_for_blocks(self) -> bool:
        """Whether the objective's own `near` decides instead, between blocks of steps."""
        return self.objective.near is not None and not self.is_given

    def is_small(self, gradient_norm: Array) -> Array:
        return self.knows_gradient & (gradient_norm <= self.tol) & (self.tol > 0)

    def has_arrived(self, gradient_norm: Array, record: Record, taken: Array) -> Array:
        small, distance = self.is_small(gradient_norm), record.distance
        if self.waits_for_blocks:
            return jnp.array(False)
        if self.is_given:
            return small & ((distance <= TRUSTED_ERROR / 4) | ~(distance < jnp.inf))
        at_floor = small | (distance <= ROUNDING_DISTANCE * self.tol)
        at_rest = (distance <= NEAR) | (gradient_norm == 0)
        return small & at_rest | at_floor & record.has_stalled(taken)


def rule_for(objective: Objective, start: Any, controls: Controls, settings: Settings) -> Rule:
    tol = default_tol(start) if controls.tol is None else controls.tol
    knows_gradient = settings.batch_size is None or objective.cheap
    return Rule(objective, tol, controls.tol is not None, settings.stops_early, knows_gradient)
