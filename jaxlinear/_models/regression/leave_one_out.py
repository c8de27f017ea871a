"""The leave-one-out errors of ridge regression, for a whole path of penalties.

With H the hat matrix, the error on row i of the fit without it is rᵢ / (1 − Hᵢᵢ).
"""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from ..._backend import chunked_vmap, fallback_if, sum_rows
from ..._factor import Route, factorise, summarise
from ..._factor.ridge_path import RidgePath, svd_path
from ..._factor.span import DualFactor
from ..._factor.tolerances import NEGLIGIBLE, TRUSTED_ERROR, resolution
from ..._linalg.small import in_type_of_left
from ..._math.arithmetic import epsilon, norm, reciprocal, safe_sqrt, zero_unless
from ..._math.rows import Rows
from ..._stats.matrix_free import MatrixFreeSummary
from ..._stats.products import product_type
from ..._stats.summary import Summary
from . import k_fold
from .search import Candidates, Errors
from .solve import make_problem


def errors(summary: Summary, rows: Rows, candidates: Candidates, intercept: bool) -> Errors:
    """`summary` is that of the rows, as in a `Problem`."""
    if rows.wide:
        return by_svd(rows, candidates, intercept)
    found = _by_path(rows, summary, candidates, intercept)
    if summary.fast:
        return found
    needed = ~found.are_exact(summary.data_epsilon) & (summary.total > 0)
    return fallback_if(needed, found, partial(by_svd, intercept=intercept), rows, candidates)


def _by_path(rows: Rows, summary: Summary, candidates: Candidates, intercept: bool) -> Errors:
    def of_block(
        block: Rows, summary: Summary, path: RidgePath, penalties: Array
    ) -> tuple[Array, ...]:
        X, y = summary.scaled_rows(block)
        dtype = product_type(block, summary.fast)
        X = X.astype(dtype) @ path.basis.astype(dtype)
        free = 1 - intercept * block.shares(summary.total)

        def score(penalty: Array) -> tuple[Array, Array, Array]:
            gains = path.gains(penalty)
            leverages = in_type_of_left(X**2, gains)
            inflation = 1 / jnp.maximum(free[:, None] - leverages, epsilon(X))
            residuals = (y - in_type_of_left(X, gains * path.inside)) * inflation
            return (
                jnp.sum(residuals**2, 0),
                jnp.sum(leverages * inflation**2),
                jnp.sum((inflation - 1) ** 4),
            )

        return chunked_vmap(score, penalties)

    path, penalties = candidates.path(summary)
    path = _with_error_of_means(path, summary)
    extra = 8 * (rows.X.shape[1] + len(penalties))
    squares, reach, inflated = sum_rows(
        of_block, rows, summary, path, penalties, least=4 * rows.X.shape[1], extra_bytes=extra
    )
    # A leverage's error is magnified as its residual is, by at most the fourth root of `inflated`.
    gain_errors = path.error + chunked_vmap(path.gain_error, penalties)
    of_leverages = gain_errors**2 * safe_sqrt(inflated)[:, None]
    of_residuals = reach[:, None] * chunked_vmap(path.squared_inside_error, penalties)
    return Errors(squares, of_residuals + of_leverages * squares)


def _with_error_of_means(path: RidgePath, summary: Summary) -> RidgePath:
    """The formula needs centred rows, but a mean has only two words.

    That matters where they are float32 and the data is float64, as with host data on a TPU.
    """
    rounding = epsilon(path.basis) ** 2
    of_X = rounding * norm(summary.abs_mean @ jnp.abs(path.basis))
    of_inside = of_X * norm(path.inside) + rounding * jnp.abs(summary.y_mean)
    return path._replace(error=path.error + of_X, inside_error=path.inside_error + of_inside)


