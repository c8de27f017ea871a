"""A descent is four programs: they prepare the problem, look at the start, step, and judge.

Only the steps depend on the optimizer, so trying another compiles only those.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import jax
from jax import Array

from .._api import arrays
from .._api.padding import padded
from .._api.result import named
from .._backend import on_any_mesh
from .._math.rows import Rows
from . import optimizers
from .advice import advice_on
from .loop import Beginning, begin, minimise
from .objective import Objective
from .optimizers import Optimizer
from .settings import Controls, Settings, checked
from .signature import Signature, signature
from .trace import Trace
from .verdict import Ending


class Model(Protocol):
    """What is static about a kind of descent. It is hashable."""

    def prepare(self, data: Any, controls: Controls) -> Any:
        """The problem: a pytree, with the first parameters as its `start`."""

    def objective(self, data: Any, problem: Any, settings: Settings) -> Objective:
        """What the steps descend on."""

    def judge(self, data: Any, problem: Any, ending: Ending) -> tuple[Any, Array]:
        """The result, and its relative distance from the exact answer; infinite if unknown."""


def descend_on(
    model: Model, data: Any, controls: Controls, settings: Settings, optimizer: Any
) -> tuple[Any, Trace]:
    """Outside transformations, a result that has not converged carries its own advice."""
    with jax.transfer_guard_host_to_device("allow"):  # padded rows come from the host
        data = jax.tree.map(arrays.on_device, data)
        problem = _run(_prepare, (model,), data, controls._replace(tol=None))
        if settings.own_gradient is not None:
            slope = on_any_mesh(partial(_first_gradient, model, settings))
            settings = dataclasses.replace(settings, signature=signature(slope, data, problem))
        given = data, problem, controls._replace(init=None)
        shorn = dataclasses.replace(settings, steps=1, progress=False, keep_iterates=False)
        beginning = _run(_begin, (model, shorn), *given)
        static = model, settings, optimizers.traced(optimizer, problem.start)
        ending, trace = _run(_step, static, beginning, *given)
        result, gap = _run(_judge, (model,), data, problem, ending)
    advice = advice_on(result, ending, gap, trace, settings, optimizer is None)
    return named(result, advice=advice), trace


def fit_by_descent(
    model: Model,
    rows: Rows,
    *amounts: Any,
    fewest_rows: int = 1,
    random_start: bool = False,
    **shared: Any,
) -> tuple[Any, Trace]:
    """The model's data is the rows and then the `amounts`. `shared` holds the user's options.

    The rows are padded unless they are under `fewest_rows`, or a shuffle or the user would see it.
    """
    if shared["key"] is not None and shared["batch_size"] is None and not random_start:
        raise ValueError(
            "key is given, but with no batch_size nothing here is random; leave it out"
        )
    settings, controls = checked(rows.X.dtype, n_rows=len(rows.X), **shared)
    if len(rows.X) >= fewest_rows and not (settings.batch_size or settings.own_gradient):
        rows = padded(rows)
    return descend_on(model, (rows, *amounts), controls, settings, shared["optimizer"])


def _prepare(model: Model, data: Any, controls: Controls) -> Any:
    return model.prepare(data, controls)


def _first_gradient(model: Model, settings: Settings, data: Any, problem: Any) -> Any:
    return model.objective(data, problem, settings).gradient(problem.start, None)


def _begin(
    model: Model, settings: Settings, data: Any, problem: Any, controls: Controls
) -> Beginning:
    return begin(model.objective(data, problem, settings), problem.start, controls, settings)


def _step(
    model: Model,
    settings: Settings,
    optimizer: Optimizer,
    beginning: Beginning,
    data: Any,
    problem: Any,
    controls: Controls,
) -> tuple[Ending, Trace]:
    objective = model.objective(data, problem, settings)
    return minimise(objective, beginning, optimizer.given, controls, settings)


def _judge(model: Model, data: Any, problem: Any, ending: Ending) -> tuple[Any, Array]:
    return model.judge(data, problem, ending)


def _run(stage: Callable[..., Any], static: tuple[Any, ...], *args: Any) -> Any:
    """`stage(*static, *args)`, compiled."""
    if any(getattr(part, "signature", Signature()).holds_tracers for part in static):
        return jax.jit(partial(_call, stage, static))(*args)
    return _compiled(stage, static, *args)


def _call(stage: Callable[..., Any], static: tuple[Any, ...], *args: Any) -> Any:
    return on_any_mesh(partial(stage, *static))(*args)


_compiled = jax.jit(_call, static_argnums=(0, 1))
