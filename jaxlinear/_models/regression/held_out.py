"""The held-out errors of ridge regression for a whole path of penalties."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._api.fitting import each
from ..._factor import factorise, summarise
from ..._factor.path import path_of
from ..._factor.span import in_their_span
from ..._factor.tolerances import NEGLIGIBLE, TRUSTED_ERROR, resolution
from ..._math.arithmetic import cleared, length, promote, reciprocal, root
from ..._math.compensated import power_of_two
from ..._math.implicit import with_derivative
from ..._math.rows import Rows
from ..._stats.summary import Summary
from .solve import pose


def scores(
    rows: Rows, summary: Summary, alphas: Array, n_folds: int | None, intercept: bool
) -> tuple[Array, Array]:
    """Held-out root mean squared errors, (alphas, targets), and their likely relative error.

    The rows' labels are their folds, and `summary` is of all of them.
    """
    # In units of the target's spread, so that squares stay in range.
    spread = power_of_two(pose(summary, None, intercept).summary.y_spread)
    rows = rows._replace(y=(promote(rows.targets) / spread).astype(rows.X.dtype))
    by_svd = leave_one_out if n_folds is None else partial(_by_folds, n_folds)
    by_fits = _leave_one_out_by_fits if n_folds is None else partial(_by_folds_by_fits, n_folds)
    found, slip = by_svd(*lax.stop_gradient((rows, alphas)), intercept)
    error = 2 * jnp.sqrt(jnp.max(slip / jnp.maximum(found, NEGLIGIBLE**4)))

    # An SVD has no derivative at tied values, so the derivative is that of one fit per penalty.
    def correction(_: Array, __: object, moved: tuple[Rows, Array]) -> Array:
        return by_fits(in_their_span(moved[0], intercept), moved[1], intercept)

    return root(with_derivative(correction, found, (rows, alphas))) * spread, error


def _held_out(
    train: Summary, test: Summary, alphas: Array, intercept: bool, by_row: bool = False
) -> tuple[Array, Array]:
    """The mean squared error on `test` of the fits to `train`, or each row's weighted residual.

    With it comes the likely mean squared error of the predictions themselves.
    """
    train = pose(train, None, intercept).summary
    path, (X, y, rest) = path_of(train, intercept), test.about(*train.centres).unsquared()
    X = X @ path.right.T

    def score(alpha: Array) -> tuple[Array, Array]:
        coef, slip = path.fit(alpha)
        residuals = y - X @ coef
        found = residuals if by_row else jnp.sum(residuals**2, 0) + rest**2
        return found, jnp.sum((length(X)[:, None] * slip) ** 2, 0)

    return each(score, alphas)


def _by_folds(n_folds: int, rows: Rows, alphas: Array, intercept: bool) -> tuple[Array, Array]:
    """The mean of the folds' own mean squared errors, over the folds that have rows."""
    plain = rows._replace(labels=None)

    def of_fold(fold: Array) -> tuple[Array, Array, Array]:
        sides = jnp.stack([rows.labels != fold, rows.labels == fold])
        both = lax.map(lambda side: summarise(plain.only(side), route="triangle"), sides)
        train, test = (jax.tree.map(lambda leaf, i=i: leaf[i], both) for i in (0, 1))
        return *cleared(test.total > 0, _held_out(train, test, alphas, intercept)), test.total > 0

    errors, slip, used = lax.map(of_fold, jnp.arange(n_folds))
    count = jnp.maximum(jnp.sum(used), 1)
    return jnp.sum(errors, 0) / count, jnp.sum(slip, 0) / count


