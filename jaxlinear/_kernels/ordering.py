"""Putting rows in order of a small integer key."""

import jax.numpy as jnp
from jax import Array, lax


def order_by(keys: Array, n_keys: int) -> tuple[Array, Array]:
    """The stable order of `keys`, which are below `n_keys`, and how often each occurs."""
    counts = jnp.zeros(n_keys, jnp.int32).at[keys].add(1, mode="promise_in_bounds")
    return lax.sort((keys, lax.iota(jnp.int32, len(keys))), num_keys=1)[1], counts
