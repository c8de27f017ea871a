"""From rows to their sums, and the derivative of those."""

import jax.numpy as jnp
from jax import Array

from .. import _backend
from .._math.arithmetic import cleared, epsilon, promote, reciprocal
from .._math.compensated import Pair
from .._math.implicit import with_derivative
from .._math.rows import Rows
from .summary import Summary

FEW_COLUMNS = 4


def sums_of(rows: Rows, n_classes: int, whole: bool = True, may_round: bool = False) -> Summary:
    """With no derivative. Unless `whole`, of the covariance only its diagonal."""

    def local(rows: Rows) -> Summary:
        of_X, of_y = _backend.centred_sums(
            rows, n_classes, "covariance" if whole else "variances", may_round
        )
        return Summary(*of_X, jnp.asarray(epsilon(rows.X), float), *of_y)

    return _backend.over_row_shards(local, Summary.merge, rows)


def differentiable(summary: Summary, rows: Rows) -> Summary:
    """`summary`, which was computed from `rows`, with its derivative."""
    names = "weights", "x_centre", "xx", "y_centre", "xy", "yy"
    fields = {name: getattr(summary, name) for name in names}
    inputs = rows, summary.finite, summary.y_finite
    return summary.replace(**with_derivative(_correction, fields, inputs))


# For the centred rows z and their shares s of the weight, dmean = Σ (ds z + s dx) within a class,
# and dcovariance = Σ (ds z zᵀ + s z dxᵀ + s dx zᵀ): the means' movement drops out as Σ s z = 0.
def _correction(known: dict, inputs: tuple, moved: tuple) -> dict:
    _, finite, y_finite = inputs

    def clean(rows: Rows) -> tuple[Rows, Array]:
        return rows._replace(y=None).cleared(finite), rows.masked(cleared(y_finite, rows.targets))

    def cross(left: Array, right: Array) -> Array:
        return (
            _few_columns_times(left, right) if known["xx"].ndim == 2 else jnp.sum(left * right, 0)
        )

    (rows, y), (moved_rows, dy) = clean(inputs[0]), clean(moved[0])
    weights, x_centre, y_centre = known["weights"], known["x_centre"], known["y_centre"]
    n_classes, per_class = len(weights), reciprocal(weights)[:, None]
    z, e = rows.centred(rows.X, x_centre), rows.centred(y, Pair(*(w[:1] for w in y_centre)))
    dx, dy = promote((rows.masked(moved_rows.X), dy))
    own, shares = (rows.shares(total)[:, None] for total in (jnp.ones(()), jnp.sum(weights)))

    half = cross(shares * z, dx)
    mean, y_mean = rows.class_sums(own * dx, n_classes), jnp.sum(shares * dy, 0, keepdims=True)
    xx, yy = half + half.T, 2 * jnp.sum(shares * e * dy, 0)
    xy = _few_columns_times(shares * e, dx).T + _few_columns_times(dy, shares * z).T
    if rows.weighted:
        new = promote(moved_rows.row_weights())[:, None]
        weights = rows.class_sums(new, n_classes)[:, 0]
        shares = new * reciprocal(jnp.sum(weights))
        mean, y_mean = mean + rows.class_sums(new * z, n_classes), y_mean + shares.T @ e
        xx, xy, yy = xx + cross(shares * z, z), xy + z.T @ (shares * e), yy + shares[:, 0] @ e**2
    x_centre, y_centre = Pair(x_centre.high, mean * per_class), Pair(y_centre.high, y_mean)
    return dict(weights=weights, x_centre=x_centre, xx=xx, y_centre=y_centre, xy=xy, yy=yy)


def _few_columns_times(left: Array, right: Array) -> Array:
    """leftᵀ right. For few columns its transpose is elementwise, and needs no temporary."""
    if not 0 < left.shape[1] <= FEW_COLUMNS:
        return left.T @ right
    return jnp.stack([jnp.sum(left[:, j, None] * right, 0) for j in range(left.shape[1])])
