"""Cross-validation scores for a whole path of penalties, from one SVD for each fold."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._factor.driver import summarise
from .._factor.factor import factor
from .._factor.spectrum import graded_svd
from .._factor.tolerances import DATA_ROUNDINGS, NEGLIGIBLE, TRUSTED_ERROR, resolution
from .._factor.wide import row_space
from .._kernels import qr
from .._kernels.arithmetic import cleared, length, reciprocal, root, where
from .._kernels.compensated import power_of_two
from .._kernels.device import widen
from .._kernels.implicit import with_derivative
from .._stats.rows import Rows
from .._stats.summary import Summary
from .._stats.sums import standing_in
from .solve import pose


def scores(rows: Rows, alphas: Array, n_folds: int | None, intercept: bool) -> tuple[Array, Array]:
    """Held-out root mean squared errors, (alphas, targets), and their likely relative error.

    The rows' labels are their folds.
    """
    plain = rows._replace(labels=None)
    # In units of the target's spread, so that squares stay in range.
    spread = power_of_two(length(standing_in(plain, _centred(plain, intercept))[1]))
    rows = rows._replace(y=widen(rows.targets) / spread)
    by_svd: Callable[..., tuple[Array, Array]]
    by_fits: Callable[..., Array]
    by_svd, by_fits = leave_one_out, _leave_one_out_by_fits
    if n_folds is not None:
        by_svd = partial(_by_folds, _held_out, n_folds)
        by_fits = lambda *args: _by_folds(_held_out_by_fits, n_folds, *args)[0]  # noqa: E731
    found, slip = by_svd(*lax.stop_gradient((rows, alphas)), intercept)
    error = 2 * jnp.sqrt(jnp.max(slip / jnp.maximum(found, NEGLIGIBLE**4)))

    # An SVD has no derivative at tied values, so the derivative is that of one fit per penalty.
    def correction(_: Array, __: object, moved: tuple[Rows, Array]) -> Array:
        return by_fits(_narrowed(moved[0], intercept), moved[1], intercept)

    return root(with_derivative(correction, found, (rows, alphas))) * spread, error


def _centred(rows: Rows, intercept: bool) -> Summary:
    return pose(summarise(rows, route="variances"), None, intercept).summary


class _Axes(NamedTuple):
    """The SVD of the rows that stand in for the training data."""

    summary: Summary
    y: Array
    left: Array
    singular: Array  # zero where only rounding
    right: Array
    noise: Array
    outside: Array  # the length of the part of y that `left` does not span
    blur: Array  # with no penalty, a singular value under this is the data's own rounding

    def kept(self, alpha: Array) -> Array:
        return where((alpha > 0) | (self.singular > self.blur), self.singular, 0)

    def damping(self, alpha: Array) -> Array:
        return root(alpha * reciprocal(self.summary.total))

    def fit(self, alpha: Array) -> tuple[Array, Array]:
        """The coefficients along `right`, and to first order their likely error."""
        singular, inside = self.kept(alpha), self.left.T @ self.y
        inverse = reciprocal(jnp.hypot(singular, self.damping(alpha)))[:, None]
        share = singular[:, None] * inverse
        coef, moved = share * inverse * inside, self.noise[:, None] / 4
        residual = jnp.hypot(self.outside, length((1 - share**2) * inside))
        return coef, inverse * (moved * inverse * residual + share * length(moved * coef))


def _axes(rows: Rows, intercept: bool) -> _Axes:
    summary = _centred(rows, intercept)
    X, y = standing_in(rows, summary)
    left, singular, right, noise = graded_svd(X)
    possible = jnp.arange(len(singular)) < summary.count - intercept
    real = possible & (singular > noise)
    left = cleared(real, left)
    blur = summary.data_epsilon * jnp.hypot(summary.level, DATA_ROUNDINGS * length(X))
    return _Axes(
        summary,
        y,
        left,
        cleared(real, singular),
        right,
        cleared(possible, noise),
        length(y - left @ (left.T @ y)),
        length(right * blur, 1),
    )


def _held_out(
    train: Rows, test: Rows, alphas: Array, intercept: bool, by_row: bool = False
) -> tuple[Array, Array]:
    """The mean squared error on `test` of the fits to `train`, or each row's weighted residual.

    With it comes the likely mean squared error of the predictions themselves.
    """
    axes = _axes(train, intercept)
    X, y = standing_in(
        test, axes.summary._replace(weights=jnp.sum(widen(test.row_weights()))[None])
    )
    X, rest = X @ axes.right.T, jnp.zeros(y.shape[1])
    reach = length(X)[:, None]
    if not by_row and len(alphas) * y.shape[1] > X.shape[1] and len(X) > 2 * X.shape[1]:
        X, y, rest = qr.compress_tall(X, y)

    def score(alpha: Array) -> tuple[Array, Array]:
        coef, slip = axes.fit(alpha)
        residuals = y - X @ coef
        found = residuals if by_row else jnp.sum(residuals**2, 0) + rest**2
        return found, jnp.sum((reach * slip) ** 2, 0)

    return lax.map(score, alphas)


def _by_folds(
    errors: Callable[..., tuple[Array, Array]],
    n_folds: int,
    rows: Rows,
    alphas: Array,
    intercept: bool,
) -> tuple[Array, Array]:
    """The mean of the folds' own mean squared errors, over the folds that have rows."""
    plain, folds = rows._replace(labels=None), jnp.asarray(rows.labels)

    def of_fold(fold: Array) -> tuple[Array, Array, Array]:
        test = plain.only(folds == fold)
        return *errors(plain.only(folds != fold), test, alphas, intercept), jnp.any(test.present)

    by_fold, slip, used = lax.map(of_fold, jnp.arange(n_folds, dtype=jnp.int32))
    count = jnp.maximum(jnp.sum(used), 1)
    return jnp.sum(by_fold, 0) / count, jnp.sum(slip, 0) / count


