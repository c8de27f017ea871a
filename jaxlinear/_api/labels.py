"""Keys as the ids that models take, and as positions in a batch.

Plain integers are their own ids, and may be traced.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from . import arrays, frames, keys, matching, options
from .arrays import Data
from .keys import MISSING, UNKNOWN, Keys
from .messages import listing

DISTINCT = "distinct"


def wants_distinct(count: Any, name: str) -> bool:
    return isinstance(count, str) and bool(options.choice(count, name, [DISTINCT]))


def _plain_numbers(value: Data, name: str, n_rows: int) -> Any:
    """`value` as an array if it is one column of numbers that needs no decoding, or else None."""
    if arrays.is_traced(value := arrays.unwrapped(value)):
        columns = keys.columns_of(value, name, n_rows)
        if len(columns) > 1:
            raise TypeError(f"{name} is traced and has several columns; combine them into one id")
        return arrays.numeric(columns[0], name)
    dtype = getattr(value, "dtype", None)
    plain = isinstance(dtype, np.dtype) and (dtype.kind in "fiub" or isinstance(value, Array))
    return arrays.numeric(value, name) if plain and np.ndim(value) != 2 else None


def _decoded(value: Data, name: str, n_rows: int) -> Keys:
    if value is None:
        raise TypeError(f"{name} is None; pass a key for each row")
    if arrays.is_traced(value):
        raise TypeError(
            f"{name} is traced, so its distinct values are unknown; outside the transformation, "
            f"number them from 0 with np.unique({name}, return_inverse=True)[1]"
        )
    found = keys.distinct(value, name, n_rows)
    arrays.per_row(found.codes, name, n_rows)
    return found


def encode(value: Data, name: str, n_rows: int, distinct: bool = False) -> Keys:
    """Unless `distinct`, numbers are ids, and one that is unusable becomes −1."""
    array = None if distinct else _plain_numbers(value, name, n_rows)
    if array is None:
        found = _decoded(value, name, n_rows)
        if distinct or not keys.are_numbers(found.table):
            return found
        array = found.recoded(_whole(np.asarray(found.table, float)))
    array = arrays.per_row(array, name, n_rows)
    if array.dtype == np.int32 or array.dtype == bool:
        return Keys(arrays.cast(array, np.int32), None)
    return Keys((_whole if isinstance(array, np.ndarray) else _whole_on_device)(array), None)


def _whole(array: Any, xp: Any = np) -> Array:
    array = array if array.dtype.itemsize >= 4 else array.astype(np.float32)
    usable = (array >= 0) & (array < 2**31 - 1) & (xp.floor(array) == array)
    return xp.where(usable, xp.where(usable, array, 0).astype(np.int32), MISSING)


_whole_on_device = jax.jit(lambda array: _whole(array, jnp))


def without_absent(found: Keys, weights: Any) -> Keys:
    """Drop the labels that only rows of weight zero have."""
    if found.table is None:
        return found
    used = np.zeros(len(found.table) + 1, bool)
    used[present_ids(found.codes, weights)] = True
    places = np.where(used, np.cumsum(used) - 1, MISSING)[:-1]
    return found._replace(codes=found.recoded(places), table=found.table[used[:-1]])


def distinguishing(value: Data, name: str, n_rows: int) -> tuple[Array, Array]:
    """Numbers that are equal where the keys are, whatever those are; and which rows have one."""
    if arrays.is_traced(value):
        array = arrays.per_row(_plain_numbers(value, name, n_rows), name, n_rows)
        return array, array == array
    codes = _decoded(value, name, n_rows).codes
    return codes, codes >= 0


def look_up(value: Data, name: str, n_rows: int, known: Keys) -> Array:
    """The position of each label in a fit's table.

    If that holds no numbers, a number is a position.
    """
    value, table = matching.columns(frames.native(value), known.columns, name), known.table
    if keys.are_numbers(table) and arrays.is_traced(value):
        return _search(arrays.per_row(_plain_numbers(value, name, n_rows), name, n_rows), table)
    found = encode(value, name, n_rows, keys.are_numbers(table))
    if found.table is None:
        refuse_ambiguous(found.codes, table, name)
        return found.codes
    if table is None:
        raise TypeError(
            f"{name} holds keys such as {found.table[0]}, but the fit knows only numbers, as it "
            "does after a JAX transformation; pass integers from 0"
        )
    return found.recoded(keys.places_among(found.table, table, name))


def _search(values: Array, table: Any) -> Array:
    """Look up traced values in the table. A label that their type cannot hold matches nothing."""
    with np.errstate(all="ignore"):
        cast = np.asarray(table, float if table.dtype == object else None).astype(values.dtype)
    usable = np.flatnonzero(cast.astype(object) == table.astype(object))
    order = np.append(usable[np.argsort(cast[usable])], UNKNOWN).astype(np.int32)
    if not len(usable):
        return jnp.full(values.shape, UNKNOWN, np.int32)
    ranked = jnp.asarray(cast[order[:-1]])
    at = jnp.minimum(jnp.searchsorted(ranked, values), len(usable) - 1)
    return jnp.where(ranked[at] == values, jnp.asarray(order)[at], np.int32(UNKNOWN))


def refuse_ambiguous(ids: Any, table: np.ndarray | None, name: str) -> None:
    """Raise if an id could be a position, or else the number that a key spells in text."""
    if table is None or table.dtype.kind not in "US":
        return
    numbers = {
        int(float(key)): key
        for place, key in enumerate(table.astype(str).tolist())
        if key.strip().removesuffix(".0").isdecimal() and float(key) != place
    }
    if not numbers:
        return
    given = range(len(table)) if arrays.is_traced(ids) else np.unique(jax.device_get(ids)).tolist()
    if both := [number for number in given if number in numbers]:
        raise TypeError(
            f"{name} holds numbers, but the keys that were fitted are text, so {both[0]} could be "
            f"the key {numbers[both[0]]!r} or a position; convert {name} to text"
        )


def decode(ids: Array, table: np.ndarray | None) -> Any:
    """The keys of ids. For −1 that is None, or among numbers a negative one below them all."""
    if table is None:
        return ids
    if table.dtype.kind in "fi" or (table.dtype.kind == "u" and table.max() < 2**63):
        table = table.astype(np.float64 if table.dtype.kind == "f" else np.int64)
        table = np.append(table, min(table.min(), 0) - 1)
        narrow = table.astype(jax.dtypes.canonicalize_dtype(table.dtype))
        if not arrays.is_traced(ids):
            return table[jax.device_get(ids)]
        if np.array_equal(narrow, table):
            return jnp.asarray(narrow)[ids]
    if arrays.is_traced(ids):
        return ids
    places = jax.device_get(ids)
    return (np.fromiter([*table, None], object) if (places < 0).any() else table)[places]


def count(given: Any, name: str, found: Keys, weights: Any, in_chunks: bool) -> int:
    """The number of classes, groups or folds: as given, or read from concrete ids.

    Rows that come `in_chunks` may lack some of the keys.
    """
    given = None if wants_distinct(given, name) else given
    if found.table is not None:
        if given is not None and (
            options.integer(given, name) < len(found.table)
            or (given > len(found.table) and not in_chunks)
        ):
            raise ValueError(
                f"{name} is {given}, but there are {len(found.table)} keys; leave it out"
            )
        return max(len(found.table), 1)
    if given is not None:
        return options.integer(given, name)
    if isinstance(found.codes, jax.core.Tracer):
        raise TypeError(
            f"{name} cannot be inferred from traced values; pass {name} as a Python int, through "
            "functools.partial or static_argnames"
        )
    most = int(present_ids(found.codes, weights).max(initial=0)) + 1
    if most > 100 * len(found.codes) + 10_000:
        raise ValueError(
            f"{name} would be {most}, for {len(found.codes)} rows, since plain integers are "
            f"positions from 0; pass {name}='distinct' for one for each value"
        )
    return most


def present_ids(ids: Array, weights: Any) -> np.ndarray:
    """The ids of the rows of non-zero weight, or of all rows if the weights are traced."""
    if weights is None or isinstance(weights, jax.core.Tracer):
        return jax.device_get(ids)
    return jax.device_get(ids)[jax.device_get(weights)[: len(ids)] != 0]


def positions(index: Any, table: np.ndarray | None) -> Any:
    """An index into a batch, with any keys of its `table` turned into positions."""
    index = arrays.unwrapped(index)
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
            f"{values[0]} is both a key and a position in this batch; for the key write a float, "
            f"[{values[0]}.0], and for the position take list(fits)[{values[0]}]"
        )
    return values % size
