"""Standard errors and tests for least squares."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._api import frames, inputs, labels, options
from ..._api.arrays import Data
from ..._api.fitting import fitting
from ..._api.messages import warn
from ..._api.padding import lengthened, padded
from ..._api.result import is_concrete, named, names_of
from ..._api.status import FitWarning, Status, explain
from ..._factor import summarise, summarise_groups
from ..._math.rows import Rows
from ..._stats.groups import as_one_chunk, into_chunks
from ..regression.fit import LinearFit, group_ids
from . import sandwich
from .figures import figures
from .model import model_of, of_rows
from .result import Inference

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")


def inference(
    fit: LinearFit,
    X: Data,
    y: Data,
    *,
    weights: Data = None,
    cov: str = "classical",
    clusters: Data = None,
    lags: int | None = None,
    groups: Data = None,
) -> Inference:
    """Standard errors, tests and intervals for `fit`, the least-squares fit of X, y and `weights`.

    What cannot be estimated is NaN, and `causes` says why.

    Args:
        cov: "classical"; "HC0" to "HC3" for errors of unequal variance; "cluster" for errors that
            are correlated within `clusters`, (m,) keys; "HAC" for errors that are correlated with
            those up to `lags` rows away (Newey and West).
        groups: (m,), for the batch that `ols_by_group` fitted to them. The result is a batch too.

    >>> import jaxlinear as jl
    >>> X, y = [[0], [1], [2], [3]], [0, 2, 2, 4]
    >>> round(float(jl.inference(jl.ols(X, y), X, y).r2), 4)
    0.9
    """
    if not isinstance(fit, LinearFit):
        raise TypeError(f"fit is a {type(fit).__name__}; pass the LinearFit that jl.ols returns")
    if fit.batch_shape and groups is None:
        raise ValueError(
            f"fit is a batch of shape {fit.batch_shape}; use jax.vmap(jl.inference)(fits, X, y), "
            "or for fits by group pass groups="
        )
    cov = options.choice(cov, "cov", COVARIANCES)
    for kind, name, given in [("cluster", "clusters", clusters), ("HAC", "lags", lags)]:
        if (cov == kind) != (given is not None):
            raise ValueError(
                f"cov is {cov!r} and {name} is {'None' if given is None else 'given'}; pass "
                f"cov={kind!r} together with {name}="
            )
    table = inputs.supervised(
        X, y, weights, like=fit, **({} if groups is None else {"groups": groups})
    )
    rows = table.rows
    if groups is not None:
        rows = rows._replace(labels=group_ids(fit, table))
    if fit.coef.shape != (shape := (*fit.batch_shape, rows.X.shape[1], *rows.target_shape)):
        raise ValueError(
            f"fit has coef of shape {fit.coef.shape} but X and y need {shape}; "
            "pass the data it was fitted to"
        )
    if clusters is not None:
        frames.check_order(X=X, clusters=clusters)
        clusters = labels.distinguishing(clusters, "clusters", len(rows.X))
    rows = padded(rows)
    result = _infer(
        rows,
        fit,
        clusters and tuple(lengthened(part, len(rows.X)) for part in clusters),
        cov=cov,
        lags=lags if lags is None else options.integer(lags, "lags", 0),
    )
    named(result, **{"feature_names": table.feature_names} | names_of(fit))
    table.check_rounding()
    _report(result, table)
    return result


def _report(result: Inference, table: inputs.Table) -> None:
    if not is_concrete(result) or not (status := jax.device_get(result.status)).any():
        return
    reasons = "; ".join(result.causes)
    if reasons and not status.ndim:
        message = f"{Status(int(status)).name}: {reasons}."
    else:
        message = explain(
            status, names_of(result).get("groups")
        ) + f"\nNaN because {reasons}." * bool(reasons)
    warn(message + table.gaps(), FitWarning)


@fitting("cov", "lags")
def _infer(
    rows: Rows, fit: LinearFit, clusters: tuple[Array, Array] | None, *, cov: str, lags: int | None
) -> Inference:
    grouped, intercept = bool(fit.batch_shape), fit._has_intercept
    if clusters is not None:  # a row of no cluster is invalid, like one with a missing value
        rows = rows._replace(
            y=jnp.where(
                clusters[1].reshape(-1, *[1] * len(rows.target_shape)), jnp.asarray(rows.y), np.nan
            )
        )
    if grouped:
        chunks = into_chunks(rows, len(fit.status))
        summaries = summarise_groups(chunks)
    else:
        chunks = as_one_chunk(rows)
        summaries, fit = jax.tree.map(
            lambda leaf: leaf[None], (summarise(rows, route="unrounded"), fit)
        )
    models = jax.vmap(model_of)(summaries, fit)
    sums, columns, residuals = jax.vmap(partial(of_rows, intercept=intercept, cov=cov))(
        chunks.rows, chunks.spread_out(models)
    )

    fillings = counts = None
    if cov != "classical":
        related = None
        if cov in ("cluster", "HAC"):
            keys = None if clusters is None else clusters[0][chunks.places]
            gaps = rows.weights is not None and not grouped
            related = sandwich.dependence(chunks.group, chunks.rows.present, keys, gaps)
            if related.first is not None:
                counts = chunks.total(
                    jnp.sum(related.first.reshape(columns.shape[:2]), 1, columns.dtype)
                )

        def of_target(residuals: Array) -> Any:
            return chunks.total(sandwich.filling(columns * residuals[:, :, None], related, lags))

        fillings = jnp.moveaxis(lax.map(of_target, jnp.moveaxis(residuals, 2, 0)), 0, 1)
    totals = jax.tree.map(chunks.total, sums)
    found = jax.vmap(partial(figures, cov=cov, dtype=rows.X.dtype))(
        models, fit, totals, fillings, counts
    )
    return found if grouped else jax.tree.map(lambda leaf: leaf[0], found)
