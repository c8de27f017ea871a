"""What the columns of X can and cannot tell apart."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._factor import Factor, factorise
from ..._math.arithmetic import norm, reciprocal
from ..._stats.summary import Summary


class RowSpace(NamedTuple):
    """The combinations of coefficients that the data determines: the row space of X.

    It is judged on unit-length columns, so that units do not matter.
    """

    inverse_scale: Array  # (d,)
    basis: Array  # B, where B Bᵀ projects on the span
    whole: Array

    def holds(self, vectors: Array, eps: Array | float) -> Array:
        """For each row of `vectors`, whether it lies in the span of data rounded by `eps`."""
        scaled = vectors * self.inverse_scale
        outside = norm(scaled - scaled @ self.basis @ self.basis.T, 1)
        return self.whole | (outside <= eps**0.4 * jnp.maximum(norm(scaled, 1), 1))

    def holds_axes(self, eps: Array | float) -> Array:
        """For each coefficient, whether the data determines it."""
        return self.whole | (1 - jnp.sum(self.basis**2, 1) <= 64 * eps)


def analyse(summary: Summary) -> tuple[Factor, RowSpace]:
    """The factor of the unit-length columns, and their row space."""
    std, abs_mean = lax.stop_gradient(summary.std), summary.abs_mean
    size = jnp.where(summary.varies, std, abs_mean)
    inverse_scale = reciprocal(jnp.where(size > 0, size, 1))
    factor = factorise(summary.scaled(inverse_scale), method="qr")
    return factor, RowSpace(inverse_scale, factor.row_space(), ~factor.inverse.deficient)
