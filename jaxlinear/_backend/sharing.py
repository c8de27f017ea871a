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
from . import shared_sums
from .attempts import inside, retry
from .batching import all_batched, in_axes, is_symbolic
from .context import current
from .sums import Extent, Sums

A = TypeVar("A")
B = TypeVar("B")

FEWEST_PENALTIES = 8  # that pay for an eigendecomposition


def by_target(function: Callable[[Rows], tuple[A, B]], rows: Rows) -> tuple[A, B]:
    """`function(rows)`, where a batch of y alone becomes more targets.

    Its first result must not depend on y, and its second has the targets along each last axis.
    """

    def folding(function: Callable[[Rows], Any]) -> Callable[[Rows], Any]:
        call = custom_vmap(lambda rows: function(rows))

        @call.def_vmap
        def rule(size: int, batched: Any, rows: Rows) -> tuple[Any, Any]:
            (mapped,) = batched
            if mapped.X or mapped.weights or mapped.labels or is_symbolic(size):
                return all_batched(jax.vmap(function, (in_axes(mapped),))(rows))
            return _as_more_targets(call, size, rows)

        return call

    return function(rows) if rows.y is None else inside(folding, function, rows)


def _as_more_targets(function: Callable[[Rows], Any], size: int, rows: Rows) -> tuple[Any, Any]:
    assert rows.y is not None
    m, t = rows.y.shape[1], math.prod(rows.y.shape[2:])
    (of_X, of_y), doubt = function(rows._replace(y=jnp.moveaxis(rows.y, 0, 1).reshape(m, size * t)))
    apart = jax.tree.map(lambda a: jnp.moveaxis(a.reshape(*a.shape[:-1], size, t), -2, 0), of_y)
    return _only_y_batched(of_X, apart, doubt)


def _only_y_batched(of_X: Any, of_y: Any, doubt: Array) -> tuple[Any, Any]:
    flags = jax.tree.map(lambda _: False, of_X), jax.tree.map(lambda _: True, of_y)
    return ((of_X, of_y), doubt), (flags, False)


def centred_sums(rows: Rows, n_classes: int, extent: Extent, may_round: bool) -> Sums:
    """The back end's sums. A batch of weights alone, or of y alone, becomes one product."""
    of_one = partial(current().sums, n_classes=n_classes, extent=extent, may_round=may_round)
    if (
        rows.labels is not None
        or (rows.y is None and rows.weights is None)
        or rows.X_low
        or rows.y_low
    ):
        return of_one(rows)
    return inside(partial(_sharing_X, of_one, extent == "covariance"), of_one, rows)


def _sharing_X(of_one: Any, whole: bool, function: Callable[[Rows], Any]) -> Callable[[Rows], Any]:
    call = custom_vmap(lambda rows: function(rows))

    @call.def_vmap
    def rule(size: int, batched: Any, rows: Rows) -> tuple[Any, Any]:
        (mapped,), axes = batched, in_axes(batched[0])
        plainly = jax.vmap(function, (axes,))
        if mapped.X or (mapped.y and mapped.weights) or is_symbolic(size) or not size:
            return all_batched(plainly(rows))
        if mapped.weights:
            if not (whole and shared_sums.resamples_pay(rows, size)):
                return all_batched(plainly(rows))
            alone = partial(of_one, may_round=False)
            mend = jax.vmap(lambda found, far, rows: retry(far, found, alone, rows), (0, 0, axes))
            return all_batched((mend(*shared_sums.resampled(rows), rows), jnp.zeros(size, bool)))
        assert rows.y is not None
        one = rows._replace(y=rows.y[0])
        if not (whole and shared_sums.targets_pay(one, size)):
            return _as_more_targets(call, size, rows)
        of_X, _ = of_one(rows._replace(y=None), more_targets=size * one.targets.shape[1])
        return _only_y_batched(of_X, shared_sums.of_targets(one, of_X, rows.y), jnp.array(False))

    return call


def by_penalty(found: A, shared: Callable[..., A], summary: Any, penalty: Array) -> A:
    """`found`, or for a batch of penalties alone `shared(summary, penalty)` in its place.

    Unless a derivative needs them, the factorisations behind `found` are then never run.
    """
    call = custom_vmap(lambda found, summary, penalty: found)

    @call.def_vmap
    def rule(size: int, batched: Any, found: A, summary: Any, penalty: Array) -> tuple[A, Any]:
        if any(jax.tree.leaves(batched[1])) or is_symbolic(size) or size < FEWEST_PENALTIES:
            return found, batched[0]
        return all_batched(jax.vmap(shared, (None, 0))(summary, penalty))

    return call(found, summary, penalty)
