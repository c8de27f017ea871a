"""The one rule for failure: values never raise, they set bits."""

import enum

import jax.numpy as jnp
import numpy as np
from jax import Array


class Status(enum.IntFlag):
    """What is wrong with a result. A result's `status` is an integer array of these bits."""

    OK = 0
    RANK_DEFICIENT = 1
    ILL_CONDITIONED = 2
    INVALID_INPUT = 4
    EMPTY_CLASS = 8
    TIED_EIGENVALUES = 16
    NOT_CONVERGED = 32
    DIVERGED = 64
    WRONG_GRADIENT = 128


class FitWarning(UserWarning):
    """A fit made outside any JAX transformation has a status other than `OK`."""


class FitError(RuntimeError):
    """Raised by `check()` when a status is other than `OK`."""


for _public in (Status, FitWarning, FitError):
    _public.__module__ = "jaxlinear"  # pickles must not depend on the private layout


def flag(condition: Array | bool, bit: Status) -> Array:
    return jnp.where(condition, np.int32(bit.value), np.int32(0))


def has(status: Array, bit: Status) -> Array:
    return status & bit.value != 0


def unless_invalid(valid: Array, status: Array) -> Array:
    """`status` if the input is valid, and otherwise `INVALID_INPUT` alone."""
    return jnp.where(valid, status, np.int32(Status.INVALID_INPUT.value))
