"""From numbers as users hold them to arrays of one float type."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._backend import is_symbolic
from .._math.compensated import low_word
from . import frames
from .messages import not_numbers

# An array, a nested list, or a frame or series of pandas, polars or Arrow.
Data = Any


def unwrapped(value: Any) -> Any:
    """The array inside an object that JAX takes as one, such as Flax's `nnx.Param`."""
    method = getattr(value, "__jax_array__", None)
    return value if method is None else method()


def numeric(value: Data, name: str) -> Any:
    """A real NumPy or JAX array, in a type that holds all of it. Missing values become NaN."""
    if value is None:
        raise TypeError(f"{name} is None; pass numbers")
    if isinstance(value := unwrapped(value), Array):
        array: Any = value
    elif frames.is_frame(value):
        return _side_by_side([numeric(*block) for block in frames.blocks(value, name)], name)
    elif isinstance(value, Mapping) and value:
        parts = [numeric(part, f"column {str(key)!r} of {name}") for key, part in value.items()]
        return _side_by_side(parts, name)
    elif type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    elif frames.is_series(value):
        frames.refuse_categories(value, name)
        known, missing = frames.known_values(value)
        array = values = numeric(known if len(known) else np.zeros(0, np.float32), name)
        if missing.any():
            array = np.full((len(missing), *values.shape[1:]), np.nan, _holding([values]))
            array[~missing] = values
    elif hasattr(value, "toarray"):
        raise TypeError(f"{name} is a sparse matrix; pass {name}.toarray()")
    elif isinstance(value, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(value), np.nan, numeric(value.data, name))
    elif isinstance(value, list | tuple) and is_traced(value):
        array = jnp.asarray(jax.tree.map(unwrapped, value))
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


def _side_by_side(columns: list[Any], name: str) -> Any:
    """Join columns into a matrix, or single numbers into one row."""
    if len(lengths := {part.shape[:1] for part in columns}) > 1:
        raise ValueError(f"{name} has columns of shapes {sorted(lengths)}; make them equal")
    parts = [part if part.ndim == 2 else part[..., None] for part in columns]
    if len(parts) == 1:
        return parts[0]
    if is_traced(parts):
        return jnp.concatenate([cast(part, float_type(*parts)) for part in parts], -1)
    parts = jax.device_get(parts)
    dtype = _holding(parts) if any(part.dtype.kind == "f" for part in parts) else None
    return np.concatenate(parts, -1, dtype=dtype)


def is_traced(value: Any) -> bool:
    return any(isinstance(unwrapped(leaf), jax.core.Tracer) for leaf in jax.tree.leaves(value))


def is_concrete(tree: Any) -> bool:
    """Whether this process can read every leaf: none is traced, abstract or on another host."""
    return all(
        isinstance(leaf, np.ndarray | np.generic)
        or (
            isinstance(leaf, Array)
            and not isinstance(leaf, jax.core.Tracer)
            and (leaf.is_fully_addressable or leaf.is_fully_replicated)
        )
        for leaf in jax.tree.leaves(tree)
    )


def on_host(array: Any) -> np.ndarray:
    """`jax.device_get` of one array, which that takes thirty times as long for."""
    with jax.transfer_guard_device_to_host("allow"):
        return np.asarray(array)


def is_missing(item: Any) -> bool:
    return item is None or type(item).__name__ == "NAType" or bool(item != item)


def is_vector(item: Any) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0


def _from_vectors(column: np.ndarray, name: str) -> np.ndarray:
    """Stack a column of vectors into a matrix. A missing vector becomes a row of NaN."""
    known = np.array([is_vector(item) or not is_missing(item) for item in column])
    values = numeric(column[known].tolist(), name)
    if known.all():
        return values
    filled = np.full((len(column), *values.shape[1:]), np.nan, _holding([values]))
    filled[known] = values
    return filled


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    if array.ndim == 1 and any(map(is_vector, array)):
        return _from_vectors(array, name)

    def number(item: Any) -> float:
        if item is None or type(item).__name__ == "NAType":
            return np.nan
        if isinstance(item, str | bytes | complex) or not hasattr(item, "__float__"):
            raise not_numbers(name, item)
        return float(item)

    return np.array([number(item) for item in array.flat]).reshape(array.shape)


def _bits(array: Any) -> int:
    """How many significant bits the array's values may need."""
    if array.dtype.kind not in "iu":
        return 53 if array.dtype.itemsize >= 8 else 24
    if array.dtype.itemsize < 4 or isinstance(array, jax.core.Tracer):
        return 53 if array.dtype.itemsize >= 4 else 24
    values = jax.device_get(array)
    return (max(int(values.max(initial=0)), -int(values.min(initial=0)), 1) - 1).bit_length()


