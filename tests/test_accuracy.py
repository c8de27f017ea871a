"""Seeded sweeps behind the promise: as accurate as QR, and never silently wrong."""

import functools

import jax
import numpy as np
import pytest
import scipy.linalg
import statsmodels.datasets
from oracles import EPS, axes, classes, conditioned, discriminants, error, exact_theta, theta

import jaxlinear as jl


@functools.cache
def problems(m, d, count=400):
    rng = np.random.default_rng(m)
    condition, offset, noise = 10 ** rng.uniform([0, -1, -6], [7.5, 5, 1], (count, 3)).T
    offset[::2] = 0
    X = np.array([conditioned(rng, m, d, c) for c in condition]) + offset[:, None, None]
    y = (X @ rng.normal(size=(count, d, 1)))[..., 0] + noise[:, None] * rng.normal(size=(count, m))
    X, y = (X * 10 ** rng.uniform(-12, 12, (count, 1, d))).astype("f4"), y.astype("f4")
    return X, y, condition, offset


def scaled_errors(coefs, X, y):
    scale = X.std(1, dtype=float)
    return np.array(
        [
            error(c * s, theta(A, b)[1:] * s)
            for c, s, A, b in zip(np.asarray(coefs), scale, X, y, strict=True)
        ]
    )


def householder(X, y):
    centred = X - X.mean(0, float)
    scale = np.linalg.norm(centred, axis=0)
    Q, R = scipy.linalg.qr((centred / scale).astype("f4"), mode="economic")
    return scipy.linalg.solve_triangular(R, Q.T @ (y - y.mean(dtype=float)).astype("f4")) / scale


@pytest.mark.medium
@pytest.mark.parametrize("shape", [(12, 2), (60, 6), (2500, 12), (200, 30)])
def test_ok_is_right_and_well_posed_is_ok(shape):
    X, y, condition, offset = problems(*shape)
    fits = jax.vmap(jl.ols)(X, y)
    ok = np.asarray(fits.ok)
    errors = scaled_errors(np.asarray(fits.coef)[ok], X[ok], y[ok])
    assert errors.max() < 1e-2
    assert ok[(condition < 1e5) & (condition * offset < 1e5)].all()
    assert not ok.all()
    by_qr = scaled_errors(
        [householder(*pair) for pair in zip(X[ok], y[ok], strict=True)], X[ok], y[ok]
    )
    ratios = errors / np.maximum(by_qr, EPS * condition[ok])
    assert np.median(ratios) < 0.05 and ratios.max() < (3 if shape[1] > 12 else 1)


def test_a_large_residual_that_is_orthogonal_to_the_columns(rng):
    X = np.array([conditioned(rng, 60, 6, c) for c in np.geomspace(20, 400, 400)])
    basis, noise = np.linalg.qr(X)[0], rng.normal(size=(400, 60, 1))
    noise = (noise - basis @ (basis.mT @ noise))[..., 0] * 10 ** rng.uniform(0, 2.5, (400, 1))
    X, y = X.astype("f4"), (X.sum(2) + noise).astype("f4")
    fits = jax.vmap(jl.ols)(X, y)
    ok = np.asarray(fits.ok)
    assert ok.all() and scaled_errors(fits.coef, X, y).max() < 1e-6


@pytest.mark.medium
@pytest.mark.parametrize("method", ["normal", "svd"])
def test_other_methods_flag_what_they_cannot_do(method):
    X, y, condition, offset = problems(60, 6)
    fits = jax.vmap(functools.partial(jl.ols, method=method))(X, y)
    ok = np.asarray(fits.ok)
    assert scaled_errors(np.asarray(fits.coef)[ok], X[ok], y[ok]).max() < 1e-2
    assert ok[(condition < 1e5) & (condition * offset < 1e5)].all()


@pytest.mark.medium
def test_precise_is_exact_or_flagged():
    X, y, condition, offset = (part[:120] for part in problems(60, 6))
    fits = jax.vmap(functools.partial(jl.ols, method="precise"))(X, y)
    ok = np.asarray(fits.ok)
    assert ok[(condition < 1e5) & (condition * offset < 1e5)].all() and not ok.all()
    for found, A, b in zip(np.asarray(fits.coef)[ok], X[ok], y[ok], strict=True):
        assert (
            error(found * A.std(0, dtype=float), exact_theta(A, b)[1:] * A.std(0, dtype=float))
            < 2 * EPS
        )


@pytest.mark.medium
def test_precise_ridge_with_weights_and_constant_data(rng):
    X, y = (conditioned(rng, 30, 4, 1e4) + 7).astype("f4"), rng.normal(size=30).astype("f4")
    weights = rng.uniform(0, 2, 30).astype("f4")
    fit = jax.jit(lambda y: jl.ridge(X, y, 2.0**-20, weights=weights, method="precise"))(y)
    np.testing.assert_allclose(fit.theta, exact_theta(X, y, 2.0**-20, weights), rtol=EPS)


@pytest.mark.medium
def test_longley_in_float64(x64):
    data = statsmodels.datasets.longley.load()
    right = exact_theta(data.exog, data.endog)
    np.testing.assert_allclose(jl.ols(data.exog, data.endog).theta, right, rtol=1e-11)
    np.testing.assert_allclose(
        jl.ols(data.exog, data.endog, method="precise").theta, right, rtol=3e-16
    )


def test_pca_sweep():
    X = problems(60, 6)[0]
    X = (
        X / X.std(1, keepdims=True, dtype=float) * np.geomspace(1e-15, 1e15, len(X))[:, None, None]
    ).astype("f4")
    X = X[np.isfinite(X).all((1, 2))]
    fits = jax.device_get(jax.vmap(lambda X: jl.pca(X, 3))(X))
    assert np.mean(fits.status == 0) > 0.8
    for i in np.flatnonzero(fits.status == 0):
        variances, right = axes(X[i])
        bound = np.minimum(50 * EPS * (variances[0] / variances[:3]) ** 0.5, 1e-2)
        assert (abs(fits.explained_variance[i] / variances[:3] - 1) < bound).all()
        assert np.abs(np.abs(fits.components[i] @ right[:3].T) - np.eye(3)).max() < 1e-2


@pytest.mark.medium
def test_a_mean_that_falls_halfway_between_two_floats(rng):
    X = (rng.normal(size=(400, 60, 6)) + 8e4).astype("f4")
    found = jax.vmap(lambda X: jl.pca(X, method="svd"))(X).explained_variance
    np.testing.assert_allclose(found, [axes(member)[0] for member in X], rtol=2e-7)


@pytest.mark.medium
def test_lda_sweep(rng):
    condition = np.geomspace(1, 1e7, 200)
    base, labels = classes(rng, 200, 90, 5, dtype=float)
    X = np.array([A @ conditioned(rng, 6, 5, c)[:5] for A, c in zip(base, condition, strict=True)])
    X = ((X + 10) * 10 ** rng.uniform(-12, 12, (200, 1, 5))).astype("f4")
    fits = jax.device_get(jax.vmap(lambda X, y: jl.lda(X, y, 3))(X, labels))
    assert (fits.status[condition < 1e4] == 0).all() and fits.status.any()
    for i in np.flatnonzero(fits.status == 0):
        whitened = np.linalg.qr(X[i] - X[i].mean(0, float))[0]
        np.testing.assert_allclose(
            fits.eigenvalues[i], discriminants(whitened, labels[i])[0], rtol=1e-2
        )
