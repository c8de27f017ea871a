"""Weights in the data's type. Float64 ones beyond float32's range keep their exponents apart."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._backend import platform_named
from . import arrays
from .messages import warn

MOST_EXPONENT, SPARE_EXPONENT = 100, 24  # of two; together they span the range of float32


def narrowed(weights: Any, dtype: np.dtype) -> tuple[Any, Any]:
    """`Rows.weights` and `Rows.exponents`."""
    if weights.dtype == bool:
        return weights, None
    if weights.dtype.kind != "f" or weights.dtype.itemsize <= dtype.itemsize:
        return arrays.cast(weights, dtype), None
    xp: Any = jnp if isinstance(weights, jax.Array) else np
    # Not `frexp`, which reads the bits of a float64, as a TPU may refuse to.
    sizes = xp.abs(jax.lax.stop_gradient(weights) if xp is jnp else weights)
    exponents = xp.log2(xp.where((sizes > 0) & xp.isfinite(sizes), sizes, 1)).astype(np.int32)
    excess = exponents - xp.clip(exponents, -MOST_EXPONENT, MOST_EXPONENT)
    if not arrays.is_traced(excess) and not jax.device_get(excess).any():
        return arrays.cast(weights, dtype), None
    return arrays.cast(weights * xp.exp2(-excess.astype(weights.dtype)), dtype), excess


def out_of_range(what: str) -> str:
    return (
        f"float32 cannot hold {what}; divide the weights, and any penalty, by the largest weight, "
        "or pass X as float64 after jax.config.update('jax_enable_x64', True)"
    )


def check_device(result: Any) -> None:
    """Warn if the device has no float64, and so has dropped weights beyond float32's range."""
    (device, *_) = jax.tree.leaves(result)[0].devices()
    if not platform_named(device.platform).has_float64:
        warn(out_of_range("all of the weights, and this device has no wider type for them"))
