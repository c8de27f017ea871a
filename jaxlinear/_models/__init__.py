"""The models: plain `jax.numpy` on one data set."""
