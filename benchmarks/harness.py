"""Timing contenders side by side, and reporting them as a table, JSON and a chart."""

import json
import os
import platform
import statistics
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@dataclass
class Contender:
    """`run` does the job. `error` measures what it returned against float64."""

    name: str
    run: Callable[[], Any]
    error: Callable[[Any], float] | None = None
    compile_seconds: float | None = None
    peak_bytes: int | None = None
    seconds: list[float] = field(default_factory=list)


def jitted(
    name: str, function: Callable[..., Any], *args: Any, error: Callable[[Any], float] | None = None
) -> Contender:
    """Compile time includes tracing. Peak memory is what XLA reserves beside inputs and outputs."""
    jax.block_until_ready(args)
    start = time.perf_counter()
    compiled = jax.jit(function).lower(*args).compile()
    seconds, memory = time.perf_counter() - start, compiled.memory_analysis().temp_size_in_bytes
    return Contender(name, lambda: jax.block_until_ready(compiled(*args)), error, seconds, memory)


def race(job: str, contenders: list[Contender], budget: float = 2.0) -> list[dict[str, Any]]:
    """Take turns, so that a noisy machine slows all alike. The first contender is ours.

    Each runs nine times, or as often as fits in `budget` seconds, and its best time counts.
    """
    errors = []
    for contender in contenders:
        start = time.perf_counter()
        result = contender.run()
        first = time.perf_counter() - start
        errors.append(contender.error(result) if contender.error else None)
        if first > budget:
            contender.seconds.append(first)
        elif contender.peak_bytes is None:  # NumPy reports its buffers to tracemalloc
            tracemalloc.start()
            contender.run()
            contender.peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    for _ in range(9):
        for contender in contenders:
            if sum(contender.seconds) < budget:
                time.sleep(0.12)  # until the last library's threads have stopped spinning
                for _ in range(1 if max(contender.seconds, default=0) > 0.05 else 3):
                    start = time.perf_counter()
                    contender.run()
                    contender.seconds.append(time.perf_counter() - start)
    fastest_peer = min((min(c.seconds) for c in contenders[1:]), default=np.nan)
    return [
        {
            "job": job,
            "contender": c.name,
            "ms": 1e3 * min(c.seconds),
            "median ms": 1e3 * statistics.median(c.seconds),
            "x fastest peer": fastest_peer / min(c.seconds) if len(contenders) > 1 else None,
            "error": error,
            "compile s": c.compile_seconds,
            "peak MB": c.peak_bytes / 1e6 if c.peak_bytes else None,
        }
        for c, error in zip(contenders, errors, strict=True)
    ]


def ceilings() -> tuple[float, float]:
    """Measured bytes read, and float32 operations at full precision, per second."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    read = jitted("read", jnp.sum, jnp.ones((4 * size, 4 * size)))
    square = jnp.ones((size, size))
    product = jitted("product", lambda a, b: jnp.matmul(a, b, precision="highest"), square, square)
    race("", [read, product])
    return 64 * size**2 / min(read.seconds), 2 * size**3 / min(product.seconds)


def worst_error(found: Any, right: np.ndarray) -> float:
    """The largest relative error among the first members, which `right` holds."""
    found = np.asarray(found, float)[: len(right)].reshape(len(right), -1)
    right = right.reshape(len(right), -1)
    return float(np.max(np.linalg.norm(found - right, axis=1) / np.linalg.norm(right, axis=1)))


def machine() -> str:
    device = jax.devices()[0].device_kind
    return f"{device}, {os.cpu_count()} {platform.machine()} cores, jax {jax.__version__}"


def show(rows: list[dict[str, Any]]) -> None:
    def cell(value: Any) -> str:
        return "" if value is None else value if isinstance(value, str) else f"{value:.3g}"

    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([cell(row.get(name)) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(
        *("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines),
        "",
        sep="\n",
        flush=True,
    )


def save(rows: list[dict[str, Any]], path: Path) -> None:
    """Write `path`.json, and `path`.png with each contender's speed over the fastest peer's."""
    import matplotlib.pyplot as plt

    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".json").write_text(
        json.dumps({"machine": machine(), "results": rows}, indent=1)
    )
    rows = [row for row in rows if row["x fastest peer"]]
    jobs = list(dict.fromkeys(row["job"] for row in rows))
    figure, ax = plt.subplots(figsize=(9, 1.5 + 0.3 * len(jobs)), layout="constrained")
    for index, name in enumerate(dict.fromkeys(row["contender"] for row in rows)):
        points = [
            (row["x fastest peer"], jobs.index(row["job"]))
            for row in rows
            if row["contender"] == name
        ]
        ax.scatter(
            *zip(*points, strict=True),
            label=name,
            s=25 if index else 70,
            marker="osD^v<>"[index % 7],
            zorder=3,
        )
    ax.axvline(1, color="0.5")
    ax.set(
        xscale="log",
        xlabel="speed, as times the fastest peer's",
        title=machine(),
        ylim=(len(jobs), -1),
    )
    ax.set_yticks(range(len(jobs)), jobs)
    ax.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path.with_suffix(".png"), dpi=110)
    plt.close(figure)
