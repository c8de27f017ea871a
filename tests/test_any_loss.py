"""`descend`, and every optimizer of optax."""

import inspect
import pickle
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from matplotlib.figure import Figure
from oracles import compilations, error, regression, theta
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LogisticRegression

import jaxlinear as jl
from jaxlinear import plot

pytestmark = pytest.mark.usefixtures("optimised_in_ci")

X, y = regression(np.random.default_rng(0), 60, 3)
LABELS = (y + 3 * np.cos(np.arange(60)) > 12).astype("f4")


def logistic(params, X, y, alpha=0.0):
    scores = X @ params["coef"] + params["intercept"]
    return jnp.mean(jax.nn.softplus(scores) - y * scores) + alpha * jnp.sum(params["coef"] ** 2)


def logistic_grad(params, X, y):
    residuals = jax.nn.sigmoid(X @ params["coef"] + params["intercept"]) - y
    return {"coef": X.T @ residuals / len(X), "intercept": jnp.mean(residuals)}


def start(d):
    return {"coef": np.zeros(d), "intercept": 0}


def fitted(X, y, alpha=0.0):
    strength = 1 / (2 * alpha * len(X)) if alpha else np.inf
    model = LogisticRegression(C=strength, tol=1e-12, solver="newton-cholesky").fit(
        X.astype(float), y
    )
    return np.r_[model.coef_[0], model.intercept_]


def flat(found):
    return np.append(found.params["coef"], found.params["intercept"])


@pytest.mark.parametrize("options", [{}, {"gradient": logistic_grad, "optimizer": optax.lbfgs()}])
def test_logistic_regression_on_a_frame(options):
    with warnings.catch_warnings(action="error"):
        found, trace = jl.descend(logistic, start(3), pd.DataFrame(X), pd.Series(LABELS), **options)
    assert error(flat(pickle.loads(pickle.dumps(found))), fitted(X, LABELS)) < 1e-3
    assert trace.loss[-1] < trace.loss[0] and "coef" in repr(found) and trace.steps < 2000


@pytest.mark.medium
def test_the_defaults_converge_on_real_data():
    cancer, diabetes = load_breast_cancer(), load_diabetes()
    standard = (cancer.data - cancer.data.mean(0)) / cancer.data.std(0)
    for X, y, alpha in (
        (standard, cancer.target, 1e-3),
        (diabetes.data[:, :4], diabetes.target > 140, 0.0),
    ):
        found, _ = jl.descend(logistic, start(X.shape[1]), X, y.astype("f4"), alpha)
        assert found.ok and error(flat(found), fitted(X, y, alpha)) < 2e-3


@pytest.mark.medium
def test_units_offsets_and_warm_starts():
    def bowl(x, goal, unit, offset):
        return unit * jnp.sum(jnp.array([1.0, 30]) * (x - goal) ** 2) + offset

    for size, unit, offset in (
        (1.0, 1.0, -50.0),
        (1e6, 1e-20, 0.0),
        (1e-5, 1e12, 0.0),
        (1.0, 1e-3, 1e4),
    ):
        goal = size * np.array([1, -2], "f4")
        for first in 0 * goal, goal * 1.00001, goal, goal * 1e3:
            found, _ = jl.descend(bowl, first, goal, unit, offset)
            assert found.ok and error(found.params, goal) < 1e-3
    assert jl.descend(bowl, np.ones(2), np.zeros(2), 1.0, 0.0)[0].ok


@pytest.mark.medium
def test_statuses():
    def halved(params, X, y):
        return jax.tree.map(lambda leaf: leaf / 2, logistic_grad(params, X, y))

    with pytest.warns(
        jl.FitWarning, match="WRONG_GRADIENT.*disagrees with the loss.*check_gradient"
    ):
        found, _ = jl.descend(logistic, start(3), X, LABELS, gradient=halved)
    assert found.status == jl.Status.WRONG_GRADIENT
    assert float(jl.check_gradient(logistic, halved, start(3), X, LABELS).factor) == pytest.approx(
        0.5
    )
    with pytest.warns(jl.FitWarning, match="not been shown to be within 1%"):
        jl.descend(logistic, start(3), X, LABELS, steps=3)
    assert jl.descend(lambda x: x**2, 1.0, optimizer=optax.sgd(2.0))[0].status == jl.Status.DIVERGED
    assert not jl.descend(lambda x: -x, 1.0)[0].ok
    outside, _ = jl.descend(lambda x: x - jnp.log(x), 3.0, optimizer=optax.sgd(9.0), steps=9)
    assert outside.status == jl.Status.DIVERGED
    assert not jl.descend(lambda x: jnp.sum(jnp.cosh(x)), np.array([40.0, 3]), steps=40)[0].ok
    batch = jax.vmap(lambda X: jl.descend(logistic, start(3), X, LABELS)[0])(
        np.stack([X, X * np.nan])
    )
    assert batch.status.tolist() == [0, jl.Status.INVALID_INPUT] and np.isnan(flat(batch[1])).all()


def test_a_loss_that_stays_large_does_not_excuse_a_gradient():
    def loss(x):
        return 40 + 4e9 * (x - 1e-7) ** 2

    slow = optax.sgd(1e-11)  # each step takes 8% off the gradient
    assert jl.descend(loss, 0.0, optimizer=slow, steps=30)[0].status == jl.Status.NOT_CONVERGED
    assert jl.descend(loss, 0.0, optimizer=slow, steps=200)[0].ok


