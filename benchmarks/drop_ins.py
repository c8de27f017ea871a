"""`lstsq`, `whitening` and `eigenpairs` beside the lines that they replace."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from many_features import data, entrants
from shared_work import Races, both

import jaxlinear as jl
from jaxlinear._command import one_liners
from jaxlinear._command.models import MODELS


def lstsq(scale: int) -> Races:
    def ours(a: Any, b: Any) -> Any:
        return jl.lstsq(a, b)[0]

    def peer(xp: Any, a: Any, b: Any) -> Any:
        return xp.linalg.lstsq(a, b)[0]

    for columns in ("independent", "correlated"):
        a, b = MODELS["ols"].data((15000 * scale, 60, 4), columns=columns)
        checked = zip(a[:64].astype(float), b[:64].astype(float), strict=True)
        right = np.array([peer(np, *member) for member in checked])
        batched = jax.vmap(ours), "jnp.linalg.lstsq", jax.vmap(lambda a, b: peer(jnp, a, b))
        yield f"lstsq {len(a)}x60x4 {columns}", both(*batched, (a, b), right)
    a, b = data(16384 * scale, 768)
    yield f"lstsq {len(a)}x768", entrants(ours, peer, a, b, torch=False)


def whitening(scale: int) -> Races:
    def ours(X: Any, method: str = "auto") -> Any:
        return (fit := jl.whitening(X, method=method)).matrix, fit

    X = data(16384 * scale, 768)[0]
    yield f"whitening {len(X)}x768", entrants(ours, one_liners.whitening, X)


def eigenpairs(scale: int) -> Races:
    def ours(a: Any, b: Any) -> Any:
        return (found := jl.eigenpairs(a, b)).values[::-1], found

    def peer(xp: Any, a: Any, b: Any) -> Any:
        inverse = xp.linalg.inv(xp.linalg.cholesky(b))
        values, vectors = xp.linalg.eigh(inverse @ a @ inverse.T)
        return values, inverse.T @ vectors

    d = 768 * scale
    a, b = (np.cov(half.T).astype("f4") for half in np.split(data(8 * d, d)[0], 2))
    yield f"eigenpairs {d}x{d}", entrants(ours, peer, a, b)


WORKLOADS = lstsq, whitening, eigenpairs
