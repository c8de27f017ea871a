"""The options that all iterative fits share, and compiling a fit once for each."""

import dataclasses
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._api import arrays, options
from .._api.padding import padded
from .._backend import on_any_mesh
from .._factor import summarise, summarise_whole
from .._math.rows import Rows
from .._stats.summary import Summary

T = TypeVar("T")

DEFAULT_STEPS = 2000
MOMENT_FEATURES = 256  # up to here a d×d matrix costs less than the first few passes over the rows


def steps_on_moments(rows: Rows) -> bool:
    """With few features the steps work on the covariance, and otherwise on the rows."""
    return rows.X.shape[1] <= (32 if rows.wide else MOMENT_FEATURES)


def summarise_for_steps(rows: Rows, n_classes: int = 1) -> Summary:
    if steps_on_moments(rows):
        return summarise_whole(rows, n_classes)
    return summarise(rows, n_classes, "rows")


def checked_gradient(found: Any, params: Array) -> Array:
    """What the user's own derivative returned."""
    found = jnp.asarray(found, params.dtype)
    if found.shape != params.shape:
        hint = ", which is transposed" if found.shape == params.shape[::-1] else ""
        raise ValueError(
            f"gradient returned shape {found.shape}{hint}; return shape {params.shape}"
        )
    return found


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
    own_gradient: Callable[..., Any] | None = dataclasses.field(compare=False)
    fingerprint: Hashable
    steps: int
    analytic: bool
    batch_size: int | None
    progress: bool
    keep_iterates: bool
    stops_early: bool


class Controls(NamedTuple):
    """The traced options."""

    tol: Array | None
    given_key: Array | None
    init: Array | None

    @property
    def key(self) -> Array:
        return jax.random.key(0) if self.given_key is None else self.given_key


def run(
    fit: Callable[..., T],
    rows: Rows,
    *amounts: Any,
    init: Array | None,
    optimizer: Any,
    steps: int,
    tol: Any,
    gradient: str | Callable[..., Any],
    batch_size: int | None,
    key: Array | None,
    progress: bool,
    keep_iterates: bool,
    fewest_rows: int = 1,
    **static: Any,
) -> T:
    """Check the shared options, and call `fit(rows, *amounts, controls, settings=, **static)`.

    The rows are padded unless they are under `fewest_rows`, or a shuffle or the user would see it.
    """
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer is {optimizer!r}; pass an optax one, such as optax.adam(0.1)")
    if batch_size is not None:
        batch_size = options.integer(batch_size, "batch_size")
    tracers: list[Any] = []
    settings = Settings(
        optimizer,
        gradient if callable(gradient) else None,
        _fingerprint((optimizer, gradient), tracers),
        options.integer(steps, "steps"),
        callable(gradient)
        or options.choice(gradient, "gradient", ("autodiff", "analytic")) == "analytic",
        batch_size if batch_size is not None and batch_size < len(rows.X) else None,
        options.boolean(progress, "progress"),
        options.boolean(keep_iterates, "keep_iterates"),
        not (isinstance(tol, int | float) and tol == 0),
    )
    controls = Controls(
        None if tol is None else arrays.shaped(tol, "tol", (), rows.X.dtype),
        options.random_key(key, "batch_size") if key is not None or batch_size else None,
        init,
    )
    if len(rows.X) >= fewest_rows and not (settings.batch_size or settings.own_gradient):
        rows = padded(rows)
    fixed = tuple({"settings": settings, **static}.items())
    if tracers:  # a cache must not keep a traced learning rate alive
        return jax.jit(lambda *args: _call(fit, fixed, *args))(rows, *amounts, controls)
    with jax.transfer_guard_host_to_device("allow"):  # padded rows come from the host
        return _compiled(fit, fixed, rows, *amounts, controls)


def _call(fit: Callable[..., T], fixed: tuple[tuple[str, Any], ...], *args: Any) -> T:
    return on_any_mesh(fit)(*args, **dict(fixed))


_compiled = jax.jit(_call, static_argnums=(0, 1))
