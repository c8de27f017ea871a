"""The memory that XLA reserves for fits to wide data, as a multiple of the size of X."""

import argparse
from typing import Any

import jax
import jax.numpy as jnp
from harness import machine, show

import jaxlinear as jl

CALLS = {
    "lstsq": jl.lstsq,
    "ridge": lambda X, y: jl.ridge(X, y, 1.0),
    "pca": lambda X, _: jl.pca(X, 5),
    "whitening": lambda X, _: jl.whitening(X, 1.0),
    "jnp.linalg.lstsq": jnp.linalg.lstsq,
}


def measured(shape: list[int], dtype: str) -> dict[str, Any]:
    with jax.enable_x64(dtype == "float64"):
        X, y = jax.ShapeDtypeStruct(shape, dtype), jax.ShapeDtypeStruct(shape[:1], dtype)
        programs = {name: jax.jit(call).lower(X, y).compile() for name, call in CALLS.items()}
    return {"dtype": dtype} | {
        name: program.memory_analysis().temp_size_in_bytes / (X.size * X.dtype.itemsize)
        for name, program in programs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=2, default=[200, 20000], metavar=("M", "D"))
    shape = parser.parse_args().shape
    print(machine(), "\n")
    show([measured(shape, dtype) for dtype in ("float32", "float64")])


if __name__ == "__main__":
    main()
