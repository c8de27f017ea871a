"""Default descents arrive and then stop, say why if they do not, and compile little again."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from matplotlib.figure import Figure
from oracles import SIZES, axes, compilations, diamonds, discriminants, error, theta
from sklearn import datasets

import jaxlinear as jl
from jaxlinear import plot

pytestmark = pytest.mark.usefixtures("optimised_in_ci")

LABELS = np.arange(128) % 3


def correlated(count):
    """A common factor 30 times the noise, which gives a condition number of 100."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(count, 128, 8)) + 30 * rng.normal(size=(count, 128, 1)) + 100
    X += rng.normal(size=(count, 3, 8))[:, LABELS]
    return X.astype("f4"), (X.sum(2) + rng.normal(size=(count, 128))).astype("f4")


(X,), (y,) = correlated(1)
# How to descend, and the error of that against float64 algebra.
MODELS = {
    "ols": (
        lambda X, y, _, **o: jl.ols_gd(X, y, **o),
        lambda f, X, y, _: error(f.coef, theta(X, y)[1:]),
    ),
    "ridge": (
        lambda X, y, _, **o: jl.ridge_gd(X, y, 1.0, **o),
        lambda f, X, y, _: error(f.coef, theta(X, y, 1)[1:]),
    ),
    "pca": (
        lambda X, *_, **o: jl.pca_gd(X, 3, **o),
        lambda f, X, *_: error(np.abs(f.components), np.abs(axes(X)[1][:3])),
    ),
    "lda": (
        lambda X, _, labels, **o: jl.lda_gd(X, labels, int(labels.max()) + 1, **o),
        lambda f, X, _, labels: error(np.abs(f.directions), np.abs(discriminants(X, labels)[1])),
    ),
}


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        *(pytest.param(name, None, marks=pytest.mark.medium) for name in ("ols", "pca", "lda")),
        pytest.param("ridge", None, marks=pytest.mark.slow),
        pytest.param("ols", optax.lbfgs(), marks=pytest.mark.slow),
    ],
)
def test_a_batch_of_correlated_columns(name, optimizer):
    (descend, miss), data = MODELS[name], correlated(200)
    run = jax.vmap(lambda X, y: descend(X, y, LABELS, optimizer=optimizer))
    fits, traces = jax.device_get(run(*data))
    assert np.mean(fits.status == 0) >= 0.99 and np.percentile(traces.steps, 99) < 1000
    assert traces.steps.min() > 3  # the answer is the descent's own
    for i in np.flatnonzero(fits.status == 0)[:20]:
        assert miss(fits[i], data[0][i], data[1][i], LABELS) < 2e-3


@pytest.mark.slow
def test_lbfgs_brings_most_of_a_batch_to_the_discriminants():
    """Only the default optimizer is preconditioned, so some of these runs need more steps.

    The others go on searching at their optimum, where a value that rounds in two ways would hang.
    """
    (descend, miss), data = MODELS["lda"], correlated(200)
    run = jax.vmap(lambda X, y: descend(X, y, LABELS, optimizer=optax.lbfgs(), steps=2000))
    fits, traces = jax.device_get(run(*data))
    assert np.mean(fits.status == 0) >= 0.9 and traces.steps.max() <= 2000
    for i in np.flatnonzero(fits.status == 0):
        assert miss(fits[i], data[0][i], data[1][i], LABELS) < 2e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_real_data(name):
    stones = diamonds()
    tables = [(stones[SIZES].to_numpy(), stones.price.to_numpy(), stones.cut.factorize()[0])]
    for load in datasets.load_wine, datasets.load_breast_cancer:
        tables.append((*load(return_X_y=True), load().target))
    for X, y, labels in tables:
        data = X.astype("f4"), y.astype("f4"), labels
        fit, trace = MODELS[name][0](*data)
        assert fit.ok and trace.steps < 500 and MODELS[name][1](fit, *data) < 2e-3


@pytest.mark.medium
def test_a_loss_that_reads_changed_variables():
    goal, weights = 1.0, np.ones(2, "f4")

    def loss(x):
        return jnp.sum((weights * x - goal) ** 2)

    assert error(jl.descend(loss, np.zeros(2))[0].params, [1, 1]) < 1e-4
    goal = 5.0
    assert error(jl.descend(loss, np.zeros(2))[0].params, [5, 5]) < 1e-4
    weights[1] = 2
    assert error(jl.descend(loss, np.zeros(2))[0].params, [5, 2.5]) < 1e-4
    with compilations() as compiled:
        jl.descend(lambda x: loss(x), np.zeros(2))
    assert not compiled


def test_a_schedule_that_reads_a_changed_variable_compiles_only_the_steps():
    rate = 0.05
    optimizer = optax.sgd(lambda _: rate)
    assert jl.ols_gd(X, y, optimizer=optimizer, steps=40)[0].status == jl.Status.NOT_CONVERGED
    rate = 5.0
    with compilations() as compiled:
        assert jl.ols_gd(X, y, optimizer=optimizer, steps=40)[0].status == jl.Status.DIVERGED
    assert len(compiled) == 1


@pytest.mark.medium
def test_a_gradient_that_reads_a_changed_variable():
    sign = 1

    def gradient(*args):
        return sign * jl.losses.mse_grad(*args)

    assert jl.ols_gd(X, y, gradient=gradient)[0].ok
    sign = -1
    assert not jl.ols_gd(X, y, gradient=gradient)[0].ok


@pytest.mark.parametrize(
    ("optimizer", "ending"),
    [
        (optax.sgd(0.05), "used all 40 steps and was still gaining; take more steps"),
        (optax.sign_sgd(0.3), "used all 40 steps and had stopped gaining; lower the learning rate"),
    ],
)
def test_the_warning_says_how_far_and_why(optimizer, ending):
    with pytest.warns(jl.FitWarning, match=ending) as caught:
        fit, _ = jl.ols_gd(X, y, optimizer=optimizer, steps=40)
    spread, message = X.std(0), str(caught[0].message)
    percent = float(message.split("about ")[1].split("%")[0])
    assert percent == pytest.approx(
        100 * error(fit.coef * spread, theta(X, y)[1:] * spread), rel=0.06
    )
    assert "tol" not in message
    with pytest.raises(jl.FitError, match=ending):
        fit.check()


def test_a_trace_without_iterates_shows_its_loss():
    run, exact = jl.ols_gd(X, y, optimizer=optax.sgd(0.05), steps=40), jl.ols(X, y)
    excess, comparison = run[1].loss - run[1].loss[-1], jl.compare(exact, *run)
    assert comparison.gaps is None and "loss above its least" in str(comparison)
    np.testing.assert_allclose(comparison.excess_loss, excess)
    (curve,) = plot.convergence(exact, {"sgd": run}, ax=Figure().subplots()).lines
    np.testing.assert_allclose(curve.get_ydata()[:-1], excess[:-1])
