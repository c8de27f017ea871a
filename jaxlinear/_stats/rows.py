"""One data set."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from .._kernels import slabs
from .._kernels.arithmetic import cleared, reciprocal, where
from .._kernels.compensated import Pair

T = TypeVar("T")

FEW_CLASSES = 4


class Rows(NamedTuple):
    X: Array  # (m, d)
    y: Array | None = None  # (m,) or (m, t)
    weights: Array | None = None  # (m,); booleans are cheaper than ones and zeros
    labels: Array | None = None  # (m,)

    @property
    def wide(self) -> bool:
        return self.X.shape[0] < self.X.shape[1]

    @property
    def target_shape(self) -> tuple[int, ...]:
        assert self.y is not None
        return self.y.shape[1:]

    @property
    def targets(self) -> Array:
        """y as (m, t), where t is 0 without one."""
        return self.X[:, :0] if self.y is None else self.y.reshape(len(self.X), -1)

    @property
    def present(self) -> Array:
        return (
            jnp.ones(self.X.shape[:-1], bool) if self.weights is None else self.weights.astype(bool)
        )

    @property
    def weights_valid(self) -> Array:
        weights = self.row_weights()
        return jnp.all(weights >= 0) & jnp.any(weights > 0)

    def row_weights(self) -> Array:
        """An absent row has no derivative either."""
        if self.weights is None or self.weights.dtype == bool:
            return self.present.astype(self.X.dtype)
        return where(self.present, self.weights, 0)

    def shares(self, total: Array) -> Array:
        """Each row's part of the total weight, in the type of that."""
        return self.row_weights().astype(total.dtype) * reciprocal(total)

    def masked(self, table: Array) -> Array:
        """`table`, (m, c), with zeros in the rows of weight zero."""
        return table if self.weights is None else where(self.present[:, None], table, 0)

    def centred(self, table: Array, mean: Pair) -> Array:
        """`masked(table)` less the mean, (classes, c), of each row's class, in the mean's type."""
        high, low = (self.of_class(word) for word in mean)
        return self.masked((self.masked(table).astype(high.dtype) - high) - low)

    def of_class(self, table: Array) -> Array:
        """Each row's entry of `table`, (classes, c), or one row for all."""
        if self.labels is None or len(table) == 1:
            return table.reshape(1, -1)
        if len(table) > FEW_CLASSES:
            return table.at[self.labels].get(mode="clip")
        chosen = table[:1]
        for label in range(1, len(table)):  # selects fuse with what follows
            chosen = where(self.labels[:, None] == label, table[label], chosen)
        return chosen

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

    def total(self, term: Callable[..., T], *shared: Any, **options: Any) -> T:
        """The sum of `term(slab, *shared)`, with the options of `slabs.sum_over_slabs`."""
        return slabs.sum_over_slabs(
            lambda slab, fresh, *shared: term(slab.only(fresh), *shared), self, *shared, **options
        )
