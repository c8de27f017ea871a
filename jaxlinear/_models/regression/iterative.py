"""Least squares and ridge regression by descent."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._api import arrays, inputs, options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._backend import sum_rows
from ..._descent.objective import Objective
from ..._descent.settings import DEFAULT_STEPS, Controls, Settings
from ..._descent.stages import fit_by_descent
from ..._descent.summaries import Packed, summarise_for_steps
from ..._descent.trace import Trace
from ..._descent.verdict import Ending, solve_with_bound, with_derivative_of_optimum
from ..._factor import factorise, summarise
from ..._math.arithmetic import norm, promote, reciprocal, zero_unless
from ..._math.rows import Rows
from ..._stats.matrix_free import centring, covariance_times, relative_weights
from ..._status import Status, flag, unless_invalid
from . import closed_form
from .coordinates import Coordinates, Setup, coordinates, set_up
from .fit import LinearFit, linear_fit
from .objective import least_squares
from .solve import Estimate, Problem, estimate, make_problem, solve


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
    gradient: str | Callable[..., Any] = "autodiff",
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
            `NOT_CONVERGED`, as it is whenever it is not shown to be near the optimum. By default
            the run stops at rounding level, and with 0 it never stops early.
        gradient: "autodiff"; "analytic" for the hand-derived one in `losses`; or a function of
            your own with the arguments of that one.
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
    gradient: str | Callable[..., Any] = "autodiff",
    batch_size: int | None = None,
    init: Any = None,
    key: Array | None = None,
    progress: bool = False,
    keep_iterates: bool = False,
) -> tuple[LinearFit, Trace]:
    """`ridge` by descent on Σ w r² + α‖β‖², with the options of `ols_gd`.

    The penalty is on the coefficients in the user's units, whatever `standardize` is. So a
    `gradient` of your own gets an array for `alpha`, with an entry for each row of θ.

    >>> import jaxlinear as jl
    >>> jl.ridge_gd([[0], [1], [2]], [1, 3, 5], 2.0)[0].theta.round(4).tolist()
    [2.0, 1.0]
    """
    return _descend(
        inputs.supervised(X, y, weights), alpha, intercept, standardize, init,
        optimizer=optimizer, steps=steps, tol=tol, gradient=gradient, batch_size=batch_size,
        key=key, progress=progress, keep_iterates=keep_iterates,
    )  # fmt: skip


def _descend(
    table: inputs.Table, alpha: Any, intercept: bool, standardize: bool, init: Any, **shared: Any
) -> tuple[LinearFit, Trace]:
    rows, intercept = table.rows, options.boolean(intercept, "intercept")
    if init is not None:
        shape = (rows.X.shape[1] + intercept, *rows.target_shape)
        init = arrays.shaped(getattr(init, "theta", init), "init", shape, table.dtype)
    standardize = options.boolean(standardize, "standardize")
    model = _Regression(alpha is not None, intercept, standardize)
    if alpha is not None:
        alpha = arrays.optional_amount(table.penalty(alpha), "alpha", table.dtype)
    fit, trace = fit_by_descent(model, rows, alpha, init=init, **shared)
    return table.deliver(fit, amounts={"alpha": alpha}), trace


class _Prepared(NamedTuple):
    start: Array
    setup: Setup
    packed: Packed


@dataclasses.dataclass(frozen=True)
class _Regression:
    """A `Model` of the rows and ridge's penalty."""

    summed: bool  # whether the loss is a sum over the rows, and not their mean
    intercept: bool
    standardize: bool

    def prepare(self, data: tuple[Rows, Array | None], controls: Controls) -> _Prepared:
        init, flags = controls.init, {"intercept": self.intercept, "standardize": self.standardize}
        setup, packed = _prepare(*data, init, **flags)
        start = setup.frame.origin()
        if init is not None:
            theta = zero_unless(setup.columns.valid, init).reshape(len(init), -1)
            start = setup.frame.from_theta(theta)
        return _Prepared(start, setup, packed if setup.moments is None else None)

    def objective(self, data: Any, problem: _Prepared, settings: Settings) -> Objective:
        return least_squares(data[0], problem.setup, self.summed, settings)

    def judge(self, data: Any, problem: _Prepared, ending: Ending) -> tuple[LinearFit, Array]:
        (rows, alpha), (_, setup, packed) = data, problem
        if setup.moments is None:
            fit, gap = _judged_on_rows(
                rows, alpha, packed, setup.frame, ending, setup.columns.valid
            )
        else:
            light = setup._replace(weights=None)
            fit, gap = _judged_on_moments(light, ending, target_shape=rows.target_shape)
        closed = partial(closed_form.least_squares, intercept=self.intercept, method="auto")
        return with_derivative_of_optimum(fit, closed, rows, alpha, None), gap


