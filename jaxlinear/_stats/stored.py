"""A summary as the arrays that `Moments` hold: pairs of words in the data's type, by name.

With c columns, the first d of which are features, and K classes:

    size        ()                      (high, low)
    weight      (K,)                    (high, low), in units of the weight's unit
    mean        (K, c)                  (high, low, lowest)
    covariance  (c, d)                  (high, low), in units of both columns' units
    variance    (c − d,)                (high, low), likewise; absent without targets
    unit        (c,) and ()             of the columns and the weight: powers of two
    rounding    (d,), () and (2,)       of each variance's sum, in its units; `Summary`'s epsilons
    shares      ()                      (high, low): the sum of the rows' squared shares of weight
    digest      (4,)                    of the names of the columns, classes and groups

Invalid input shows as NaN in `weight` or `mean`. Pickles hold these names.

A tangent or cotangent of a word is rounded to the data's type, and a fit would magnify that by κ².
So in float32 the covariance's derivative rides on its low word, in whitened coordinates.
"""

from collections.abc import Callable
from functools import reduce
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._linalg.elimination import cholesky_and_inverse
from .._linalg.small import computed_once
from .._math.arithmetic import (
    diagonal,
    epsilon,
    finite_or_zero,
    is_working_type,
    nan_unless,
    plus_on_diagonal,
    promote,
    ratio,
    safe_sqrt,
    tree_where,
    zero_unless,
)
from .._math.compensated import DoubleWord, exact, power_of_two, split, two_sum
from .._math.implicit import plus_tangent_of, with_derivative_of
from .summary import Summary

Stored = dict[str, tuple[Any, ...]]

WORDS = "size", "weight", "mean", "covariance", "variance"
# Of each variance. It balances the tangents' errors along strong directions and along weak ones.
BASIS_FLOOR = 1e-8


def _unit_of(size: Array, dtype: Any) -> Array:
    bound = float(jnp.finfo(dtype).max) ** 0.8
    return jnp.clip(power_of_two(size), 1 / bound, bound)


def store(summary: Summary, dtype: Any, low_words: Summary | None = None) -> Stored:
    """Split a summary into words of `dtype`.

    `low_words` holds what rounding took off the summary's count, weights and covariances.
    """
    d = len(summary.xx)
    finite = summary.finite & jnp.all(summary.y_finite)
    unit = _unit_of(safe_sqrt(jnp.append(summary.variances + summary.rounding, summary.yy)), dtype)
    weight_unit, per_unit = _unit_of(summary.total, dtype), 1 / unit  # exact, as a power of two

    def figures(summary: Summary) -> dict[str, Array]:
        covariance = jnp.vstack([summary.xx, summary.xy.T])
        return {
            "size": summary.count,
            "weight": summary.weights / weight_unit,
            "covariance": covariance * per_unit[:, None] * per_unit[:d],
            "variance": summary.yy * per_unit[d:] * per_unit[d:],
        }

    high = figures(summary)
    low = jax.tree.map(jnp.zeros_like, high) if low_words is None else figures(low_words)
    words = {name: DoubleWord(high[name], low[name]) for name in high}
    centres = zip(summary.x_centre, summary.y_centre, strict=True)
    words["mean"] = DoubleWord(*(jnp.hstack([x, y]) if y.size else x for x, y in centres))
    for name in "weight", "mean", "covariance":
        words[name] = DoubleWord(nan_unless(finite, words[name].high), words[name].low)
    of_sums = summary.rounding * per_unit[:d] * per_unit[:d]
    rounding = lax.stop_gradient((of_sums, summary.data_epsilon, summary.mean_epsilon))
    stored = {name: split(pair, dtype, 2 + (name == "mean")) for name, pair in words.items()}
    if summary.xx.dtype != dtype:
        value = lax.stop_gradient(stored["covariance"])
        low_word = plus_tangent_of(_whitened, promote(value[1]), (value, unit, high["covariance"]))
        stored["covariance"] = value[0], low_word.astype(dtype)
    others = {"shares": split(exact(summary.squared_shares), dtype), "digest": (jnp.zeros(4),)}
    return _without_empty(stored | {"unit": (unit, weight_unit), "rounding": rounding} | others)


