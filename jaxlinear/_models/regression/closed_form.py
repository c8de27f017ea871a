"""Least squares and ridge regression in closed form."""

from typing import Any

from jax import Array

from ..._api import inputs, options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.messages import advice_for
from ..._api.padding import padded
from ..._factor import ROUTE_FOR, Method, route_about, summarise
from ..._math.rows import Rows
from .fit import LinearFit, linear_fit
from .precise import exactly
from .solve import estimate

METHODS = *ROUTE_FOR, "precise"


def ols(
    X: Data, y: Data, *, weights: Data = None, intercept: bool = True, method: str = "auto"
) -> LinearFit:
    """Least squares: minimise Σ w (y − Xβ − b)².

    Args:
        X: (m, d).
        y: (m,) or (m, targets).
        weights: (m,), relative. A row of weight zero is absent, whatever it holds.
        intercept: whether to fit b.
        method: "auto" is as accurate as QR. It solves the normal equation in float64, and takes QR
            where that is not enough. "fast" multiplies in the data's own type and compiles no
            fallback: it is within 1%, or flagged. "normal", "qr" and "svd" force one route.
            "precise" gives the exact solution, rounded once.

    >>> import jaxlinear as jl
    >>> jl.ols([[0], [1], [2]], [1, 3, 5]).theta.round(4).tolist()
    [1.0, 2.0]
    """
    return _fit(inputs.supervised(X, y, weights), None, None, intercept, method)


def ridge(
    X: Data,
    y: Data,
    alpha: Any,
    *,
    weights: Data = None,
    penalty_weights: Data = None,
    intercept: bool = True,
    method: str = "auto",
) -> LinearFit:
    """Ridge regression: minimise Σ w (y − Xβ − b)² + α Σ vⱼβⱼ². The rest is as for `ols`.

    Args:
        alpha: a number of at least 0, or (targets,) of them. It may be traced.
        penalty_weights: v, (d,), each at least 0 and by default 1. A zero leaves a column free.
            Infinity leaves it out, whatever α is: its coefficient is exactly 0.

    >>> import jaxlinear as jl
    >>> jl.ridge([[0], [1], [2]], [1, 3, 5], 2.0).theta.round(4).tolist()
    [2.0, 1.0]
    """
    table = inputs.supervised(X, y, weights)
    return _fit(
        table, table.alpha(alpha), table.penalty_weights(penalty_weights), intercept, method
    )


def _fit(
    table: inputs.Table, alpha: Array | None, costs: Array | None, intercept: bool, method: str
) -> LinearFit:
    intercept = options.boolean(intercept, "intercept")
    method = options.choice(method, "method", METHODS)
    solve = _precise if method == "precise" else least_squares
    fit = solve(padded(table.rows), alpha, costs, intercept=intercept, method=method)
    return table.deliver(
        fit, amounts={"alpha": alpha, "penalty_weights": costs}, advice=advice_for(method)
    )


@compiled_fit("intercept", "method", linear_in_y=True, shares_X=True)
def least_squares(
    rows: Rows,
    alpha: Array | None,
    penalty_weights: Array | None,
    *,
    intercept: bool,
    method: Method,
) -> LinearFit:
    route, dtype = ROUTE_FOR[method], rows.X.dtype
    if route == "deferred" and alpha is not None and alpha.ndim:
        route = "auto"  # the targets' penalties share a decomposition, which needs the triangle
    summary = summarise(rows, route=route_about(rows, intercept, route))
    found = estimate(summary, alpha, intercept, dtype, penalty_weights, method)
    return linear_fit(found, intercept, rows.target_shape, dtype)


@compiled_fit("intercept", "method", linear_in_y=True)
def _precise(
    rows: Rows, alpha: Array | None, penalty_weights: Array | None, *, intercept: bool, method: str
) -> LinearFit:
    found = exactly(rows, alpha, penalty_weights, intercept)
    return linear_fit(found, intercept, rows.target_shape, rows.X.dtype)
