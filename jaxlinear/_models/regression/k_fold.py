"""The errors of ridge regression on held-out folds, for a whole path of penalties."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._api.fitting import each, one_by_one, retry
from ..._factor import solution, summarise
from ..._factor.path import path_of
from ..._math.arithmetic import cleared, length, reciprocal
from ..._math.rows import Rows
from ..._stats.folds import Folds
from ..._stats.summary import Summary
from .search import Candidates, Errors
from .solve import pose


def errors(folds: Folds, rows: Rows, candidates: Candidates, intercept: bool) -> Errors:
    """The mean over the folds that have rows. The rows' labels are their folds."""
    plain, d, t = rows._replace(labels=None), rows.X.shape[1], rows.targets.shape[1]
    # Many penalties and targets pay for compressing a long fold first.
    compresses = folds.longest > 2 * d and len(candidates.alphas) * t > d + t

    def surely(train: Rows, test: Summary, candidates: Candidates) -> Errors:
        return by_svd(summarise(train, route="triangle"), test, candidates, intercept)

    def of_fold(fold: Array) -> tuple[Errors, Array]:
        own = jnp.asarray(rows.labels) == fold
        train = plain.only(~own)
        test = summarise(folds.gathered(plain, own), route="triangle" if compresses else "rows")
        if rows.wide:
            found = surely(train, test, candidates)
        else:
            found = _by_pencil(summarise(train, route="sums"), test, candidates, intercept)
            needed = ~found.are_exact(test) & (test.total > 0)
            found = retry(needed, found, surely, train, test, candidates)
        return cleared(test.total > 0, found), test.total > 0

    found, used = one_by_one(of_fold, jnp.arange(folds.count))
    return jax.tree.map(lambda part: jnp.sum(part, 0) / jnp.maximum(jnp.sum(used), 1), found)


def _by_pencil(train: Summary, test: Summary, candidates: Candidates, intercept: bool) -> Errors:
    train = pose(train, None, intercept).summary
    (pencil, penalties), (X, y, rest) = candidates.pencil(train), _beside(test, train)
    X = X @ pencil.basis
    sizes = jnp.sum(X * X, 0)

    def score(penalty: Array) -> Errors:
        gains = pencil.gains(penalty)
        residuals = y - X @ (gains * pencil.inside)
        slip = sizes @ gains**2 * pencil.squared_slip(penalty)
        return Errors(jnp.sum(residuals**2, 0) + rest**2, slip)

    return each(score, penalties)


def by_svd(
    train: Summary, test: Summary, candidates: Candidates, intercept: bool, by_row: bool = False
) -> Errors:
    """On `test`, of the fits to `train`. With `by_row`, each row's weighted residual."""
    train = pose(train, None, intercept).summary
    path, (X, y, rest) = path_of(candidates.evened(train), intercept), _beside(test, train)
    X = (X * candidates.unit(train)) @ path.right.T

    def score(alpha: Array) -> Errors:
        coef, slip = path.fit(alpha)
        residuals = y - X @ coef
        found = residuals if by_row else jnp.sum(residuals**2, 0) + rest**2
        return Errors(found, jnp.sum((length(X)[:, None] * slip) ** 2, 0))

    return each(score, candidates.alphas)


def _beside(test: Summary, train: Summary) -> tuple[Array, Array, Array]:
    return test.about(*train.centres).unsquared()


def by_fits(folds: Folds, rows: Rows, candidates: Candidates, intercept: bool) -> Array:
    """The mean squared errors by one fit for each penalty, which has a derivative."""
    plain = rows._replace(labels=None)

    def of_fold(fold: Array) -> tuple[Array, Array]:
        own = jnp.asarray(rows.labels) == fold
        train = summarise(plain.only(~own), route="unrounded")
        test = plain.only(own) if rows.weighted else folds.gathered(plain, own)
        X, y, weights = test.with_absent(*pose(train, None, intercept).summary.centres)
        total = jnp.sum(weights)

        def score(alpha: Array) -> Array:
            coef = solution(*candidates.posed(train, alpha, intercept)).coef
            return weights @ (y - X @ coef) ** 2 * reciprocal(total)

        return each(score, candidates.alphas) if rows.wide else lax.map(
            score, candidates.alphas
        ), total > 0

    squares, used = lax.map(of_fold, jnp.arange(folds.count))
    return jnp.sum(squares, 0) / jnp.maximum(jnp.sum(used), 1)
