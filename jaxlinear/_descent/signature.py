"""Telling whether a user's functions compute what they did in an earlier call.

A function may read variables that have changed since, and `adam(0.1) != adam(0.1)`. So identity is
no guide. Each call traces the functions instead, and compares what they do.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax import Array

from .._api.arrays import is_concrete, on_host

LARGEST_READ = 1 << 16  # entries; a larger JAX array, which cannot change, is known by identity
# These hold their rules as new functions in every trace. The trace of a gradient shows the rules.
_WITH_RULES = "custom_jvp_call", "custom_vjp_call", "custom_vmap_call"


@dataclasses.dataclass(frozen=True)
class Signature:
    """A summary of a traced function, which is equal for functions that compute the same."""

    parts: Hashable = None
    holds_tracers: bool = False  # then no cache may keep the functions


def signature(function: Callable[..., Any], *args: Any) -> Signature:
    """Of `function(*args)`, with every constant that it reads."""
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return Signature()  # nothing is compiled, and the function may branch on its values
    traced = jax.make_jaxpr(lambda *args: function(*args))(*args)  # a new one escapes JAX's cache
    return Signature(_of(traced), any(isinstance(c, jax.core.Tracer) for c in traced.consts))


class _SameObject:
    def __init__(self, value: Any) -> None:
        self.value = value  # kept alive, so that its id is not reused

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SameObject) and other.value is self.value


def _of(value: Any) -> Hashable:
    if hasattr(value, "eqns"):
        return _of(getattr(value, "consts", ())), _of_equations(getattr(value, "jaxpr", value))
    if isinstance(value, tuple | list):
        return tuple(map(_of, value))
    if isinstance(value, Array) and not (is_concrete(value) and value.size <= LARGEST_READ):
        return _SameObject(value)
    if isinstance(value, Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return _of(jax.random.key_data(value))
    if isinstance(value, float) or (hasattr(value, "__array__") and not isinstance(value, type)):
        array = on_host(value)
        return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
    try:
        hash(value)
    except TypeError:
        return _SameObject(value)
    return value


def _of_equations(jaxpr: Any) -> Hashable:
    numbers: dict[Any, int] = {}

    def of_variables(variables: Any) -> Hashable:
        return tuple(
            (v.aval, _of(v.val) if hasattr(v, "val") else numbers.setdefault(v, len(numbers)))
            for v in variables
        )

    def of_equation(equation: Any) -> Hashable:
        has_rules = equation.primitive.name in _WITH_RULES
        settings = [s for s in equation.params.values() if not has_rules or hasattr(s, "eqns")]
        return (
            equation.primitive,
            _of(settings),
            of_variables([*equation.invars, *equation.outvars]),
        )

    inputs = of_variables([*jaxpr.constvars, *jaxpr.invars])
    return inputs, *map(of_equation, jaxpr.eqns), of_variables(jaxpr.outvars)