# With H the hat matrix, the error on row i of the fit without it is rᵢ / (1 − Hᵢᵢ). Each is what
# lies outside the span of the columns, plus what the penalty leaves of each singular direction.
def leave_one_out(
    rows: Rows, alphas: Array, intercept: bool, by_row: bool = False
) -> tuple[Array, Array]:
    axes = _axes(rows, intercept)
    left, shares = axes.left, rows.shares(axes.summary.total)
    inside, real = left.T @ axes.y, axes.singular > 0
    # If the columns span everything, nothing is outside them, not even rounding.
    partial_span = jnp.sum(real) < axes.summary.count - intercept
    outside = cleared(partial_span, axes.y - left @ inside)
    free = cleared(partial_span, 1 - intercept * shares - jnp.sum(left**2, 1))
    # No penalty is the limit of a tiny one, which gives the minimum-norm fits.
    floor = resolution(left) * jnp.min(where(real, axes.singular, axes.singular[0]))

    def left_over(alpha: Array) -> Array:
        damping = jnp.maximum(axes.damping(alpha), floor)
        return where(real, damping * reciprocal(jnp.hypot(axes.kept(alpha), damping)), 0) ** 2

    # A row of leverage near 1 has lost its digits in 1 − Hᵢᵢ, so it is really left out.
    least = left_over(jnp.min(alphas))
    slip = where(real, axes.noise * reciprocal(axes.singular), 0)
    beyond, within = partial_span * (resolution(left) + jnp.abs(left) @ slip), slip @ least
    # A close fit magnifies that loss. Few rows can have a leverage over a half, so few pay for it.
    magnified = beyond / jnp.maximum(jnp.min(axes.outside), NEGLIGIBLE**2)
    doubt = beyond + within + jnp.minimum(magnified, TRUSTED_ERROR / 20)
    refit = TRUSTED_ERROR / 10 * (free + left**2 @ least) <= doubt
    refit &= rows.present & (axes.summary.count > 1)

    def score(alpha: Array) -> tuple[Array, Array]:
        shrunk = left_over(alpha)
        slack = where(rows.present & ~refit, reciprocal(free + left**2 @ shrunk), 0)
        residuals = (outside + left @ (shrunk[:, None] * inside)) * slack[:, None]
        squares = jnp.sum(residuals**2, 0)
        # A direction that is lost in rounding may have been one that the penalty leaves alone.
        lost = jnp.max(where(real, 0, axes.noise / 4)) * reciprocal(axes.damping(alpha))
        return residuals if by_row else squares, squares * jnp.minimum(lost, 1) ** 4

    def add_refit(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        total, slip, waiting = state
        out = jnp.arange(len(waiting)) == jnp.argmax(waiting)
        more, own = _held_out(rows.only(~out), rows.only(out), alphas, intercept, by_row)
        share = shares @ out
        return total + share ** (0.5 if by_row else 1) * more, slip + share * own, waiting & ~out

    total, likely = lax.map(score, alphas)
    return lax.while_loop(lambda state: jnp.any(state[2]), add_refit, (total, likely, refit))[:2]


def _narrowed(rows: Rows, intercept: bool) -> Rows:
    """Wide rows in a basis of their span, which changes no ridge prediction."""
    if not rows.wide:
        return rows
    summary = _centred(rows._replace(labels=None), intercept)
    X = rows._replace(labels=None).centred(rows.X, summary.mean)
    return rows._replace(X=X @ row_space(X, summary.count - intercept)[0])


def _fit(summary: Summary, alpha: Array, intercept: bool) -> tuple[Array, Array]:
    problem = pose(summary, alpha, intercept)
    found = factor(problem.summary, problem.penalty)
    return found.solve(problem.summary.y.xy), found.root


def _held_out_by_fits(
    train: Rows, test: Rows, alphas: Array, intercept: bool
) -> tuple[Array, Array]:
    summary = summarise(train, route="wide")
    centre = pose(summary, None, intercept).summary
    X, y = standing_in(test, centre._replace(weights=jnp.sum(widen(test.row_weights()))[None]))
    found = lax.map(
        lambda alpha: jnp.sum((y - X @ _fit(summary, alpha, intercept)[0]) ** 2, 0), alphas
    )
    return found, jnp.zeros(())


def _leave_one_out_by_fits(rows: Rows, alphas: Array, intercept: bool) -> Array:
    summary = summarise(rows, route="wide")
    X, y = standing_in(rows, pose(summary, None, intercept).summary)

    def score(alpha: Array) -> Array:
        coef, inverse_root = _fit(summary, alpha, intercept)
        slack = 1 - intercept * rows.shares(summary.total) - jnp.sum((X @ inverse_root) ** 2, 1)
        return jnp.sum(((y - X @ coef) * reciprocal(slack)[:, None]) ** 2, 0)

    return lax.map(score, alphas)
