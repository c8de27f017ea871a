"""From data as users hold it to float arrays. Wrong shapes, types and options raise here."""

import numbers
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .rows import Rows

# An array, a nested list, or a pandas or polars frame or series.
Data = Any


def column_names(table: Data) -> tuple[str, ...] | None:
    columns = getattr(table, "columns", None)
    return None if columns is None else tuple(map(str, columns))


def numeric(value: Data, name: str) -> Any:
    """A real NumPy or JAX array, in the dtype that it came in. Missing values become NaN."""
    if value is None:
        raise TypeError(f"{name} is None; pass numbers")
    if isinstance(value, Array):
        array: Any = value
    elif hasattr(value, "columns"):
        if hasattr(value, "collect"):
            raise TypeError(f"{name} is a lazy frame; pass {name}.collect()")
        pairs = value.items() if hasattr(value, "items") else ((c.name, c) for c in value)
        columns = [numeric(column, f"column {label!r} of {name}") for label, column in pairs]
        floats = [column.dtype for column in columns if column.dtype.kind == "f"]
        dtype = np.result_type(np.float32, *floats) if floats else None
        return np.stack(columns, 1, dtype=dtype) if columns else np.empty((len(value), 0))
    elif hasattr(value, "toarray"):
        raise TypeError(f"{name} is a sparse matrix; pass {name}.toarray()")
    elif isinstance(value, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(value), np.nan, numeric(value.data, name))
    elif isinstance(value, list | tuple) and _holds_tracer(value):
        array = jnp.asarray(value)
    else:
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise ValueError(
                f"{name} has rows of different lengths; make them equal, with a weight of zero "
                "for padding rows"
            ) from error
        if array.dtype == object:
            array = _from_objects(array, name)
    if array.dtype.kind not in "fiub" and not jnp.issubdtype(array.dtype, jnp.floating):
        what, remedy = {
            "c": ("complex numbers", "pass the real and imaginary parts as separate columns"),
            "M": ("dates", "convert them to numbers, such as days since a start"),
            "m": ("durations", "convert them to numbers, such as seconds"),
        }.get(array.dtype.kind, (f"text ({array.dtype})", "encode it as numbers or drop it"))
        raise TypeError(f"{name} must hold real numbers but holds {what}; {remedy}")
    return array


def _holds_tracer(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    def number(item: Any) -> float:
        if item is None or type(item).__name__ == "NAType":
            return np.nan
        if isinstance(item, str | bytes | complex) or not hasattr(item, "__float__"):
            what = "text" if isinstance(item, str | bytes) else "objects"
            raise TypeError(
                f"{name} must hold real numbers but holds {what} such as {item!r}; "
                "encode it as numbers or drop it"
            )
        return float(item)

    return np.array([number(item) for item in array.flat]).reshape(array.shape)


def float_type(*arrays: Any) -> np.dtype:
    """The widest float among the arrays, at least float32; JAX's default if none is a float."""
    sizes = [a.dtype.itemsize for a in arrays if a is not None and a.dtype.kind not in "iub"]
    return jax.dtypes.canonicalize_dtype(np.float64 if max(sizes, default=8) >= 8 else np.float32)


def cast(array: Any, dtype: Any) -> Array:
    """NumPy arrays are cast on the host, before JAX can wrap 64-bit integers round."""
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):  # an overflow becomes INVALID_INPUT
        return array.astype(dtype)


def matrix(X: Data, name: str = "X") -> Any:
    array = numeric(X, name)
    if array.ndim != 2:
        remedy = (
            "map over a batch of data sets with jax.vmap"
            if array.ndim > 2
            else f"for a single feature pass {name}[:, None], or {name}.reshape(-1, 1)"
        )
        raise ValueError(
            f"{name} must be 2-D, (rows, features), but has shape {array.shape}; {remedy}"
        )
    if array.shape[1] == 0:
        raise ValueError(f"{name} has shape {array.shape}; give it at least one feature")
    return array


def per_row(value: Data, name: str, n_rows: int, most_axes: int = 1) -> Any:
    array = numeric(value, name)
    if not 1 <= array.ndim <= most_axes or 0 in array.shape[1:]:
        shapes = "(rows,) or (rows, targets)" if most_axes == 2 else "(rows,)"
        raise ValueError(
            f"{name} has shape {array.shape}; reshape it to {shapes}, or map over a batch with "
            "jax.vmap"
        )
    if len(array) != n_rows:
        raise ValueError(
            f"X has {n_rows} rows but {name} has {len(array)}; pass one entry of {name} for each "
            "row of X"
        )
    return array