@compiled_fit("intercept", "standardize")
def _prepare(
    rows: Rows, alpha: Array | None, init: Array | None, *, intercept: bool, standardize: bool
) -> tuple[Setup, Packed]:
    summary, packed = summarise_for_steps(rows)
    problem = make_problem(summary, alpha, intercept)
    usable = problem.valid & jnp.all(jnp.isfinite(problem.summary.variances))
    problem = problem._replace(valid=usable & (init is None or jnp.all(jnp.isfinite(init))))
    return set_up(rows, problem, coordinates(problem, intercept, standardize, rows.X.dtype)), packed


@compiled_fit("target_shape")
def _judged_on_moments(
    setup: Setup, ending: Ending, *, target_shape: tuple[int, ...]
) -> tuple[LinearFit, Array]:
    assert setup.moments is not None
    frame, moments = promote((setup.frame, setup.moments))
    exact, gap = moments.exact, moments.gap(frame, ending.params)
    coef, offset = moments.to_coef(frame, ending.params)
    status = unless_invalid(setup.columns.valid, exact.status | ending.status(gap))
    found = Estimate(
        coef, offset, exact.rank, exact.condition, status, *frame.through(coef, offset)
    )
    return linear_fit(found, frame.intercept, target_shape, setup.total.dtype), lax.stop_gradient(
        gap
    )


@compiled_fit()
def _judged_on_rows(
    rows: Rows,
    alpha: Array | None,
    packed: Packed,
    frame: Coordinates,
    ending: Ending,
    valid: Array,
) -> tuple[LinearFit, Array]:
    intercept, d = frame.intercept, rows.X.shape[1]
    problem = make_problem(summarise_for_steps(rows, 1, packed)[0], alpha, intercept)
    coef, offset = frame.to_coef(ending.params)
    shift = offset - frame.y_mean + frame.mean @ coef
    unpenalised = alpha is None or alpha == 0
    deficient = unpenalised & ((problem.summary.count - intercept < d) | jnp.any(frame.std == 0))
    if alpha is None and rows.wide:  # the fit of least norm with the same predictions
        exact = solve(factorise(problem.summary), valid, rows.X.dtype)
        x_centre, y_centre = frame.through(coef, offset)
        own = rows._replace(y=rows.centred_X(x_centre, valid) @ coef + y_centre.value, y_low=())
        coef, offset, *_ = estimate(summarise(own), None, intercept, rows.X.dtype)
        wrong, comparable = norm(frame.standardized(coef - exact.coef)), jnp.array(True)
    else:
        wrong = _error_bound(*lax.stop_gradient((rows, problem, frame, coef)))
        comparable = ~(unpenalised & (problem.summary.count - intercept < d))
    gap = lax.stop_gradient(frame.gap(wrong, shift, coef))
    status = ending.status(gap, comparable)
    status = unless_invalid(valid, status | flag(deficient, Status.RANK_DEFICIENT))
    unknown = jnp.int32(-1), jnp.asarray(-1, coef.dtype)
    found = Estimate(coef, offset, *unknown, status, *frame.through(coef, offset))
    return linear_fit(found, intercept, rows.target_shape, rows.X.dtype), gap


def _error_bound(rows: Rows, problem: Problem, frame: Coordinates, coef: Array) -> Array:
    """On each target's standardised slopes: the length of the Newton step that is left to take."""
    summary, unit = problem.summary, reciprocal(frame.std)
    penalties = (0 if problem.penalty is None else problem.penalty) * unit * unit
    rows = rows._replace(weights=relative_weights(rows, summary))

    def downhill(block: Rows, coef: Array) -> Array:
        X = block.centred_X(summary.x_centre, problem.valid)
        y = block.centred_y(summary.y_centre, problem.valid)
        return (((y - X @ coef) * block.row_weights()[:, None]).T @ X).T

    gradient = sum_rows(downhill, rows, coef) / len(rows.X) * unit[:, None] / frame.y_std
    gradient -= penalties[:, None] * frame.standardized(coef)
    centred = centring(summary.x_centre, unit, problem.valid, rows)
    step, doubt = solve_with_bound(
        lambda v: covariance_times(rows, centred, v) + penalties[:, None] * v,
        gradient,
        unit > 0,
        jnp.min(jnp.where(unit > 0, penalties, 1)),
    )
    return norm(step) + doubt
