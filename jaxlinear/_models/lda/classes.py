"""The classes' priors and means."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ..._linalg.small import short_sum
from ..._math.arithmetic import reciprocal, safe_sqrt
from ..._math.compensated import DoubleWord
from ..._stats.summary import Summary
from ..._status import Status, flag, has, unless_invalid
from .shrinkage import Shrunk


class Classes(NamedTuple):
    priors: Array  # (classes,); 0 for an absent class
    centre: DoubleWord  # (1, d)
    offsets: Array  # (classes, d): the class means less the centre
    status: Array

    @property
    def valid(self) -> Array:
        return ~has(self.status, Status.INVALID_INPUT)

    @property
    def between_rows(self) -> Array:
        """A matrix B of K − 1 rows, for which BᵀB is the between-class covariance."""
        amplitudes = safe_sqrt(self.priors)[:, None]
        rows = amplitudes * self.offsets
        # Σ √πₖ·rowₖ = 0, so a reflection of √π onto the first axis empties the first row.
        return rows[1:] - amplitudes[1:] * (rows[:1] / (1 + amplitudes[:1]))


def weigh_classes(summary: Summary, shrunk: Shrunk, priors: Array | None) -> Classes:
    present = shrunk.class_weights > 0
    given, valid = shrunk.class_weights, shrunk.valid
    if priors is not None:
        valid &= jnp.all((priors >= 0) & jnp.isfinite(priors)) & jnp.any(present & (priors > 0))
        given = jnp.where(valid & present, priors, 0)
    priors = given * reciprocal(short_sum(given))
    status = unless_invalid(valid, flag(~jnp.all(present), Status.EMPTY_CLASS))
    centre, offsets = summary.class_offsets(priors)
    return Classes(priors, centre, offsets, status)
