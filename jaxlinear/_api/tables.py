"""Results as tables: plain text to print, and columns for a data frame."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from .._status import Status
from .result import Result, keys_of, names_of

MOST_ROWS = 60


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.6g}"


def table(names: Sequence[str], columns: Mapping[str, Any]) -> str:
    """One line for each name. A long table loses its middle."""
    values = [np.ravel(column) for column in columns.values()]
    lines = [
        ["", *columns],
        *([name, *(_cell(v[i]) for v in values)] for i, name in enumerate(names)),
    ]
    if len(names) > MOST_ROWS:
        lines[MOST_ROWS // 2 : -MOST_ROWS // 2] = [["..."] * len(lines[0])]
    first, *widths = (max(map(len, cells)) for cells in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
    )


def terms(feature_names: Sequence[str] | None, d: int, intercept: bool) -> list[str]:
    """The name of each entry of a fit's `theta`."""
    return ["intercept"] * intercept + list(feature_names or (f"x{i}" for i in range(d)))


def tidy(result: Result, names: Sequence[str], figures: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Flat columns from `figures`, each of (*batch, terms) or (*batch, terms, targets)."""
    values = {name: np.asarray(jax.device_get(figure)) for name, figure in figures.items()}
    shape, axes = next(iter(values.values())).shape, len(result.batch_shape)
    index = np.indices(shape).reshape(len(shape), -1)
    columns = {f"member_{axis}" if axes > 1 else "member": index[axis] for axis in range(axes)}
    if (keys := keys_of(result).table) is not None:
        columns = {"group" if "groups" in names_of(result) else "member": keys[index[0]]}
    columns["term"] = np.array(names)[index[axes]]
    if len(shape) > axes + 1:
        columns["target"] = index[-1]
    codes, places = np.unique(jax.device_get(result.status), return_inverse=True)
    status = np.array([Status(int(code)).name for code in codes])[places.ravel()]
    flat = {name: value.ravel() for name, value in values.items()}
    return columns | flat | {"status": np.repeat(status, math.prod(shape[axes:]))}
