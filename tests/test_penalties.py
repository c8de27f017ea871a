"""A penalty for each target and each feature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from oracles import error, held_out, theta
from sklearn.metrics import r2_score

import jaxlinear as jl

pytestmark = [pytest.mark.medium, pytest.mark.usefixtures("optimised_in_ci")]

ALPHAS = np.array([0.5, 30, 900])
TALL, WIDE = (40, 5), (12, 30)


def problem(shape):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=shape) * np.geomspace(0.1, 10, shape[1]) + 3).astype("f4")
    Y = (X[:, -3:] + rng.normal(size=(shape[0], 3)) * [0.1, 3, 30]).astype("f4")
    return X, Y, np.r_[0, 0, rng.uniform(0.5, 4, shape[1] - 2)].astype("f4")


def thetas(X, Y, alphas, costs):
    return np.array([theta(X, y, a * costs) for y, a in zip(Y.T, alphas, strict=True)]).T


@pytest.mark.parametrize(
    ("shape", "method"), [(TALL, "auto"), (WIDE, "auto"), (TALL, "svd"), (TALL, "precise")]
)
def test_ridge_by_target_with_free_columns(shape, method):
    X, Y, costs = problem(shape)
    fit = jl.ridge(X, Y, ALPHAS, penalty_weights=costs, method=method).check()
    assert error(fit.theta, thetas(X, Y, ALPHAS, costs)) < 1e-6 and fit.rank == shape[1]
    for alphas, weights in (-ALPHAS, costs), (ALPHAS, costs - 1), (ALPHAS, costs * np.nan):
        bad = jl.ridge(X, Y, alphas, penalty_weights=weights, method=method)
        assert bad.status == jl.Status.INVALID_INPUT
    X[:, 1] = X[:, 0]
    twins = jl.ridge(X, Y, ALPHAS, penalty_weights=costs, method=method)
    assert twins.status == jl.Status.RANK_DEFICIENT and twins.rank == shape[1] - 1


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_penalties_that_one_decomposition_cannot_serve(shape):
    X, Y, _ = problem(shape)
    X[:, 1] = X[:, 0]
    fit = jl.ridge(X, Y, [0, 1e-3, 1e12])
    least_norm = np.linalg.pinv(X - X.mean(0, float), 1e-9) @ Y[:, 0]
    assert fit.status == jl.Status.RANK_DEFICIENT and error(fit.coef[:, 0], least_norm) < 1e-5
    for target, alpha in (1, 1e-3), (2, 1e12):
        assert error(fit.coef[:, target], theta(X, Y[:, target], alpha)[1:]) < 1e-5


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_derivatives_in_the_penalties(shape):
    X, Y, costs = problem(shape)
    steps = ALPHAS * [1, -2, 3], np.sin(costs)

    def loss(alphas, costs):
        return jnp.sum(jnp.sin(jl.ridge(X, Y, alphas, penalty_weights=costs).coef))

    ahead, behind = (
        np.sum(np.sin(thetas(X, Y, ALPHAS + h * steps[0], costs + h * steps[1].astype(float))[1:]))
        for h in (1e-5, -1e-5)
    )
    found = jax.jit(jax.grad(loss, (0, 1)))(ALPHAS, costs)
    assert sum(map(np.vdot, found, steps)) == pytest.approx((ahead - behind) / 2e-5, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("folds", [None, 4])
def test_ridge_cv_with_free_columns(shape, folds):
    X, Y, costs = problem(shape)
    ids, step = (
        np.arange(shape[0]) // (shape[0] // (folds or shape[0])),
        np.sin(costs).astype(float),
    )

    def search(costs):
        found = jl.ridge_cv(X, Y, ALPHAS, folds=folds, per_target=True, penalty_weights=costs)
        return found.scores[1, 1], found

    slope, found = jax.jit(jax.grad(search, has_aux=True))(costs)
    right = np.array([held_out(X, Y, alpha, costs, ids) for alpha in ALPHAS])
    np.testing.assert_allclose(found.check().scores, right, 1e-5)
    assert error(found.fit.theta, thetas(X, Y, ALPHAS[right.argmin(0)], costs)) < 1e-6
    ahead, behind = (held_out(X, Y, 30, costs + h * step, ids)[1] for h in (1e-5, -1e-5))
    assert np.vdot(slope, step) == pytest.approx((ahead - behind) / 2e-5, rel=1e-3)


def test_scores_for_each_target():
    X, Y, _ = problem(TALL)
    fit = jl.ridge(X[:20], Y[:20], ALPHAS)
    X, Y = X[20:], Y[20:].astype(float)
    predicted = X @ np.asarray(fit.coef, float) + np.asarray(fit.intercept, float)
    right = r2_score(Y, predicted, multioutput="raw_values")
    np.testing.assert_allclose(fit.score(X, Y, per_target=True), right, 1e-4)
    right = scipy.stats.pearsonr(Y, predicted).statistic
    np.testing.assert_allclose(fit.score(X, Y, metric="correlation", per_target=True), right, 1e-4)
    assert float(fit.score(X, Y, metric="correlation")) == pytest.approx(right.mean(), rel=1e-4)
    assert fit.score(X, 0 * Y + 0.1, metric="correlation") == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["folds", "one target at a time"])
def test_second_derivatives_through_inner_loops(name, x64):
    X, Y, _ = (part.astype(float) for part in problem(TALL))
    alphas, step = np.array([1e-3, 1, 1e12]), np.cos(np.arange(X.size)).reshape(X.shape)
    X[:, 2] *= 1e4  # too far apart for one decomposition

    def ours(h):
        if name == "folds":
            return jl.ridge_cv(X + h * step, Y[:, 1], [30.0], folds=4).scores[0]
        return jnp.sum(jl.ridge(X + h * step, Y, alphas).coef)

    def right(h):
        if name == "folds":
            return held_out(X + h * step, Y, 30, 1, np.arange(40) // 10)[1]
        return np.sum(thetas(X + h * step, Y, alphas, 1)[1:])

    expected = (right(1e-4) - 2 * right(0) + right(-1e-4)) / 1e-8
    assert float(jax.jit(jax.hessian(ours))(0.0)) == pytest.approx(expected, rel=1e-3)
