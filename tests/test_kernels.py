"""The sums and the small factorisations, each against NumPy."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import conditioned, error, scatters

from jaxlinear._backend.platform import CPU, tracing_for
from jaxlinear._linalg.elimination import of_covariance
from jaxlinear._linalg.spectral import small_svd
from jaxlinear._math.rows import Rows
from jaxlinear._stats.sums import sums_of

pytestmark = pytest.mark.usefixtures("optimised_in_ci")


def batched(function):
    program = jax.jit(jax.vmap(function))

    def run(*args):
        with tracing_for(CPU, True):
            return jax.device_get(program(*args))

    return run


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ((40, 3), "plain"),
        ((1031, 3), "weights"),
        ((40, 3), "classes"),
        ((40, 12), "mask"),
        ((40, 12), "classes"),
        ((40, 301), "weights"),
    ],
)
def test_sums(shape, kind):
    summarise = batched(lambda rows: sums_of(rows, 3 if kind == "classes" else 1))

    @settings(max_examples=10)
    @given(st.integers(0, 99), st.sampled_from([0, 10, 1e6]))
    def check(seed, offset):
        rng, (m, d) = np.random.default_rng(seed), shape
        X, y = ((rng.normal(size=(2, *s)) + offset).astype("f4") for s in (shape, (m,)))
        if kind == "classes":
            labels = np.arange(m, dtype="i4") % 3
            found = summarise(Rows(X, labels=np.stack([labels, labels])))
            assert error(found.xx[1], scatters(X[1].astype(float) - X[1, 0], labels)[1] / m) < 1e-12
            return
        weights = {
            "weights": rng.uniform(0, 2, (2, m)).astype("f4"),
            "mask": rng.random((2, m)) < 0.7,
        }
        found = summarise(Rows(X, y, weights.get(kind)))
        table, shares = np.c_[X[1], y[1]].astype(float), weights.get(kind, np.ones((2, m)))[1]
        right = np.cov((table - table[0]).T, aweights=shares.astype(float), bias=True)
        assert (
            error(found.xx[1], right[:d, :d]) < 1e-12 and error(found.xy[1], right[:d, d:]) < 1e-11
        )
        assert error(found.x_centre.value[1, 0], np.average(table, 0, shares)[:d]) < 1e-13

    check()


@pytest.mark.parametrize("d", [4, 24, 70])
def test_the_inverse_leaves_out_what_is_roundoff(d, rng):
    X = np.array([conditioned(rng, 150, d, 100) for _ in range(2)])
    X[1, :, 2] = X[1, :, 0]
    matrices = X.mT @ X / 150
    solve = batched(lambda C: of_covariance(C, np.full(d, 1e-13), np.ones(d), C[:, :2], True))
    (directions, independent, extremes), solved = solve(matrices)
    assert np.argwhere(~independent).tolist() == [[1, 2]]
    for rows, kept, found, matrix in zip(directions, independent, solved, matrices, strict=True):
        inverse = np.linalg.pinv(matrix, 1e-12)
        assert error(rows[kept].T @ rows[kept], inverse) < 1e-10
        assert error(found, inverse @ matrix[:, :2]) < 1e-9
    right = np.sqrt(np.linalg.eigvalsh(matrices[0])[[-1, 0]])
    np.testing.assert_allclose(extremes[0], right, rtol=0.4)


@pytest.mark.parametrize("count", [2, 5, 17])
def test_the_svd_of_a_few_rows(count, rng):
    rows = rng.normal(size=(3, count, 20))
    rows[1, 0] *= 1e3
    singular, axes = batched(small_svd)(rows)
    _, right, right_axes = np.linalg.svd(rows, full_matrices=False)
    np.testing.assert_allclose(singular, right, rtol=1e-11)
    np.testing.assert_allclose(np.abs(np.sum(axes * right_axes, -1)), 1, rtol=1e-10)
