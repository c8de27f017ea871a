"""Data far from zero: predictions keep what the fit had, and host data keeps its digits."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.special
import statsmodels.api as sm
from oracles import axes, discriminants, error, exact_theta, scatters, theta

import jaxlinear as jl

ORIGIN = 1_790_000_000


@pytest.fixture(autouse=True)
def no_warnings():
    with warnings.catch_warnings(action="error"):
        yield


def times(rng, kind):
    """X as a user holds it, the same less its origin in float64, y and labels."""
    labels, load = np.arange(90) % 3, rng.normal(size=90).astype("f4")
    since = rng.uniform(0, 1, 90) + labels / 2
    if kind == "float32":
        time = (ORIGIN + 3600 * since).astype("f4")
        near = time.astype(float) - ORIGIN
    elif kind == "float64":
        time = ORIGIN + 2 * since
        near = time - ORIGIN
    else:
        near = (1e4 * since).astype(int)
        time = ORIGIN * 10**9 + near
    y = near / near.std() + load + 0.1 * rng.normal(size=90)
    return pd.DataFrame({"time": time, "load": load}), np.c_[near, load], y, labels


KINDS = ["float32", "float64", pytest.param("nanoseconds", marks=pytest.mark.medium)]


@pytest.mark.parametrize("kind", KINDS)
def test_least_squares(kind, rng):
    X, near, y, _ = times(rng, kind)
    fit, right = jl.ols(X, y), sm.OLS(y, sm.add_constant(near)).fit()
    np.testing.assert_allclose(fit.coef, right.params[1:], 1e-6)
    assert fit.coef.dtype == "f4" and error(fit.predict(X), right.fittedvalues) < 1e-6
    assert error(jax.jit(lambda fit: fit.predict(X))(fit), right.fittedvalues) < 1e-6
    assert fit.score(X, y) == pytest.approx(right.rsquared, 1e-6)


@pytest.mark.medium
@pytest.mark.parametrize("kind", KINDS)
def test_intervals_axes_and_classes(kind, rng):
    X, near, y, labels = times(rng, kind)
    right = sm.OLS(y, sm.add_constant(near)).fit().get_prediction().conf_int()
    found = jl.inference(jl.ols(X, y), X, y).prediction_interval(X, noise=False)
    assert error(np.transpose(found), right) < 1e-6
    scores = (near - near.mean(0)) @ axes(near)[1].T
    np.testing.assert_allclose(
        jl.pca(X).transform(X) / scores.std(0)[None].astype("f4"), scores / scores.std(0), atol=1e-5
    )
    fit, means = jl.lda(X, labels), np.array([near[labels == k].mean(0) for k in range(3)])
    assert error(fit.transform(X), (near - near.mean(0)) @ discriminants(near, labels)[1].T) < 1e-5
    gaps, precision = near[:, None] - means, np.linalg.inv(scatters(near, labels)[1] / 90)
    right = scipy.special.softmax(-np.einsum("ikd,de,ike->ik", gaps, precision, gaps) / 2, 1)
    assert error(fit.predict_proba(X), right) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["float64", "nanoseconds"])
def test_every_other_way_to_a_regression(kind, rng):
    X, near, y, _ = times(rng, kind)
    seen = jl.moments(X[:40], y[:40]).merge(jl.moments(X[40:], y[40:]))
    for fit in (
        jl.LinearFit.from_moments(seen),
        jl.ols(X, y, method="precise"),
        jl.ols(X, y, method="qr"),
        jl.ols_gd(X, y)[0],
        jl.ridge_cv(X, y, [0.0]).fit,
        jl.rolling_ols(X, y, None)[-1],
    ):
        assert fit.ok and error(fit.predict(X), sm.add_constant(near) @ theta(near, y)) < 1e-5


@pytest.mark.medium
def test_groups_that_each_have_an_origin_of_their_own(rng):
    groups, since = np.arange(90) % 3, rng.uniform(0, 2, 90)
    X, y = (ORIGIN + 1e8 * groups + since)[:, None], 1e9 * groups + 3 * since
    fits = jl.ols_by_group(X, y, groups)
    np.testing.assert_allclose(fits.coef, 3, 1e-5)


@pytest.mark.medium
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_cubic_in_years(dtype, rng):
    years = rng.uniform(1950, 2025, 200)
    X = (years[:, None] ** [1, 2, 3]).astype(dtype)
    y = (((years - 1990) / 20) ** 3 + rng.normal(size=200)).astype(dtype)
    right = sm.add_constant(X.astype(float)) @ exact_theta(X, y)
    assert error(jl.ols(X, y).predict(X), right) < 1e-5
