"""Double-word arithmetic: about twice the working precision, from the working dtype alone."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .arithmetic import finite_or_zero


class DoubleWord(NamedTuple):
    """The unevaluated sum `high + low`."""

    high: Array
    low: Array

    @property
    def value(self) -> Array:
        return self.high + self.low


def exact(x: Array) -> DoubleWord:
    return DoubleWord(x, jnp.zeros_like(x))


def rounded_once(x: Array) -> Array:
    """Drop the last bit of a product, so that every use of it sees the same value.

    The compiler may fuse the product into an FMA for one word and not for the other.
    """
    info = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, info.nexp, info.nmant - 1)


def two_sum(a: Array, b: Array) -> DoubleWord:
    total = a + b
    from_b = total - a
    return DoubleWord(total, (a - (total - from_b)) + (b - from_b))


def add(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    high, error = two_sum(a.high, b.high)
    return two_sum(high, error + (a.low + b.low))


def subtract(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return add(a, DoubleWord(-b.high, -b.low))


def _halves(x: Array) -> tuple[Array, Array]:
    # The compiler would fuse the usual multiply-and-subtract split into an FMA.
    info = jnp.finfo(x.dtype)
    upper = lax.reduce_precision(x, info.nexp, (info.nmant - 1) // 2)
    return upper, x - upper


def multiply(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    a_upper, a_lower = _halves(a.high)
    b_upper, b_lower = _halves(b.high)
    high, first_error = two_sum(a_upper * b_upper, a_upper * b_lower)
    high, second_error = two_sum(high, a_lower * b_upper)
    small = a_lower * b_lower + (a.high * b.low + a.low * b.high)
    return two_sum(high, first_error + second_error + small)


def total(a: DoubleWord, axis: int) -> DoubleWord:
    zero = jnp.zeros((), a.high.dtype)
    return lax.reduce(a, DoubleWord(zero, zero), add, (axis,))


def power_of_two(x: Array) -> Array:
    """A power of two near x, or 1 at 0: scaling by it rounds nothing."""
    near = lax.reduce_precision(lax.stop_gradient(x), jnp.finfo(x.dtype).nexp, 0)
    return lax.select((near > 0) & lax.is_finite(near), near, lax.full_like(near, 1))


def split(pair: DoubleWord, dtype: Any, count: int = 2) -> tuple[Array, ...]:
    """Split `pair` into `count` words of `dtype` that add up to it.

    The first carries the derivative.
    """
    info, words = jnp.finfo(dtype), []
    for _ in range(count):
        # Not a cast and back, which XLA deletes on a GPU.
        words.append(lax.reduce_precision(pair.value, info.nexp, info.nmant))
        pair = lax.stop_gradient(DoubleWord((pair.high - words[-1]) + pair.low, pair.low * 0))
    return tuple(word.astype(dtype) for word in words)


def low_word(x: Array, dtype: Any) -> Array:
    """What rounding x to `dtype` takes off it."""
    return finite_or_zero(split(exact(x), dtype)[1])
