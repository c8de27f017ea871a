"""How a model is run: compiled, in the working type, on whichever device it is lowered for."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from .._backend import (
    each,
    launch,
    on_any_mesh,
    one_by_one,
    outside_transformations,
    retry,
    sum_over_slabs,
)
from .._math.rows import Rows
from .result import nan_if_invalid, on_host

__all__ = ["each", "fitting", "one_by_one", "retry", "sum_over_slabs"]

T = TypeVar("T")


def fitting(
    *static: str, linear_in_y: bool = False
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Compile `model(data, *options, **static)`, with the NaNs of invalid input put in last.

    An eager call on float32 rows compiles the routes for hard data only when data first needs them.
    """

    def compiled(model: Callable[..., T]) -> Callable[..., T]:
        def traced(data: Any, *options: Any, only_hope: bool, **settings: Any) -> tuple[T, Any]:
            def function(data: Any, *args: Any) -> T:
                data = data.widened() if isinstance(data, Rows) else data
                return nan_if_invalid(model(data, *args, **settings))

            return launch(function, data, options, data.y if linear_in_y else None, only_hope)

        traced.__name__ = traced.__qualname__ = model.__name__
        program = jax.jit(on_any_mesh(traced), static_argnames=(*static, "only_hope"))
        met_hard_data = set()

        def call(data: Any, *options: Any, **settings: Any) -> T:
            # A fit is one step even when debugging. Padded rows come from the host.
            with jax.disable_jit(False), jax.transfer_guard_host_to_device("allow"):
                hopes = isinstance(data, Rows) and data.X.dtype == np.float32
                kind = hopes and (data.X.shape, *settings.values())
                if hopes and outside_transformations() and kind not in met_hard_data:
                    result, doubt = program(data, *options, only_hope=True, **settings)
                    if not on_host(doubt):
                        return result
                    met_hard_data.add(kind)
                return program(data, *options, only_hope=False, **settings)[0]

        return call

    return compiled
