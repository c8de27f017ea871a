"""A result's public fields are its model, also once they have been edited or trained."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from oracles import classes, error, regression, theta

import jaxlinear as jl
from jaxlinear.sklearn import Ridge

pytestmark = pytest.mark.usefixtures("optimised_in_ci")

X, LABELS = classes(np.random.default_rng(0), 30, 3)
y = regression(np.random.default_rng(1), 30, 3)[1] + X[:, 0]
ROWS = X.astype(float)


def fields(fit, *names):
    return [np.asarray(getattr(fit, name), float) for name in names]


def line(fit):
    coef, intercept = fields(fit, "coef", "intercept")
    return ROWS @ coef + intercept


def scores(fit):
    mean, scale, axes, variances = fields(fit, "mean", "scale", "components", "explained_variance")
    return (ROWS - mean) / scale @ axes.T / variances**0.5


def probabilities(fit):
    directions, means, priors = fields(fit, "directions", "means", "priors")
    distances = np.sum(((ROWS[:, None] - means) @ directions.T) ** 2, 2)
    return scipy.special.softmax(np.log(priors) - distances / 2, 1)


def projection(fit):
    directions, means, priors = fields(fit, "directions", "means", "priors")
    return (ROWS - priors @ means / priors.sum()) @ directions.T


def whitened(fit):
    mean, matrix = fields(fit, "mean", "matrix")
    return (ROWS - mean) @ matrix


MODELS = {
    "ridge": (lambda: jl.ridge(X, y, 1.0), "predict", line, ("coef", "intercept")),
    "pca": (
        lambda: jl.pca(X, 2, standardize=True, whiten=True),
        "transform",
        scores,
        ("mean", "scale", "components", "explained_variance"),
    ),
    "lda": (
        lambda: jl.lda(X, LABELS),
        "predict_proba",
        probabilities,
        ("directions", "means", "priors"),
    ),
    "lda's axes": (lambda: jl.lda(X, LABELS), "transform", projection, ("directions", "means")),
    "whitening": (lambda: jl.whitening(X), "transform", whitened, ("mean",)),
}


@pytest.mark.parametrize("name", MODELS)
@given(seed=st.integers(0, 2**32 - 1))
def test_any_edit_acts_as_the_formula_says(name, seed):
    make, method, formula, names = MODELS[name]
    fit, rng = make(), np.random.default_rng(seed)
    field = names[seed % len(names)]
    old = np.asarray(getattr(fit, field))
    edited = replace(fit, **{field: (old * rng.uniform(0.5, 2, old.shape)).astype("f4")})
    assert error(getattr(edited, method)(X), formula(edited)) < 1e-6


@pytest.mark.medium
@pytest.mark.parametrize("name", ["ridge", "pca", "lda", "whitening"])
def test_so_does_an_optimizers_step_on_every_leaf(name):
    make, method, formula, _ = MODELS[name]
    leaves, structure = jax.tree.flatten(fit := make())
    floats = {i: leaf for i, leaf in enumerate(leaves) if leaf.dtype == np.float32}

    def rebuilt(floats):
        return structure.unflatten([floats.get(i, leaf) for i, leaf in enumerate(leaves)])

    @jax.jit
    def trained(floats):
        slopes = jax.grad(lambda f: jnp.sum(jnp.sin(getattr(rebuilt(f), method)(X))))(floats)
        adam = optax.adamw(0.02)
        return rebuilt(
            optax.apply_updates(floats, adam.update(slopes, adam.init(floats), floats)[0])
        )

    with jax.numpy_dtype_promotion("standard"):  # for optax
        new = trained(floats)
    assert (
        error(getattr(new, method)(X), formula(new))
        < 1e-6
        < 1e-3
        < error(formula(new), formula(fit))
    )


def test_the_gradient_is_that_of_the_formula():
    slopes = jax.grad(lambda fit: fit.predict(X) @ y, allow_int=True)(jl.ridge(X, y, 1.0))
    assert (
        error(slopes.coef, ROWS.T @ y) < 1e-6 and error(slopes.intercept, y.sum(dtype=float)) < 1e-6
    )


@pytest.mark.medium
def test_far_from_zero_predictions_and_their_derivatives_keep_their_digits():
    far = ROWS + 1.7e9
    near = np.c_[np.ones(30), far - 1.7e9]
    hat, step = near @ np.linalg.pinv(near), X[:, 1] ** 2

    def fitted(y):
        return jl.ols(far, y).predict(far)

    found, change = jax.jvp(fitted, (y,), (step,))
    assert error(found, hat @ y) < 1e-5 and error(change, hat @ step) < 1e-4
    assert error(jax.vjp(fitted, y)[1](step)[0], hat @ step) < 1e-4
    without_slopes = replace(jl.ols(far, y), coef=np.zeros(3, "f4"), intercept=np.float32(5))
    assert (np.asarray(without_slopes.predict(far)) == 5).all()


@pytest.mark.medium
def test_fits_that_are_cut_down_and_intervals_follow_their_fields():
    fit = jl.ols(X, np.c_[y, -y])
    second = replace(fit, coef=fit.coef[:, 1:], intercept=fit.intercept[1:])
    assert error(second.predict(X)[:, 0], -np.c_[np.ones(30), ROWS] @ theta(X, y)) < 1e-6
    axes = jl.pca(X, 2, standardize=True, whiten=True)
    first = replace(
        axes, components=axes.components[:1], explained_variance=axes.explained_variance[:1]
    )
    assert error(first.transform(X), scores(first)) < 1e-6
    found = jl.inference(jl.ols(X, y), X, y)
    lower, upper = replace(found, theta=np.arange(4, dtype="f4")).prediction_interval(X)
    assert error((lower + upper) / 2, ROWS @ [1, 2, 3]) < 1e-6


@pytest.mark.medium
def test_swapped_means_swap_the_classes_whatever_n_components_is():
    fit = jl.lda(X, LABELS, n_components=1)
    swapped = replace(fit, means=fit.means[::-1])
    assert error(swapped.predict_proba(X), probabilities(jl.lda(X, LABELS))[:, ::-1]) < 1e-5


def test_an_estimator_predicts_by_its_attributes():
    model = Ridge().fit(X, y)
    model.coef_, model.intercept_ = np.array([1, 0, 2]), 7
    assert error(model.predict(X), ROWS @ [1, 0, 2] + 7) < 1e-6
