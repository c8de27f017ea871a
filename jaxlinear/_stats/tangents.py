"""The derivative of a summary with respect to its rows."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from .._linalg.small import transposed_times
from .._math.arithmetic import promote, ratio, reciprocal, zero_unless
from .._math.compensated import DoubleWord
from .._math.implicit import with_derivative
from .._math.rows import Rows, is_moderate
from .products import product_type
from .summary import Summary, Sums

MOVING = "weights", "squared_shares", "x_centre", "xx", "y_centre", "xy", "yy"


def differentiable(
    summary: Summary, rows: Any, sums: Callable[..., tuple[Array, Array, Sums]] | None = None
) -> Summary:
    """`summary`, which was computed from `rows`, with its derivative.

    For a batch, `sums` takes the place of `moved_sums`.
    """
    if sums is None and rows.weighted and rows.labels is None:
        summary = _with_origin_if_empty(summary, lax.stop_gradient(rows))
    plain = Summary(**summary.sums())

    def correction(known: dict, inputs: tuple, moved: tuple) -> dict:
        at = inputs[0].replace(**known)
        weights, squared, (x, y, *products) = (sums or moved_sums)(at, inputs[1], moved[1])
        total = jnp.sum(at.weights, -1)
        # With no weight yet, the tangents are those of plain sums, so `share` is 1.
        growth, share = ratio(jnp.sum(weights, -1), total), reciprocal(total + (total == 0))

        def per_weight(change: Array, old: Array) -> Array:
            axes = range(total.ndim, old.ndim)
            return change * lax.expand_dims(share, axes) - old * lax.expand_dims(growth, axes)

        xx, xy, yy = map(per_weight, products, (at.xx, at.xy, at.yy))
        x_centre = DoubleWord(at.x_centre.high, ratio(x, at.weights[..., None]))
        y_centre = DoubleWord(at.y_centre.high, ratio(y, total[..., None, None]))
        squared = squared - 2 * at.squared_shares * growth
        return dict(zip(MOVING, (weights, squared, x_centre, xx, y_centre, xy, yy), strict=True))

    fields = {name: getattr(summary, name) for name in MOVING}
    return summary.replace(**with_derivative(correction, fields, (plain, rows)))


def _with_origin_if_empty(summary: Summary, rows: Rows) -> Summary:
    """Near the rows, so that the sums of `Summary.of_absent_rows` do not cancel."""
    first = rows.X[:1], rows.targets[:1]
    usable = (summary.count == 0) & is_moderate(first[0]) & is_moderate(first[1])
    x_centre, y_centre = (
        DoubleWord(jnp.where(usable, promote(row), centre.high), centre.low)
        for row, centre in zip(first, summary.centres, strict=True)
    )
    return summary.replace(x_centre=x_centre, y_centre=y_centre)


# For the centred rows z and their weights w, the sum of a class changes by Σ (dw z + w dx), and the
# scatter by Σ (dw z zᵀ + w z dxᵀ + w dx zᵀ): the means' movement drops out as Σ w z = 0.
def moved_sums(summary: Summary, rows: Rows, moved: Rows) -> tuple[Array, Array, Sums]:
    """Class weights, squared shares and sums about the means, for their tangents in `moved`."""

    def clean(rows: Rows) -> Rows:
        return rows.zero_unless(summary.finite)._replace(
            y=zero_unless(summary.y_finite, rows.targets)
        )

    def cross(left: Array, right: Array) -> Array:
        return product(left, right) if summary.xx.ndim == 2 else jnp.sum(left * right, 0)

    def product(left: Array, right: Array) -> Array:
        """leftᵀ right."""
        dtype = product_type(rows, summary.fast)
        return promote(transposed_times(right.astype(dtype), left.astype(dtype)).T)

    rows, moved, n_classes = clean(rows), clean(moved), len(summary.weights)
    z, e, w = rows.with_absent(*summary.centres)
    usable = rows.with_usable_absent(*summary.centres)  # a second derivative moves w and x at once
    dx, dy, w = *promote((usable.masked(moved.X), usable.masked(moved.targets))), w[:, None]
    half = cross(w * z, dx)
    x, y = rows.class_sums(w * dx, n_classes), jnp.sum(w * dy, 0, keepdims=True)
    xx, yy = half + half.T, 2 * jnp.sum(w * e * dy, 0)
    xy = product(w * e, dx).T + product(dy, w * z).T
    if not rows.weighted:
        return jnp.zeros(n_classes), jnp.zeros(()), Sums(x, y, xx, xy, yy)
    dw = rows._replace(weights=moved.weights).with_absent(*summary.centres)[2][:, None]
    x, y = x + rows.class_sums(dw * z, n_classes), y + dw.T @ e
    xx, xy, yy = xx + cross(dw * z, z), xy + z.T @ (dw * e), yy + dw[:, 0] @ e**2
    squared = 2 * jnp.sum(ratio(w, summary.total) * ratio(dw, summary.total))
    return rows.class_sums(dw, n_classes)[:, 0], squared, Sums(x, y, xx, xy, yy)
