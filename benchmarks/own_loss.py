"""Descent on a loss of one's own, beside the same steps in a hand-written scan."""

from functools import partial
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


def by_descend(X: Any, y: Any, traced: bool) -> Any:
    start = jnp.zeros(X.shape[1])
    found, trace = jl.descend(loss, start, X, y, optimizer=ADAM, steps=STEPS, tol=0)
    return found, trace if traced else None


def by_hand(X: Any, y: Any, traced: bool) -> Any:
    def step(state: Any, _: None) -> Any:
        value, slope = jax.value_and_grad(loss)(state[0], X, y)
        updates, memory = ADAM.update(slope, state[1])
        return (state[0] + updates, memory), value if traced else None

    start = jnp.zeros(X.shape[1])
    (theta, _), losses = jax.lax.scan(step, (start, ADAM.init(start)), length=STEPS)
    return theta, losses


def logistic(scale: int) -> Races:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000 * scale, 500, 7), "f4")
    y = (rng.logistic(size=X.shape[:2]) < X.sum(2) / 2).astype("f4")
    model = LogisticRegression(C=np.inf, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    right = np.array([model.fit(X[i].astype(float), y[i]).coef_[0] for i in range(16)])

    def error(found: Any) -> float:
        return worst_error(getattr(found[0], "params", found[0]), right)

    arrays = jax.device_put((X, y))
    for traced in True, False:
        found = [
            jitted(name, jax.vmap(partial(fit, traced=traced)), *arrays, error=error)
            for name, fit in [("jaxlinear", by_descend), ("optax scan", by_hand)]
        ]
        kept = "with" if traced else "without"
        yield f"{STEPS} Adam steps on the logistic loss, {len(X)}x500x7, {kept} a trace", found
