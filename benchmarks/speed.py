"""Batched and tall least squares, PCA and LDA beside their peers, on whatever device is there."""

import argparse
import importlib.util
import math
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import peers
from harness import Contender, ceilings, jitted, machine, race, save, show, worst_error

import jaxlinear as jl

CPU_SHAPES = ["16384x64x4", "8192x128x8", "2048x512x16", "256x2048x64", "1048576x32", "65536x512"]
GPU_SHAPES = ["1048576x64x8", "16384x1024x32", "16777216x128"]
OURS = {
    "ols": (jl.ols, "coef"),
    "pca": (partial(jl.pca, n_components=peers.N_COMPONENTS), "explained_variance"),
    "lda": (partial(jl.lda, n_classes=peers.N_CLASSES), "eigenvalues"),
}
CHECKED_MEMBERS = 64


@partial(jax.jit, static_argnums=(0, 1))
def make_data(model: str, shape: tuple[int, ...]) -> tuple[jax.Array, ...]:
    first, second, third = jax.random.split(jax.random.key(0), 3)
    X = jax.random.normal(first, shape)
    if model == "ols":
        return X, X.sum(-1) + jax.random.normal(second, shape[:-1])
    if model == "pca":
        return (X,)
    labels = jax.random.randint(second, shape[:-1], 0, peers.N_CLASSES)
    return X + jax.random.normal(third, (peers.N_CLASSES, shape[-1]))[labels], labels


def first_of(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) else result


def contenders(model: str, data: tuple[jax.Array, ...], quick: bool) -> list[Contender]:
    batched, on_cpu = data[0].ndim == 3, jax.default_backend() == "cpu"
    mapped = jax.vmap if batched else lambda function: function
    one_liner, (ours, answer) = getattr(peers, model), OURS[model]
    checked = [
        np.asarray(part[:CHECKED_MEMBERS] if batched else part[None], float) for part in data
    ]
    right = first_of(one_liner(np, *checked))

    def error(result: Any) -> float:
        found = first_of(result)
        found = np.asarray(found.cpu() if hasattr(found, "cpu") else found)
        return worst_error(found if batched else found[None], right)

    found = [
        jitted("jaxlinear", mapped(ours), *data, error=lambda fit: error(getattr(fit, answer)))
    ]
    with jax.default_matmul_precision("highest"):
        found.append(jitted("JAX one-liner", mapped(partial(one_liner, jnp)), *data, error=error))
        if model == "ols" and not quick:
            found.append(jitted("jnp.linalg.lstsq", mapped(peers.by_lstsq), *data, error=error))
            found.append(jitted("lineax QR", mapped(peers.by_lineax), *data, error=error))
    if importlib.util.find_spec("torch"):
        import torch

        if on_cpu or torch.cuda.is_available():
            tensors = [
                torch.from_numpy(np.array(part)) if on_cpu else torch.from_dlpack(part)
                for part in data
            ]
            found.append(
                Contender(
                    "PyTorch",
                    lambda: first_of(one_liner(torch, *tensors)).cpu(),
                    error,
                    peak_bytes=0,
                )
            )
    if on_cpu:
        arrays = [np.array(part) for part in data]
        found.append(Contender("NumPy", lambda: one_liner(np, *arrays), error))
        members = list(zip(*arrays, strict=True)) if batched else [arrays]
        if not quick:

            def loop() -> Any:
                answers = [peers.by_scikit_learn(model, *member) for member in members]
                return answers if batched else answers[0]

            found.append(Contender("scikit-learn", loop, None if model == "lda" else error))
    return found


def main() -> None:
    on_cpu = jax.default_backend() == "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=OURS, default=list(OURS))
    parser.add_argument(
        "--shapes",
        nargs="+",
        default=CPU_SHAPES if on_cpu else GPU_SHAPES,
        help="[BATCHx]ROWSxFEATURES",
    )
    parser.add_argument(
        "--quick", action="store_true", help="leave out the peers that are never fastest"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("results"), help="folder for JSON and chart"
    )
    options = parser.parse_args()

    bandwidth, arithmetic = ceilings()
    print(f"{machine()}: {bandwidth / 1e9:.0f} GB/s, {arithmetic / 1e9:.0f} GFLOP/s\n")
    results = []
    for text in options.shapes:
        shape = tuple(map(int, text.split("x")))
        for model in options.models:
            data = make_data(model, shape)
            rows = race(f"{model} {text}", contenders(model, data, options.quick))
            for row in rows:  # one reading of the data, and one full product XᵀX
                row["x bandwidth floor"] = (
                    row["ms"] / 1e3 * bandwidth / sum(part.nbytes for part in data)
                )
                row["x arithmetic floor"] = (
                    row["ms"] / 1e3 * arithmetic / (2 * math.prod(shape) * shape[-1])
                )
            show(rows)
            results += rows
            save(results, options.out / "speed")


if __name__ == "__main__":
    main()
