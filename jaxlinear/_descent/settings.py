"""The options that all iterative fits share, and compiling a fit once for each."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import jax
from jax import Array

from .._api import arrays, options
from .._api.padding import padded
from .._api.result import is_concrete, on_host
from .._backend import on_any_mesh
from .._math.rows import Rows
from . import optimizers
from .fingerprint import Fingerprints
from .trace import Trace

T = TypeVar("T")

DEFAULT_STEPS = 2000
ANOTHER_LOSS = (
    "\nThe gradient that was given is not that of this fit's loss, which the run is judged by. If "
    "that is a mistake, find it with jl.check_gradient. To minimise another loss, use jl.descend."
)


@dataclasses.dataclass(frozen=True)
class Settings:
    """The static options."""

    optimizer: Any = dataclasses.field(compare=False)
    modules: frozenset[str]  # of the functions that the optimizer is made of
    own_gradient: Callable[..., Any] | None = dataclasses.field(compare=False)
    fingerprint: Hashable
    holds_tracers: bool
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


def checked(
    dtype: Any,
    *,
    optimizer: Any,
    steps: int,
    tol: Any,
    gradient: str | Callable[..., Any],
    progress: bool,
    keep_iterates: bool,
    init: Array | None = None,
    batch_size: int | None = None,
    key: Array | None = None,
    n_rows: int = 0,
    also: Any = None,
) -> tuple[Settings, Controls]:
    """`also` is whatever else a compiled run depends on."""
    of_optimizer, of_others = Fingerprints(), Fingerprints()
    fingerprint = of_optimizer.of(optimizer), of_others.of((gradient, also))
    optimizers.check(optimizer, of_optimizer.modules)
    if batch_size is not None:
        batch_size = options.integer(batch_size, "batch_size")
    settings = Settings(
        optimizer,
        frozenset(of_optimizer.modules),
        gradient if callable(gradient) else None,
        fingerprint,
        of_optimizer.traced or of_others.traced,
        options.integer(steps, "steps"),
        callable(gradient)
        or options.choice(gradient, "gradient", ("autodiff", "analytic")) == "analytic",
        batch_size if batch_size is not None and batch_size < n_rows else None,
        options.boolean(progress, "progress"),
        options.boolean(keep_iterates, "keep_iterates"),
        not (isinstance(tol, int | float) and tol == 0),
    )
    controls = Controls(
        None if tol is None else arrays.shaped(tol, "tol", (), dtype),
        options.random_key(key, "batch_size") if key is not None or batch_size else None,
        init,
    )
    return settings, controls


def compiled(fit: Callable[..., T], settings: Settings, *args: Any, **static: Any) -> T:
    """`fit(*args, settings=, **static)`."""
    fixed = tuple({"settings": settings, **static}.items())
    if settings.holds_tracers:  # a cache must not keep a traced learning rate alive
        return jax.jit(lambda *args: _call(fit, fixed, *args))(*args)
    with jax.transfer_guard_host_to_device("allow"):  # padded rows come from the host
        return _compiled(fit, fixed, *args)


def run(
    fit: Callable[..., tuple[T, Trace, Array]],
    rows: Rows,
    *amounts: Any,
    static: dict[str, Any],
    fewest_rows: int = 1,
    random_start: bool = False,
    **shared: Any,
) -> tuple[T, Trace, str]:
    """`fit(rows, *amounts, controls, settings=, **static)`, with a hint for any warning.

    The rows are padded unless they are under `fewest_rows`, or a shuffle or the user would see it.
    """
    if shared["key"] is not None:
        shuffles = shared["batch_size"] is not None
        options.require_use("key", shuffles or random_start, "batch_size or a random start")
    settings, controls = checked(rows.X.dtype, n_rows=len(rows.X), **shared)
    if len(rows.X) >= fewest_rows and not (settings.batch_size or settings.own_gradient):
        rows = padded(rows)
    result, trace, mismatch = compiled(fit, settings, rows, *amounts, controls, **static)
    at_fault = settings.own_gradient and is_concrete(mismatch) and on_host(mismatch)
    return result, trace, ANOTHER_LOSS if at_fault else ""


def _call(fit: Callable[..., T], fixed: tuple[tuple[str, Any], ...], *args: Any) -> T:
    return on_any_mesh(fit)(*args, **dict(fixed))


_compiled = jax.jit(_call, static_argnums=(0, 1))
