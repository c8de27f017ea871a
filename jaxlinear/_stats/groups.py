"""Ragged groups: the rows are put in order of group and cut into short chunks of one group each.

Only a group's last chunk is padded, so the work grows with the rows and not with the largest group.
"""

from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import chunked_vmap
from .._linalg.qr import QR, merge_triangles, qr_reduce
from .._math.arithmetic import IN_BOUNDS, epsilon, reciprocal, tree_where, zero_unless
from .._math.compensated import DoubleWord
from .._math.rows import FEW_CLASSES, Rows
from .summary import Summary, Sums
from .sums import sums_of
from .tangents import differentiable, moved_sums

T = TypeVar("T")

CHUNK_ROWS = 256
RUN = 128  # chunks are summed in runs, so that rounding does not grow with a group's size


class Chunks(NamedTuple):
    rows: Rows  # with leading axes (chunks, rows of a chunk)
    places: Array  # where in the table each of those rows came from
    group: Array  # (chunks,), ascending
    first: Array  # (groups,): each one's first chunk
    counts: Array  # (groups,): its number of chunks
    bad_id: Array  # whether any row has an id out of range

    def total(self, values: Array) -> Array:
        """Sums over each group of `values`, (chunks, ...)."""
        if len(self.group) == len(self.first) == 1:
            return values
        add = partial(jax.ops.segment_sum, indices_are_sorted=True)
        n_groups, n_chunks = len(self.first), len(self.group)
        run = self.group + jnp.arange(n_chunks, dtype=jnp.int32) // RUN
        n_runs = n_groups + n_chunks // RUN
        owner = lax.cummax(jnp.zeros(n_runs, jnp.int32).at[run].max(self.group))
        return add(add(values, run, n_runs), owner, n_groups)

    def spread_out(self, batch: T) -> T:
        """For each chunk, its group's member of `batch`."""
        return batch if len(self.group) == 1 else jax.tree.map(lambda leaf: leaf[self.group], batch)

    def summaries(self) -> Summary:
        """A batch with the summary of each group."""

        def sums(batch: Summary, chunks: Chunks, moved: Chunks) -> tuple[Array, Array, Sums]:
            found = jax.vmap(moved_sums)(chunks.spread_out(batch), chunks.rows, moved.rows)
            return jax.tree.map(chunks.total, found)

        parts = jax.vmap(sums_of)(lax.stop_gradient(self.rows))
        return differentiable(self._merged(parts), self, sums)

    def _merged(self, parts: Summary) -> Summary:
        """The chunks' summaries by group. A row with a bad id could be anyone's: it spoils all."""
        weights = self.total(parts.weights)
        shares = parts.weights * reciprocal(weights)[self.group]

        def average(values: Array) -> Array:
            return self.total(jax.vmap(jnp.multiply)(shares[:, 0], values))

        def everywhere(flags: Array) -> Array:
            return self.total((~flags).astype(jnp.int32)) == 0

        def centre(mean: DoubleWord, origin: Array) -> tuple[DoubleWord, Array]:
            offsets = (mean.high - origin[self.group]) + mean.low
            shift = average(offsets)
            return DoubleWord(origin, shift), offsets - shift[self.group]

        origins = self.rows.in_own_type(*(average(mean.value) for mean in parts.centres))
        (x_centre, X), (y_centre, y) = map(centre, parts.centres, origins)
        parts = jax.vmap(Summary.with_rows)(parts, X, y)
        return Summary(
            count=self.total(parts.count),
            weights=weights,
            squared_shares=average(shares[:, 0] * parts.squared_shares),
            x_centre=x_centre,
            xx=average(parts.xx),
            rounding=average(parts.rounding + epsilon(weights) * X[:, 0] ** 2),
            finite=everywhere(parts.finite) & ~self.bad_id,
            data_epsilon=jnp.full(len(weights), parts.data_epsilon[0]),
            mean_epsilon=jnp.broadcast_to(parts.mean_epsilon[0], (len(weights), 2)),
            y_centre=y_centre,
            xy=average(parts.xy),
            yy=average(parts.yy),
            y_finite=everywhere(parts.y_finite),
        )

    def triangles(self, summaries: Summary) -> QR:
        """Each group's triangle: the QR factorisations of its chunks, merged in pairs."""
        index = jnp.arange(len(self.group), dtype=jnp.int32)
        within, counts = index - self.first[self.group], self.counts[self.group]

        def merge_pairs(state: tuple[QR, Array]) -> tuple[QR, Array]:
            parts, stride = state
            partners = jax.tree.map(lambda leaf: leaf.at[index + stride].get(mode="clip"), parts)
            active = (within % (2 * stride) == 0) & (within + stride < counts)
            merged = chunked_vmap(merge_triangles, parts, partners)
            return jax.vmap(tree_where)(active, merged, parts), 2 * stride

        def of_chunk(rows: Rows, summary: Summary) -> QR:
            return qr_reduce(*summary.scaled_rows(rows))

        parts = chunked_vmap(of_chunk, self.rows, self.spread_out(summaries))
        parts, _ = lax.while_loop(
            lambda state: state[1] < jnp.max(counts), merge_pairs, (parts, jnp.int32(1))
        )
        return jax.tree.map(lambda leaf: leaf.at[self.first].get(mode="clip"), parts)


