"""Ragged groups: the rows are put in order of group and cut into short chunks of one group each.

Only a group's last chunk is padded, so the work grows with the rows and not with the largest group.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._kernels import qr
from .._kernels.arithmetic import reciprocal
from .._kernels.compensated import Pair, exact, two_sum
from .._kernels.ordering import order_by
from .._kernels.slabs import BLOCK_ROWS
from .rows import Rows
from .summarize import differentiable_summary
from .summary import Summary

RUN = 128  # chunks are summed in runs, so that rounding does not grow with a group's size
SMALL_LEAF = 32


class Chunks(NamedTuple):
    rows: Rows  # with leading axes (chunks, rows of a chunk)
    group: Array  # (chunks,), ascending
    start: Array  # (groups,): each one's first row, counting padding
    size: Array  # (groups,)
    stray: Array  # whether any row has an id out of range

    def total(self, values: Array) -> Array:
        """Sums over each group of `values`, (chunks, ...)."""
        add = partial(jax.ops.segment_sum, indices_are_sorted=True)
        n_groups, n_chunks = len(self.size), len(self.group)
        run = self.group + jnp.arange(n_chunks, dtype=jnp.int32) // RUN
        n_runs = n_groups + n_chunks // RUN
        owner = lax.cummax(jnp.zeros(n_runs, jnp.int32).at[run].max(self.group))
        return add(add(values, run, n_runs), owner, n_groups)


def into_chunks(rows: Rows, n_groups: int) -> Chunks:
    """`rows` holds the group ids as its labels."""
    assert rows.labels is not None
    m, d = rows.X.shape
    length = min(max(m // (4 * n_groups), d, 8), BLOCK_ROWS)
    length += -length % 8
    known, present = (rows.labels >= 0) & (rows.labels < n_groups), rows.row_weights() != 0
    order, size = order_by(jnp.where(known & present, rows.labels, n_groups), n_groups + 1)
    size = size[:-1]
    counts = -(-size // length)
    first_row, first_chunk = jnp.cumsum(size) - size, jnp.cumsum(counts) - counts

    n_chunks = m // length + min(n_groups, m)
    group = jnp.repeat(jnp.arange(n_groups, dtype=jnp.int32), counts, total_repeat_length=n_chunks)
    within = (jnp.arange(n_chunks, dtype=jnp.int32) - first_chunk[group])[:, None] * length
    within += jnp.arange(length, dtype=jnp.int32)[None]
    places = order.at[first_row[group][:, None] + within].get(mode="clip")
    chunked = rows._replace(labels=None).at(places, within < size[group][:, None])
    return Chunks(chunked, group, first_chunk * length, size, jnp.any(present & ~known))


def group_summaries(chunks: Chunks) -> Summary:
    """A differentiable batch of summaries. A stray row could be anyone's, so it spoils them all."""
    parts = jax.vmap(differentiable_summary)(chunks.rows)
    d = parts.covariance.high.shape[-1]
    spoilt = ~jnp.isfinite(parts.weight.high[:, 0]) | ~jnp.all(
        jnp.isfinite(parts.mean.high), (1, 2)
    )
    spoilt = (chunks.total(spoilt.astype(jnp.int32)) > 0) | chunks.stray
    parts = jax.vmap(Summary.cleared)(parts, ~spoilt[chunks.group])

    weight = chunks.total(parts.weight.high)
    shares = (parts.weight.high * reciprocal(weight)[chunks.group])[:, :, None]
    origin = lax.stop_gradient(chunks.total(shares * parts.mean.high))
    offsets = (parts.mean.high - origin[chunks.group]) + parts.mean.low
    drift = chunks.total(shares * offsets)
    offsets -= drift[chunks.group]
    covariance = chunks.total(shares * (parts.covariance.high + offsets.mT * offsets[:, :, :d]))
    variance = chunks.total(shares[:, 0] * (parts.variance.high + offsets[:, 0, d:] ** 2))
    return Summary(
        exact(chunks.size.astype(weight.dtype)),
        exact(jnp.where(spoilt[:, None], jnp.nan, weight)),
        two_sum(origin, drift),
        exact(covariance),
        exact(variance),
    )


def group_triangle(rows: Rows, start: Array, size: Array, total: Array, mean: Pair) -> qr.Triangle:
    """The QR triangle of one group, from the `rows` of `Chunks`, in time that suits its size."""
    rows = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), rows)
    m, d = rows.X.shape

    def in_leaves(leaf: int, most_blocks: int) -> qr.Triangle:
        def read(step: Array) -> Array:
            within = step * leaf + jnp.arange(leaf, dtype=jnp.int32)
            return rows.at(start + within, within < size).standing_in_for(total, mean)

        return qr.compress_blocks(read, (size + leaf - 1) // leaf, most_blocks, d)

    small, large = max(SMALL_LEAF, 2 * d), qr.leaf_rows(m, d)
    return lax.cond(
        size <= small * qr.CHAIN_LENGTH,
        lambda: in_leaves(small, qr.CHAIN_LENGTH),
        lambda: in_leaves(large, -(-m // large)),
    )
