"""Ridge regression with the penalty chosen by cross-validation."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._api import arrays, inputs, options
from ..._api.arrays import Data
from ..._api.fitting import fitting
from ..._api.padding import padded
from ..._api.result import Result, named, names_of, pytree
from ..._api.status import Status, flag, unless_invalid
from ..._factor import summarise
from ..._factor.tolerances import TRUSTED_ERROR, unrepresentable
from ..._math.arithmetic import choose, length, promote, reciprocal, root
from ..._math.rows import Rows
from ..._stats import folds as folding
from . import held_out
from .fit import LinearFit, linear_fit
from .solve import Estimate, estimate


@pytree
class RidgeCV(Result):
    """The outcome of `ridge_cv`.

    Attributes:
        fit: `ridge` on all rows, at `alpha`.
        alpha: the best penalty: (), or (targets,) with `per_target`.
        scores: held-out mean squared errors, so lower is better: (alphas,), or (alphas, targets)
            with `per_target`.
    """

    fit: LinearFit
    alpha: Array
    scores: Array

    @property
    def status(self) -> Array:  # type: ignore[override]
        """That of `fit`."""
        return self.fit.status

    def __repr__(self) -> str:
        return self._describe("alpha", "scores")


def ridge_cv(
    X: Data,
    y: Data,
    alphas: Data,
    *,
    folds: Data = None,
    n_folds: int | None = None,
    per_target: bool = False,
    weights: Data = None,
    intercept: bool = True,
) -> RidgeCV:
    """`ridge` at the one of `alphas` with the least held-out squared error.

    Args:
        alphas: (alphas,), each at least 0.
        folds: None for exact leave-one-out; a count, for that many runs of consecutive rows; or
            (m,) keys, or ids from 0.
        n_folds: how many fold ids there are; inferred if they are concrete.
        per_target: choose a penalty for each target.

    >>> import jaxlinear as jl
    >>> float(jl.ridge_cv([[0], [1], [2], [3]], [1, 3, 5, 7], [0.125, 8]).alpha)
    0.125
    """
    by_id = folds is not None and np.ndim(folds) > 0
    table = inputs.supervised(X, y, weights, **({"folds": folds} if by_id else {}))
    rows = table.rows
    if by_id:
        n_folds = table.count(n_folds, "n_folds")
    elif folds is not None:
        n_folds = options.integer(folds, "folds", 2, len(rows.X), ", the number of rows")
    result = _search(
        padded(rows),
        arrays.grid(alphas, "alphas", table.dtype),
        n_folds=None if folds is None else n_folds,
        per_target=options.boolean(per_target, "per_target") and len(rows.target_shape) == 1,
        intercept=options.boolean(intercept, "intercept"),
    )
    table.deliver(result)
    named(result.fit, **names_of(result))
    return result


@fitting("n_folds", "per_target", "intercept")
def _search(
    rows: Rows, alphas: Array, *, n_folds: int | None, per_target: bool, intercept: bool
) -> RidgeCV:
    plain = rows._replace(labels=None)
    summary = summarise(plain, route="auto" if intercept else "unrounded")
    valid = summary.valid & (summary.count > 1) & jnp.all((alphas >= 0) & jnp.isfinite(alphas))
    if n_folds is not None:
        folds = folding.consecutive(rows.present, n_folds) if rows.labels is None else rows.labels
        valid &= folding.usable(folds, rows.present, n_folds)
        rows = rows._replace(labels=folds)
    alphas = jnp.where(valid, alphas, 1)

    errors, doubt = held_out.scores(rows.cleared(valid), summary, alphas, n_folds, intercept)
    errors = errors if per_target else length(errors, 1) / errors.shape[1] ** 0.5
    best, scores = jnp.argmin(errors, 0), errors**2

    def fit_at(alpha: Array) -> Estimate:
        return estimate(summary, alpha, intercept, rows.X.dtype)

    found = _fit_each(fit_at, alphas, best) if per_target else fit_at(alphas[best])
    lost = jnp.any(unrepresentable(scores, rows.X.dtype) | (errors > 0) & (scores == 0))
    status = found.status | flag(lost | ~(doubt <= TRUSTED_ERROR), Status.ILL_CONDITIONED)
    found = found._replace(status=unless_invalid(valid, status))
    return RidgeCV(linear_fit(found, intercept, rows.target_shape), alphas[best], scores)


def held_out_residuals(
    X: Data, y: Data, alphas: Data, *, weights: Data, intercept: bool
) -> np.ndarray:
    """Each row's error under the fit without it, (alphas, m, targets), for the estimator."""
    table = inputs.supervised(X, y, weights)
    found = _residuals(
        padded(table.rows), arrays.grid(alphas, "alphas", table.dtype), intercept=intercept
    )
    return np.asarray(found)[:, : table.n_rows]


@fitting("intercept")
def _residuals(rows: Rows, alphas: Array, *, intercept: bool) -> Array:
    weighted, _ = held_out.leave_one_out(rows, alphas, intercept, by_row=True)
    return weighted * reciprocal(root(rows.shares(jnp.sum(promote(rows.row_weights())))))[:, None]


def _fit_each(fit_at: Callable[[Array], Estimate], alphas: Array, best: Array) -> Estimate:
    """One fit for each penalty that a target chose, with the worst rank, condition and status."""

    def include(sofar: Estimate, index: Array) -> tuple[Estimate, None]:
        mine, new = best == index, fit_at(alphas[index])
        merged = Estimate(
            jnp.where(mine, new.coef, sofar.coef),
            jnp.where(mine, new.intercept, sofar.intercept),
            jnp.minimum(new.rank, sofar.rank),
            jnp.maximum(new.condition, sofar.condition),
            new.status | sofar.status,
        )
        return choose(jnp.any(mine), merged, sofar), None

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(fit_at, alphas[0]))
    blank = blank._replace(rank=jnp.int32(len(blank.coef)))
    return lax.scan(include, blank, jnp.arange(len(alphas), dtype=best.dtype))[0]
