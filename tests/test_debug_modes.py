"""Every public function under the settings that JAX users debug with."""

import jax
import numpy as np
import pytest
from oracles import classes

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("quick_compilation")


def regression(X, y, _):
    fit = jl.ridge(X, y, 1.0).check()
    return (
        fit.ok,
        fit.predict(X),
        fit.score(X, y),
        jl.normal_equation(X, y),
        jl.complete_rows(X, y),
        jl.compare(fit, fit),
    )


def inference(X, y, _):
    result = jl.inference(jl.ols(X, y), X, y, cov="HC3")
    return result, result.prediction_interval(X), jl.vif(X), jl.curvature(X)


def projections(X, _, labels):
    pca, lda = jl.pca(X, 2), jl.lda(X, labels, shrinkage=0.1, priors=[1, 2, 3])
    return (
        pca.inverse_transform(pca.transform(X)),
        lda.predict(X),
        lda.predict_proba(X),
        lda.score(X, labels),
    )


def summaries(X, y, labels):
    m, fits = jl.moments(X, y).merge(jl.moments(X, y)), jl.ols_by_group(X, y, labels)
    by_class = jl.LDAFit.from_moments(jl.class_moments(X, labels, 3))
    return (
        m.scatter,
        jl.LinearFit.from_moments(m),
        jl.PCAFit.from_moments(m),
        by_class,
        fits[1],
        fits.predict(X, groups=labels),
    )


def searches(X, y, labels):
    windows = jl.rolling_ols(X, y, 9, alpha=1.0, min_rows=1)
    return jl.ridge_cv(X, y, [1, 2], folds=3), jl.lda_cv(X, labels, [0.1, 0.5]), windows


def descents(X, y, labels):
    return (
        jl.ols_gd(X, y, steps=3, tol=1e-3),
        jl.pca_gd(X, 1, steps=3),
        jl.lda_gd(X, labels, steps=3),
    )


def gradients(X, y, _):
    theta = jl.normal_equation(X, y)
    check = jl.check_gradient(jl.losses.mse, jl.losses.mse_grad, theta, X, y)
    return (
        check.ok,
        jl.losses.mse(theta, X, y),
        jl.losses.ridge_grad(theta, X, y, 2.0),
        jl.losses.mse_hessian(theta, X, y),
    )


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["transfer guard", "debug nans"])
@pytest.mark.parametrize(
    "calls", [regression, inference, projections, summaries, searches, descents, gradients]
)
def test_clean_device_arrays_run(rng, calls, mode):
    X, labels = classes(rng, 30, 3)
    data = jax.device_put((X, (X.sum(1) + rng.normal(size=30)).astype("f4"), labels))
    eager = mode == "debug nans"
    with (
        jax.transfer_guard("allow" if eager else "disallow"),
        jax.debug_nans(eager),
        jax.disable_jit(eager),
    ):
        found = calls(*data)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found))
