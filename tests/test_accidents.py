"""No result depends on an offset, a unit, the order of the rows, padding or the weights' scale."""

import warnings

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import axes, error, regression, theta
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jaxlinear as jl

LABELS = np.repeat([0, 1, 2], [16, 30, 18])
# On a grid of 1/64, so that the changes below round nothing.
X = (
    np.round(64 * (np.random.default_rng(0).normal(size=(64, 3)) * [3, 2, 1] + LABELS[:, None]))
    / 64
)
X[LABELS == 0, 0] = 0  # constant in one class
y = X @ [1, 2, 3] + np.round(64 * np.cos(np.arange(64))) / 64
FOLDS, KEY = np.arange(64) % 3, jax.random.key(0)


def slopes_in_units(fit, X, w):
    return fit.coef * np.sqrt(np.diag(np.cov(np.nan_to_num(X).T, aweights=w, ddof=0))).astype("f4")


# Each gives figures that a shift of the columns leaves alone. Those with True have no units.
FITS = {
    "ols": (True, lambda X, y, ids, w: slopes_in_units(jl.ols(X, y, weights=w), X, w)),
    "ols_gd": (True, lambda X, y, ids, w: slopes_in_units(jl.ols_gd(X, y, weights=w)[0], X, w)),
    "groups": (True, lambda X, y, ids, w: jl.ols_by_group(X, y, ids[1], 3, weights=w).condition),
    "inference": (
        True,
        lambda X, y, ids, w: jl.inference(
            jl.ols(X, y, weights=w), X, y, weights=w, cov="HC1"
        ).t_values[1:],
    ),
    "vif": (True, lambda X, y, ids, w: jl.vif(X, weights=w)),
    "ridge": (False, lambda X, y, ids, w: jl.ridge(X, y, 9.0, weights=w).coef),
    "ridge_cv": (False, lambda X, y, ids, w: jl.ridge_cv(X, y, [1.0, 99.0], weights=w).scores),
    "folds": (
        False,
        lambda X, y, ids, w: (
            jl.ridge_cv(X, y, [1.0, 99.0], folds=ids[1], n_folds=3, weights=w).scores
        ),
    ),
    "pca": (False, lambda X, y, ids, w: jl.pca(X, 2, weights=w).components),
    "pca, standardized": (
        True,
        lambda X, y, ids, w: jl.pca(X, 2, weights=w, standardize=True).components,
    ),
    "pca, randomized": (
        False,
        lambda X, y, ids, w: jl.pca(X, 2, weights=w, method="randomized", key=KEY).components,
    ),
    "pca_gd": (False, lambda X, y, ids, w: jl.pca_gd(X, 2, weights=w)[0].explained_variance),
    "lda": (True, lambda X, y, ids, w: jl.lda(X, ids[0], 3, weights=w).eigenvalues),
    "lda, automatic": (
        False,
        lambda X, y, ids, w: jl.lda(X, ids[0], 3, weights=w, shrinkage="auto").eigenvalues,
    ),
    "lda_gd, automatic": (
        False,
        lambda X, y, ids, w: jl.lda_gd(X, ids[0], 3, weights=w, shrinkage="auto")[0].eigenvalues,
    ),
    "lda_cv": (
        False,
        lambda X, y, ids, w: (
            jl.lda_cv(X, ids[0], [0.1, 0.9], 3, folds=ids[1], n_folds=3, weights=w).scores
        ),
    ),
    "moments": (
        False,
        lambda X, y, ids, w: jl.LinearFit.from_moments(jl.moments(X, y, weights=w)).coef,
    ),
}


