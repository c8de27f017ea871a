"""Least squares and ridge regression by descent."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .._core import inputs
from .._core.descent.loop import Trace, descend, norm, spoil
from .._core.descent.settings import DEFAULT_STEPS, Controls, Settings, few_features, run
from .._core.inputs import Data
from .._core.result import warn
from .._core.rows import Rows
from .._core.status import Status, flag, unless_invalid
from .._core.summarize import differentiable_summary
from .._kernels.arithmetic import reciprocal
from .fit import LinearFit, assemble
from .objective import Coordinates, coordinates, least_squares
from .solution import pose
from .solve import solve_summary


def ols_gd(
    X: Data,
    y: Data,
    *,
    weights: Data = None,
    intercept: bool = True,
    standardize: bool = True,
    optimizer: Any = None,
    steps: int = DEFAULT_STEPS,
    tol: Any = None,
    gradient: str = "autodiff",
    batch_size: int | None = None,
    init: Any = None,
    key: Array | None = None,
    progress: bool = False,
    keep_iterates: bool = False,
) -> tuple[LinearFit, Trace]:
    """`ols` by descent on the mean squared error.

    Args:
        standardize: descend on centred columns and targets of unit variance. Otherwise each step
            is the textbook one on the raw columns, with a column of ones for the intercept.
        optimizer: any optax optimizer. The default needs no tuning.
        steps: the most steps to take.
        tol: stop when `Trace.gradient_norm` falls to this; short of it the fit is
            `NOT_CONVERGED`. By default the run stops at rounding level, and is converged within
            0.1% of the optimum. 0 judges likewise but never stops early.
        gradient: "autodiff", or "analytic" for the hand-derived one in `losses`.
        batch_size: rows for each step, taken in turn from one shuffle. It needs `key`.
        init: a fit, or an array shaped like its `theta`, to start from.
        key: a JAX random key.
        progress: show a tqdm bar.
        keep_iterates: keep every step's parameters in the trace.

    >>> import jaxlinear as jl
    >>> fit, trace = jl.ols_gd([[0], [1], [2]], [1, 3, 5])
    >>> fit.theta.round(4).tolist()
    [1.0, 2.0]
    """
    return _descend(
        inputs.supervised(X, y, weights), None, intercept, standardize, init,
        optimizer=optimizer, steps=steps, tol=tol, gradient=gradient, batch_size=batch_size,
        key=key, progress=progress, keep_iterates=keep_iterates,
    )  # fmt: skip


def ridge_gd(
    X: Data,
    y: Data,
    alpha: Any,
    *,
    weights: Data = None,
    intercept: bool = True,
    standardize: bool = True,
    optimizer: Any = None,
    steps: int = DEFAULT_STEPS,
    tol: Any = None,
    gradient: str = "autodiff",
    batch_size: int | None = None,
    init: Any = None,
    key: Array | None = None,
    progress: bool = False,
    keep_iterates: bool = False,
) -> tuple[LinearFit, Trace]:
    """`ridge` by descent on Σ w r² + α‖β‖², with the options of `ols_gd`.

    The penalty is on the coefficients in the user's units, whatever `standardize` is.

    >>> import jaxlinear as jl
    >>> jl.ridge_gd([[0], [1], [2]], [1, 3, 5], 2.0)[0].theta.round(4).tolist()
    [2.0, 1.0]
    """
    rows = inputs.supervised(X, y, weights)
    return _descend(
        rows, inputs.shaped(alpha, "alpha", (), rows.X.dtype), intercept, standardize, init,
        optimizer=optimizer, steps=steps, tol=tol, gradient=gradient, batch_size=batch_size,
        key=key, progress=progress, keep_iterates=keep_iterates,
    )  # fmt: skip


def _descend(
    rows: Rows, alpha: Array | None, intercept: bool, standardize: bool, init: Any, **options: Any
) -> tuple[LinearFit, Trace]:
    intercept = inputs.boolean(intercept, "intercept")
    if init is not None:
        shape = (rows.X.shape[1] + intercept, *rows.target_shape)
        init = inputs.shaped(getattr(init, "theta", init), "init", shape, rows.X.dtype)
    standardize = inputs.boolean(standardize, "standardize")
    fit, trace = run(
        _fit, rows, alpha, init=init, intercept=intercept, standardize=standardize, **options
    )
    warn(fit, stacklevel=4)
    return fit, trace


def _fit(
    rows: Rows,
    alpha: Array | None,
    controls: Controls,
    *,
    settings: Settings,
    intercept: bool,
    standardize: bool,
) -> tuple[LinearFit, Trace]:
    few, d = few_features(rows), rows.X.shape[1]
    summary = differentiable_summary(rows, covariance=few)
    strength = jnp.zeros((), rows.X.dtype) if alpha is None else alpha
    valid = pose(summary, strength, intercept).valid & jnp.all(jnp.isfinite(summary.variances))
    if controls.init is not None:
        valid &= jnp.all(jnp.isfinite(controls.init))
    summary = summary.cleared(valid)
    problem = pose(summary, strength, intercept)
    reference = solve_summary(summary, strength, intercept) if few else None
    frame = coordinates(summary, problem, d, intercept, standardize)
    objective = least_squares(rows, summary, problem, frame, reference, summed=alpha is not None)

    start = frame.origin()
    if controls.init is not None:
        start = frame.from_theta(jnp.where(valid, controls.init, 0).reshape(d + intercept, -1))
    outcome = descend(objective, start, rows, controls, settings)
    coef, offset = frame.to_coef(outcome.params)

    if reference is None:
        deficient = (problem.penalty == 0) & ((problem.free_rows < d) | jnp.any(frame.spread == 0))
        rank, condition = jnp.int32(-1), jnp.full((), jnp.nan, coef.dtype)
        status = outcome.status(controls.tol) | flag(deficient, Status.RANK_DEFICIENT)
    else:
        _, rank, condition, status = reference
        status |= outcome.status(
            controls.tol, _gap(frame, coef, offset, *reference.factors[:2]), status == 0
        )
    fit = assemble(
        coef, offset, rank, condition, unless_invalid(valid, status), intercept, rows.target_shape
    )
    return fit, spoil(outcome.trace, valid)


def _gap(
    frame: Coordinates, coef: Array, offset: Array, best_coef: Array, best_offset: Array
) -> Array:
    """The worst target's relative error, on unit-length columns."""
    level = offset - best_offset + jnp.sum(frame.mean[: len(coef), None] * (coef - best_coef), 0)
    wrong = jnp.vstack(
        [(coef - best_coef) * frame.spread[:, None], level[None] * int(frame.has_ones)]
    )
    size = jnp.maximum(
        jax.vmap(norm, 1)(best_coef * frame.spread[:, None]), 1e-3 * frame.target_spread
    )
    return jnp.max(jax.vmap(norm, 1)(wrong) * reciprocal(size))
