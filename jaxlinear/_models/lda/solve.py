"""Fisher's directions: whiten the within-class covariance, then find the class means' axes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._factor import factorise
from ..._factor.factor import Whitener
from ..._factor.pairs import class_axes, oriented
from ..._factor.tolerances import TRUSTED_ERROR
from ..._linalg.small import dot, short_max, short_sum
from ..._math.arithmetic import ratio, reciprocal, safe_sqrt
from ..._stats.summary import Summary
from ..._status import Status, flag, unless_invalid
from .classes import Classes
from .shrinkage import Shrunk


class Discriminants(NamedTuple):
    eigenvalues: Array  # (k,)
    directions: Array  # all of them, also those after the kth
    coef: Array  # (classes, d): C⁻¹ times each offset
    status: Array


def whitening(summary: Summary, shrunk: Shrunk, classes: Classes) -> Whitener:
    """F with Fᵀ C F = I, for the shrunk within-class covariance C."""
    if shrunk.keep is None:
        return factorise(summary).whitening(classes.between_rows)
    found = factorise(summary.times(shrunk.keep), shrunk.target).whitening(classes.between_rows)
    # The target comes from the variances, which lose digits beside a far class.
    target_error = short_sum(summary.rounding) * reciprocal(short_sum(summary.variances))
    return found._replace(error=found.error + target_error)


def discriminants(summary: Summary, shrunk: Shrunk, classes: Classes, k: int) -> Discriminants:
    """Solve S_B w = λ S_W w.

    With w = F v, each v is a principal axis of the whitened class means.
    """
    found = whitening(summary, shrunk, classes)
    F = found.matrix
    offsets, eps = dot(classes.offsets, F), summary.data_epsilon
    values, axes, status = class_axes(
        dot(classes.between_rows, F), k, summary, (offsets, classes.priors)
    )
    directions, coef = oriented(dot(axes, F.T), eps), dot(offsets, F.T)

    status |= classes.status | flag(found.deficient, Status.RANK_DEFICIENT)
    error = found.error_along(directions[:k])
    if summary.fast:
        error = jnp.maximum(error, _mixing(values, directions, k, summary, found))
    status |= flag(~(error <= TRUSTED_ERROR), Status.ILL_CONDITIONED)
    return Discriminants(values[:k], directions, coef, unless_invalid(classes.valid, status))


def _mixing(values: Array, directions: Array, k: int, summary: Summary, found: Whitener) -> Array:
    """How far rounding in C turns a kept direction w towards the next: wᵀ dC w over their gap."""
    values, directions, rounding = lax.stop_gradient((values, directions, summary.rounding))
    errors = jnp.minimum(2 * short_sum(directions**2 * rounding), found.error)
    turns = ratio(safe_sqrt(errors[:-1] * errors[1:]) * values[:-1], values[:-1] - values[1:])
    return short_max(turns[:k])