def _holding(arrays: list[Any]) -> np.dtype:
    """The narrowest float, float32 at least, that holds them all."""
    bits = max(map(_bits, arrays))
    return np.dtype(np.float32 if bits <= 24 else np.float64 if bits <= 53 else np.longdouble)


def float_type(*arrays: Any) -> np.dtype:
    """The float that holds the arrays, as far as x64 allows; JAX's default if none is a float."""
    default = jax.dtypes.canonicalize_dtype(np.float64)
    given = [array for array in arrays if array is not None]
    if default == np.float32 or all(array.dtype.kind in "iub" for array in given):
        return default
    return min(_holding(given), default)


def words(array: Any, dtype: np.dtype) -> tuple[Any, tuple[Any, ...]]:
    """Cast the array to `dtype`, and return further arrays that hold the digits lost in the cast.

    With one more, float32 has 48 bits. Only long integers, such as nanoseconds, need two.
    """
    high = cast(array, dtype)
    if array.dtype == dtype or _bits(array) <= np.finfo(dtype).nmant + 1:
        return high, ()
    if not is_concrete(array):
        return high, _low_words_on_device(array, dtype)
    array, rest = jax.device_get(array), []
    array = array.astype(np.promote_types(array.dtype, _holding([array])), copy=False)
    with np.errstate(invalid="ignore"):
        left = array - jax.device_get(high)
    left[~np.isfinite(left)] = 0
    if left.any():
        rest = [left.astype(dtype)]
    if rest and array.dtype.itemsize > 8 and dtype == np.float32:
        rest.append((left - rest[0]).astype(dtype))
    return high, tuple(rest)


def _low_words_on_device(array: Array, dtype: np.dtype) -> tuple[Array, ...]:
    """Under `jax_explicit_x64_dtypes="allow"`, 64-bit values are traced although x64 is off."""
    if array.dtype.itemsize <= dtype.itemsize:
        return ()
    if array.dtype.kind == "f":
        return (low_word(array, dtype),)
    rest = array - array.astype(dtype).astype(array.dtype)
    rest = rest.astype(np.int64)  # that of an unsigned type has wrapped round if it is negative
    low = rest.astype(dtype)
    return low, (rest - low.astype(np.int64)).astype(dtype)


def underflows(X: Any, y: Any, dtype: np.dtype) -> Any:
    """For each column of X and then y, whether it is too small for `dtype`; None if none is."""
    least = float(np.finfo(dtype).tiny) * 1e4  # a column's smaller values must keep digits too

    def of(table: Any) -> Any:
        if table.dtype.kind != "f" or table.dtype.itemsize <= dtype.itemsize:
            return np.zeros(table.shape[1:], bool).ravel()
        xp, table = (np, on_host(table)) if is_concrete(table) else (jnp, table)
        large, some = (xp.any((table > size) | (table < -size), 0) for size in (least, 0))
        return (some & ~large).ravel()

    found = [of(part) for part in (X, y) if part is not None]
    if not is_concrete(found):
        return jnp.concatenate(found)
    return np.concatenate(found) if any(part.any() for part in found) else None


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


def require_known_shape(array: Any, name: str) -> None:
    if is_symbolic(*array.shape):
        raise TypeError(
            f"{name} has the symbolic shape {array.shape}, but a fit needs to know its numbers of "
            "rows and columns; export a fixed number of rows and give the spare ones a weight of "
            "zero. A batch axis under jax.vmap may be symbolic"
        )


def matrix(X: Data, name: str = "X") -> Any:
    array = numeric(X, name)
    require_known_shape(array, name)
    if array.ndim != 2:
        remedy = (
            f"for a batch of data sets use jax.vmap; to pool all leading axes, such as the tokens "
            f"of all sequences, pass {name}.reshape(-1, d), here {name}.reshape(-1, "
            f"{array.shape[-1]}); or if each row is itself an array, such as an image, pass "
            f"{name}.reshape(len({name}), -1)"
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
    require_known_shape(array, name)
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
    """Check and cast the candidate values of a search, such as `alphas`."""
    array = numeric(value, name)
    if array.ndim != 1 or len(array) == 0:
        raise ValueError(f"{name} has shape {array.shape}; pass a list of one or more numbers")
    return on_device(cast(array, dtype))
