"""The one rule for failure: values never raise, they set bits."""

import enum
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from .messages import listing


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

_ADVICE = {
    Status.RANK_DEFICIENT: (
        "columns are constant or collinear to within rounding, or there are too few rows; find "
        "them with jl.vif and drop them, or use ridge, shrinkage or fewer components"
    ),
    Status.ILL_CONDITIONED: (
        "under two digits can be trusted; use float64, bring extreme units nearer to 1, or "
        "for least squares use ridge or method='precise'"
    ),
    Status.INVALID_INPUT: (
        "there is a NaN, infinity or missing value, a negative weight, penalty or prior, a label, "
        "id or shrinkage out of range, or no row at all, so the results are NaN; mend the value "
        "or give its row a weight of zero"
    ),
    Status.EMPTY_CLASS: (
        "a class has no rows and is never predicted; for labels that do not run from 0 without "
        "gaps pass n_classes='distinct'"
    ),
    Status.TIED_EIGENVALUES: (
        "the last kept and first dropped eigenvalues tie, so the last component is arbitrary; "
        "choose another n_components. Under a derivative it also marks a tie among the kept ones"
    ),
    Status.NOT_CONVERGED: (
        "the iteration stopped short of the optimum, or could not show that it is there; take "
        "more steps, lower tol, or change the optimizer or method"
    ),
    Status.DIVERGED: "the loss grew; lower the learning rate",
    Status.WRONG_GRADIENT: (
        "the gradient that was given disagrees with the loss; find the mistake with "
        "jl.check_gradient(loss, gradient, params, *args), or leave the gradient out"
    ),
}


def flag(condition: Array | bool, bit: Status) -> Array:
    return jnp.where(condition, np.int32(bit.value), np.int32(0))


def has(status: Array, bit: Status) -> Array:
    return status & bit.value != 0


def unless_invalid(valid: Array, status: Array) -> Array:
    """Of invalid input nothing else can be said."""
    return jnp.where(valid, status, np.int32(Status.INVALID_INPUT.value))


def explain(
    status: np.ndarray, keys: np.ndarray | None = None, advice: Mapping[Status, str] | None = None
) -> str:
    """Cause and remedy of each bit that is set, with the members that have it, by their `keys`."""

    def name(index: list[int]) -> str:
        if len(index) > 1:
            return str(tuple(index))
        return str(index[0] if keys is None else keys[index[0]])

    lines = []
    for bit, words in (_ADVICE | dict(advice or {})).items():
        members = np.argwhere(status & bit.value)
        if len(members) and status.ndim:
            named = listing(list(map(name, members[:100].tolist())))
            lines.append(
                f"{bit.name} in {len(members)} of {status.size} members ({named}): {words}."
            )
        elif len(members):
            lines.append(f"{bit.name}: {words}.")
    return "\n".join(lines)
