"""How many kernels XLA compiles for each public function, which is what a first call waits for."""

import argparse
import time
from functools import partial
from typing import Any

import jax
from harness import machine, show

import jaxlinear as jl

SHAPES = [(4096, 64, 4), "f4"], [(4096, 64), "f4"], [(4096, 64), "i4"]


def from_moments(kind: Any, summarise: Any, *data: Any) -> Any:
    return kind.from_moments(summarise(*data))


CALLS = {
    "ols": lambda X, y, _: jl.ols(X, y),
    "normal_equation": lambda X, y, _: jl.normal_equation(X, y),
    "lstsq": lambda X, y, _: jl.lstsq(X, y),
    "whitening": lambda X, *_: jl.whitening(X),
    "eigenpairs": lambda X, *_: jl.eigenpairs(X[:4], X[4:8]),
    "ridge": lambda X, y, _: jl.ridge(X, y, 1.0),
    "pca": lambda X, *_: jl.pca(X, 2),
    "lda": lambda X, _, labels: jl.lda(X, labels, 3),
    "moments": lambda X, y, _: from_moments(jl.LinearFit, jl.moments, X, y),
    "class_moments": lambda X, _, labels: from_moments(jl.LDAFit, jl.class_moments, X, labels, 3),
    "ols_by_group": partial(jl.ols_by_group, n_groups=3),
    "rolling_ols": lambda X, y, _: jl.rolling_ols(X, y, 40),
    "ridge_cv": lambda X, y, _: jl.ridge_cv(X, y, [1.0, 2.0]),
    "lda_cv": lambda X, _, labels: jl.lda_cv(X, labels, [0.1, 0.5], 3),
    "inference": lambda X, y, _: jl.inference(jl.ols(X, y), X, y),
    "vif": lambda X, *_: jl.vif(X),
    "curvature": lambda X, *_: jl.curvature(X),
    "ols_gd": lambda X, y, _: jl.ols_gd(X, y),
    "ridge_gd": lambda X, y, _: jl.ridge_gd(X, y, 1.0),
    "pca_gd": lambda X, *_: jl.pca_gd(X, 2),
    "lda_gd": lambda X, _, labels: jl.lda_gd(X, labels, 3),
    "descend": lambda X, y, _: jl.descend(jl.losses.mse, X[0], X, y),
    "compare": lambda X, *_: jl.compare(X[0], X[1]),
    "check_gradient": lambda X, y, _: jl.check_gradient(
        jl.losses.mse, jl.losses.mse_grad, X[0], X, y
    ),
    "complete_rows": lambda X, y, _: jl.complete_rows(X, y),
}


def measured(name: str) -> dict[str, Any]:
    start = time.perf_counter()
    lowered = jax.jit(jax.vmap(CALLS[name])).lower(*(jax.ShapeDtypeStruct(*s) for s in SHAPES))
    lines = lowered.compile().as_text().splitlines()
    # Only newer versions of XLA wrap a bare product in a fusion.
    count = sum(" fusion(" in line and "calls=%wrapped_dot" not in line for line in lines)
    return {"function": name, "fusions": count, "seconds": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CALLS, default=list(CALLS))
    print(machine(), "\n")
    show(list(map(measured, parser.parse_args().only)))


if __name__ == "__main__":
    main()
