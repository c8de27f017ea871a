"""Ridge regression with the penalty chosen by cross-validation."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._api import arrays, inputs, options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.messages import advice_for
from ..._api.padding import padded
from ..._api.result import Result, is_concrete, named, names_of, on_host, pytree
from ..._factor import Route, route_about, summarise
from ..._factor.tolerances import TRUSTED_ERROR, unrepresentable
from ..._math.arithmetic import norm, promote, reciprocal, safe_sqrt, zero_unless
from ..._math.compensated import power_of_two
from ..._math.implicit import with_derivative
from ..._math.rows import Rows
from ..._stats.summary import Summary
from ..._status import Status, flag, unless_invalid
from .. import folds as folding
from ..folds import Folds, FoldSums, folds_of
from . import k_fold, leave_one_out
from .fit import LinearFit, linear_fit
from .search import Candidates, with_targets_over
from .solve import amounts, estimate, make_problem, usable_penalty_weights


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
    _edge: Array  # like `alpha`: −1 if it is the least of several but not 0, and 1 if the largest

    @property
    def status(self) -> Array:  # type: ignore[override]
        """The status of `fit`."""
        return self.fit.status

    def __repr__(self) -> str:
        text = self._describe("alpha", "scores")
        for edge, name, way in [(-1, "smallest", "smaller"), (1, "largest", "larger")]:
            if is_concrete(self._edge) and (count := np.sum(on_host(self._edge) == edge)):
                where = f" in {count} of {self._edge.size} cases" * bool(self._edge.ndim)
                text += (
                    f"\nThe best alpha is the {name} one{where}, at the edge of the grid; "
                    f"try {way} ones too."
                )
        return text

    def _upgrade(self, state: dict[str, Any]) -> None:
        state.setdefault("_edge", np.zeros(self.alpha.shape, np.int32))  # releases up to 0.3


def ridge_cv(
    X: Data,
    y: Data,
    alphas: Data,
    *,
    folds: Data = None,
    n_folds: int | str | None = None,
    per_target: bool = False,
    weights: Data = None,
    penalty_weights: Data = None,
    intercept: bool = True,
    method: str = "auto",
) -> RidgeCV:
    """`ridge` at the one of `alphas` with the least held-out squared error.

    Args:
        alphas: (alphas,), each at least 0.
        folds: None for exact leave-one-out; a count, for that many runs of consecutive rows; or
            (m,) keys, or ids from 0.
        n_folds: how many fold ids there are; inferred if they are concrete.
        per_target: choose a penalty for each target.
        penalty_weights: (d,), as for `ridge`.
        method: "auto", or "fast" as for `ols`.

    >>> import jaxlinear as jl
    >>> float(jl.ridge_cv([[0], [1], [2], [3]], [1, 3, 5, 7], [0.125, 8]).alpha)
    0.125
    """
    table = inputs.supervised(X, y, weights)
    rows, layout, ids = padded(table.rows), None, None
    if folds is not None:
        layout, ids = folds_of(folds, n_folds, table, rows)
    elif n_folds is not None:
        raise folding.unused_count(n_folds)
    candidates = Candidates(
        arrays.grid(table.penalty(alphas), "alphas", table.dtype),
        table.penalty_weights(penalty_weights),
    )
    result = _search(
        rows._replace(labels=ids),
        candidates,
        folds=layout,
        per_target=options.boolean(per_target, "per_target") and len(rows.target_shape) == 1,
        intercept=options.boolean(intercept, "intercept"),
        route=options.auto_or_fast(method),
    )
    given = dict(zip(("alphas", "penalty_weights"), candidates, strict=True))
    result = table.deliver(result, amounts=given, advice=advice_for(method))
    named(result.fit, **names_of(result))
    return result


@compiled_fit("folds", "per_target", "intercept", "route")
def _search(
    rows: Rows,
    candidates: Candidates,
    *,
    folds: Folds | None,
    per_target: bool,
    intercept: bool,
    route: Route,
) -> RidgeCV:
    plain, sums = rows._replace(labels=None), None
    valid = amounts(candidates.alphas)[1] & usable_penalty_weights(candidates.weights)[1]
    if folds is not None:
        ids = folding.consecutive(rows.present, folds.count) if rows.labels is None else rows.labels
        valid &= folding.usable(ids, rows.present, folds.count)
        rows = rows._replace(labels=ids)
        sums = None if rows.wide else folding.fold_sums(plain, ids, folds, fast=route == "fast")
    route = route_about(rows, intercept, route)
    if sums is None or route == "triangle":
        summary = summarise(plain, route=route)
    else:
        summary = sums.summary_of(plain)
    valid &= summary.valid & (summary.count > 1)
    alphas, weights = candidates = jax.tree.map(lambda part: jnp.where(valid, part, 1), candidates)

    errors, doubt = _held_out(rows, valid, summary, candidates, folds, sums, intercept)
    errors = errors if per_target else norm(errors, 1) / errors.shape[1] ** 0.5
    best, scores = alphas[jnp.argmin(errors, 0)], errors**2
    found = estimate(summary, best, intercept, rows.X.dtype, weights)
    lost = jnp.any(unrepresentable(scores, rows.X.dtype) | (errors > 0) & (scores == 0))
    status = found.status | flag(lost | ~(doubt <= TRUSTED_ERROR), Status.ILL_CONDITIONED)
    found = found._replace(status=unless_invalid(valid, status))
    edge = (best > jnp.min(alphas)) * (best == jnp.max(alphas)).astype(int)
    edge -= (best < jnp.max(alphas)) & (best == jnp.min(alphas)) & (best > 0)
    return RidgeCV(
        linear_fit(found, intercept, rows.target_shape, rows.X.dtype), best, scores, edge
    )


def _held_out(
    rows: Rows,
    valid: Array,
    summary: Summary,
    candidates: Candidates,
    folds: Folds | None,
    sums: FoldSums | None,
    intercept: bool,
) -> tuple[Array, Array]:
    """Root mean squared errors, (alphas, targets), and their likely relative error."""
    summary = make_problem(summary, None, intercept).summary
    frozen, summary, fixed = lax.stop_gradient((rows, summary, candidates))
    route: Route = "fast" if summary.fast else "auto"
    unit = power_of_two(summary.y_std)  # so that squares stay in range
    if folds is None:
        scaled = with_targets_over(frozen.zero_unless(valid), unit)
        found = leave_one_out.errors(summary.with_targets_over(unit), scaled, fixed, intercept)
    elif sums is None:
        found = k_fold.errors_of_wide_rows(folds, frozen, summary, unit, fixed, intercept)
    else:
        found = k_fold.errors(sums, unit, fixed, intercept)

    # A decomposition has no derivative at tied values, so it is that of one fit for each penalty.
    def correction(_: Array, inputs: tuple, moved: tuple) -> Array:
        by_fits: Any = leave_one_out.by_fits if folds is None else partial(k_fold.by_fits, folds)
        scaled = with_targets_over(moved[0].zero_unless(inputs[2]), inputs[3])
        return by_fits(scaled, moved[1], intercept, route)

    squares = with_derivative(
        correction, zero_unless(valid, found.squares), (rows, candidates, valid, unit)
    )
    return safe_sqrt(squares) * unit, found.doubt


def held_out_residuals(
    X: Data, y: Data, alphas: Data, *, weights: Data, intercept: bool
) -> np.ndarray:
    """Each row's error under the fit without it, (alphas, m, targets), for the estimator."""
    table = inputs.supervised(X, y, weights)
    found = _residuals(
        padded(table.rows), arrays.grid(alphas, "alphas", table.dtype), intercept=intercept
    )
    return np.asarray(found)[:, : table.n_rows]


@compiled_fit("intercept")
def _residuals(rows: Rows, alphas: Array, *, intercept: bool) -> Array:
    weighted, _ = leave_one_out.by_svd(rows, Candidates(alphas, None), intercept, by_row=True)
    return (
        weighted * reciprocal(safe_sqrt(rows.shares(jnp.sum(promote(rows.row_weights())))))[:, None]
    )