# With H the hat matrix, the error on row i of the fit without it is rᵢ / (1 − Hᵢᵢ). Each is what
# lies outside the span of the columns, plus what the penalty leaves of each singular direction.
def leave_one_out(
    rows: Rows, alphas: Array, intercept: bool, by_row: bool = False
) -> tuple[Array, Array]:
    summary = pose(summarise(rows, route="rows"), None, intercept).summary
    path, shares = path_of(summary, intercept), rows.shares(summary.total)
    left, inside, real = path.left, path.left.T @ path.y, path.singular > 0
    # If the columns span everything, nothing is outside them, not even rounding.
    partial_span = jnp.sum(real) < summary.count - intercept
    outside = cleared(partial_span, path.y - left @ inside)
    free = cleared(partial_span, 1 - intercept * shares - jnp.sum(left**2, 1))
    # No penalty is the limit of a tiny one, which gives the minimum-norm fits.
    floor = resolution(left) * jnp.min(jnp.where(real, path.singular, path.singular[0]))

    def left_over(alpha: Array) -> Array:
        damping = jnp.maximum(path.damping(alpha), floor)
        return cleared(real, damping * reciprocal(jnp.hypot(path.kept(alpha), damping))) ** 2

    # A row of leverage near 1 has lost its digits in 1 − Hᵢᵢ, so it is really left out.
    least, slip = left_over(jnp.min(alphas)), path.noise * reciprocal(path.singular)
    beyond, within = partial_span * (resolution(left) + jnp.abs(left) @ slip), slip @ least
    # A close fit magnifies that loss. Few rows can have a leverage over a half, so few pay for it.
    magnified = beyond / jnp.maximum(jnp.min(path.outside), NEGLIGIBLE**2)
    doubt = beyond + within + jnp.minimum(magnified, TRUSTED_ERROR / 20)
    refit = TRUSTED_ERROR / 10 * (free + left**2 @ least) <= doubt
    refit &= rows.present & (summary.count > 1)

    def score(alpha: Array) -> tuple[Array, Array]:
        shrunk = left_over(alpha)
        slack = cleared(rows.present & ~refit, reciprocal(free + left**2 @ shrunk))
        residuals = (outside + left @ (shrunk[:, None] * inside)) * slack[:, None]
        squares = jnp.sum(residuals**2, 0)
        # A direction that is lost in rounding may have been one that the penalty leaves alone.
        lost = jnp.max(cleared(~real, path.noise / 4)) * reciprocal(path.damping(alpha))
        return residuals if by_row else squares, squares * jnp.minimum(lost, 1) ** 4

    def add_refit(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        total, slip, waiting = state
        row = jnp.argmax(waiting)
        others = jnp.arange(len(waiting)) != row
        sides = (summarise(side, route="rows") for side in (rows.only(others), rows.at(row[None])))
        more, own = _held_out(next(sides), next(sides), alphas, intercept, by_row)
        more = more * (root(shares[row]) * ~others[:, None] if by_row else shares[row])
        return total + more, slip + shares[row] * own, waiting & others

    return lax.while_loop(
        lambda state: jnp.any(state[2]), add_refit, (*each(score, alphas), refit)
    )[:2]


def _by_folds_by_fits(n_folds: int, rows: Rows, alphas: Array, intercept: bool) -> Array:
    plain = rows._replace(labels=None)

    def of_fold(fold: Array) -> tuple[Array, Array]:
        held_out = jnp.asarray(rows.labels) == fold
        train, test = summarise(plain.only(~held_out), route="unrounded"), plain.only(held_out)
        total = jnp.sum(promote(test.row_weights()))
        X, y = pose(train, None, intercept).summary.replace(weights=total[None]).standing_in(test)

        def score(alpha: Array) -> Array:
            coef = factorise(*pose(train, alpha, intercept)[:2]).solve().coef
            return jnp.sum((y - X @ coef) ** 2, 0)

        return lax.map(score, alphas), total > 0

    errors, used = lax.map(of_fold, jnp.arange(n_folds))
    return jnp.sum(errors, 0) / jnp.maximum(jnp.sum(used), 1)


def _leave_one_out_by_fits(rows: Rows, alphas: Array, intercept: bool) -> Array:
    summary = summarise(rows, route="unrounded")
    X, y = pose(summary, None, intercept).summary.standing_in(rows)

    def score(alpha: Array) -> Array:
        factor = factorise(*pose(summary, alpha, intercept)[:2])
        slack = 1 - intercept * rows.shares(summary.total) - factor.leverages(X)
        return jnp.sum(((y - X @ factor.solve().coef) * reciprocal(slack)[:, None]) ** 2, 0)

    return lax.map(score, alphas)
