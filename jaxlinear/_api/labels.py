"""Class labels, group keys and fold ids, as integers from 0 beside the keys they stand for."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from . import arrays, frames, options
from .arrays import Data
from .messages import listing

MISSING = -1
UNKNOWN = 2**31 - 2  # the id of a key that a fit has not seen


def _text(value: Data) -> np.ndarray | None:
    """`value` as an array if it holds keys other than numbers, such as text or dates."""
    if (
        value is None
        or isinstance(value, Array)
        or frames.is_frame(value)
        or arrays.is_traced(value)
    ):
        return None
    array = np.asarray(value)
    if array.dtype.kind in "UST" and isinstance(value, list | tuple | np.ma.MaskedArray):
        array = np.where(
            np.ma.getmaskarray(np.ma.asarray(value)), np.array(None), np.asarray(value, object)
        )  # NumPy would spell NaN out
    if array.dtype != object:
        return array if array.dtype.kind in "USTMm" else None
    first = next((item for item in array.flat if not arrays.is_missing(item)), 0)
    return array if isinstance(first, str | bytes) or not hasattr(first, "__float__") else None


def is_text(value: Data) -> bool:
    return _text(value) is not None


def _distinct(array: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The sorted keys, and each row's place among them."""
    if array.dtype.kind in "USMm":
        keys, codes = np.unique(array, return_inverse=True)
        known = np.count_nonzero(keys == keys)  # a missing date sorts last
        return keys[:known], np.where(codes < known, codes, MISSING)
    items = array.tolist()
    try:
        found = sorted(key for key in set(items) if not arrays.is_missing(key))
    except TypeError as error:
        raise TypeError(f"{name} mixes keys of different types; pass {name}.astype(str)") from error
    place = {key: index for index, key in enumerate(found)}
    keys = np.fromiter(found, object, len(found))
    keys = keys.astype(str) if all(isinstance(key, str) for key in found) else keys
    return keys, np.array([place.get(item, MISSING) for item in items], np.int32)


def encode(value: Data, name: str, n_rows: int) -> tuple[Array, np.ndarray | None]:
    """Ids as int32, with their keys unless they were numbers. An unusable one becomes −1."""
    text = _text(value)
    if text is not None:
        keys, codes = _distinct(arrays.per_row(text, name, n_rows), name)
        return arrays.cast(codes, np.int32), keys
    array = arrays.per_row(arrays.numeric(value, name), name, n_rows)
    if array.dtype == np.int32 or array.dtype == bool:
        return arrays.cast(array, np.int32), None
    return (_whole if isinstance(array, np.ndarray) else _whole_on_device)(array), None


def _whole(array: Any, xp: Any = np) -> Array:
    array = array if array.dtype.itemsize >= 4 else array.astype(np.float32)
    usable = (array >= 0) & (array < 2**31 - 1) & (xp.floor(array) == array)
    return xp.where(usable, xp.where(usable, array, 0).astype(np.int32), MISSING)


_whole_on_device = jax.jit(lambda array: _whole(array, jnp))


def distinguishing(value: Data, name: str, n_rows: int) -> tuple[Array, Array]:
    """Numbers that are equal where the keys are, whatever those are; and which rows have one."""
    if is_text(value):
        ids = encode(value, name, n_rows)[0]
        return ids, ids >= 0
    array = arrays.per_row(arrays.numeric(value, name), name, n_rows)
    if isinstance(array, np.ndarray):  # on the host, before JAX can round or wrap large keys
        return np.unique(array, return_inverse=True)[1].astype(np.int32), array == array  # type: ignore[return-value]
    return array, array == array


def recode(ids: Any, keys: np.ndarray | None, known: np.ndarray | None, name: str) -> Array:
    """`ids` of `keys` as places among a fit's `known` keys. Numbers are places already."""
    if keys is None:
        return ids
    if known is None:
        raise TypeError(
            f"{name} holds keys such as {keys[:1].tolist()}, but the fit knows only numbers, as it "
            "does after a JAX transformation; pass integers from 0"
        )
    return np.append(places_among(keys, known), MISSING).astype(np.int32)[ids]


def places_among(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    if keys.dtype.kind in "Mm" or known.dtype.kind in "Mm":
        keys = keys.astype(known.dtype)
    place = {key: index for index, key in enumerate(known.tolist())}
    return np.array([place.get(key, UNKNOWN) for key in keys.tolist()], int)


def decode(ids: Array, keys: np.ndarray | None) -> Any:
    """The keys of concrete ids, with None for −1."""
    if keys is None or isinstance(ids, jax.core.Tracer):
        return ids
    places = jax.device_get(ids)
    return np.array([*keys, None], object)[places] if (places < 0).any() else keys[places]


def positions(index: Any, keys: np.ndarray | None) -> Any:
    """An index into a batch, with any group keys in it turned into numbers."""
    if (
        isinstance(index, tuple | slice | int)
        or index is Ellipsis
        or (text := _text(index)) is None
    ):
        return index
    if keys is None:
        raise KeyError(f"{index!r} is not a number, and this batch has no group keys")
    found = places_among(text.ravel(), keys).reshape(text.shape)
    if (found == UNKNOWN).any():
        raise KeyError(f"{index!r} is not among the groups {listing(list(map(str, keys)))}")
    return found if found.ndim else int(found)


def count(given: Any, name: str, ids: Array, keys: np.ndarray | None, weights: Any) -> int:
    """The number of classes, groups or folds: as given, or read from concrete ids."""
    if keys is not None:
        if given is not None and options.integer(given, name) < len(keys):
            raise ValueError(f"{name} is {given}, but there are {len(keys)} keys; leave it out")
        return max(len(keys), 1)
    if given is not None:
        return options.integer(given, name)
    if isinstance(ids, jax.core.Tracer):
        raise TypeError(
            f"{name} cannot be inferred from traced values; pass {name} as a Python int, through "
            "functools.partial or static_argnames"
        )
    found = int(present_ids(ids, weights).max(initial=0)) + 1
    if found > 100 * len(ids) + 10_000:
        raise ValueError(
            f"{name} would be {found}, for {len(ids)} rows; pass the ids as text, number them "
            f"from 0 with np.unique(ids, return_inverse=True)[1], or pass {name}"
        )
    return found


def present_ids(ids: Array, weights: Any) -> np.ndarray:
    """Those of the rows of non-zero weight, or all if the weights are traced."""
    if weights is None or isinstance(weights, jax.core.Tracer):
        return jax.device_get(ids)
    return jax.device_get(ids)[jax.device_get(weights) != 0]
