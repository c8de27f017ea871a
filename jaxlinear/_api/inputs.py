"""From a user's X, y, weights and labels to `Rows`, and from a result back to the user."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._math.rows import Rows
from .._status import FitWarning, Status, flag
from . import advice, arrays, digests, frames, keys, labels, matching
from . import weights as weighting
from .arrays import Data
from .keys import Keys
from .matching import Names
from .messages import listing, warn
from .result import is_concrete, key_names, keys_of, named, names_of, on_host, with_status_bits

T = TypeVar("T")


class KeyColumn(NamedTuple):
    ids: Any
    coded: bool  # whether they stand for keys
    count: int | None  # type: ignore[assignment]


@dataclasses.dataclass
class Table:
    """The rows, and what the user's objects said beyond their numbers."""

    rows: Rows
    feature_names: Names | None
    target_names: Names | None
    given: Data  # X as it came
    n_rows: int
    too_small: Any  # see `arrays.underflows`
    keyed_by: dict[str, KeyColumn] = dataclasses.field(default_factory=dict)  # for messages
    is_chunk: bool = False  # whether more rows may be merged with these later

    @property
    def dtype(self) -> np.dtype:
        return self.rows.X.dtype

    def label(self, ids: Any) -> None:
        """Give the rows these labels."""
        ids = ids if self.n_rows else np.zeros(len(self.rows.X), np.int32)
        self.rows = self.rows._replace(labels=ids)

    def encode(self, value: Data, name: str, given: Any, count_name: str) -> tuple[Keys, int]:
        """Read a column of labels, and count the classes, groups or folds in it."""
        frames.check_order(X=self.given, **{name: value})
        distinct = labels.wants_distinct(given, count_name)
        found = labels.encode(value, name, self.n_rows, distinct)
        if distinct or name != "groups":
            found = labels.without_absent(found, self.rows.weights)
        count = labels.count(given, count_name, found, self.rows.weights, self.is_chunk)
        self.keyed_by[name] = KeyColumn(found.codes, found.table is not None, count)
        return found, count

    def by_group(self, groups: Data, n_groups: Any) -> tuple[int, dict[str, Any]]:
        """Label the rows. It returns the number of groups, and the names for the batch."""
        found, count = self.encode(groups, "groups", n_groups, "n_groups")
        self.label(found.codes)
        return count, key_names(found, "groups")

    def look_up(self, value: Data, name: str, fit: Any, kind: str) -> None:
        """Label each row with its position among the "classes" or "groups" of `fit`."""
        frames.check_order(X=self.given, **{name: value})
        ids = places_in(fit, kind, value, name, self.n_rows)
        self.keyed_by[name] = KeyColumn(ids, True, None)
        self.label(ids)

    def distinguishing(self, value: Data, name: str) -> tuple[Array, Array]:
        frames.check_order(X=self.given, **{name: value})
        ids, known = labels.distinguishing(value, name, self.n_rows)
        if name in self.keyed_by and is_concrete((ids, self.keyed_by[name].ids)):  # a second column
            self.keyed_by[name] = KeyColumn(np.minimum(ids, self.keyed_by[name].ids), True, None)
        else:
            self.keyed_by[name] = KeyColumn(ids, True, None)
        return ids, known

    def alpha(self, given: Data) -> Array:
        given = self.penalty(matching.entries(given, self.target_names, "alpha"))
        return arrays.penalties(given, self.rows.target_shape, self.dtype)

    def penalty(self, given: Data) -> Data:
        """Return the penalty, or raise if it and the weights are too tiny for float32."""
        if self.rows.exponents is not None and not arrays.is_traced(given):
            sizes = np.abs(arrays.numeric(given, "alpha"))
            if np.any((sizes > 0) & (sizes < np.finfo(self.dtype).tiny)):
                raise ValueError(weighting.out_of_range("a penalty on the scale of these weights"))
        return given

    def penalty_weights(self, given: Data) -> Array | None:
        if given is None:
            return None
        given = matching.entries(given, self.feature_names, "penalty_weights")
        return arrays.shaped(given, "penalty_weights", self.rows.X.shape[1:], self.dtype)

    def deliver(
        self,
        result: T,
        *,
        amounts: Mapping[str, Any] | None = None,
        **names: Any,
    ) -> T:
        """Name `result`, and outside any transformation warn of what is wrong with it.

        A warning names any of `amounts` that is out of range.
        """
        named(
            result,
            **{"feature_names": self.feature_names, "target_names": self.target_names} | names,
        )
        if self.rows.exponents is not None and is_concrete(result):
            weighting.check_device(result)
        return report(result, self, amounts)

    def columns(self, chosen: Any) -> str:
        """Name the `chosen` columns for a message. The mask covers those of X and then y."""
        d = self.rows.X.shape[1]
        names = [f"column {name!r} of X" for name in self.feature_names or range(d)]
        return listing(
            list(dict.fromkeys(names[j] if j < d else "y" for j in np.flatnonzero(chosen)))
        )


