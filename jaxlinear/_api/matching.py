"""Whatever has names is matched by them: a frame's columns, and the entries of a series or dict."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import frames
from .messages import listing, warn

Names = tuple[str, ...]


def columns(table: Any, wanted: Names | None, name: str = "X") -> Any:
    """The columns of `table` that are named `wanted`, in that order, if both have names."""
    if wanted is None or not frames.is_frame(table):
        return table
    frame, names = frames.opened(table, name)
    if (order := places_of(wanted, names, name)) is None:
        return table
    found = frame[:, order].to_native()
    return found.set_axis(list(wanted), axis=1) if hasattr(found, "set_axis") else found


def entries(value: Any, wanted: Any, name: str, spell: Callable[[Any], Any] = str) -> Any:
    """Likewise for a dict or a pandas series. Names are equal if `spell` makes them so."""
    if isinstance(value, Mapping):
        if wanted is None:
            raise TypeError(f"{name} is a dict, but there are no names to match; pass a list")
        labels, items = list(value), list(value.values())
    elif wanted is not None and getattr(series := frames.indexed(value), "ndim", 0) == 1:
        labels, items = list(series.index), series.tolist()
    else:
        return value
    spelt = tuple(map(spell, wanted)), tuple(map(spell, labels))
    numbered = labels == list(range(len(wanted))) and set(spelt[0]) != set(spelt[1])
    if numbered and not isinstance(value, Mapping):  # as pandas numbers what has no names
        return value
    order = places_of(*spelt, name, "entries", wanted, by_position=not isinstance(value, Mapping))
    return items if order is None else [items[place] for place in order]


def places_of(
    wanted: tuple[Any, ...],
    names: tuple[Any, ...],
    name: str,
    noun: str = "columns",
    shown: Sequence[Any] | None = None,
    by_position: bool = True,
) -> list[int] | None:
    """Where each of `wanted` is among `names`, or None to go by position."""
    if names == wanted:
        return None
    place = {label: index for index, label in enumerate(names)}
    pairs = zip(wanted, wanted if shown is None else shown, strict=True)
    missing = listing([repr(str(text)) for label, text in pairs if label not in place])
    if not missing and len(set(wanted)) == len(wanted) == sum(map(set(wanted).__contains__, names)):
        return [place[label] for label in wanted]
    problem = f"lacks the {noun} {missing}" if missing else f"has {noun} whose names repeat"
    if len(names) != len(wanted) or not by_position:
        raise ValueError(f"{name} {problem}; pass the {len(wanted)} {noun} of the fit")
    warn(f"{name} {problem}, so its {noun} are taken by position; rename them to match.")
    return None
