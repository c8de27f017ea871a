"""One way to call every optimizer of optax, some of which ask for more than a gradient."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import optax
from jax import Array


class Stepper(NamedTuple):
    init: Callable[[Any], Any]
    # From parameters, state, value, gradient and the function of the value, to the first two.
    step: Callable[[Any, Any, Array, Any, Callable[[Any], Array]], tuple[Any, Any]]


def check(optimizer: Any, modules: Collection[str]) -> None:
    """`modules` are those of the functions that the optimizer is made of."""
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer is {optimizer!r}; pass an optax one, such as optax.adam(0.1)")
    if optax.contrib.dpsgd.__module__ in modules:
        raise TypeError(
            "optimizer is differentially private, which needs a gradient for each row, but a "
            "descent has only their mean; for noise without privacy pass optax.noisy_sgd"
        )


def stepper(optimizer: Any, modules: Collection[str]) -> Stepper:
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
