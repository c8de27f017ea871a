import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracles import (
    SIZES,
    axes,
    classes,
    compilations,
    diamonds,
    discriminants,
    error,
    regression,
    theta,
)
from sklearn import datasets

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("optimised_in_ci")


@pytest.mark.medium
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimizer": optax.lbfgs(), "steps": 200, "gradient": "analytic"},
        {
            "optimizer": optax.chain(
                optax.clip(1), optax.adam(optax.cosine_decay_schedule(0.1, 2000))
            )
        },
    ],
    ids=["default", "lbfgs", "chain"],
)
def test_raw_diamonds(options):
    X, y = diamonds()[SIZES].to_numpy("f4"), diamonds().price.to_numpy("f4")
    (fit, trace), right = jl.ols_gd(X, y, **options), theta(X, y)
    assert fit.ok and trace.steps < len(trace.loss)
    assert error(fit.theta, right) < 1e-3
    assert float(trace.loss[-1]) == pytest.approx(
        np.mean((y - X @ right[1:] - right[0]) ** 2), rel=1e-4
    )


@pytest.mark.slow
def test_pca_on_digits_and_lda_on_wine():
    X = datasets.load_digits().data
    (fit, trace), (variances, right) = jl.pca_gd(X, 5), axes(X)
    assert fit.ok and error(fit.components, right[:5]) < 1e-3
    assert error(fit.explained_variance, variances[:5]) < 1e-5
    assert float(trace.loss[-1]) == pytest.approx(-variances[:5].sum(), rel=1e-5)
    X, y = datasets.load_wine(return_X_y=True)
    (fit, trace), (values, right) = jl.lda_gd(X, y), discriminants(X, y)
    assert fit.ok and error(fit.directions, right) < 1e-3
    assert float(trace.loss[-1]) == pytest.approx(-values.sum(), rel=1e-5)
    np.testing.assert_allclose(fit.predict_proba(X), jl.lda(X, y).predict_proba(X), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("d", "gradient"), [(3, "autodiff"), (3, "analytic"), (40, "autodiff"), (40, "analytic")]
)
def test_raw_steps_are_the_textbook_ones(x64, rng, d, gradient):
    X, y = regression(rng, 30, d, dtype=float)
    design, weights, by_hand = np.c_[np.ones(30), X], rng.uniform(0, 2, 30), [np.ones(d + 1)]
    for _ in range(20):
        residuals = design @ by_hand[-1] - y
        by_hand.append(
            by_hand[-1]
            - 1e-4 * 2 * (design.T @ (weights * residuals) + 3 * np.r_[0, by_hand[-1][1:]])
        )
    fit, trace = jl.ridge_gd(
        X,
        y,
        3.0,
        weights=weights,
        standardize=False,
        optimizer=optax.sgd(1e-4),
        steps=20,
        init=by_hand[0],
        gradient=gradient,
        keep_iterates=True,
    )
    np.testing.assert_allclose(trace.iterates, by_hand[1:], rtol=1e-9)
    last = by_hand[-1]
    assert float(trace.loss[-1]) == pytest.approx(
        weights @ (design @ last - y) ** 2 + 3 * last[1:] @ last[1:]
    )
    assert fit.status == jl.Status.NOT_CONVERGED


@pytest.mark.slow
def test_subspace_gradients_by_hand_follow_autodiff_without_moments(rng):
    X, y = classes(rng, 30, 50)

    def losses(gradient):
        options = {"optimizer": optax.sgd(0.05, 0.9), "steps": 300, "gradient": gradient}
        return jl.pca_gd(X, 2, **options)[1].loss, jl.lda_gd(X, y, shrinkage=0.5, **options)[1].loss

    by_hand, by_autodiff = losses("analytic"), losses("autodiff")
    np.testing.assert_allclose(by_hand, by_autodiff, rtol=1e-4)
    assert float(by_hand[1][-1]) == pytest.approx(-discriminants(X, y, 0.5)[0].sum(), rel=1e-3)


