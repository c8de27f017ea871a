"""What time does to a row: it fades with a half-life, and is gone once another group begins."""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._math.arithmetic import IN_BOUNDS, nan_unless, tree_where
from .._math.rows import Rows
from .groups import stable_order
from .summary import Summary

T = TypeVar("T")


class Timeline(NamedTuple):
    halflife: Array | None
    groups: tuple[Array, Array] | None  # numbers that are equal within a group; which rows have one


class SortedRows(NamedTuple):
    """Each group's rows together and in order. All but `rows` is None if it has no use."""

    rows: Rows
    order: Array | None
    index_in_group: Array | None  # how many rows of its group come before each
    halflife: Array | None

    def like_rows(self, tree: T) -> T:
        order = self.order
        return tree if order is None else jax.tree.map(lambda a: a.at[order].get(**IN_BOUNDS), tree)

    def as_given(self, tree: T) -> T:
        if self.order is None:
            return tree
        places = lax.iota(jnp.int32, len(self.order))
        back = places.at[self.order].set(places, unique_indices=True, **IN_BOUNDS)
        return self._replace(order=back).like_rows(tree)


def sorted_rows(rows: Rows, timeline: Timeline) -> SortedRows:
    """A row of no group could be in any window, so like a bad half-life it spoils them all."""
    (halflife, groups), usable = timeline, jnp.array(True)
    rows = rows._replace(
        y=rows.targets,
        weights=rows.present if rows.weights is None else rows.weights,
        labels=None,
        y_low=tuple(word.reshape(rows.targets.shape) for word in rows.y_low),
    )
    found = SortedRows(rows, None, None, None)
    if halflife is not None:
        usable = halflife > 0
        found = found._replace(halflife=jnp.where(usable, halflife, 1))
    if groups is not None:
        usable &= jnp.all(groups[1] | ~rows.present)
        found = found._replace(order=stable_order(lax.stop_gradient(groups[0])))
        ids, places = found.like_rows(groups[0]), lax.iota(jnp.int32, len(rows.X))
        starts = lax.cummax(jnp.where(ids != jnp.roll(ids, 1), places, 0))
        found = found._replace(index_in_group=places - starts)
    if halflife is not None or groups is not None:
        rows = rows._replace(X=nan_unless(usable, rows.X))
    return found._replace(rows=found.like_rows(rows))


def aged(
    summary: Summary, steps: Any, index_in_group: Array | None, halflife: Array | None
) -> Summary:
    """As it is seen from a row that is `steps` later and has this `index_in_group`."""
    if halflife is not None:
        summary = summary.reweighted(jnp.exp2(-steps / halflife))
    return (
        summary
        if index_in_group is None
        else tree_where(index_in_group >= steps, summary, summary.emptied())
    )


def aged_rows(rows: Rows, index_in_group: Array | None, halflife: Array | None) -> Rows:
    """As they are seen from the last of them, which has this `index_in_group`."""
    ages = jnp.arange(len(rows.X))[::-1]
    if halflife is not None:
        rows = rows._replace(weights=jnp.asarray(rows.weights, float) * jnp.exp2(-ages / halflife))
    return rows.only(None if index_in_group is None else index_in_group >= ages)
