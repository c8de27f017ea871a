"""Fisher's directions: whiten the within-class covariance, then find the class means' axes."""

from typing import NamedTuple

from jax import Array

from ..._factor import factorise
from ..._factor.factor import Whitener
from ..._factor.pairs import oriented, principal_axes
from ..._factor.tolerances import TRUSTED_ERROR
from ..._linalg.small import dot, short_sum
from ..._math.arithmetic import reciprocal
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
    """With w = F v, S_B w = λ S_W w says that v is a principal axis of the whitened class means."""
    found = whitening(summary, shrunk, classes)
    F = found.matrix
    offsets, eps = dot(classes.offsets, F), summary.data_epsilon
    values, axes, status = principal_axes(
        dot(classes.between_rows, F), k, eps, (offsets, classes.priors)
    )
    directions, coef = oriented(dot(axes, F.T), eps), dot(offsets, F.T)

    status |= classes.status | flag(found.deficient, Status.RANK_DEFICIENT)
    status |= flag(~(found.error_along(directions[:k]) <= TRUSTED_ERROR), Status.ILL_CONDITIONED)
    return Discriminants(values[:k], directions, coef, unless_invalid(classes.valid, status))