@pytest.mark.slow
@pytest.mark.usefixtures("optimised_in_ci")
@pytest.mark.parametrize("name", FITS)
@settings(max_examples=15)
@given(
    shift=st.tuples(*[st.integers(-1000, 1000)] * 3),
    powers=st.tuples(*[st.integers(-20, 20)] * 3),
    seed=st.integers(0, 99),
    padding=st.integers(0, 9),
)
def test_shifts_units_order_and_padding(name, shift, powers, seed, padding):
    unitless, fit = FITS[name]
    moved = (X + shift) * (2.0 ** np.array(powers) if unitless else 1)
    order = np.random.default_rng(seed).permutation(64 + padding)
    parts = (
        np.pad(moved, [(0, padding), (0, 0)], constant_values=np.nan),
        *(np.pad(a, (0, padding)) for a in (y, LABELS, FOLDS, np.ones(64))),
    )
    rows, targets, *ids, weights = (part[order] for part in parts)
    assert error(fit(rows, targets, ids, weights), fit(X, y, (LABELS, FOLDS), np.ones(64))) < 1e-5


@pytest.mark.medium
@pytest.mark.parametrize("offset", [0, 1, 0.1])
def test_automatic_shrinkage_of_a_column_that_is_constant_in_a_class(offset):
    """scikit-learn gives it a variance of 1, which is ours in units of the pooled deviation."""
    pooled = np.mean([X[label == LABELS, 0].var() for label in LABELS]) ** 0.5
    scaled = X / [pooled, 1, 1]
    right = LinearDiscriminantAnalysis("lsqr", "auto").fit(scaled, LABELS).predict_proba(scaled)
    moved = (X + np.array([offset, 0, 0])).astype("f4")
    found = jax.jit(lambda X: jl.lda(X, LABELS, shrinkage="auto").predict_proba(X))(moved)
    np.testing.assert_allclose(found, right, atol=1e-5)


@pytest.mark.medium
@pytest.mark.parametrize(
    ("shape", "dtype"), [((600, 500), "f4"), ((40, 90), "f4"), ((90, 40), "f8")]
)
def test_randomized_pca_of_padded_columns(rng, shape, dtype):
    for used in range(2, 20):
        padded = np.full(shape, used % 2, dtype)
        padded[:, :used] = rng.normal(size=(shape[0], used)) * np.arange(used, 0, -1)
        with jax.enable_x64(dtype == "f8"):
            fit = jl.pca(padded[:, :: 1 if used % 3 else -1], 2, method="randomized", key=KEY)
        assert fit.ok and error(fit.explained_variance, axes(padded[:, :used])[0][:2]) < 1e-5


@pytest.mark.medium
@pytest.mark.usefixtures("optimised_in_ci")
@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_weights_beyond_float32(rng, scale):
    (X, y), weights = regression(rng, 64, 3), rng.uniform(1, 9, 64)
    with warnings.catch_warnings(action="error"):
        fit = jl.ols(X, y, weights=scale * weights)
        found = jl.inference(fit, X, y, weights=scale * weights)
        classifier = jl.lda(X, LABELS, weights=scale * weights)
    right = sm.WLS(y.astype(float), sm.add_constant(X.astype(float)), scale * weights).fit()
    assert error(fit.theta, right.params) < 1e-6 and error(found.stderr, right.bse) < 1e-6
    assert error(found.sigma, right.scale**0.5) < 1e-6
    hits = np.average(classifier.predict(X) == LABELS, weights=weights)
    assert float(classifier.score(X, LABELS, weights=scale * weights)) == pytest.approx(hits)
    assert error(classifier.priors, np.bincount(LABELS, weights) / weights.sum()) < 1e-6


@pytest.mark.slow
@pytest.mark.usefixtures("optimised_in_ci")
def test_weights_that_fade_far_below_float32(rng):
    (X, y), weights = regression(rng, 2000, 3), 0.94 ** np.arange(2000)[::-1]
    with warnings.catch_warnings(action="error"):
        windows = jl.rolling_ols(X, y, 60, weights=weights)
        groups = jl.ols_by_group(X, y, np.arange(2000) // 60, weights=weights)
    with jax.enable_x64(True):
        traced = jax.jit(lambda w: jl.ols_by_group(X, y, np.arange(2000) // 60, weights=w))(weights)
    for fit in windows[59], groups[0], traced[0]:
        assert error(fit.theta, theta(X[:60], y[:60], 0, weights[-60:])) < 1e-6
