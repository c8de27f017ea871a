"""One data set."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .arithmetic import cleared, reciprocal
from .compensated import Pair

FEW_CLASSES = 4


class Rows(NamedTuple):
    X: Array  # (m, d)
    y: Array | None = None  # (m,) or (m, t)
    weights: Array | None = None  # (m,); booleans are cheaper than ones and zeros
    labels: Array | None = None  # (m,)
    # For weights beyond the range of X's type: the powers of two that `widened` multiplies them by.
    exponents: Array | None = None

    def widened(self) -> "Rows":
        if self.exponents is None:
            return self
        weights = jnp.ldexp(jnp.asarray(self.weights, float), self.exponents)
        return self._replace(weights=weights, exponents=None)

    @property
    def wide(self) -> bool:
        """Whether there are more features than rows."""
        return self.X.shape[0] < self.X.shape[1]

    @property
    def weighted(self) -> bool:
        """Whether the weights say more than which rows are present."""
        return self.weights is not None and self.weights.dtype != bool

    @property
    def target_shape(self) -> tuple[int, ...]:
        assert self.y is not None
        return self.y.shape[1:]

    @property
    def targets(self) -> Array:
        """y as (m, t), where t is 0 without one."""
        if self.y is None:
            return jnp.zeros((len(self.X), 0), self.X.dtype)
        return self.y if self.y.ndim == 2 else self.y[:, None]

    @property
    def present(self) -> Array:
        if self.weights is None:
            return jnp.ones(self.X.shape[:-1], bool)
        return self.weights.astype(bool)

    @property
    def weights_valid(self) -> Array:
        weights = self.row_weights()
        return jnp.all(weights >= 0) & jnp.any(weights > 0)

    def row_weights(self) -> Array:
        """An absent row has no derivative either."""
        if self.weights is not None and self.weighted:
            return cleared(self.present, self.weights)
        return self.present.astype(self.X.dtype)

    def shares(self, total: Array) -> Array:
        """Each row's part of the total weight, in the type of that."""
        return self.row_weights().astype(total.dtype) * reciprocal(total)

    def masked(self, table: Array) -> Array:
        """`table`, (m, c), with zeros in the rows of weight zero."""
        return table if self.weights is None else cleared(self.present[:, None], table)

    def centred(self, table: Array, centre: Pair) -> Array:
        """`masked(table)` less the centre, (classes, c), of each row's class, in its type."""
        high, low = (self.of_class(word) for word in centre)
        return self.masked((self.masked(table).astype(high.dtype) - high) - low)

    def of_class(self, table: Array) -> Array:
        """Each row's entry of `table`, (classes, c), or one row for all."""
        if self.labels is None or len(table) == 1:
            return table[:1]
        if len(table) > FEW_CLASSES:
            return table.at[self.labels].get(mode="clip")
        chosen = table[:1]
        for label in range(1, len(table)):  # selects fuse with what follows
            chosen = jnp.where(self.labels[:, None] == label, table[label][None], chosen)
        return chosen

    def class_sums(self, table: Array, n_classes: int) -> Array:
        """The sums, (classes, c), of the rows of `table` in each class."""
        if self.labels is None:
            return jnp.sum(table, 0, keepdims=True)
        if n_classes > FEW_CLASSES:
            return jax.ops.segment_sum(table, self.labels, n_classes)
        members = (self.labels[:, None] == label for label in range(n_classes))
        return jnp.stack([jnp.sum(cleared(member, table), 0) for member in members])

    def only(self, kept: Array | None) -> "Rows":
        """With a weight of zero for the rows that are not `kept`."""
        if kept is None:
            return self
        return self._replace(weights=kept if self.weights is None else cleared(kept, self.weights))

    def at(self, places: Array) -> "Rows":
        return jax.tree.map(lambda leaf: leaf.at[places].get(mode="clip"), self)

    def cleared(self, valid: Array) -> "Rows":
        """Harmless rows in place of invalid ones, which keeps NaN out of shared gradients."""
        return Rows(*cleared(valid, self[:3]), self.labels)
