"""Descent on a loss of one's own, beside the same steps in a hand-written scan."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from shared_work import Races
from sklearn.linear_model import LogisticRegression

import jaxlinear as jl
from jaxlinear._command.bench.timing import jitted, worst_error

STEPS, ADAM = 200, optax.adam(0.1)


def loss(theta: Any, X: Any, y: Any) -> Any:
    scores = X @ theta
    return jnp.mean(jax.nn.softplus(scores) - y * scores)


def by_descend(X: Any, y: Any) -> Any:
    return jl.descend(loss, jnp.zeros(X.shape[1]), X, y, optimizer=ADAM, steps=STEPS, tol=0)


def by_hand(X: Any, y: Any) -> Any:
    def step(state: Any, _: None) -> Any:
        updates, memory = ADAM.update(jax.grad(loss)(state[0], X, y), state[1])
        return (state[0] + updates, memory), None

    start = jnp.zeros(X.shape[1])
    return jax.lax.scan(step, (start, ADAM.init(start)), length=STEPS)[0][0]


def logistic(scale: int) -> Races:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000 * scale, 500, 7), "f4")
    y = (rng.logistic(size=X.shape[:2]) < X.sum(2) / 2).astype("f4")
    model = LogisticRegression(C=np.inf, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    right = np.array([model.fit(X[i].astype(float), y[i]).coef_[0] for i in range(16)])

    def error(found: Any) -> float:
        return worst_error(found[0].params if isinstance(found, tuple) else found, right)

    fits, arrays = {"jaxlinear": by_descend, "optax scan": by_hand}, jax.device_put((X, y))
    found = [jitted(name, jax.vmap(fit), *arrays, error=error) for name, fit in fits.items()]
    yield f"{STEPS} Adam steps on the logistic loss, {len(X)}x500x7", found
