"""One data set, and the passes over its rows that more than one model makes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._kernels import qr, shards
from .._kernels.arithmetic import reciprocal, root
from .._kernels.compensated import Pair
from .._kernels.gram import FEW_CLASSES, Columns, lay_out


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

    def _present(self, part: Array) -> Array:
        return part if self.weights is None else jnp.where(self.weights[:, None] != 0, part, 0)

    def present_parts(self) -> list[Array]:
        """`parts`, with zeros in the rows of weight zero."""
        return [self._present(part) for part in self.parts()]

    def table(self) -> Array:
        return jnp.hstack(self.present_parts())

    def columns(self, n_classes: int) -> Columns:
        y = None if self.y is None else self.parts()[1]
        return lay_out(self.X, y, self.weights, self.labels, n_classes)

    def row_weights(self) -> Array:
        return jnp.ones(self.X.shape[:-1], self.X.dtype) if self.weights is None else self.weights

    def shares(self, total: Array) -> Array:
        """Each row's part of the total weight. An absent row has no derivative either."""
        weights = self.row_weights()
        return jnp.where(weights != 0, weights, 0) * reciprocal(total)

    def centred_parts(self, mean: Pair) -> list[Array]:
        """`present_parts` less the mean, (classes, c), of each row's class."""
        d = self.X.shape[1]

        def own(word: Array) -> Array:
            if self.labels is None or len(word) > FEW_CLASSES:
                return word if self.labels is None else word.at[self.labels].get(mode="clip")
            chosen = word[:1]
            for label in range(1, len(word)):  # selects fuse with what follows
                chosen = jnp.where(self.labels[:, None] == label, word[label][None], chosen)
            return chosen

        pairs = zip(self.present_parts(), [slice(d), slice(d, None)], strict=False)
        return [
            self._present((part - own(mean.high[:, span])) - own(mean.low[:, span]))
            for part, span in pairs
        ]

    def centred(self, mean: Pair) -> Array:
        return jnp.hstack(self.centred_parts(mean))

    def standing_in_for(self, total: Array, mean: Pair) -> Array:
        """The centred rows, scaled so that their cross products are the covariance."""
        return root(self.shares(total))[:, None] * self.centred(mean)

    def at(self, places: Array, used: Array) -> "Rows":
        """The rows at `places`, with a weight of zero where not `used`."""
        # A gather, not a slice: XLA would pass QR's column-major layout back to all of X.
        taken = jax.tree.map(lambda leaf: leaf.at[places].get(mode="clip"), self)
        return taken._replace(weights=jnp.where(used, taken.row_weights(), 0))

    def cleared(self, valid: Array) -> "Rows":
        """Harmless rows in place of invalid ones, which keeps NaN out of shared gradients."""
        X, y, weights = jax.tree.map(lambda leaf: jnp.where(valid, leaf, 0), self[:3])
        return Rows(X, y, weights, self.labels)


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
            places = step * size + jnp.arange(size, dtype=jnp.int32)
            return rows.at(places, places < count).standing_in_for(total, mean)

        n_blocks = -(-count // size)
        return qr.compress_blocks(read, n_blocks, n_blocks, d)

    return shards.over_row_shards(local, qr.merge, rows, total, mean)
