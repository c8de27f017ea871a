"""Moments as the state of a scan, beside running sums in plain `jax.numpy`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from shared_work import Races, both

import jaxlinear as jl
from jaxlinear._command.models import MODELS

FEATURES, ROWS, DECAY, ALPHA = 16, 64, 0.9, 1e-3


def merged(seen: tuple[Any, Any, Any], rows: Any) -> tuple[Any, Any, Any]:
    """The weight, mean and scatter after one more chunk."""
    old, mean, scatter = DECAY * seen[0], seen[1], DECAY * seen[2]
    centred, apart, weight = rows - rows.mean(0), rows.mean(0) - mean, old + len(rows)
    scatter += centred.T @ centred + old * len(rows) / weight * jnp.outer(apart, apart)
    return weight, mean + len(rows) / weight * apart, scatter


def nothing_seen(columns: int, dtype: Any) -> tuple[Any, ...]:
    return tuple(jnp.zeros((columns,) * axes, dtype) for axes in range(3))


def in_float64(function: Callable[..., Any], *data: Any) -> np.ndarray:
    with jax.enable_x64(True):
        return np.asarray(jax.jit(function)(*(part.astype(float) for part in data)))


def recursive_least_squares(scale: int) -> Races:
    def ours(X: Any, y: Any) -> Any:
        def step(seen: jl.Moments, chunk: Any) -> tuple[jl.Moments, Any]:
            seen = seen.decay(DECAY).merge(jl.moments(*chunk))
            return seen, jl.LinearFit.from_moments(seen).coef

        return jax.lax.scan(step, jl.moments(X[0, :0], y[0, :0]), (X, y))[1]

    def plain(X: Any, y: Any) -> Any:
        def step(seen: Any, chunk: Any) -> tuple[Any, Any]:
            seen = merged(seen, jnp.column_stack(chunk))
            return seen, jnp.linalg.solve(seen[2][:-1, :-1], seen[2][:-1, -1])

        return jax.lax.scan(step, nothing_seen(FEATURES + 1, X.dtype), (X, y))[1]

    data = MODELS["ols"].data((1000 * scale, ROWS, FEATURES), columns="correlated")
    contenders = both(ours, "running sums", plain, data, in_float64(plain, *data))
    yield f"recursive least squares, {len(data[0])}x{ROWS}x{FEATURES}", contenders


def online_whitening(scale: int) -> Races:
    """Each step whitens its chunk, and differentiates a loss with respect to that chunk."""

    def scanned(whiten: Callable[..., Any], start: Callable[..., Any]) -> Callable[..., Any]:
        def loss(rows: Any, seen: Any) -> tuple[Any, Any]:
            seen, white = whiten(seen, rows)
            return jnp.sum(jnp.tanh(white)), seen

        def step(seen: Any, rows: Any) -> tuple[Any, Any]:
            return jax.grad(loss, has_aux=True)(rows, seen)[::-1]

        return lambda X: jax.lax.scan(step, start(X), X)[1]

    def by_moments(seen: jl.Moments, rows: Any) -> tuple[jl.Moments, Any]:
        seen = seen.decay(DECAY).merge(jl.moments(rows))
        return seen, jl.Whitening.from_moments(seen, ALPHA).transform(rows)

    def by_eigh(seen: Any, rows: Any) -> tuple[Any, Any]:
        (weight, mean, scatter), squares = merged(seen[:3], rows), DECAY**2 * seen[3] + len(rows)
        values, vectors = jnp.linalg.eigh(scatter / (weight - squares / weight))
        white = (rows - mean) @ (vectors / jnp.sqrt(values + ALPHA) @ vectors.T)
        return (weight, mean, scatter, squares), white

    ours = scanned(by_moments, lambda X: jl.moments(X[0, :0]))
    plain = scanned(by_eigh, lambda X: (*nothing_seen(FEATURES, X.dtype), jnp.zeros((), X.dtype)))
    data = MODELS["pca"].data((1000 * scale, ROWS, FEATURES), columns="correlated")
    contenders = both(ours, "running sums", plain, data, in_float64(plain, *data))
    yield f"grad of online whitening, {len(data[0])}x{ROWS}x{FEATURES}", contenders


WORKLOADS = recursive_least_squares, online_whitening
