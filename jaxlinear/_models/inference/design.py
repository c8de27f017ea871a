"""What the columns of X can and cannot tell apart."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._factor import Factor, factorise
from ..._math.arithmetic import length, reciprocal
from ..._stats.summary import Summary


class RowSpace(NamedTuple):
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


def analyse(summary: Summary) -> tuple[Factor, RowSpace]:
    """The factor of the unit-length columns, and their row space."""
    spread, level = lax.stop_gradient(summary.spread), summary.level
    size = jnp.where(summary.varies, spread, level)
    unit = reciprocal(jnp.where(size > 0, size, 1))
    factor = factorise(summary.scaled(unit), route="qr")
    return factor, RowSpace(unit, factor.row_space(), ~factor.inverse.deficient)
