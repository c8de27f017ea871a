"""Two moments that are to be merged, lined up by their names and keys."""

import dataclasses
from typing import Any

import numpy as np

from .._stats import stored
from . import digests, keys, labels, matching
from .result import is_concrete, named, names_of, on_host


def aligned(first: Any, second: Any) -> tuple[Any, Any]:
    """Both with the first one's order of columns, and with all groups and classes of either."""
    names = names_of(first), names_of(second)
    for kind, axis in [("feature_names", "features"), ("target_names", "targets")]:
        if kind in names[0] and kind in names[1]:
            order = matching.places_of(names[0][kind], names[1][kind], "other")
            if order is not None:
                second = second._with_columns(**{axis: order})
                if kind == "target_names":
                    second = dataclasses.replace(second, _target_shape=(len(order),))
                names[1][kind] = names[0][kind]
                named(second, **names[1])
    columns = [own.get("key_columns") for own in names]
    if all(columns) and columns[0] != columns[1] and set(columns[0]) == set(columns[1]):  # type: ignore[arg-type]
        raise ValueError(f"other has the keys {columns[1]}; pass them in the order {columns[0]}")
    for kind in ("groups", "classes"):
        first, second = _with_all_keys(first, second, kind)
    for kind in digests.KINDS:
        own, other = (digests.entry(m._digest, kind) for m in (first, second))
        lost = any(kind not in side for side in names)
        if lost and own.shape == other.shape and is_concrete((own, other)):
            # Keys that are whole numbers must not be taken for the other side's ids.
            empty = _is_empty(first) or _is_empty(second)
            unnamed = (own * other == 0) & (empty | (own + other >= 0))
            digests.require(
                (own == other) | unnamed,
                f"the two moments differ in their {kind.replace('_', ' ')}, which cannot be "
                f"matched because one has {digests.LOST}; merge them first, or build both from "
                "the same columns in the same order, and from ids that count from 0",
            )
    return first, second


def _is_empty(m: Any) -> bool:
    return is_concrete(m.count) and bool(np.all(on_host(m.count) == 0))


def _with_all_keys(first: Any, second: Any, kind: str) -> tuple[Any, Any]:
    """A side that has lost its keys or ids, as in a transformation, goes by position."""
    if kind == "groups" and not len(first.batch_shape) == len(second.batch_shape) == 1:
        return first, second
    names = names_of(first), names_of(second)
    take = stored.with_members if kind == "groups" else stored.with_classes
    tables: list[Any] = [own.get(kind) for own in names]
    ids = [
        getattr(m, kind) if own.get("by_id") == kind else None
        for m, own in zip((first, second), names, strict=True)
    ]
    for side in 0, 1:
        if ids[side] is None or tables[side] is not None or (others := tables[1 - side]) is None:
            continue
        if _is_empty((first, second)[side]):  # it has no keys to tell their kind by
            tables[side] = others[:0]
        else:
            labels.refuse_ambiguous(ids[side], others, "one side")
            tables[side] = ids[side] if keys.are_numbers(others) else None
    if kind == "groups" and tables[0] is tables[1] is None and any("ids" in own for own in names):
        kind, tables = "ids", ids
    if tables[0] is None or tables[1] is None or keys.are_same(*tables):
        return first, second
    union = keys.union(tables[0], tables[1], "other")
    places = (keys.places_among(union, table, "other") for table in tables)
    return tuple(
        m._holding(
            m._sums if np.array_equal(own, range(len(table))) else take(m._sums, own),
            **{kind: union},
        )
        for m, own, table in zip((first, second), places, tables, strict=True)
    )
