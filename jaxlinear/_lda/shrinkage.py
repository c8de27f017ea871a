"""Shrinking the pooled covariance C to keep·C + diag(target)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._factor.driver import summarise
from .._kernels.arithmetic import cleared, epsilon, reciprocal, root, short_sum, where
from .._kernels.device import widen
from .._stats.rows import Rows
from .._stats.summary import Summary


class Shrunk(NamedTuple):
    keep: Array | None  # None, with `target`, if there is no shrinkage
    target: Array | None  # (d,)
    class_weights: Array  # (classes,)
    valid: Array


def by_amount(summary: Summary, shrinkage: Array | None) -> Shrunk:
    """(1 − γ) C + γ tr(C)/d I."""
    if shrinkage is None:
        return Shrunk(None, None, summary.weights, summary.valid)
    usable = (shrinkage >= 0) & (shrinkage <= 1)
    shrinkage, variances = where(usable, shrinkage, 0), summary.variances
    target = jnp.broadcast_to(shrinkage * short_sum(variances) / len(variances), variances.shape)
    return Shrunk(1 - shrinkage, target, summary.weights, summary.valid & usable)


def ledoit_wolf(rows: Rows, n_classes: int) -> tuple[Rows, Shrunk]:
    """Shrink each class's correlation matrix by Ledoit and Wolf's amount γₖ, as scikit-learn does.

    The rows come back with their weights times 1 − γₖ, which leaves the class means where they are.
    """
    labels = rows.labels
    assert labels is not None
    summary = summarise(rows, n_classes, "variances")
    rows = rows.cleared(summary.valid)
    centred = rows.centred(rows.X, summary.mean)
    m, d = centred.shape

    @jax.checkpoint
    def of_class(label: Array) -> tuple[Array, Array]:
        shares = cleared(labels == label, rows.shares(summary.weights[label]))[:, None]
        deviation = root(jnp.sum(shares * centred**2, 0))
        varies = deviation > summary.data_epsilon * jnp.abs(summary.mean.value[label])
        standard = where(shares > 0, centred, 0) * where(varies, reciprocal(deviation), 0)
        weighted = root(shares) * standard
        energy = jnp.sum((weighted.T @ weighted if d <= m else weighted @ weighted.T) ** 2)
        level = jnp.mean(varies.astype(energy.dtype))
        fourth = jnp.sum(shares[:, 0] * jnp.sum(standard**2, 1) ** 2)
        noise = (fourth - energy) * reciprocal(jnp.sum(shares > 0).astype(energy.dtype))
        distance = energy - d * level**2
        amount = jnp.clip(noise * reciprocal(distance), 0, 1)
        amount = where(distance > 16 * epsilon(energy) * energy, amount, 0)
        return amount, amount * level * where(varies, deviation**2, 1)

    amounts, targets = lax.map(of_class, jnp.arange(n_classes, dtype=jnp.int32))
    shares = summary.weights * reciprocal(summary.total)
    kept = jnp.maximum(1 - amounts, epsilon(amounts))
    weights = widen(rows.row_weights()) * kept.at[labels].get(mode="clip")
    shrunk = Shrunk(shares @ kept, shares @ targets, summary.weights, summary.valid)
    return rows._replace(weights=weights), shrunk