def _without_empty(stored: Stored) -> Stored:
    """Drop the targets' variances if there are none, since Orbax refuses empty arrays."""
    return {n: words for n, words in stored.items() if n != "variance" or words[0].shape[-1]}


def _tangent_basis(words: tuple[Array, ...], unit: Array) -> tuple[Array, Array]:
    """L with L Lᵀ near the features' covariance, and L⁻¹. Storing and loading find the same one.

    Large columns are eliminated first, so that their roundings do not reach the small ones.
    """
    high, low = promote(lax.stop_gradient(words))
    order = jnp.argsort(-lax.stop_gradient(unit)[: high.shape[1]])
    square, identity = finite_or_zero(high + low)[order][:, order], jnp.eye(len(order))
    floor = BASIS_FLOOR * jnp.where(diagonal(square) > 0, diagonal(square), 1 / BASIS_FLOOR)
    roots, back = cholesky_and_inverse(plus_on_diagonal(square, floor)), jnp.argsort(order)
    lower, inverse = tree_where(jnp.all(diagonal(roots[0]) > 0), roots, (identity, identity))
    return lower[back], inverse[:, back]


def _on_features(matrix: Array, covariance: Array) -> Array:
    """M C Mᵀ for the features, and C Mᵀ for the targets' rows below them."""
    half = covariance @ matrix.T
    return jnp.vstack([matrix @ half[: len(matrix)], half[len(matrix) :]])


def _whitened(inputs: tuple[tuple[Array, ...], Array, Array]) -> Array:
    words, unit, change = inputs
    return _on_features(_tangent_basis(words, unit)[1], change)


def _unwhitened(inputs: tuple[tuple[Array, ...], Array]) -> Array:
    words, unit = inputs
    return _on_features(_tangent_basis(words, unit)[0], words[1])


def load(stored: Stored, word: Callable[[DoubleWord], Array] = lambda pair: pair.value) -> Summary:
    """Join the words into a summary.

    `word` picks how the count, weights and covariances are read.
    """
    stored_epsilon = epsilon(stored["size"][0])
    stored = {"variance": (jnp.zeros(0),) * 2} | promote(stored)
    (unit, weight_unit), (rounding, data_epsilon, mean_epsilon) = lax.stop_gradient(
        (stored["unit"], stored["rounding"])
    )
    finite = jnp.all(lax.is_finite(jnp.append(stored["weight"][0], stored["mean"][0])))
    size, weights, mean, covariance, variance = (
        DoubleWord(*zero_unless(finite, (stored[name][0], reduce(lax.add, stored[name][1:]))))
        for name in WORDS
    )
    if stored_epsilon > epsilon(size.high):
        low = plus_tangent_of(_unwhitened, lax.stop_gradient(covariance.low), (covariance, unit))
        covariance = DoubleWord(covariance.high, low)
    # In a loop XLA would otherwise redo the last step's arithmetic for each entry that reads these.
    scaled, class_weights, unit, mean = jax.tree.map(
        computed_once, (word(covariance), word(weights) * weight_unit, unit, mean)
    )
    d = scaled.shape[1]
    # Each storing rounds once more, and those errors add up like a random walk.
    once = max(stored_epsilon**2 / 16, epsilon(scaled) / 2) * lax.stop_gradient(diagonal(scaled))
    whole = scaled * unit[:, None] * unit[:d]
    return Summary(
        count=word(size),
        weights=class_weights,
        squared_shares=jnp.add(*stored["shares"]),
        x_centre=DoubleWord(*(part[:, :d] for part in mean)),
        xx=whole[:d],
        rounding=jnp.hypot(zero_unless(finite, rounding), once) * unit[:d] * unit[:d],
        finite=finite,
        data_epsilon=data_epsilon,
        mean_epsilon=mean_epsilon,
        y_centre=DoubleWord(*(part[:1, d:] for part in mean)),
        xy=whole[d:].T,
        yy=word(variance) * unit[d:] * unit[d:],
        y_finite=jnp.full(len(unit) - d, finite),
    )


