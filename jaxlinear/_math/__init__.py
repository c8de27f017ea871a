"""Plain `jax.numpy` that every layer uses. It knows no device."""
