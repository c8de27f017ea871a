import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from oracles import SIZES, central_differences, classes, diamonds, regression, scatters

import jaxlinear as jl
from jaxlinear import losses

pytestmark = pytest.mark.usefixtures("optimised_in_ci")


def test_each_loss_and_derivative_against_numpy(x64, rng):
    X, labels = classes(rng, 30, 4, dtype=float)
    y, w, W = X @ np.ones(4), rng.normal(size=4), rng.normal(size=(4, 2))
    B, S = scatters(X, labels)
    cases = [
        ("mse", w, (X, y), lambda w: np.mean((y - X @ w) ** 2)),
        ("mse", W, (X, X[:, :2]), lambda W: np.sum((X[:, :2] - X @ W) ** 2) / 30),
        ("ridge", w, (X, y, 2.0), lambda w: np.sum((y - X @ w) ** 2) + 2 * w @ w),
        ("projected_variance", w, (S,), lambda w: w @ S @ w / (w @ w)),
        ("fisher", w, (B, S), lambda w: w @ B @ w / (w @ S @ w)),
        ("fisher", W, (B, S), lambda W: np.trace(np.linalg.solve(W.T @ S @ W, W.T @ B @ W))),
        ("pca_lagrangian", w, (0.5, S), lambda w: w @ S @ w - 0.5 * (w @ w - 1)),
        ("lda_lagrangian", w, (0.5, B, S), lambda w: w @ B @ w - 0.5 * (w @ S @ w - 1)),
    ]
    for name, point, args, right in cases:
        assert float(getattr(losses, name)(point, *args)) == pytest.approx(right(point))
        found = getattr(losses, f"{name}_grad")(point, *args)
        np.testing.assert_allclose(found, central_differences(right, point), rtol=1e-5)
    np.testing.assert_allclose(losses.mse_hessian(w, X, y), X.T @ X / 15)


@pytest.mark.slow
@given(st.integers(0, 2**32 - 1), st.floats(-5, 5), st.booleans())
def test_a_right_gradient_passes_even_at_the_optimum(seed, units, optimum):
    rng = np.random.default_rng(seed)
    X, y = regression(rng, 500, 3)
    X *= 10 ** np.array([units, 0, -units], "f4")
    best = np.linalg.lstsq(X / X.std(0), y.astype(float))[0] / X.std(0)
    point = best if optimum else best * rng.normal(size=3)
    assert jl.check_gradient(losses.mse, losses.mse_grad, point, X, y).ok


@pytest.mark.medium
def test_a_numpy_gradient_passes_at_the_optimum_on_whole_numbers():
    X = np.c_[np.ones(len(diamonds())), diamonds()[SIZES]].round().astype("f4")
    y = diamonds().price.to_numpy("f4")

    def by_numpy(theta, X, y):
        theta, X, y = map(np.asarray, (theta, X, y))
        return 2 * X.T @ (X @ theta - y) / len(X)

    assert jl.check_gradient(losses.mse, by_numpy, np.linalg.lstsq(X.astype(float), y)[0], X, y).ok


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda g: jax.tree.map(jnp.negative, g), "sign is flipped"),
        (lambda g: jax.tree.map(lambda leaf: leaf / 2, g), "constant factor: 0.5"),
        (lambda g: {**g, "w": g["w"].at[1, 0].mul(1.01)}, "params['w'][1, 0]"),
        (lambda g: {**g, "b": g["b"] * jnp.nan}, "NaN"),
    ],
)
def test_a_wrong_gradient_is_explained(rng, spoil, message):
    def loss(params):
        return jnp.sum(jnp.sin(params["w"])) * params["b"]

    check = jl.check_gradient(
        loss, lambda p: spoil(jax.grad(loss)(p)), {"w": rng.normal(size=(2, 2)), "b": 1.5}
    )
    assert not check.ok and not check and message in str(check)


