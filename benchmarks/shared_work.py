"""Workloads in which fits share their data, or are differentiated, beside what an expert writes.

Each takes a `scale`, which multiplies its size to show the growth.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.decomposition import PCA

import jaxlinear as jl
from jaxlinear._command import one_liners
from jaxlinear._command.bench.timing import Contender, jitted, worst_error
from jaxlinear._command.models import MODELS
from jaxlinear._command.one_liners import centred

Races = Iterator[tuple[str, list[Contender]]]


def against(right: np.ndarray, field: str = "coef") -> Any:
    return lambda found: worst_error(getattr(found, field, found), right)


def both(ours: Any, name: str, peer: Any, data: Any, right: np.ndarray) -> list[Contender]:
    arrays = jax.device_put(data)
    found = jitted("jaxlinear", ours, *arrays, error=against(right))
    with jax.default_matmul_precision("highest"):
        return [found, jitted(name, peer, *arrays, error=against(right))]


def ridge_one_liner(xp: Any, X: Any, y: Any, alpha: Any) -> Any:
    X = centred(X)
    return xp.linalg.solve(
        X.T @ X + alpha * xp.eye(X.shape[1], dtype=X.dtype), X.T @ (y - y.mean())
    )


def targets(scale: int) -> Races:
    X, y = MODELS["ols"].data((5000, 64))
    Y = y + np.random.default_rng(1).standard_normal((1000 * scale, len(X)), "f4")
    right = np.array([ridge_one_liner(np, X.astype(float), y, 0) for y in Y[:8].astype(float)])
    ours, peer = (jax.vmap(f, (None, 0)) for f in (jl.ols, partial(ridge_one_liner, jnp, alpha=0)))
    yield f"{len(Y)} targets of 5000x64", both(ours, "one-liner", peer, (X, Y), right)


def penalties(scale: int) -> Races:
    (X, y), alphas = MODELS["ols"].data((20_000, 128)), np.geomspace(1, 1e4, 64 * scale, dtype="f4")
    right = np.array([ridge_one_liner(np, X.astype(float), y.astype(float), a) for a in alphas[:8]])
    ours, peer = (jax.vmap(f, (None, None, 0)) for f in (jl.ridge, partial(ridge_one_liner, jnp)))
    yield (
        f"{len(alphas)} penalties of 20000x128",
        both(ours, "one-liner", peer, (X, y, alphas), right),
    )


def bootstrap(scale: int) -> Races:
    X, y = MODELS["ols"].data((20_000, 16))
    counts = np.random.default_rng(1).poisson(1, (1000 * scale, len(X))).astype("f4")

    def by_one_product(xp: Any, X: Any, y: Any, counts: Any) -> Any:
        table = xp.hstack([xp.ones_like(X[:, :1]), X, y[:, None]])
        sums = counts @ (table[:, :-1, None] * table[:, None]).reshape(len(X), -1)
        sums = sums.reshape(len(counts), 17, 18)
        return xp.linalg.solve(sums[..., :-1], sums[..., -1:])[:, 1:, 0]

    ours = jax.vmap(lambda X, y, weights: jl.ols(X, y, weights=weights), (None, None, 0))
    right = by_one_product(np, *(part.astype(float) for part in (X, y, counts[:8])))
    peer = partial(by_one_product, jnp)
    yield (
        f"{len(counts)} resamples of 20000x16",
        both(ours, "one product", peer, (X, y, counts), right),
    )


def _gradients(ours: Any, name: str, peer: Any, X: np.ndarray, y: np.ndarray) -> list[Contender]:
    def of(fit: Any) -> Any:
        return jax.grad(lambda X, y: jnp.sum(jax.vmap(fit)(X, y) ** 2))

    with jax.enable_x64(True):
        right = np.asarray(of(peer)(X[:8].astype(float), y[:8].astype(float)))
    return both(of(ours), name, of(peer), (X, y), right)


def gradient(scale: int) -> Races:
    X, y = MODELS["ols"].data((8192 * scale, 128, 8))
    X += np.random.default_rng(1).standard_normal((*X.shape[:2], 1), "f4")
    fits = lambda X, y: jl.ols(X, y).coef, "one-liner", lambda X, y: one_liners.ols(jnp, X, y)[0]
    yield f"grad of {len(X)}x128x8", _gradients(*fits, X, y)


def few_shot(scale: int) -> Races:
    rng = np.random.default_rng(0)
    X, y = (rng.standard_normal((64 * scale, 25, columns), "f4") for columns in (512, 5))

    def dual(X: Any, y: Any) -> Any:
        X = centred(X)
        return X.T @ jnp.linalg.solve(X @ X.T + jnp.eye(len(X), dtype=X.dtype), centred(y))

    def ours(X: Any, y: Any, method: str) -> Any:
        return jl.ridge(X, y, 1.0, method=method).coef

    for method in "auto", "fast":
        contenders = _gradients(partial(ours, method=method), "dual one-liner", dual, X, y)
        yield f"grad of {method} ridge, {len(X)}x25x512", contenders


def leading_components(scale: int) -> Races:
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((5000 * scale, 2500), "f4")
    for spectrum, power in [("falling", 0.5), ("flat", 0)][: 2 if scale == 1 else 1]:
        X = noise * np.arange(1, 2501, dtype="f4") ** -np.float32(power)
        right = np.linalg.eigvalsh(np.cov(X.T))[None, :-11:-1]

        def error(variances: Any, right: np.ndarray = right) -> float:
            return worst_error(getattr(variances, "explained_variance", variances)[None], right)

        ours = jitted("jaxlinear", partial(jl.pca, n_components=10), jax.device_put(X), error=error)
        peer = Contender("scikit-learn", lambda X=X: PCA(10).fit(X).explained_variance_, error)
        yield f"10 components of {len(X)}x2500, {spectrum} spectrum", [ours, peer]


WORKLOADS = targets, penalties, bootstrap, gradient, few_shot, leading_components