def rows(X: Data, y: Data = None, weights: Data = None, labels: Any = None) -> Rows:
    """Checked arrays of one float dtype. `y` keeps its one or two axes."""
    X = matrix(X)
    y = None if y is None else per_row(y, "y", len(X), most_axes=2)
    weights = None if weights is None else per_row(weights, "weights", len(X))
    dtype = float_type(X, y)
    X, y, weights = (None if a is None else cast(a, dtype) for a in (X, y, weights))
    checked = Rows(X, y, weights, labels)
    if len(X) > 0:
        return checked
    # No rows are the same as rows of weight zero, and those need no special case later.
    checked = checked._replace(weights=cast(np.zeros(0), dtype))
    return jax.tree.map(lambda a: np.zeros((X.shape[1], *a.shape[1:]), a.dtype), checked)


def supervised(X: Data, y: Data, weights: Data = None) -> Rows:
    return rows(X, numeric(y, "y"), weights)


def ids(value: Data, name: str, n_rows: int) -> Array:
    """Labels or ids as int32. A negative, fractional, missing or huge one becomes −1."""
    try:
        array = per_row(value, name, n_rows)
    except TypeError as error:
        raise TypeError(
            f"{name} must be integers from 0; encode it with "
            f"np.unique({name}, return_inverse=True)[1]"
        ) from error
    if array.dtype == np.int32 or array.dtype == bool:
        return cast(array, np.int32)
    xp = jnp if isinstance(array, Array) else np
    array = array if array.dtype.itemsize >= 4 else array.astype(np.float32)
    usable = (array >= 0) & (array < 2**31 - 1) & (xp.floor(array) == array)
    return xp.where(usable, xp.where(usable, array, 0).astype(np.int32), -1)


def id_count(given: Any, name: str, values: Array, weights: Any = None) -> int:
    """The number of classes, groups or folds: as given, or read from concrete ids."""
    if given is not None:
        return integer(given, name)
    if isinstance(values, jax.core.Tracer):
        raise TypeError(
            f"{name} cannot be inferred from traced values; pass {name} as a Python int, through "
            "functools.partial or static_argnames"
        )
    with jax.ensure_compile_time_eval():
        if weights is not None and not isinstance(weights, jax.core.Tracer):
            values = values * (weights != 0).astype(np.int32)
        count = int(values.max(initial=0)) + 1
    if count > 100 * len(values) + 10_000:
        raise ValueError(
            f"{name} would be {count}, for {len(values)} rows; number the ids from 0 with "
            f"np.unique(ids, return_inverse=True)[1], or pass {name}"
        )
    return count


def labelled(
    X: Data,
    y: Data,
    count: Any,
    weights: Data,
    names: tuple[str, str] = ("y", "n_classes"),
    targets: Data = None,
) -> tuple[Rows, int]:
    """Rows with the labels `y`, and how many labels there are. `names` are those of the two."""
    X = matrix(X)
    checked = rows(X, targets, weights, ids(y, names[0], len(X)))
    assert checked.labels is not None
    return checked, id_count(count, names[1], checked.labels, checked.weights)


def features(X: Data, n_features: int, like: Array, name: str = "X") -> Array:
    """New rows, (..., n_features), for a fit whose arrays are `like`."""
    array = numeric(X, name)
    if array.ndim == 0 or array.shape[-1] != n_features:
        raise ValueError(
            f"{name} has shape {array.shape} but the fit expects {n_features} columns; "
            f"pass shape (rows, {n_features})"
        )
    return cast(array, float_type(like))


def shaped(value: Data, name: str, shape: tuple[int, ...], dtype: Any) -> Array:
    array = numeric(value, name)
    if array.shape != shape:
        wanted = f"shape {shape}" if shape else "a single number"
        raise ValueError(
            f"{name} has shape {array.shape}; pass {wanted}, or map over several with jax.vmap"
        )
    return cast(array, dtype)


def _require_static(value: Any, name: str) -> None:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{name} is traced but must be static; bind it with functools.partial, or name it in "
            "jax.jit's static_argnames"
        )


def integer(value: Any, name: str, least: int = 1, most: int | None = None, why: str = "") -> int:
    _require_static(value, name)
    if isinstance(value, Array | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer but is {value!r}; pass a Python int")
    if int(value) < least or (most is not None and int(value) > most):
        allowed = f"at least {least}" if most is None else f"from {least} to at most {most}"
        raise ValueError(f"{name} is {value}; pass a number {allowed}{why}")
    return int(value)


def boolean(value: Any, name: str) -> bool:
    _require_static(value, name)
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} is {value!r}; pass True or False")
    return bool(value)


def option(value: Any, name: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}; choose one of {', '.join(map(repr, choices))}")
    return value


def random_key(key: Any, needed_for: str) -> Array:
    if not isinstance(key, Array | np.ndarray):
        raise (ValueError if key is None else TypeError)(
            f"{needed_for} needs a random key but key is {key!r}; pass key=jax.random.key(0)"
        )
    return jnp.asarray(key)
