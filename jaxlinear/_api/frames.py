"""Frames and series of any library, read through narwhals. Plain arrays never load it."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_LIBRARIES = "narwhals", "pandas", "polars", "pyarrow"


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns")


def is_series(value: Any) -> bool:
    """Whether it is a column that NumPy would not read as it is."""
    library = type(value).__module__.partition(".")[0]
    if library not in _LIBRARIES or is_frame(value) or not hasattr(value, "__len__"):
        return False
    dtype = getattr(value, "dtype", None)
    # "Array" is polars' rows of arrays.
    return not (isinstance(dtype, np.dtype) or type(dtype).__name__ == "Array")


def native(value: Any) -> Any:
    """Convert `value` to a type that narwhals can open, and reads correctly."""
    value = value.to_native() if hasattr(type(value), "to_native") else value
    arrow, pandas = sys.modules.get("pyarrow"), sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.MultiIndex):
        return value.to_frame(index=False)
    if pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return pandas.Series(value)
    if arrow and isinstance(value, arrow.RecordBatch):
        return arrow.table(value)
    if arrow and isinstance(value, arrow.Array):
        return arrow.chunked_array([value])
    return value


def opened(table: Any, name: str) -> tuple[Any, tuple[str, ...]]:
    """The frame, and its columns' names."""
    import narwhals

    table = native(table)
    if narwhals.dependencies.is_pandas_like_dataframe(table):  # its labels may repeat
        labels, table = table.columns, table.set_axis(range(table.shape[1]), axis=1)
        return narwhals.from_native(table), tuple(map(str, labels))
    frame = narwhals.from_native(table)
    if isinstance(frame, narwhals.LazyFrame):
        raise TypeError(f"{name} is a lazy frame; pass {name}.collect()")
    return frame, tuple(frame.columns)


def column_names(table: Any, name: str = "X") -> tuple[str, ...] | None:
    """The column names of a frame or of a dict of columns; None for anything else."""
    if isinstance(table, Mapping):
        return tuple(map(str, table))
    return opened(table, name)[1] if is_frame(table) else None


def known_values(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """The values of a series that are not null, exactly; and which rows are null."""
    import narwhals

    column = native(column)
    kind = getattr(column, "type", getattr(getattr(column, "dtype", None), "pyarrow_dtype", None))
    if hasattr(kind, "index_type"):  # a null may hide among an Arrow dictionary's values
        column = native(sys.modules["pyarrow"].array(column) if hasattr(column, "iloc") else column)
        column = column.cast(column.type.value_type)
    series = narwhals.from_native(column, series_only=True)
    missing, kind = series.is_null().to_numpy(), series.dtype
    series = series.filter(~series.is_null()) if missing.any() else series
    if kind.is_nested() or getattr(kind, "time_zone", None) or _is_too_long(kind):
        return np.fromiter(series.to_list(), object, len(series)), missing
    return series.to_numpy(), missing


def _is_too_long(kind: Any) -> bool:
    return type(kind).__name__.endswith("Int128")


def blocks(table: Any, name: str) -> Iterator[tuple[Any, str]]:
    """The columns, singly or together, each with the words that name it in a message."""

    frame, names = opened(table, name)
    kinds = list(frame.schema.values())
    if not kinds:
        yield np.empty((len(frame), 0)), name
    elif (
        len(set(kinds)) == 1
        and (kinds[0].is_float() or kinds[0].is_integer())
        and not _is_too_long(kinds[0])
    ):
        yield frame.to_numpy(), name
    else:
        for column, label, kind in zip(frame.iter_columns(), names, kinds, strict=True):
            where = f"column {label!r} of {name}"
            if kind.is_nested():
                raise TypeError(
                    f"{where} holds several values in a cell; pass that column alone, or make "
                    "each value a column"
                )
            yield column.to_native(), where


def refuse_categories(column: Any, name: str) -> None:
    """Categories that are numbers may be amounts or mere codes, and only the user knows which."""
    kind = getattr(column, "type", getattr(column, "dtype", None))
    kind = getattr(kind, "pyarrow_dtype", kind)
    if not (hasattr(kind, "categories") or hasattr(kind, "index_type")):
        return
    if known_values(column)[0].dtype.kind in "fiub":
        raise TypeError(
            f"{name} is categorical; for one column for each category use "
            "pd.get_dummies(X, drop_first=True), or if its values are amounts cast it with "
            "astype(float)"
        )


def categories(values: Any) -> list[Any]:
    """The categories of a categorical column, in their own order; none for anything else."""
    import narwhals

    series = narwhals.from_native(native(values), series_only=True, pass_through=True)
    if isinstance(series, narwhals.Series) and series.dtype == narwhals.Enum:
        return list(series.dtype.categories)  # type: ignore[attr-defined]
    return list(getattr(getattr(values, "dtype", None), "categories", ()))


def indexed(value: Any) -> Any:
    """The pandas object that `value` is or wraps, or None."""
    value = value.to_native() if hasattr(type(value), "to_native") else value
    return value if hasattr(type(value), "iloc") else None


def check_order(**parts: Any) -> None:
    """Raise if two pandas objects hold the same rows in different orders."""
    found = [
        (name, indexed(part).index) for name, part in parts.items() if indexed(part) is not None
    ]
    for name, other in found[1:]:
        first, index = found[0]
        if len(index) == len(other) and not index.equals(other) and set(index) == set(other):
            raise ValueError(
                f"{first} and {name} have the same index in different orders; to pair the rows by "
                f"index pass {name}.loc[{first}.index], and to pair them by position pass "
                f"{name}.to_numpy()"
            )
