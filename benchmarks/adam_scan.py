"""Least squares by Adam, as a user of optax writes it."""

from typing import Any

import jax
import jax.numpy as jnp
import optax


def adam_scan(X: Any, y: Any) -> Any:
    adam, start = optax.adam(0.05), jnp.zeros(X.shape[1] + 1)

    def step(state: Any, _: None) -> Any:
        theta, memory = state
        loss, slope = jax.value_and_grad(lambda t: jnp.mean((X @ t[1:] + t[0] - y) ** 2))(theta)
        updates, memory = adam.update(slope, memory)
        return (theta + updates, memory), loss

    (theta, _), losses = jax.lax.scan(step, (start, adam.init(start)), length=500)
    return theta[1:], losses
