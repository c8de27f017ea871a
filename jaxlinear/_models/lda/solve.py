"""Fisher's directions: whiten the within-class covariance, then find the class means' axes."""

from typing import NamedTuple

from jax import Array

from ..._factor import factorise
from ..._factor.factor import Whitener
from ..._factor.pairs import oriented, principal_axes
from ..._factor.tolerances import TRUSTED_ERROR
from ..._linalg.small import dot
from ..._stats.summary import Summary
from ..._status import Status, flag, unless_invalid
from .classes import Classes
from .shrinkage import Shrunk


class Discriminants(NamedTuple):
    eigenvalues: Array  # (k,)
    directions: Array  # (k, d)
    coef: Array  # (classes, d): C⁻¹ times each offset
    status: Array


def whitening(summary: Summary, shrunk: Shrunk, classes: Classes) -> Whitener:
    """F with Fᵀ C F = I, for the shrunk within-class covariance C."""
    within = summary if shrunk.keep is None else summary.times(shrunk.keep)
    return factorise(within, shrunk.target).whitening(classes.between_rows)


def discriminants(summary: Summary, shrunk: Shrunk, classes: Classes, k: int) -> Discriminants:
    """With w = F v, S_B w = λ S_W w says that v is a principal axis of the whitened class means."""
    F, deficient, error = whitening(summary, shrunk, classes)
    offsets, eps = dot(classes.offsets, F), summary.data_epsilon
    values, axes, status = principal_axes(
        dot(classes.between_rows, F), k, eps, (offsets, classes.priors)
    )
    directions, coef = oriented(dot(axes, F.T), eps), dot(offsets, F.T)

    status |= classes.status | flag(deficient, Status.RANK_DEFICIENT)
    status |= flag(~(error <= TRUSTED_ERROR), Status.ILL_CONDITIONED)
    return Discriminants(values, directions, coef, unless_invalid(classes.valid, status))
