"""Hundreds to thousands of features, on data like embeddings, beside the usual peers."""

import importlib.util
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from shared_work import Races
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

import jaxlinear as jl
from jaxlinear._command.bench.timing import Contender, jitted
from jaxlinear._command.models import power_law
from jaxlinear._command.one_liners import centred

TARGETS, CLASSES, AXES, FOLDS = 100, 10, 64, 5
ALPHA, SHRINKAGE = 1.0, 0.1
ALL_PEERS = True  # or only the JAX one-liner, and not at 4,096 features


def data(m: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = power_law(rng, (m, d), "float32")
    signal = centred(X) @ rng.standard_normal((d, TARGETS), "f4")
    return X, signal + rng.standard_normal(signal.shape, "f4") * signal.std() / 10


def eye(xp: Any, size: int, like: Any) -> Any:
    return xp.eye(
        size, dtype=like.dtype, **({"device": like.device} if xp.__name__ == "torch" else {})
    )


def solve(xp: Any, matrix: Any, targets: Any) -> Any:
    """By Cholesky in JAX, which is the quickest there."""
    if xp is jnp:
        return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(matrix), targets)
    return xp.linalg.solve(matrix, targets)


def ridge(xp: Any, X: Any, Y: Any, alpha: Any = ALPHA) -> Any:
    """Primal or dual, whichever has the smaller matrix."""
    X, Y, (m, d) = centred(X), centred(Y), X.shape
    if m < d:
        return X.T @ solve(xp, X @ X.T + alpha * eye(xp, m, X), Y)
    return solve(xp, X.T @ X + alpha * eye(xp, d, X), X.T @ Y)


def axes(xp: Any, X: Any) -> tuple[Any, Any]:
    X, (m, d) = centred(X), X.shape
    values, vectors = xp.linalg.eigh(X @ X.T if m < d else X.T @ X)
    values, vectors = values[-AXES:], vectors[:, -AXES:]
    return values / (m - 1), X.T @ vectors / values**0.5 if m < d else vectors


def shrunk_lda(xp: Any, X: Any, members: Any) -> tuple[Any, Any]:
    counts = members.sum(0)[:, None]
    means = members.T @ X / counts
    inside, apart = X - members @ means, (means - X.mean(0)) * (counts / len(X)) ** 0.5
    C = inside.T @ inside / len(X)
    C = (1 - SHRINKAGE) * C + SHRINKAGE * xp.trace(C) / len(C) * eye(xp, len(C), C)
    slopes = solve(xp, C, apart.T)
    values, vectors = xp.linalg.eigh(apart @ slopes)
    return values[1:], slopes @ vectors[:, 1:]


def searched(xp: Any, alphas: Any, X: Any, Y: Any) -> Any:
    """One `eigh` of each fold's own XᵀX, and then the fit to all rows."""
    scores, sizes = 0, [len(part) for part in np.array_split(range(len(X)), FOLDS)]
    for stop, size in zip(np.cumsum(sizes), sizes, strict=True):
        A, B = (xp.concatenate([part[: stop - size], part[stop:]]) for part in (X, Y))
        values, vectors = xp.linalg.eigh(centred(A).T @ centred(A))
        inside = vectors.T @ (centred(A).T @ centred(B))
        new, goal = (X[stop - size : stop] - A.mean(0)) @ vectors, Y[stop - size : stop] - B.mean(0)
        scores += xp.mean(
            (new @ (inside / (values + alphas[:, None])[..., None]) - goal) ** 2, (1, 2)
        )
    return scores / FOLDS, ridge(xp, X, Y, alphas[xp.argmin(scores)])


def entrants(
    ours: Callable[..., Any], one_liner: Callable[..., Any], *arrays: Any, **others: Any
) -> list[Contender]:
    """Each returns the answer, or a tuple that starts with it. The reference is in float64."""

    def answer(result: Any) -> np.ndarray:
        found = result[0] if isinstance(result, tuple) else result
        return np.asarray(found.cpu() if hasattr(found, "cpu") else found, float)

    right = answer(one_liner(np, *(array.astype(float) for array in arrays)))

    def error(result: Any) -> float:
        return float(np.linalg.norm(answer(result) - right) / np.linalg.norm(right))

    on_device, on_cpu = jax.device_put(arrays), jax.default_backend() == "cpu"
    found = [jitted("jaxlinear", ours, *on_device, error=error)]
    if "method" in inspect.signature(ours).parameters:
        fast = partial(ours, method="fast")
        found.append(jitted("jaxlinear fast", fast, *on_device, error=error))
    with jax.default_matmul_precision("highest"):
        found.append(jitted("JAX one-liner", partial(one_liner, jnp), *on_device, error=error))
        if ALL_PEERS and (lstsq := others.get("lstsq")):
            found.append(jitted("jnp.linalg.lstsq", lstsq, *on_device, error=error))
    if ALL_PEERS and others.get("torch", True) and importlib.util.find_spec("torch"):
        import torch

        tensors = [torch.from_numpy(array).to("cpu" if on_cpu else "cuda") for array in arrays]

        def by_torch() -> Any:
            result = one_liner(torch, *tensors)
            return result if on_cpu else (torch.cuda.synchronize(), result)[1]

        found.append(Contender("PyTorch", by_torch, error))
    for name in ("scikit-learn", "himalaya") if ALL_PEERS and on_cpu else ():
        if peer := others.get(name.replace("-", "_")):
            found.append(Contender(name, partial(peer, *arrays), error))
    return found


