"""One regression for each window of consecutive rows."""

from types import EllipsisType
from typing import Any

from jax import Array

from ..._api import arrays, inputs, options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.result import is_concrete, on_host
from ..._api.windows import windows_of
from ..._factor import route_about, summarise_windows
from ..._math.rows import Rows
from ..._stats.decay import Timeline, sorted_rows
from ..._stats.summary import Summary
from ..._stats.windows import Window
from .fit import LinearFit, linear_fit
from .solve import estimate


def rolling_ols(
    X: Data,
    y: Data,
    window: int | EllipsisType | None = ...,
    *,
    halflife: Any = None,
    groups: Data = None,
    weights: Data = None,
    alpha: Any = 0.0,
    intercept: bool = True,
    min_rows: int | None = None,
) -> LinearFit:
    """`ols`, or `ridge` if `alpha` > 0, on each window: a batch with one fit for each row.

    Args:
        window: member i is the fit to rows i − window + 1 to i. None is all rows so far.
        halflife: a row that is k rows old has its weight times 0.5 ** (k / halflife). With it,
            `window` may be left out.
        groups: (m,) keys of any kind, interleaved in any way. Windows and ages then count only
            the rows of one's own group.
        min_rows: a member with fewer rows of non-zero weight is `INVALID_INPUT`. The default is
            the number of parameters. The run-in of the first window gives no warning.

    >>> import jaxlinear as jl
    >>> jl.rolling_ols([[0], [1], [2], [3]], [0, 1, 3, 6], 2).coef.round(4).tolist()
    [[nan], [1.0], [2.0], [3.0]]
    """
    if window is ... and halflife is None:
        raise TypeError("rolling_ols needs a window or a halflife; for all rows so far pass None")
    table, intercept = inputs.supervised(X, y, weights), options.boolean(intercept, "intercept")
    windows = windows_of(table, window, halflife, groups)
    least = table.rows.X.shape[1] + intercept
    least = least if min_rows is None else options.integer(min_rows, "min_rows")
    if windows.size is not None and least > windows.size:
        raise ValueError(
            f"window is {window}, but each fit needs {least} rows; widen it, or lower min_rows"
        )
    alpha = arrays.optional_amount(table.penalty(alpha), "alpha", table.dtype)
    fits = windows.run(_fit, None, alpha, min_rows=least, intercept=intercept)
    run_in = windows.run_in(is_concrete(fits.status) and on_host(fits.status) == 0)
    return table.deliver(fits, amounts={"alpha": alpha}, run_in=run_in)


@compiled_fit("window", "intercept", linear_in_y=True)
def _fit(
    rows: Rows, timeline: Timeline, _: None, alpha: Array | None, *, window: Window, intercept: bool
) -> tuple[LinearFit, Array | None]:
    def fit(summary: Summary, _: None, alpha: Array | None) -> LinearFit:
        found = estimate(summary, alpha, intercept, rows.X.dtype)
        return linear_fit(found, intercept, rows.target_shape, rows.X.dtype)

    table = sorted_rows(rows, timeline)
    fits = summarise_windows(fit, table, window, None, alpha, route=route_about(rows, intercept))
    return fits, table.as_given(table.index_in_group)
