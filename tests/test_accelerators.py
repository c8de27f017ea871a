"""What a GPU or TPU would be given. None is needed: programs are lowered for it, not compiled."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import axes, classes, discriminants, error, theta

import jaxlinear as jl


def summaries(X, y, labels):
    m = jl.moments(X, y).merge(jl.moments(X, y))
    return (
        jl.LinearFit.from_moments(m),
        jl.PCAFit.from_moments(m, 2),
        jl.LDAFit.from_moments(jl.class_moments(X, labels, 3)),
    )


def losses(X, y, _):
    S, w, of = jl.losses.mse_hessian(X[0], X, y), X[0], jl.losses
    return (
        of.ridge(w, X, y, 1),
        of.ridge_grad(w, X, y, 1),
        of.projected_variance_grad(w, S),
        of.pca_lagrangian(w, 1, S),
        of.pca_lagrangian_grad(w, 1, S),
        jl.check_gradient(of.mse, of.mse_grad, w, X, y).error,
    )


def inference(X, y, _):
    result = jl.inference(jl.ols(X, y), X, y, cov="HC3")
    return result.stderr, result.prediction_interval(X)[0] * 0, jl.vif(X)


def pca(X, *_):
    fit = jl.pca(X, 2, whiten=True)
    return (
        fit.inverse_transform(fit.transform(X)),
        jl.compare(fit, fit).error,
        jl.pca(X, 2, method="randomized", key=jax.random.key(0)),
    )


CALLS = {
    "ols": lambda X, y, _: (
        jl.ols(X, y).score(X, y),
        jl.normal_equation(X[:5], y[:5]),
        jl.curvature(X),
    ),
    "ridge": lambda X, y, _: jl.ridge(X, y, 1.0, method="precise"),
    "pca": pca,
    "lda": lambda X, _, labels: (
        jl.lda(X, labels, 3).predict_proba(X),
        jl.lda(X[:6], labels[:6], 3, shrinkage="auto").transform(X),
    ),
    "descent": lambda X, y, labels: (
        jl.ridge_gd(X, y, 1.0),
        jl.pca_gd(X, 2),
        jl.lda_gd(X, labels, 3),
    ),
    "summaries": summaries,
    "groups": lambda X, y, labels: jl.ols_by_group(X, y, labels, 3),
    "ridge_cv": lambda X, y, _: (
        jl.ridge_cv(X, y, [1.0, 2.0]),
        jl.ridge_cv(X, y, [1.0, 2.0], folds=2).scores,
    ),
    "inference": inference,
    "losses": losses,
    "windows": lambda X, y, _: (jl.rolling_ols(X, y, 37), jl.moments(X, window=None).scatter),
    "lda_cv": lambda X, _, labels: jl.lda_cv(X, labels, [0.1, 0.5], 3),
    "dependent rows": lambda X, y, labels: (
        jl.inference(jl.ols(X, y), X, y, cov="cluster", clusters=labels).stderr,
        jl.inference(
            jl.ols_by_group(X, y, labels, 3), X, y, cov="HAC", lags=2, groups=labels
        ).stderr,
    ),
}


def lowered(function, platforms, *shape):
    X, y, labels = (
        jax.ShapeDtypeStruct(s, t)
        for s, t in [(shape, "f4"), (shape[:-1], "f4"), (shape[:-1], "i4")]
    )
    traced = jax.jit(function).trace(X, y, labels)
    return [traced.lower(lowering_platforms=(platform,)).as_text() for platform in platforms]


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_no_product_runs_at_default_precision(name):
    def total(*data):
        return sum(
            jnp.sum(leaf)
            for leaf in jax.tree.leaves(CALLS[name](*data))
            if leaf.dtype == np.float32
        )

    on_gpu, on_tpu = lowered(jax.value_and_grad(total, (0, 1)), ["cuda", "tpu"], 40, 8)
    assert "f64" not in on_tpu and ("f64" in on_gpu or name == "losses")
    for text in on_gpu, on_tpu:
        products = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
        assert products and all("[HIGHEST, HIGHEST]" in product for product in products)
        assert not re.search(r"lapack|callback", text)


@pytest.mark.parametrize(
    ("name", "fit"),
    [
        ("potrf|cholesky", lambda X, y, _: jl.ols(X, y)),
        ("syevd", lambda X, *_: jl.pca(X, 2)),
        ("potrf|cholesky", lambda X, _, y: jl.lda(X, y, 3)),
    ],
)
def test_a_gpu_factors_large_tiles_in_one_call(name, fit):
    (text,) = lowered(jax.vmap(fit), ["cuda"], 2**20, 64, 8)
    sizes = re.findall(rf"(?:{name}).*tensor<(\d+)x8x8xf64>", text)
    assert max(map(int, sizes)) > 40_000


@pytest.mark.parametrize("shape", [(2**20, 32), (2**20, 64, 8)])
@pytest.mark.parametrize("name", ["ols", "pca", "lda", "qr"])
def test_a_gpu_waits_for_the_host_once_and_takes_large_steps(name, shape):
    fit = {
        "ols": lambda X, y, _: jl.ols(X, y),
        "qr": lambda X, y, _: jl.ols(X, y, method="qr"),
        "pca": lambda X, *_: jl.pca(X, 2),
        "lda": lambda X, _, labels: jl.lda(X, labels, 3),
    }[name]
    (text,) = lowered(jax.vmap(fit) if len(shape) == 3 else fit, ["cuda"], *shape)
    assert len(re.findall(r"stablehlo\.(?:case|if)\b", text)) == 1
    bounds = re.findall(r"cond \{\s+%\w+ = stablehlo.constant dense<(\d+)>", text)
    assert (
        len(bounds) >= text.count("stablehlo.while") - 3 and max(map(int, bounds), default=0) <= 32
    )


@pytest.fixture(params=["GPU", "consumer GPU", "TPU"])
def accelerator(request, monkeypatch):
    """The CPU runs the routes that such a device would get."""
    chosen = (
        device.TPU
        if request.param == "TPU"
        else device.GPU._replace(fast_float64=request.param == "GPU")
    )
    monkeypatch.setattr(device, "of_platform", lambda _: chosen)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.slow
def test_the_numbers_of_an_accelerators_routes(accelerator, rng):
    X, labels = classes(rng, 12, 50, 4, n_classes=5)  # small, or batched LAPACK could deadlock
    X[::2, :, 1] = X[::2, :, 0] + 3e-3 * X[::2, :, 1]
    X[1, :, 1] += 5 * X[1, :, 0]
    X[11, 0, 0] = np.inf
    y = X.sum(-1) + rng.normal(size=labels.shape).astype("f4")
    fits = jax.jit(jax.vmap(lambda X, y, labels: (jl.ols(X, y), jl.pca(X), jl.lda(X, labels, 5))))(
        X, y, labels
    )
    assert all(np.flatnonzero(fit.status).tolist() == [11] for fit in fits)
    for i in range(11):
        assert error(fits[0].theta[i], theta(X[i], y[i])) < 1e-3
        np.testing.assert_allclose(fits[1].explained_variance[i], axes(X[i])[0], rtol=1e-3)
        assert error(fits[2].eigenvalues[i], discriminants(X[i], labels[i])[0]) < 1e-3
