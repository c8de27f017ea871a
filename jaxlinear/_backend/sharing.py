"""Doing the work on an X that `vmap` does not map only once."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from .._math.rows import Rows
from . import resamples
from .attempts import inside, retry
from .batching import all_batched, in_axes, is_symbolic
from .context import current
from .sums import Extent, Sums

A = TypeVar("A")
B = TypeVar("B")


def by_target(function: Callable[[Rows], tuple[A, B]], rows: Rows) -> tuple[A, B]:
    """`function(rows)`, where a batch of y alone becomes more targets.

    Its first result must not depend on y, and its second has the targets along each last axis.
    """
    return function(rows) if rows.y is None else inside(_as_more_targets, function, rows)


def _as_more_targets(function: Callable[[Rows], Any]) -> Callable[[Rows], Any]:
    call = custom_vmap(lambda rows: function(rows))

    @call.def_vmap
    def rule(size: int, batched: Any, rows: Rows) -> tuple[Any, Any]:
        (mapped,) = batched
        if mapped.X or mapped.weights or mapped.labels or is_symbolic(size):
            return all_batched(jax.vmap(function, (in_axes(mapped),))(rows))
        assert rows.y is not None
        m, t = rows.y.shape[1], math.prod(rows.y.shape[2:])
        (of_X, of_y), doubt = call(rows._replace(y=jnp.moveaxis(rows.y, 0, 1).reshape(m, size * t)))

        def apart(leaf: Array) -> Array:
            return jnp.moveaxis(leaf.reshape(*leaf.shape[:-1], size, t), -2, 0)

        of_y, flags = all_batched(jax.tree.map(apart, of_y))
        return ((of_X, of_y), doubt), ((jax.tree.map(lambda _: False, of_X), flags), False)

    return call


def centred_sums(rows: Rows, n_classes: int, extent: Extent, may_round: bool) -> Sums:
    """The back end's sums, where a batch of weights alone becomes one product."""
    of_one = partial(current().sums, n_classes=n_classes, extent=extent, may_round=may_round)
    if rows.weights is None or rows.labels is not None or extent != "covariance":
        return of_one(rows)
    return inside(partial(_as_resamples, partial(of_one, may_round=False)), of_one, rows)


def _as_resamples(
    alone: Callable[[Rows], Sums], function: Callable[[Rows], Any]
) -> Callable[[Rows], Any]:
    call = custom_vmap(lambda rows: function(rows))

    @call.def_vmap
    def rule(size: int, batched: Any, rows: Rows) -> tuple[Any, Any]:
        (mapped,), axes = batched, in_axes(batched[0])
        if mapped.X or mapped.y or is_symbolic(size) or not resamples.pays(rows, size):
            return all_batched(jax.vmap(function, (axes,))(rows))
        mend = jax.vmap(lambda found, far, rows: retry(far, found, alone, rows), (0, 0, axes))
        return all_batched((mend(*resamples.resampled(rows), rows), jnp.zeros(size, bool)))

    return call
