"""How a model is run: compiled, in the working type, on whichever device it is lowered for."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from .._backend import on_any_mesh, run_in_float64
from .._math.rows import Rows
from .result import nan_if_invalid

T = TypeVar("T")


def compiled_fit(
    *static: str, linear_in_y: bool = False, shares_X: bool = False
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Compile `model(data, *options, **static)`, with the NaNs of invalid input put in last.

    A model that `shares_X` has rules for a `vmap` over y, and over its first option, a penalty.
    """

    def compiled(model: Callable[..., T]) -> Callable[..., T]:
        def traced(data: Any, *options: Any, **settings: Any) -> T:
            def function(data: Any, *args: Any) -> T:
                data = data.widened() if isinstance(data, Rows) else data
                return nan_if_invalid(model(data, *args, **settings))

            y = data.y if isinstance(data, Rows) else None
            shared = (
                [y, options[0]]
                if shares_X and (options[0] is None or not jnp.ndim(options[0]))
                else []
            )
            return run_in_float64(function, data, options, y if linear_in_y else None, shared)

        traced.__name__ = traced.__qualname__ = model.__name__
        program = jax.jit(on_any_mesh(traced), static_argnames=static)

        def call(*args: Any, **settings: Any) -> T:
            # A fit is one step even when debugging. Padded rows come from the host.
            with jax.disable_jit(False), jax.transfer_guard_host_to_device("allow"):
                return program(*args, **settings)

        return call

    return compiled
