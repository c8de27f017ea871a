"""Summaries that users hold: for streams, groups, windows and shards."""

import dataclasses
from collections.abc import Callable
from functools import partial
from types import EllipsisType
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ._api import arrays, digests, frames, inputs, matching, matrices, options
from ._api import weights as weighting
from ._api.alignment import aligned
from ._api.arrays import Data
from ._api.fitting import compiled_fit
from ._api.messages import warn
from ._api.padding import padded
from ._api.result import (
    OfColumns,
    is_concrete,
    key_names,
    named,
    named_like,
    names_of,
    on_host,
    pytree,
    show,
    static,
)
from ._api.windows import windows_of
from ._backend import fold, from_all_devices
from ._factor import summarise_groups, summarise_whole, summarise_windows
from ._linalg.elimination import is_semidefinite
from ._math.arithmetic import diagonal, nan_unless, promote, reciprocal
from ._math.compensated import DoubleWord
from ._math.rows import Rows
from ._stats import stored
from ._stats.decay import Timeline, sorted_rows
from ._stats.groups import into_chunks
from ._stats.stored import Stored, load, store
from ._stats.summary import Summary, of_covariance
from ._stats.windows import Window
from ._status import Status

T = TypeVar("T")

# How far below zero rounding may put an eigenvalue of a covariance.
INDEFINITE_ROUNDINGS = 32


# What each check of `_of_covariance` finds.
_DEFECTS = (
    "the covariance holds NaN or a value out of its type's range, or is not symmetric; mend the "
    "value, or pass (C + C.T) / 2",
    "the covariance is not positive semi-definite: it has a negative eigenvalue, as one from "
    "pairwise complete rows may; use complete rows, or clip its eigenvalues at zero",
    "count is under 2 or not finite, which leaves no variance; pass the number of rows",
    "the mean holds NaN or infinity; pass finite numbers",
)


