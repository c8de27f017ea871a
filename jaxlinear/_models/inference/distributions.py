"""Tails of Student's t and Fisher's F, from the special functions in `jax.scipy`."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from ..._math.arithmetic import epsilon, nan_unless


def _many(df: Array) -> Array:
    """Where the incomplete beta function, which loses about df roundings, yields to a series."""
    return df > 4 * epsilon(df) ** -0.25


def f_tail(f: Array, top: Array, bottom: Array) -> Array:
    """P(F > f) for (top, bottom) degrees of freedom."""
    f, top, bottom = jnp.broadcast_arrays(f, *lax.stop_gradient((top, bottom)))
    a, b, odds = top / 2, bottom / 2, f * top / bottom
    many = _many(bottom) & (top * 20 < bottom)
    few_b = jnp.where(many, 1, b)
    # Each form gets the argument that is near zero, since 1 − x would be rounded.
    # Stacked, because every call of a special function is a loop of its own.
    shapes = jnp.stack([few_b, a])
    upper, lower = special.betainc(
        shapes, shapes[::-1], jnp.stack([1 / (1 + odds), odds / (1 + odds)])
    )
    exact = jnp.where(lower < 0.5, 1 - lower, upper)

    # In u = −log x the beta density is a gamma density times (sinh(u/2) / (u/2))^(a − 1), which
    # is 1 + (a − 1) u²/24 + (a − 1)(5a − 7) u⁴/5760 + ...; integrate that term by term.
    rate = b + (a - 1) / 2
    x = rate * jnp.log1p(odds)
    second = (a - 1) * a * (a + 1) / (24 * rate**2)
    fourth = second * (5 * a - 7) * (a + 2) * (a + 3) / (240 * rate**2)
    tails = special.gammaincc(jnp.stack([a, a + 2, a + 4]), x[None])
    terms = tails[0] + second * tails[1] + fourth * tails[2]
    return jnp.where(many, terms / (1 + second + fourth), exact)


def t_two_tails(t: Array, df: Array) -> Array:
    """P(|T| > |t|)."""
    return f_tail(t**2, jnp.ones_like(df), df)


def t_critical(level: Array, df: Array) -> Array:
    """The t with P(|T| ≤ t) = level, by bisection of log t, starting from the normal quantile."""
    low = jnp.log(-special.ndtri((1 - level) / 2))
    high = -jnp.log((1 - level) * jnp.pi / 2)  # one degree of freedom has the longest tail

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bounds[0] + bounds[1]) / 2
        short = t_two_tails(jnp.exp(middle), df) > 1 - level
        return jnp.where(short, middle, bounds[0]), jnp.where(short, bounds[1], middle)

    start = low + 0 * df, jnp.maximum(high, low + 1) + 0 * df
    low, high = lax.fori_loop(0, jnp.finfo(df.dtype).nmant + 5, halve, start)
    return nan_unless((df > 0) & (level > 0) & (level < 1), jnp.exp((low + high) / 2))
