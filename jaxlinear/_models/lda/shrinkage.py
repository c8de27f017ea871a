"""Shrinking the pooled covariance C to keep·C + diag(target)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ..._factor import summarise
from ..._math.arithmetic import epsilon, promote, reciprocal, safe_sqrt, zero_unless
from ..._math.rows import Rows
from ..._stats.groups import squared_norms_by_class
from ..._stats.summary import Summary


class Shrunk(NamedTuple):
    keep: Array | None  # None, with `target`, if there is no shrinkage
    target: Array | None  # (d,)
    class_weights: Array  # (classes,)
    valid: Array


def by_amount(summary: Summary, shrinkage: Array | None, d: int | None = None) -> Shrunk:
    """(1 − γ) C + γ tr(C)/d I. Rows in a basis of their span still count all `d` features."""
    if shrinkage is None:
        return Shrunk(None, None, summary.weights, summary.valid)
    usable = (shrinkage >= 0) & (shrinkage <= 1)
    shrinkage, variances = jnp.where(usable, shrinkage, 0), summary.variances
    target = jnp.broadcast_to(
        shrinkage * jnp.sum(variances) / (d or len(variances)), variances.shape
    )
    return Shrunk(1 - shrinkage, target, summary.weights, summary.valid & usable)


def ledoit_wolf(rows: Rows, n_classes: int) -> tuple[Rows, Shrunk]:
    """Shrink each class's correlation matrix by Ledoit and Wolf's amount γₖ, as scikit-learn does.

    A column that is constant in a class counts there with its pooled variance, or failing that with
    the variance between the classes, so that its unit does not matter.

    The rows come back with their weights times 1 − γₖ, which leaves the class means where they are.
    """
    summary = summarise(rows, n_classes, "rows")
    rows, d = rows.zero_unless(summary.valid), rows.X.shape[1]
    centred = rows.centred_X(summary.x_centre)
    shares = promote(rows.row_weights())[:, None] * rows.of_class(
        reciprocal(summary.weights)[:, None]
    )

    deviations = safe_sqrt(rows.class_sums(shares * centred**2, n_classes))
    # In a constant column, all that is left is the rounding of its mean.
    left_over = jnp.abs(rows.class_sums(shares * centred, n_classes))
    varying = deviations > jnp.maximum(
        summary.mean_epsilon[0] * jnp.abs(summary.means), 2 * left_over
    )
    standard = centred * rows.of_class(zero_unless(varying, reciprocal(deviations)))
    energy = squared_norms_by_class(rows.with_X(safe_sqrt(shares) * standard), n_classes)
    mean_variance = jnp.mean(varying, 1, float)
    per_row = jnp.hstack([shares * jnp.sum(standard**2, 1, keepdims=True) ** 2, shares > 0])
    fourth, counts = rows.class_sums(per_row, n_classes).T
    noise, distance = (fourth - energy) * reciprocal(counts), energy - d * mean_variance**2
    amounts = jnp.clip(noise * reciprocal(distance), 0, 1)
    amounts = zero_unless(distance > 16 * epsilon(energy) * energy, amounts)

    priors, variances = (
        summary.weights * reciprocal(summary.total),
        zero_unless(varying, deviations**2),
    )
    pooled, between = priors @ variances, priors @ summary.class_offsets(priors)[1] ** 2
    stand_in = jnp.where(between > summary.mean_error**2, between, 1 + summary.abs_mean**2)
    stand_in = jnp.where(pooled > 0, pooled, stand_in)
    targets = (amounts * mean_variance)[:, None] * jnp.where(varying, variances, stand_in)
    kept = jnp.maximum(1 - amounts, epsilon(amounts))
    weights = jnp.ones(len(rows.X)) if rows.weights is None else rows.weights.astype(float)
    weights *= rows.of_class(kept[:, None])[:, 0]
    shrunk = Shrunk(priors @ kept, priors @ targets, summary.weights, summary.valid)
    return rows._replace(weights=weights), shrunk
