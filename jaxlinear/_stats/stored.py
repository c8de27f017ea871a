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

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import choose, cleared, diagonal, epsilon, nan_unless, promote, ratio, root
from .._math.compensated import Pair, exact, power_of_two, split, two_sum
from .summary import Summary

Stored = dict[str, tuple[Any, ...]]

WORDS = "size", "weight", "mean", "covariance", "variance"


def _unit_of(size: Array, dtype: Any) -> Array:
    bound = float(jnp.finfo(dtype).max) ** 0.8
    return jnp.clip(power_of_two(size), 1 / bound, bound)


def store(summary: Summary, dtype: Any, low_words: Summary | None = None) -> Stored:
    """`low_words` holds what the summary's count, weights and covariances have rounded away."""
    d = len(summary.xx)
    finite = summary.finite & jnp.all(summary.y_finite)
    unit = _unit_of(root(jnp.append(summary.variances + summary.rounding, summary.yy)), dtype)
    weight_unit = _unit_of(summary.total, dtype)

    def figures(summary: Summary) -> dict[str, Array]:
        covariance = jnp.vstack([summary.xx, summary.xy.T])
        return {
            "size": summary.count,
            "weight": summary.weights / weight_unit,
            "covariance": covariance / unit[:, None] / unit[:d],
            "variance": summary.yy / unit[d:] / unit[d:],
        }

    high = figures(summary)
    low = jax.tree.map(jnp.zeros_like, high) if low_words is None else figures(low_words)
    words = {name: Pair(high[name], low[name]) for name in high}
    centres = zip(summary.x_centre, summary.y_centre, strict=True)
    words["mean"] = Pair(*(jnp.hstack([x, y]) if y.size else x for x, y in centres))
    for name in "weight", "mean", "covariance":
        words[name] = Pair(nan_unless(finite, words[name].high), words[name].low)
    rounding = lax.stop_gradient((summary.rounding / unit[:d] / unit[:d], summary.data_epsilon))
    stored = {name: tuple(split(pair, dtype)) for name, pair in words.items()}
    return stored | {"unit": (unit, weight_unit), "rounding": rounding}


def load(stored: Stored, word: Callable[[Pair], Array] = lambda pair: pair.value) -> Summary:
    """`word` picks what the count, the weights and the covariances are read as."""
    stored_epsilon, stored = epsilon(stored["size"][0]), promote(stored)
    (unit, weight_unit), (rounding, data_epsilon) = lax.stop_gradient(
        (stored["unit"], stored["rounding"])
    )
    finite = jnp.all(lax.is_finite(jnp.append(stored["weight"][0], stored["mean"][0])))
    size, weights, mean, covariance, variance = (
        Pair(*cleared(finite, stored[name])) for name in WORDS
    )
    d, scaled = covariance.high.shape[1], word(covariance)
    # Each storing rounds once more, and those errors add up like a random walk.
    once = max(stored_epsilon**2 / 16, epsilon(scaled) / 2) * lax.stop_gradient(diagonal(scaled))
    whole = scaled * unit[:, None] * unit[:d]
    return Summary(
        count=word(size),
        weights=word(weights) * weight_unit,
        x_centre=Pair(*(part[:, :d] for part in mean)),
        xx=whole[:d],
        rounding=jnp.hypot(cleared(finite, rounding), once) * unit[:d] * unit[:d],
        finite=finite,
        data_epsilon=data_epsilon,
        y_centre=Pair(*(part[:1, d:] for part in mean)),
        xy=whole[d:].T,
        yy=word(variance) * unit[d:] * unit[d:],
        y_finite=jnp.full(len(unit) - d, finite),
    )


def merged(first: Stored, second: Stored) -> Stored:
    """Without a wider working type, the heavier side's sums gain their change in two words.

    Otherwise a long stream of small chunks would lose a rounding at every merge.
    """
    sides, dtype = [load(first), load(second)], first["size"][0].dtype
    if sides[0].xx.dtype != dtype:
        return store(sides[0].merge(sides[1]), dtype)
    heavier = sides[0].total >= sides[1].total
    high, low = (
        choose(heavier, load(first, word), load(second, word))
        for word in (itemgetter(0), itemgetter(1))
    )
    covariances = "xx", "xy", "yy"
    first_rest, second_rest = (
        side.replace(**{name: getattr(side, name) - getattr(high, name) for name in covariances})
        for side in sides
    )
    found, lighter = first_rest.merge(second_rest), choose(heavier, *sides[::-1])
    share = ratio(high.total, found.total)
    changes = {name: getattr(found, name) + share * getattr(low, name) for name in covariances}
    changes |= {name: getattr(lighter, name) + getattr(low, name) for name in ("count", "weights")}
    words = {name: two_sum(getattr(high, name), change) for name, change in changes.items()}
    high, low = (found.replace(**{n: pair[i] for n, pair in words.items()}) for i in (0, 1))
    return store(high, dtype, low)


def decayed(stored: Stored, factor: Array) -> Stored:
    """Covariances are per unit of weight, so only the weights change."""
    dtype, (unit, weight_unit) = stored["size"][0].dtype, stored["unit"]
    usable = (factor >= 0) & lax.is_finite(factor)
    weights = Pair(*promote(stored["weight"])).value * cleared(usable, factor)
    weights *= lax.stop_gradient(weight_unit)
    new_unit = _unit_of(jnp.sum(weights), dtype)
    words = split(exact(nan_unless(usable, weights / new_unit)), dtype)
    found = stored | {"weight": tuple(words), "unit": (unit, new_unit)}
    return found | {name: cleared(factor != 0, found[name]) for name in WORDS}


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
    return _with_columns(stored, np.array(order), np.arange(c - d))


def with_targets(stored: Stored, order: list[int]) -> Stored:
    return _with_columns(stored, np.arange(stored["covariance"][0].shape[-1]), np.array(order))


def _with_columns(stored: Stored, features: np.ndarray, targets: np.ndarray) -> Stored:
    columns = np.append(features, stored["covariance"][0].shape[-1] + targets)
    (unit, weight_unit), (rounding, data_epsilon) = stored["unit"], stored["rounding"]
    return stored | {
        "mean": tuple(word[..., columns] for word in stored["mean"]),
        "covariance": tuple(word[..., columns, :][..., features] for word in stored["covariance"]),
        "variance": tuple(word[..., targets] for word in stored["variance"]),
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
