"""Batched and tall least squares, PCA and LDA beside other libraries, on any device."""

import argparse
import importlib.util
import itertools
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import peers
from harness import compare, machine, save, show

from jaxlinear._command.bench.timing import Contender, jitted
from jaxlinear._command.models import MODELS, RACED

CPU_SHAPES = ["15000x60x4", "8000x120x7", "2000x500x15", "250x2000x60", "1000000x30", "65536x512"]
GPU_SHAPES = ["1048576x64x8", "16384x1024x32", "4194304x128"]
COLUMNS = ["independent", "correlated"]


def contenders(model: str, data: tuple[np.ndarray, ...], slow_peers: bool) -> list[Contender]:
    job, arrays = MODELS[model], jax.device_put(data)
    batched, on_cpu, error = data[0].ndim == 3, jax.default_backend() == "cpu", job.error(data)
    mapped = jax.vmap if batched else lambda function: function
    in_jax = {"JAX one-liner": partial(job.one_liner, jnp)}
    if model == "ols" and slow_peers:
        in_jax["jnp.linalg.lstsq"] = partial(job.one_liner, jnp, by_svd=True)
        in_jax["lineax QR"] = peers.by_lineax

    found = [jitted("jaxlinear", mapped(job.closed_form), *arrays, error=error)]
    with jax.default_matmul_precision("highest"):
        found += [jitted(name, mapped(peer), *arrays, error=error) for name, peer in in_jax.items()]
    if importlib.util.find_spec("torch"):
        import torch

        if on_cpu or torch.cuda.is_available():
            tensors = [torch.from_numpy(part).to("cpu" if on_cpu else "cuda") for part in data]
            found.append(
                Contender("PyTorch", lambda: job.one_liner(torch, *tensors)[0].cpu(), error)
            )
    if on_cpu:
        found.append(Contender("NumPy", lambda: job.one_liner(np, *data), error))
    if on_cpu and not batched:
        fit = partial(peers.by_scikit_learn, model, *data)
        found.append(Contender("scikit-learn", fit, None if model == "lda" else error))
    return found


def main() -> None:
    shapes = CPU_SHAPES if jax.default_backend() == "cpu" else GPU_SHAPES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=RACED, default=RACED)
    parser.add_argument("--shapes", nargs="+", default=shapes, help="[BATCHx]ROWSxFEATURES")
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, default=COLUMNS)
    parser.add_argument("--quick", action="store_true", help="leave out lstsq and lineax")
    parser.add_argument("--out", type=Path, default=Path("results"), help="for JSON and chart")
    options = parser.parse_args()

    print(machine(), "\n")
    results = []
    for text, model, columns in itertools.product(options.shapes, options.models, options.columns):
        jax.clear_caches()  # so that every first call traces
        data = MODELS[model].data(tuple(map(int, text.split("x"))), columns=columns)
        rows = compare(f"{model} {text} {columns}", contenders(model, data, not options.quick), 0.6)
        show(rows)
        results += rows
    save(results, options.out / "speed")


if __name__ == "__main__":
    main()
