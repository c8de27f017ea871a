"""Canonical correlation analysis as a generalised eigenproblem, on scikit-learn's Linnerud data."""

import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from sklearn.datasets import load_linnerud

import jaxlinear as jl

exercise, body = load_linnerud(return_X_y=True)
d, both = exercise.shape[1], jl.moments(jnp.hstack([exercise, body])).scatter
within = block_diag(both[:d, :d], both[d:, d:])
pairs = jl.eigenpairs(both - within, within, n_components=d)

print("canonical correlations:", *(f"{value:.3f}" for value in pairs.values))
print("the first pair of weights:", pairs.vectors[0, :d], pairs.vectors[0, d:])
