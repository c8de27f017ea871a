"""The one status that only a derivative has.

Within a tie, eigenvectors are held still as the data moves. That is right for any function of their
span and of the values, but not for one that pairs each vector with its own value, such as VᵀΛV:
the pairs have no derivative to carry it. So a fit that is differentiated at a tie says so.
"""

import dataclasses
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._factor.tolerances import TIE_ROUNDINGS
from .._math.arithmetic import epsilon
from .status import Status, flag

T = TypeVar("T")


def flagged_at_ties(fit: T, values: Array) -> T:
    """`values` are the fit's eigenvalues, (..., k)."""
    if not isinstance(values, jax.core.Tracer) or values.shape[-1] < 2:
        return fit
    return dataclasses.replace(fit, status=_status(fit.status, values))  # type: ignore[attr-defined,type-var]


@jax.custom_jvp
def _status(status: Array, values: Array) -> Array:
    return status


@_status.defjvp
def _status_jvp(primals: tuple[Array, Array], tangents: Any) -> tuple[Array, Any]:
    status, values = primals
    close = values[..., :-1] < (1 + 2 * TIE_ROUNDINGS * epsilon(values)) * values[..., 1:]
    status |= flag(jnp.any(close, -1), Status.TIED_EIGENVALUES)
    return status, np.zeros(status.shape, jax.dtypes.float0)
