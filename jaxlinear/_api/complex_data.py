"""Complex least squares as a real problem of twice the size.

That is plain arithmetic on real and imaginary parts, so gradients follow JAX's own convention.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import arrays, frames
from .arrays import Data


class RealProblem(NamedTuple):
    X: Any
    y: Any
    doubled: bool  # whether X was complex: each row, column and singular value is then there twice
    paired: bool  # whether y alone was: its real parts and then its imaginary parts are the targets
    target_shape: tuple[int, ...]

    def solution(self, x: Array) -> Array:
        if not (self.doubled or self.paired):
            return x
        parts = jnp.split(x, 2, 0 if self.doubled else 1)
        return lax.complex(*parts).reshape(len(parts[0]), *self.target_shape)


def is_complex(value: Data) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_complex, value))
    value = arrays.unwrapped(value)
    kinds = value.dtypes if frames.is_frame(value) and frames.indexed(value) is not None else ()
    kinds = *kinds, getattr(value, "dtype", None)
    return isinstance(value, complex) or any(getattr(kind, "kind", "") == "c" for kind in kinds)


def parts(value: Data, name: str) -> tuple[Any, Any]:
    """The real part, and the imaginary part or None. Host data stays on the host."""
    if not is_complex(value := arrays.unwrapped(value)):
        return arrays.numeric(value, name), None
    array = (
        jnp.asarray(value)
        if arrays.is_traced(value) or isinstance(value, Array)
        else np.asarray(value)
    )
    return array.real, array.imag


def as_real(X: tuple[Any, Any], y: tuple[Any, Any]) -> RealProblem:
    """The real problem for the real and imaginary `parts` of a matrix and of its targets."""
    (A, B), (c, d), shape = X, y, y[0].shape[1:]
    if B is None and d is None:
        return RealProblem(A, c, False, False, shape)

    def library(array: Any) -> Any:
        return jnp if isinstance(array, Array) else np

    xp = library(c)
    with jax.transfer_guard_host_to_device("allow"):  # a zero comes from the host
        d = xp.zeros_like(c) if d is None else d
    if B is None:
        return RealProblem(A, xp.column_stack([c, d]), False, True, shape)
    return RealProblem(
        library(A).block([[A, -B], [B, A]]), xp.concatenate([c, d]), True, False, shape
    )
