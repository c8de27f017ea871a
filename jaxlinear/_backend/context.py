"""The back end that a program is being traced for, and the settings that it is traced under."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax

if TYPE_CHECKING:
    from .reference import Reference

_current = jax.make_user_context(None)  # part of the key of every tracing cache


def current() -> "Reference":
    assert inside_a_fit(), "only code inside a fit has a back end"
    return _current.value


def inside_a_fit() -> bool:
    return _current.value is not None


@contextlib.contextmanager
def tracing_for(backend: "Reference", float64: bool) -> Iterator[None]:
    """The same settings whatever the user's are. Products would default to TF32 or bfloat16."""
    with (
        _current(backend),
        jax.enable_x64(float64),
        jax.default_matmul_precision("highest"),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.disable_jit(False),
    ):
        yield