def report(
    result: Any, table: Table | None = None, amounts: Mapping[str, Any] | None = None
) -> Any:
    """`result`. Outside any transformation, a status other than `OK` gives one `FitWarning`."""
    hint = ""
    if table is not None and table.too_small is not None:
        result, hint = _with_lost_columns(result, table)
    status = getattr(result, "status", None)
    if status is None or not is_concrete(status) or not (status := on_host(status)).any():
        return result
    if (run_in := names_of(result).get("run_in")) is not None:
        status = np.where(run_in if np.ndim(run_in) else np.arange(len(status)) < run_in, 0, status)
    if status.any() and not arrays.is_traced(result):
        in_the_input = (status & (Status.INVALID_INPUT | Status.EMPTY_CLASS).value).any()
        causes = advice.causes(table, amounts or {}) if table and in_the_input else ""
        warn(result._explain(status) + causes + hint, FitWarning)
    return result


def _with_lost_columns(result: Any, table: Table) -> tuple[Any, str]:
    """Flag the result, since the fit saw zeros in place of the columns that are `too_small`."""
    problem = ""
    if is_concrete(table.too_small):
        problem = (
            f"Values in {table.columns(table.too_small)} are too small for {table.dtype}; bring "
            "them nearer to 1, or call jax.config.update('jax_enable_x64', True)."
        )
        if not hasattr(result, "status"):
            raise ValueError(problem)
    lost = flag(jnp.any(table.too_small), Status.ILL_CONDITIONED)
    return with_status_bits(result, lost), f"\n{problem}"


def table(X: Data, y: Data = None, weights: Data = None, *, like: Any = None) -> Table:
    """Check X, y and the weights, and cast them to one float type. `y` keeps its one or two axes.

    The columns are matched to those of the result `like`.
    """
    frames.check_order(X=X, y=y, weights=weights)
    given, exponents, matches = X, None, [matching.Match(), matching.Match()]
    if like is not None:
        X, matches[0] = matching.to_fit(X, like)
        y, matches[1] = matching.to_fit(y, like, "target_names", "y")
    names, target_names, X = frames.column_names(X), frames.column_names(y, "y"), arrays.matrix(X)
    if y is not None:
        y = arrays.per_row(arrays.numeric(y, "y"), "y", len(X), most_axes=2)
    dtype = arrays.float_type(X, y)
    if weights is not None:
        weights = arrays.per_row(arrays.numeric(weights, "weights"), "weights", len(X))
        weights, exponents = weighting.narrowed(weights, dtype)
    too_small = arrays.underflows(X, y, dtype)
    high, X_low = matches[0].applied(*arrays.words(X, dtype))
    y, y_low = (None, ()) if y is None else matches[1].applied(*arrays.words(y, dtype))
    rows = Rows(high, y, weights, None, exponents, X_low, y_low)
    if len(X) == 0:  # the same as rows of weight zero, which need no special case later
        rows = rows._replace(weights=arrays.cast(np.zeros(0), bool), exponents=None)
        rows = jax.tree.map(
            lambda a: arrays.on_device(np.zeros((X.shape[1], *a.shape[1:]), a.dtype)), rows
        )
    return Table(rows, names, target_names, given, len(X), too_small)


