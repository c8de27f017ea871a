"""Folds, as scikit-learn makes them without shuffling, and their summaries.

Absent rows do not count.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._api import arrays, labels, options
from .._api.arrays import Data, is_concrete
from .._api.inputs import Table
from .._api.padding import lengthened
from .._backend import platform
from .._factor import summarise
from .._linalg.spectral import eigh
from .._math.arithmetic import epsilon, is_working_type, promote, safe_sqrt
from .._math.rows import Rows
from .._stats.products import gram
from .._stats.summary import Summary
from .._stats.sums import TALL_BLOCK, sums_of
from .._stats.tangents import differentiable

T = TypeVar("T")


class Folds(NamedTuple):
    """The static options of a cross-validation."""

    count: int  # type: ignore[assignment]
    longest: int  # none has more rows

    def gathered(self, rows: Rows, own: Array) -> Rows:
        """A copy of one fold's `own` rows, without the absent ones."""
        own &= rows.present
        if self.longest >= len(own):
            return rows.only(own)
        places, count = _places(own, self.longest)
        return rows.at(places).only(lax.iota(jnp.int32, self.longest) < count)


def _places(own: Array, length: int) -> tuple[Array, Array]:
    """The positions of the `own` rows, in an array of this length, and how many there are."""
    counts, index = jnp.cumsum(own, dtype=jnp.int32), lax.iota(jnp.int32, len(own))
    goals = jnp.where(own, counts - 1, length)
    return jnp.zeros(length, jnp.int32).at[goals].set(index, mode="drop"), counts[-1]


def unused_count(n_folds: Any) -> ValueError:
    return ValueError(
        f"n_folds is {n_folds}, but it only counts the ids in an array of folds; for that many "
        f"folds pass folds={n_folds} instead"
    )


def folds_of(given: Data, n_folds: Any, table: Table, rows: Rows) -> tuple[Folds, Array | None]:
    """Read the `folds` argument. Unless it is a count, each of the padded `rows` gets its fold."""
    m = len(rows.X)
    if not hasattr(given, "__len__") or getattr(given, "ndim", 1) == 0 or isinstance(given, str):
        count = options.integer(given, "folds", 2, len(table.rows.X), ", the number of rows")
        if n_folds is not None and options.integer(n_folds, "n_folds") != count:
            raise unused_count(n_folds)
        return Folds(count, -(-m // count)), None
    if n_folds is None and not arrays.is_traced(given):  # empty folds would only cost time
        ids = labels.encode(given, "folds", table.n_rows).codes
        n_folds = (
            labels.DISTINCT if labels.present_ids(ids, rows.weights).min(initial=0) >= 0 else None
        )
    (ids, *_), count = table.encode(given, "folds", n_folds, "n_folds")
    longest = m
    if is_concrete(ids):  # rounded up, so that other splits share the program
        sizes = np.unique(labels.present_ids(ids, rows.weights), return_counts=True)[1]
        even = -(-m // count)
        longest = min(even << (int(sizes.max(initial=1) - 1) // even).bit_length(), m)
    return Folds(count, longest), lengthened(ids, m)


def consecutive(present: Array, n_folds: int) -> Array:
    """Runs of rows, like `KFold`: the first folds take the spare ones."""
    # Without weights the folds are constants, which XLA would work out slowly as it compiles.
    place = jnp.cumsum(lax.optimization_barrier(present), dtype=jnp.int32) - 1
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


class FoldSums(NamedTuple):
    """Each row is summed once, in its fold, and the rest is merges. Nothing has a derivative."""

    rows: Rows
    ids: Array
    folds: Folds
    n_classes: int
    fast: bool
    own: Summary | None  # a batch; None if it would dwarf the rows
    later: Summary | None  # for each fold, that of all the folds after it
    whole: Summary | None

    def map(self, function: Callable[[Array, Summary, Summary], T]) -> T:
        """`function(fold, train, test)` for each fold."""
        folds = jnp.arange(self.folds.count)
        if self.whole is None:
            return lax.map(
                lambda k: function(k, self._of(self.ids != k), self._of(self.ids == k)), folds
            )

        def step(earlier: Summary, fold: tuple[Any, ...]) -> tuple[Summary, T]:
            index, own, later = fold
            return earlier.merge(own), function(index, earlier.merge(later), own)

        return lax.scan(step, self.whole.emptied(), (folds, self.own, self.later))[1]

    def summary_of(self, rows: Rows) -> Summary:
        """`summarise` of all the rows, with its derivative."""
        may_need_qr = is_working_type(rows.X) and not self.fast
        if self.whole is None or may_need_qr:
            return summarise(rows, self.n_classes, "fast" if self.fast else "auto")
        return differentiable(self.whole, rows)

    def _of(self, own: Array) -> Summary:
        """Gathered a block at a time, so that the work follows their number."""
        rows, row_bytes = self.rows, 8 * (self.rows.X.shape[1] + self.rows.targets.shape[1])
        most = max(platform().block_bytes // row_bytes, TALL_BLOCK)
        size = -(-self.folds.longest // -(-self.folds.longest // most))
        places, count = _places(own & rows.present, len(own) + size)

        def of_block(index: Any) -> Summary:
            block = rows.at(lax.dynamic_slice_in_dim(places, index * size, size))
            block = block.only(jnp.arange(size) < count - index * size)
            return sums_of(block, self.n_classes, fast=self.fast)

        empty = jax.eval_shape(of_block, 0).emptied()
        return lax.fori_loop(0, -(-count // size), lambda i, s: s.merge(of_block(i)), empty)


def fold_sums(
    rows: Rows, ids: Array, folds: Folds, n_classes: int = 1, fast: bool = False
) -> FoldSums:
    found = FoldSums(lax.stop_gradient(rows), ids, folds, n_classes, fast, None, None, None)
    m, d = rows.X.shape
    if folds.count * d > max(2 * m, 16 * d):
        return found
    own = lax.map(lambda fold: found._of(ids == fold), jnp.arange(folds.count))
    empty = jax.tree.map(lambda leaf: leaf[0], own).emptied()
    whole, later = lax.scan(lambda later, one: (later.merge(one), later), empty, own, reverse=True)
    return found._replace(own=own, later=later, whole=whole)


def in_their_span(
    rows: Rows, summary: Summary, inverse_scale: Array | float = 1.0
) -> tuple[Rows, Array]:
    """Wide rows less the summary's first mean, rescaled, in as many coordinates as there are rows.

    With them comes the error of their products, which are the same as before.
    """
    rows, summary = lax.stop_gradient((rows, summary))
    X = rows._replace(labels=None).centred_X([c[:1] for c in summary.x_centre], summary.valid)
    values, vectors = eigh(gram(X * inverse_scale))
    reduced = rows.with_X(vectors.T * safe_sqrt(values))._replace(y=promote(rows.y))
    return reduced, 2 * epsilon(values) * values[0] / jnp.maximum(summary.count, 1)
