"""The meat of a robust covariance: the variance of the sum of the rows' scores.

Rows come as chunks, (chunks, rows, ...), in which each group's rows lie together and in order.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._math.arithmetic import zero_unless


class Dependence(NamedTuple):
    """Which rows' errors may be correlated, for the rows as one flat list."""

    order: Array | None  # that puts each cluster's rows together, or absent rows last
    group: Array
    first: Array | None  # in that order: whether a row opens a cluster


def dependence(group: Array, present: Array, clusters: list[Array], compact: bool) -> Dependence:
    """Rows are in one cluster if they agree in all of `clusters`."""
    group = jnp.broadcast_to(group[:, None], present.shape).ravel()
    if not clusters and not compact:
        return Dependence(None, group, None)
    keys = group, ~present.ravel(), *(keys.ravel() for keys in clusters)
    *keys_in_order, order = lax.sort((*keys, jnp.arange(len(group))), num_keys=len(keys))
    if not clusters:
        return Dependence(order, group, None)
    changes = jnp.any(jnp.stack([key[1:] != key[:-1] for key in keys_in_order]), 0)
    return Dependence(order, group, jnp.append(True, changes) & ~keys_in_order[1])


def meat(scores: Array, rows: Dependence | None, lags: int | None) -> Array:
    """Each chunk's part, (chunks, p, p), from the rows' `scores`, which are zero if absent."""
    if rows is None:
        return scores.mT @ scores
    shape, flat = scores.shape, scores.reshape(-1, scores.shape[-1])
    flat = flat if rows.order is None else flat[rows.order]
    if rows.first is not None:  # a cluster counts as one row, which is the sum of its own
        cluster = jnp.maximum(jnp.cumsum(rows.first) - 1, 0)
        sums = jax.ops.segment_sum(flat, cluster, len(flat), indices_are_sorted=True)
        return meat(zero_unless(rows.first[:, None], sums[cluster]).reshape(shape), None, None)

    assert lags is not None
    reach = min(lags, len(flat))
    later, owners = jnp.pad(flat, [(0, reach), (0, 0)]), jnp.pad(rows.group, (0, reach))

    def add_lag(lag: Array, total: Array) -> Array:
        partners, owner = (
            lax.dynamic_slice_in_dim(part, lag, len(flat)) for part in (later, owners)
        )
        bartlett = 1 - lag.astype(flat.dtype) / (lags + 1)
        return total + bartlett * zero_unless((owner == rows.group)[:, None], partners)

    half = flat.reshape(shape).mT @ lax.fori_loop(1, reach + 1, add_lag, flat / 2).reshape(shape)
    return half + half.mT
