"""Splitting rows into folds as scikit-learn does without shuffling. Absent rows do not count."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._math.rows import Rows


class Folds(NamedTuple):
    """What is static about them."""

    count: int  # type: ignore[assignment]
    longest: int  # none has more rows

    def gathered(self, rows: Rows, own: Array) -> Rows:
        """A copy of one fold's `own` rows, without the absent ones."""
        own &= rows.present
        if self.longest >= len(own):
            return rows.only(own)
        counts, index = jnp.cumsum(own, dtype=jnp.int32), lax.iota(jnp.int32, len(own))
        goals = jnp.where(own, counts - 1, self.longest)
        places = jnp.zeros(self.longest, jnp.int32).at[goals].set(index, mode="drop")
        return rows.at(places).only(index[: self.longest] < counts[-1])


def consecutive(present: Array, n_folds: int) -> Array:
    """Runs of rows, like `KFold`: the first folds take the spare ones."""
    place = jnp.cumsum(present, dtype=jnp.int32) - 1
    size, spare = jnp.divmod(place[-1] + 1, n_folds)
    return jnp.maximum(place // (size + 1), (place - spare) // jnp.maximum(size, 1) * (size > 0))


def stratified(present: Array, labels: Array, n_classes: int, n_folds: int) -> Array:
    """Runs of each class's rows, like `StratifiedKFold`.

    The rows are dealt to the folds in turn, class after class in order of first appearance, and
    that settles how many of each class a fold gets.
    """
    members = jax.nn.one_hot(labels, n_classes, dtype=jnp.int32) * present[:, None]
    seen = jnp.cumsum(members, 0, dtype=jnp.int32)
    sizes, first = seen[-1], jnp.argmax(members, 0)
    starts = (first < first[:, None]) @ sizes
    turn = (jnp.arange(n_folds)[:, None] - starts) % n_folds
    ends = jnp.cumsum((sizes - turn + n_folds - 1) // n_folds, 0)
    place = jnp.sum(members * seen, 1) - 1
    return jnp.sum(place >= ends.at[:, labels].get(mode="clip"), 0, dtype=jnp.int32)


def usable(folds: Array, present: Array, n_folds: int) -> Array:
    """Whether every row has a fold in range, and there are at least two."""
    first = jnp.min(jnp.where(present, folds, n_folds))
    last = jnp.max(jnp.where(present, folds, -1))
    return (first >= 0) & (first < last) & (last < n_folds)
