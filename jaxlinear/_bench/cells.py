"""What is measured: a ladder of shapes, and where descent overtakes the closed form."""

import math
import os
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .jobs import JOBS, make_data
from .timing import Contender, jitted, race

Shape = tuple[int, int, int]

MEMBER_SHAPES = (64, 4), (512, 16), (2048, 64)
COPIES = 6  # of the data, that a peer may hold at once
EQUAL_ERROR = {"float32": 1e-5, "float64": 1e-10}


class Cell(NamedTuple):
    model: str
    method: str
    dtype: str
    shape: Shape


def memory_of(device: Any) -> int:
    if device.platform == "cpu":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(device.memory_stats()["bytes_limit"])


def ladder(device: Any, method: str, dtype: str, quick: bool) -> list[Shape]:
    """Batches that fill a fixed share of the memory. Each must be compiled, so they are few."""
    room = min(memory_of(device) // 64, 1 << (24 if device.platform == "cpu" else 29))
    values = 1 << (room // 4).bit_length() - 1 >> (4 if method == "descent" else 0)
    rungs = 1 if quick or method == "descent" else 3 if dtype == "float32" else 2
    return [(max(values // (m * d), 1), m, d) for m, d in MEMBER_SHAPES[:rungs]]


def crossover_shapes(device: Any, quick: bool) -> list[tuple[int, int]]:
    if device.platform == "cpu":
        return [(4096, 512)] if quick else [(8192, d) for d in (128, 512, 2048)]
    return [(65536, d) for d in ((4096,) if quick else (256, 1024, 4096))]


def require_memory(device: Any, shape: tuple[int, ...], dtype: str) -> None:
    needed = COPIES * math.prod(shape) * jnp.dtype(dtype).itemsize
    if needed > memory_of(device):
        raise MemoryError(
            f"it needs about {needed / 1e9:.3g} GB of {memory_of(device) / 1e9:.3g} GB"
        )


def measure(cell: Cell, device: Any, limits: dict[str, float], budget: float) -> dict[str, Any]:
    require_memory(device, cell.shape, cell.dtype)
    job, data = JOBS[cell.model], make_data(cell.model, cell.shape, cell.dtype)
    error, arrays = job.error(data), jax.device_put(data, device)
    ours = job.descent if cell.method == "descent" else job.closed_form
    contenders = [jitted("jaxlinear", jax.vmap(ours), *arrays, error=error)]
    with jax.default_matmul_precision("highest"):
        for name, by_lstsq in [("one_liner", False), ("lstsq", True)]:
            peer = partial(job.one_liner, jnp, by_lstsq=by_lstsq)
            # Independent batched LAPACK calls can deadlock jax 0.10, and LDA makes two.
            in_turn = by_lstsq and cell.model == "lda" and device.platform == "cpu"
            mapped = partial(_in_turn, peer) if in_turn else jax.vmap(peer)
            contenders.append(jitted(name, mapped, *arrays, error=error))
    race(contenders, budget)

    (fit, *peers), (batch, m, d) = contenders, cell.shape
    # One reading of the data, or the symmetric half of XᵀX, whichever takes longer.
    reading = sum(part.nbytes for part in data) / limits["bytes_per_second"]
    floor = max(reading, batch * m * d * (d + 1) / limits["flops"])
    return fit.figures() | {
        "fits_per_second": batch / fit.median,
        "share_of_limit": floor / fit.median,
        "peers": {
            peer.name: peer.figures() | {"ratio": peer.median / fit.median} for peer in peers
        },
    }


def _in_turn(function: Any, *arrays: Any) -> Any:
    return jax.lax.map(lambda member: function(*member), arrays)


def crossover(shape: tuple[int, int], dtype: str, device: Any, budget: float) -> dict[str, Any]:
    """One fit both ways. Descent gets the loosest `tol` that reaches `EQUAL_ERROR`."""
    require_memory(device, shape, dtype)
    job, data, wanted = JOBS["ols"], make_data("ols", shape, dtype), EQUAL_ERROR[dtype]
    error, arrays = job.error(data), jax.device_put(data, device)
    run = jax.jit(lambda X, y, tol: job.descent(X, y, tol=tol))
    for tol in (wanted, wanted / 3, wanted / 10, wanted / 30):
        if error(run(*arrays, tol)) <= wanted:
            break
    contenders = [
        jitted("closed_form", job.closed_form, *arrays, error=error),
        Contender("descent", lambda: jax.block_until_ready(run(*arrays, tol)), error),
    ]
    race(contenders, budget)
    return {"target_error": wanted} | {
        contender.name: {"median_seconds": contender.median, "error": contender.error}
        for contender in contenders
    }
