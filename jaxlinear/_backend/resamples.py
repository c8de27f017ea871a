"""The sums of many weightings of the same rows, as one product."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import IN_BOUNDS, cleared, finite_or_zero, promote, reciprocal
from .._math.rows import Rows
from . import sums
from .slabs import sum_over_slabs

FEWEST_RESAMPLES = 8
MOST_COLUMNS = 64


def pays(rows: Rows, count: int) -> bool:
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

    def of_slab(slab: Rows, weights: Array) -> list[Array]:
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
        marks = jnp.where(w < 0, jnp.nan, (w > 0) & slab.present).astype(np.float32)
        return [w.astype(float) @ slab.masked(jnp.hstack(terms)), promote(jnp.sum(marks, 1))]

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
        found = sums.centred(raw, origins, sums.Tally(finite_or_zero(count), jnp.ones(())))
        usable = (bad[0] == 0) & jnp.all(lax.is_finite(terms)) & (count >= 0)
        return found, ~usable | sums.far_from_origin(found)

    return jax.vmap(of_member)(*found)
