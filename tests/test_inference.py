import dataclasses

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.api as sm
from oracles import SIZES, diamonds, regression
from statsmodels.stats.outliers_influence import variance_inflation_factor

import jaxlinear as jl
from jaxlinear._models.inference.distributions import f_tail, t_critical

pytestmark = pytest.mark.usefixtures("optimised_in_ci")

FIELDS = {
    "stderr": "bse",
    "t_values": "tvalues",
    "p_values": "pvalues",
    "r2": "rsquared",
    "adjusted_r2": "rsquared_adj",
    "f_value": "fvalue",
    "f_p_value": "f_pvalue",
    "df_model": "df_model",
    "df_resid": "df_resid",
}


@pytest.mark.medium
@pytest.mark.parametrize(
    ("cov", "intercept"),
    [
        ("classical", True),
        ("classical", False),
        ("HC0", True),
        ("HC1", False),
        ("HC2", True),
        ("HC3", True),
    ],
)
def test_matches_statsmodels(x64, rng, cov, intercept):
    X, y, weights = rng.normal(size=(40, 3)) + 1, rng.normal(size=(40, 2)), rng.uniform(0.5, 2, 40)
    y += 0.3 * X[:, :2] * y
    weights[:4], X[:4] = 0, np.nan
    found = jl.inference(
        jl.ols(X, y, weights=weights, intercept=intercept), X, y, weights=weights, cov=cov
    )
    design = sm.add_constant(X[4:]) if intercept else X[4:]
    right = sm.WLS(y[4:, 1], design, weights[4:]).fit(
        cov_type=cov.replace("classical", "nonrobust"), use_t=True
    )
    assert found.ok and not found.causes
    for ours, theirs in FIELDS.items():
        value = np.asarray(getattr(found, ours))
        np.testing.assert_allclose(
            value[..., 1] if value.ndim else value, getattr(right, theirs), rtol=1e-9
        )
    np.testing.assert_allclose(
        np.array(found.confidence_interval(0.9))[..., 1].T, right.conf_int(0.1), rtol=1e-9
    )
    predicted = right.get_prediction(design, weights=weights[4:])
    for noise in (True, False):
        bounds = np.array(found.prediction_interval(X[4:], weights=weights[4:], noise=noise))
        np.testing.assert_allclose(bounds[..., 1].T, predicted.conf_int(obs=noise), rtol=1e-9)


@pytest.mark.medium
def test_longley_to_twelve_digits_with_its_names(x64):
    data = sm.datasets.longley.load()
    found = jl.inference(jl.ols(data.exog, data.endog), data.exog, data.endog)
    with mpmath.workdps(80):
        X, y = (
            mpmath.matrix(sm.add_constant(data.exog).to_numpy().tolist()),
            mpmath.matrix(data.endog.tolist()),
        )
        inverse = (X.T * X) ** -1
        noise = mpmath.norm(y - X * inverse * X.T * y) ** 2 / 9
        right = [float(mpmath.sqrt(noise * inverse[i, i])) for i in range(7)]
    np.testing.assert_allclose(found.stderr, right, rtol=1e-12)
    assert "GNPDEFL" in str(found) and "intercept" in str(found)


@pytest.mark.medium
@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-3), ("f8", 1e-9)])
def test_tails_for_any_degrees_of_freedom(x64, dtype, rtol):
    top, bottom, p = np.meshgrid(
        [1, 2, 7, 40], [1, 3, 30, 200, 300, 3e3, 5e4, 1e7], [0.999, 0.5, 0.05, 1e-8]
    )
    f = scipy.stats.f.isf(p, top, bottom).astype(dtype)
    np.testing.assert_allclose(
        jax.jit(f_tail)(f, top.astype(dtype), bottom.astype(dtype)),
        scipy.stats.f.sf(f.astype(float), top, bottom),
        rtol=rtol,
    )
    df = bottom[:, 0, 0].astype(dtype)
    found = jax.jit(jax.vmap(t_critical, (None, 0)))(np.asarray(0.95, dtype), df)
    np.testing.assert_allclose(found, scipy.stats.t.isf(0.025, df.astype(float)), rtol=rtol)


