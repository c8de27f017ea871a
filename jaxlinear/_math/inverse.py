"""The inverse of a small positive-definite matrix, with no library call to deadlock a batch."""

import jax
import jax.numpy as jnp
from jax import Array, lax


@jax.custom_jvp
def small_inverse(matrix: Array) -> Array:
    places = jnp.arange(len(matrix))

    def exchange(k: Array, work: Array) -> Array:  # Gauss-Jordan elimination, in place
        here = places == k
        row = jnp.where(here, 1, work[k]) / work[k, k]
        others = jnp.where(here[None], 0, work) - work[:, k, None] * row[None]
        return jnp.where(here[:, None], row[None], others)

    return lax.fori_loop(0, len(matrix), exchange, matrix)


@small_inverse.defjvp
def _small_inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = small_inverse(*primals)
    return inverse, -jnp.linalg.multi_dot([inverse, *tangents, inverse], precision="highest")
