"""Shrinking the pooled covariance C to keep·C + diag(target)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.rows import Rows
from .._core.summarize import differentiable_summary
from .._core.summary import Summary
from .._kernels.arithmetic import dot, epsilon, reciprocal, root


class Shrunk(NamedTuple):
    keep: Array
    target: Array  # (d,)
    class_weights: Array  # (classes,)
    valid: Array


def prepare(rows: Rows, n_classes: int, shrinkage: Array | None) -> tuple[Rows, Array | Shrunk]:
    """None stands for "auto", which needs passes of its own. A number waits for the summary."""
    return _ledoit_wolf(rows, n_classes) if shrinkage is None else (rows, shrinkage)


def resolve(summary: Summary, amount: Array | Shrunk) -> Shrunk:
    return amount if isinstance(amount, Shrunk) else _fixed(summary, amount)


def _fixed(summary: Summary, shrinkage: Array) -> Shrunk:
    """(1 − γ) C + γ tr(C)/d I."""
    valid = summary.valid & (shrinkage >= 0) & (shrinkage <= 1)
    summary, shrinkage = summary.cleared(valid), jnp.where(valid, shrinkage, 0)
    target = jnp.broadcast_to(shrinkage * jnp.mean(summary.variances), summary.variances.shape)
    return Shrunk(1 - shrinkage, target, summary.weight.high, valid)


def _ledoit_wolf(rows: Rows, n_classes: int) -> tuple[Rows, Shrunk]:
    """Shrink each class's correlation matrix by Ledoit and Wolf's amount γₖ, as scikit-learn does.

    The rows come back with their weights times 1 − γₖ, which leaves the class means where they are.
    """
    labels = rows.labels
    assert labels is not None
    summary = differentiable_summary(rows, n_classes, covariance=False)
    valid = summary.valid
    rows, summary = rows.cleared(valid), summary.cleared(valid)
    centred = rows.centred(summary.mean)
    m, d = centred.shape

    @jax.checkpoint
    def of_class(label: Array) -> tuple[Array, Array]:
        shares = jnp.where(labels == label, rows.shares(summary.weight.high[label]), 0)[:, None]
        deviation = root(jnp.sum(shares * centred**2, 0))
        varies = deviation > epsilon(deviation) * jnp.abs(summary.mean.high[label])
        unit = jnp.where(varies, reciprocal(deviation), 0)
        standard = jnp.where(shares > 0, centred, 0) * unit[None]
        weighted = root(shares) * standard
        energy = jnp.sum((dot(weighted.T, weighted) if d <= m else dot(weighted, weighted.T)) ** 2)
        level = jnp.mean(varies.astype(unit.dtype))
        fourth = jnp.sum(shares[:, 0] * jnp.sum(standard**2, 1) ** 2)
        noise = (fourth - energy) * reciprocal(jnp.sum(shares > 0).astype(unit.dtype))
        distance = energy - d * level**2
        amount = jnp.clip(noise * reciprocal(distance), 0, 1)
        amount = jnp.where(distance > 16 * epsilon(unit) * energy, amount, 0)
        return amount, amount * level * jnp.where(varies, deviation**2, 1)

    amounts, targets = lax.map(of_class, jnp.arange(n_classes, dtype=jnp.int32))
    shares = summary.weight.high * reciprocal(summary.total)
    kept = jnp.maximum(1 - amounts, epsilon(amounts))
    weights = rows.row_weights() * kept.at[labels].get(mode="clip")
    shrunk = Shrunk(jnp.sum(shares * kept), dot(shares, targets), summary.weight.high, valid)
    return rows._replace(weights=weights), shrunk