@pytest.mark.slow
def test_what_cannot_be_estimated_is_nan_with_its_cause(rng):
    X, y = regression(rng, 7, 30, 3)
    weights = np.ones((7, 30), "f4")
    X[1, :, 1] = 1e-4 * X[1, :, 0]
    weights[2, 4:] = 0
    X[3, :, 2] = np.arange(30) == 0
    X[4, 0, 0], y[5] = np.nan, 2
    fits = jax.vmap(lambda X, y, weights: jl.ols(X, y, weights=weights))(X, y, weights)
    fits = dataclasses.replace(fits, coef=fits.coef.at[6].mul(0.8))
    found = jax.vmap(lambda fit, X, y, w: jl.inference(fit, X, y, weights=w, cov="HC3"))(
        fits, X, y, weights
    )
    assert found[0].ok and np.isfinite(found[0].stderr).all()
    for member, cause in enumerate(
        ["collinear", "degrees of freedom", "leverage", "invalid", "constant", "penalised"], 1
    ):
        assert cause in " ".join(found[member].causes)
    assert np.isnan(np.asarray(found.stderr)[[2, 3, 4, 6]]).all() and np.isnan(found.r2[5])
    right = (
        sm.OLS(y[1].astype(float), sm.add_constant(X[1][:, [0, 2]].astype(float)))
        .fit(cov_type="HC3")
        .bse
    )
    np.testing.assert_allclose(found.stderr[1], [right[0], np.nan, np.nan, right[2]], rtol=1e-4)
    assert np.isnan(found[1].prediction_interval(np.array([X[1, 0], X[0, 0]]))[0]).tolist() == [
        False,
        True,
    ]


def test_vif_matches_statsmodels_and_names_the_collinear():
    frame = diamonds()[SIZES]
    right = [variance_inflation_factor(sm.add_constant(frame).to_numpy(), i) for i in range(1, 7)]
    np.testing.assert_allclose(jl.vif(frame), right, rtol=1e-5)
    with pytest.warns(jl.FitWarning, match="carat, grams, one are"):
        found = jl.vif(
            pd.concat([frame, pd.DataFrame({"grams": frame.carat / 5, "one": 1})], axis=1)
        )
    np.testing.assert_allclose(found, [np.inf, *right[1:], np.inf, np.inf], rtol=1e-4)
    assert "grams" in str(found)


def assert_matches(found, right, rtol=1e-8):
    for ours, theirs in FIELDS.items():
        np.testing.assert_allclose(
            getattr(found, ours), getattr(right, theirs), rtol=rtol, atol=1e-37, err_msg=ours
        )
    np.testing.assert_allclose(
        np.transpose(found.confidence_interval()), right.conf_int(), rtol=rtol
    )


def options_for(cov, firms):
    """Ours, and statsmodels' own."""
    if cov == "cluster":
        return {"cov": cov, "clusters": firms}, {
            "cov_type": cov,
            "cov_kwds": {"groups": pd.factorize(firms)[0]},
        }
    return {"cov": cov, "lags": 3}, {"cov_type": cov, "cov_kwds": {"maxlags": 3}}


@pytest.mark.medium
@pytest.mark.parametrize("cov", ["cluster", "HAC"])
def test_dependent_rows_match_statsmodels(x64, rng, cov):
    panel = sm.datasets.grunfeld.load_pandas().data
    X, y, weights = panel[["value", "capital"]], panel.invest, rng.integers(0, 4, len(panel))
    kept = weights > 0
    found = jl.inference(
        jl.ols(X, y, weights=weights), X, y, weights=weights, **options_for(cov, panel.firm)[0]
    )
    model = sm.WLS(y[kept], sm.add_constant(X[kept]), weights[kept])
    assert found.ok
    assert_matches(found, model.fit(use_t=True, **options_for(cov, panel.firm[kept])[1]))


