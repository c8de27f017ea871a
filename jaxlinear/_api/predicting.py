"""How a fit is applied to new rows: in the working type, a block of rows at a time."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import map_rows, on_any_mesh, outside_transformations, run_in_float64
from .._linalg.small import computed_once
from .._math.arithmetic import is_float, nan_unless, promote, zero_unless
from .._math.rows import Rows
from .._status import Status, has
from .padding import padded_for_predictions, shortened

T = TypeVar("T")


def formula_of(fit: Any, dtype: Any) -> tuple[Any, Array]:
    """The fit's `_formula`, and whether the fit is valid. An invalid fit counts as all zeros."""
    valid = ~has(fit.status, Status.INVALID_INPUT)
    return zero_unless(valid, promote(fit))._formula(dtype), valid


def for_each_row(model: Callable[..., T]) -> Callable[..., T]:
    """Turn `model(formula, row, *options)` into a compiled function of (fit, rows, *options).

    The formula is what the fit's `_formula` makes of its fields, once for all rows. A row is `Rows`
    of length 1, and the rows may have any leading axes. Its label, if it has one, picks its member
    of a batch of fits. An invalid fit gives NaN or −1, and no gradient.
    """

    def of_row(row: Rows, formula: Any, valid: Array, options: Any, static: Any) -> T:
        if row.labels is not None:
            known = (row.labels >= 0) & (row.labels < len(valid))
            formula, valid = jax.tree.map(
                lambda leaf: leaf.at[row.labels].get(mode="clip"), (formula, valid)
            )
            valid &= known
        row = jax.tree.map(lambda leaf: leaf[None], row._replace(labels=None))
        found = model(formula, zero_unless(valid, row), *options, **static)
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
            formula = fit._for_members(functools.partial(formula_of, dtype=rows.X.dtype))(fit)
            found = map_rows(
                functools.partial(of_row, static=dict(static)), flat.widened(), *formula, options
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


def rounded_off(field: Array, low: Array, dtype: Any, size: Array | None = None) -> Array:
    """The hidden `low` words of a public `field`, or zeros where they no longer belong to it.

    The public fields are the model. After an edit or an optimizer's step, a word that is more than
    a rounding of the field's `size` is dropped, and no gradient ever reaches one.
    """
    size = jnp.abs(field) if size is None else size
    if low.shape[low.ndim - field.ndim :] != field.shape:
        return jnp.zeros((*low.shape[: low.ndim - field.ndim], *field.shape))
    return lax.stop_gradient(zero_unless(jnp.abs(low) <= jnp.finfo(dtype).eps * size, low))


def centre_words(high: Array, low: Array, dtype: Any) -> tuple[Array, ...]:
    """Join a fit's centre, (d,), and its low words, (2, d), into what `Rows.centred_X` takes."""
    high, low = map(computed_once, (high, rounded_off(high, low, dtype)))  # and not for each row
    return high[None], low[:1], low[1:]
