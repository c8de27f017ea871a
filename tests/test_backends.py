"""Each tuned back end against the reference one, which is itself checked against NumPy."""

import jax
import numpy as np
import pytest
from backends import BACKENDS, running_as
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import conditioned, error, regression, theta

import jaxlinear as jl
from jaxlinear._backend import context
from jaxlinear._backend.attempts import Attempt
from jaxlinear._math.rows import Rows

pytestmark = pytest.mark.usefixtures("quick_compilation")

REFERENCE = BACKENDS["tpu"]


def compiled(backend, function):
    """`function(backend, *member)` for a batch, in float64."""
    batched = jax.jit(jax.vmap(lambda *args: function(backend, *args)))

    def run(*args):
        with context.tracing_for(backend, True):
            return jax.device_get(batched(*args))

    return run


@pytest.mark.parametrize("name", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ((40, 3), "plain"),
        ((1031, 3), "weights"),
        ((40, 3), "classes"),
        ((40, 12), "mask"),
        ((40, 12), "classes"),
    ],
)
def test_sums(name, shape, kind):
    n_classes = 3 if kind == "classes" else 1
    tuned, plain = (
        compiled(backend, lambda backend, rows: backend.sums(rows, n_classes, "covariance", False))
        for backend in (BACKENDS[name], REFERENCE)
    )

    @settings(max_examples=10)
    @given(st.integers(0, 99), st.sampled_from([0, 10, 1e6]))
    def check(seed, offset):
        rng, m = np.random.default_rng(seed), shape[0]
        X, y = ((rng.normal(size=(2, *s)) + offset).astype("f4") for s in (shape, (m,)))
        weights = {
            "weights": rng.uniform(0, 2, (2, m)).astype("f4"),
            "mask": rng.random((2, m)) < 0.7,
        }
        rows = Rows(X, y, weights.get(kind))
        if kind == "classes":
            rows = Rows(X, labels=np.tile(np.arange(m, dtype="i4") % 3, (2, 1)))
        (of_X, of_y), (right_X, right_y) = tuned(rows), plain(rows)
        assert error(of_X.xx, right_X.xx) < 1e-12 and error(of_X.weights, right_X.weights) < 1e-14
        assert error(of_X.x_centre.value, right_X.x_centre.value) < 1e-13
        if kind != "classes":
            assert error(of_y.xy, right_y.xy) < 1e-11 and error(of_y.yy, right_y.yy) < 1e-12
            shares = None if rows.weights is None else rows.weights[0].astype(float)
            assert error(right_X.xx[0], np.cov(X[0].T, aweights=shares, bias=True)) < 1e-12

    check()


@pytest.mark.parametrize("name", ["cpu", "slow gpu"])
def test_float32_sums_serve_independent_columns_alone(name, rng):
    sums = compiled(BACKENDS[name], lambda backend, X: backend.sums(Rows(X), 1, "covariance", True))
    X = rng.normal(size=(3, 5000, 24)).astype("f4")
    X[1, :, 9] = X[1, :, 2] + 1e-3 * X[1, :, 9]  # which a few rows do not show
    found, _ = sums(X)
    assert (found.rounding.max(1) > 1e-9).tolist() == [True, False, True]
    assert error(found.xx[0], np.cov(X[0].T, bias=True)) < 3e-7
    assert error(found.xx[1], np.cov(X[1].T, bias=True)) < 1e-14


@pytest.mark.parametrize("name", ["gpu", "slow gpu"])
@pytest.mark.parametrize("d", [4, 30])
def test_correlated_data_needs_no_second_pass_on_a_gpu(name, d, rng):
    def hopefully(backend, X):
        return Attempt(True).run(backend.sums, Rows(X), 1, "covariance", True)

    X = (rng.normal(size=(2, 500, d)) + 30 * rng.normal(size=(2, 500, 1)) + 100).astype("f4")
    (found, _), doubt = compiled(BACKENDS[name], hopefully)(X)
    assert not doubt.any() and error(found.xx[0], np.cov(X[0].T, bias=True)) < 1e-13


@pytest.mark.parametrize("name", ["cpu", "gpu", "tpu"])
@pytest.mark.parametrize("d", [4, 24])
def test_the_inverse_leaves_out_what_is_noise(name, d, rng):
    X = np.array([conditioned(rng, 50, d, 100) for _ in range(2)])
    X[1, :, 2] = X[1, :, 0]
    matrices = X.mT @ X / 50
    invert = compiled(
        BACKENDS[name], lambda backend, C: backend.invert(C, np.full(d, 1e-13), np.ones(d))
    )
    found = invert(matrices)
    assert np.argwhere(~found.live).tolist() == [[1, 2]]
    for rows, live, matrix in zip(found.rows, found.live, matrices, strict=True):
        assert error(rows[live].T @ rows[live], np.linalg.pinv(matrix, 1e-12)) < 1e-10
    right = np.sqrt(np.linalg.eigvalsh(matrices[0])[[-1, 0]])
    np.testing.assert_allclose(found.extremes[0], right, rtol=0.4)


@pytest.mark.parametrize("name", ["cpu", "gpu", "tpu"])
@pytest.mark.parametrize("count", [2, 5])
def test_axes_and_leading_eigenpairs(name, count, rng):
    def both(backend, rows):
        return backend.axes(rows, np.float64(1e-12)), backend.leading_eigh(rows.T @ rows, 2)

    rows = rng.normal(size=(3, count, 9))
    rows[1, 0] *= 1e3
    (singular, axes), (values, vectors) = compiled(BACKENDS[name], both)(rows)
    _, right, right_axes = np.linalg.svd(rows, full_matrices=False)
    np.testing.assert_allclose(singular, right, rtol=1e-11)
    np.testing.assert_allclose(values[:, :2], right[:, :2] ** 2, rtol=1e-8)
    for found in axes, vectors:
        cosines = np.sum(found * right_axes[:, : found.shape[1]], -1)
        np.testing.assert_allclose(np.abs(cosines), 1, rtol=1e-10)


@pytest.mark.slow
def test_windows_through_the_program_of_a_gpu(rng):
    X, y = regression(rng, 90, 2)
    X[50:, 1] = 1  # the last windows need the retry
    with running_as("gpu"):
        fits = jax.jit(lambda X, y: jl.rolling_ols(X, y, 37, halflife=20))(X, y)
    weights = 0.5 ** (np.arange(37)[::-1] / 20)
    assert error(fits.theta[60], theta(X[24:61], y[24:61], 0, weights)) < 1e-6
    assert fits.status[-1] == jl.Status.RANK_DEFICIENT
    assert error(fits.coef[-1, :1], theta(X[-37:, :1], y[-37:], 0, weights)[1:]) < 1e-6
