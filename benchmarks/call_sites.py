"""The closed forms where users call them: in a loop, in a batch and alone, with their gradients.

Each cell races a fit against the one-liner of the same dtype, on correlated columns. The last table
holds the geometric means over the models.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from harness import machine, save, show

import jaxlinear as jl
from jaxlinear._command import one_liners
from jaxlinear._command.bench.timing import in_turn, jitted, race, worst_error
from jaxlinear._command.models import ALPHA, MODELS
from jaxlinear._command.one_liners import N_CLASSES, N_COMPONENTS, centred

CHECKED_MEMBERS = 16


def alone(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arrays: jax.tree.map(lambda a: a[None], function(*(a[0] for a in arrays)))


# How the fits are called, and the shape of their data: (data sets, rows, features).
SITES = {
    "loop": (in_turn, (100, 250, 30)),
    "batch": (jax.vmap, (4000, 60, 5)),
    "one": (alone, (1, 8000, 250)),
}


def ridge(xp: Any, X: Any, y: Any) -> tuple[Any]:
    X, identity = centred(X), xp.eye(X.shape[1], dtype=X.dtype)
    return (xp.linalg.solve(X.T @ X + ALPHA * identity, X.T @ (y - y.mean())),)


def moments(xp: Any, X: Any) -> tuple[Any, Any]:
    return centred(X).T @ centred(X), X.mean(0)


class Job(NamedTuple):
    data: str  # whose generated data it takes
    fit: Callable[..., Any]
    fields: tuple[str, ...]  # of the fit, in the order in which the one-liner returns them
    one_liner: Callable[..., tuple[Any, ...]]


JOBS = {
    "ridge": Job("ridge", partial(jl.ridge, alpha=ALPHA), ("coef",), ridge),
    "pca": Job(
        "pca",
        partial(jl.pca, n_components=N_COMPONENTS),
        ("explained_variance", "components"),
        one_liners.pca,
    ),
    "lda": Job(
        "lda", partial(jl.lda, n_classes=N_CLASSES), ("eigenvalues", "directions"), one_liners.lda
    ),
    "whitening": Job("pca", jl.whitening, ("matrix",), one_liners.whitening),
    "moments": Job("pca", jl.moments, ("scatter", "mean"), moments),
}


def ours(job: Job, method: str) -> Callable[..., tuple[Any, ...]]:
    """It also returns the status, so that the compiler cannot drop the checks."""

    def fields(*data: Any) -> tuple[Any, ...]:
        fit = job.fit(*data, **{} if method == "auto" else {"method": method})
        return *(getattr(fit, name) for name in job.fields), getattr(fit, "status", None)

    return fields


def gradient(function: Callable[..., tuple[Any, ...]]) -> Callable[..., tuple[Any]]:
    """Of the sum of squares of its first result, with respect to X."""
    slope = jax.grad(lambda *data: jnp.sum(function(*data)[0] ** 2))
    return lambda *data: (slope(*data),)


def programs(name: str, site: str, what: str, method: str) -> dict[str, Callable[..., Any]]:
    job, derive = JOBS[name], gradient if what == "gradient" else lambda function: function
    both = {"jaxlinear": ours(job, method), "one-liner": partial(job.one_liner, jnp)}
    return {who: SITES[site][0](derive(function)) for who, function in both.items()}


def measure(dtype: str, what: str, site: str, name: str, method: str) -> dict[str, Any]:
    data = MODELS[JOBS[name].data].data(SITES[site][1], dtype, "correlated")
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        checked = (part[:CHECKED_MEMBERS] for part in data)
        wider = [part.astype(float) if part.dtype.kind == "f" else part for part in checked]
        right = np.asarray(jax.jit(programs(name, "loop", what, method)["one-liner"])(*wider)[0])
    jax.clear_caches()  # so that every first call traces
    with jax.enable_x64(dtype == "float64"), jax.default_matmul_precision("highest"):
        arrays = jax.device_put(data)
        fit, peer = (
            jitted(who, function, *arrays, error=lambda found: worst_error(found[0], right))
            for who, function in programs(name, site, what, method).items()
        )
        race([fit, peer], 0.3, most=41)
    return {
        "job": f"{dtype} {what} {site} {name}",
        "contender": peer.name,
        "ours is x": peer.median / fit.median,
        "ms": 1e3 * fit.median,
        "its ms": 1e3 * peer.median,
        "error": fit.error,
        "its error": peer.error,
        "first call s": fit.first_seconds,
        "its first call s": peer.first_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    axes = {"dtypes": ("float32", "float64"), "what": ("value", "gradient")}
    for name, choices in (axes | {"sites": SITES, "models": JOBS}).items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--method", choices=("auto", "fast"), default="auto")
    parser.add_argument("--out", type=Path, default=Path("results"), help="for JSON and chart")
    options = parser.parse_args()
    models = [name for name in options.models if name != "moments" or options.method == "auto"]

    print(machine(), "\nErrors are against the one-liner in float64.\n")
    results, means = [], []
    for dtype, what in itertools.product(options.dtypes, options.what):
        means.append({"dtype": dtype, "of": what})
        for site in options.sites:
            rows = [measure(dtype, what, site, name, options.method) for name in models]
            means[-1][site] = statistics.geometric_mean(row["ours is x"] for row in rows)
            show(rows)
            results += rows
    show(means)
    save(results, options.out / "call_sites")


if __name__ == "__main__":
    main()
