"""Train a small network whose last layer is solved exactly, by `ridge`, inside the loss."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxlinear as jl

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (600, 2)).astype("float32")
y = np.sin(2 * X[:, 0]) * X[:, 1]
optimizer = optax.adam(0.03)


def loss(params):
    features = jax.nn.relu(X @ params["w"] + params["b"][None])  # dead units do no harm
    head = jl.ridge(features[:300], y[:300], jnp.exp(params["log_alpha"]))
    return jnp.mean((head.predict(features[300:]) - y[300:]) ** 2)


@jax.jit
def step(params, state):
    value, gradient = jax.value_and_grad(loss)(params)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(params, updates), state, value


params = {
    "w": jnp.asarray(rng.normal(size=(2, 24))),
    "b": jnp.asarray(rng.normal(size=24)),
    "log_alpha": jnp.zeros(()),
}
state = optimizer.init(params)
for count in range(301):
    params, state, value = step(params, state)
    if count % 100 == 0:
        print(f"step {count}: error on the rows that ridge did not see {value:.4f}")
