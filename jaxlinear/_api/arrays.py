"""From numbers as users hold them to arrays of one float type."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from . import frames
from .not_numbers import not_numbers

# An array, a nested list, or a frame or series of pandas, polars or Arrow.
Data = Any

EXACT_IN_FLOAT32 = 2**24


def numeric(value: Data, name: str) -> Any:
    """A real NumPy or JAX array, in a type that holds all of it. Missing values become NaN."""
    if value is None:
        raise TypeError(f"{name} is None; pass numbers")
    if isinstance(value, Array):
        array: Any = value
    elif frames.is_frame(value):
        parts = [numeric(*block) for block in frames.blocks(value, name)]
        parts = [part if part.ndim == 2 else part[:, None] for part in parts]
        floats = any(part.dtype.kind == "f" for part in parts)
        dtype = _holding(parts) if floats else None
        return parts[0] if len(parts) == 1 else np.concatenate(parts, 1, dtype=dtype)
    elif type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    elif frames.is_series(value):
        known, missing = frames.known_values(value)
        array = values = numeric(known if len(known) else np.zeros(0, np.float32), name)
        if missing.any():
            array = np.full(len(missing), np.nan, _holding([values]))
            array[~missing] = values
    elif hasattr(value, "toarray"):
        raise TypeError(f"{name} is a sparse matrix; pass {name}.toarray()")
    elif isinstance(value, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(value), np.nan, numeric(value.data, name))
    elif isinstance(value, list | tuple) and is_traced(value):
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
        has_one = isinstance(array, np.ndarray) and array.size
        raise not_numbers(name, array.flat[0] if has_one else np.zeros(1, array.dtype)[0])
    return array


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def is_missing(item: Any) -> bool:
    return item is None or type(item).__name__ == "NAType" or bool(item != item)


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    def number(item: Any) -> float:
        if item is None or type(item).__name__ == "NAType":
            return np.nan
        if isinstance(item, str | bytes | complex) or not hasattr(item, "__float__"):
            raise not_numbers(name, item)
        return float(item)

    return np.array([number(item) for item in array.flat]).reshape(array.shape)


def _needs_float64(array: Any) -> bool:
    if array.dtype.kind not in "iu":
        return bool(array.dtype.itemsize >= 8)
    if array.dtype.itemsize < 4 or isinstance(array, jax.core.Tracer):
        return bool(array.dtype.itemsize >= 4)
    values = jax.device_get(array)
    return bool(
        values.max(initial=0) > EXACT_IN_FLOAT32 or values.min(initial=0) < -EXACT_IN_FLOAT32
    )


def _holding(arrays: list[Any]) -> np.dtype:
    """The narrower of float32 and float64 that holds them all."""
    return np.dtype(np.float64 if any(map(_needs_float64, arrays)) else np.float32)


def float_type(*arrays: Any) -> np.dtype:
    """The float that holds the arrays, as far as x64 allows; JAX's default if none is a float."""
    default = jax.dtypes.canonicalize_dtype(np.float64)
    given = [array for array in arrays if array is not None]
    if default == np.float32 or all(array.dtype.kind in "iub" for array in given):
        return default
    return _holding(given)


def cast(array: Any, dtype: Any) -> Array:
    """NumPy arrays are cast on the host, before JAX can wrap 64-bit integers round."""
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):  # an overflow becomes INVALID_INPUT
        return array.astype(dtype)


def floats(value: Data, name: str) -> Array:
    array = numeric(value, name)
    return jnp.asarray(cast(array, float_type(array)))


def on_device(array: Any) -> Array:
    """An explicit transfer, which `jax_transfer_guard` allows."""
    return array if isinstance(array, Array) else jax.device_put(array)


def matrix(X: Data, name: str = "X") -> Any:
    array = numeric(X, name)
    if array.ndim != 2:
        remedy = (
            "for a batch of data sets use jax.vmap, or if each row is itself an array, such as an "
            f"image, pass {name}.reshape(len({name}), -1)"
            if array.ndim > 2
            else f"for a single feature pass {name}[:, None], or {name}.reshape(-1, 1)"
        )
        raise ValueError(
            f"{name} must be 2-D, (rows, features), but has shape {array.shape}; {remedy}"
        )
    if array.shape[1] == 0:
        raise ValueError(f"{name} has shape {array.shape}; give it at least one feature")
    return array


def per_row(array: Any, name: str, n_rows: int, most_axes: int = 1) -> Any:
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


def shaped(value: Data, name: str, shape: tuple[int, ...], dtype: Any) -> Array:
    array = numeric(value, name)
    if array.shape != shape:
        wanted = f"shape {shape}" if shape else "a single number"
        raise ValueError(
            f"{name} has shape {array.shape}; pass {wanted}, or map over several with jax.vmap"
        )
    return on_device(cast(array, dtype))


def penalties(value: Data, target_shape: tuple[int, ...], dtype: Any) -> Array:
    """Ridge's `alpha`: one number, or one for each target."""
    array = numeric(value, "alpha")
    if array.shape not in ((), target_shape):
        each = f" or one for each target, {target_shape}," * bool(target_shape)
        raise ValueError(
            f"alpha has shape {array.shape}; pass a single number,{each} or map over several with "
            "jax.vmap"
        )
    return on_device(cast(array, dtype))


def optional_amount(value: Data, name: str, dtype: Any) -> Array | None:
    """A penalty or shrinkage; None for a plain 0, so that a program can leave its work out."""
    return None if isinstance(value, int | float) and value == 0 else shaped(value, name, (), dtype)


def grid(value: Data, name: str, dtype: Any) -> Array:
    """The candidates of a search."""
    array = numeric(value, name)
    if array.ndim != 1 or len(array) == 0:
        raise ValueError(f"{name} has shape {array.shape}; pass a list of one or more numbers")
    return on_device(cast(array, dtype))