def test_compare_gives_the_relative_error_as_a_table(rng):
    fit = jl.ols(*regression(rng, 9, 2))
    comparison = jl.compare(
        fit, dataclasses.replace(fit, coef=fit.coef * 1.25, intercept=fit.intercept * 1.25)
    )
    assert float(comparison.error) == pytest.approx(0.25) and "theta[2]" in str(comparison)


@given(st.integers(0, 2**32 - 1), st.floats(-4, 1))
def test_compare_gives_the_principal_angles(seed, size):
    rng = np.random.default_rng(seed)
    fit = jl.pca(rng.normal(size=(50, 5)), 2)
    moved = (np.asarray(fit.components) + 10**size * rng.normal(size=(2, 5))).astype("f4")
    right = scipy.linalg.subspace_angles(np.asarray(fit.components, float).T, moved.T.astype(float))
    np.testing.assert_allclose(
        jl.compare(fit, dataclasses.replace(fit, components=moved)).angles,
        right,
        rtol=1e-3,
        atol=1e-6,
    )


def forgetful(theta, X, y):
    return -2 * X.T @ y / len(X)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("point", "gradient", "message"),
    [
        ("small", forgetful, "another point"),
        ("zero", forgetful, "another point"),
        ("optimum", lambda *args: -losses.mse_grad(*args), "WRONG"),
        ("optimum", lambda theta, *_: 0 * theta, "WRONG"),
        ("small", lambda theta, X, y: 2 * X.T @ (X @ theta - y), "the number of rows"),
    ],
)
def test_a_point_that_cannot_tell_hides_no_wrong_gradient(point, gradient, message):
    X, y = (
        np.c_[np.ones(len(diamonds())), diamonds().carat].astype("f4"),
        diamonds().price.to_numpy("f4"),
    )
    point = {
        "small": np.full(2, 0.1),
        "zero": np.zeros(2),
        "optimum": np.linalg.lstsq(X.astype(float), y)[0],
    }[point]
    assert jl.check_gradient(losses.mse, losses.mse_grad, point, X, y).ok
    assert message in str(jl.check_gradient(losses.mse, gradient, point, X, y))
    assert not jax.jit(lambda *args: jl.check_gradient(losses.mse, gradient, *args))(point, X, y).ok


@pytest.mark.medium
def test_other_points_stay_near_enough_for_a_clipped_loss(rng):
    X, y = rng.normal(size=(80, 3)).astype("f4"), rng.integers(0, 2, 80).astype("f4")

    def loss(theta):
        p = jnp.clip(jax.nn.sigmoid(X @ theta), 1e-6, 1 - 1e-6)
        return -jnp.mean(y * jnp.log(p) + (1 - y) * jnp.log1p(-p))

    assert jl.check_gradient(
        loss, lambda theta: X.T @ (jax.nn.sigmoid(X @ theta) - y) / 80, np.zeros(3)
    ).ok


def test_a_transposed_gradient_is_named(rng):
    def check(*shape):
        return jl.check_gradient(lambda W: jnp.sum(W**2), lambda W: 2 * W.T, rng.normal(size=shape))

    assert "transposed" in str(check(3, 3))
    with pytest.raises(ValueError, match="transposed"):
        check(2, 3)


def test_compare_takes_a_bare_theta_and_a_batch(rng):
    fit = jl.ols(*regression(rng, 9, 2))
    sweep = jax.vmap(
        lambda c: dataclasses.replace(fit, coef=c * fit.coef, intercept=c * fit.intercept)
    )(np.array([1.5, 0.9], "f4"))
    for reference in fit, np.asarray(fit.theta):
        np.testing.assert_allclose(jl.compare(reference, sweep).error, [0.5, 0.1], rtol=1e-5)
    assert float(jl.compare([3.0, 4.0], [3.0, 5.0]).error) == pytest.approx(0.2)
    with pytest.raises(ValueError, match="shape"):
        jl.compare(fit.coef, fit)
