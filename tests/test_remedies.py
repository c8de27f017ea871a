"""Each message names the true cause, and its remedy works when it is followed."""

import contextlib
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from oracles import conditioned, error, regression, theta

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("quick_compilation")

X, y = regression(np.random.default_rng(0), 60, 3)
IDS = np.arange(60) % 3
TOWNS = np.array(["Cox", "Ada", "Bly"])[IDS]
FRAME = pd.DataFrame(X, columns=["rain", "sun", "wind"])
MIXED, HOLED = FRAME.assign(town=TOWNS), FRAME.mask(FRAME.eq(X[0, 0]))
GAPPY = [None, *(np.arange(59) // 5)]
TWINS = np.c_[X, X[:, 0]]
SQUARE = np.array([[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]] * 15) + np.outer(
    IDS, [0, 0, 0.1]
)
STAMPS = pd.Series(pd.date_range("2024-01-01", periods=60))
LONE = np.c_[X, np.arange(60) == 0]


def clustered(clusters, weights=None):
    fit = jl.ols(X, y, weights=weights)
    return jl.inference(fit, X, y, weights=weights, cov="cluster", clusters=clusters)


def inferred(X, **options):
    return jl.inference(jl.ols(X, y), X, y, **options)


def with_x64(call):
    with jax.enable_x64(True):
        return call()


def near_twins():
    with jax.enable_x64(True):
        rows = conditioned(np.random.default_rng(0), 60, 3, 3e13)
        return rows, y.astype(float)


def sgd(rate, **options):
    return jl.ols_gd(X, y, optimizer=optax.sgd(rate), **options)[0]


# By what the message says: the mistake, and the remedies that it names.
CASES = {
    "'town' of X.*pd.get_dummies": (
        lambda: jl.ols(MIXED, y),
        lambda: jl.ols(pd.get_dummies(MIXED, drop_first=True), y),
        lambda: jl.ols(pl.from_pandas(MIXED).to_dummies("town", drop_first=True), y),
    ),
    "X must.*infer_objects": (
        lambda: jl.ols(MIXED.to_numpy(), y),
        lambda: jl.ols(
            pd.get_dummies(pd.DataFrame(MIXED.to_numpy()).infer_objects(), drop_first=True), y
        ),
    ),
    "'sun' of X.*spells, with astype": (
        lambda: jl.ols(FRAME.astype({"sun": str}), y),
        lambda: jl.ols(FRAME.astype({"sun": str}).astype(float), y),
    ),
    "y must.*'Cox'; if these are classes, fit them with jl.lda": (
        lambda: jl.ols(X, TOWNS),
        lambda: jl.lda(X, TOWNS),
    ),
    "weights must.*'Cox'; pass numbers$": (
        lambda: jl.ols(X, y, weights=TOWNS),
        lambda: jl.ols(X, y, weights=IDS),
    ),
    "dates.*dt.days": (
        lambda: jl.ols(FRAME.assign(day=STAMPS), y),
        lambda: jl.ols(FRAME.assign(day=(STAMPS - STAMPS.min()).dt.days), y),
    ),
    "durations.*total_seconds": (
        lambda: jl.ols(FRAME.assign(wait=STAMPS - STAMPS[0]), y),
        lambda: jl.ols(FRAME.assign(wait=(STAMPS - STAMPS[0]).dt.total_seconds()), y),
    ),
    r"missing in column 'rain'.*complete_rows\(X, y\)": (
        lambda: jl.ols(HOLED, y),
        lambda: jl.ols(HOLED, y, weights=jl.complete_rows(HOLED, y)),
    ),
    r"clusters has a missing key in 1 rows.*complete_rows\(X, clusters\)": (
        lambda: clustered(GAPPY),
        lambda: clustered(GAPPY, jl.complete_rows(X, GAPPY)),
    ),
    r"groups has a missing key.*complete_rows\(X, groups\)": (
        lambda: jl.ols_by_group(X, y, [None, *TOWNS[1:]]),
        lambda: jl.ols_by_group(
            X, y, [None, *TOWNS[1:]], weights=jl.complete_rows(X, [None, *TOWNS[1:]])
        ),
    ),
    "groups has a key that the fit lacks in 20 rows; give them a weight of 0": (
        lambda: jl.inference(jl.ols_by_group(X, y, TOWNS)[:2], X, y, groups=TOWNS),
        lambda: jl.inference(jl.ols_by_group(X, y, TOWNS)[:2], X, y, groups=TOWNS, weights=IDS > 0),
    ),
    "1935 of the ids up to 1937 have no rows.*n_groups='distinct'": (
        lambda: jl.ols_by_group(X, y, 1935 + IDS),
        lambda: jl.ols_by_group(X, y, 1935 + IDS, "distinct"),
    ),
    "n_groups would be.*n_groups='distinct'": (
        lambda: jl.ols_by_group(X, y, 10**9 + IDS),
        lambda: jl.ols_by_group(X, y, 10**9 + IDS, "distinct"),
    ),
    "y is negative.*n_classes='distinct'": (
        lambda: jl.lda(X, IDS - 1),
        lambda: jl.lda(X, IDS - 1, "distinct"),
    ),
    "no label above 0.*n_classes='distinct'": (
        lambda: jl.lda(X, -IDS),
        lambda: jl.lda(X, -IDS, "distinct"),
    ),
    "EMPTY_CLASS.*n_classes='distinct'": (
        lambda: jl.lda(X, IDS + 1),
        lambda: jl.lda(X, IDS + 1, "distinct"),
    ),
    "folds is negative.*n_folds='distinct'": (
        lambda: jl.ridge_cv(X, y, [1], folds=IDS - 1),
        lambda: jl.ridge_cv(X, y, [1], folds=IDS - 1, n_folds="distinct"),
    ),
    "weights holds -1, which is negative": (
        lambda: jl.ols(X, y, weights=IDS - 1),
        lambda: jl.ols(X, y, weights=IDS),
    ),
    "penalty_weights holds -2, which is negative": (
        lambda: jl.ridge(X, y, 1, penalty_weights=[1, -2, 0]),
        lambda: jl.ridge(X, y, 1, penalty_weights=[1, 2, 0]),
    ),
    "RANK_DEFICIENT.*jl.vif and drop them, or use ridge": (
        lambda: jl.ols(TWINS, y),
        lambda: jl.ols(np.delete(TWINS, np.argmax(ignoring(jl.vif, TWINS)), 1), y),
        lambda: jl.ridge(TWINS, y, 1),
    ),
    "RANK_DEFICIENT.*shrinkage": (
        lambda: jl.lda(TWINS, IDS),
        lambda: jl.lda(TWINS, IDS, shrinkage=0.1),
    ),
    "RANK_DEFICIENT.*fewer components": (
        lambda: jl.pca(TWINS, whiten=True),
        lambda: jl.pca(TWINS, 3, whiten=True),
    ),
    "ILL_CONDITIONED.*use float64, bring extreme units nearer to 1": (
        lambda: jl.pca(X * np.float32(1e25)),
        lambda: with_x64(lambda: jl.pca(X.astype(float) * 1e25)),
        lambda: jl.pca(X),
    ),
    "ILL_CONDITIONED.*use ridge or method='precise'": (
        lambda: with_x64(lambda: jl.ols(*near_twins())),
        lambda: with_x64(lambda: jl.ridge(*near_twins(), 1)),
        lambda: with_x64(lambda: jl.ols(*near_twins(), method="precise")),
    ),
    "TIED_EIGENVALUES.*another n_components": (
        lambda: jl.pca(SQUARE, 1),
        lambda: jl.pca(SQUARE, 2),
    ),
    "NOT_CONVERGED.*take more steps": (lambda: sgd(0.1, steps=5), lambda: sgd(0.1)),
    "DIVERGED.*lower the learning rate": (lambda: sgd(10.0), lambda: sgd(0.1)),
    "rolling fits pass the window=": (
        lambda: jl.inference(jl.rolling_ols(X, y, 20), X, y),
        lambda: jl.inference(jl.rolling_ols(X, y, 20), X, y, window=20)[19:],
    ),
    "use jax.vmap": (
        lambda: jl.inference(jax.vmap(jl.ols)(X[None], y[None]), X, y),
        lambda: jax.vmap(jl.inference)(jax.vmap(jl.ols)(X[None], y[None]), X[None], y[None]),
    ),
    "RANK_DEFICIENT: there is only one cluster.*HC1": (
        lambda: clustered(0 * IDS),
        lambda: inferred(X, cov="HC1"),
    ),
    "RANK_DEFICIENT: a row has a leverage of 1.*drop": (
        lambda: inferred(LONE, cov="HC3"),
        lambda: inferred(LONE[:, :3], cov="HC3"),
        lambda: inferred(LONE),
    ),
    "differentially private.*noisy_sgd": (
        lambda: jl.ols_gd(X, y, optimizer=optax.contrib.dpsgd(0.1, 1, 1, 0)),
        lambda: jl.ols_gd(X, y, optimizer=optax.noisy_sgd(0.1, 1e-9, key=0))[0],
    ),
    "window is 3.*widen it, or lower min_rows": (
        lambda: jl.rolling_ols(X, y, 3),
        lambda: jl.rolling_ols(X, y, 20)[19:],
        lambda: jl.rolling_ols(X, y, 3, min_rows=3, alpha=1)[2:],
    ),
    "convert groups to text": (
        lambda: jl.ols_by_group(X, y, (IDS + 1).astype(str)).predict(X, groups=IDS + 1),
        lambda: jl.inference(
            jl.ols_by_group(X, y, (IDS + 1).astype(str)), X, y, groups=(IDS + 1).astype(str)
        ),
    ),
    "float32 cannot hold a penalty.*divide the weights, and any penalty": (
        lambda: jl.ridge(X, y, 1e-50, weights=1e-50 * (1 + IDS)),
        lambda: jl.ridge(X, y, 1 / 3, weights=(1 + IDS) / 3),
    ),
    "float32 cannot hold the sums of these weights": (
        lambda: jl.moments(X, y, weights=1e-90 * (1 + IDS)),
        lambda: jl.LinearFit.from_moments(jl.moments(X, y, weights=(1 + IDS) / 3)),
    ),
}


def ignoring(function, *args):
    with warnings.catch_warnings(action="ignore"):
        return function(*args)


@contextlib.contextmanager
def no_warning():
    with warnings.catch_warnings(action="error"):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("message", CASES)
def test_a_remedy_works(message):
    mistake, *remedies = CASES[message]
    with no_warning(), pytest.raises((TypeError, ValueError, UserWarning), match=f"(?s){message}"):
        mistake()
    for remedy in remedies:
        with no_warning():
            assert np.all(remedy().ok)


@pytest.mark.medium
def test_a_panel_with_few_clusters_is_ok_but_has_no_overall_test():
    with no_warning():
        found = clustered(IDS).check()
    model = sm.OLS(y.astype(float), sm.add_constant(X.astype(float)))
    right = model.fit(cov_type="cluster", cov_kwds={"groups": IDS}, use_t=True)
    assert error(found.p_values, right.pvalues) < 1e-4
    assert np.isnan(found.f_value) and "test fewer at once with wald" in found.causes[0]
    assert float(found.wald(np.eye(4)[1:2]).check().p_value) == pytest.approx(
        right.pvalues[1], rel=1e-4
    )
    with pytest.raises(jl.FitError, match="only one cluster"):
        clustered(0 * IDS).check()


@pytest.mark.medium
def test_the_gradient_of_another_loss_has_not_diverged():
    def loss(theta, X, y):
        return jnp.mean(optax.huber_loss(X @ theta - y)) + 50 * jnp.sum((theta - 3) ** 2)

    with pytest.warns(
        jl.FitWarning, match="(?s)^NOT_CONVERGED.*not that of this fit's loss.*jl.descend"
    ):
        fit, trace = jl.ols_gd(X, y, gradient=jax.grad(loss))
    assert fit.status == jl.Status.NOT_CONVERGED and trace.loss[-1] > 2 * y.var()
    with no_warning():
        assert jl.descend(loss, np.zeros(3), X, y, gradient=jax.grad(loss))[0].ok


@pytest.mark.medium
@pytest.mark.parametrize(
    ("shape", "batch_size"), [((60, 3), 8), ((5000, 10), 32), ((3000, 260), 64)]
)
def test_minibatches_converge_with_the_defaults(rng, shape, batch_size):
    X, y = regression(rng, *shape)
    X[:, 1] += 2 * X[:, 0]
    with no_warning():
        fit, _ = jl.ols_gd(X, y, batch_size=batch_size, key=jax.random.key(0))
    assert error(fit.coef, theta(X, y)[1:]) < 1e-3


@pytest.mark.slow
def test_minibatches_converge_for_pca_and_lda():
    spread, options = (
        X * [3, 2, 1] + IDS[:, None] ** [0, 1, 2],
        {"batch_size": 16, "key": jax.random.key(0)},
    )
    with no_warning():
        assert jl.pca_gd(spread, 2, **options)[0].ok and jl.lda_gd(spread, IDS, **options)[0].ok
