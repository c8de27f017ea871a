"""One way to call every optimizer of optax, some of which ask for more than a gradient."""

import dataclasses
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from .signature import Signature, signature


class Stepper(NamedTuple):
    init: Callable[[Any], Any]
    # From parameters, state, value, gradient and the function of the value, to the first two.
    step: Callable[[Any, Any, Array, Any, Callable[[Any], Array]], tuple[Any, Any]]


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """A user's. Two are equal if their steps are."""

    given: Any = dataclasses.field(compare=False)
    signature: Signature


def check(optimizer: Any) -> None:
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer is {optimizer!r}; pass an optax one, such as optax.adam(0.1)")
    if optax.contrib.dpsgd.__module__ in _modules(optimizer):
        raise TypeError(
            "optimizer is differentially private, which needs a gradient for each row, but a "
            "descent has only their mean; for noise without privacy pass optax.noisy_sgd"
        )


def traced(optimizer: Any, start: Any) -> Optimizer:
    """The optimizer, with the signature of one step from `start` on a stand-in for the loss."""

    def loss(params: Any) -> Array:
        return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(params))  # type: ignore[return-value]

    def one_step(params: Any) -> Any:
        init, step = stepper(optimizer)
        return step(params, init(params), loss(params), params, loss)

    return Optimizer(optimizer, Signature() if optimizer is None else signature(one_step, start))


def _modules(optimizer: Any) -> set[str]:
    """The modules of the optimizer's functions, which tell its kind even inside a chain."""
    found, seen, waiting = set(), set(), [optimizer]
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, tuple | list | dict):
            waiting += part.values() if isinstance(part, dict) else part
        elif isinstance(part, types.FunctionType):
            found.add(part.__globals__.get("__name__", ""))
            waiting += [c.cell_contents for c in part.__closure__ or () if c != types.CellType()]
    return found


def stepper(optimizer: Any) -> Stepper:
    modules = _modules(optimizer)
    optimizer = optax.with_extra_args_support(optimizer)
    looks_ahead = optax.lookahead.__module__ in modules  # it has slow parameters beside the fast

    def init(params: Any) -> Any:
        if looks_ahead:
            return optimizer.init(optax.LookaheadParams.init_synced(params)), params
        return optimizer.init(params), None

    def step(
        params: Any, state: Any, value: Array, gradient: Any, function: Callable[[Any], Array]
    ) -> tuple[Any, Any]:
        # Each refuses what another needs.
        extras: dict[str, Any] = {"value": value, "grad": gradient, "value_fn": function}
        if optax.contrib.sophia.__module__ in modules:
            extras["obj_fn"] = function
        if optax.contrib.sam.__module__ in modules:
            extras = {"grad_fn": lambda params, _: jax.grad(function)(params)}
        seen = optax.LookaheadParams(params, state[1]) if looks_ahead else params
        with jax.numpy_dtype_promotion("standard"):  # optax's Adam fails under "strict"
            updates, memory = optimizer.update(gradient, state[0], seen, **extras)
            moved: Any = optax.apply_updates(seen, updates)
        return (moved.fast, (memory, moved.slow)) if looks_ahead else (moved, (memory, None))

    return Stepper(init, step)
