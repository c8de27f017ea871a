"""What is measured: a ladder of shapes, and where descent overtakes the closed form."""

import dataclasses
import functools
import math
import os
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._descent.settings import DEFAULT_STEPS
from ..models import MODELS
from .timing import Contender, compiled, in_turn, jitted, race

Shape = tuple[int, int, int]

MEMBER_SHAPES = (64, 4), (512, 16), (2048, 64)
MANY_FEATURES = (16384, 768), (16384, 4096)  # one fit each, to power-law columns
COPIES = 6  # of the data, that a peer may hold at once
MOST_FOR_SVD = 1024  # features; with more, one run of that peer takes minutes on a CPU
OPTIMIZER = "the default: Nesterov's method with restarts"
EQUAL_ERROR = {"float32": 1e-5, "float64": 1e-10}


class Cell(NamedTuple):
    model: str
    method: str
    dtype: str
    shape: Shape
    columns: str = "independent"


def memory_of(device: Any) -> int:
    if device.platform == "cpu":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(device.memory_stats()["bytes_limit"])


def ladder(device: Any, method: str, dtype: str, columns: str, quick: bool) -> list[Shape]:
    """Batches that fill a fixed share of the memory. Each must be compiled, so they are few."""
    if columns == "power-law":
        wanted = method != "descent" and dtype == "float32" and not quick
        return [(1, m, d) for m, d in MANY_FEATURES if wanted]
    room = min(memory_of(device) // 64, 1 << (24 if device.platform == "cpu" else 29))
    values = 1 << (room // 4).bit_length() - 1 >> (4 if quick or method == "descent" else 0)
    rungs = 1 if quick or method == "descent" else 3 if dtype == "float32" else 2
    return [(max(values // (m * d), 1), m, d) for m, d in MEMBER_SHAPES[:rungs]]


def crossover_shapes(device: Any) -> list[tuple[int, int]]:
    if device.platform == "cpu":
        return [(8192, d) for d in (64, 128, 256, 512, 1024, 2048)]
    return [(65536, d) for d in (128, 256, 512, 1024, 2048, 4096, 8192)]


def require_memory(device: Any, shape: tuple[int, ...], dtype: str) -> None:
    needed = COPIES * math.prod(shape) * jnp.dtype(dtype).itemsize
    if needed > memory_of(device):
        raise MemoryError(
            f"it needs about {needed / 1e9:.3g} GB of {memory_of(device) / 1e9:.3g} GB"
        )


def measure(cell: Cell, device: Any, limits: dict[str, float], budget: float) -> dict[str, Any]:
    require_memory(device, cell.shape, cell.dtype)
    model = MODELS[cell.model]
    data = model.data(cell.shape, cell.dtype, cell.columns)
    error, arrays = model.error(data), jax.device_put(data, device)
    shapes = tuple(jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=a.sharding) for a in arrays)
    programs = [_our_program(cell.model, cell.method, shapes), *_peers(cell.model, shapes, device)]
    contenders = [
        dataclasses.replace(c, run=partial(c.run, *arrays), error_of=error, seconds=[])
        for c in programs
    ]
    race(contenders, budget)

    (fit, *peers), (batch, m, d) = contenders, cell.shape
    # One reading of the data, or the symmetric half of XᵀX, whichever takes longer.
    reading = sum(part.nbytes for part in data) / limits["bytes_per_second"]
    floor = max(reading, batch * m * d * (d + 1) / limits["flops"])
    return fit.figures() | {
        "fits_per_second": batch / fit.median,
        "share_of_limit": floor / fit.median,
        "peers": {peer.name: peer.figures() | peer.ratio_to(fit) for peer in peers},
        **(_steps(fit) if cell.method == "descent" else {}),
    }


@functools.lru_cache(1)  # all kinds of column share it
def _our_program(name: str, method: str, shapes: tuple[Any, ...]) -> Contender:
    model = MODELS[name]
    fits: dict[str, Any] = {
        "closed": model.closed_form,
        "fast": partial(model.closed_form, method="fast"),
        "descent": model.descent,
    }
    return compiled("jaxlinear", jax.vmap(fits[method]), *shapes)


@functools.lru_cache(1)  # all kinds of column share them, and so do "closed" and "fast"
def _peers(model_name: str, shapes: tuple[Any, ...], device: Any) -> list[Contender]:
    model, found = MODELS[model_name], []
    assert model.one_liner and model.careful_peer
    with jax.default_matmul_precision("highest"):
        peers = [("one_liner", False), (model.careful_peer, True)]
        for name, by_svd in peers[: 1 + (shapes[0].shape[2] <= MOST_FOR_SVD)]:
            peer = partial(model.one_liner, jnp, by_svd=by_svd)
            # Independent batched LAPACK calls can deadlock jax 0.10, and LDA makes two.
            one_by_one = by_svd and model_name == "lda" and device.platform == "cpu"
            found.append(compiled(name, (in_turn if one_by_one else jax.vmap)(peer), *shapes))
    return found


def _steps(descent: Contender) -> dict[str, Any]:
    taken = np.asarray(descent.run()[1].steps)
    steps = {"median": float(np.median(taken)), "most": int(taken.max()), "limit": DEFAULT_STEPS}
    return {"optimizer": OPTIMIZER, "steps": steps}


def crossover(shape: tuple[int, int], dtype: str, device: Any, budget: float) -> dict[str, Any]:
    """One fit both ways. Descent gets the loosest `tol` that reaches `EQUAL_ERROR`."""
    require_memory(device, shape, dtype)
    model, wanted = MODELS["ols"], EQUAL_ERROR[dtype]
    data = model.data(shape, dtype)
    error, arrays = model.error(data), jax.device_put(data, device)
    run = jax.jit(lambda X, y, tol: model.descent(X, y, tol=tol))
    for tol in (wanted, wanted / 3, wanted / 10, wanted / 30):
        if error(run(*arrays, tol)) <= wanted:
            break
    contenders = [
        jitted("closed_form", model.closed_form, *arrays, error=error),
        Contender("descent", lambda: jax.block_until_ready(run(*arrays, tol)), error),
    ]
    race(contenders, budget)
    closed_form, descent = contenders
    return {
        "target_error": wanted,
        "closed_form": closed_form.figures(),
        "descent": descent.figures() | _steps(descent),
    }
