"""Checks of the options that are static: counts, flags and names."""

import numbers
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .arrays import unwrapped


def _require_static(value: Any, name: str) -> None:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{name} is traced but must be static; bind it with functools.partial, or name it in "
            "jax.jit's static_argnames"
        )


def integer(value: Any, name: str, least: int = 1, most: int | None = None, why: str = "") -> int:
    _require_static(value := unwrapped(value), name)
    if isinstance(value, Array | np.ndarray) and value.ndim == 0:
        value = jax.device_get(value).item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer but is {value!r}; pass a Python int")
    if int(value) < least or (most is not None and int(value) > most):
        allowed = f"at least {least}" if most is None else f"from {least} to at most {most}"
        raise ValueError(f"{name} is {value}; pass a number {allowed}{why}")
    return int(value)


def boolean(value: Any, name: str) -> bool:
    _require_static(value, name)
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} is {value!r}; pass True or False")
    return bool(value)


def choice(value: Any, name: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}; choose one of {', '.join(map(repr, choices))}")
    return value


def random_key(key: Any, needed_for: str) -> Array:
    if not isinstance(key := unwrapped(key), Array | np.ndarray):
        raise (ValueError if key is None else TypeError)(
            f"{needed_for} needs a random key but key is {key!r}; pass key=jax.random.key(0)"
        )
    return jnp.asarray(key)


def auto_or_fast(method: Any) -> Literal["auto", "fast"]:
    """The `method` of a fit that has only these two."""
    return "fast" if choice(method, "method", ("auto", "fast")) == "fast" else "auto"
