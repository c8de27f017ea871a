"""Whatever has names is matched by them: a frame's columns, and the entries of a series or dict."""

import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._math.arithmetic import nan_unless
from . import digests, frames
from .arrays import is_concrete, is_vector
from .messages import listing

Names = tuple[str, ...]


def columns(table: Any, wanted: Names | None, name: str = "X") -> Any:
    """The columns of `table` that are named `wanted`, in that order, if both have names."""
    names = None if wanted is None else frames.column_names(table, name)
    if wanted is None or names is None or (order := places_of(wanted, names, name)) is None:
        return table
    if isinstance(table, Mapping):
        items = list(table.items())
        return dict(items[place] for place in order)
    found = frames.opened(table, name)[0][:, order].to_native()
    return found.set_axis(list(wanted), axis=1) if hasattr(found, "set_axis") else found


def entries(value: Any, wanted: Any, name: str, spell: Callable[[Any], Any] = str) -> Any:
    """The entries of a dict or pandas series in the order of `wanted`.

    Two names match if `spell` gives the same value for both.
    """
    if (labels := labels_of(value)) is None:
        return value
    is_dict = isinstance(value, Mapping)
    if wanted is None:
        if is_dict:
            raise TypeError(f"{name} is a dict, but there are no names to match; pass a list")
        return value
    spelt = tuple(map(spell, wanted)), tuple(map(spell, labels))
    if not is_dict and _is_numbered(labels) and set(spelt[0]) != set(spelt[1]):
        return value
    items = list(value.values()) if is_dict else frames.indexed(value).tolist()
    order = places_of(*spelt, name, "entries", wanted)
    return items if order is None else [items[place] for place in order]


def labels_of(value: Any) -> list[Any] | None:
    """The keys of a dict, or the index of a pandas series of single values; otherwise None."""
    if isinstance(value, Mapping):
        return list(value)
    series = frames.indexed(value)
    if getattr(series, "ndim", 0) != 1 or (series.dtype == object and series.map(is_vector).any()):
        return None
    return list(series.index)


def _is_numbered(labels: list[Any]) -> bool:
    """Whether the labels are 0, 1, 2, ..., which pandas gives to entries that have no names."""
    return labels == list(range(len(labels)))


class Match(NamedTuple):
    """What only a traced digest can tell of a table's columns."""

    usable: Any = None
    order: Any = None

    def applied(self, high: Any, low: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
        """Reorder the words of the table, and make them NaN if its names did not match."""
        if self.order is not None and high.shape[-1] == len(self.order):
            high, low = jax.tree.map(lambda word: jnp.take(word, self.order, -1), (high, low))
        return high if self.usable is None else nan_unless(self.usable, high), low


def to_fit(table: Any, fit: Any, kind: str = "feature_names", name: str = "X") -> tuple[Any, Match]:
    """Columns, or one row, in the order of `fit`."""
    wanted, names = vars(fit).get("_named", {}).get(kind), frames.column_names(table, name)
    labels = labels_of(table) if names is None and kind == "feature_names" else None
    arranged = entries if labels else columns
    if wanted is not None:
        return arranged(table, wanted, name), Match()
    if labels and not _is_numbered(labels):
        names = tuple(map(str, labels))
    if names is None:
        return table, Match()
    # A dict that was an argument of `jit` or `vmap` reached the fit with its keys sorted.
    keys = list(table) if isinstance(table, Mapping) else names
    order = sorted(
        range(len(names)), key=(keys if len(set(map(type, keys))) == 1 else names).__getitem__
    )
    lost, in_order = fit._lost(kind), tuple(names[place] for place in order)
    was_sorted = lost == digests.digest(in_order)
    usable = digests.require(
        (lost == digests.digest(names))
        | was_sorted
        | ((lost == 0) & (not isinstance(table, Mapping))),
        f"the names of {name}, {listing(list(map(repr, names)))}, cannot be matched to those of "
        f"the fit, which has none or has {digests.LOST}; pass exactly the fitted columns in their "
        "order, or an array. Note that JAX sorts the keys of a dict that it transforms",
    )
    if usable is None:
        return arranged(table, in_order, name) if np.all(was_sorted) else table, Match()
    return table, Match(
        usable, jnp.where(jnp.all(was_sorted), np.array(order), np.arange(len(order)))
    )


def may_name_features(table: Any, fit: Any) -> bool:
    """Whether any name in a frame or in one row could be that of a feature of `fit`."""
    names = frames.column_names(table) or tuple(map(str, labels_of(table) or ()))
    if fit.feature_names is not None:
        return not set(names).isdisjoint(fit.feature_names)
    lost = fit._lost("feature_names")
    return _numbers_in(names) is None and not (is_concrete(lost) and lost == 0)


def by_number(table: Any, name: str) -> Any:
    """Columns, or one row, in the order of their numbers if their names are such as "pca0"."""
    names = frames.column_names(table, name)
    arranged: Any = entries if names is None else columns
    names = names or tuple(map(str, labels_of(table) or ()))
    if (numbers := _numbers_in(names)) is None:
        return table
    return arranged(table, tuple(names[place] for place in np.argsort(numbers)), name)


def _numbers_in(names: Names) -> list[int] | None:
    """The numbers at the end of names such as pca0 and pca1, or None for other names."""
    stems = {label.rstrip(string.digits) for label in names}
    if len(stems) != 1 or not stems.isdisjoint(names):
        return None
    return [int(label[len(*stems) :]) for label in names]


def places_of(
    wanted: tuple[Any, ...],
    names: tuple[Any, ...],
    name: str,
    noun: str = "columns",
    shown: Sequence[Any] | None = None,
) -> list[int] | None:
    """Where each of `wanted` is among `names`, or None if they are the same."""
    if names == wanted:
        return None
    place = {label: index for index, label in enumerate(names)}
    pairs = zip(wanted, wanted if shown is None else shown, strict=True)
    missing = listing([repr(str(text)) for label, text in pairs if label not in place])
    if not missing and len(set(wanted)) == len(wanted) == sum(map(set(wanted).__contains__, names)):
        return [place[label] for label in wanted]
    others = listing([repr(str(label)) for label in names if label not in set(wanted)])
    problem = f"lacks the {noun} {missing}" if missing else f"has {noun} whose names repeat"
    problem += f", and has {others} instead" * bool(missing and others and shown is None)
    raise ValueError(
        f"{name} {problem}; pass the {len(wanted)} {noun} of the fit under their names, or an "
        "array to go by position"
    )