def by_svd(rows: Rows, candidates: Candidates, intercept: bool, by_row: bool = False) -> Errors:
    """Both rᵢ and 1 − Hᵢᵢ are what lies outside the span of the columns, plus what the penalty
    leaves of each singular direction. With `by_row`, each row's weighted residual.
    """
    summary = make_problem(summarise(rows, route="rows"), None, intercept).summary
    path = svd_path(candidates.equally_penalised(summary), intercept)
    shares, alphas = rows.shares(summary.total), candidates.alphas
    left, inside, real = path.left, path.left.T @ path.y, path.singular > 0
    # If the columns span everything, nothing is outside them, not even rounding.
    partial_span = jnp.sum(real) < summary.count - intercept
    outside = zero_unless(partial_span, path.y - left @ inside)
    free = zero_unless(partial_span, 1 - intercept * shares - jnp.sum(left**2, 1))
    # No penalty is the limit of a tiny one, which gives the minimum-norm fits.
    floor = resolution(left) * jnp.min(jnp.where(real, path.singular, path.singular[0]))

    def left_over(alpha: Array) -> Array:
        damping = jnp.maximum(path.damping(alpha), floor)
        return zero_unless(real, damping * reciprocal(jnp.hypot(path.kept(alpha), damping))) ** 2

    # A row of leverage near 1 has lost its digits in 1 − Hᵢᵢ, so it is really left out.
    least, axis_error = left_over(jnp.min(alphas)), path.roundoff * reciprocal(path.singular)
    beyond = partial_span * (resolution(left) + jnp.abs(left) @ axis_error)
    within = axis_error @ least
    # A close fit magnifies that loss. Few rows can have a leverage over a half, so few pay for it.
    magnified = beyond / jnp.maximum(jnp.min(path.outside), NEGLIGIBLE**2)
    doubt = beyond + within + jnp.minimum(magnified, TRUSTED_ERROR / 20)
    refit = TRUSTED_ERROR / 10 * (free + left**2 @ least) <= doubt
    if candidates.weights is not None:
        # A free column is only scaled up to outweigh the others. If one row makes up nearly all of
        # it, it no longer does so without that row.
        along_free = path.right**2 @ (candidates.weights == 0) > 0.5
        refit |= left**2 @ along_free + intercept * shares > 0.99
    refit &= rows.present & (summary.count > 1)

    def score(alpha: Array) -> tuple[Array, Array]:
        shrunk = left_over(alpha)
        slack = zero_unless(rows.present & ~refit, reciprocal(free + left**2 @ shrunk))
        residuals = (outside + left @ (shrunk[:, None] * inside)) * slack[:, None]
        squares = jnp.sum(residuals**2, 0)
        # A direction that is lost in rounding may have been one that the penalty leaves alone.
        lost = jnp.max(zero_unless(~real, path.roundoff / 4)) * reciprocal(path.damping(alpha))
        # What is outside the span is a difference, with the roundings of y.
        rounded = partial_span * (4 * epsilon(left)) ** 2 * (slack**2 @ path.y**2)
        return residuals if by_row else squares, squares * jnp.minimum(lost, 1) ** 4 + rounded

    def add_refit(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        total, prediction_error, waiting = state
        row = jnp.argmax(waiting)
        others = jnp.arange(len(waiting)) != row
        sides = (summarise(side, route="rows") for side in (rows.only(others), rows.at(row[None])))
        more, own = k_fold.by_svd(next(sides), next(sides), candidates, intercept, by_row)
        more = more * (safe_sqrt(shares[row]) * ~others[:, None] if by_row else shares[row])
        return total + more, prediction_error + shares[row] * own, waiting & others

    start = *chunked_vmap(score, alphas), refit
    return Errors(*lax.while_loop(lambda state: jnp.any(state[2]), add_refit, start)[:2])


def by_fits(rows: Rows, candidates: Candidates, intercept: bool, route: Route) -> Array:
    """The mean squared errors by one fit for each penalty, which has a derivative."""
    summary = summarise(rows, route="auto" if rows.wide else route)
    X, y, shares = make_problem(summary, None, intercept).summary.centred(rows)

    def score(alpha: Array) -> Array:
        problem, penalty, weights = candidates.problem(summary, alpha, intercept)
        if isinstance(problem, MatrixFreeSummary):
            dual = DualFactor(problem, penalty, "svd", weights)
            return shares @ dual.left_out_residuals(intercept) ** 2
        factor = factorise(problem, penalty if weights is None else penalty * weights)
        slack = 1 - shares * (intercept + jnp.sum((X @ factor.inverse.factor) ** 2, 1))
        return shares @ ((y - X @ factor.solve().coef) * reciprocal(slack)[:, None]) ** 2

    return (chunked_vmap if rows.wide else lax.map)(score, candidates.alphas)
