"""A student's lab on the diamonds and wine, from a cold start: nearly all of it is compilation."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from harness import machine, show
from plotnine.data import diamonds
from sklearn.datasets import load_wine

import jaxlinear as jl

OPTIMIZERS = {
    "the default": None,
    "sgd(0.01)": optax.sgd(0.01),
    "sgd(0.1)": optax.sgd(0.1),
    "momentum": optax.sgd(0.05, 0.9),
    "adam(0.05)": optax.adam(0.05),
    "lbfgs": optax.lbfgs(),
}


def steps() -> Iterator[tuple[str, Callable[[], Any]]]:
    X = diamonds[["carat", "depth", "table", "x", "y", "z"]].to_numpy("f4")
    y, design = diamonds["price"].to_numpy("f4"), np.pad(X, [(0, 0), (1, 0)], constant_values=1)
    wine, kinds = load_wine(return_X_y=True)
    yield "normal_equation", partial(jl.normal_equation, design, y)
    for name, optimizer in OPTIMIZERS.items():
        yield f"ols_gd, {name}", partial(jl.ols_gd, X, y, optimizer=optimizer)
    check, theta, losses = jl.check_gradient, np.ones(7, "f4"), jl.losses
    yield "check_gradient, mse", partial(check, losses.mse, losses.mse_grad, theta, design, y)
    ridge = losses.ridge, losses.ridge_grad
    yield "check_gradient, ridge", partial(check, *ridge, theta, design, y, 1.0)
    yield "pca", partial(jl.pca, wine, 2, standardize=True)
    yield "lda", partial(jl.lda, wine, kinds)


def main() -> None:
    warnings.simplefilter("ignore", jl.FitWarning)
    compiled: list[str] = []

    def note(event: str, _: float, **__: Any) -> None:
        if event.endswith("backend_compile_duration"):
            compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    print(machine(), "\n")
    rows: list[dict[str, Any]] = []
    for name, step in steps():
        before, start = len(compiled), time.process_time()
        jax.block_until_ready(step())
        seconds = time.process_time() - start
        rows.append({"step": name, "CPU seconds": seconds, "compilations": len(compiled) - before})
    total = {name: sum(row[name] for row in rows) for name in ("CPU seconds", "compilations")}
    show([*rows, {"step": "all"} | total])


if __name__ == "__main__":
    main()
