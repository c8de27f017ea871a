"""The platform that a program is being traced for, and the settings that it is traced under."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import jax


class Platform(NamedTuple):
    has_float64: bool  # whether float32 data is worked on in float64
    block_bytes: int  # of the largest temporary in one step of a loop over members or rows
    is_cpu: bool
    # XLA's own QR, eigh and SVD, which a TPU uses, may overflow and stop far short of rounding.
    has_sure_solvers: bool = True
    exported: bool = False  # `jax.export` refuses some library calls
    # Loops over this many features are unrolled. That halves a GPU's kernels, but slows a CPU.
    most_unrolled: int = 0


CPU = Platform(True, 9 << 19, True)
GPU = Platform(True, 1 << 28, False, most_unrolled=8)
TPU = Platform(False, 1 << 28, False, has_sure_solvers=False)

_current = jax.make_user_context(None)  # part of the key of every tracing cache


def platform_named(name: str) -> Platform:
    """A plug-in is taken to lack float64, as a TPU does."""
    return {"cpu": CPU, "cuda": GPU, "rocm": GPU, "gpu": GPU}.get(name, TPU)


def platform() -> Platform:
    assert inside_a_fit(), "only code inside a fit has a platform"
    return _current.value


def inside_a_fit() -> bool:
    return _current.value is not None


@contextlib.contextmanager
def tracing_for(platform: Platform, float64_data: bool) -> Iterator[None]:
    """Trace under fixed settings, whatever the user's are.

    Products would default to TF32 or bfloat16.
    """
    with (
        _current(platform),
        jax.enable_x64(platform.has_float64 or float64_data),
        jax.default_matmul_precision("highest"),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.disable_jit(False),
    ):
        yield
