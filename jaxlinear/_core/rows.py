"""One data set, and the passes over its rows that more than one model makes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._kernels import qr, shards
from .._kernels.arithmetic import reciprocal, root
from .._kernels.compensated import Pair
from .._kernels.slabs import block_count


class Rows(NamedTuple):
    X: Array  # (m, d)
    y: Array | None = None  # (m,) or (m, t)
    weights: Array | None = None  # (m,)
    labels: Array | None = None  # (m,)

    @property
    def wide(self) -> bool:
        return self.X.shape[0] < self.X.shape[1]

    @property
    def target_shape(self) -> tuple[int, ...]:
        assert self.y is not None
        return self.y.shape[1:]

    @property
    def weights_valid(self) -> Array:
        weights = self.row_weights()
        return jnp.all(weights >= 0) & jnp.any(weights > 0)

    def parts(self) -> list[Array]:
        """X, and y with two axes if there is one."""
        return [self.X] if self.y is None else [self.X, self.y.reshape(len(self.X), -1)]

    def table(self) -> Array:
        """[X | y], with zeros in the rows of weight zero."""
        table = jnp.hstack(self.parts())
        return table if self.weights is None else jnp.where(self.weights[:, None] != 0, table, 0)

    def row_weights(self) -> Array:
        return jnp.ones(len(self.X), self.X.dtype) if self.weights is None else self.weights

    def shares(self, total: Array) -> Array:
        """Each row's part of the total weight. An absent row has no derivative either."""
        weights = self.row_weights()
        return jnp.where(weights != 0, weights, 0) * reciprocal(total)

    def centred(self, mean: Pair) -> Array:
        """[X | y] less the mean, (classes, c), of each row's class."""
        high, low = (
            part if self.labels is None else part.at[self.labels].get(mode="clip") for part in mean
        )
        centred = (self.table() - high) - low
        return (
            centred if self.weights is None else jnp.where(self.weights[:, None] != 0, centred, 0)
        )

    def standing_in_for(self, total: Array, mean: Pair) -> Array:
        """The centred rows, scaled so that their cross products are the covariance."""
        return root(self.shares(total))[:, None] * self.centred(mean)

    def cleared(self, valid: Array) -> "Rows":
        """Harmless rows in place of invalid ones, which keeps NaN out of shared gradients."""
        X, y, weights = jax.tree.map(lambda leaf: jnp.where(valid, leaf, 0), self[:3])
        return Rows(X, y, weights, self.labels)


class Blocks(NamedTuple):
    """A slab of rows, laid out for fast products: the rows run along the last axis."""

    columns: Array  # (blocks, c, rows), zero where the weight is
    weights: Array | None  # (blocks, rows)
    labels: Array | None  # (blocks, rows)


def as_blocks(rows: Rows) -> Blocks:
    count = block_count(*rows.X.shape)
    if padding := -len(rows.X) % count:
        rows = jax.tree.map(
            lambda leaf: jnp.pad(leaf, [(0, padding)] + [(0, 0)] * (leaf.ndim - 1)),
            rows._replace(weights=rows.row_weights()),
        )
    parts, weights, labels = jax.tree.map(
        lambda leaf: leaf.reshape(count, -1, *leaf.shape[1:]),
        (rows.parts(), rows.weights, rows.labels),
    )
    columns = jnp.concatenate([part.mT for part in parts], 1)
    if weights is not None:
        columns = jnp.where(weights[:, None] != 0, columns, 0)
    return Blocks(columns, weights, labels)


def triangle(rows: Rows, total: Array, mean: Pair) -> qr.Triangle:
    """The QR triangle of `rows.standing_in_for(total, mean)`; for wide data, those rows."""
    d = rows.X.shape[1]
    if rows.wide:
        top = rows.standing_in_for(total, mean)
        return qr.Triangle(top, jnp.zeros_like(top[0, d:]))

    def local(rows: Rows, total: Array, mean: Pair) -> qr.Triangle:
        count = len(rows.X)
        size = qr.leaf_rows(count, d)

        def read(step: Array) -> Array:
            start = jnp.minimum(step * size, count - size)  # the last block overlaps
            block = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, size), rows)
            fresh = jnp.arange(size, dtype=start.dtype) + start >= step * size
            return jnp.where(fresh[:, None], block.standing_in_for(total, mean), 0)

        n_blocks = -(-count // size)
        return qr.compress_blocks(read, n_blocks, n_blocks, d)

    return shards.over_row_shards(local, qr.merge, rows, total, mean)
