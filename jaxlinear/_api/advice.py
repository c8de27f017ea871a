"""Outside transformations the values are at hand, so a warning can name what is wrong in them."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from .arrays import is_concrete
from .keys import UNKNOWN

_COUNTS = {"y": "n_classes", "groups": "n_groups", "folds": "n_folds"}


def causes(table: Any, amounts: Mapping[str, Any]) -> str:
    """Lines on what in an `inputs.Table`, or in the options `amounts`, has spoilt a fit."""
    if not is_concrete((table.rows, dict(amounts))):
        return ""
    rows, amounts = jax.device_get((table.rows, dict(amounts)))
    present = np.ones(len(rows.X), bool) if rows.weights is None else rows.weights != 0
    lines = [*_of_values(table, rows, present), *_of_amounts({"weights": rows.weights, **amounts})]
    for name, (ids, coded, count) in table.keyed_by.items():
        if is_concrete(ids):
            ids = jax.device_get(ids)[: table.n_rows]
            lines += _of_keys(name, ids[present[: len(ids)]], coded, count)
    return "".join(f"\n{line}." for line in lines)


def _of_values(table: Any, rows: Any, present: np.ndarray) -> Iterator[str]:
    parts = [part.reshape(len(present), -1) for part in rows[:2] if part is not None]
    missing, infinite = (
        np.concatenate([test(part)[present].any(0) for part in parts])
        for test in (np.isnan, np.isinf)
    )
    if missing.any():
        yield (
            f"Values are missing in {table.columns(missing)}; pass "
            f"weights=jl.complete_rows({'X' if rows.y is None else 'X, y'}) to leave those rows out"
        )
    if infinite.any():
        yield f"Values in {table.columns(infinite)} are infinite, or too large for {table.dtype}"


def _of_amounts(amounts: Mapping[str, Any]) -> Iterator[str]:
    for name, values in amounts.items():
        if values is None:
            continue
        usable = (values >= 0) & (np.isfinite(values) | (name == "penalty_weights"))
        if len(bad := np.extract(~usable, values)):
            what = "negative" if bad[0] < 0 else "not finite"
            yield f"{name} holds {bad[0]:g}, which is {what}; pass numbers of at least 0"


def _of_keys(name: str, ids: np.ndarray, coded: bool, count: int | None) -> Iterator[str]:
    """`coded` keys are no plain integers, and `count` is how many of those there should be."""
    absent = f"pass weights=jl.complete_rows(X, {name}) to leave those rows out"
    unusable = np.count_nonzero(ids < 0)
    if coded or name not in _COUNTS:
        if unusable:
            yield f"{name} has a missing key in {unusable} rows; {absent}"
        if unknown := np.count_nonzero(ids == UNKNOWN):
            yield f"{name} has a key that the fit lacks in {unknown} rows; give them a weight of 0"
        return
    remedy = (
        f"plain integers are positions from 0, so for other labels pass {_COUNTS[name]}='distinct'"
    )
    if unusable:
        yield (
            f"{name} is negative, fractional, huge or missing in {unusable} rows; "
            f"{remedy}. Where it is missing, {absent}"
        )
    elif count is not None and np.any(ids >= count):
        yield f"{name} holds {ids.max()}, but {_COUNTS[name]} is {count}; {remedy}"
    elif count is not None and len(ids) and (empty := count - len(np.unique(ids))):
        yield f"{empty} of the ids up to {count - 1} have no rows; {remedy}"