@pytest.mark.medium
def test_a_mapped_learning_rate_stalls_converges_and_diverges_as_predicted(rng):
    X, y = regression(rng, 50, 3)
    X[:, 1] += X[:, 0]
    limits = jl.curvature(X)
    values = 2 * np.linalg.eigvalsh(np.corrcoef(X.T))
    np.testing.assert_allclose([limits.smallest, limits.largest], values[[0, -1]], rtol=1e-5)
    rates = limits.max_step_size * np.array([1e-3, 0.5, 1.05, 50], "f4")
    fits, traces = jax.vmap(lambda rate: jl.ols_gd(X, y, optimizer=optax.sgd(rate), steps=300))(
        rates
    )
    assert fits.status.tolist() == [
        jl.Status.NOT_CONVERGED,
        0,
        jl.Status.DIVERGED,
        jl.Status.DIVERGED,
    ]
    assert np.isfinite(traces.loss).all()
    shrink = traces[1].gradient_norm[15] / traces[1].gradient_norm[14]
    assert float(shrink) == pytest.approx(float(limits.rate(rates[1])), rel=1e-2)


def test_curvature_of_the_raw_columns():
    X = diamonds()[SIZES].to_numpy("f4")
    singular = np.linalg.svd(np.c_[np.ones(len(X)), X], compute_uv=False)
    limits = jl.curvature(X, standardize=False)
    assert float(limits.condition) == pytest.approx((singular[0] / singular[-1]) ** 2, rel=1e-3)
    assert float(limits.max_step_size) == pytest.approx(len(X) / singular[0] ** 2, rel=1e-4)


@pytest.mark.medium
def test_tol_a_warm_start_bad_input_and_no_second_compilation(rng):
    X, y = regression(rng, 50, 3)

    def run(X=X, tol=1e-5, init=(0, 0, 0, 0), rate=0.1):
        return jl.ols_gd(X, y, optimizer=optax.adam(rate), tol=tol, init=init)

    fit, trace = run()
    with compilations() as compiled:
        rough, warm = run(tol=1e-2), run(init=np.asarray(theta(X, y)))
        twice, holed = run(X[:, [0, 0, 1]]), run(np.where(X > 3, np.nan, X))
    assert not compiled
    assert fit.ok and rough[0].ok and warm[1].steps == 0 < rough[1].steps < trace.steps
    assert twice[0].status == jl.Status.RANK_DEFICIENT
    right = theta(X[:, :2], y)
    assert error(twice[0].predict(X[:, [0, 0, 1]]), X[:, :2] @ right[1:] + right[0]) < 1e-4
    assert holed[0].status == jl.Status.INVALID_INPUT and np.isnan(holed[1].loss).all()
    assert run(rate=0.01)[1].loss[0] > trace.loss[0]


@pytest.mark.slow
def test_minibatches_with_a_progress_bar(rng, capsys):
    X, y = regression(rng, 2000, 4)
    fit, trace = jl.ols_gd(
        X, y, batch_size=100, key=jax.random.key(1), progress=True, keep_iterates=True
    )
    jax.effects_barrier()
    assert "2000/2000" in capsys.readouterr().err
    assert error(fit.theta, theta(X, y)) < 1e-3
    gaps = np.linalg.norm(trace.iterates - theta(X, y)[None].astype("f4"), axis=1) / np.linalg.norm(
        theta(X, y)
    )
    np.testing.assert_allclose(jl.compare(jl.ols(X, y), fit, trace).gaps, gaps, atol=1e-5)


@pytest.mark.parametrize("model", ["ols", "pca", "lda"])
@pytest.mark.slow
def test_a_converged_run_has_the_closed_forms_derivative(x64, rng, model):
    X, y = classes(rng, 30, 4, dtype=float)
    fit, reference = {
        "ols": (lambda X: jl.ols_gd(X, y, steps=300)[0].theta, lambda X: theta(X, y)),
        "pca": (lambda X: jl.pca_gd(X, 2, steps=300)[0].components, lambda X: axes(X)[1][:2]),
        "lda": (
            lambda X: jl.lda_gd(X, y, steps=300)[0].directions,
            lambda X: discriminants(X, y)[1],
        ),
    }[model]
    direction = rng.normal(size=X.shape)
    right = (reference(X + 1e-6 * direction).sum() - reference(X - 1e-6 * direction).sum()) / 2e-6
    assert np.vdot(jax.grad(lambda X: jnp.sum(fit(X)))(X), direction) == pytest.approx(
        right, rel=1e-5
    )


