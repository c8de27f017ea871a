"""The device that a program is being lowered for, and the settings that it is traced under."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from .arithmetic import is_float


class Device(NamedTuple):
    tile_bytes: int  # how much data one step of a loop over members or rows takes
    is_cpu: bool = False  # branches are free, and LAPACK must get one matrix at a time
    has_float64: bool = True
    fast_float64: bool = True


CPU = Device(tile_bytes=9 << 18, is_cpu=True)
GPU = Device(tile_bytes=1 << 30)
TPU = Device(tile_bytes=1 << 29, has_float64=False)

# NVIDIA's data-centre chips run float64 at half the float32 rate, the others at 1/32 or less.
_FAST_FLOAT64 = ("6.0", "7.0", "8.0", "9.0", "10.0")

_current = jax.make_user_context(None)  # part of the key of every tracing cache


def of_platform(platform: str) -> Device:
    if platform in ("cpu", "tpu"):
        return CPU if platform == "cpu" else TPU
    if platform not in ("cuda", "rocm", "gpu"):  # a plug-in, which may lack float64
        return TPU
    capability = getattr(jax.local_devices()[0], "compute_capability", "9.0")
    return GPU._replace(fast_float64=capability in _FAST_FLOAT64 or "gfx9" in capability)


def current() -> Device:
    return _current.value or of_platform(jax.default_backend())


def is_lowering() -> bool:
    """Whether this code runs inside a `widened` function."""
    return _current.value is not None


def working_type() -> np.dtype:
    return np.dtype(np.float64 if current().has_float64 else np.float32)


def widen(tree: Any) -> Any:
    """`tree` with its floats in the working type."""
    dtype = working_type()
    return jax.tree.map(lambda leaf: leaf.astype(dtype) if is_float(leaf) else leaf, tree)


@contextlib.contextmanager
def tracing_for(device: Device) -> Iterator[None]:
    """The same settings whatever the user's are. Products would default to TF32 or bfloat16."""
    with (
        _current(device),
        jax.enable_x64(device.has_float64),
        jax.default_matmul_precision("highest"),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.disable_jit(False),
    ):
        yield
