"""One regression for each window of consecutive rows."""

from typing import Any

import jax
import numpy as np
from jax import Array

from ..._api import arrays, inputs, options
from ..._api.arrays import Data
from ..._api.fitting import fitting
from ..._api.padding import by_windows
from ..._api.result import is_concrete
from ..._factor import summarise_windows
from ..._math.rows import Rows
from ..._stats.summary import Summary
from .fit import LinearFit, linear_fit
from .solve import estimate


def rolling_ols(
    X: Data,
    y: Data,
    window: int | None,
    *,
    weights: Data = None,
    alpha: Any = 0.0,
    intercept: bool = True,
    min_rows: int | None = None,
) -> LinearFit:
    """`ols`, or `ridge` if `alpha` > 0, on each window: a batch with one fit for each row.

    Args:
        window: member i is the fit to rows i − window + 1 to i. None is all rows so far.
        min_rows: a member with fewer rows of non-zero weight is `INVALID_INPUT`. The default is
            the number of parameters. The run-in of the first window gives no warning.

    >>> import jaxlinear as jl
    >>> jl.rolling_ols([[0], [1], [2], [3]], [0, 1, 3, 6], 2).coef.round(4).tolist()
    [[nan], [1.0], [2.0], [3.0]]
    """
    table = inputs.supervised(X, y, weights)
    intercept, span = options.boolean(intercept, "intercept"), table.window(window)
    least = table.rows.X.shape[1] + intercept
    least = least if min_rows is None else options.integer(min_rows, "min_rows")
    if window is not None and least > int(window):
        raise ValueError(
            f"window is {window}, but each fit needs {least} rows; widen it, or lower min_rows"
        )
    alpha = arrays.optional_amount(alpha, "alpha", table.dtype)

    def fit(rows: Rows) -> LinearFit:
        size = table.window(window, rows)
        return _fit(rows, alpha, window=size, intercept=intercept, min_rows=least)

    fits = by_windows(fit, table.rows)
    return table.deliver(fits, window=span, run_in=_run_in(fits, span))


def _run_in(fits: LinearFit, window: int) -> int:
    """How many members come before the first full window, or the first good one if all expand."""
    if window < len(fits.status) or not is_concrete(fits.status):
        return window - 1
    good = np.flatnonzero(jax.device_get(fits.status) == 0)
    return int(good[0]) if len(good) else window - 1


@fitting("window", "intercept", "min_rows", linear_in_y=True)
def _fit(
    rows: Rows, alpha: Array | None, *, window: int, intercept: bool, min_rows: int
) -> LinearFit:
    def fit(summary: Summary, alpha: Array | None) -> LinearFit:
        summary = summary.replace(finite=summary.finite & (summary.count >= min_rows))
        return linear_fit(
            estimate(summary, alpha, intercept, rows.X.dtype), intercept, rows.target_shape
        )

    return summarise_windows(fit, rows, window, alpha)
