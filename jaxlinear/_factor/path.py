"""Ridge regression for a whole path of penalties, from one SVD."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._math.arithmetic import cleared, length, reciprocal, root
from .._stats.summary import Summary
from .spectrum import graded_svd
from .tolerances import blur


class Path(NamedTuple):
    """The SVD of the rows that stand in for the data. It has no derivative."""

    total: Array  # of the weights
    y: Array
    left: Array
    singular: Array  # zero where only rounding
    right: Array
    noise: Array
    outside: Array  # the length of the part of y that `left` does not span
    blur: Array  # with no penalty, a singular value under this is the data's own rounding

    def kept(self, alpha: Array) -> Array:
        return cleared((alpha > 0) | (self.singular > self.blur), self.singular)

    def damping(self, alpha: Array) -> Array:
        return root(alpha * reciprocal(self.total))

    def fit(self, alpha: Array) -> tuple[Array, Array]:
        """The coefficients along `right`, and to first order their likely error."""
        singular, inside = self.kept(alpha), self.left.T @ self.y
        inverse = reciprocal(jnp.hypot(singular, self.damping(alpha)))[:, None]
        share = singular[:, None] * inverse
        coef, moved = share * inverse * inside, self.noise[:, None] / 4
        residual = jnp.hypot(self.outside, length((1 - share**2) * inside))
        return coef, inverse * (moved * inverse * residual + share * length(moved * coef))


def path_of(summary: Summary, intercept: bool) -> Path:
    """Of a summary with a triangle or with its rows."""
    X, y, rest = summary.unsquared()
    left, singular, right, noise = graded_svd(X)
    possible = jnp.arange(len(singular)) < summary.count - intercept
    real = possible & (singular > noise)
    left = cleared(real, left)
    return Path(
        summary.total,
        y,
        left,
        cleared(real, singular),
        right,
        cleared(possible, noise),
        jnp.hypot(length(y - left @ (left.T @ y)), rest),
        length(right * blur(summary), 1),
    )
