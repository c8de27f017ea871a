"""What each release stored still opens, and so does what this one stores."""

import pickle
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from oracles import axes, discriminants, error, theta
from sklearn import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("quick_compilation")


def stored(release, dtype):
    return pickle.loads((Path(__file__).parent / f"released/{release}/{dtype}.pickle").read_bytes())


@pytest.fixture(params=["0.1", "0.2", "0.3", "0.4"])
def release(request):
    return request.param


@pytest.fixture(params=["float32", "float64"])
def old(request, release):
    with jax.enable_x64(request.param == "float64"):
        yield {name: pickle.loads(data) for name, data in stored(release, request.param).items()}


@pytest.mark.medium
@pytest.mark.parametrize("release", ["0.2", "0.3", "0.4"])
def test_names_windows_and_searches_come_back(old):
    (X, y, labels), names = old["data"], np.array(["x", "y", "z"])
    frame, second = pd.DataFrame(X, columns=["a", "b", "c"]), theta(X[labels == 1], y[labels == 1])
    assert error(old["named_groups"]["y"].theta, second) < 1e-6
    assert error(old["group_inference"]["y"].theta, second) < 1e-6
    rest = jl.moments(frame[20:][["c", "a", "b"]], y[20:], groups=names[labels[20:]])
    assert (
        error(jl.LinearFit.from_moments(old["named_moments"].merge(rest))["y"].theta, second) < 1e-6
    )
    right = LinearDiscriminantAnalysis().fit(X, names[labels]).predict(X)
    np.testing.assert_array_equal(old["named_lda"].predict(frame[["b", "c", "a"]]), right)
    for last in old["rolling"][-1], jl.LinearFit.from_moments(old["window_moments"][-1]):
        assert error(last.theta, theta(X[-10:], y[-10:])) < 1e-6
    assert error(old["lda_cv"].fit.eigenvalues, discriminants(X, labels, 0.25)[0]) < 1e-6
    assert error(old["RidgeCV"].predict(X), np.c_[np.ones(40), X] @ theta(X, y, 0.1)) < 1e-5


@pytest.mark.medium
@pytest.mark.parametrize("release", ["0.3", "0.4"])
def test_the_third_release_comes_back_and_guards_its_names(old):
    X, y, labels = old["data"]
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    assert old["minimum"].ok and error(old["minimum"].params, X[0]) < 1e-4
    assert old["wald"].f_value == pytest.approx(float(old["inference"].t_values[1]) ** 2, 1e-4)
    right = X @ np.linalg.solve(X.T.astype(float) @ X + np.eye(3), X.T.astype(float) @ y)
    assert error(old["no_intercept"].predict(X)[:, 0], right) < 1e-6
    right = np.c_[np.ones(40), X] @ theta(X[labels == 1], y[labels == 1])
    assert error(old["years"].predict(frame, groups=np.full(40, 2001)), right) < 1e-6
    right = LinearDiscriminantAnalysis().fit(X, 2000 + labels).predict(X)
    np.testing.assert_array_equal(jax.device_put(old["lda_of_years"]).predict(frame), right)
    with pytest.raises(ValueError, match="lost its names"):
        jax.device_put(old["lda_of_years"]).predict(frame.rename(columns={"c": "d"}))
    whole = jl.LinearFit.from_moments(old["decayed_moments"].merge(jl.moments(frame[20:], y[20:])))
    assert error(whole.theta, theta(X, y, 0, np.repeat([0.5, 1], 20))) < 1e-6


@pytest.mark.medium
@pytest.mark.parametrize("release", ["0.4"])
def test_the_fourth_release_keeps_its_digits_far_from_zero(old):
    X, y, labels = old["data"]
    far = X.astype(float) + 1e9
    near = far - 1e9
    fitted = np.c_[np.ones(40), near] @ theta(near, y)
    assert error(old["far_ols"].predict(far), fitted) < 1e-6
    assert error(np.mean(old["far_inference"].prediction_interval(far), 0), fitted) < 1e-6
    second = np.c_[np.ones(40), near] @ theta(near[labels == 1], y[labels == 1])
    assert error(old["far_targets"].predict(far, groups=np.ones(40, int))[:, 1], -second) < 1e-6
    centred = near - near.mean(0)
    assert error(old["far_pca"].transform(far), centred @ axes(near)[1][:2].T) < 1e-5
    assert (
        error(old["far_lda"].transform(far), centred @ discriminants(near, labels)[1][:1].T) < 1e-5
    )
    right = LinearDiscriminantAnalysis(solver="lsqr").fit(near, labels).predict_proba(near)
    assert error(old["far_lda"].predict_proba(far), right) < 1e-5
    assert error(old["lda_batch"][1].predict_proba(2 * X), right) < 1e-5
    assert error(np.cov(old["whitening"].transform(far).T), np.eye(3)) < 1e-5
    matrix = np.asarray(old["wide_whitening"].matrix, float)
    assert error(matrix @ matrix, np.linalg.inv(np.cov(X[:2].T) + 0.5 * np.eye(3))) < 1e-5
    assert error(old["lstsq"].x, np.linalg.lstsq(X.astype(float), y)[0]) < 1e-6
    assert (
        error(jl.PCAFit.from_moments(old["from_covariance"]).explained_variance, axes(X)[0]) < 1e-5
    )


