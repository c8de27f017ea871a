"""Forgetting, windows within groups, and their inference."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import classes, error, regression, theta
from statsmodels.regression.rolling import RollingOLS

import jaxlinear as jl

pytestmark = [pytest.mark.medium, pytest.mark.usefixtures("optimised_in_ci")]

X, y = regression(np.random.default_rng(0), 250, 2)
FIRMS = np.random.default_rng(1).choice(["a", "b", "c"], 250, p=[0.6, 0.3, 0.1])


def window_of(end, groups, size, halflife):
    rows = np.flatnonzero(groups[: end + 1] == groups[end])[-(size or end + 1) :]
    return rows, 0.5 ** (np.arange(len(rows))[::-1] / halflife)


@pytest.mark.parametrize("size", [7, 53, None])
@settings(max_examples=8)
@given(
    seed=st.integers(0, 99), count=st.integers(1, 6), halflife=st.sampled_from([2, 11.5, np.inf])
)
def test_each_member_is_the_fit_to_its_own_window(size, seed, count, halflife):
    rng = np.random.default_rng(seed)
    groups, weights = rng.integers(-count, 0, 250) * 1000, rng.integers(0, 4, 250)
    groups = np.sort(groups) if seed % 2 else groups
    rows = np.where(weights[:, None] > 0, X + groups[:, None] / 100, np.nan).astype("f4")
    fits = jl.rolling_ols(
        rows, y, size, groups=groups, halflife=halflife, weights=weights, alpha=0.5
    )
    found, ok = np.asarray(fits.theta), np.asarray(fits.ok)
    for end in range(250):
        own, fading = window_of(end, groups, size, halflife)
        own, shares = own[weights[own] > 0], (fading * weights[own])[weights[own] > 0]
        assert ok[end] == (len(own) >= 3)
        assert not ok[end] or error(found[end], theta(rows[own], y[own], 0.5, shares)) < 1e-5


def test_traced_groups_a_bad_row_and_a_bad_halflife():
    ids, rows = np.unique(FIRMS, return_inverse=True)[1], X.copy()
    rows[np.flatnonzero(ids == 0)[-1]] = np.nan
    fit = jax.jit(lambda ids, h: jl.rolling_ols(rows, y, halflife=h, groups=ids))
    for keys in ids, ids / 3:
        for end in np.flatnonzero(ids == 1)[[3, -1]]:
            own, fading = window_of(end, ids, None, 9)
            assert error(fit(keys, 9.0).theta[end], theta(X[own], y[own], 0, fading)) < 1e-5
    for bad in fit(ids, 0.0), fit(np.r_[np.nan, ids[1:]], 9.0):
        assert np.all(bad.status == jl.Status.INVALID_INPUT)


@pytest.mark.slow
@pytest.mark.parametrize("size", [20, None])
def test_the_run_in_of_each_group_gives_no_warning(size):
    with warnings.catch_warnings(action="error"):
        fits = jl.rolling_ols(X, y, size, groups=FIRMS)
        jl.inference(fits, X, y, window=size, groups=FIRMS)
        seen = jl.moments(X, y, window=size, groups=FIRMS)
        assert error(jl.LinearFit.from_moments(seen).theta[-1], fits.theta[-1]) < 1e-6
    with pytest.warns(jl.FitWarning, match="missing in y"):
        jl.rolling_ols(X, np.r_[y[:-1], np.nan], size, groups=FIRMS)


@pytest.mark.parametrize("intercept", [True, False])
def test_rolling_inference_matches_statsmodels(intercept):
    found = jl.inference(jl.rolling_ols(X, y, 40, intercept=intercept), X, y, window=40)[
        39:
    ].check()
    design = (sm.add_constant(X) if intercept else X).astype(float)
    right = RollingOLS(y.astype(float), design, 40).fit(use_t=True)
    pairs = {
        "stderr": "bse",
        "r2": "rsquared",
        "adjusted_r2": "rsquared_adj",
        "t_values": "tvalues",
    }
    for ours, theirs in pairs.items():
        np.testing.assert_allclose(getattr(found, ours), getattr(right, theirs)[39:], 1e-5)
    np.testing.assert_allclose(found.covariance, right.cov_params()[39:], 1e-4, 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("cov", "options"), [("classical", {}), ("HAC", {"lags": 2})])
def test_inference_within_firms_and_with_a_halflife(cov, options):
    shared = {"window": 30, "halflife": 9, "groups": FIRMS}
    found = jl.inference(jl.rolling_ols(X, y, **shared), X, y, cov=cov, **shared, **options)
    for end in 40, 200, 249:
        own, fading = window_of(end, FIRMS, 30, 9)
        model = sm.WLS(y[own].astype(float), sm.add_constant(X[own].astype(float)), fading)
        right = model.fit(cov_type="HAC", cov_kwds={"maxlags": 2}) if options else model.fit()
        assert error(found.stderr[end], right.bse) < 1e-5
        assert float(found.r2[end]) == pytest.approx(right.rsquared, rel=1e-5)
    other = jl.inference(
        jl.rolling_ols(X, y, **shared), X, y, cov=cov, **shared | {"halflife": 3}, **options
    )
    assert other.status[-1] == jl.Status.NOT_CONVERGED


def test_a_million_rows_neither_overflow_nor_drift(rng):
    X, y = regression(rng, 10**6, 2)
    X += np.linspace(0, 1e4, 10**6, dtype="f4")[:, None]
    right = theta(X[-4000:], y[-4000:], 0, 0.5 ** (np.arange(4000)[::-1] / 50))
    assert error(jl.rolling_ols(X, y, halflife=50)[-1].check().coef, right[1:]) < 1e-6

    def step(seen, rows):
        return seen.decay(0.9).merge(jl.moments(*rows)), None

    seen = jax.lax.scan(step, jl.moments(X[:0], y[:0]), (X.reshape(-1, 10, 2), y.reshape(-1, 10)))[
        0
    ]
    right = theta(X[-4000:], y[-4000:], 0, np.repeat(0.9 ** np.arange(400)[::-1], 10))
    assert error(jl.LinearFit.from_moments(seen).check().coef, right[1:]) < 1e-6
    assert float(seen.weight) == pytest.approx(100, rel=1e-6) and seen.count == 10**6


def test_a_moving_lda_and_a_factor_of_zero(rng):
    X, labels = classes(rng, 60, 2)
    early, late = (jl.class_moments(X[part], labels[part]) for part in (slice(30), slice(30, None)))
    weights = np.repeat([0.25, 1], 30)
    right = [np.average(X[labels == k], 0, weights[labels == k]) for k in range(3)]
    assert error(jl.LDAFit.from_moments(early.decay(0.25).merge(late)).means, right) < 1e-6
    spoilt = jl.class_moments(X * np.nan, labels).decay(0).merge(late)
    assert spoilt.count == 30 and error(spoilt.means[0], X[30::3].mean(0)) < 1e-6
    assert np.isnan(jax.jit(jl.ClassMoments.decay)(early, -1.0).weights).all()


PANEL = sm.datasets.grunfeld.load_pandas().data
FEATURES = PANEL[["value", "capital"]]
CODES = np.c_[PANEL["firm"].factorize()[0], PANEL["year"].factorize()[0]]


@pytest.mark.parametrize(
    ("cov", "clusters", "theirs"),
    [
        ("classical", None, {}),
        (
            "cluster",
            PANEL[["firm", "year"]],
            {"cov_type": "cluster", "cov_kwds": {"groups": CODES}},
        ),
    ],
)
def test_covariance_and_wald_match_statsmodels(cov, clusters, theirs):
    Y = PANEL[["invest"]].assign(other=PANEL["invest"] ** 0.5)
    found = jl.inference(jl.ols(FEATURES, Y), FEATURES, Y, cov=cov, clusters=clusters).check()
    R, value = np.array([[1, 0, 0], [0, 1, -1]]), np.array([-30, 0.1])
    test = found.wald(R, value).check()
    for target, name in enumerate(Y):
        right = sm.OLS(Y[name], sm.add_constant(FEATURES)).fit(use_t=True, **theirs)
        np.testing.assert_allclose(found.covariance[..., target], right.cov_params(), 1e-4)
        np.testing.assert_allclose(found.p_values[:, target], right.pvalues, 1e-3, 1e-30)
        expected = right.f_test((R, value))
        assert float(test.f_value[target]) == pytest.approx(expected.fvalue, rel=1e-4)
        assert float(test.p_value[target]) == pytest.approx(expected.pvalue, rel=1e-2, abs=1e-30)
    contrast = {"capital": -1, "value": 1}
    for named in contrast, pd.DataFrame([contrast | {"intercept": 0}]):
        assert float(found.wald(named).f_value[1]) == pytest.approx(
            right.f_test(R[1]).fvalue, rel=1e-4
        )


def test_what_wald_cannot_test_is_flagged():
    twins = np.c_[X, X[:, 0]]
    found = jl.inference(jl.ols(twins, y), twins, y)
    right = sm.OLS(y.astype(float), sm.add_constant(X.astype(float))).fit()
    assert np.isnan(found.wald([0, 1, 0, 0]).f_value) and np.isnan(found.covariance[1]).all()
    assert float(found.wald([0, 1, 0, 1]).f_value) == pytest.approx(right.tvalues[1] ** 2, rel=1e-4)
    with pytest.warns(jl.FitWarning, match="restrictions repeat"):
        twice = jl.inference(jl.ols(X, y), X, y).wald([[0, 1, 0], [0, 2, 0]])
    assert float(twice.f_value) == pytest.approx(right.tvalues[1] ** 2, rel=1e-4)


def test_a_two_way_covariance_that_is_not_positive_semidefinite_is_flagged():
    seen = set()
    for seed in range(12):
        clusters = np.random.default_rng(seed).integers(0, 6, (250, 2))
        model = sm.OLS(y.astype(float), sm.add_constant(X.astype(float)))
        right = model.fit(cov_type="cluster", cov_kwds={"groups": clusters}).cov_params()
        found = jl.inference(jl.ols(X, y), X, y, cov="cluster", clusters=clusters)
        seen.add(indefinite := np.linalg.eigvalsh(right)[0] < 0)
        assert found.ok != indefinite and ("semidefinite" in " ".join(found.causes)) == indefinite
    assert seen == {True, False}
