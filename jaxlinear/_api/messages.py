"""Warnings and errors in words: each names a cause and a remedy."""

import datetime
import inspect
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._status import Status

_PACKAGE = Path(__file__).parents[1]
MOST_NAMED = 10
_ADVICE = {
    Status.RANK_DEFICIENT: (
        "columns are constant or collinear to within rounding, or there are too few rows; find "
        "them with jl.vif and drop them, or use ridge, shrinkage or fewer components"
    ),
    Status.ILL_CONDITIONED: (
        "under two digits can be trusted; use float64, bring extreme units nearer to 1, or "
        "for least squares use ridge or method='precise'. In place of method='fast' use 'auto'"
    ),
    Status.INVALID_INPUT: (
        "there is a NaN, infinity or missing value, a negative weight, penalty or prior, a label, "
        "id or shrinkage out of range, no row at all, or a given covariance that is not positive "
        "semi-definite, so the results are NaN; mend the value or give its row a weight of zero"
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
        "more steps, or change the optimizer or method. A single descent outside any "
        "transformation says how far it is and why it stopped"
    ),
    Status.DIVERGED: "the loss grew; lower the learning rate",
    Status.WRONG_GRADIENT: (
        "the gradient that was given disagrees with the loss; find the mistake with "
        "jl.check_gradient(loss, gradient, params, *args), or leave the gradient out"
    ),
}


def advice_for(method: str) -> dict[Status, str] | None:
    """What a fit's warnings say, if its `method` may be their cause."""
    if method != "fast":
        return None
    bits = Status.RANK_DEFICIENT | Status.ILL_CONDITIONED | Status.TIED_EIGENVALUES
    return {
        bit: 'method="fast" cannot be sure of two digits on this data; use method="auto"'
        for bit in bits | Status.NOT_CONVERGED
    }


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, with the user's own line as the location."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, level)


def listing(items: list[str]) -> str:
    return ", ".join(items[:MOST_NAMED] + ["..."] * (len(items) > MOST_NAMED))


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


_SPELT_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")


def not_numbers(name: str, example: Any) -> TypeError:
    if isinstance(example, str | bytes):
        example = example if isinstance(example, str) else example.decode("latin1")
        what, remedy = "text", _for_text(name, example)
    elif isinstance(example, complex | np.complexfloating):
        what, remedy = "complex numbers", "only lstsq and normal_equation take them; "
        remedy += "pass the real and imaginary parts as separate columns"
    elif isinstance(example, datetime.timedelta | np.timedelta64):
        what, remedy = "durations", "convert them to numbers, such as t.dt.total_seconds()"
    elif isinstance(example, datetime.date | np.datetime64):
        what, remedy = "dates", "convert them to numbers, such as (t - t.min()).dt.days"
    else:
        what, remedy = f"objects ({type(example).__name__})", "pass one number in each cell"
    return TypeError(
        f"{name} must hold real numbers but holds {what} such as '{example}'; {remedy}"
    )


def _for_text(name: str, example: str) -> str:
    if _SPELT_NUMBER.fullmatch(example):
        return "encode it as the numbers that it spells, with astype(float) or polars' cast(float)"
    if name.endswith("of X"):
        return (
            "drop it, or encode its categories as numbers, with pd.get_dummies(X, drop_first=True) "
            "or polars' X.to_dummies(column, drop_first=True)"
        )
    if name == "X":
        return "encode it with pd.get_dummies(pd.DataFrame(X).infer_objects(), drop_first=True)"
    if name == "y" or name.endswith("of y"):
        return "if these are classes, fit them with jl.lda(X, y)"
    return "pass numbers"
