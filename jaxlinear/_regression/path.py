"""Cross-validation scores for a whole path of penalties, from one SVD for each fold."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from .._core.implicit import with_derivative
from .._core.rank import resolution
from .._core.rows import Rows
from .._core.summarize import differentiable_summary
from .._kernels.arithmetic import dot, length, reciprocal, root
from .._kernels.batching import retry
from .._kernels.spectral import graded_svd
from .solution import Problem, pose
from .solve import solve_rows


def scores(rows: Rows, alphas: Array, n_folds: int | None, intercept: bool, valid: Array) -> Array:
    """Held-out mean squared errors, (alphas, targets). The rows' labels are their folds."""
    plain: Callable[..., Array]
    if n_folds is None:
        fast, plain = partial(_leave_one_out, intercept=intercept), _leave_one_out_by_fits
    else:
        fast, plain = (
            partial(_by_folds, _fold_errors, n_folds, intercept=intercept),
            partial(_by_folds, _fold_errors_by_fits, n_folds),
        )
    blank = jnp.zeros((len(alphas), rows.parts()[1].shape[1]), alphas.dtype)
    found = retry(valid, blank, fast, *lax.stop_gradient((rows, alphas)))
    # An SVD has no derivative at tied values, so the derivative is that of one fit per penalty.
    safe = rows.cleared(valid), jnp.where(valid, alphas, 1)
    return with_derivative(
        lambda _, __, moved: plain(moved[0], moved[1], intercept=intercept), found, safe
    )


def _pose(rows: Rows, intercept: bool) -> Problem:
    return pose(
        differentiable_summary(rows, covariance=False), jnp.zeros((), rows.X.dtype), intercept
    )


def _split(rows: Rows, table: Array) -> list[Array]:
    return jnp.split(table, [rows.X.shape[1]], axis=1)


def _real_svd(X: Array) -> tuple[Array, Array, Array]:
    left, values, right = graded_svd(X)
    noise = resolution(X, squared=False) * length(right * length(X)[None], 1)
    return left, jnp.where(values > noise, values, 0), right


# With H the hat matrix, the error on row i of the fit without it is rᵢ / (1 − Hᵢᵢ). Both are
# built from what the penalty leaves of each singular direction, so neither is a small difference.
def _leave_one_out(rows: Rows, alphas: Array, intercept: bool) -> Array:
    problem = _pose(rows, intercept)
    shares = rows.shares(problem.total)
    X, y = _split(rows, rows.standing_in_for(problem.total, problem.centre))
    ones = root(shares)[:, None] * int(intercept)
    complete = len(X) - int(intercept) <= X.shape[1]
    if complete and intercept:  # reflect the ones onto the first row, and take that row out
        mirror = ones.at[0].add(1)

        def reflect(matrix: Array) -> Array:
            return matrix - mirror * (dot(mirror.T, matrix) / mirror[:1])

        left, values, _ = _real_svd(reflect(X)[1:])
        left = reflect(jnp.pad(left, [(1, 0), (0, 0)]))
    else:
        left, values, _ = _real_svd(X)
        left = left if complete else jnp.where(values[None] > 0, left, 0)
    inside = dot(left.T, y)
    outside = 0 if complete else y - dot(left, inside)
    free = 0 if complete else 1 - ones**2 - jnp.sum(left**2, 1, keepdims=True)
    # A row that alone decides a direction has nothing outside it but rounding.
    alone = free <= resolution(X, squared=False)
    outside, free = jnp.where(alone, 0, outside), jnp.where(alone, 0, free)

    def score(alpha: Array) -> Array:
        # No penalty is the limit of a tiny one, which gives the minimum-norm fits.
        floor = (
            resolution(X, squared=False) * jnp.min(jnp.where(values > 0, values, jnp.inf))
        ) ** 2
        penalty = jnp.maximum(alpha / problem.total, jnp.where(values[0] > 0, floor, 1))
        left_over = (penalty / (values**2 + penalty))[:, None]
        errors = (outside + dot(left, left_over * inside)) / (free + dot(left**2, left_over))
        return jnp.sum(jnp.where(shares[:, None] > 0, errors, 0) ** 2, 0)

    return lax.map(score, alphas)


def _leave_one_out_by_fits(rows: Rows, alphas: Array, intercept: bool) -> Array:
    problem = _pose(rows, intercept)
    shares = rows.shares(problem.total)[:, None]
    X, y = _split(rows, rows.centred(problem.centre))

    def score(alpha: Array) -> Array:
        factors = solve_rows(rows, alpha, intercept, "auto").factors
        leverage = shares * (int(intercept) + jnp.sum(dot(X, factors.root) ** 2, 1, keepdims=True))
        return jnp.sum(shares * ((y - dot(X, factors.coef)) * reciprocal(1 - leverage)) ** 2, 0)

    return lax.map(score, alphas)


def _by_folds(
    errors: Callable[..., Array], n_folds: int, rows: Rows, alphas: Array, intercept: bool
) -> Array:
    """The mean of the folds' own mean squared errors, over the folds that have rows."""
    weights, plain = rows.row_weights(), rows._replace(labels=None)

    def of_fold(fold: Array) -> tuple[Array, Array]:
        train, test = (
            plain._replace(weights=jnp.where(mask, weights, 0))
            for mask in (rows.labels != fold, rows.labels == fold)
        )
        held_out, problem = jnp.sum(test.row_weights()), _pose(train, intercept)
        return errors(
            train, test.standing_in_for(held_out, problem.centre), problem, alphas, intercept
        ), held_out > 0

    by_fold, used = lax.map(of_fold, jnp.arange(n_folds, dtype=jnp.int32))
    return jnp.sum(by_fold, 0) / jnp.maximum(jnp.sum(used), 1).astype(alphas.dtype)


def _fold_errors(
    train: Rows, test: Array, problem: Problem, alphas: Array, intercept: bool
) -> Array:
    X, y = _split(train, train.standing_in_for(problem.total, problem.centre))
    left, values, right = _real_svd(X)
    test_X, test_y = _split(train, test)
    inside, projected = dot(left.T, y), dot(test_X, right.T)

    def score(alpha: Array) -> Array:
        gains = values * reciprocal(values**2 + alpha / problem.total)
        return jnp.sum((test_y - dot(projected, gains[:, None] * inside)) ** 2, 0)

    return lax.map(score, alphas)


def _fold_errors_by_fits(
    train: Rows, test: Array, _: Problem, alphas: Array, intercept: bool
) -> Array:
    X, y = _split(train, test)

    def score(alpha: Array) -> Array:
        coef = solve_rows(train, alpha, intercept, "auto").factors.coef
        return jnp.sum((y - dot(X, coef)) ** 2, 0)

    return lax.map(score, alphas)
