"""Forward, reverse and second derivatives against central differences."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import classes, error, regression

import jaxlinear as jl


def scalar(*arrays):
    return sum(jnp.sum(jnp.sin(array + 0.3)) for array in arrays)


def check(loss, *cases, second=True):
    """Each case is a point, and a function from a random direction to the one to test."""

    def along(point, direction):
        value, slope = jax.jvp(lambda point: loss(*point), (point,), (direction,))
        return slope, value

    @jax.jit
    def probe(point, direction):
        if not second:
            value, gradient = jax.value_and_grad(lambda point: loss(*point))(point)
            return value, sum(map(jnp.vdot, gradient, direction)), 0.0
        (slope, value), bend = jax.value_and_grad(along, has_aux=True)(point, direction)
        return value, slope, sum(map(jnp.vdot, bend, direction))

    rng, step = np.random.default_rng(5), 1e-5
    for point, restrict in cases:
        point = tuple(np.asarray(part, float) for part in point)
        direction = tuple(restrict(*(rng.normal(size=part.shape) for part in point)))
        ahead, behind = (
            probe(tuple(p + h * v for p, v in zip(point, direction, strict=True)), direction)
            for h in (step, -step)
        )
        _, slope, bend = probe(point, direction)
        np.testing.assert_allclose(
            slope, (ahead[0] - behind[0]) / (2 * step), rtol=2e-5, equal_nan=False
        )
        if second:
            np.testing.assert_allclose(
                bend, (ahead[1] - behind[1]) / (2 * step), rtol=2e-5, equal_nan=False
            )


def anywhere(*direction):
    return direction


def masked(X, weights):
    X, weights = X.copy(), weights.copy()
    X[:3], weights[:3] = np.nan, 0
    return (X, weights), lambda dX, dw, *rest: (dX, dw * (weights > 0), *rest)


@pytest.mark.medium
@pytest.mark.parametrize(
    ("shape", "intercept"), [((20, 4), True), ((20, 4), False), ((8, 12), True)]
)
def test_ridge(x64, rng, shape, intercept):
    X, y, weights = (
        rng.normal(size=shape),
        rng.normal(size=(shape[0], 2)),
        rng.uniform(1, 2, shape[0]),
    )

    def loss(X, weights, y, alpha):
        return scalar(jl.ridge(X, y, alpha, weights=weights, intercept=intercept).theta)

    holed, keep_mask = masked(X, weights)
    dead = X * (np.arange(shape[1]) > 0)
    check(
        loss,
        ((X, weights, y, 0.7), anywhere),
        ((*holed, y, 0.7), keep_mask),
        ((dead, weights, y, 0.7), anywhere),
        ((X, weights, y, 0.0), lambda *v: (*v[:3], 0.0)),
        ((dead, weights, y, 0.0), lambda dX, *v: (dX * (dead != 0), *v[:2], 0.0)),
    )


@pytest.mark.medium
def test_a_dependency_that_turns(x64, rng):
    X, y = regression(rng, 20, 3)
    check(
        lambda X, mix: scalar(jl.ols(X @ mix, y.astype(float), method="precise").theta),
        ((X, rng.normal(size=(3, 5))), anywhere),
    )


@pytest.mark.medium
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((20, 5), {"whiten": True}),
        ((20, 5), {"standardize": True}),
        ((9, 14), {}),
        ((60, 30), {"method": "randomized", "key": np.zeros(2, "u4")}),
    ],
)
def test_pca(x64, rng, shape, options):
    X, weights = rng.normal(size=shape) * 0.8 ** np.arange(shape[1]), rng.uniform(1, 2, shape[0])
    new = rng.normal(size=(3, shape[1]))

    def loss(X, weights):
        fit = jl.pca(X, 2, weights=weights, **options)
        return scalar(fit.transform(new), fit.explained_variance, fit.explained_variance_ratio)

    alive = np.arange(shape[1]) < 3
    tied = np.linalg.qr(X - X.mean(0))[0] * np.maximum(4 - np.arange(min(shape)), 2)
    cases = [((X, weights), anywhere), masked(X, weights)]
    if "standardize" in options:
        cases.append(((X * alive, weights), lambda dX, dw: (dX * alive, dw)))
    else:
        cases.append(((X * alive, weights), anywhere))
    if "whiten" in options:
        cases += [((tied, np.ones(20)), anywhere), ((X[:, [0, 1, 2, 2, 2]], weights), anywhere)]
    check(loss, *cases)


@pytest.mark.parametrize(("shape", "auto"), [((30, 4), False), ((12, 15), False), ((30, 4), True)])
@pytest.mark.medium
def test_lda(x64, rng, shape, auto):
    X, y = classes(rng, *shape, dtype=float)
    X += rng.normal(size=(shape[0], 1))
    weights, new = rng.uniform(1, 2, shape[0]), 0.3 * rng.normal(size=(3, shape[1]))

    def loss(X, weights, shrinkage):
        fit = jl.lda(
            X, y + 1, 4, n_components=2, weights=weights, shrinkage="auto" if auto else shrinkage
        )
        return scalar(fit.transform(new), fit.eigenvalues, fit.predict_proba(new))

    holed, keep_mask = masked(X, weights)
    cases = [((X, weights, 0.4), anywhere), ((*holed, 0.4), keep_mask)]
    if shape[0] > shape[1]:
        alive = np.arange(4) > 0
        cases.append(((X * alive, weights, 0.0), lambda dX, dw, _: (dX * alive, dw, 0.0)))
    check(loss, *cases, second=not auto)


@pytest.mark.medium
def test_groups_and_merged_moments(x64, rng):
    X, y = regression(rng, 60, 3)
    groups = rng.integers(0, 3, 60)

    def loss(X, y):
        merged = jl.moments(X[:25], y[:25]).merge(jl.moments(X[25:], y[25:]))
        return scalar(
            jl.ols_by_group(X, y, groups, 4).coef[:3], jl.LinearFit.from_moments(merged).theta
        )

    check(loss, ((X, y), anywhere), second=False)


@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.medium
def test_cross_validation_scores(x64, rng, folds):
    def loss(X, y, alphas):
        result = jl.ridge_cv(X, y, alphas, folds=folds)
        return scalar(result.scores, result.fit.theta)

    check(loss, ((*regression(rng, 15, 3), [0.5, 4]), anywhere), second=False)


@pytest.mark.medium
@pytest.mark.parametrize("model", ["ridge", "pca", "lda"])
def test_a_bad_member_leaves_a_shared_gradient_untouched(rng, model):
    X, y = classes(rng, 6, 30, 4)
    shift = np.linspace(1, 2, 4, dtype="f4")

    def member(shift, X, y):
        X = X + shift[None] * y[:, None].astype(X.dtype)
        if model == "ridge":
            fit = jl.ridge(X, y, shift[0])
            value = fit.predict(X)
        else:
            fit = jl.pca(X, 2) if model == "pca" else jl.lda(X, y, 3, shrinkage=shift[0] / 4)
            value = fit.transform(X)
        return jnp.where(fit.ok, jnp.sum(value**2 * jnp.cos(value)), 0)

    gradient = jax.jit(
        jax.grad(lambda shift, X, keep: jax.vmap(functools.partial(member, shift))(X, y) @ keep)
    )
    right = gradient(shift, X, np.array([1, 1, 0, 1, 0, 1], "f4"))
    X[2, 0, 0], X[4, 3, 1] = np.nan, np.inf
    np.testing.assert_allclose(
        gradient(shift, X, np.ones(6, "f4")), right, rtol=1e-5, equal_nan=False
    )


@pytest.mark.medium
def test_float32_gradients_in_extreme_units(rng):
    X, y = classes(rng, 30, 4)

    @jax.jit
    @jax.grad
    def gradient(X, unit):
        X = X * unit
        fits = jl.ols(X, y).coef * unit, jl.pca(X, 2).components, jl.lda(X, y).directions * unit
        return scalar(*fits)

    for unit in (1e-15, 1e15):
        np.testing.assert_allclose(gradient(X, unit), gradient(X, 1.0), atol=1e-4, equal_nan=False)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(70, 2), (6, 9)])
def test_windows_and_wide_cross_validation(x64, rng, shape):
    def loss(X, y, weights):
        if shape[0] < shape[1]:
            return scalar(*(jl.ridge_cv(X, y, [0.5, 4], folds=folds).scores for folds in (None, 2)))
        return scalar(jl.rolling_ols(X, y, 41, weights=weights).theta[5:])

    check(loss, ((*regression(rng, *shape), rng.uniform(1, 2, shape[0])), anywhere), second=False)


def test_a_float32_gradient_on_correlated_columns_against_the_pseudo_inverse(rng):
    X, y = regression(rng, 50, 3)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    value, slopes = jax.value_and_grad(lambda y: jl.ols(X, y).coef[1])(y)
    assert value == jl.ols(X, y).coef[1]
    assert error(slopes, np.linalg.pinv(X - X.mean(0, float))[1]) < 1e-6


@pytest.mark.medium
def test_the_gradient_of_an_x_that_targets_share(x64, rng):
    X, Y = rng.normal(size=(20, 3)), rng.normal(size=(2, 5, 20))
    fits = jax.vmap(jax.vmap(jl.ols, (None, 0)), (None, 0))
    check(lambda X, Y: scalar(fits(X, Y).theta), ((X, Y), anywhere), second=False)


@pytest.mark.medium
@pytest.mark.parametrize("shape", [(5, 8), (9, 3)])
def test_whitening_with_a_repeated_row_or_a_weight_of_zero(x64, rng, shape):
    X, step = rng.normal(size=(2, *shape))
    probe, growth = rng.normal(size=(shape[1],) * 2), rng.uniform(0.5, 1, shape[0])

    def ours(t, X, weights):
        fit = jl.whitening(X + t * step, 0.3, weights=weights + t * growth)
        return fit.log_det + jnp.sum(fit.matrix * probe) + fit.inverse_transform(probe[0])[0]

    def reference(t, X, weights):
        X, shares = X + t * step, (weights + t * growth) / np.sum(weights + t * growth)
        centred = X - shares @ X
        values, vectors = np.linalg.eigh(centred.T * shares @ centred / (1 - shares @ shares))
        root = vectors * np.sqrt(values + 0.3) @ vectors.T
        restored = probe[0] @ root + shares @ X
        return np.log(values + 0.3).sum() + np.sum(np.linalg.inv(root) * probe) + restored[0]

    bend = jax.jit(jax.jacfwd(jax.grad(ours)))
    for rows in X, X[[0, 0, *range(2, len(X))]]:
        for weights in np.ones(len(X)), 1.0 * (np.arange(len(X)) != 1):
            behind, here, ahead = (reference(t, rows, weights) for t in (-1e-4, 0, 1e-4))
            right = (ahead - 2 * here + behind) / 1e-8
            assert float(bend(0.0, rows, weights)) == pytest.approx(right, rel=1e-4)
