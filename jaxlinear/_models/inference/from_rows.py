"""Inference by a pass over the rows: for one fit, for groups, and for rolling windows."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._backend import chunked_vmap
from ..._factor import route_about, summarise, summarise_groups, summarise_windows
from ..._math.arithmetic import nan_unless
from ..._math.rows import Rows
from ..._stats.decay import Timeline, aged_rows, sorted_rows
from ..._stats.groups import Chunks, as_one_chunk, into_chunks
from ..._stats.summary import Summary
from ..._stats.windows import Window
from ..regression.fit import LinearFit
from . import sandwich
from .figures import figures
from .model import model_of, of_rows, of_summary
from .result import Inference

# For each way of clustering: numbers that are equal within a cluster, and which rows have one.
Clusters = list[tuple[Array, Array]]


def of_table(
    rows: Rows, fit: LinearFit, clusters: Clusters, *, cov: str, lags: int | None
) -> Inference:
    """Inference from the rows. For a batch of fits, each row's label is its group."""
    grouped, intercept = bool(fit.batch_shape), fit._has_intercept
    for _, known in clusters:  # a row of no cluster is invalid, like one with a missing value
        known = known.reshape(-1, *[1] * len(rows.target_shape))
        rows = rows._replace(y=nan_unless(known, jnp.asarray(rows.y)))
    route = route_about(rows, intercept)
    if grouped:
        chunks = into_chunks(rows, len(fit.status))
        summaries = summarise_groups(chunks, route)
    else:
        chunks = as_one_chunk(rows)
        summaries, fit = jax.tree.map(lambda leaf: leaf[None], (summarise(rows, route=route), fit))
    models = jax.vmap(model_of)(summaries, fit)
    sums, columns, residuals = jax.vmap(partial(of_rows, intercept=intercept, cov=cov))(
        chunks.rows, chunks.spread_out(models)
    )

    meats = counts = None
    meat_of = partial(_meat, chunks, columns, residuals, lags)
    if cov == "cluster":
        keys = [ids[chunks.places] for ids, _ in clusters]
        ways = [keys] if len(keys) == 1 else [keys[:1], keys[1:], keys]
        related = [
            sandwich.dependence(chunks.group, chunks.rows.present, way, False) for way in ways
        ]
        meats = jnp.stack([*map(meat_of, related)], 1)
        firsts = jnp.stack([jnp.reshape(way.first, columns.shape[:2]) for way in related], 2)  # type: ignore[arg-type]
        counts = chunks.total(jnp.sum(firsts, 1, columns.dtype))
    elif cov == "HAC":
        gaps = rows.weighted if grouped else rows.weights is not None
        meats = meat_of(sandwich.dependence(chunks.group, chunks.rows.present, [], gaps))
    elif cov != "classical":
        meats = meat_of(None)
    found = jax.vmap(partial(figures, cov=cov, dtype=rows.X.dtype))(
        models, fit, jax.tree.map(chunks.total, sums), meats, counts
    )
    return found if grouped else jax.tree.map(lambda leaf: leaf[0], found)


def _meat(
    chunks: Chunks, columns: Array, residuals: Array, lags: int | None, related: Any
) -> Array:
    """The middle matrix of the sandwich estimator, (groups, targets, 1 + d, 1 + d)."""

    def of_target(residuals: Array) -> Array:
        return chunks.total(sandwich.meat(columns * residuals[:, :, None], related, lags))

    return jnp.moveaxis(lax.map(of_target, jnp.moveaxis(residuals, 2, 0)), 0, 1)


def of_windows(
    rows: Rows,
    timeline: Timeline,
    own: tuple[LinearFit, Clusters],
    *,
    window: Window,
    cov: str,
    lags: int | None,
) -> tuple[Inference, Array | None]:
    """Classical errors need only each window's summary. Robust ones need its rows."""
    table, (fits, clusters) = sorted_rows(rows, timeline), own

    def classical(summary: Summary, fit: LinearFit) -> Inference:
        model, sums = of_summary(model_of(summary, fit), fit._has_intercept)
        return figures(model, fit, sums, None, None, cov, rows.X.dtype)

    def robust(end: Array, index_in_group: Array, fit: LinearFit) -> Inference:
        places = jnp.maximum(end + jnp.arange(1 - window.rows, 1), 0)
        seen = aged_rows(table.rows.at(places), index_in_group, table.halflife)
        own = jax.tree.map(lambda leaf: leaf[places], table.like_rows(clusters))
        return of_table(seen, fit, own, cov=cov, lags=lags)

    if cov == "classical":
        route = route_about(rows, fits._has_intercept, "residuals")
        found = summarise_windows(classical, table, window, fits, route=route)
    else:
        ends = lax.iota(jnp.int32, len(rows.X))
        index_in_group = ends if table.index_in_group is None else table.index_in_group
        found = table.as_given(chunked_vmap(robust, ends, index_in_group, table.like_rows(fits)))
    return found, table.as_given(table.index_in_group)
