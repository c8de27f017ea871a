"""From rows to their summary, and its derivative with respect to them."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from .._kernels.arithmetic import (
    column_products,
    einsum,
    reciprocal,
)
from .._kernels.batching import tiled
from .._kernels.compensated import exact, settled, two_sum
from .._kernels.slabs import reduce_rows
from .implicit import with_derivative
from .rows import Rows
from .summary import Summary, merge, spread_of

T = TypeVar("T")

# Such data needs LAPACK, whose threads spin after each call and would slow the next tile's
# products. Its summaries are small enough to store, so a batch is solved in a second walk.
APART_FEATURES = 24
APART_ROWS_PER_FEATURE = 16


def summarize(rows: Rows, n_classes: int = 1, *, covariance: bool = True) -> Summary:
    """One pass over the rows, with no derivative. Without `covariance`, d is 0."""
    d = rows.X.shape[1] if covariance else 0
    of_slab = partial(_of_slab, n_classes=n_classes, d=d)
    return reduce_rows(
        of_slab, merge, rows, least=8 * d, extra_bytes=_indicator_bytes(rows, n_classes)
    )


def _indicator_bytes(rows: Rows, n_classes: int) -> int:
    """What the classes' indicator columns add to a row."""
    return (n_classes - 1) * rows.X.dtype.itemsize


def summarize_and_solve(
    solve: Callable[..., T], rows: Rows, *args: Any, n_classes: int = 1, covariance: bool = True
) -> tuple[Summary, T]:
    """The summary and `solve(summary, *args)`, with no derivative, tuned for batches."""
    of_rows = partial(summarize, n_classes=n_classes, covariance=covariance)
    m, d = rows.X.shape
    over_rows = partial(tiled, extra_bytes=m * _indicator_bytes(rows, n_classes))
    if d >= APART_FEATURES and m >= APART_ROWS_PER_FEATURE * d:
        summary = over_rows(of_rows, rows)
        return summary, tiled(solve, summary, *args)

    def both(rows: Rows, *args: Any) -> tuple[Summary, T]:
        summary = of_rows(rows)
        return summary, solve(summary, *args)

    return over_rows(both, rows, *args)


def differentiable_summary(rows: Rows, n_classes: int = 1, *, covariance: bool = True) -> Summary:
    of_rows = partial(summarize, n_classes=n_classes, covariance=covariance)
    extra_bytes = len(rows.X) * _indicator_bytes(rows, n_classes)
    summary = tiled(of_rows, lax.stop_gradient(rows), extra_bytes=extra_bytes)
    return differentiate_summary(summary, rows)


def _of_slab(rows: Rows, n_classes: int, d: int) -> Summary:
    """Centre on a first mean, multiply, and correct for what that mean missed."""
    columns = rows.columns(n_classes)
    weights, labels = columns.weights, columns.labels
    c = sum(part.shape[1] for part in rows.parts())
    size = total = jnp.asarray(len(rows.X), rows.X.dtype)
    shares, per_row = None, 1 / len(rows.X)
    if weights is not None:
        size = jnp.sum(weights != 0).astype(size.dtype)
        total = jnp.sum(jnp.where(weights < 0, jnp.nan, weights))
        shares, per_row = weights * reciprocal(total), 1

    sums = columns.class_sums(c, shares)
    class_shares = jnp.ones(1, size.dtype)
    if labels is not None:
        class_shares = sums[:, c] * per_row
        stray = (labels < 0) | (labels >= n_classes)
        total = jnp.where(
            jnp.any(stray if weights is None else stray & (weights != 0)), jnp.nan, total
        )
    per_class = (reciprocal(class_shares) * per_row)[:, None]
    origin = settled(sums[:, :c] * per_class)

    centred = columns.minus(jnp.pad(origin, [(0, 0), (0, n_classes)])).scaled(
        None if shares is None else jnp.sqrt(shares)
    )
    cross, squares, missed = centred.products(d, c)
    drift = settled(missed * per_class)
    excess, excess_squares = spread_of(class_shares, drift, d)
    return Summary(
        exact(size),
        exact(class_shares * total),
        two_sum(origin, drift),
        exact(cross * per_row - excess),
        exact(squares * per_row - excess_squares),
    )


def differentiate_summary(summary: Summary, rows: Rows) -> Summary:
    """`summary`, which was computed from `rows`, with its derivative."""
    return with_derivative(_correction, summary, rows)


# For the centred rows z and their shares s of the weight, dmean = Σ (ds z + s dx) within a class,
# and dcovariance = Σ (ds z zᵀ + s z dxᵀ + s dx zᵀ): the means' movement drops out as Σ s z = 0.
def _correction(summary: Summary, rows: Rows, moved: Rows) -> Summary:
    usable = summary.valid
    rows, moved, summary = rows.cleared(usable), moved.cleared(usable), summary.cleared(usable)
    n_classes, d = len(summary.weight.high), summary.covariance.high.shape[1]
    one = jnp.ones((), rows.X.dtype)
    members = jnp.ones((len(rows.X), 1), one.dtype)
    if rows.labels is not None:
        members = jax.nn.one_hot(rows.labels, n_classes, dtype=one.dtype)

    # X and y stay apart, so that in reverse each gradient is written in one fused pass.
    centred = rows.centred_parts(summary.mean)
    shares = rows.shares(summary.total)[:, None]
    class_shares = members * rows.shares(one)[:, None] * reciprocal(summary.weight.high)[None]
    changes = moved.present_parts()
    mean = jnp.hstack([column_products(class_shares, change) for change in changes])
    features, feature_changes = centred[0][:, :d], changes[0][:, :d]
    one_way = jnp.vstack([column_products(shares * z, feature_changes) for z in centred])
    other_way = [column_products(shares * features, change).T for change in changes[1:]]
    covariance = one_way + jnp.vstack(
        [one_way[: rows.X.shape[1]].T if d else one_way[: rows.X.shape[1]], *other_way]
    )
    pairs = list(zip(centred, changes, strict=True))[bool(d) :]
    variance = jnp.concatenate(
        [one[None][:0], *(2 * jnp.sum(shares * z * dz, 0) for z, dz in pairs)]
    )

    weight = summary.weight.high
    if rows.weights is not None:
        table, weights = jnp.hstack(centred), moved.shares(one)[:, None]
        weight = jnp.sum(members * weights, 0)
        weighted = table * (weights * reciprocal(jnp.sum(weight)))
        mean += einsum(
            "mk,mc->kc", members * weights * reciprocal(summary.weight.high)[None], table
        )
        covariance += einsum("mc,md->cd", weighted, table[:, :d])
        variance += jnp.sum(weighted[:, d:] * table[:, d:], 0)
    return Summary(summary.size, exact(weight), exact(mean), exact(covariance), exact(variance))
