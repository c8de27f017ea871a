"""Compile for NVIDIA cards without having one, count what the programs do, and check the budgets.

It needs `pip install ".[cuda]"` under Python 3.12 or later, and `JAX_PLATFORMS=cpu`. A reading is
memory traffic of the size of the arguments and results. Counts are no timings.
"""

import argparse
import importlib.resources
import mmap
import sys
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
# The most readings on an H100, as a share of the one-liner's.
SHAPES = {
    (200_000, 60, 4): 0.6,
    (60_000, 120, 7): 0.6,
    (30_000, 500, 15): 1,
    (2000, 2000, 60): 1,
    (8_000_000, 30): 0.7,
}


class Case(NamedTuple):
    name: str
    ours: Callable[..., Any]
    shapes: list[tuple[tuple[int, ...], str]]
    peer: Callable[..., Any] | None = None
    readings: float | None = None  # the budget: as a share of the peer's, if there is one
    kernels: float | None = 3  # as times the peer's
    waits: int | None = 1


def plain_fits() -> Iterator[Case]:
    for shape, share in SHAPES.items():
        mapped = jax.vmap if len(shape) == 3 else lambda function: function
        for name in RACED:
            model, y = MODELS[name], {"ols": "f4", "lda": "i4"}.get(name)
            shapes = [(shape, "f4"), *[(shape[:-1], y)] * bool(y)]
            peer = mapped(partial(model.one_liner, jnp))
            yield Case(
                f"{name} {'x'.join(map(str, shape))}",
                mapped(model.closed_form),
                shapes,
                peer,
                share,
            )


def workloads() -> Iterator[Case]:
    def gradient(fit: Callable[..., Any]) -> Any:
        return jax.grad(lambda X, y: jnp.sum(jax.vmap(fit)(X, y) ** 2))

    def data(*shape: int) -> list[Any]:
        return [(shape, "f4"), (shape[:-1], "f4")]

    fits = lambda X, y: jl.ols(X, y).coef, lambda X, y: MODELS["ols"].one_liner(jnp, X, y)[0]
    yield Case(
        "grad of ols 60000x120x7", gradient(fits[0]), data(60_000, 120, 7), gradient(fits[1]), 1
    )
    descent = jax.vmap(partial(jl.ols_gd, optimizer=optax.adam(0.05), steps=500, tol=0))
    yield Case(
        "500 Adam steps 1024x512x8", descent, data(1024, 512, 8), jax.vmap(adam_scan), None, 1, 25
    )

    tall, ids, alphas = data(10**6, 30), ((10**6,), "i4"), [10.0**power for power in range(-4, 6)]
    unpeered = partial(Case, kernels=None, waits=None)
    yield unpeered(
        "weighted ols 1000000x30", lambda X, y, w: jl.ols(X, y, weights=w), [*tall, tall[1]]
    )
    yield unpeered(
        "lda, 100 classes 1000000x128", partial(jl.lda, n_classes=100), [((10**6, 128), "f4"), ids]
    )
    yield unpeered("rolling_ols 1000000x5", partial(jl.rolling_ols, window=1000), data(10**6, 5))
    yield unpeered(
        "10000 groups 1000000x8", partial(jl.ols_by_group, n_groups=10_000), [*data(10**6, 8), ids]
    )
    yield unpeered(
        "lda_cv 1000000x30",
        lambda X, y: jl.lda_cv(X, y, jnp.linspace(0, 1, 10), 3),
        [tall[0], ids],
        readings=51,
    )
    yield unpeered(
        "ridge_cv, 5 folds 1000000x30",
        partial(jl.ridge_cv, alphas=alphas, folds=5),
        tall,
        readings=152,
    )
    yield unpeered(
        "leave-one-out 1000000x30", partial(jl.ridge_cv, alphas=alphas), tall, readings=60
    )
    for cov, most in [("classical", 7.6), ("HC3", None)]:
        inferred = partial(lambda X, y, cov: jl.inference(jl.ols(X, y), X, y, cov=cov), cov=cov)
        yield unpeered(f"inference, {cov} 1000000x30", inferred, tall, readings=most)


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


def count(function: Callable[..., Any], shapes: list[Any], device: Any) -> tuple[float, int, int]:
    sharding = jax.sharding.NamedSharding(jax.sharding.Mesh([device], "card"), jax.P())
    arguments = (jax.ShapeDtypeStruct(shape, dtype, sharding=sharding) for shape, dtype in shapes)
    program = jax.jit(function).lower(*arguments).compile()
    found, sizes = Module(program.as_text()).count(), program.memory_analysis()
    reading = sizes.argument_size_in_bytes + sizes.output_size_in_bytes
    return round(found.bytes / reading, 1), found.kernels, found.waits


def over_budget(case: Case, ours: tuple[float, ...], peer: tuple[float, ...]) -> list[str]:
    limits = zip(("readings", "kernels", "waits"), ours, case[4:], (*peer[:2], 1), strict=True)
    return [name for name, found, most, unit in limits if most and found > round(most * unit, 1)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cards", nargs="+", choices=CARDS, default=list(CARDS))
    parser.add_argument(
        "--only", nargs="+", default=[""], help="cases whose names hold these words"
    )
    options, missed = parser.parse_args(), 0
    cases = [
        c for c in (*plain_fits(), *workloads()) if any(word in c.name for word in options.only)
    ]
    for card in options.cards:
        device, rows = device_named(CARDS[card]), []
        for case in cases:
            ours = count(case.ours, case.shapes, device)
            peer = count(case.peer, case.shapes, device) if case.peer else None
            over = over_budget(case, ours, peer or (1, 1)) if card == "h100" else []
            missed += bool(over)
            rows.append(
                [" / ".join(map(str, found or "-")) for found in (ours, peer)] + [", ".join(over)]
            )
            print(card, case.name, *rows[-1], file=sys.stderr, sep="  ")
        columns = dict(
            zip(("jaxlinear", "peer", "over budget"), zip(*rows, strict=True), strict=True)
        )
        print(f"\n{CARDS[card]}, jax {jax.__version__}: readings / kernels / host waits")
        print(table([case.name for case in cases], columns))
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
