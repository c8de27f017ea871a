"""A summary as the arrays that `Moments` hold: pairs of words in the data's type, by name.

With c columns, the first d of which are features, and K classes:

    size        ()                      (high, low)
    weight      (K,)                    (high, low), in units of the weight's unit
    mean        (K, c)                  (high, low)
    covariance  (c, d)                  (high, low), in units of both columns' units
    variance    (c − d,)                (high, low), likewise
    unit        (c,) and ()             of the columns and the weight: powers of two
    rounding    (d,) and ()             of each variance's sum, in its units, and of the data

Invalid input shows as NaN in `weight` or `mean`. Pickles hold these names.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._kernels.arithmetic import cleared, diagonal, epsilon, nan_unless, root, short_sum
from .._kernels.compensated import Pair, exact, power_of_two, split
from .._kernels.device import widen
from .summary import Summary, Targets

Stored = dict[str, tuple[Any, ...]]

WORDS = "size", "weight", "mean", "covariance", "variance"


def store(summary: Summary, dtype: Any) -> Stored:
    bound = float(jnp.finfo(dtype).max) ** 0.8

    def unit_of(size: Array) -> Array:
        return jnp.clip(power_of_two(size), 1 / bound, bound)

    mean, covariance, variance = summary.mean, summary.xx, summary.xx[0, :0]
    finite, d = summary.finite, len(summary.xx)
    sizes = root(summary.variances + summary.rounding)
    if summary.targets is not None:
        y = summary.y
        mean = Pair(*map(jnp.hstack, zip(mean, y.mean, strict=True)))
        covariance, variance = jnp.vstack([covariance, y.xy.T]), y.yy
        finite, sizes = finite & jnp.all(y.finite), jnp.append(sizes, root(y.yy))
    unit, weight_unit = unit_of(sizes), unit_of(summary.total)
    words = (
        exact(summary.count),
        exact(nan_unless(finite, summary.weights / weight_unit)),
        Pair(nan_unless(finite, mean.high), mean.low),
        exact(nan_unless(finite, covariance / unit[:, None] / unit[:d])),
        exact(variance / unit[d:] / unit[d:]),
    )
    rounding = lax.stop_gradient((summary.rounding / unit[:d] / unit[:d], summary.data_epsilon))
    stored = {name: tuple(split(pair, dtype)) for name, pair in zip(WORDS, words, strict=True)}
    return stored | {"unit": (unit, weight_unit), "rounding": rounding}


def load(stored: Stored) -> Summary:
    stored_epsilon = epsilon(stored["size"][0])
    stored = widen(stored)
    (unit, weight_unit), (rounding, data_epsilon) = lax.stop_gradient(
        (stored["unit"], stored["rounding"])
    )
    finite = lax.is_finite(short_sum(stored["weight"][0])) & jnp.all(
        lax.is_finite(stored["mean"][0])
    )
    size, weights, mean, covariance, variance = (
        Pair(*cleared(finite, stored[name])) for name in WORDS
    )
    d, scaled = covariance.high.shape[1], covariance.value
    # Each storing rounds once more, and those errors add up like a random walk.
    once = max(stored_epsilon**2 / 16, epsilon(scaled) / 2) * lax.stop_gradient(diagonal(scaled))
    covariance = scaled * unit[:, None] * unit[:d]
    targets = None
    if len(unit) > d:
        y_mean, yy = Pair(*(word[:, d:] for word in mean)), variance.value * unit[d:] * unit[d:]
        targets = Targets(y_mean, covariance[d:].T, yy, jnp.full(len(yy), finite))
    return Summary(
        size.value,
        weights.value * weight_unit,
        Pair(*(word[:, :d] for word in mean)),
        covariance[:d],
        jnp.hypot(cleared(finite, rounding), once) * unit[:d] * unit[:d],
        data_epsilon,
        finite,
        targets,
    )


def upgraded(stored: Stored) -> Stored:
    """From release 0.1, whose sums were in the data's type and had no units."""
    covariance = np.asarray(jax.device_get(stored["covariance"][0]))
    *batch, c, _ = covariance.shape
    eps, ones = np.finfo(covariance.dtype).eps, np.ones(batch, covariance.dtype)
    new = {
        "unit": (np.ones((*batch, c), covariance.dtype), ones),
        "rounding": (eps / 2 * np.diagonal(covariance, 0, -2, -1), np.asarray(eps * ones)),
    }
    on_device = isinstance(stored["size"][0], Array)
    return stored | (jax.device_put(new) if on_device else new)


def as_jax_takes_it(stored: Stored) -> Stored:
    """With x64 off JAX would round float64 words one by one; split anew, they keep 48 bits."""
    dtype = stored["size"][0].dtype
    if jax.dtypes.canonicalize_dtype(dtype) == dtype:
        return stored

    def narrowed(high: Any, low: Any) -> tuple[Any, Any]:
        rounded = np.asarray(high, np.float32)
        return rounded, np.asarray((high - rounded) + low, np.float32)

    return stored | {name: narrowed(*jax.device_get(stored[name])) for name in WORDS}


def with_features(stored: Stored, order: list[int]) -> Stored:
    """The features at these places, and then the targets."""
    *_, c, d = stored["covariance"][0].shape
    features, columns = np.array(order), np.r_[order, d:c].astype(int)
    (unit, weight_unit), (rounding, data_epsilon) = stored["unit"], stored["rounding"]
    return stored | {
        "mean": tuple(word[..., columns] for word in stored["mean"]),
        "covariance": tuple(word[..., columns, :][..., features] for word in stored["covariance"]),
        "unit": (unit[..., columns], weight_unit),
        "rounding": (rounding[..., features], data_epsilon),
    }


def with_members(stored: Stored, places: np.ndarray) -> Stored:
    """The members of a batch at these places; one that is out of range has no rows."""
    return jax.tree.map(lambda word: jnp.take(word, places, 0, mode="fill", fill_value=0), stored)


def with_classes(stored: Stored, places: np.ndarray) -> Stored:
    """Likewise for the classes."""
    return stored | {
        name: tuple(
            jnp.take(word, places, axis, mode="fill", fill_value=0) for word in stored[name]
        )
        for name, axis in [("weight", -1), ("mean", -2)]
    }
