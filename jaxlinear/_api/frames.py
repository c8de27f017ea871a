"""Data frames of any library, read through narwhals. Plain arrays never load it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .messages import listing, warn


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns")


def _opened(table: Any, name: str) -> tuple[Any, tuple[str, ...]]:
    """The frame, and its columns' names."""
    import narwhals

    if narwhals.dependencies.is_pandas_like_dataframe(table):  # its labels may repeat
        labels, table = table.columns, table.set_axis(range(table.shape[1]), axis=1)
        return narwhals.from_native(table), tuple(map(str, labels))
    frame = narwhals.from_native(table)
    if isinstance(frame, narwhals.LazyFrame):
        raise TypeError(f"{name} is a lazy frame; pass {name}.collect()")
    return frame, tuple(frame.columns)


def column_names(table: Any, name: str = "X") -> tuple[str, ...] | None:
    return _opened(table, name)[1] if is_frame(table) else None


def blocks(table: Any, name: str) -> Iterator[tuple[np.ndarray, str]]:
    """The columns as 2-D arrays, each with the words that name it in a message."""
    import narwhals

    frame, names = _opened(table, name)
    kinds = list(frame.schema.values())
    if not kinds:
        yield np.empty((len(frame), 0)), name
    elif len(set(kinds)) == 1 and (kinds[0].is_float() or kinds[0].is_integer()):
        yield frame.to_numpy(), name
    else:
        for column, label, kind in zip(frame.iter_columns(), names, kinds, strict=True):
            where, values = f"column {label!r} of {name}", column.to_numpy()
            if kind in (narwhals.Categorical, narwhals.Enum) and values.dtype.kind in "iuf":
                warn(
                    f"{where} is categorical, and its values are taken as numbers; for one column "
                    "for each category use pd.get_dummies(X, drop_first=True), or else cast it "
                    "with astype(float)."
                )
            yield values[:, None], where


def matched(table: Any, wanted: tuple[str, ...] | None, name: str = "X") -> Any:
    """The columns of `table` that are named `wanted`, in that order, if both have names."""
    if wanted is None or not is_frame(table):
        return table
    frame, names = _opened(table, name)
    order = places_of(wanted, names, name)
    return table if order is None else _as_given(frame[:, order].to_native(), wanted)


def _as_given(table: Any, names: tuple[str, ...]) -> Any:
    return table.set_axis(list(names), axis=1) if hasattr(table, "set_axis") else table


def places_of(wanted: tuple[str, ...], names: tuple[str, ...], name: str) -> list[int] | None:
    """Where each of `wanted` is among `names`, or None to go by position."""
    if names == wanted:
        return None
    place = {label: index for index, label in enumerate(names)}
    missing = listing([repr(label) for label in wanted if label not in place])
    if not missing and len(set(wanted)) == len(wanted) == sum(map(set(wanted).__contains__, names)):
        return [place[label] for label in wanted]
    problem = f"lacks the columns {missing}" if missing else "has column names that repeat"
    if len(names) != len(wanted):
        raise ValueError(f"{name} {problem}; pass the {len(wanted)} columns that were fitted")
    warn(f"{name} {problem}, so its columns are taken by position; rename them to match.")
    return None


def categories(values: Any) -> list[Any]:
    """Those of a categorical, in its order; none for anything else."""
    import narwhals

    series = narwhals.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, narwhals.Series) and series.dtype == narwhals.Enum:
        return list(series.dtype.categories)  # type: ignore[attr-defined]
    return list(getattr(getattr(values, "dtype", None), "categories", ()))


def check_order(**parts: Any) -> None:
    """Warn if two pandas objects hold the same rows in different orders."""
    indexed = [(name, part) for name, part in parts.items() if hasattr(type(part), "iloc")]
    for name, part in indexed[1:]:
        first, index = indexed[0][0], indexed[0][1].index
        differs = len(index) == len(part.index) and not index.equals(part.index)
        if differs and set(index) == set(part.index):
            warn(
                f"{first} and {name} have the same index in different orders, but rows are paired "
                f"by position; pass {name}.loc[{first}.index] to pair them by index."
            )
