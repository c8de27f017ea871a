"""Running on the CPU the program that another device would get."""

import contextlib
from unittest import mock

import jax

from jaxlinear._backend import context, program
from jaxlinear._backend.cpu import CPU
from jaxlinear._backend.gpu import GPU
from jaxlinear._backend.reference import Reference


def one_matrix_at_a_time(kind):
    """The CPU's LAPACK can deadlock on two batches, which no other device's library does."""

    class Safe(kind):
        library = CPU.library

        def eigh(self, matrix):
            return self.library(super().eigh)(matrix)

        def square_svd(self, matrix):
            return self.library(super().square_svd)(matrix)

    return Safe


BACKENDS = {
    "cpu": CPU(),
    "gpu": one_matrix_at_a_time(GPU)(),
    "slow gpu": one_matrix_at_a_time(GPU)(fast_float64=False),
    "tpu": one_matrix_at_a_time(Reference)(),
}


@contextlib.contextmanager
def running_as(name):
    if name == "cpu":
        yield
        return

    def tracing_for(self, *_):
        return context.tracing_for(BACKENDS[name], BACKENDS[name].has_float64 or self.float64_data)

    jax.clear_caches()
    with mock.patch.object(program.Program, "tracing_for", tracing_for):
        yield
    jax.clear_caches()