def merged(first: Stored, second: Stored) -> Stored:
    """Merge two sets of moments. If their names differed, the result is invalid."""
    (own,), (other,) = lax.stop_gradient((first["digest"], second["digest"]))
    alike = jnp.all((own == other) | (own == 0) | (other == 0))
    sides, dtype = [load(first), load(second)], first["size"][0].dtype
    whole = sides[0].merge(sides[1])
    found = store(whole, dtype)
    if whole.xx.dtype == dtype:
        found = with_derivative_of(found, _in_two_words(*lax.stop_gradient((first, second))))
    spoilt = {n: (nan_unless(alike, found[n][0]), *found[n][1:]) for n in WORDS[1:] if n in found}
    return found | spoilt | {"digest": (jnp.where(own == 0, other, own),)}


def _in_two_words(first: Stored, second: Stored) -> Stored:
    """Without a wider working type, the heavier side's sums gain their change in two words.

    Otherwise a long stream of small chunks would lose a rounding at every merge.
    """
    sides, dtype = [load(first), load(second)], first["size"][0].dtype
    heavier = sides[0].total >= sides[1].total
    high, low = (
        tree_where(heavier, load(first, word), load(second, word))
        for word in (itemgetter(0), itemgetter(1))
    )
    covariances = "xx", "xy", "yy"
    first_rest, second_rest = (
        side.replace(**{name: getattr(side, name) - getattr(high, name) for name in covariances})
        for side in sides
    )
    found, lighter = first_rest.merge(second_rest), tree_where(heavier, *sides[::-1])
    share = ratio(high.total, found.total)
    changes = {name: getattr(found, name) + share * getattr(low, name) for name in covariances}
    changes |= {name: getattr(lighter, name) + getattr(low, name) for name in ("count", "weights")}
    words = {name: two_sum(getattr(high, name), change) for name, change in changes.items()}
    high, low = (found.replace(**{n: pair[i] for n, pair in words.items()}) for i in (0, 1))
    return store(high, dtype, low)


def decayed(stored: Stored, factor: Array) -> Stored:
    """Multiply the weights by `factor`. Covariances are per unit of weight, so they stay."""
    usable, summary = (factor >= 0) & lax.is_finite(factor), load(stored)
    factor = zero_unless(usable, factor)
    weights, finite = summary.weights * factor, summary.finite & usable
    new = store(summary.replace(weights=weights, finite=finite), stored["size"][0].dtype)
    found = stored | {"weight": new["weight"], "unit": (stored["unit"][0], new["unit"][1])}

    # Where there is no weight yet, tangents are those of plain sums, and so they fade too.
    no_rows = summary.count == 0
    empty = {"mean": summary.empty_classes, "covariance": no_rows, "variance": no_rows}

    def fading(inputs: tuple[Stored, dict[str, Array], Array]) -> Stored:
        words, empty, factor = inputs
        return {
            name: tuple(
                zero_unless(empty[name], (factor - 1) * (w - lax.stop_gradient(w))) for w in parts
            )
            for name, parts in words.items()
        }

    words = promote({name: stored[name] for name in stored.keys() & empty.keys()})
    found |= plus_tangent_of(fading, words, (words, empty, factor))
    return found | {
        name: zero_unless((factor != 0) | ~usable, found[name]) for name in WORDS if name in found
    }


