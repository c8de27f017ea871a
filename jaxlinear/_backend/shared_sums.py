"""The sums of one X with many weightings or many targets, each as one product."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import (
    IN_BOUNDS,
    cleared,
    diagonal,
    epsilon,
    finite_or_zero,
    promote,
    reciprocal,
    root,
)
from .._math.compensated import Pair
from .._math.rows import Rows
from . import sums
from .batching import any_member, size_in_bytes
from .slabs import sum_over_slabs
from .tiles import mapped_in_tiles

FEWEST_RESAMPLES = 8
MOST_COLUMNS = 64


def resamples_pay(rows: Rows, count: int) -> bool:
    """Whether `count` resamples pay for forming each row's products."""
    return count >= FEWEST_RESAMPLES and rows.X.shape[1] + rows.targets.shape[1] <= MOST_COLUMNS


def resampled(rows: Rows) -> tuple[sums.Sums, Array]:
    """A batch, for weights of (resamples, m), and which members must be summed on their own."""
    assert rows.weights is not None
    (m, d), t, weights = rows.X.shape, rows.targets.shape[1], rows.weights
    upper = np.triu_indices(d)

    # The first resample's mean is the origin, since junk in the others' absent rows cannot move it.
    table = jnp.hstack([rows.X, rows.targets])
    first = finite_or_zero(weights[0].astype(float))
    origin = first * reciprocal(jnp.sum(first)) @ promote(finite_or_zero(table))

    def of_slab(slab: Rows, weights: Array) -> Array:
        assert slab.labels is not None
        z = promote(slab.X) - origin
        bad = ~lax.is_finite(z * z)
        X, y = jnp.split(cleared(~bad, z), [d], 1)
        terms = [
            jnp.ones((len(z), 1)),
            jnp.any(bad, 1, keepdims=True),
            X,
            X[:, upper[0]] * X[:, upper[1]],
            y,
            y * y,
            (X[:, :, None] * y[:, None]).reshape(len(z), d * t),
        ]
        w = lax.dynamic_slice_in_dim(weights, slab.labels[0], len(z), 1)
        return w.astype(float) @ slab.masked(jnp.hstack(terms))

    numbered = Rows(table, labels=lax.iota(jnp.int32, m))
    row_bytes = len(weights) + (d + t) ** 2 // 2
    found = sum_over_slabs(of_slab, numbered, weights, least=256, extra_bytes=row_bytes)
    place = np.zeros((d, d), np.int32)
    place[upper] = place.T[upper] = np.arange(len(upper[0]))

    def of_member(terms: Array, count: Array) -> tuple[sums.Sums, Array]:
        edges = np.cumsum([1, 1, d, len(upper[0]), t, t])
        total, bad, x, xx, y, yy, xy = jnp.split(terms, edges)
        raw = sums.Products(total, x[None], xx.at[place].get(**IN_BOUNDS), y, xy.reshape(d, t), yy)
        origins = origin[None, :d], origin[None, d:]
        found = sums.centred(raw, origins, sums.Tally(count, jnp.ones(())))
        usable = (bad[0] == 0) & jnp.all(lax.is_finite(terms)) & (count >= 0)
        return found, ~usable | sums.far_from_origin(found)

    tests = (weights > 0).astype(np.int32), (weights < 0).astype(np.int32)
    counts, negative = lax.reduce(tests, (np.int32(0),) * 2, _add_pairs, (1,))
    return jax.vmap(of_member)(found, jnp.where(negative > 0, -1, counts).astype(float))


def targets_pay(rows: Rows, count: int) -> bool:
    """Whether `count` times the targets of `rows` outweigh a centred copy of X."""
    return count * rows.targets.shape[1] >= max(2 * rows.X.shape[1], FEWEST_RESAMPLES)


def of_targets(rows: Rows, of_X: sums.FeatureSums, batch: Array) -> sums.TargetSums:
    """For a `batch` of y, (members, m, ...), which stays in its own layout.

    If X's own sums were rounded to float32, so are these products, on columns of unit variance.
    """
    variances = diagonal(of_X.xx)
    spread, shares = root(variances), rows.shares(jnp.sum(of_X.weights))[:, None]
    rows = rows.cleared(of_X.finite)
    shares = cleared(of_X.finite, shares)
    X = shares * rows.centred_X(of_X.x_centre) * reciprocal(spread)
    heaviest = jnp.argmax(shares[:, 0])  # a row that lies within √m deviations of the mean
    rounded = jnp.all(of_X.rounding > epsilon(rows.X) / 2 * variances)

    def of_member(dtype: Any, y: Array) -> sums.TargetSums:
        y = promote(rows.masked(y.reshape(len(y), -1)))
        origin = y[heaviest]
        offset, yy = lax.reduce(
            (shares * (y - origin), shares * (y - origin) ** 2), (0.0, 0.0), _add_pairs, (0,)
        )
        usable = lax.is_finite(yy) & of_X.finite
        origin, offset, yy = cleared(usable, (origin, offset, yy - offset**2))
        size = root(yy)
        xy = (((y - origin) - offset) * reciprocal(size)).astype(dtype).T @ X.astype(dtype)
        xy = cleared(usable, xy.T) * size * spread[:, None]
        return sums.TargetSums(Pair(origin[None], offset[None]), xy, yy, usable)

    def in_type(dtype: Any) -> sums.TargetSums:
        member_bytes = size_in_bytes(batch) // len(batch)
        return mapped_in_tiles(partial(of_member, dtype), batch, member_bytes=member_bytes)

    return lax.cond(any_member(~rounded), lambda: in_type(float), lambda: in_type(rows.X.dtype))


def _add_pairs(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    return left[0] + right[0], left[1] + right[1]
