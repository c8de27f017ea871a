"""How each method gets its digits: products in the data's type, and refinement in float64."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import (
    axes,
    central_differences,
    classes,
    conditioned,
    discriminants,
    error,
    exact_theta,
    regression,
    theta,
)

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("optimised_in_ci")

FAST = {
    "ols": lambda X, y, _: jl.ols(X, y, method="fast").coef,
    "ridge": lambda X, y, _: jl.ridge(X, y, 1.0, method="fast").coef,
    "pca": lambda X, *_: jl.pca(X, 2, method="fast").components,
    "whitening": lambda X, *_: jl.whitening(X, 1.0, method="fast").matrix,
    "lda": lambda X, _, labels: jl.lda(X, labels, 3, shrinkage=0.1, method="fast").directions,
    "ridge_cv": lambda X, y, _: jl.ridge_cv(X, y, [1.0, 2.0], folds=2, method="fast").scores,
}


def gpu_program(function, m, d):
    shapes = [((m, d), "f4"), ((m,), "f4"), ((m,), "i4")]
    traced = jax.jit(function).trace(*(jax.ShapeDtypeStruct(*shape) for shape in shapes))
    return traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.medium
@pytest.mark.parametrize("name", FAST)
def test_fast_multiplies_the_rows_in_float32_and_has_no_fallback(name):
    text = gpu_program(FAST[name], 334, 70)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert "stablehlo.case" not in text and all("[HIGHEST, HIGHEST]" in line for line in products)
    assert any(re.search(r"7\dx7\dxf32>$", line) for line in products)
    assert not any(re.search(r"(334|167)x.* -> .*7\dx7\dxf64>$", line) for line in products)


@pytest.mark.medium
@pytest.mark.parametrize(
    ("name", "m"), [("ridge", 334), ("ridge", 20), ("pca", 334), ("pca", 20), ("lda", 334)]
)
def test_the_gradient_of_fast_has_no_fallback(name, m):
    gradient = jax.grad(lambda *data: jnp.sum(FAST[name](*data) ** 3))
    assert "stablehlo.case" not in gpu_program(gradient, m, 70)


fast_ols = jax.jit(partial(jl.ols, method="fast"))


@given(digits=st.floats(0, 6), offset=st.sampled_from([0, 100]), seed=st.integers(0, 99))
def test_fast_is_within_one_percent_or_flagged(digits, offset, seed):
    rng = np.random.default_rng(seed)
    X = (conditioned(rng, 200, 12, 10**digits) + offset).astype("f4")
    y = (X @ rng.normal(size=12) + 0.1 * rng.normal(size=200)).astype("f4")
    fit = fast_ols(X, y)
    assert error(fit.coef, theta(X, y)[1:]) < 1e-2 if fit.ok else digits > 1.5


fast_pca = jax.jit(partial(jl.pca, n_components=32, method="fast"))


@pytest.mark.medium
@given(digits=st.floats(0, 4), seed=st.integers(0, 99))
def test_fast_axes_of_many_wide_rows_are_within_one_percent_or_flagged(digits, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(256, 400)) * np.arange(1, 401) ** -0.5
    X[seed] *= 10**digits
    fit, (variances, right) = fast_pca(X := X.astype("f4")), axes(X)
    if fit.ok:
        assert np.linalg.norm(np.asarray(fit.components) - right[:32], axis=1).max() < 1e-2
        np.testing.assert_allclose(fit.explained_variance, variances[:32], rtol=1e-3)
    assert fit.ok or digits > 1.5


def test_the_warning_of_fast_names_the_default(rng):
    X = conditioned(rng, 200, 12, 1e4).astype("f4")
    with pytest.warns(jl.FitWarning, match='method="auto"'):
        jl.ols(X, X.sum(1), method="fast")


@pytest.mark.medium
@pytest.mark.parametrize("shape", [(40, 12), (8, 12)])
def test_fast_has_first_and_second_derivatives(rng, shape):
    (X, y), way = regression(rng, *shape), rng.normal(size=shape).astype("f4")

    def ours(t):
        return jnp.sum(jl.ridge(X + t * way, y, 1.0, method="fast").theta ** 2)

    def right(t):
        return np.sum(theta(X + t * way.astype(float), y, 1.0) ** 2)

    slope, curvature = jax.jit(lambda t: jax.jvp(jax.grad(ours), (t,), (1.0,)))(0.0)
    assert error(slope, central_differences(right, np.zeros(()))) < 1e-3
    assert error(curvature, (right(1e-4) - 2 * right(0.0) + right(-1e-4)) / 1e-8) < 1e-3


@pytest.mark.medium
@pytest.mark.parametrize("condition", [1e2, 1e4, 1e7])
def test_float64_least_squares_is_as_accurate_as_qr(rng, x64, condition):
    X = conditioned(rng, 60, 5, condition)
    y = X @ rng.normal(size=5)
    fit = jl.ols(X, y)
    assert fit.ok and error(fit.theta, exact_theta(X, y)) < 4 * condition * np.finfo(float).eps


@pytest.mark.medium
@pytest.mark.parametrize("condition", [1e2, 1e4])
def test_float64_variances_keep_ten_digits(rng, x64, condition):
    X = conditioned(rng, 60, 5, condition)
    right = np.linalg.svd(X - X.mean(0), compute_uv=False) ** 2 / 59
    np.testing.assert_allclose(jl.pca(X).explained_variance, right, rtol=1e-10)
    assert error(jl.pca(X).components, axes(X)[1]) < 1e-7


@pytest.mark.medium
@pytest.mark.parametrize("d", [20, 50])
def test_lda_of_many_classes_with_and_without_a_far_one(rng, d):
    X, labels = classes(rng, 800, d, n_classes=40)
    for distance in 0, 1e6:
        X[labels == 0, 0] += distance
        fit, (values, directions) = jl.lda(X, labels), discriminants(X, labels)
        count = len(fit.eigenvalues) if distance == 0 else 1
        assert fit.ok and error(fit.eigenvalues[:count], values[:count]) < 1e-6
        assert error(fit.directions[:count], directions[:count]) < 1e-5
        np.testing.assert_allclose(fit.eigenvalues, values[: len(fit.eigenvalues)], rtol=1e-2)