@pytest.mark.slow
def test_twenty_thousand_features_need_little_memory(rng):
    X, y = regression(rng, 300, 20_000)
    compiled = jax.jit(lambda X, y: jl.ridge_gd(X, y, 100.0)[0]).lower(X, y).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < X.nbytes / 2
    fit, centred = compiled(X, y), X - X.mean(0, float)
    right = centred.T @ np.linalg.solve(
        centred @ centred.T + 100 * np.eye(300), y - y.mean(dtype=float)
    )
    assert fit.ok and error(fit.coef, right) < 1e-3


@pytest.mark.slow
def test_default_lda_settles_on_the_diamonds():
    X, labels = diamonds()[SIZES].to_numpy("f4"), diamonds().cut.to_numpy()
    (fit, trace), (values, right) = jl.lda_gd(X, labels), discriminants(X, labels)
    assert fit.ok
    np.testing.assert_allclose(-trace.loss[200:], values.sum(), rtol=1e-4)
    np.testing.assert_allclose(fit.eigenvalues, values, rtol=1e-4)
    assert max(map(error, np.asarray(fit.directions), right)) < 5e-3


@pytest.mark.slow
@pytest.mark.parametrize("d", [8, 50])
def test_wide_descent_is_the_fit_of_least_norm(rng, d):
    X, y = regression(rng, 5, d)
    X *= np.geomspace(1, 30, d, dtype="f4")
    fit, _ = jl.ols_gd(X, y)
    assert fit.status == jl.Status.RANK_DEFICIENT
    assert error(fit.coef, np.linalg.pinv(X - X.mean(0, float), 1e-9) @ y) < 1e-4


@pytest.mark.medium
def test_without_a_covariance_a_flat_direction_is_still_noticed(rng):
    X = rng.normal(size=(600, 257)).astype("f4")
    for gap in (1, 1e-3):
        X[:, 1] = X[:, 0] + gap * X[:, 1]
        y = 3 * X[:, 0] - X[:, 1] + 2 * X[:, 2]
        with jax.debug_nans(True):
            fit, _ = jl.ols_gd(X, y)
        assert fit.ok == (error(fit.coef, theta(X, y)[1:]) < 1e-2) == (gap == 1)


def test_a_gradient_of_ones_own_is_followed_right_or_wrong(rng):
    X, y = regression(rng, 50, 3)
    plain = {"optimizer": optax.sgd(0.2), "steps": 100}

    def right(theta, X, y):
        return 2 * X.T @ (X @ theta - y) / len(X)

    assert error(jl.ols_gd(X, y, gradient=right, **plain)[0].theta, theta(X, y)) < 1e-5
    without_the_mean = jl.ols_gd(X, y, gradient=lambda *args: 50 * right(*args), **plain)
    assert without_the_mean[0].status == jl.Status.DIVERGED and "final loss" in repr(
        without_the_mean[1]
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ridge", "pca", "lda"])
def test_the_functions_in_losses_serve_as_gradients(rng, model):
    X, y = classes(rng, 40, 4)
    if model == "ridge":
        found, right = (
            jl.ridge_gd(X, y, 9.0, gradient=jl.losses.ridge_grad)[0].theta,
            theta(X, y, 9),
        )
    elif model == "pca":
        found, right = (
            jl.pca_gd(X, 1, gradient=jl.losses.projected_variance_grad)[0].components,
            axes(X)[1][:1],
        )
    else:
        found, right = (
            jl.lda_gd(X, y, gradient=jl.losses.fisher_grad)[0].directions,
            discriminants(X, y)[1],
        )
    assert error(found, right) < 1e-3


def test_curvature_of_a_round_bowl_prints_no_fraction_of_a_step():
    assert "a digit or more at every step" in str(jl.curvature([[0.0], [1.0], [3.0]]))
