"""Timing contenders side by side. The scripts in `benchmarks/` use this too."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

FEWEST_RUNS, MOST_RUNS = 5, 15


@dataclass
class Contender:
    """`run` does the job. `error_of` measures what it returned against float64."""

    name: str
    run: Callable[..., Any]
    error_of: Callable[[Any], float] | None = None
    compile_seconds: float = 0.0
    memory_bytes: int | None = None
    first_seconds: float = 0.0
    error: float | None = None
    flagged: int | None = None
    seconds: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def ratio_to(self, other: "Contender") -> dict[str, Any]:
        """How many times as fast `other` is, with the quartiles over all pairs of runs."""
        pairs = np.divide.outer(self.seconds, other.seconds)
        return {
            "ratio": self.median / other.median,
            "ratio_quartiles": np.percentile(pairs, [25, 75]).tolist(),
        }

    def figures(self) -> dict[str, Any]:
        low, high = np.percentile(self.seconds, [25, 75])
        return {
            "first_call_seconds": self.first_seconds,
            "median_seconds": self.median,
            "spread_seconds": float(high - low),
            "quartile_seconds": [float(low), float(high)],
            "runs": len(self.seconds),
            "error": self.error,
            "flagged": self.flagged,
            "memory_bytes": self.memory_bytes,
        }


def compiled(name: str, function: Callable[..., Any], *args: Any) -> Contender:
    """Its `run` still needs arguments. Memory is what XLA reserves beside inputs and outputs."""
    start = time.perf_counter()
    program = jax.jit(function).lower(*args).compile()
    seconds, memory = time.perf_counter() - start, program.memory_analysis()
    reserved = None if memory is None else memory.temp_size_in_bytes
    return Contender(
        name, lambda *args: jax.block_until_ready(program(*args)), None, seconds, reserved
    )


def jitted(
    name: str, function: Callable[..., Any], *args: Any, error: Callable[[Any], float] | None = None
) -> Contender:
    """The first call includes tracing."""
    found = compiled(name, function, *jax.block_until_ready(args))
    return replace(found, run=partial(found.run, *args), error_of=error)


def _timed(contender: Contender) -> tuple[Any, float]:
    start = time.perf_counter()
    return contender.run(), time.perf_counter() - start


def race(
    contenders: Sequence[Contender],
    budget: float,
    pause: float = 0.0,
    fewest: int = FEWEST_RUNS,
    most: int = MOST_RUNS,
) -> None:
    """Fill in the times. They take turns, so that a noisy machine slows all alike.

    Each runs as often as fits in `budget` seconds, within limits that leave it a spread. A `pause`
    before each turn lets another library's threads stop spinning.
    """
    for contender in contenders:
        result, seconds = _timed(contender)
        contender.first_seconds = contender.compile_seconds + seconds
        contender.error = contender.error_of(result) if contender.error_of else None
        parts = result if isinstance(result, tuple) else (result,)
        status = next((part.status for part in parts if hasattr(part, "status")), None)
        contender.flagged = None if status is None else int(np.count_nonzero(status))
    for runs in range(most):
        for contender in contenders:
            if runs < fewest or sum(contender.seconds) < budget:
                time.sleep(pause)
                if pause and contender.first_seconds - contender.compile_seconds < 0.2:
                    contender.run()  # to wake its own threads
                contender.seconds.append(_timed(contender)[1])


def worst_error(found: Any, right: np.ndarray) -> float:
    """The largest relative error among the first members, which `right` holds."""
    found = np.asarray(found[: len(right)], float).reshape(len(right), -1)
    right = right.reshape(len(right), -1)
    return float(np.max(np.linalg.norm(found - right, axis=1) / np.linalg.norm(right, axis=1)))


def limits(dtype: str, on_cpu: bool) -> dict[str, float]:
    """The measured rates of reading memory, and of a matrix product at full precision."""
    size = 1024 if on_cpu else 8192
    table = jnp.ones((size * 32 if on_cpu else size * 2, size), dtype)
    square = table[:size]
    read = jitted("read", jnp.sum, table)
    product = jitted("product", lambda a, b: jnp.matmul(a, b, precision="highest"), square, square)
    race([read, product], 0.3)
    return {
        "bytes_per_second": table.nbytes / min(read.seconds),
        "flops": 2 * size**3 / min(product.seconds),
    }


def in_turn(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jax.vmap`, but as a loop over the members."""
    return lambda *arrays: jax.lax.map(lambda member: function(*member), arrays)
