"""Least squares and ridge regression in closed form."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .._core import inputs
from .._core.inputs import Data
from .._core.result import warn
from .._core.rows import Rows
from .._kernels.shards import on_any_mesh
from .fit import LinearFit, linear_fit
from .solve import METHODS, solve_rows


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
        method: "auto" is the refined normal equation, or QR where that is not enough. "normal",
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
    rows = inputs.supervised(X, y, weights)
    return _fit(rows, inputs.shaped(alpha, "alpha", (), rows.X.dtype), intercept, method)


def _fit(rows: Rows, alpha: Array | None, intercept: bool, method: str) -> LinearFit:
    intercept = inputs.boolean(intercept, "intercept")
    fit = fit_rows(
        rows, alpha, intercept=intercept, method=inputs.option(method, "method", METHODS)
    )
    warn(fit, stacklevel=4)
    return fit


@partial(jax.jit, static_argnames=("intercept", "method"))
@on_any_mesh
def fit_rows(rows: Rows, alpha: Array | None, *, intercept: bool, method: str) -> LinearFit:
    alpha = jnp.zeros((), rows.X.dtype) if alpha is None else alpha
    return linear_fit(solve_rows(rows, alpha, intercept, method), intercept, rows.target_shape)
