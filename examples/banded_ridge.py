"""Banded ridge: learn a penalty for each band of features, by descent on a validation loss."""

import jax.numpy as jnp
import numpy as np
import optax

import jaxlinear as jl

rng = np.random.default_rng(0)
BANDS = np.repeat([0, 1], [10, 90])  # only the first band carries signal
X = rng.normal(size=(600, len(BANDS)))
Y = X[:, :10] @ rng.normal(size=(10, 8)) + 3 * rng.normal(size=(600, 8))
train, valid, test = ((X[rows], Y[rows]) for rows in np.split(np.arange(600), [150, 300]))


def fit(log_penalties):
    return jl.ridge(*train, 1.0, penalty_weights=jnp.exp(log_penalties)[BANDS])


def loss(log_penalties):
    return 1 - fit(log_penalties).score(*valid)


found, _ = jl.descend(loss, np.full(2, 3.0), optimizer=optax.adam(0.3), tol=1e-3)
print("penalties by band:", np.exp(found.params).round(1))
plain = jl.ridge_cv(*train, np.geomspace(1, 1e4, 20)).fit
for name, model in [("one penalty", plain), ("banded", fit(found.params))]:
    scores = model.score(*test, metric="correlation", per_target=True)
    print(f"{name}: test R² {model.score(*test):.2f}; correlations {np.round(scores, 2)}")