class _Mergeable(OfColumns):
    # Plain arrays by name, so that what users store does not depend on private classes.
    _sums: Stored

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; () unless this came out of `vmap`, `scan`, groups or windows."""
        return tuple(self.count.shape)

    @property
    def count(self) -> Array:
        """The number of rows of non-zero weight, as a float."""
        return self._sums["size"][0]

    def merge(self, other: Self) -> Self:
        """The moments of both sets of rows. Batches merge member by member.

        Columns, groups and classes that have names are matched by them.
        """
        sums_of(other, type(self), "other")
        first, second = aligned(self, other)
        if first._layout() != second._layout():
            raise ValueError(
                f"cannot merge moments of different shapes, {first._layout()} and other with "
                f"{second._layout()}; build both from the same columns, classes or groups"
            )
        both = sorted(
            (sums_of(m, type(self)) for m in (first, second)),
            key=lambda s: -s["size"][0].dtype.itemsize,
        )
        merged = first._for_members(_merge)(*both)
        return first._holding(merged, **names_of(second) | names_of(first))

    def decay(self, factor: Any) -> Self:
        """With every weight so far multiplied by `factor`, so that a stream can forget.

        `count` stays as it is, unless the factor is 0. A traced one that is negative is invalid.
        """
        sums = sums_of(self, type(self))
        words = _factor_words(factor, sums["size"][0].dtype)
        return self._holding(self._for_members(_decayed, (0, None))(sums, words))

    def all_reduce(self, axis_name: Any) -> Self:
        """Inside `shard_map` or a named `vmap`: the moments of the rows along `axis_name`."""
        stack = from_all_devices(sums_of(self, type(self)), axis_name)
        return self._holding(fold(self._for_members(_merge), stack))

    @property
    def _digest(self) -> Array:
        return self._sums["digest"][0]

    def _stamp(self, names: dict[str, Any]) -> None:
        vars(self)["_sums"] = self._sums | {"digest": (digests.stamped(self._digest, names),)}

    def _with_columns(self, features: Any = None, targets: Any = None) -> Self:
        """Put the features and the targets into this order."""
        *_, c, d = self._sums["covariance"][0].shape
        features, targets = (
            np.asarray(range(count) if order is None else order, np.int32)
            for order, count in [(features, d), (targets, c - d)]
        )
        reordered = self._for_members(_with_columns, (0, None, None))
        return self._holding(reordered(sums_of(self, type(self)), features, targets))

    def _holding(self, sums: Stored, **names: Any) -> Self:
        new = dataclasses.replace(self, _sums=sums)  # type: ignore[type-var]
        return named(new, **names_of(self) | names)

    def _upgrade(self, state: dict[str, Any]) -> None:
        if len((old := self._sums).get("shares", ())) == 2:
            return
        state["_sums"] = stored.upgraded(old)
        self._stamp(names_of(self))
        if "unit" in old:
            return
        high, low = np.abs(jax.device_get(old["mean"]))
        if high.dtype == np.float32 and low.any() and (low <= 1e-13 * high).all():
            warn(
                "these moments were saved in float64, and JAX has rounded them to float32; call "
                "jax.config.update('jax_enable_x64', True) before loading them."
            )

    def _batch(self) -> str:
        return f"batch_shape={self.batch_shape}"

    def _layout(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        fields = f"{self._names_shown()}{self._layout()}, count={show(self.count)}"
        return f"{type(self).__name__}({fields})"


@pytree
class Moments(_Mergeable):
    """Count, means and centred cross products of X, and of y if it was given."""

    _sums: Stored
    _target_shape: tuple[int, ...] | None = static()

    @property
    def weight(self) -> Array:
        """The sum of the weights."""
        return _figure(self, "weight")

    @property
    def mean(self) -> Array:
        """The weighted mean of X, (d,)."""
        return _figure(self, "mean")

    @property
    def scatter(self) -> Array:
        """Σ w (x − mean)(x − mean)ᵀ, (d, d)."""
        return _figure(self, "scatter")

    @classmethod
    def from_covariance(
        cls, covariance: Data, count: Any, *, mean: Data = None, n_targets: int = 0
    ) -> "Moments":
        """The moments of `count` rows that are known only by their covariance.

        Fits from them are flagged once the digits of the matrix's own type no longer suffice. A
        matrix that is not symmetric and positive semi-definite gives invalid moments, and so does a
        count under 2.

        Args:
            covariance: (c, c), with count − 1 degrees of freedom, as `np.cov` has it.
            mean: (c,); zero by default.
            n_targets: how many of the last columns are targets. One counts as a y of shape (m,).

        >>> import jaxlinear as jl
        >>> m = jl.Moments.from_covariance([[1, 2], [2, 5]], 10, mean=[1, 3], n_targets=1)
        >>> jl.LinearFit.from_moments(m).theta.round(4).tolist()
        [1.0, 2.0]
        """
        names, array = frames.column_names(covariance), matrices.square(covariance, "covariance")
        c, dtype = len(array), arrays.float_type(array)
        t = options.integer(n_targets, "n_targets", 0, c - 1, ", which leaves a feature")
        mean = np.zeros(c, dtype) if mean is None else matching.entries(mean, names, "mean")
        arrays.shaped(mean := arrays.numeric(mean, "mean"), "mean", (c,), dtype)
        given = matrices.symmetric(array, dtype), arrays.words(mean, dtype)
        sums, sound = _of_covariance(given, arrays.shaped(count, "count", (), dtype), n_targets=t)
        found = cls(sums, None if t == 0 else () if t == 1 else (t,))
        if is_concrete(sound) and not on_host(sound).all():
            named(found, advice={Status.INVALID_INPUT: _DEFECTS[np.argmin(on_host(sound))]})
        names = names or ()
        targets = names[c - t :] if t > 1 else None
        return named(found, feature_names=names[: c - t] or None, target_names=targets or None)

    def _layout(self) -> str:
        return f"features={n_features(self)}, target_shape={self._target_shape}, {self._batch()}"


@pytree
class ClassMoments(_Mergeable):
    """Count, class means and the pooled cross products about them."""

    _sums: Stored

    @property
    def classes(self) -> np.ndarray:
        """The label of each class: sorted keys, or else 0, 1, 2, ..."""
        return self._classes(self._sums["weight"][0].shape[-1])

    @property
    def weights(self) -> Array:
        """The sum of the weights in each class, (classes,)."""
        return _figure(self, "weights")

    @property
    def means(self) -> Array:
        """(classes, d); zero for a class with no rows."""
        return _figure(self, "means")

    @property
    def within_scatter(self) -> Array:
        """S_W = Σₖ Σ w (x − mₖ)(x − mₖ)ᵀ, (d, d)."""
        return _figure(self, "scatter")

    @property
    def between_scatter(self) -> Array:
        """S_B = Σₖ Nₖ (mₖ − m)(mₖ − m)ᵀ, (d, d)."""
        return _figure(self, "between")

    def _layout(self) -> str:
        count = self._sums["weight"][0].shape[-1]
        return f"features={n_features(self)}, classes={count}, {self._batch()}"


def n_features(m: _Mergeable) -> int:
    return m._sums["covariance"][0].shape[-1]


def sums_of(m: Any, kind: type, name: str = "m") -> Stored:
    if not isinstance(m, kind):
        maker = "moments" if kind is Moments else "class_moments"
        raise TypeError(f"{name} is a {type(m).__name__}; pass the result of jl.{maker}")
    return stored.as_jax_takes_it(m._sums)  # type: ignore[attr-defined]


def fit_from(m: _Mergeable, model: Callable[..., T], *options: Any, **static: Any) -> T:
    """`model(sums, *options, **static)` for each member, with the names of `m`."""
    fit = m._for_members(lambda sums: model(sums, *options, **static))(sums_of(m, type(m)))
    return named_like(fit, m)


def _between(summary: Summary) -> Array:
    _, offsets = summary.class_offsets(summary.weights * reciprocal(summary.total))
    return (summary.weights[:, None] * offsets).T @ offsets


_FIGURES: dict[str, Callable[[Summary], Array]] = {
    "weight": lambda summary: summary.total,
    "weights": lambda summary: summary.weights,
    "mean": lambda summary: summary.mean * (summary.total > 0),
    "means": lambda summary: summary.means * (summary.weights[:, None] > 0),
    "scatter": lambda summary: summary.xx * summary.total,
    "between": _between,
}


def _figure(m: _Mergeable, name: str) -> Array:
    return m._for_members(partial(_shown, name=name))(sums_of(m, type(m)))


@compiled_fit("name")
def _shown(sums: Stored, *, name: str) -> Array:
    summary = load(sums)
    return nan_unless(summary.finite, _FIGURES[name](summary))


def _factor_words(factor: Any, dtype: Any) -> tuple[Any, Any]:
    """The factor as two words, since float32 would round 0.999999 to quite another half-life."""
    high = arrays.shaped(factor, "factor", (), dtype)
    if arrays.is_traced(factor):
        return high, np.zeros((), dtype)
    exact = np.asarray(jax.device_get(arrays.numeric(factor, "factor")), float)
    if not 0 <= exact < np.inf:
        raise ValueError(f"factor is {exact:g}; pass a number of at least 0, such as 0.99")
    return high, (exact - exact.astype(dtype)).astype(dtype)


@compiled_fit()
def _decayed(sums: Stored, factor: tuple[Array, Array]) -> Stored:
    return stored.decayed(sums, factor[0] + factor[1])


@compiled_fit()
def _with_columns(sums: Stored, features: Array, targets: Array) -> Stored:
    return stored.with_columns(sums, features, targets)


def _merge(first: Stored, second: Stored) -> Stored:
    return _merge_pair((first, second))


@compiled_fit()
def _merge_pair(pair: tuple[Stored, Stored]) -> Stored:
    return stored.merged(*pair)


@compiled_fit("n_targets")
def _of_covariance(
    given: tuple[matrices.Symmetric, Any], count: Array, *, n_targets: int
) -> tuple[Stored, Array]:
    """The stored moments, and whether the input passes each check of `_DEFECTS`."""
    (matrix, symmetric), (high, low) = given[0].read(), promote(given[1])
    eps, d, dtype = promote(given[0].epsilon), len(matrix) - n_targets, given[0].high.dtype
    definite = is_semidefinite(matrix, INDEFINITE_ROUNDINGS * eps * len(matrix) ** 0.5)
    counted, finite = (count >= 2) & lax.is_finite(count), jnp.all(lax.is_finite(high))
    valid = jnp.all(sound := jnp.stack([symmetric, definite, counted, finite]))
    count = jnp.where(valid, count, 1)
    matrix, mean = matrix * ((count - 1) / count), DoubleWord(high[None], sum(low, 0 * high)[None])
    variances = diagonal(matrix)
    summary = of_covariance(
        matrix[:d, :d], eps / 2 * variances[:d], jnp.finfo(dtype).eps
    ).replace(
        count=count,
        weights=count[None],
        squared_shares=1 / count,
        x_centre=DoubleWord(*(word[:, :d] for word in mean)),
        finite=valid,
        mean_epsilon=jnp.zeros(2),  # the matrix says what varies, however large the mean is
        y_centre=DoubleWord(*(word[:, d:] for word in mean)),
        xy=matrix[:d, d:],
        yy=variances[d:],
        y_finite=jnp.full(n_targets, valid),
    )
    return store(summary, dtype), sound


@compiled_fit("n_classes")
def _of_rows(rows: Rows, *, n_classes: int) -> Stored:
    return store(summarise_whole(rows, n_classes, "sums"), rows.X.dtype)


@compiled_fit("n_groups")
def _of_groups(rows: Rows, *, n_groups: int) -> Stored:
    summaries = summarise_groups(into_chunks(rows, n_groups), "sums")
    return jax.vmap(partial(store, dtype=rows.X.dtype))(summaries)


@compiled_fit("window")
def _of_windows(
    rows: Rows, timeline: Timeline, _: None, *, window: Window
) -> tuple[Stored, Array | None]:
    table = sorted_rows(rows, timeline)
    found = summarise_windows(
        lambda summary, _: store(summary, rows.X.dtype), table, window, None, route="sums"
    )
    return found, table.as_given(table.index_in_group)


def moments(
    X: Data,
    y: Data = None,
    *,
    weights: Data = None,
    groups: Data = None,
    n_groups: int | str | None = None,
    window: int | EllipsisType | None = ...,
    halflife: Any = None,
) -> Moments:
    """Summarise rows for `LinearFit.from_moments` and `PCAFit.from_moments`.

    Args:
        X: (m, d); m may be 0.
        y: (m,) or (m, targets).
        weights: (m,). They must be on the same scale in all chunks that are merged.
        groups: (m,) keys, or ids from 0, in any order; the result is then a batch of groups.
        n_groups: inferred if `groups` is concrete. Give it for ids in chunks that will be merged,
            or "distinct" to take any numbers as keys.
        window: if given, the result is a batch of m, each of that many rows up to its own. None
            is all rows so far. With `groups`, windows restart within each, as in `rolling_ols`.
        halflife: it too gives a batch of m, whose weights halve with every so many rows of age.

    >>> import jaxlinear as jl
    >>> m = jl.moments([[0], [1]], [1, 3]).merge(jl.moments([[2]], [5]))
    >>> jl.LinearFit.from_moments(m).theta.round(4).tolist()
    [1.0, 2.0]
    """
    if groups is None and n_groups is not None:
        raise ValueError("n_groups is given but groups is not; pass the group of each row")
    table = dataclasses.replace(inputs.table(X, y, weights), is_chunk=True)
    names: dict[str, Any] = {}
    if window is not ... or halflife is not None:
        if n_groups is not None:
            raise ValueError(
                "n_groups is given, but windows make one member for each row; leave it out"
            )
        windows = windows_of(table, window, halflife, groups)
        sums = windows.run(_of_windows, None)
        count = sums["size"][0]
        names["run_in"] = windows.run_in(
            is_concrete(count) and on_host(count) > table.rows.X.shape[1]
        )
    elif groups is not None:
        n_groups, names = table.by_group(groups, n_groups)
        names = names or {"by_id": "groups"}
        sums = _of_groups(padded(table.rows), n_groups=n_groups)
    else:
        sums = _of_rows(padded(table.rows), n_classes=1)
    found = Moments(sums, None if y is None else table.rows.target_shape)
    _check_range(table, bool(found.batch_shape))
    return table.deliver(found, **names)


def class_moments(
    X: Data, y: Data, n_classes: int | str | None = None, *, weights: Data = None
) -> ClassMoments:
    """Summarise rows, (m, d), with labels y, for `LDAFit.from_moments`.

    Give `n_classes` for integer labels in chunks that will be merged. Text labels need none, and
    nor do "distinct" numbers.

    >>> import jaxlinear as jl
    >>> jl.class_moments([[0], [2], [4], [6]], [0, 0, 1, 1], 2).between_scatter.tolist()
    [[16.0]]
    """
    table, classes, n_classes = inputs.classified(X, y, weights, n_classes, is_chunk=True)
    sums = _of_rows(padded(table.rows), n_classes=n_classes)
    _check_range(table, True)
    return table.deliver(
        ClassMoments(sums), **key_names(classes, "classes") or {"by_id": "classes"}
    )


def _check_range(table: inputs.Table, in_parts: bool) -> None:
    """Raise if the weights are beyond the range that moments can store.

    If the moments are `in_parts`, such as groups, the lightest rows may make up a whole part.
    """
    if table.rows.exponents is not None and is_concrete(table.rows):
        rows = jax.device_get(table.rows)
        exponents = rows.exponents[rows.weights != 0]
        if np.abs(exponents if in_parts else exponents.max()).max() > weighting.SPARE_EXPONENT:
            raise ValueError(weighting.out_of_range("the sums of these weights"))
