"""Ridge regression with the penalty chosen by cross-validation."""

import dataclasses
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core import inputs
from .._core.inputs import Data
from .._core.result import Result, pytree, warn
from .._core.rows import Rows
from .._core.status import Status, has
from .._core.summarize import differentiable_summary
from .._kernels.arithmetic import varying_like
from .._kernels.batching import any_member
from .._kernels.shards import on_any_mesh
from . import path
from .fit import LinearFit, linear_fit
from .solve import solve_rows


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
            (m,) fold ids from 0.
        n_folds: how many fold ids there are; inferred if they are concrete.
        per_target: choose a penalty for each target.

    >>> import jaxlinear as jl
    >>> float(jl.ridge_cv([[0], [1], [2], [3]], [1, 3, 5, 7], [0.125, 8]).alpha)
    0.125
    """
    X, y = inputs.matrix(X), inputs.numeric(y, "y")
    if folds is None:
        rows, n_folds = inputs.rows(X, y, weights), None
    elif np.ndim(folds) == 0:
        n_folds = inputs.integer(folds, "folds", 2, len(X), ", the number of rows")
        rows = inputs.rows(X, y, weights)
    else:
        rows, n_folds = inputs.labelled(X, folds, n_folds, weights, ("folds", "n_folds"), y)
    alphas = inputs.numeric(alphas, "alphas")
    if alphas.ndim != 1 or len(alphas) == 0:
        raise ValueError(f"alphas has shape {alphas.shape}; pass a list of one or more penalties")
    result = _search(
        rows,
        inputs.cast(alphas, rows.X.dtype),
        n_folds=n_folds,
        per_target=inputs.boolean(per_target, "per_target") and y.ndim == 2,
        intercept=inputs.boolean(intercept, "intercept"),
    )
    warn(result)
    return result


def _consecutive_folds(present: Array, n_folds: int) -> Array:
    """Like scikit-learn's KFold, the first folds take the spare rows. Absent rows do not count."""
    place = jnp.cumsum(present, dtype=jnp.int32) - 1
    size, spare = jnp.divmod(place[-1] + 1, n_folds)
    return jnp.maximum(
        place // (size + 1), (place - spare) // jnp.maximum(size, 1) * (size > 0).astype(jnp.int32)
    )


@partial(jax.jit, static_argnames=("n_folds", "per_target", "intercept"))
@on_any_mesh
def _search(
    rows: Rows, alphas: Array, *, n_folds: int | None, per_target: bool, intercept: bool
) -> RidgeCV:
    plain, present = rows._replace(labels=None), rows.row_weights() != 0
    summary = differentiable_summary(plain, covariance=False)
    valid = summary.valid & (summary.size.high > 1) & jnp.all((alphas >= 0) & jnp.isfinite(alphas))
    if n_folds is not None:
        folds = _consecutive_folds(present, n_folds) if rows.labels is None else rows.labels
        first, last = (
            jnp.min(jnp.where(present, folds, n_folds)),
            jnp.max(jnp.where(present, folds, -1)),
        )
        valid &= (first >= 0) & (first < last) & (last < n_folds)
        rows = rows._replace(labels=folds)

    scores = path.scores(rows, alphas, n_folds, intercept, valid)
    scores = scores if per_target else jnp.mean(scores, 1)
    best = jnp.argmin(scores, 0)
    alphas = jnp.where(valid & jnp.all(jnp.isfinite(scores)), alphas, jnp.nan)

    def fit_at(alpha: Array) -> LinearFit:
        return linear_fit(solve_rows(plain, alpha, intercept, "auto"), intercept, rows.target_shape)

    fit = _fit_each(fit_at, alphas, best) if per_target else fit_at(alphas[best])
    return RidgeCV(
        fit, alphas[best], jnp.where(has(fit.status, Status.INVALID_INPUT), jnp.nan, scores)
    )


def _fit_each(fit_at: Callable[[Array], LinearFit], alphas: Array, best: Array) -> LinearFit:
    """One fit for each penalty that a target chose, with the worst rank, condition and status."""

    def include(sofar: LinearFit, index: Array) -> tuple[LinearFit, None]:
        mine = best == index
        used = jnp.any(mine)

        def fitted() -> LinearFit:
            new = fit_at(alphas[index])
            return LinearFit(
                jnp.where(mine[None], new.coef, sofar.coef),
                jnp.where(mine, new.intercept, sofar.intercept),
                jnp.where(used, jnp.minimum(new.rank, sofar.rank), sofar.rank),
                jnp.where(used, jnp.maximum(new.condition, sofar.condition), sofar.condition),
                sofar.status | jnp.where(used, new.status, 0),
                new._has_intercept,
            )

        return lax.cond(any_member(used), fitted, lambda: sofar), None

    shapes = jax.eval_shape(fit_at, alphas[0])
    blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    blank = dataclasses.replace(blank, rank=jnp.int32(len(blank.coef)))
    return lax.scan(include, varying_like(blank, best), jnp.arange(len(alphas), dtype=best.dtype))[
        0
    ]
