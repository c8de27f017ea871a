"""The `folds` of a cross-validation, as users give them."""

import numpy as np
from jax import Array

from .._math.rows import Rows
from .._stats.folds import Folds
from . import frames, labels, options
from .arrays import Data
from .inputs import Table
from .padding import lengthened
from .result import is_concrete


def folds_of(
    given: Data, n_folds: int | None, X: Data, table: Table, rows: Rows
) -> tuple[Folds, Array | None]:
    """For the table's padded `rows`, with each one's fold unless a count is `given`."""
    m = len(rows.X)
    if np.ndim(given) == 0:
        count = options.integer(given, "folds", 2, len(table.rows.X), ", the number of rows")
        return Folds(count, -(-m // count)), None
    frames.check_order(X=X, folds=given)
    ids, keys = labels.encode(given, "folds", table.n_rows)
    count, longest = labels.count(n_folds, "n_folds", ids, keys, table.rows.weights), m
    if is_concrete(ids):  # rounded up, so that other splits share the program
        sizes = np.unique(labels.present_ids(ids, table.rows.weights), return_counts=True)[1]
        even = -(-m // count)
        longest = min(even << (int(sizes.max(initial=1) - 1) // even).bit_length(), m)
    return Folds(count, longest), lengthened(ids, m)
