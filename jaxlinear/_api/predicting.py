"""How a fit is applied to new rows: in the working type, a block of rows at a time."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from .._backend import map_rows, on_any_mesh, outside_transformations, run_in_float64
from .._math.arithmetic import is_float, nan_unless, promote, zero_unless
from .._math.rows import Rows
from .._status import Status, has
from .padding import padded_for_predictions, shortened

T = TypeVar("T")


def for_each_row(model: Callable[..., T]) -> Callable[..., T]:
    """From `model(fit, row, *options)` to a compiled function of (fit, rows, *options).

    A row is `Rows` of length 1, and the rows may have any leading axes. Its label, if it has one,
    picks its member of a batch of fits. An invalid fit gives NaN or −1, and no gradient.
    """

    def of_row(row: Rows, fit: Any, options: Any, static: Any) -> T:
        valid = jnp.array(True)
        if row.labels is not None:
            valid = (row.labels >= 0) & (row.labels < len(fit.status))
            fit = jax.tree.map(lambda leaf: leaf.at[row.labels].get(mode="clip"), fit)
        valid &= ~has(fit.status, Status.INVALID_INPUT)
        row = jax.tree.map(lambda leaf: leaf[None], row._replace(labels=None))
        found = model(*zero_unless(valid, (promote(fit), row)), *options, **static)
        return jax.tree.map(
            lambda leaf: (
                nan_unless(valid, leaf[0]) if is_float(leaf) else jnp.where(valid, leaf[0], -1)
            ),
            found,
        )

    def traced(fit: Any, rows: Rows, *options: Any, static: tuple[tuple[str, Any], ...]) -> T:
        def of_rows(data: tuple[Any, Rows], *options: Any) -> T:
            fit, rows = data
            shape = rows.X.shape[:-1]
            flat = jax.tree.map(
                lambda leaf: leaf.reshape(math.prod(shape), *leaf.shape[len(shape) :]), rows
            )
            found = map_rows(
                functools.partial(of_row, static=dict(static)), flat.widened(), fit, options
            )
            return jax.tree.map(lambda leaf: leaf.reshape((*shape, *leaf.shape[1:])), found)

        return run_in_float64(of_rows, (fit, rows), options)

    def on_mesh(fit: Any, rows: Rows, *options: Any, static: Any) -> T:
        spec = jax.typeof(rows.X).sharding.spec[: rows.X.ndim - 1]
        return on_any_mesh(traced, spec)(fit, rows, *options, static=static)

    on_mesh.__name__ = model.__name__
    program = jax.jit(on_mesh, static_argnames="static")

    def call(fit: Any, rows: Rows, *options: Any, **static: Any) -> T:
        longer = padded_for_predictions(rows) if outside_transformations() else rows
        with jax.disable_jit(False), jax.transfer_guard_host_to_device("allow"):
            found = program(fit, longer, *options, static=tuple(static.items()))
        return found if longer is rows else shortened(found, len(rows.X))

    return call


def centre_words(high: Array, low: Array) -> tuple[Array, ...]:
    """For `Rows.centred_X`, of a centre that a fit holds as (d,) and its low words, (2, d)."""
    return high[None], low[:1], low[1:]