@pytest.mark.medium
def test_old_fits_have_the_structure_of_new_ones(old):
    X, y, labels = old["data"]
    new = jax.eval_shape(
        lambda: (jl.ols(X, y), jl.pca(X, 2, whiten=True), jl.lda(X, labels), jl.moments(X, y))
    )
    stored = old["ols"], old["pca"], old["lda"], old["moments"]
    assert jax.tree.all(
        jax.tree.map(lambda a, b: (a.shape, a.dtype) == (b.shape, b.dtype), stored, new)
    )


def test_results_print_predict_and_store_again(old):
    X, y, labels = old["data"]
    assert all(repr(pickle.loads(pickle.dumps(value))) for value in old.values())
    fitted = X @ theta(X, y)[1:] + theta(X, y)[0]
    assert error(old["ols"].predict(X), fitted) < 1e-5
    assert error(old["groups"][1].theta, theta(X[labels == 1], y[labels == 1])) < 1e-4
    assert error(old["ridge_cv"].fit.theta, theta(X, y, 0.1)) < 1e-4
    assert error(np.cov(old["pca"].transform(X).T), np.eye(2)) < 1e-5
    right = LinearDiscriminantAnalysis().fit(X, labels).predict(X)
    np.testing.assert_array_equal(old["lda"].predict(X), right)
    assert error(old["vif"], np.diag(np.linalg.inv(np.corrcoef(X.T)))) < 1e-5
    assert old["trace"].iterates.shape == (50, 4) and old["gradient_check"].ok

    result, design = old["inference"], np.c_[np.ones(40), X]
    assert result.feature_names == ("a", "b", "c")
    leverage = np.sum(design * np.linalg.pinv(design).T, 1)
    margin = scipy.stats.t.isf(0.025, 36) * np.sqrt(np.sum((y - fitted) ** 2) / 36 * (1 + leverage))
    assert error(result.prediction_interval(X)[1] - fitted.astype(X.dtype), margin) < 1e-4


@pytest.mark.medium
def test_moments_merge_with_new_ones(old, release):
    X, y, labels = old["data"]
    whole = old["moments"].merge(jl.moments(X[20:], y[20:]))
    assert error(jl.LinearFit.from_moments(whole).check().theta, theta(X, y)) < 1e-4
    assert error(old["group_moments"].mean[2], X[labels == 2].mean(0)) < 1e-6
    by_class = jl.class_moments(X[20:], labels[20:], 3).merge(old["class_moments"])
    assert error(jl.LDAFit.from_moments(by_class).eigenvalues, discriminants(X, labels)[0]) < 1e-4
    # Sums that were made in float32 have not gained digits since.
    assert jl.LinearFit.from_moments(old["correlated_moments"]).ok == (
        X.dtype == np.float64 or release != "0.1"
    )


@pytest.mark.medium
def test_estimators_go_on_learning(old):
    X, y, labels = old["data"]
    for name, alpha in [("LinearRegression", 0), ("Ridge", 2)]:
        assert error(clone(old[name]).fit(X, y).coef_, theta(X, y, alpha)[1:]) < 1e-5
        assert error(old[name].partial_fit(X[20:], y[20:]).coef_, theta(X, y, alpha)[1:]) < 1e-5
    assert error(old["PCA"].partial_fit(X[20:]).explained_variance_, axes(X)[0][:2]) < 1e-5
    names = np.array(["x", "y", "z"])[labels]
    right = LinearDiscriminantAnalysis().fit(X, names).predict(X)
    assert (old["LDA"].partial_fit(X[20:], names[20:]).predict(X) == right).all()


def test_old_float64_moments_say_that_they_were_rounded():
    with pytest.warns(UserWarning, match="saved in float64.*x64"):
        pickle.loads(stored("0.1", "float64")["offset_moments"])


def test_new_float64_moments_keep_their_digits_with_x64_off(rng):
    X = 1e9 + rng.normal(size=(40, 3))
    y = (X - 1e9) @ [1, 2, 3]
    with jax.enable_x64(True):
        saved = pickle.dumps(jl.moments(X, y))
        assert pickle.loads(saved).mean.dtype == np.float64
    with pytest.warns(UserWarning, match="saved in float64.*x64"):
        loaded = pickle.loads(saved)
    np.testing.assert_allclose(jl.LinearFit.from_moments(loaded).check().coef, [1, 2, 3], rtol=1e-6)
