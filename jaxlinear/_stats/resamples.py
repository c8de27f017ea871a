"""The summaries of many weightings of the same rows, as one product."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._kernels.arithmetic import IN_BOUNDS, epsilon, finite_or_zero, reciprocal, where
from .._kernels.device import widen, working_type
from .._kernels.products import Products
from .._kernels.slabs import sum_over_slabs
from .rows import Rows
from .summary import Summary
from .sums import from_products

FEWEST_RESAMPLES = 8
MOST_COLUMNS = 64
MOST_CANCELLATION = 64


def pays(rows: Rows, count: int) -> bool:
    """Whether `count` resamples pay for forming each row's products."""
    columns = rows.X.shape[1] + rows.targets.shape[1]
    return rows.labels is None and count >= FEWEST_RESAMPLES and columns <= MOST_COLUMNS


def summaries(rows: Rows) -> tuple[Summary, Array]:
    """A batch, for weights of (resamples, m), and which members lie far from the shared origin."""
    assert rows.weights is not None
    (m, d), weights = rows.X.shape, rows.weights
    t = rows.targets.shape[1]
    upper = np.triu_indices(d)

    # The first resample's mean is the origin, since junk in the others' absent rows cannot move it.
    table = jnp.hstack([rows.X, rows.targets])
    first = finite_or_zero(widen(weights[0].astype(table.dtype)))
    origin = first * reciprocal(jnp.sum(first)) @ widen(finite_or_zero(table))

    def of_slab(slab: tuple[Array, Array], fresh: Array | None, weights: Array) -> list[Array]:
        z = widen(slab[0]) - origin
        bad = ~lax.is_finite(z * z)
        X, y = jnp.split(where(bad, 0, z), [d], 1)
        w = lax.dynamic_slice_in_dim(weights, slab[1][0], len(z), 1)
        w = w.astype(working_type()) * (1 if fresh is None else fresh)
        ones = jnp.stack([jnp.ones(len(z)), jnp.any(bad[:, :d], 1)], 1).astype(z.dtype)
        of_X = jnp.hstack([ones, X, X[:, upper[0]] * X[:, upper[1]]])
        of_y = jnp.hstack(
            [bad[:, d:], y, y * y, (X[:, :, None] * y[:, None]).reshape(len(z), d * t)]
        )
        marks = where(w < 0, jnp.nan, (w > 0).astype(w.dtype))
        return [w @ of_X, w @ of_y, jnp.sum(marks, 1)]

    row_bytes = len(weights) + (d + t) ** 2 // 2
    places = lax.iota(jnp.int32, m)
    found = sum_over_slabs(of_slab, (table, places), weights, least=256, extra_bytes=row_bytes)
    place = np.zeros((d, d), np.int32)
    place[upper] = place.T[upper] = np.arange(len(upper[0]))

    def summary(of_X: Array, of_y: Array, count: Array) -> tuple[Summary, Array]:
        total, bad, x, xx = jnp.split(of_X, [1, 2, 2 + d])
        bad_y, y, yy, xy = jnp.split(of_y, [t, 2 * t, 3 * t])
        targets = (where(bad_y != 0, jnp.nan, y), xy.reshape(d, t), yy) if t else (None,) * 3
        sums = Products(total, x[None], xx.at[place].get(**IN_BOUNDS), *targets)
        scale = where(bad[0] != 0, jnp.nan, 1 + 0 * count)
        origins = origin[None, :d], origin[None, d:] if t else None
        found = from_products(
            sums, origins, finite_or_zero(count), scale, epsilon(x), epsilon(rows.X)
        )
        near = jnp.all(found.rounding <= MOST_CANCELLATION * epsilon(x) * found.variances)
        if t:
            near &= jnp.all(yy <= MOST_CANCELLATION * found.total * found.y.yy)
        return found, ~(near & found.valid)

    return jax.vmap(summary)(*found)
