"""Every threshold that decides a route, a rank or a status."""

from typing import Any

import jax.numpy as jnp

from .._kernels.arithmetic import epsilon

# A result whose estimated relative error is above this is flagged.
TRUSTED_ERROR = 1e-2
# Coefficients under this share of the target's spread are judged against that, not themselves.
NEGLIGIBLE = 1e-3

# What is noise, in roundings: of the data's own spread, of a sum of squares, and of QR or an SVD.
DATA_ROUNDINGS = 4
SUM_ROUNDINGS = 64
SOLVER_ROUNDINGS = 24
# Entries of a vector that are this close tie for the choice of its sign.
SIGN_ROUNDINGS = 256

# Sums in the data's own type lose κ² roundings where QR loses κ. Up to here that is kept.
QUICK_CONDITION = 12
# Float32 sums are kept beside float64 ones only if the correlations' eigenvalues are this near 1.
NARROW_RADIUS = 0.75
# They are not even tried if neighbouring columns of a few rows have this mean squared correlation.
PILOT_CORRELATION = 0.3
# On a CPU they pay from this many features.
NARROW_FEATURES = 21
# Under this many multiplications they save less than they take to compile.
NARROW_WORK = 5e7


def narrow_rows(features: int) -> float:
    """With fewer rows, even independent columns are too correlated by chance for float32 sums."""
    return features * max(12, 4 * features**0.25)


def resolution(like: Any) -> float:
    """The smallest relative singular value that QR or an SVD can tell from zero."""
    return SOLVER_ROUNDINGS * epsilon(like)


def wanted_accuracy(data_epsilon: Any, like: Any) -> Any:
    """The relative error above which an eigenvalue of a covariance is sought again, unsquared."""
    return data_epsilon + epsilon(like) ** (2 / 3)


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
