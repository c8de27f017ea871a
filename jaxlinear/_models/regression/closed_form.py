"""Least squares and ridge regression in closed form."""

from typing import Any

from jax import Array

from ..._api import arrays, inputs, options
from ..._api.arrays import Data
from ..._api.fitting import fitting
from ..._api.padding import padded
from ..._factor import Route, factorise, summarise
from ..._math.rows import Rows
from .fit import LinearFit, linear_fit
from .precise import refined
from .solve import pose, solve

ROUTES: dict[str, Route] = {
    "auto": "auto",
    "normal": "sums",
    "qr": "qr",
    "svd": "svd",
    "precise": "qr",
}


def normal_equation(X: Data, y: Data) -> Array:
    """θ that minimises ‖y − Xθ‖², for X exactly as given: no intercept is added.

    It stands in for `jnp.linalg.lstsq(X, y)[0]`. Inside a transformation nothing can warn, so use
    `ols(X, y, intercept=False)` there to see the status.

    >>> import jaxlinear as jl
    >>> jl.normal_equation([[1, 0], [1, 1], [1, 2]], [1, 3, 5]).round(4).tolist()
    [1.0, 2.0]
    """
    return _fit(inputs.supervised(X, y), None, False, "auto").coef


def ols(
    X: Data, y: Data, *, weights: Data = None, intercept: bool = True, method: str = "auto"
) -> LinearFit:
    """Least squares: minimise Σ w (y − Xβ − b)².

    Args:
        X: (m, d).
        y: (m,) or (m, targets).
        weights: (m,), relative. A row of weight zero is absent, whatever it holds.
        intercept: whether to fit b.
        method: "auto" is the normal equation in float64, or QR where that is not enough. "normal",
            "qr" and "svd" force one route. "precise" gives the exact solution, rounded once.

    >>> import jaxlinear as jl
    >>> jl.ols([[0], [1], [2]], [1, 3, 5]).theta.round(4).tolist()
    [1.0, 2.0]
    """
    return _fit(inputs.supervised(X, y, weights), None, intercept, method)


def ridge(
    X: Data,
    y: Data,
    alpha: Any,
    *,
    weights: Data = None,
    intercept: bool = True,
    method: str = "auto",
) -> LinearFit:
    """Ridge regression: minimise Σ w (y − Xβ − b)² + α‖β‖². The rest is as for `ols`.

    `alpha` is a number of at least 0, and may be traced.

    >>> import jaxlinear as jl
    >>> jl.ridge([[0], [1], [2]], [1, 3, 5], 2.0).theta.round(4).tolist()
    [2.0, 1.0]
    """
    table = inputs.supervised(X, y, weights)
    return _fit(table, arrays.shaped(alpha, "alpha", (), table.dtype), intercept, method)


def _fit(table: inputs.Table, alpha: Array | None, intercept: bool, method: str) -> LinearFit:
    intercept = options.boolean(intercept, "intercept")
    method = options.choice(method, "method", tuple(ROUTES))
    return table.deliver(
        least_squares(padded(table.rows), alpha, intercept=intercept, method=method)
    )


@fitting("intercept", "method", linear_in_y=True)
def least_squares(rows: Rows, alpha: Array | None, *, intercept: bool, method: str) -> LinearFit:
    # Without an intercept the means count too, and float32 sums cannot be vouched for.
    route = "unrounded" if method == "auto" and not intercept else ROUTES[method]
    summary, penalty, valid = pose(summarise(rows, route=route), alpha, intercept)
    factor = factorise(summary, penalty, route)
    found = solve(factor, valid, rows.X.dtype)
    if method == "precise":
        found = refined(found, rows, factor, alpha, intercept)
    return linear_fit(found, intercept, rows.target_shape)
