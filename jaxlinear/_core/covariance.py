"""A covariance matrix as something to multiply by: held whole, or as the rows behind it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._kernels.arithmetic import dot, reciprocal
from .rows import Rows
from .summary import Summary


class Dense(NamedTuple):
    matrix: Array  # (c, d): all columns against the features

    def times(self, vectors: Array) -> Array:
        """The features' covariance with the combinations `vectors` of the leading columns."""
        return dot(self.matrix[: len(vectors)].T, vectors)


class Factored(NamedTuple):
    """For wide data, whose d×d matrix is larger than the rows."""

    features: Array  # (m, d), centred
    targets: Array  # (m, c − d), centred
    shares: Array  # (m,)

    def times(self, vectors: Array) -> Array:
        """The features' covariance with the combinations `vectors` of the leading columns."""
        d = self.features.shape[1]
        scores = dot(self.features, vectors[:d])
        if len(vectors) > d:
            scores += dot(self.targets, vectors[d:])
        return dot(self.features.T, self.shares[:, None] * scores)


Covariance = Dense | Factored


def factored(rows: Rows, summary: Summary) -> Factored:
    features, targets = jnp.split(rows.centred(summary.mean), [rows.X.shape[1]], axis=1)
    return Factored(features, targets, rows.shares(summary.total))


def rescaled(covariance: Covariance, scale: Array) -> Covariance:
    """The covariance of the features divided by `scale`, for data without targets."""
    unit = reciprocal(scale)
    if isinstance(covariance, Dense):
        return Dense(covariance.matrix * unit[:, None] * unit[None])
    return covariance._replace(features=covariance.features * unit[None])
