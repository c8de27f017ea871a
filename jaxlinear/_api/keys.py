"""The one codec for classes, groups, clusters and folds, on the host.

A column of keys becomes codes from 0 and a sorted table of the values that they stand for. New
values are looked up in that table, exactly, and only among keys of their own kind.
"""

import datetime
import decimal
import numbers
from typing import Any, NamedTuple

import jax
import numpy as np

from . import arrays, frames
from .arrays import Data

MISSING = -1
UNKNOWN = 2**31 - 2  # the code of a key that a table lacks


class Keys(NamedTuple):
    codes: Any  # (m,) int32
    table: np.ndarray | None  # None for plain ids, which are their own codes
    columns: tuple[str, ...] | None = None  # the names of the parts of a key of several columns

    def recoded(self, places: Any) -> Any:
        """Each row's entry of `places`, which has one for each key."""
        return np.append(places, [MISSING]).astype(np.int32)[self.codes]


def columns_of(value: Data, name: str, n_rows: int) -> list[Any]:
    """The columns of a frame, a matrix or a list of columns. One column gives a list of one."""
    value = frames.native(arrays.unwrapped(value))
    if frames.is_frame(value):
        return [column.to_native() for column in frames.opened(value, name)[0].iter_columns()]
    if isinstance(value, list | tuple):
        if not (value and all(map(_is_column, value))):
            return [value]
        by_row = len(value) == n_rows
        return list(zip(*value, strict=True)) if by_row else list(value)
    return list(value.T) if getattr(value, "ndim", 1) == 2 and value.shape[1] else [value]


def _is_column(item: Any) -> bool:
    return isinstance(item, list) or frames.is_series(item) or getattr(item, "ndim", 0) == 1


