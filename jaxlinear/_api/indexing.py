"""Keys in the index of a batch."""

from typing import Any

import jax
import numpy as np
from jax import Array

from . import arrays, frames, keys
from .keys import UNKNOWN
from .messages import listing


def positions(index: Any, table: np.ndarray | None) -> Any:
    """An index into a batch, with any keys of its `table` turned into places."""
    tuples = table is not None and keys.kind_of(table).startswith("tuples")
    if isinstance(index, slice | None) or index is Ellipsis or arrays.is_traced(index):
        return index
    if isinstance(index, tuple) and not (tuples and len(index) == len(table[0])):  # type: ignore[index]
        return index
    several = isinstance(index, list) or frames.is_series(index)
    if not (tuples and isinstance(index[0] if several and len(index) else index, tuple)):
        array = np.asarray(jax.device_get(index) if isinstance(index, Array) else index)
        if array.dtype == bool or (array.dtype.kind in "iu" and not keys.are_numbers(table)):
            return index if isinstance(index, int | Array) else array
        if array.ndim > 1 or not array.size:
            return array.astype(int)
        several = array.ndim == 1
    if table is None:
        raise KeyError(f"{index!r} is not an integer, and this batch has no group keys")
    column = index if several else [index]
    found = keys.distinct(column, "the index", len(column))
    try:
        places = keys.places_among(found.table, table, "the index")  # type: ignore[arg-type]
    except (TypeError, ValueError) as error:
        raise KeyError(str(error)) from None
    places = found.recoded(_keys_or_places(found.table, places, len(table)))
    if not np.all((places >= 0) & (places < len(table))):
        raise KeyError(f"{index!r} is not among the groups {listing(list(map(str, table[:99])))}")
    return places if several else int(places[0])


def _keys_or_places(values: Any, as_keys: np.ndarray, size: int) -> np.ndarray:
    """Among keys that are numbers, integers may be either, as long as that is clear."""
    if values.dtype.kind not in "iu" or not np.all((values >= -size) & (values < size)):
        return as_keys
    if np.all(as_keys != UNKNOWN) and np.any(as_keys != values % size):
        raise KeyError(
            f"{values[0]} is both a key and a place in this batch; for the key write a float, "
            f"[{values[0]}.0], and for the place take list(fits)[{values[0]}]"
        )
    return values % size
