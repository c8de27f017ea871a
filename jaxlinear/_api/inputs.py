"""From a user's X, y, weights and labels to `Rows`, and from a result back to the user."""

import dataclasses
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._math.rows import Rows
from . import arrays, frames, labels, options
from .arrays import Data
from .messages import listing, warn
from .result import is_concrete, named, names_of, on_host
from .status import FitWarning, Status, explain

T = TypeVar("T")

SAMPLED_VALUES = 2**16
# Rounding to float32 matters from this share of a column's spread, or from ten times that share
# once the condition number has multiplied it.
NOTICEABLE_ROUNDING = 2e-3


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows, and what the user's objects said beyond their numbers."""

    rows: Rows
    feature_names: tuple[str, ...] | None
    keys: np.ndarray | None  # what the labels stand for
    originals: tuple[Any, Any]  # X and y before they were cast

    @property
    def dtype(self) -> np.dtype:
        return self.rows.X.dtype

    @property
    def n_rows(self) -> int:
        return len(self.originals[0])

    def count(self, given: Any, name: str) -> int:
        """How many classes, groups or folds the labels name."""
        assert self.rows.labels is not None
        return labels.count(given, name, self.rows.labels, self.keys, self.rows.weights)

    def window(self, given: Any, padded: Rows | None = None) -> int:
        """The rows in a rolling window, where None stands for all so far."""
        m = self.n_rows if padded is None else len(padded.X)
        if m == 0:
            raise ValueError("X has no rows, so it has no windows; pass at least one")
        return m if given is None else min(options.integer(given, "window"), m)

    def alpha(self, given: Data) -> Array:
        return arrays.penalties(given, self.rows.target_shape, self.dtype)

    def penalty_weights(self, given: Data) -> Array | None:
        return (
            None
            if given is None
            else arrays.shaped(given, "penalty_weights", self.rows.X.shape[1:], self.dtype)
        )

    def deliver(
        self, result: T, *, window: int | None = None, amounts: Any = None, **names: Any
    ) -> T:
        """Name `result`, and outside any transformation warn of what is wrong with it."""
        named(result, feature_names=self.feature_names, **names)
        self.check_rounding(result, window)
        report(result, self)
        return result

    def _columns(self, chosen: Any) -> str:
        d = self.rows.X.shape[1]
        names = [f"column {name!r} of X" for name in self.feature_names or range(d)]
        return listing(
            list(dict.fromkeys(names[j] if j < d else "y" for j in np.flatnonzero(chosen)))
        )

    def gaps(self) -> str:
        """Advice that names any columns with missing values in rows that count."""
        if not is_concrete(self.rows):
            return ""
        X, y, weights, _ = jax.device_get(self.rows)
        present = np.ones(len(X), bool) if weights is None else weights != 0
        parts = [part.reshape(len(X), -1) for part in (X, y) if part is not None]
        missing = np.concatenate([np.isnan(part)[present].any(0) for part in parts])
        if not missing.any():
            return ""
        arguments = "X" if y is None else "X, y"
        return (
            f"\nValues are missing in {self._columns(missing)}; pass "
            f"weights=jl.complete_rows({arguments}) to leave those rows out."
        )

    def check_rounding(self, result: Any = None, window: int | None = None) -> None:
        """Warn if the cast to float32 has blurred a column enough to change the result."""
        parts = [part for part in self.originals if part is not None]
        if self.dtype != np.float32 or not any(map(_may_round, parts)):
            return
        share = np.concatenate([self._rounding(part, window) for part in parts])
        condition = getattr(result, "condition", None)
        if share.max() > 0 and condition is not None and is_concrete(condition):
            status, condition = jax.device_get((result.status, condition))
            typical = np.median(condition[status == 0]) if (status == 0).any() else 1
            share *= max(typical / 10, 1)
        if share.max() > NOTICEABLE_ROUNDING:
            columns = self._columns(share > NOTICEABLE_ROUNDING)
            warn(
                f"float32 cannot hold the digits that matter in {columns}; subtract an offset "
                "first, such as the first value, or call "
                "jax.config.update('jax_enable_x64', True)."
            )

    def _rounding(self, part: Any, window: int | None) -> np.ndarray:
        """Each column's rounding over its spread, among rows that are fitted together."""
        width = int(np.prod(part.shape[1:]))
        if not _may_round(part) or len(part) == 0:
            return np.zeros(width)
        ids, weights = (None if not is_concrete(a) else jax.device_get(a) for a in self.rows[:1:-1])
        places = np.arange(len(part)) if weights is None else np.flatnonzero(weights)
        if ids is not None and len(places):
            own = places[ids[places] == ids[places[len(places) // 2]]]
            places = own if len(own) > 3 else places
        places = places[-window:] if window else places
        most = min(max(SAMPLED_VALUES // width, 16), 512)
        sample = jax.device_get(part)[places[:: max(len(places) // most, 1)]].reshape(-1, width)
        with np.errstate(all="ignore"):
            sample = sample.astype(float)
            error = np.fmax.reduce(np.abs(sample - sample.astype(np.float32)), initial=0)
            spread = np.fmax.reduce(sample, initial=-np.inf) - np.fmin.reduce(
                sample, initial=np.inf
            )
            return np.where((spread > 0) & np.isfinite(error), 4 * error / spread, 0)


def _may_round(array: Any) -> bool:
    wide = array.dtype.itemsize >= (8 if array.dtype.kind == "f" else 4)
    return bool(wide) and is_concrete(array)


def report(result: Any, table: Table | None = None) -> None:
    """Outside any transformation, give one `FitWarning` for a status other than `OK`."""
    status = getattr(result, "status", None)
    if status is None or not is_concrete(status):
        return
    status = on_host(status)
    if run_in := names_of(result).get("run_in"):
        status = np.where(np.arange(len(status)) < run_in, 0, status)
    if status.any() and not arrays.is_traced(result):
        invalid = table is not None and (status & Status.INVALID_INPUT.value).any()
        advice = table.gaps() if table is not None and invalid else ""
        warn(explain(status, names_of(result).get("groups")) + advice, FitWarning)


def table(
    X: Data, y: Data = None, weights: Data = None, *, like: Any = None, **labelled: Data
) -> Table:
    """Checked arrays of one float type. `y` keeps its one or two axes.

    One more keyword may give the labels, under the name that the user knows them by. The columns
    are matched to those of the result `like`.
    """
    frames.check_order(X=X, y=y, weights=weights, **labelled)
    X = X if like is None else frames.matched(X, like.feature_names)
    names, X = frames.column_names(X), arrays.matrix(X)
    if y is not None:
        y = arrays.per_row(arrays.numeric(y, "y"), "y", len(X), most_axes=2)
    dtype = arrays.float_type(X, y)
    if weights is not None:
        weights = arrays.per_row(arrays.numeric(weights, "weights"), "weights", len(X))
        weights = weights if weights.dtype == bool else arrays.cast(weights, dtype)
    ids = keys = None
    for name, value in labelled.items():
        ids, keys = labels.encode(value, "y" if name == "classes" else name, len(X))
    rows = Rows(arrays.cast(X, dtype), None if y is None else arrays.cast(y, dtype), weights, ids)
    if len(X) == 0:  # the same as rows of weight zero, which need no special case later
        rows = rows._replace(weights=arrays.cast(np.zeros(0), bool))
        rows = jax.tree.map(
            lambda a: arrays.on_device(np.zeros((X.shape[1], *a.shape[1:]), a.dtype)), rows
        )
    return Table(rows, names, keys, (X, y))


def supervised(X: Data, y: Data, weights: Data = None, **more: Any) -> Table:
    if y is None:
        raise TypeError("y is None; pass numbers")
    return table(X, y, weights, **more)


def classified(X: Data, y: Data, weights: Data = None, **more: Any) -> Table:
    """The rows with the labels y. A key that only absent rows have is no class."""
    frames.check_order(X=X, y=y)
    found = table(
        X, None, weights, classes=np.asarray(y) if hasattr(type(y), "iloc") else y, **more
    )
    if found.keys is None or found.rows.labels is None:
        return found
    used = np.unique(labels.present_ids(found.rows.labels, found.rows.weights))
    keys = found.keys[used[used >= 0]]
    ids = (
        labels.recode(found.rows.labels, found.keys, keys, "y") if len(keys) else found.rows.labels
    )
    return dataclasses.replace(found, rows=found.rows._replace(labels=ids), keys=keys)


def new_rows(X: Data, n_features: int, like: Array, names: Any = None, name: str = "X") -> Array:
    """Rows, (..., n_features), for a fit whose arrays are `like` and whose columns have `names`."""
    array = arrays.numeric(frames.matched(X, names, name), name)
    if array.ndim == 0 or array.shape[-1] != n_features:
        raise ValueError(
            f"{name} has shape {array.shape} but the fit expects {n_features} columns; "
            f"pass shape (rows, {n_features})"
        )
    return arrays.cast(array, arrays.float_type(like))


def complete_rows(X: Data, y: Data = None) -> Any:
    """Which rows have no NaN, null or masked entry, (m,). As `weights=`, it leaves out the rest.

    y may be targets or labels. For data on the host the result is a NumPy array.

    >>> import jaxlinear as jl
    >>> jl.complete_rows([[1.0], [None], [3.0]], ["a", "b", None]).tolist()
    [True, False, False]
    """
    frames.check_order(X=X, y=y)
    parts = [arrays.matrix(X)]
    if y is not None and labels.is_text(y):
        parts.append(np.where(labels.encode(y, "y", len(parts[0]))[0] < 0, np.nan, 0))
    elif y is not None:
        parts.append(arrays.per_row(arrays.numeric(y, "y"), "y", len(parts[0]), most_axes=2))
    complete = [
        ~(jnp if isinstance(part, Array) else np).isnan(part).any(tuple(range(1, part.ndim)))
        for part in parts
    ]
    return complete[0] & complete[-1]
