"""Running on the CPU the float32 route, which a TPU gets."""

import contextlib
from unittest import mock

import jax

from jaxlinear._backend import primitive

ROUTES = "float64", "float32"


@contextlib.contextmanager
def working_in(route):
    if route == "float64":
        yield
        return
    jax.clear_caches()
    real = primitive.platform_named
    with mock.patch.object(
        primitive, "platform_named", lambda name: real(name)._replace(has_float64=False)
    ):
        yield
    jax.clear_caches()
