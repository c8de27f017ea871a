import jax
import numpy as np
import pytest
from exact import Exact
from oracles import classes, error, regression, theta
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("optimised_in_ci")

ALPHAS = np.geomspace(1e-3, 1e3, 7)


@pytest.mark.medium
@pytest.mark.parametrize(
    ("shape", "intercept"), [((40, 6), True), ((15, 40), True), ((15, 40), False)]
)
def test_leave_one_out_matches_scikit_learn(rng, shape, intercept):
    X, weights = rng.normal(size=shape).astype("f4") + 1, rng.uniform(0.5, 2, shape[0])
    y = (X[:, :3] + rng.normal(size=(shape[0], 3)) * [0.01, 1, 9]).astype("f4")
    weights[:2] = 0
    found = jl.ridge_cv(
        np.where(weights[:, None] > 0, X, np.nan),
        y,
        ALPHAS,
        weights=weights,
        per_target=True,
        intercept=intercept,
    )
    right = RidgeCV(ALPHAS, fit_intercept=intercept, alpha_per_target=True, store_cv_results=True)
    right.fit(X[2:].astype(float), y[2:].astype(float), weights[2:])
    assert found.ok
    np.testing.assert_allclose(found.scores, right.cv_results_.sum(0).T / weights.sum(), rtol=2e-4)
    np.testing.assert_allclose(found.alpha, right.alpha_, rtol=1e-6)
    assert error(found.fit.coef, right.coef_.T) < 1e-4


@pytest.mark.slow
def test_folds_by_count_and_by_id_match_refitting(rng):
    X, y = regression(rng, 43, 5)
    ids, right = np.zeros(43, int), np.zeros(len(ALPHAS))
    for fold, (train, test) in enumerate(KFold(4).split(X)):
        ids[test] = fold
        fits = np.array([theta(X[train], y[train], alpha) for alpha in ALPHAS])
        right += np.mean((fits[:, :1] + fits[:, 1:] @ X[test].T - y[test]) ** 2, 1) / 4
    order = rng.permutation(43)
    by_ids = jax.jit(
        lambda ids, alphas: jl.ridge_cv(X[order], y[order], alphas, folds=ids, n_folds=4)
    )
    for found in (jl.ridge_cv(X, y, ALPHAS, folds=4), by_ids(ids[order], ALPHAS)):
        np.testing.assert_allclose(found.scores, right, rtol=1e-5)
        assert error(found.fit.theta, theta(X, y, ALPHAS[right.argmin()])) < 1e-5
    for bad in (by_ids(ids + 1, ALPHAS), by_ids(0 * ids, ALPHAS), by_ids(ids, ALPHAS - 1)):
        assert (
            bad.status == jl.Status.INVALID_INPUT
            and np.isnan(bad.scores).all()
            and np.isnan(bad.alpha)
        )


@pytest.mark.medium
def test_a_batch_with_no_penalty_and_a_bad_member(rng):
    X, y = regression(rng, 3, 12, 2)
    X[1, 0, 0] = np.nan
    found = jax.vmap(lambda X, y: jl.ridge_cv(X, y, [0.0]))(X, y)
    assert found.ok.tolist() == [True, False, True]
    fits = np.array([theta(np.delete(X[2], i, 0), np.delete(y[2], i)) for i in range(12)])
    right = np.mean((fits[:, 0] + np.sum(fits[:, 1:] * X[2], 1) - y[2]) ** 2)
    np.testing.assert_allclose(found[2].scores, [right], rtol=1e-5)


@pytest.mark.parametrize("cell", [9999, 1e12])
def test_a_row_of_leverage_near_one_is_really_left_out(rng, cell):
    X, y = regression(rng, 12, 2)
    X[0, 0] = cell
    right = [Exact(X, y, np.ones(12)).leave_one_out(alpha) for alpha in (0.5, 8)]
    np.testing.assert_allclose(jl.ridge_cv(X, y, [0.5, 8]).check().scores, right, rtol=1e-4)


def refitted_error_rates(X, labels, shrinkages, folds, weights):
    def rate(shrinkage, train, test):
        counts = weights[train]
        model = LinearDiscriminantAnalysis("lsqr", shrinkage).fit(
            X[train].repeat(counts, 0).astype(float), labels[train].repeat(counts)
        )
        return 1 - model.score(X[test], labels[test], weights[test])

    return np.array([np.mean([rate(amount, *fold) for fold in folds]) for amount in shrinkages])


@pytest.mark.slow
@pytest.mark.parametrize(("d", "far"), [(5, 1), (70, 1), (70, 1e10)])
def test_lda_cv_equals_refitting_on_stratified_folds(rng, d, far):
    labels, weights = rng.choice(list("cab"), 61, p=[0.5, 0.3, 0.2]), rng.integers(1, 4, 61)
    X = (rng.normal(size=(61, d)) + 2 * rng.normal(size=(61, 1))).astype("f4")
    X[:, 0] += labels == "a"
    X[7, 1] *= far
    amounts, folds = np.array([0.0625, 0.9375, 0.5]), list(StratifiedKFold(4).split(X, labels))
    right = refitted_error_rates(X, labels, amounts, folds, weights)
    found = jl.lda_cv(X, labels, amounts, folds=4, weights=weights)
    np.testing.assert_allclose(found.scores, right, rtol=1e-6)
    assert (
        found.ok
        and found.shrinkage == amounts[right.argmin()]
        and found.fit.classes.tolist() == list("abc")
    )


@pytest.mark.medium
def test_lda_cv_with_ties_fold_keys_and_a_bad_member(rng):
    X, labels = classes(rng, 3, 60, 2)
    X[..., 0] += 50 * labels
    X[1, 0, 0] = np.nan
    subjects = np.repeat(["p", "q", "r"], 20)
    found = jax.vmap(lambda X, y: jl.lda_cv(X, y, [0.25, 0.75, 0.5], 3, folds=subjects))(X, labels)
    assert found.ok.tolist() == [True, False, True]
    np.testing.assert_array_equal(found.shrinkage, [0.75, np.nan, 0.75])
