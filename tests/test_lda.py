import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import classes, discriminants, error, scatters
from sklearn import datasets
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jaxlinear as jl


@pytest.mark.parametrize(
    "load", [datasets.load_wine, datasets.load_digits, datasets.load_breast_cancer]
)
def test_matches_scikit_learn(load):
    X, y = load(return_X_y=True)
    fit, right = jl.lda(X, y), LinearDiscriminantAnalysis().fit(X, y)
    np.testing.assert_allclose(fit.predict_proba(X), right.predict_proba(X), atol=3e-4)
    assert error(abs(fit.transform(X)), abs(right.transform(X))) < 1e-4
    assert float(fit.score(X, y)) == pytest.approx(right.score(X, y))


@pytest.mark.medium
def test_priors_and_fewer_components(x64):
    X, y = datasets.load_wine(return_X_y=True)
    fit = jl.lda(X, y, priors=[7, 2, 1], n_components=1)
    right = LinearDiscriminantAnalysis(priors=[0.7, 0.2, 0.1], n_components=1).fit(X, y)
    assert error(fit.decision_function(X), right.decision_function(X)) < 1e-10
    assert error(fit.predict_log_proba(X), right.predict_log_proba(X)) < 1e-10
    assert error(abs(fit.transform(X)), abs(right.transform(X))) < 1e-10


@pytest.mark.medium
@pytest.mark.parametrize("shape", [(60, 6), (24, 70)])
@pytest.mark.parametrize("shrinkage", [0.3, "auto"])
def test_shrinkage_matches_scikit_learn(x64, rng, shape, shrinkage):
    X, y = classes(rng, *shape, dtype=float)
    X = X * rng.uniform(1, 9, shape[1]) + 3 * rng.normal(size=(shape[0], 1))
    fit, new = jl.lda(X, y, shrinkage=shrinkage), 3 * rng.normal(size=shape)
    right = LinearDiscriminantAnalysis("lsqr", shrinkage).fit(X, y)
    assert fit.ok
    np.testing.assert_allclose(fit.predict_proba(new), right.predict_proba(new), atol=1e-9)
    if shrinkage != "auto":
        assert error(fit.directions, discriminants(X, y, shrinkage)[1]) < 1e-9


@given(st.integers(0, 2**32 - 1), st.floats(-15, 15), st.floats(0, 3))
def test_units_offsets_and_whole_weights(seed, units, offset):
    rng = np.random.default_rng(seed)
    X, y = classes(rng, 60, 4)
    scale, counts = 10 ** (units * np.array([1, -1, 0, 0.5])), rng.integers(0, 4, 60)
    X = ((X + 10**offset) * scale).astype("f4")
    values, _ = discriminants(X.repeat(counts, 0) / scale, y.repeat(counts))
    fit = jl.lda(
        np.where(counts[:, None] > 0, X, np.nan), np.where(counts > 0, y, 99), weights=counts
    )
    assert fit.ok
    np.testing.assert_allclose(fit.eigenvalues, values, rtol=1e-4)


@pytest.mark.parametrize("column", ["constant", "copy", "sum"])
def test_a_redundant_column_changes_no_prediction(rng, column):
    X, y = classes(rng, 60, 4)
    X[:, 3] = {"constant": 0.1, "copy": 1e4 * X[:, 0], "sum": X[:, 0] + X[:, 1] + 100}[column]
    fit, right = (
        jl.lda(X, y, weights=np.ones(60)),
        LinearDiscriminantAnalysis().fit(X[:, :3].astype(float), y),
    )
    assert fit.status == jl.Status.RANK_DEFICIENT
    np.testing.assert_allclose(fit.predict_proba(X), right.predict_proba(X[:, :3]), atol=1e-4)


@pytest.mark.parametrize("hidden", [False, True])
def test_a_perfect_separator_leaves_the_other_classes_their_digits(rng, hidden):
    X, y = classes(rng, 60, 4)
    right = (
        LinearDiscriminantAnalysis()
        .fit(X[:, :3].astype(float), y)
        .predict_proba(X[:, :3])[y > 0, 1:]
    )
    X[:, 3] = 0.01 * (y == 0) + hidden * X[:, 0]
    fit = jl.lda(X, y, weights=np.ones(60))
    np.testing.assert_array_equal(fit.predict(X) == 0, y == 0)
    np.testing.assert_allclose(
        np.asarray(fit.predict_proba(X))[y > 0, 1:], right / right.sum(1)[:, None], atol=2e-2
    )


def test_absent_and_one_row_classes(rng):
    X, y = classes(rng, 60, 4)
    y = np.r_[4, y[1:]]
    fit, right = jl.lda(X, y), LinearDiscriminantAnalysis().fit(X.astype(float), y)
    assert fit.status == jl.Status.EMPTY_CLASS
    probabilities = np.asarray(fit.predict_proba(X))
    np.testing.assert_allclose(probabilities[:, [0, 1, 2, 4]], right.predict_proba(X), atol=1e-5)
    assert not probabilities[:, 3].any() and np.isfinite(fit.transform(X)).all()


@pytest.mark.slow
def test_more_features_than_rows_forms_no_square_matrix(rng):
    X, y = classes(rng, 30, 20_000)
    compiled = jax.jit(lambda X, y: jl.lda(X, y, 3)).lower(X, y).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 10 * X.nbytes
    fit = compiled(X, y)
    assert fit.status == jl.Status.RANK_DEFICIENT
    np.testing.assert_array_equal(fit.predict(X), y)


def test_more_classes_than_features(rng):
    X, y = classes(rng, 600, 3, n_classes=30)
    values, directions = discriminants(X, y)
    fit = jl.lda(X, y)
    assert error(fit.eigenvalues, values) < 1e-5 and error(fit.directions, directions) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("d", [4, 50])
def test_automatic_shrinkage_ignores_the_unit_of_a_column_that_is_constant_in_a_class(d, rng):
    X, labels = classes(rng, 45, d)
    X[labels == 0, 0] = 0
    pooled = np.sqrt(np.diag(scatters(X, labels)[1]) / 45)
    right = LinearDiscriminantAnalysis("lsqr", "auto").fit(X / pooled, labels)
    for unit in 1e-3, 1e3:
        scaled = X * np.r_[unit, np.ones(d - 1)].astype("f4")
        found = jl.lda(scaled, labels, shrinkage="auto").predict_proba(scaled)
        np.testing.assert_allclose(found, right.predict_proba(X / pooled), atol=1e-5)
