"""A covariance that is never formed: each product with it is one pass over the rows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._kernels.arithmetic import cleared, dot
from .._kernels.compensated import Pair, split
from .rows import Rows
from .summary import Summary


class Centring(NamedTuple):
    """What turns rows into centred, rescaled columns, in the rows' own type."""

    mean: Pair  # (K, d)
    unit: Array  # (d,)
    valid: Array

    def apply(self, rows: Rows, table: Array) -> Array:
        return rows.centred(cleared(self.valid, table), self.mean) * self.unit[None]


def centring(mean: Pair, unit: Array, valid: Array, rows: Rows) -> Centring:
    return Centring(split(mean, rows.X.dtype), unit.astype(rows.X.dtype), valid)


def relative_weights(rows: Rows, summary: Summary) -> Array | None:
    """Weights whose mean is 1, which no sum can overflow on."""
    if rows.weights is None:
        return None
    return (cleared(summary.valid, rows.shares(summary.total)) * len(rows.X)).astype(rows.X.dtype)


def covariance_times(rows: Rows, centred: Centring, vectors: Array) -> Array:
    """For `rows` with `relative_weights`, and `vectors` of (d, k)."""

    def of_slab(slab: Rows, centred: Centring, vectors: Array) -> Array:
        X = centred.apply(slab, slab.X)
        scores = dot(X, vectors.astype(X.dtype)) * slab.row_weights()[:, None]
        return jnp.asarray(dot(scores.T, X).T, vectors.dtype)

    return rows._replace(y=None).total(of_slab, centred, vectors, least=16) / len(rows.X)
