"""Outside transformations, tables of many lengths share a few programs and keep their results."""

import warnings

import jax
import numpy as np
import pytest
from oracles import classes, compilations, error, regression, theta
from plotnine.data import txhousing

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_the_cities_of_texas_share_their_programs():
    cities = [city for _, city in txhousing.dropna().groupby("city")]
    assert len({len(city) for city in cities}) > 20
    with compilations() as found:
        for city in cities:
            X, y = city[["listings", "inventory"]], city["median"]
            fit = jl.ols(X, y)
            assert error(fit.theta, theta(X, y)) < 1e-6
            assert fit.predict(X).shape == (len(X),)
    assert len(found) <= 4


def inference(X, y, labels):
    found = jl.inference(jl.ols(X, y), X, y, cov="cluster", clusters=np.arange(len(X)) // 4)
    return found, found.prediction_interval(X)


def lda(X, _, labels):
    fit = jl.lda(X, labels, 3)
    return fit, fit.transform(X), fit.predict(X), fit.predict_proba(X), fit.score(X, labels)


def pca(X, *_):
    fit = jl.pca(X, 2)
    return fit, fit.inverse_transform(fit.transform(X))


def groups(X, y, labels):
    fits = jl.ols_by_group(X, y, labels, 3)
    return fits, fits.predict(X, groups=labels)


CALLS = {
    "ridge": lambda X, y, _: jl.ridge(X, y, 1.0).score(X, y),
    "wide": lambda X, y, _: jl.ridge(np.tile(X, 30)[: len(X) // 4], y[: len(X) // 4], 1.0).coef,
    "pca": pca,
    "lda": lda,
    "groups": groups,
    "rolling": lambda X, y, _: jl.rolling_ols(X, y, None),
    "moments": lambda X, y, labels: (
        jl.moments(X, y).scatter,
        jl.class_moments(X, labels, 3).means,
    ),
    "ridge_cv": lambda X, y, _: jl.ridge_cv(X, y, [0.1, 10], folds=3),
    "lda_cv": lambda X, _, labels: jl.lda_cv(X, labels, [0.1, 0.5], 3, folds=3),
    "inference": inference,
    "vif": lambda X, *_: (jl.vif(X), jl.curvature(X)),
    "descent": lambda X, y, _: jl.ols_gd(X, y)[0],
}
TIERS = {"pca": []} | dict.fromkeys(
    ["rolling", "ridge_cv", "lda_cv", "inference"], pytest.mark.slow
)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=TIERS.get(name, [pytest.mark.medium])) for name in CALLS],
)
def test_another_length_compiles_nothing_and_gives_the_unpadded_result(name, rng):
    X, labels = classes(rng, 53, 3)
    data = X, X.sum(1) + rng.normal(size=53).astype("f4"), labels
    CALLS[name](*(part[:41] for part in data))
    with compilations() as compiled, warnings.catch_warnings(action="error"):
        found = CALLS[name](*data)
    assert not compiled
    unpadded = jax.jit(lambda: CALLS[name](*data))()
    for ours, right in zip(*map(jax.tree.leaves, (found, unpadded)), strict=True):
        np.testing.assert_allclose(ours, right, rtol=1e-4, atol=1e-5, strict=True)


def test_neither_hard_data_nor_repetition_compiles_again(rng):
    X, y = regression(rng, 30, 5)
    assert jl.ols(X, y).predict(X).shape == (30,)
    X[:, 4] = X[:, 3]
    with compilations() as found:
        fit = jl.ols(X, y)
        for _ in range(200):
            fit.predict(X)
    assert not found and fit.rank == 4
    assert error(fit.coef, np.linalg.pinv(X - X.mean(0, float), 1e-9) @ y) < 1e-6


def test_a_result_stays_on_the_device_of_its_data(rng):
    device = jax.devices("cpu")[1]
    X, y = jax.device_put(regression(rng, 30, 3), device)
    fit = jl.ols(X, y)
    assert fit.coef.devices() == fit.predict(X).devices() == {device}
