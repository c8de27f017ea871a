"""Classifying rows by an LDA's public fields.

With D for all the directions, the score of class k is log πₖ − ‖D(x − mₖ)‖²/2. Less a constant of
the row, that is linear in x, with the slopes DᵀD mₖ.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..._linalg.small import dot
from ..._math.arithmetic import zero_unless
from ..._math.implicit import plus_tangent_of
from ..._math.rows import Rows

# A likelihood ratio is cut to e to this power, so that a derivative stays finite in float32.
MOST_LOG_RATIO = 60


def slopes_along(directions: Array, offsets: Array) -> Array:
    return dot(dot(offsets, directions.T), directions)


class Rule(NamedTuple):
    centre: tuple[Array, Array]  # words of (1, d): the mean of the class means under the priors
    offsets: Array  # (classes, d): the class means less the centre
    slopes: Array  # (classes, d)
    directions: Array  # (k, d)
    priors: Array
    labels: Array

    @property
    def log_priors(self) -> Array:
        possible = self.priors > 0
        return jnp.where(possible, jnp.log(jnp.where(possible, self.priors, 1)), -jnp.inf)

    def transform(self, rows: Rows) -> Array:
        return rows.centred_X(self.centre) @ self.directions.T

    def scores(self, rows: Rows) -> Array:
        thresholds = jnp.sum(self.slopes * self.offsets, 1) / 2 - self.log_priors
        return rows.centred_X(self.centre) @ self.slopes.T - thresholds

    def log_likelihoods(self, rows: Rows) -> Array:
        """Measured from each row's best class, so that a far class costs no digits."""
        apart = jax.lax.map(
            lambda own: jnp.sum((self.slopes - own[0]) * (self.offsets - own[1]), 1) / 2,
            (self.slopes, self.offsets),
            batch_size=32,
        )
        best = jnp.argmax(self.scores(rows), 1)
        return (rows.centred_X(self.centre) - self.offsets[best]) @ self.slopes.T - apart[best]

    def posterior(self, rows: Rows) -> tuple[Array, Array]:
        """Log-probabilities and probabilities, with their derivatives at a prior of zero."""
        likelihoods = self.log_likelihoods(rows)
        odds = likelihoods + self.log_priors
        logs = jax.nn.log_softmax(odds)

        def of_zero_priors(inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            priors, ratios, probabilities = inputs
            gained = zero_unless(priors == 0, priors) * jnp.exp(jnp.minimum(ratios, MOST_LOG_RATIO))
            total = jnp.sum(gained, 1, keepdims=True)
            return -total + 0 * gained, gained - total * probabilities

        ratios = likelihoods - jax.nn.logsumexp(odds, 1, keepdims=True)
        found = logs, jnp.exp(logs)
        return plus_tangent_of(of_zero_priors, found, (self.priors, ratios, found[1]))

    def likeliest(self, rows: Rows) -> Array:
        odds = self.log_likelihoods(rows) + self.log_priors
        return jnp.where(jnp.isfinite(jnp.max(odds, 1)), jnp.argmax(odds, 1), -1)
