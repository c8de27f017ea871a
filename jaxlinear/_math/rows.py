"""One data set."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import zip_longest
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .arithmetic import epsilon, reciprocal, zero_unless

FEW_CLASSES = 4


class Rows(NamedTuple):
    X: Array  # (m, d)
    y: Array | None = None  # (m,) or (m, t)
    weights: Array | None = None  # (m,); booleans are cheaper than ones and zeros
    labels: Array | None = None  # (m,)
    # For weights beyond the range of X's type: the powers of two that `widened` multiplies them by.
    exponents: Array | None = None
    # For host data with more digits than X's type: arrays like X and y that add up to the rest.
    X_low: tuple[Array, ...] = ()
    y_low: tuple[Array, ...] = ()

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
    def mean_epsilon(self) -> Array:
        """The relative rounding of the values of X and y. Low words make it smaller."""
        eps = epsilon(self.X)
        words = map(len, (self.X_low, self.y_low))
        return jnp.array([8 * eps ** (1 + low) if low else eps for low in words], float)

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
        """Each row's weight.

        A weight of zero has no derivative here; `with_absent` gives it one.
        """
        if self.weights is not None and self.weighted:
            return zero_unless(self.present, self.weights)
        return self.present.astype(self.X.dtype)

    def shares(self, total: Array) -> Array:
        """Each row's part of the total weight, in the type of that."""
        return self.row_weights().astype(total.dtype) * reciprocal(total)

    def masked(self, table: Array) -> Array:
        """`table`, (m, c), with zeros in the rows of weight zero."""
        return table if self.weights is None else zero_unless(self.present[:, None], table)

    def in_own_type(self, x_mean: Array, y_mean: Array) -> tuple[Array, Array]:
        """Round the means to the data's type, so that the mean of a constant column is exact."""
        info = jnp.finfo(self.X.dtype)
        rounded = partial(lax.reduce_precision, exponent_bits=info.nexp, mantissa_bits=info.nmant)
        return x_mean if self.X_low else rounded(x_mean), y_mean if self.y_low else rounded(y_mean)

    def centred_X(self, centre: Sequence[Array], valid: Array | None = None) -> Array:
        """X less the centre of each row's class, in the centre's type. Absent rows are zero.

        The centre is words of (classes, d) that add up to it. Unless `valid`, X is not read.
        """
        return self._centred(self.X, self.X_low, centre, valid)

    def centred_y(self, centre: Sequence[Array], valid: Array | None = None) -> Array:
        """y less its centre, as (m, t). It works like `centred_X`."""
        low = () if self.y is None else [word.reshape(len(word), -1) for word in self.y_low]
        return self._centred(self.targets, low, centre, valid)

    def centred_columns(self, x_centre: Array, y_centre: Array) -> list[Array]:
        """The centred columns of X and then y, each (m,). No centred table is stored on the way."""
        y_low = [word.reshape(self.targets.shape) for word in self.y_low]
        found = []
        for words in (self.X, x_centre, *self.X_low), (self.targets, y_centre, *y_low):
            for j in range(words[0].shape[1]):
                high, centre, *low = (lax.slice_in_dim(word, j, j + 1, axis=1) for word in words)
                found.append(lax.squeeze(self._centred(high, low, [centre], None), [1]))
        return found

    def _centred(
        self, table: Array, low: Sequence[Array], centre: Sequence[Array], valid: Array | None
    ) -> Array:
        if len(centre[0]) > 1 and not low and table.dtype != centre[0].dtype:
            centre = [reduce(lax.add, centre)]  # a wider word is exact enough, and saves a lookup
        high, *rest = map(self.of_class, centre)
        table = self.masked(table if valid is None else zero_unless(valid, table))
        table = table.astype(high.dtype) - high
        for own, word in zip_longest(low, rest):
            own = 0 if own is None else own.astype(high.dtype)
            table += own if word is None else own - word
        return self.masked(table)

    def with_absent(
        self, x_centre: Sequence[Array], y_centre: Sequence[Array]
    ) -> tuple[Array, Array, Array]:
        """Centred X and y, and the weights, for sums that have a derivative at a weight of zero."""
        rows = self.with_usable_absent(x_centre, y_centre)
        weights = zero_unless(rows.present, self.weights) if self.weighted else self.row_weights()
        weights = jnp.asarray(weights, x_centre[0].dtype)
        return rows.centred_X(x_centre), rows.centred_y(y_centre), weights

    def with_usable_absent(self, x_centre: Sequence[Array], y_centre: Sequence[Array]) -> "Rows":
        """For derivatives, count rows of weight zero as present unless missing or huge."""
        if not self.weighted:
            return self
        moderate = is_moderate(self.X, self.of_class(x_centre[0]))
        moderate &= is_moderate(self.targets, y_centre[0])
        if self.labels is not None:
            moderate &= (self.labels >= 0) & (self.labels < len(x_centre[0]))
        return self._replace(weights=self.present | moderate)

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
        return jnp.stack([jnp.sum(zero_unless(member, table), 0) for member in members])

    def only(self, kept: Array | None) -> "Rows":
        """Give a weight of zero to the rows that are not `kept`."""
        if kept is None:
            return self
        return self._replace(
            weights=kept if self.weights is None else zero_unless(kept, self.weights)
        )

    def at(self, places: Array) -> "Rows":
        return jax.tree.map(lambda leaf: leaf.at[places].get(mode="clip"), self)

    def zero_unless(self, valid: Array) -> "Rows":
        """Harmless rows in place of invalid ones, which keeps NaN out of shared gradients."""
        X, y, weights = zero_unless(valid, self[:3])
        return self._replace(X=X, y=y, weights=weights)

    def with_X(self, X: Array) -> "Rows":
        return self._replace(X=X, X_low=())


def is_moderate(table: Array, centre: Array | float = 0.0) -> Array:
    """For each row, whether the products of its values stay far from overflow."""
    bound = float(jnp.finfo(table.dtype).max) ** 0.4
    return jnp.all(jnp.abs(table) / bound <= 1 + jnp.abs(centre), -1)
