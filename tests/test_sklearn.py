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

from jaxlinear.sklearn import PCA, LinearDiscriminantAnalysis, LinearRegression, Ridge

pytestmark = pytest.mark.usefixtures("quick_compilation")

IRIS = datasets.load_iris(as_frame=True)
X, species, width = IRIS.data, IRIS.target_names[IRIS.target], IRIS.target * 1.5


@pytest.mark.parametrize(
    "estimator", [LinearRegression(), Ridge(), PCA(), LinearDiscriminantAnalysis()], ids=repr
)
@pytest.mark.slow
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


def test_a_pipeline_in_a_grid_search():
    def search(pca, lda):
        pipeline = Pipeline([("pca", pca), ("lda", lda)])
        return GridSearchCV(pipeline, {"pca__n_components": [2, 4]}, cv=3).fit(X, species)

    ours, theirs = search(PCA(), LinearDiscriminantAnalysis()), search(TWINS[1][1], TWINS[2][1])
    np.testing.assert_allclose(
        ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"]
    )
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def test_importing_jaxlinear_loads_no_extra_and_changes_no_setting():
    program = (
        "import sys, jax, optax; before = dict(jax.config.values); import jaxlinear;"
        "assert not {'sklearn', 'pandas', 'matplotlib'} & set(sys.modules);"
        "assert before.items() <= jax.config.values.items()"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=100).returncode == 0
