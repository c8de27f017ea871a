"""The errors of ridge regression on held-out folds, for a whole path of penalties."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from ..._backend import chunked_vmap, fallback_if
from ..._factor import Route, solution, summarise
from ..._factor.ridge_path import svd_path
from ..._math.arithmetic import diagonal, epsilon, norm, ratio, reciprocal, safe_sqrt, zero_unless
from ..._math.rows import Rows
from ..._stats.summary import Summary
from ..folds import Folds, FoldSums, fold_sums, in_their_span
from .search import Candidates, Errors, with_targets_over
from .solve import make_problem


def errors(sums: FoldSums, unit: Array, candidates: Candidates, intercept: bool) -> Errors:
    """The mean over the folds that have rows, with each target in its `unit`."""
    found = _mean(*sums.map(partial(_by_path, unit, candidates, intercept)))
    if sums.fast:
        return found
    return _unless_inexact(found, sums.rows, sums.ids, sums.folds, unit, candidates, intercept)


def errors_of_wide_rows(
    folds: Folds, rows: Rows, summary: Summary, unit: Array, candidates: Candidates, intercept: bool
) -> Errors:
    """`errors` for wide rows, which are labelled by their folds, from one Gram matrix of them."""
    (alphas, weights), ids, rows = candidates, jnp.asarray(rows.labels), rows._replace(labels=None)
    reduced, error = in_their_span(
        rows, summary, 1 if weights is None else reciprocal(safe_sqrt(weights))
    )
    of_fold = partial(_by_path, unit, Candidates(alphas, None), intercept)
    squares, of_fit = _mean(*fold_sums(reduced, ids, folds).map(of_fold))
    error *= summary.total * reciprocal(alphas)[:, None]
    usable = (alphas[:, None] > 0) & (weights is None or jnp.all(weights > 0))
    # A far row's prediction magnifies the error of the fit as much as it does the targets.
    found = Errors(squares, jnp.where(usable, of_fit + error**2 * (1 + squares), jnp.inf))
    if summary.fast:
        return found
    return _unless_inexact(found, rows, ids, folds, unit, candidates, intercept)


def _mean(found: Errors, used: Array) -> Errors:
    total = (jnp.sum(zero_unless(used[:, None, None], part), 0) for part in found)
    return Errors(*(part / jnp.maximum(jnp.sum(used), 1) for part in total))


def _by_path(
    unit: Array, candidates: Candidates, intercept: bool, _: Array, train: Summary, test: Summary
) -> tuple[Errors, Array]:
    train = make_problem(train.with_targets_over(unit), None, intercept).summary
    test = test.with_targets_over(unit).about(*train.centres)
    path, penalties = candidates.path(train)
    xx, xy = path.basis.T @ (test.xx @ path.basis), path.basis.T @ test.xy
    rounding = test.rounding @ path.basis**2

    def score(penalty: Array) -> Errors:
        gains = path.gains(penalty)
        coef = gains * path.inside
        squares = jnp.maximum(test.yy + jnp.sum(coef * ((coef.T @ xx).T - 2 * xy), 0), 0)
        # The squares are a difference, which a close fit cancels.
        lost = 8 * (rounding @ coef**2 + test.product_epsilon * test.yy)
        of_fit = diagonal(xx) @ gains**2 * path.squared_inside_error(penalty)
        return Errors(squares, of_fit + lost * ratio(lost, 4 * jnp.maximum(squares, lost)))

    return chunked_vmap(score, penalties), test.total > 0


def _unless_inexact(
    found: Errors,
    rows: Rows,
    ids: Array,
    folds: Folds,
    unit: Array,
    candidates: Candidates,
    intercept: bool,
) -> Errors:
    """`found`, or else the same from an SVD of each fold's own rows."""

    def of_fold(fold: Array) -> tuple[Errors, Array]:
        scaled = with_targets_over(rows, unit)
        train = summarise(scaled.only(ids != fold), route="triangle")
        test = summarise(folds.gathered(scaled, ids == fold), route="rows")
        return by_svd(train, test, candidates, intercept), test.total > 0

    needed = ~found.are_exact(epsilon(rows.X))
    return fallback_if(needed, found, lambda: _mean(*lax.map(of_fold, jnp.arange(folds.count))))


def by_svd(
    train: Summary, test: Summary, candidates: Candidates, intercept: bool, by_row: bool = False
) -> Errors:
    """On `test`, of the fits to `train`. With `by_row`, each row's weighted residual."""
    train = make_problem(train, None, intercept).summary
    path = svd_path(candidates.equally_penalised(train), intercept)
    X, y, rest = test.about(*train.centres).unsquared()
    X = (X * candidates.unit(train)) @ path.right.T

    def score(alpha: Array) -> Errors:
        coef, coef_error = path.fit(alpha)
        residuals = y - X @ coef
        found = residuals if by_row else jnp.sum(residuals**2, 0) + rest**2
        return Errors(found, jnp.sum((norm(X)[:, None] * coef_error) ** 2, 0))

    return chunked_vmap(score, candidates.alphas)


def by_fits(
    folds: Folds, rows: Rows, candidates: Candidates, intercept: bool, route: Route
) -> Array:
    """The mean squared errors by one fit for each penalty, which has a derivative."""
    plain = rows._replace(labels=None)

    def of_fold(fold: Array) -> tuple[Array, Array]:
        own = jnp.asarray(rows.labels) == fold
        train = summarise(plain.only(~own), route=route)
        test = plain.only(own) if rows.weighted else folds.gathered(plain, own)
        X, y, weights = test.with_absent(*make_problem(train, None, intercept).summary.centres)
        total = jnp.sum(weights)

        def score(alpha: Array) -> Array:
            coef = solution(*candidates.problem(train, alpha, intercept)).coef
            return weights @ (y - X @ coef) ** 2 * reciprocal(total)

        return (chunked_vmap if rows.wide else lax.map)(score, candidates.alphas), total > 0

    squares, used = lax.map(of_fold, jnp.arange(folds.count))
    return jnp.sum(squares, 0) / jnp.maximum(jnp.sum(used), 1)
