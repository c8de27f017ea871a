import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import SIZES, diamonds, error, regression, theta
from sklearn.linear_model import Ridge

import jaxlinear as jl

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def test_the_published_diamonds_line(x64):
    frame = diamonds()
    found = jl.normal_equation(np.c_[np.ones(len(frame)), frame.carat], frame.price)
    np.testing.assert_allclose(found, [-2255.76878704, 7755.76725406], rtol=1e-11)


@pytest.mark.medium
@pytest.mark.parametrize("method", ["auto", "normal", "qr", "svd", "precise"])
def test_each_method_on_correlated_columns(method):
    X, y = diamonds()[SIZES].to_numpy("f4"), diamonds().price.to_numpy("f4")
    fit = jl.ols(X, y, method=method)
    assert fit.ok and fit.rank == 6
    np.testing.assert_allclose(fit.theta, theta(X, y), rtol=1e-7)
    assert float(fit.condition) == pytest.approx(
        np.linalg.cond((X - X.mean(0)) / X.std(0)), rel=0.2
    )


@pytest.mark.medium
@pytest.mark.parametrize(
    ("shape", "intercept"), [((60, 5), False), ((1201, 37), True), ((12, 40), True)]
)
def test_weighted_ridge_with_targets_matches_scikit_learn(x64, rng, shape, intercept):
    X, y, weights = (
        rng.normal(size=shape) + 1,
        rng.normal(size=(shape[0], 3)),
        rng.uniform(0, 2, shape[0]),
    )
    fit = jl.ridge(X, y, 2.5, weights=weights, intercept=intercept)
    right = Ridge(2.5, fit_intercept=intercept).fit(X, y, weights)
    assert fit.ok and fit.theta.shape == (shape[1] + intercept, 3)
    assert error(fit.coef, right.coef_.T) < 1e-11
    assert error(fit.predict(X), right.predict(X)) < 1e-11
    assert float(fit.score(X, y, weights=weights)) == pytest.approx(right.score(X, y, weights))


@pytest.mark.medium
def test_many_features_and_many_targets(rng):
    X, y = rng.normal(size=(900, 300)).astype("f4"), rng.normal(size=(900, 700)).astype("f4")
    assert error(jl.ols(X, y).theta, theta(X, y)) < 1e-7
    X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    assert error(jl.ols(X, y).theta, theta(X, y)) < 1e-6


@given(seeds, st.floats(-15, 15), st.floats(0, 4), st.floats(-20, 20))
def test_units_offsets_row_order_and_the_scale_of_weights(rng, units, offset, weight_units):
    X, y = regression(rng, 40, 4)
    X = ((X + 10**offset) * 10 ** (units * np.array([1, -1, 0, 0.5]))).astype("f4")
    weights, order = rng.uniform(0.5, 2, 40).astype("f4"), rng.permutation(40)
    fit = jl.ridge(X[order], y[order], 0.0, weights=weights[order] * 10**weight_units)
    assert fit.ok
    assert error(fit.coef * X.std(0), theta(X, y, 0, weights)[1:] * X.std(0)) < 3e-7


@given(seeds, st.sampled_from([np.nan, np.inf, 1e30]))
def test_whole_weights_repeat_rows_and_zero_removes_them(rng, junk):
    X, y = regression(rng, 40, 4)
    counts = rng.integers(0, 4, 40)
    right = theta(X.repeat(counts, 0), y.repeat(counts), 3.0)
    X[counts == 0], y[counts == 0] = junk, junk
    assert error(jl.ridge(X, y, 3.0, weights=counts).theta, right) < 1e-5


@given(seeds, st.floats(-6, 6), st.floats(-6, 6))
def test_two_dependencies_in_any_units_give_the_minimum_norm(rng, first, second):
    base, y = regression(rng, 40, 2)
    base *= np.array([10**first, 10**second], "f4")
    fit = jl.ridge(
        base[:, [0, 0, 1, 1]] * np.array([1, 0.2, 1, -3], "f4"), y, 0.0, weights=np.ones(40)
    )
    _, a, b = theta(base, y)
    assert fit.status == jl.Status.RANK_DEFICIENT and fit.rank == 2
    np.testing.assert_allclose(fit.coef, [a / 1.04, 0.2 * a / 1.04, b / 10, -0.3 * b], rtol=2e-4)


def test_ridge_cures_collinear_and_constant_columns(rng):
    X, y = regression(rng, 40, 4)
    X[:, 1], X[:, 3] = X[:, 0], 1e9
    fit = jl.ridge(X, y, 0.5, weights=np.ones(40))
    assert fit.ok
    np.testing.assert_allclose(fit.theta, [*theta(X[:, :3], y, 0.5), 0], rtol=1e-4, atol=1e-6)


@given(seeds, st.floats(0, 2))
def test_wide_data_gets_the_minimum_norm(rng, spread):
    X = (rng.normal(size=(10, 30)) * 10 ** rng.uniform(-spread, spread, 30)).astype("f4")
    y = rng.normal(size=10).astype("f4")
    fit, centred = jl.ols(X, y), X - X.mean(0, float)
    assert fit.status == jl.Status.RANK_DEFICIENT and fit.rank == 9
    assert error(fit.coef, np.linalg.pinv(centred, 1e-12) @ y) < 1e-4


@pytest.mark.medium
def test_ten_million_sorted_rows(rng):
    X = rng.standard_normal((10_000_000, 3), "f4") + np.float32(300)
    X[:, 0].sort()
    y = X @ np.array([1, -2, 0.5], "f4") + rng.standard_normal(len(X), "f4")
    centred = X - X.mean(0, float)
    right = np.linalg.solve(centred.T @ centred, centred.T @ y)
    assert error(jl.ols(X, y).coef, right) < 1e-6
    X[:, 2] = X[:, 0] - X[:, 1]
    assert jl.ols(X, y).rank == 2


def test_targets_whose_squares_underflow(rng):
    X, y = regression(rng, 40, 4)
    X, y = X * np.float32(1e-15), y * np.float32(1e-28)
    assert error(jl.ridge(X, y, 0.0, weights=np.ones(40)).coef, theta(X, y)[1:]) < 1e-5


def test_dummies_are_collinear_however_long_and_sorted(rng):
    X = np.eye(4)[np.sort(rng.integers(0, 4, 200_000))]
    assert jl.ols(X, rng.normal(size=len(X))).rank == 3
