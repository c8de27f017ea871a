"""The thresholds that the factors share, for their ranks, fallbacks and statuses."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from .._math.arithmetic import epsilon
from .._stats.summary import Summary

# A result whose estimated relative error is above this is flagged.
TRUSTED_ERROR = 1e-2
# Coefficients under this share of the target's spread are judged against that, not themselves.
NEGLIGIBLE = 1e-3

# What counts as zero, in roundings: of the data's own spread, of a sum, and of QR or an SVD.
DATA_ROUNDINGS = 4
SUM_ROUNDINGS = 64
SOLVER_ROUNDINGS = 24
# Entries of a vector that are this close tie for the choice of its sign.
SIGN_ROUNDINGS = 256
# Eigenvalues that are this close tie for their derivatives.
TIE_ROUNDINGS = 128

# Sums in the data's own type lose κ² roundings where QR loses κ. Up to here that is kept.
QUICK_CONDITION = 12


def resolution(like: Any) -> float:
    """The smallest relative singular value that QR or an SVD can tell from zero."""
    return SOLVER_ROUNDINGS * epsilon(like)


def wanted_accuracy(data_epsilon: Any, like: Any) -> Any:
    """The relative error above which an eigenvalue of a covariance is sought again, unsquared."""
    return data_epsilon + epsilon(like) ** (2 / 3)


def kept_error(like: Any) -> float:
    """Sums in the data's own type are kept up to this: 10 digits in float64, and 4 in float32."""
    return float(epsilon(like) ** (5 / 8))


def refinable_error(like: Any) -> float:
    """One step of refinement takes this error to that of QR. In float64 it is that of κ = 1e4."""
    return float(4 * epsilon(like) ** 0.5)


def is_negligible(error: Array, summary: Summary) -> Array:
    """Whether this relative error would be lost in rounding a result to the data's type."""
    return error <= summary.data_epsilon / 16


def dual_accuracy(summary: Summary) -> Array:
    """Z Zᵀ loses small columns beside large ones. Above this error an SVD of Z takes over."""
    return summary.data_epsilon + 2 * QUICK_CONDITION**2 * epsilon(summary.xx)


def data_error(summary: Summary) -> Array:
    """How far the rounding of the data could move each column."""
    return jnp.hypot(summary.mean_error, summary.column_epsilon * DATA_ROUNDINGS * summary.std)


def separator_floor(data_epsilon: Any) -> Any:
    """The within-class variance, relative to the between-class one, of a perfect separator.

    Its true ratio is zero. This one puts classes about a hundred deviations apart in float32, and
    leaves digits for the other directions.
    """
    return data_epsilon**0.5


def unrepresentable(figure: Any, dtype: Any) -> Any:
    """Whether rounding to `dtype` would turn each entry into zero or infinity."""
    limits, size = jnp.finfo(dtype), abs(figure)
    return (size != 0) & ~((size > float(limits.tiny)) & (size < float(limits.max)))