def stable_order(keys: Array) -> Array:
    """A stable argsort.

    It packs each key and its position into one word if it can, which is faster.
    """
    places = lax.iota(jnp.int32, len(keys))
    if keys.dtype != jnp.int32 or not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        return lax.sort((keys, places), num_keys=1)[1]
    words = keys.astype(jnp.int64) << 32 | places
    return lax.sort(words, is_stable=False).astype(jnp.int32)


def as_one_chunk(rows: Rows) -> Chunks:
    """All rows as one group, where they are."""
    zero = jnp.zeros(1, jnp.int32)
    whole, places = jax.tree.map(lambda leaf: leaf[None], (rows, jnp.arange(len(rows.X))))
    return Chunks(whole, places, zero, zero, zero + 1, jnp.array(False))


def into_chunks(rows: Rows, n_groups: int) -> Chunks:
    """`rows` holds the group ids as its labels. Rows that a mask marks as absent are left out."""
    assert rows.labels is not None
    m, d = rows.X.shape
    length = min(max(m // (4 * n_groups), d, 8), max(CHUNK_ROWS, d))
    length += -length % 8
    known = (rows.labels >= 0) & (rows.labels < n_groups)
    keys = jnp.where(known if rows.weighted else known & rows.present, rows.labels, n_groups)
    order = stable_order(keys)
    size = jnp.zeros(n_groups + 1, jnp.int32).at[keys].add(1, **IN_BOUNDS)[:-1]
    counts = -(-size // length)
    first_row, first = (jnp.cumsum(part, dtype=jnp.int32) - part for part in (size, counts))

    n_chunks = m // length + min(n_groups, m)
    group = jnp.repeat(jnp.arange(n_groups, dtype=jnp.int32), counts, total_repeat_length=n_chunks)
    within = (jnp.arange(n_chunks, dtype=jnp.int32) - first[group])[:, None] * length
    within += jnp.arange(length, dtype=jnp.int32)
    places = order.at[first_row[group][:, None] + within].get(mode="clip")
    chunked = rows._replace(labels=None).at(places).only(within < size[group][:, None])
    return Chunks(chunked, places, group, first, counts, jnp.any(rows.present & ~known))


def squared_norms_by_class(rows: Rows, n_classes: int) -> Array:
    """‖Σ x xᵀ‖² over the rows of each class, in the Frobenius norm. Absent rows must be zero."""
    assert rows.labels is not None
    X, (m, d) = rows.X, rows.X.shape
    if m * m <= n_classes * d * d:
        alike = zero_unless(rows.labels[:, None] == rows.labels, X @ X.T)
        return rows.class_sums(jnp.sum(alike**2, 1, keepdims=True), n_classes)[:, 0]
    if n_classes <= FEW_CLASSES:
        own = (zero_unless(rows.labels[:, None] == label, X) for label in range(n_classes))
        return jnp.stack([jnp.sum((part.T @ X) ** 2) for part in own])
    chunks = into_chunks(rows, n_classes)
    X = zero_unless(chunks.rows.present[..., None], chunks.rows.X)
    return jnp.sum(chunks.total(X.mT @ X) ** 2, (1, 2))