@pytest.mark.slow
@pytest.mark.parametrize("cov", ["cluster", "HAC"])
def test_each_group_gets_its_own_inference_and_table_rows(x64, rng, cov):
    X, y = regression(rng, 300, 2, dtype=float)
    towns, firms = (
        rng.choice(["Ada", "Bly", "Cox"], 300, p=[0.7, 0.2, 0.1]),
        rng.integers(10**12, 10**12 + 7, 300),
    )
    found = jl.inference(
        jl.ols_by_group(X, y, towns), X, y, groups=towns, **options_for(cov, firms)[0]
    )
    table = pd.DataFrame(found.to_table()).set_index(["group", "term"])
    for town in found.groups:
        mine = towns == town
        right = sm.OLS(y[mine], sm.add_constant(X[mine])).fit(
            use_t=True, **options_for(cov, firms[mine])[1]
        )
        assert_matches(found[town], right)
        assert table.loc[(town, "x1"), "stderr"] == pytest.approx(right.bse[2])


@pytest.mark.slow
def test_too_few_clusters_give_nan_and_a_cause(rng):
    X, y = regression(rng, 30, 3)
    for count in (1, 3):
        found = jl.inference(jl.ols(X, y), X, y, cov="cluster", clusters=np.arange(30) % count)
        assert found.ok == (count == 3) and np.isnan(found.f_value)
        assert ("more clusters" if count == 3 else "only one cluster") in " ".join(found.causes)
        assert np.isfinite(found.p_values).all() == (count == 3)


@pytest.mark.slow
@pytest.mark.parametrize("constant", ["ones", "dummies"])
def test_a_constant_among_the_columns_counts_as_an_intercept(rng, constant):
    X, y = rng.normal(size=(30, 3)).astype("f4"), (50 + rng.normal(size=30)).astype("f4")
    X[:, 1], X[:, 2] = (X[:, 1], 1) if constant == "ones" else (X[:, 1] > 0, X[:, 1] <= 0)
    found = jl.inference(jl.ols(X, y, intercept=False), X, y)
    assert found.ok
    assert_matches(found, sm.OLS(y.astype(float), X.astype(float)).fit(), 1e-5)


@pytest.mark.slow
def test_rounding_and_a_singular_sandwich_give_no_tests(rng):
    X, y = rng.integers(-9, 10, (30, 3)).astype("f4"), rng.normal(size=30).astype("f4")
    perfect = jl.inference(jl.ols(X, 0.3 * X[:, 0] + 7), X, 0.3 * X[:, 0] + 7, cov="HC1")
    assert np.isnan(perfect.p_values).all() and perfect.r2 == 1 and "perfect" in perfect.causes[0]
    X[:, 1:] = np.eye(30, 2)
    singular = jl.inference(jl.ols(X, y), X, y, cov="HC1")
    assert (
        np.isnan(singular.f_value)
        and np.isfinite(singular.stderr).all()
        and "singular" in singular.causes[0]
    )


@pytest.mark.slow
def test_wide_data_with_repeated_rows_has_errors_for_what_it_determines(rng, x64):
    X = np.repeat(rng.normal(size=(3, 20)), 4, 0)
    X[:, 0] = rng.normal(size=12)
    y = X[:, 0] + rng.normal(size=12)
    dummies = np.c_[X[:, 0], np.repeat(np.eye(3), 4, 0)]
    right = sm.OLS(y, dummies).fit()
    found, factors = jl.inference(jl.ols(X, y), X, y), np.asarray(jl.vif(X))
    np.testing.assert_allclose([found.stderr[1], found.r2], [right.bse[0], right.rsquared], 1e-9)
    assert found.df_resid == 8 and np.isnan(found.stderr[2:]).all() and np.isinf(factors[1:]).all()
    assert factors[0] == pytest.approx(1 / (1 - sm.OLS(X[:, 0], dummies[:, 1:]).fit().rsquared))
