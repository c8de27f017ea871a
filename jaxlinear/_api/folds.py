"""The `folds` of a cross-validation, as users give them."""

from typing import Any

import numpy as np
from jax import Array

from .._math.rows import Rows
from .._stats.folds import Folds
from . import arrays, labels, options
from .arrays import Data
from .inputs import Table
from .padding import lengthened
from .result import is_concrete


def folds_of(given: Data, n_folds: Any, table: Table, rows: Rows) -> tuple[Folds, Array | None]:
    """For the table's padded `rows`, with each one's fold unless a count is `given`."""
    m = len(rows.X)
    if not hasattr(given, "__len__") or getattr(given, "ndim", 1) == 0 or isinstance(given, str):
        count = options.integer(given, "folds", 2, len(table.rows.X), ", the number of rows")
        return Folds(count, -(-m // count)), None
    if n_folds is None and not arrays.is_traced(given):  # empty folds would only cost time
        ids = labels.encode(given, "folds", table.n_rows).codes
        n_folds = (
            labels.DISTINCT if labels.present_ids(ids, rows.weights).min(initial=0) >= 0 else None
        )
    (ids, *_), count = table.encode(given, "folds", n_folds, "n_folds")
    longest = m
    if is_concrete(ids):  # rounded up, so that other splits share the program
        sizes = np.unique(labels.present_ids(ids, rows.weights), return_counts=True)[1]
        even = -(-m // count)
        longest = min(even << (int(sizes.max(initial=1) - 1) // even).bit_length(), m)
    return Folds(count, longest), lengthened(ids, m)