def test_a_loss_is_compiled_once_for_each_static_argument():
    def loss(x, name):
        return (x - len(name)) ** 2

    jl.descend(loss, 0.0, "ab")
    with compilations() as compiled:
        assert jl.descend(loss, 0.0, "ab")[0].params == pytest.approx(2, rel=1e-4)
    assert not compiled
    assert jl.descend(loss, 0.0, "abc")[0].params == pytest.approx(3, rel=1e-4)


@pytest.mark.medium
def test_the_trace_plots():
    runs = {"default": jl.descend(logistic, start(3), X, LABELS, keep_iterates=True)}
    right = fitted(X, LABELS)
    for reference in None, {"coef": right[:3], "intercept": right[3]}:
        gaps = plot.convergence(reference, runs, ax=Figure().subplots()).lines[0].get_ydata()
        assert gaps[-1] < 1e-3 < gaps[0]


def exported_optimizers():
    """All that take a learning rate or nothing, and an instance of each wrapper."""
    found = {}
    for module in optax, optax.contrib:
        for name, maker in inspect.getmembers(module, inspect.isfunction):
            wanted = inspect.signature(maker).parameters
            needed = {key for key, value in wanted.items() if value.default is value.empty}
            if "learning_rate" in wanted and needed <= {"learning_rate"}:
                needed |= {"learning_rate"} if name == "adadelta" else set()  # or it goes uphill
                options = dict.fromkeys(needed, 0.05) | ({"key": 0} if "key" in wanted else {})
                found[name] = partial(maker, **options)
    sgd, contrib = optax.sgd(0.1), optax.contrib
    return {name: maker for name, maker in found.items() if not name.startswith("scale_by")} | {
        "lookahead": lambda: optax.lookahead(sgd, 5, 0.5),
        "lookahead in a chain": lambda: optax.chain(optax.clip(9), optax.lookahead(sgd, 5, 0.5)),
        "polyak_sgd": lambda: optax.polyak_sgd(0.1),
        "cocob": contrib.cocob,
        "MultiSteps": lambda: optax.MultiSteps(sgd, 2),
        "apply_if_finite": lambda: optax.apply_if_finite(sgd, 2),
        "inject_hyperparams": lambda: optax.inject_hyperparams(optax.adam)(0.05),
        "backtracking": lambda: optax.chain(
            optax.sgd(1.0), optax.scale_by_backtracking_linesearch(9, store_grad=True)
        ),
        "reduce_on_plateau": lambda: optax.chain(sgd, contrib.reduce_on_plateau()),
        "mechanize": lambda: contrib.mechanize(optax.adam(1.0)),
        "schedule_free": lambda: contrib.schedule_free(sgd, 0.1),
        "sam": lambda: contrib.sam(sgd, optax.sgd(0.01)),
        "opaque sam": lambda: optax.chain(contrib.sam(sgd, optax.sgd(0.01), opaque_mode=True)),
        "split_real_and_imaginary": lambda: contrib.split_real_and_imaginary(sgd),
    }


OPTIMIZERS = exported_optimizers()


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_goes_downhill(name):
    def loss(params):
        return jnp.sum((params - 3) ** 2) / 6

    _, trace = jl.descend(loss, np.ones((3, 2)), optimizer=OPTIMIZERS[name](), steps=500)
    assert np.min(trace.loss) < 4


@pytest.mark.medium
@pytest.mark.parametrize("name", ["lookahead", "sophia"])
def test_the_fits_take_them_too(name):
    optimizer = (
        optax.contrib.sophia(0.05, weight_decay=0) if name == "sophia" else OPTIMIZERS[name]()
    )
    fit, _ = jl.ols_gd(X, y, optimizer=optimizer, gradient="analytic")
    assert error(fit.coef, theta(X, y)[1:]) < 1e-2


@pytest.mark.parametrize("d", [3, pytest.param(520, marks=pytest.mark.slow)])
def test_ok_means_near_the_minimum_in_any_units(d, rng):
    def loss(w, X, y):
        return jnp.mean((X @ w - y) ** 2)

    X = rng.normal(size=(4 * d + 50, d)).astype("f4")
    y, flags = X.sum(1) + rng.normal(size=len(X)).astype("f4"), []
    for unit in 1, 1e4, 1e-4:
        scaled = X * np.r_[unit, np.ones(d - 1)].astype("f4")
        best, spread = np.linalg.lstsq(scaled.astype(float), y)[0], scaled.std(0)
        found, _ = jl.descend(loss, np.zeros(d, "f4"), scaled, y, tol=1e-4)
        flags.append((bool(found.ok), error(found.params * spread, best * spread) < 1e-2))
    assert flags[0] == (True, True) and (True, False) not in flags


@pytest.mark.medium
def test_a_flat_direction_and_a_saddle_are_flagged():
    def softmax(logits):
        return optax.softmax_cross_entropy(logits, jnp.array([0.2, 0.3, 0.5]))

    found, _ = jl.descend(softmax, np.zeros(3))
    assert found.status == jl.Status.RANK_DEFICIENT
    assert error(jax.nn.softmax(found.params), [0.2, 0.3, 0.5]) < 1e-4
    found, _ = jl.descend(lambda x: (x[0] - 1) ** 2 - x[1] ** 2, np.zeros(2))
    assert found.status == jl.Status.RANK_DEFICIENT
