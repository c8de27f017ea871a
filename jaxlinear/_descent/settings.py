"""The options that all iterative fits share."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array

from .._api import arrays, options
from . import optimizers
from .signature import Signature

DEFAULT_STEPS = 2000


@dataclasses.dataclass(frozen=True)
class Settings:
    """The static options, but for the optimizer."""

    own_gradient: Callable[..., Any] | None = dataclasses.field(compare=False)
    steps: int
    analytic: bool
    batch_size: int | None
    progress: bool
    keep_iterates: bool
    stops_early: bool
    signature: Signature = dataclasses.field(default_factory=Signature)  # of `own_gradient`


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
) -> tuple[Settings, Controls]:
    optimizers.check(optimizer)
    if batch_size is not None:
        batch_size = options.integer(batch_size, "batch_size")
    settings = Settings(
        gradient if callable(gradient) else None,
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
