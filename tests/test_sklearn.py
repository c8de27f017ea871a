import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
import sklearn.decomposition
import sklearn.discriminant_analysis
import sklearn.linear_model
from sklearn import datasets
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.estimator_checks import check_estimator

from jaxlinear.sklearn import PCA, LinearDiscriminantAnalysis, LinearRegression, Ridge, RidgeCV

pytestmark = pytest.mark.usefixtures("quick_compilation")

IRIS = datasets.load_iris(as_frame=True)
X, species, width = IRIS.data, IRIS.target_names[IRIS.target], IRIS.target * 1.5


@pytest.mark.parametrize(
    "estimator",
    [LinearRegression(), Ridge(), RidgeCV(), PCA(), LinearDiscriminantAnalysis()],
    ids=repr,
)
@pytest.mark.medium
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


TWINS = [
    (Ridge(3.0), sklearn.linear_model.Ridge(3.0), width, "predict", "coef_ intercept_"),
    (
        PCA(0.95),
        sklearn.decomposition.PCA(0.95),
        None,
        "transform",
        "components_ mean_ explained_variance_ explained_variance_ratio_ "
        "singular_values_ noise_variance_ n_components_",
    ),
    (
        LinearDiscriminantAnalysis(),
        sklearn.discriminant_analysis.LinearDiscriminantAnalysis(),
        species,
        "predict_proba",
        "coef_ intercept_ means_ priors_ xbar_ explained_variance_ratio_",
    ),
]


@pytest.mark.medium
@pytest.mark.parametrize(
    ("ours", "theirs", "y", "method", "names"), TWINS, ids=["ridge", "pca", "lda"]
)
def test_fit_and_partial_fit_match_scikit_learn(ours, theirs, y, method, names):
    theirs.fit(X, y)
    whole, resumed = sklearn.clone(ours).fit(X, y), sklearn.clone(ours)
    for part in (slice(0, None, 2), slice(1, None, 2)):
        classes = {"classes": IRIS.target_names} if y is species else {}
        resumed = pickle.loads(
            pickle.dumps(resumed.partial_fit(X[part], None if y is None else y[part], **classes))
        )
    assert b"._" not in pickle.dumps(whole).replace(b"numpy._core", b"")
    for fitted in (whole, resumed):
        assert list(fitted.feature_names_in_) == list(X)
        np.testing.assert_allclose(
            getattr(fitted, method)(X), getattr(theirs, method)(X), atol=1e-9
        )
        for name in names.split():
            np.testing.assert_allclose(getattr(fitted, name), getattr(theirs, name), rtol=1e-9)


@pytest.mark.medium
@pytest.mark.parametrize("whiten", [False, True])
def test_the_pca_likelihood_is_that_of_the_rows_however_scores_are_scaled(whiten):
    ours, theirs = PCA(2, whiten=whiten).fit(X), sklearn.decomposition.PCA(2).fit(X)
    np.testing.assert_allclose(ours.get_covariance(), theirs.get_covariance(), rtol=1e-9)
    np.testing.assert_allclose(ours.get_precision(), theirs.get_precision(), rtol=1e-9)
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-9)
    assert ours.score(X) == pytest.approx(theirs.score(X), rel=1e-9)


@pytest.mark.slow
def test_a_pipeline_in_a_grid_search():
    def search(pca, lda):
        pipeline = Pipeline([("pca", pca), ("lda", lda)])
        return GridSearchCV(pipeline, {"pca__n_components": [2, 4]}, cv=3).fit(X, species)

    ours, theirs = search(PCA(), LinearDiscriminantAnalysis()), search(TWINS[1][1], TWINS[2][1])
    np.testing.assert_allclose(
        ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"]
    )
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.medium
def test_importing_jaxlinear_loads_no_extra_and_changes_no_setting():
    program = (
        "import sys, jax, optax; before = dict(jax.config.values); import jaxlinear;"
        "assert not {'sklearn', 'pandas', 'matplotlib'} & set(sys.modules);"
        "assert before.items() <= jax.config.values.items()"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=100).returncode == 0


ORIGINALS = {
    LinearRegression: sklearn.linear_model.LinearRegression,
    Ridge: sklearn.linear_model.Ridge,
    RidgeCV: sklearn.linear_model.RidgeCV,
    PCA: sklearn.decomposition.PCA,
    LinearDiscriminantAnalysis: sklearn.discriminant_analysis.LinearDiscriminantAnalysis,
}
TWO = np.c_[width, np.sin(np.arange(150))]


@pytest.mark.parametrize("ours", ORIGINALS)
def test_every_constructor_argument_is_taken(ours):
    theirs = inspect.signature(ORIGINALS[ours]).parameters
    assert set(theirs) <= set(ours().get_params())


@pytest.mark.medium
@pytest.mark.parametrize(
    ("ours", "options", "y", "names"),
    [
        (Ridge, {"alpha": [0.1, 30], "solver": "svd"}, TWO, "coef_ intercept_"),
        (RidgeCV, {"alpha_per_target": True}, TWO, "coef_ alpha_ best_score_"),
        (RidgeCV, {"store_cv_results": True}, width, "coef_ alpha_ best_score_ cv_results_"),
        (RidgeCV, {"scoring": "neg_mean_absolute_error"}, width, "coef_ alpha_ best_score_"),
        (RidgeCV, {"cv": 4}, TWO, "coef_ alpha_ best_score_"),
    ],
)
def test_penalties_match_scikit_learn(ours, options, y, names):
    weights = np.linspace(0.5, 3, 150)
    found, right = (kind(**options).fit(X, y, weights) for kind in (ours, ORIGINALS[ours]))
    for name in names.split():
        np.testing.assert_allclose(getattr(found, name), getattr(right, name), rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"store_covariance": True}, {"solver": "lsqr", "shrinkage": 0.2, "priors": [0.7, 0.2, 0.1]}],
)
def test_weights_in_lda_repeat_rows(options):
    counts = np.arange(150) % 4
    found = LinearDiscriminantAnalysis(**options).fit(X, species, counts)
    right = ORIGINALS[LinearDiscriminantAnalysis](**options).fit(
        X.loc[X.index.repeat(counts)], species.repeat(counts)
    )
    np.testing.assert_allclose(found.predict_proba(X), right.predict_proba(X), atol=1e-9)
    np.testing.assert_allclose(found.covariance_, right.covariance_, rtol=1e-9)


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (LinearRegression(positive=True), "positive"),
        (PCA("mle"), "n_components"),
        (LinearDiscriminantAnalysis(covariance_estimator=1), "covariance_estimator"),
    ],
)
def test_another_model_is_refused_by_name(estimator, name):
    with pytest.raises(ValueError, match=f"{name}=.* asks for a model"):
        estimator.fit(X, IRIS.target)


@pytest.mark.slow
def test_small_figures_beside_large_ones(rng):
    table = (rng.normal(size=(150, 4)) * [1e6, 1, 1, 1]).astype("f4")
    right = ORIGINALS[PCA](1, svd_solver="full").fit(table.astype(float))
    assert PCA(1).fit(table).noise_variance_ == pytest.approx(right.noise_variance_, rel=1e-5)
    assert PCA(2).fit(X).score(X) == pytest.approx(ORIGINALS[PCA](2).fit(X).score(X))
    slopes = LinearRegression().fit(table, 1e9 + 2 * table[:, 1].astype(float)).coef_
    assert slopes[1] == pytest.approx(2)
