"""X @ coef + intercept, computed so that data far from zero keeps its digits.

There the two terms are huge and cancel. So a prediction is (X − origin) @ coef + level, for an
origin near the data, and level = origin @ coef + intercept is summed in twice the precision.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._api.predicting import rounded_off
from ..._math import compensated as double
from ..._math.arithmetic import finite_or_zero, promote, zero_unless
from ..._math.compensated import DoubleWord, exact, split
from ..._math.implicit import with_derivative, with_derivative_of
from ..._math.rows import Rows
from .solve import Estimate

# The origin, (d,); what rounding took off `coef`; and two such words for `intercept`.
Digits = tuple[Array, Array, Array]
# The intercept is a sum, which is good to this many roundings of its terms.
INTERCEPT_ROUNDINGS = 8


class Line(NamedTuple):
    origin: Array  # (d,)
    coef: Array  # (d, t)
    level: DoubleWord  # (t,); the low word has the derivative

    def deviations(self, X: Array) -> Array:
        """The predictions less `level.high`. X has had the origin subtracted."""
        return X @ self.coef + self.level.low

    def at(self, rows: Rows) -> Array:
        return self.deviations(rows.centred_X([self.origin[None]])) + self.level.high


def digits_of(found: Estimate, target_shape: tuple[int, ...], dtype: Any) -> Digits:
    """A fit's hidden fields: the origin, and what rounding to `dtype` takes off the others."""
    coef, intercept, x_centre, y_centre = lax.stop_gradient(
        (found.coef, found.intercept, found.x_centre, found.y_centre)
    )
    origin = promote(split(x_centre, dtype)[0][0])
    high, low = promote(split(exact(coef), dtype))
    rise = ((origin - x_centre.high[0]) - x_centre.low[0]) @ coef
    level = double.two_sum(y_centre.high[0], y_centre.low[0] + rise)
    rest = double.subtract(level, _product(origin, DoubleWord(high, low), dtype))
    rest = double.subtract(rest, exact(promote(split(exact(intercept), dtype)[0])))
    low, first, second = map(finite_or_zero, promote((low, *split(rest, dtype))))
    if coef.dtype != dtype:
        low, first = _sending((low, first), (found.coef, found.intercept), dtype)
    words = jnp.stack([first, second]).reshape(2, *target_shape)
    return origin, low.reshape(len(low), *target_shape), words


def line_of(coef: Array, intercept: Array, digits: Digits, dtype: Any) -> Line:
    """Build the `Line`, in the working type, from the fields of a fit of type `dtype`."""
    coef = coef.astype(float)
    intercept = jnp.broadcast_to(intercept, coef.shape[1:]).astype(float)
    origin, coef_low, words = digits
    if coef_low.shape != coef.shape:  # the fit has been cut down to some columns or targets
        origin, coef_low = jnp.zeros(len(coef)), jnp.zeros_like(coef)
        words = jnp.zeros((2, *intercept.shape))
    coef, coef_low = (part.reshape(len(coef), -1) for part in (coef, coef_low))
    origin, intercept, words = lax.stop_gradient(origin), intercept.ravel(), words.reshape(2, -1)

    terms = INTERCEPT_ROUNDINGS * (jnp.abs(intercept) + jnp.abs(origin) @ jnp.abs(coef))
    low, rest = rounded_off(coef, coef_low, dtype), rounded_off(intercept, words, dtype, terms)
    rest = zero_unless(rest[0] == words[0], rest)  # the second word goes with the first
    words_of_coef, fixed = lax.stop_gradient((DoubleWord(coef, low), exact(intercept)))
    level = double.add(double.add(fixed, DoubleWord(*rest)), _product(origin, words_of_coef, dtype))
    first = rest[0]
    if coef.dtype != dtype:
        low, first = _receiving((low, first), (coef_low, words[0]), dtype)
    coef += low
    plain = origin @ coef + (intercept + first)
    return Line(origin, coef, DoubleWord(level.high, with_derivative_of(plain, level.low)))


def _product(origin: Array, coef: DoubleWord, dtype: Any) -> DoubleWord:
    """origin @ coef. Products of words that are narrower than the working type are exact."""
    if origin.dtype == dtype:
        return double.total(double.multiply(exact(origin[:, None]), coef), 0)
    return double.total(DoubleWord(*(origin[:, None] * word for word in coef)), 0)


# The derivatives of `coef` and `intercept` cancel just as their values do, so they need low words
# too. A tangent travels from the fit to the prediction, and a cotangent the other way. The side
# that it leaves puts into the low word what rounding takes off it, and the other side adds that.


def _sending(lows: Any, fields: Any, dtype: Any) -> Any:
    """On the fit's side: `lows`, which carry the rest of the tangents of `fields`."""
    return _carrying(lows, fields, _rest_in(dtype), lambda change: change)


def _receiving(lows: Any, stored: Any, dtype: Any) -> Any:
    """On the prediction's side: `lows`, with the tangents that the `stored` words carry."""
    return _carrying(lows, stored, lambda change: change, _rest_in(dtype))


def _rest_in(dtype: Any) -> Callable[[Array], Array]:
    info = jnp.finfo(dtype)
    return lambda x: finite_or_zero(x - lax.reduce_precision(x, info.nexp, info.nmant))


def _carrying(lows: Any, sources: Any, of_tangent: Any, of_cotangent: Any) -> Any:
    def two_ways(change: Array) -> Array:
        # This is JAX's one public way to give a linear map and its transpose apart.
        return lax.custom_linear_solve(
            lambda x: x, change, lambda _, x: of_tangent(x), lambda _, x: of_cotangent(x)
        )

    return with_derivative(lambda _, __, moved: jax.tree.map(two_ways, moved), lows, sources)


def digits_from_level(coef: Any, intercept: Any, origin: Any, coef_low: Any, level: Any) -> Any:
    """Convert the hidden fields of release 0.4, which held the prediction at the origin.

    The arrays are on the host, and may have leading axes.
    """
    batch, dtype = origin.shape[:-1], coef.dtype
    slopes = (coef.astype(np.longdouble) + coef_low).reshape(*origin.shape, -1)
    rest = (level[0].astype(np.longdouble) + level[1]).reshape(*batch, -1)
    rest -= np.sum(origin[..., None] * slopes, -2)
    rest = rest.reshape(np.shape(intercept)) - intercept
    words = rest.astype(dtype), (rest - rest.astype(dtype)).astype(dtype)
    return origin, coef_low, np.stack(words, len(batch))