def upgraded(stored: Stored) -> Stored:
    """Bring the arrays of an older release up to date."""
    old = jax.device_get(stored)
    new = {} if "digest" in old else _lacking_before_the_fourth_release(old)
    (shares,) = (old | new)["shares"]
    new["shares"] = shares, np.zeros_like(shares)
    new = jax.device_put(new) if isinstance(stored["size"][0], Array) else new
    return _without_empty(stored | new)


def _lacking_before_the_fourth_release(old: Stored) -> Stored:
    """The entries that releases 0.1 to 0.3 lack.

    Release 0.1 summed in the data's type, with no units.
    """
    covariance = np.asarray(old["covariance"][0])
    *batch, c, _ = covariance.shape
    eps, ones = np.finfo(covariance.dtype).eps, np.ones(batch, covariance.dtype)
    rounding, data_epsilon = old.get(
        "rounding", (eps / 2 * np.diagonal(covariance, 0, -2, -1), np.asarray(eps * ones))
    )
    return {
        "mean": (*old["mean"], np.zeros_like(old["mean"][0])),
        "unit": old.get("unit", (np.ones((*batch, c), covariance.dtype), ones)),
        "rounding": (rounding, data_epsilon, np.stack([data_epsilon] * 2, -1)),
        "shares": (np.asarray(1 / np.maximum(old["size"][0], 1)),),  # as if the weights were equal
        "digest": (np.zeros((*batch, 4), covariance.dtype),),
    }


def as_jax_takes_it(stored: Stored) -> Stored:
    """With x64 off, split float64 words into float32 ones, which keeps 48 bits.

    JAX would keep 24.
    """
    dtype = stored["size"][0].dtype
    if jax.dtypes.canonicalize_dtype(dtype) == dtype:
        return stored

    def narrowed(high: Any, *low: Any) -> tuple[Any, ...]:
        first = np.asarray(high, np.float32)
        rest = (high - first) + sum(low)
        second = np.asarray(rest, np.float32)
        return (first, second, np.asarray(rest - second, np.float32))[: 1 + len(low)]

    return stored | {
        name: narrowed(*jax.device_get(stored[name])) for name in stored.keys() & {*WORDS, "shares"}
    }


def with_columns(stored: Stored, features: Array, targets: Array) -> Stored:
    """The features and the targets at these positions."""
    columns = jnp.append(features, len(features) + targets)
    (unit, weight_unit), (rounding, *epsilons) = stored["unit"], stored["rounding"]

    high, low = (word[columns][:, features] for word in stored["covariance"])
    if not is_working_type(high):
        inputs = promote(stored["covariance"]), unit, columns, features
        low = plus_tangent_of(_reordered, promote(lax.stop_gradient(low)), inputs)
    if "variance" in stored:
        stored = stored | {"variance": tuple(word[targets] for word in stored["variance"])}
    return stored | {
        "mean": tuple(word[:, columns] for word in stored["mean"]),
        "covariance": (high, low),
        "unit": (unit[columns], weight_unit),
        "rounding": (rounding[features], *epsilons),
    }


def _reordered(inputs: tuple[tuple[Array, ...], Array, Array, Array]) -> Array:
    words, unit, rows, columns = inputs
    moved = words, _unwhitened((words, unit))
    words, change = jax.tree.map(lambda a: a[rows][:, columns], moved)
    return _whitened((words, unit[rows], change))


def with_members(stored: Stored, places: np.ndarray) -> Stored:
    """The members of a batch at these positions; one that is out of range has no rows."""
    return jax.tree.map(lambda word: jnp.take(word, places, 0, mode="fill", fill_value=0), stored)


def with_classes(stored: Stored, places: np.ndarray) -> Stored:
    """The classes at these positions. One that is out of range has no rows."""
    return stored | {
        name: tuple(
            jnp.take(word, places, axis, mode="fill", fill_value=0) for word in stored[name]
        )
        for name, axis in [("weight", -1), ("mean", -2)]
    }
