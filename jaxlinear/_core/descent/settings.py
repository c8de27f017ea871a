"""The options that all iterative fits share, and compiling a fit once for each."""

import dataclasses
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from ..._kernels.shards import on_any_mesh
from .. import inputs
from ..rows import Rows

T = TypeVar("T")

DEFAULT_STEPS = 2000
MOMENT_FEATURES = 256  # up to here a d×d matrix costs less than the first few passes over the rows


def few_features(rows: Rows) -> bool:
    """Whether to step on the moments."""
    return rows.X.shape[1] <= (32 if rows.wide else MOMENT_FEATURES)


class _SameObject:
    def __init__(self, value: Any) -> None:
        self.value = value  # kept alive, so that its id is not reused

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SameObject) and other.value is self.value


def _fingerprint(value: Any, tracers: list[Any], depth: int = 0) -> Any:
    """Equal for optimizers that optax built from equal numbers, although `adam(.1) != adam(.1)`.

    Anything else counts by identity: a user's function may read globals that have since changed.
    """
    if isinstance(value, jax.core.Tracer):
        tracers.append(value)
    elif isinstance(value, bool | int | float | str | np.generic | None):
        return type(value), value
    elif isinstance(value, tuple | list):
        return type(value), *(_fingerprint(item, tracers, depth + 1) for item in value)
    elif isinstance(value, types.FunctionType) and depth < 32:
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        held = [cells, value.__defaults__, list((value.__kwdefaults__ or {}).values())]
        inside = _fingerprint(held, tracers, depth + 1)
        if value.__globals__.get("__name__", "").startswith("optax."):
            return value.__code__, inside
    return _SameObject(value)


@dataclasses.dataclass(frozen=True)
class Settings:
    """The static options."""

    optimizer: Any = dataclasses.field(compare=False)
    fingerprint: Hashable
    steps: int
    analytic: bool
    batch_size: int | None
    progress: bool
    keep_iterates: bool


class Controls(NamedTuple):
    """The traced options."""

    tol: Array | None
    key: Array
    init: Array | None


def run(
    fit: Callable[..., T],
    rows: Rows,
    *arrays: Any,
    init: Array | None,
    optimizer: Any,
    steps: int,
    tol: Any,
    gradient: str,
    batch_size: int | None,
    key: Array | None,
    progress: bool,
    keep_iterates: bool,
    **static: Any,
) -> T:
    """Check the shared options, and call `fit(rows, *arrays, controls, settings=, **static)`."""
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer is {optimizer!r}; pass an optax one, such as optax.adam(0.1)")
    if batch_size is not None:
        batch_size = inputs.integer(batch_size, "batch_size")
    tracers: list[Any] = []
    settings = Settings(
        optimizer,
        _fingerprint(optimizer, tracers),
        inputs.integer(steps, "steps"),
        inputs.option(gradient, "gradient", ("autodiff", "analytic")) == "analytic",
        batch_size if batch_size is not None and batch_size < len(rows.X) else None,
        inputs.boolean(progress, "progress"),
        inputs.boolean(keep_iterates, "keep_iterates"),
    )
    controls = Controls(
        None if tol is None else inputs.shaped(tol, "tol", (), rows.X.dtype),
        inputs.random_key(key, "batch_size")
        if key is not None or batch_size
        else jax.random.key(0),
        init,
    )
    options = tuple({"settings": settings, **static}.items())
    if tracers:  # a cache must not keep a traced learning rate alive
        return jax.jit(lambda *args: _call(fit, options, *args))(rows, *arrays, controls)
    return _compiled(fit, options, rows, *arrays, controls)


def _call(fit: Callable[..., T], options: tuple[tuple[str, Any], ...], *args: Any) -> T:
    return on_any_mesh(fit)(*args, **dict(options))


_compiled = jax.jit(_call, static_argnums=(0, 1))
