"""What a search for ridge's penalty holds fixed."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ..._factor.ridge_path import RidgePath, ridge_path
from ..._factor.tolerances import NEGLIGIBLE, wanted_accuracy
from ..._math.arithmetic import as_diagonal, promote, reciprocal, safe_sqrt, zero_unless
from ..._math.rows import Rows
from ..._stats.summary import Summary
from .solve import leave_out, make_problem


def with_targets_over(rows: Rows, unit: Array) -> Rows:
    """Divide each target by its `unit`. That is a power of two, so nothing is rounded."""
    y, *y_low = (
        (promote(word).reshape(len(word), -1) / unit).astype(rows.X.dtype)
        for word in (rows.targets, *rows.y_low)
    )
    return rows._replace(y=y, y_low=tuple(y_low))


class Errors(NamedTuple):
    """Each is (alphas, targets), for targets of about unit spread."""

    squares: Array  # the mean squared held-out error
    prediction_error: Array  # the likely mean squared error of the predictions themselves

    @property
    def doubt(self) -> Array:
        """The likely relative error of the worst of `squares`."""
        return 2 * jnp.sqrt(
            jnp.max(self.prediction_error / jnp.maximum(self.squares, NEGLIGIBLE**4))
        )

    def are_exact(self, data_epsilon: Array | float) -> Array:
        return self.doubt <= wanted_accuracy(data_epsilon, self.prediction_error)


class Candidates(NamedTuple):
    alphas: Array
    weights: Array | None  # of the features' penalties

    def path(self, summary: Summary) -> tuple[RidgePath, Array]:
        """The path and the penalties per unit of weight.

        `summary` is about zero without an intercept.
        """
        penalties = self.alphas * reciprocal(summary.total)
        summary, weights, kept = leave_out(summary, self.weights)
        if kept is None:
            return ridge_path(summary, jnp.min(penalties), None), penalties
        # A path needs full rank, so each column that is left out gets a variance of its own.
        summary = summary.with_rows(as_diagonal(1.0 - kept), jnp.zeros_like(summary.xy))
        path = ridge_path(summary, jnp.min(penalties), weights)
        return path._replace(basis=zero_unless(kept[:, None], path.basis)), penalties

    def unit(self, summary: Summary) -> Array:
        """What the columns are multiplied by for all to have the same penalty.

        A column with none becomes so large that the penalty is lost in its rounding, and that it
        outweighs every other column wherever there are too few rows for both.
        """
        if self.weights is None:
            return jnp.ones_like(summary.rounding)
        damping = safe_sqrt(jnp.max(self.alphas) * reciprocal(summary.total))
        penalised, eps = reciprocal(safe_sqrt(self.weights)), summary.data_epsilon
        huge = jnp.maximum(damping / eps, jnp.max(summary.std * penalised) / eps**0.5)
        free = jnp.where(damping > 0, huge * reciprocal(summary.std), 1)
        return jnp.where(self.weights > 0, penalised, free)

    def equally_penalised(self, summary: Summary) -> Summary:
        return summary if self.weights is None else summary.scaled(self.unit(summary))

    def problem(
        self, summary: Summary, alpha: Array, intercept: bool
    ) -> tuple[Summary, Array, Array | None]:
        """The arguments of `solution` for one penalty."""
        summary, penalty, _ = make_problem(summary, alpha, intercept)
        assert penalty is not None
        summary, weights, _ = leave_out(summary, self.weights)
        return summary, penalty, weights
