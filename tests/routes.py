"""Running on the CPU what other devices and settings get."""

import contextlib
from unittest import mock

import jax

from jaxlinear._backend import primitive

ROUTES = "float64", "float32"


@contextlib.contextmanager
def platforms_with(**changes):
    jax.clear_caches()
    real = primitive.platform_named
    with mock.patch.object(
        primitive, "platform_named", lambda name: real(name)._replace(**changes)
    ):
        yield
    jax.clear_caches()


def working_in(route):
    """A TPU's working type, but with LAPACK's solvers."""
    return contextlib.nullcontext() if route == "float64" else platforms_with(has_float64=False)


def as_on_a_tpu(function, *args):
    """The TPU's own program for such arguments, with XLA's own solvers, to be run on the CPU."""
    unchecked = [jax.export.DisabledSafetyCheck.platform()]
    exported = jax.export.export(jax.jit(function), platforms=["tpu"], disabled_checks=unchecked)
    return jax.jit(exported(*args).call)


@contextlib.contextmanager
def explicit_float64():
    """Float64 arrays exist, and pass through `jit`, although x64 is off."""
    before = jax.config.jax_explicit_x64_dtypes
    jax.config.update("jax_explicit_x64_dtypes", "allow")
    try:
        yield
    finally:
        jax.config.update("jax_explicit_x64_dtypes", before)
