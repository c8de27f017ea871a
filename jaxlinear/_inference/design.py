"""What the columns of X can and cannot tell apart."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._factor.factor import Factor, factor
from .._kernels.arithmetic import length, reciprocal, where
from .._stats.summary import Summary


class Span(NamedTuple):
    """The combinations of coefficients that the data determines: the row space of X.

    It is judged on unit-length columns, so that units do not matter.
    """

    unit: Array  # (d,)
    basis: Array  # B, where B Bᵀ projects on the span
    whole: Array

    def holds(self, vectors: Array, eps: Array | float) -> Array:
        """For each row of `vectors`, whether it lies in the span of data rounded by `eps`."""
        scaled = vectors * self.unit
        outside = length(scaled - scaled @ self.basis @ self.basis.T, 1)
        return self.whole | (outside <= eps**0.4 * jnp.maximum(length(scaled, 1), 1))

    def holds_axes(self, eps: Array | float) -> Array:
        """For each coefficient, whether the data determines it."""
        return self.whole | (1 - jnp.sum(self.basis**2, 1) <= 64 * eps)


def analyse(summary: Summary) -> tuple[Summary, Factor, Span]:
    """The summary of unit-length columns, its factor, and its span."""
    spread, level = lax.stop_gradient((summary.spread, summary.level))
    unit = reciprocal(
        where(spread > summary.data_epsilon * level, spread, where(level > 0, level, 1))
    )
    scaled = summary.scaled(unit)
    found = factor(scaled)
    null = lax.stop_gradient(found.null)
    return scaled, found, Span(unit, jnp.eye(len(unit)) - null @ null.T, ~found.deficient)