def _known(column: Data, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The values that are there, and which rows have none."""
    if frames.is_series(column):
        values, missing = frames.known_values(column)
    else:
        values = np.asarray(np.ma.getdata(_as_array(column)))
        if values.ndim != 1:
            raise ValueError(
                f"{name} has shape {values.shape}; reshape it to (rows,), or map over a batch with "
                "jax.vmap"
            )
        missing = np.zeros(len(values), bool) | np.ma.getmask(column)
        values = values[~missing] if missing.any() else values
    if values.dtype.kind == "T" or values.dtype.names:
        values = np.fromiter(values.tolist(), object, len(values))
    if values.dtype.kind in "fMm" and (gaps := values != values).any():
        missing = missing.copy()
        missing[~missing], values = gaps, values[~gaps]
    return values, missing


def _as_array(column: Data) -> np.ndarray:
    if isinstance(column, list | tuple):  # NumPy would spell NaN out, and round long integers
        return np.fromiter(column, object, len(column))
    return np.asarray(jax.device_get(column) if isinstance(column, jax.Array) else column)


def _of_column(column: Data, name: str) -> Keys:
    values, missing = _known(column, name)
    codes = np.full(len(missing), MISSING, np.int32)
    if values.dtype == object:
        codes[~missing], table = _of_objects(values.tolist(), name)[:2]
    else:
        table, codes[~missing] = np.unique(values, return_inverse=True)
    return Keys(codes, table)


def _of_objects(items: list[Any], name: str) -> Keys:
    if any(isinstance(item, list | dict | np.ndarray | jax.Array) for item in items[:1]):
        items = list(map(_hashable, items))
    try:
        found = sorted(key for key in set(items) if not _is_missing(key))
    except TypeError as error:
        raise TypeError(f"{name} mixes keys of different types; make them all text") from error
    place = {key: index for index, key in enumerate(found)}
    return Keys(np.array([place.get(item, MISSING) for item in items], np.int32), _table(found))


def _hashable(item: Any) -> Any:
    item = list(item.values()) if isinstance(item, dict) else item
    item = item.tolist() if isinstance(item, np.ndarray | jax.Array) else item
    return tuple(map(_hashable, item)) if isinstance(item, list) else item


def _is_missing(key: Any) -> bool:
    return any(map(_is_missing, key)) if isinstance(key, tuple) else arrays.is_missing(key)


def _table(keys: list[Any]) -> np.ndarray:
    """The keys as an array: of one of NumPy's own types if that is exact, and else of objects."""
    objects, plain = np.fromiter(keys, object, len(keys)), str | numbers.Real | np.generic
    if not all(isinstance(key, plain) for key in keys):
        return objects
    typed = np.array(keys)
    return typed if typed.dtype.kind in "Mm" or typed.tolist() == keys else objects


def distinct(value: Data, name: str, n_rows: int) -> Keys:
    """Codes for the values that occur. A key of several columns is a tuple."""
    parts = [_of_column(column, name) for column in columns_of(value, name, n_rows)]
    if len(parts) == 1:
        return parts[0]
    if len(lengths := {len(part.codes) for part in parts}) != 1:
        raise ValueError(f"{name} has columns of lengths {sorted(lengths)}; make them equal")
    known = np.all([part.codes >= 0 for part in parts], 0)
    own = np.zeros(known.sum(), np.int64)
    for part in parts:
        joined = own * len(known) + part.codes[known]
        _, first, own = np.unique(joined, return_index=True, return_inverse=True)
    codes = np.full(len(known), MISSING, np.int32)
    codes[known] = own
    table = zip(*(_items(part.table[part.codes[known][first]]) for part in parts), strict=True)  # type: ignore[index]
    names = frames.column_names(frames.native(value), name)
    return Keys(codes, np.fromiter(table, object, len(first)), names)


def missing_rows(value: Data, name: str, n_rows: int) -> np.ndarray:
    def of_column(column: Data) -> np.ndarray:
        values, missing = _known(column, name)
        return _of_column(column, name).codes < 0 if values.dtype == object else missing

    return np.any(list(map(of_column, columns_of(value, name, n_rows))), 0)


def _items(table: np.ndarray) -> list[Any]:
    return list(table) if table.dtype.kind in "Mm" else table.tolist()


def spelt(key: Any) -> tuple[Any, Any]:
    """A key's kind and its value, which are equal for equal keys in any library's types."""
    if isinstance(key, tuple):
        kinds, values = zip(*map(spelt, key), strict=True) if key else ((), ())
        return f"tuples of ({', '.join(kinds)})", values
    if isinstance(key, datetime.date | np.datetime64):
        if getattr(key, "tzinfo", None) is None:
            return "times with no zone", _nanoseconds(np.datetime64(getattr(key, "asm8", key)))
        key = key.astimezone(datetime.UTC).replace(tzinfo=None)  # type: ignore[union-attr]
        return "times with a zone", spelt(key)[1]
    if isinstance(key, datetime.timedelta | np.timedelta64):
        return "durations", _nanoseconds(np.timedelta64(getattr(key, "asm8", key)))
    key = key.item() if isinstance(key, np.generic) else key
    if isinstance(key, numbers.Real | decimal.Decimal):
        return "numbers", key
    return "text" if isinstance(key, str) else type(key).__name__, key


def _nanoseconds(time: Any) -> int:
    if np.datetime_data(time.dtype)[0] == "ns":
        return int(time.astype(np.int64))
    return 1000 * int(time.astype(f"{time.dtype.kind}8[us]").astype(np.int64))


def kind_of(table: np.ndarray) -> str:
    return spelt(table[0])[0] if len(table) else "numbers"


def are_numbers(table: np.ndarray | None) -> bool:
    return table is not None and kind_of(table) == "numbers"


def places_among(values: np.ndarray, table: np.ndarray, name: str) -> np.ndarray:
    """Each value's position in `table`, or `UNKNOWN`."""
    if not (len(values) and len(table)):
        return np.full(len(values), UNKNOWN)
    given, known = kind_of(values), kind_of(table)
    if (given, known) == ("text", "times with no zone"):
        return places_among(values.astype("M8"), table, name)
    if given != known:
        raise TypeError(
            f"{name} holds {given}, such as {values[0]}, but the keys that were fitted are "
            f"{known}, such as {table[0]}; convert {name} to those"
        )
    place = {spelt(key)[1]: index for index, key in enumerate(_items(table))}
    return np.array([place.get(spelt(key)[1], UNKNOWN) for key in _items(values)], int)


def are_same(first: np.ndarray, second: np.ndarray) -> bool:
    return first.dtype == second.dtype and np.array_equal(first, second)


def union(first: np.ndarray, second: np.ndarray, name: str) -> np.ndarray:
    new = second[places_among(second, first, name) == UNKNOWN]
    places_among(first, second, name)  # it refuses text beside times, whichever comes first
    return _table(sorted(_items(first) + _items(new), key=spelt))
