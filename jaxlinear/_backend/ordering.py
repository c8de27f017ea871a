"""Putting rows in order of a key."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._math.arithmetic import IN_BOUNDS

FEWEST_LANES, MOST_LANES = 8, 256


def by_sorting(keys: Array, n_keys: int) -> tuple[Array, Array]:
    counts = jnp.zeros(n_keys, jnp.int32).at[keys].add(1, **IN_BOUNDS)
    return lax.sort((keys, lax.iota(jnp.int32, len(keys))), num_keys=1)[1], counts


def by_counting(keys: Array, n_keys: int) -> tuple[Array, Array]:
    """A counting sort, with stretches of the keys counted side by side: XLA's CPU sort is slow."""
    lanes = min(2 * len(keys) // n_keys, len(keys) // MOST_LANES, MOST_LANES)
    if lanes < FEWEST_LANES:
        return by_sorting(keys, n_keys)
    padded = jnp.pad(keys, (0, -len(keys) % lanes), constant_values=n_keys).reshape(lanes, -1)
    cells = padded + lax.iota(jnp.int32, lanes)[:, None] * (n_keys + 1)

    def count(table: Array, cells: Array) -> tuple[Array, Array]:
        table = table.at[cells].add(1, unique_indices=True, **IN_BOUNDS)
        return table, table.at[cells].get(**IN_BOUNDS) - 1

    empty = jnp.zeros(lanes * (n_keys + 1), jnp.int32)
    table, ranks = lax.scan(count, empty, cells.T)
    table = table.reshape(lanes, -1)
    counts = jnp.sum(table, 0, dtype=jnp.int32)
    _, starts = lax.scan(
        lambda at, row: (at + row, at), jnp.cumsum(counts, dtype=jnp.int32) - counts, table
    )
    places = (starts.ravel().at[cells].get(**IN_BOUNDS) + ranks.T).ravel()
    order = (
        jnp.zeros_like(places)
        .at[places]
        .set(lax.iota(jnp.int32, len(places)), unique_indices=True, **IN_BOUNDS)
    )
    return order[: len(keys)], counts[:n_keys]


def stable_order(keys: Array) -> Array:
    """Of any numbers. Where a key and its place fit in one word, XLA sorts several times faster."""
    places = lax.iota(jnp.int32, len(keys))
    if keys.dtype != jnp.int32 or not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        return lax.sort((keys, places), num_keys=1)[1]
    words = keys.astype(jnp.int64) << 32 | places
    return lax.sort(words, is_stable=False).astype(jnp.int32)