def sizes(scale: int) -> list[tuple[int, int]]:
    return [(16384 * scale, 768), *[(1000, 2048), (16384, 4096)][: 1 + ALL_PEERS] * (scale == 1)]


def by_lstsq(X: Any, Y: Any) -> Any:
    rows = jnp.vstack([centred(X), ALPHA**0.5 * jnp.eye(X.shape[1])])
    return jnp.linalg.lstsq(rows, jnp.pad(centred(Y), [(0, X.shape[1]), (0, 0)]))[0]


def by_himalaya(X: Any, Y: Any) -> Any:
    from himalaya.ridge import Ridge

    return Ridge(ALPHA, fit_intercept=True).fit(X, Y).coef_


def probes(scale: int) -> Races:
    for m, d in sizes(scale):
        by_svd = {"lstsq": by_lstsq, "himalaya": by_himalaya} if d < 4096 else {}
        yield (
            f"ridge {m}x{d}",
            entrants(
                lambda X, Y, method="auto": (
                    (fit := jl.ridge(X, Y, ALPHA, method=method)).coef,
                    fit,
                ),
                ridge,
                *data(m, d),
                scikit_learn=lambda X, Y: Ridge(ALPHA).fit(X, Y).coef_.T,
                **by_svd,
            ),
        )


def leading_axes(scale: int) -> Races:
    def ours(X: Any, method: str = "auto") -> Any:
        return (fit := jl.pca(X, AXES, method=method)).explained_variance[::-1], fit

    for m, d in sizes(scale):
        yield (
            f"{AXES} axes of {m}x{d}",
            entrants(
                ours,
                axes,
                data(m, d)[0],
                scikit_learn=lambda X: PCA(AXES, random_state=0).fit(X).explained_variance_[::-1],
            ),
        )


def wide_lda(scale: int) -> Races:
    def ours(X: Any, members: Any, method: str = "auto") -> Any:
        fit = jl.lda(X, members.argmax(1), CLASSES, shrinkage=SHRINKAGE, method=method)
        return fit.eigenvalues[::-1], fit

    X, Y = data(1000 * scale, 2048)
    members = np.eye(CLASSES, dtype="f4")[Y[:, :CLASSES].argmax(1)]
    yield f"shrunk lda {len(X)}x2048", entrants(ours, shrunk_lda, X, members)


def wide_search(scale: int) -> Races:
    def ours(alphas: Any, X: Any, Y: Any, method: str = "auto") -> Any:
        return (found := jl.ridge_cv(X, Y, alphas, folds=FOLDS, method=method)).scores, found

    X, Y = data(8192 * scale, 512)
    alphas = np.geomspace(0.01, 1e4, 20, dtype="f4")
    yield (
        f"5 folds and 20 penalties {len(X)}x512",
        entrants(ours, searched, alphas, X, Y, torch=False),
    )


def wide_penalties(scale: int) -> Races:
    def ours(alphas: Any, X: Any, Y: Any, method: str = "auto") -> Any:
        fits = jax.vmap(lambda alpha: jl.ridge(X, Y, alpha, method=method))(alphas)
        return fits.coef, fits

    def each(xp: Any, alphas: Any, X: Any, Y: Any) -> Any:
        xx, xy = centred(X).T @ centred(X), centred(X).T @ centred(Y)

        def of_one(alpha: Any) -> Any:
            return solve(xp, xx + alpha * eye(xp, len(xx), xx), xy)

        return jax.vmap(of_one)(alphas) if xp is jnp else xp.stack([*map(of_one, alphas)])

    X, Y = data(8192 * scale, 1024)
    yield (
        f"32 penalties {len(X)}x1024",
        entrants(ours, each, np.geomspace(0.1, 1e4, 32, dtype="f4"), X, Y),
    )


WORKLOADS = probes, leading_axes, wide_lda, wide_search, wide_penalties
