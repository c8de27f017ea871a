"""Which back end a platform gets."""

import os
from typing import Any

from .cpu import CPU
from .gpu import GPU
from .reference import Reference

OVERRIDE = "JAXLINEAR_GPU_FLOAT64"
# NVIDIA's data-centre chips run float64 at half the float32 rate, and these at 1/32 or less.
SLOW_NVIDIA = "5.", "6.1", "6.2", "7.2", "7.5", "8.6", "8.7", "8.9", "10.3", "11.", "12."
SLOW_AMD = "gfx10", "gfx11", "gfx12"


def backend_for(platform: str, client: Any = None, exported: bool = False) -> Reference:
    """`client` holds the devices that the program is compiled for. An export has none."""
    if platform == "cpu":
        return CPU(exported)
    if platform in ("cuda", "rocm", "gpu"):
        return GPU(fast_float64=_float64_is_fast(client))
    return Reference()  # a TPU, or a plug-in, which may lack float64 too


def _float64_is_fast(client: Any) -> bool:
    """An unknown card counts as fast, since that route is the more accurate."""
    if setting := os.environ.get(OVERRIDE):
        if setting not in ("fast", "slow"):
            raise ValueError(f"{OVERRIDE} is {setting!r}; set it to 'fast' or 'slow', or unset it")
        return setting == "fast"
    card = client.devices()[0] if client is not None else None
    return not getattr(card, "compute_capability", "").startswith(SLOW_NVIDIA + SLOW_AMD)
