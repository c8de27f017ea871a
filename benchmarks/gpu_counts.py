"""Compile for NVIDIA cards without having one, and count what the programs do.

It needs `pip install ".[cuda]"` under Python 3.12 or later, and `JAX_PLATFORMS=cpu`. A reading is
memory traffic of the size of the arguments and results. Counts are no timings.
"""

import argparse
import importlib.resources
import itertools
import mmap
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from adam_scan import adam_scan
from hlo_counts import Module
from jax.experimental import topologies

import jaxlinear as jl
from jaxlinear._api.tables import table
from jaxlinear._command.models import MODELS, RACED

CARDS = {
    "h100": "NVIDIA H100 80GB HBM3",
    "a100": "NVIDIA A100-SXM4-80GB",
    "a6000": "NVIDIA RTX A6000",
}
SHAPES = (
    (200_000, 60, 4),
    (60_000, 120, 7),
    (30_000, 500, 15),
    (2000, 2000, 60),
    (8_000_000, 30),
    (16_384, 768),
)


class Case(NamedTuple):
    name: str
    ours: Callable[..., Any]
    shapes: list[tuple[tuple[int, ...], str]]
    peer: Callable[..., Any] | None = None


class Measured(NamedTuple):
    readings: float
    kernels: int
    waits: int
    seconds: float
    memory: int

    def __str__(self) -> str:
        counts = f"{self.readings:.1f} / {self.kernels} / {self.waits}"
        return f"{counts} / {self.memory / 1e6:.0f} / {self.seconds:.1f}"


def plain_fits() -> Iterator[Case]:
    for shape, name in itertools.product(SHAPES, RACED):
        mapped = jax.vmap if len(shape) == 3 else lambda function: function
        model, y = MODELS[name], {"ols": "f4", "lda": "i4"}.get(name)
        shapes = [(shape, "f4"), *[(shape[:-1], y)] * bool(y)]
        label, peer = "x".join(map(str, shape)), mapped(partial(model.one_liner, jnp))
        for method in "auto", "fast":
            ours = mapped(partial(model.closed_form, method=method))
            yield Case(f"{name} {method} {label}", ours, shapes, peer)


def workloads() -> Iterator[Case]:
    def gradient(fit: Callable[..., Any]) -> Any:
        return jax.grad(lambda X, y: jnp.sum(jax.vmap(fit)(X, y) ** 2))

    def data(*shape: int) -> list[Any]:
        return [(shape, "f4"), (shape[:-1], "f4")]

    fits = lambda X, y: jl.ols(X, y).coef, lambda X, y: MODELS["ols"].one_liner(jnp, X, y)[0]
    ours, peer = map(gradient, fits)
    yield Case("grad of ols 60000x120x7", ours, data(60_000, 120, 7), peer)
    descent = jax.vmap(partial(jl.ols_gd, optimizer=optax.adam(0.05), steps=500, tol=0))
    yield Case("500 Adam steps 1024x512x8", descent, data(1024, 512, 8), jax.vmap(adam_scan))

    many_classes = jax.vmap(partial(jl.lda, n_classes=40))
    yield Case(
        "lda, 40 classes 200x2000x60", many_classes, [data(200, 2000, 60)[0], ((200, 2000), "i4")]
    )

    tall, ids, alphas = data(10**6, 30), ((10**6,), "i4"), [10.0**power for power in range(-4, 6)]
    yield Case("rolling_ols 1000000x5", partial(jl.rolling_ols, window=1000), data(10**6, 5))
    by_group = partial(jl.ols_by_group, n_groups=10_000)
    yield Case("10000 groups 1000000x8", by_group, [*data(10**6, 8), ids])
    yield Case("ridge_cv, 5 folds 1000000x30", partial(jl.ridge_cv, alphas=alphas, folds=5), tall)
    yield Case("inference 1000000x30", lambda X, y: jl.inference(jl.ols(X, y), X, y), tall)


def device_named(name: str) -> Any:
    """XLA's descriptions of its cards are text inside the CUDA plug-in."""
    folder = importlib.resources.files("jax_plugins.xla_cuda13")
    library = next(path for path in folder.iterdir() if path.name.endswith(".so"))
    with library.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    place = content.find(b'device_description_str: "%s"' % name.encode())
    if place < 0:
        sys.exit(f"this plug-in does not describe the {name}")
    start, end = content.rfind(b"gpu_device_info", 0, place), content.find(b"\0", place)
    described = topologies.get_topology_desc(
        platform="cuda", target_config=content[start:end].decode(), topology="1x1x1"
    )
    return described.devices[0]


def measure(function: Callable[..., Any], shapes: list[Any], device: Any) -> Measured:
    sharding = jax.sharding.NamedSharding(jax.sharding.Mesh([device], "card"), jax.P())
    arguments = (jax.ShapeDtypeStruct(shape, dtype, sharding=sharding) for shape, dtype in shapes)
    start = time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    seconds = time.perf_counter() - start
    found, sizes = Module(program.as_text()).count(), program.memory_analysis()
    readings = found.bytes / (sizes.argument_size_in_bytes + sizes.output_size_in_bytes)
    return Measured(readings, found.kernels, found.waits, seconds, sizes.temp_size_in_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--card", choices=CARDS, default="h100")
    parser.add_argument("--only", nargs="+", default=[""], help="cases with these in their names")
    options, rows = parser.parse_args(), {}
    device = device_named(CARDS[options.card])
    for case in (*plain_fits(), *workloads()):
        if any(word in case.name for word in options.only):
            ours = measure(case.ours, case.shapes, device)
            peer = measure(case.peer, case.shapes, device) if case.peer else None
            rows[case.name] = str(ours), str(peer or "-")
            print(case.name, *rows[case.name], file=sys.stderr, sep="  ")
    columns = zip(*rows.values(), strict=True)
    print(f"\n{CARDS[options.card]}, jax {jax.__version__}")
    print("readings / kernels / host waits / temporary MB / seconds to compile")
    print(table([*rows], dict(zip(("jaxlinear", "peer"), columns, strict=True))))


if __name__ == "__main__":
    main()
