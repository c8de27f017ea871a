"""The options of rolling windows, as users give them."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from .._stats.decay import Timeline
from .._stats.windows import Window
from . import arrays, options
from .arrays import Data
from .inputs import Table
from .padding import lengthened, padded, shortened
from .result import is_concrete, on_host

T = TypeVar("T")


@dataclasses.dataclass
class Windows:
    table: Table
    size: int | None  # None for all rows so far
    timeline: Timeline
    index_in_group: Array | None = None  # of each row in its group, once `run` has found it

    def run(
        self,
        model: Callable[..., tuple[T, Array | None]],
        own: Any,
        *more: Any,
        min_rows: int = 0,
        **static: Any,
    ) -> T:
        """`model(rows, timeline, own, *more, window=, **static)`, where `own` is by row."""
        rows, m = padded(self.table.rows), self.table.n_rows
        length = len(rows.X)
        groups, own = jax.tree.map(
            lambda leaf: lengthened(leaf, length), (self.timeline.groups, own)
        )
        window = Window(min(self.size or length, length), min_rows)
        # The members of added rows are invalid.
        with jax.debug_nans(jax.config.jax_debug_nans and length == m):  # type: ignore[attr-defined]
            found = model(
                rows, self.timeline._replace(groups=groups), own, *more, window=window, **static
            )
            result, self.index_in_group = shortened(found, m)
        return result

    def run_in(self, good: Any) -> Any:
        """The members before a group's first full window, or if all expand its first `good` one."""
        m = self.table.n_rows
        expands = self.size is None or self.size >= m
        if not is_concrete((self.timeline.groups, self.index_in_group, good)):
            return None
        if self.index_in_group is None:
            found = expands and on_host(good).any()
            return int(np.argmax(on_host(good))) if found else min(self.size or m, m) - 1
        index_in_group = on_host(self.index_in_group)
        if not expands:
            return index_in_group < self.size - 1  # type: ignore[operator]
        ids, good = on_host(self.timeline.groups[0]), on_host(good)  # type: ignore[index]
        first = np.bincount(ids + 1) - 1
        np.minimum.at(first, ids[good] + 1, index_in_group[good])
        return index_in_group < first[ids + 1]


def windows_of(table: Table, window: Any, halflife: Any, groups: Data) -> Windows:
    if table.n_rows == 0:
        raise ValueError("X has no rows, so it has no windows; pass at least one")
    if halflife is not None:
        halflife = arrays.shaped(halflife, "halflife", (), table.dtype)
        if is_concrete(halflife) and not on_host(halflife) > 0:
            raise ValueError(f"halflife is {on_host(halflife):g}; pass a positive number of rows")
    timeline = Timeline(
        halflife, None if groups is None else table.distinguishing(groups, "groups")
    )
    size = None if window is None or window is ... else options.integer(window, "window")
    return Windows(table, size, timeline)