def supervised(X: Data, y: Data, weights: Data = None, *, like: Any = None) -> Table:
    if y is None:
        raise TypeError("y is None; pass numbers")
    return table(X, y, weights, like=like)


def classified(
    X: Data, y: Data, weights: Data, n_classes: Any, is_chunk: bool = False
) -> tuple[Table, Keys, int]:
    """The rows with the labels y, the classes, and their number."""
    found = dataclasses.replace(table(X, None, weights), is_chunk=is_chunk)
    if getattr(y, "ndim", 1) == 2 and y.shape[1] > 1 and not frames.is_frame(y):
        raise ValueError(f"y has shape {y.shape}; pass one label for each row, such as y.argmax(1)")
    classes, count = found.encode(y, "y", n_classes, "n_classes")
    found.label(classes.codes)
    return found, classes, count


def new_rows(X: Data, fit: Any, n_features: int, like: Array, name: str = "X") -> Rows:
    """New rows X, (..., n_features), with their columns matched to the features of `fit`.

    They get the float type of `like`, which is one of the fit's arrays.
    """
    X, match = matching.to_fit(X, fit, name=name)
    rows = unnamed_rows(X, n_features, like, name)
    high, low = match.applied(rows.X, rows.X_low)
    return Rows(high, X_low=low)


def unnamed_rows(X: Data, n_features: int, like: Array, name: str) -> Rows:
    """`new_rows` without the matching: the columns are taken in the order in which they come."""
    array = arrays.numeric(X, name)
    if array.ndim == 0 or array.shape[-1] != n_features:
        raise ValueError(
            f"{name} has shape {array.shape} but the fit expects {n_features} columns; "
            f"pass shape (rows, {n_features})"
        )
    high, low = arrays.words(array, arrays.float_type(like))
    return Rows(high, X_low=low)


def places_in(fit: Any, kind: str, value: Data, name: str, n_rows: int) -> Array:
    """The position of each label among the "classes" or "groups" of `fit`.

    If the fit has lost the labels that would tell, this raises, or under tracing marks all as
    missing.
    """
    ids = labels.look_up(value, name, n_rows, keys_of(fit, kind))
    usable = digests.require(
        fit._lost(kind) >= 0,
        f"the fit has {digests.LOST}, and with them the numbers that are its {kind}; use the fit "
        "as it was made, or number the keys from 0 with np.unique(keys, return_inverse=True)[1] "
        "before fitting",
    )
    return ids if usable is None else jnp.where(usable, ids, keys.MISSING)


def complete_rows(X: Data, y: Data = None) -> Any:
    """Which rows have no NaN, null or masked entry, (m,). As `weights=`, it leaves out the rest.

    y may be targets, or keys of any kind. For data on the host the result is a NumPy array.

    >>> import jaxlinear as jl
    >>> jl.complete_rows([[1.0], [None], [3.0]], ["a", "b", None]).tolist()
    [True, False, False]
    """
    frames.check_order(X=X, y=y)
    parts, y = [arrays.matrix(X)], arrays.unwrapped(y)
    if (
        arrays.is_traced(y)
        or isinstance(y, Array)
        or (isinstance(y, np.ndarray) and y.dtype.kind in "fiub")
    ):
        parts.append(arrays.per_row(arrays.numeric(y, "y"), "y", len(parts[0]), most_axes=2))
    elif y is not None:
        missing = arrays.per_row(keys.missing_rows(y, "y", len(parts[0])), "y", len(parts[0]))
        parts.append(np.where(missing, np.nan, 0))
    complete = [
        ~(jnp if isinstance(part, Array) else np).isnan(part).any(tuple(range(1, part.ndim)))
        for part in parts
    ]
    return complete[0] & complete[-1]
