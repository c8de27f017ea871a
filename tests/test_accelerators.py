"""What a GPU or TPU would be given. None is needed: programs are lowered for it, not compiled."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import axes, classes, discriminants, error, regression, theta
from routes import ROUTES, as_on_a_tpu, working_in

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
    "drop-ins": lambda X, y, _: (
        jl.lstsq(X, y, 0.1),
        jl.whitening(X).mahalanobis(X),
        jl.whitening(X[:5], 1.0).matrix,
        jl.eigenpairs(X[: X.shape[1]], X[-X.shape[1] :]),
        jl.Moments.from_covariance(X[: X.shape[1]], 9).scatter,
    ),
    "groups": lambda X, y, labels: jl.ols_by_group(X, y, labels, 3),
    "ridge_cv": lambda X, y, _: (
        jl.ridge_cv(X, y, [1.0, 2.0]),
        jl.ridge_cv(X, y, [1.0, 2.0], folds=2).scores,
    ),
    "inference": inference,
    "losses": losses,
    "windows": lambda X, y, _: (jl.rolling_ols(X, y, 37), jl.moments(X, window=None).scatter),
    "lda_cv": lambda X, _, labels: jl.lda_cv(X, labels, [0.1, 0.5], 3),
    "research": lambda X, y, labels: (
        jl.descend(lambda w: jnp.sum((X @ w - y) ** 2), X[0]),
        jl.ridge(X, X[:, :2], [1.0, 2.0], penalty_weights=X[0]),
        jl.rolling_ols(X, y, halflife=9, groups=labels),
        jl.inference(jl.ols(X, y), X, y).wald(X[:2, :1] + jnp.ones((1, X.shape[1] + 1))),
    ),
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

    on_gpu, on_tpu = lowered(jax.value_and_grad(total, (0, 1)), ["cuda", "tpu"], 40, 12)
    assert "f64" not in on_tpu and ("f64" in on_gpu or name == "losses")
    for text in on_gpu, on_tpu:
        products = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
        assert products and all("[HIGHEST, HIGHEST]" in product for product in products)
        assert not re.search(r"lapack|callback", text)


@pytest.mark.parametrize(
    "name", [n if n in ("ols", "lda") else pytest.param(n, marks=pytest.mark.slow) for n in CALLS]
)
def test_no_gpu_product_widens_only_its_result(name):
    """A GPU would sum such a product in float32."""
    (text,) = lowered(CALLS[name], ["cuda"], 500, 15)
    assert "dot_general" in text
    assert not re.findall(r"dot_general.*: \(.*f32>.*\) -> tensor<\S*f64>", text)


PLAIN = {
    "ols": lambda X, y, _: jl.ols(X, y),
    "pca": lambda X, *_: jl.pca(X, 2),
    "lda": lambda X, _, labels: jl.lda(X, labels, 3),
}


@pytest.mark.parametrize("shape", [(2**23, 32), (2**15, 512, 16)])
@pytest.mark.parametrize("name", PLAIN)
def test_a_gpu_casts_its_rows_in_blocks(name, shape):
    (text,) = lowered(jax.vmap(PLAIN[name]) if len(shape) == 3 else PLAIN[name], ["cuda"], *shape)
    products = "".join(re.findall(r"dot_general.*", text))
    sizes = re.findall(r"tensor<([\dx]+)xf64>", products)
    assert 0 < max(8 * np.prod(list(map(int, size.split("x")))) for size in sizes) <= 2**29


@pytest.mark.slow
@pytest.mark.skipif(jax.__version_info__ > (0, 11, 0), reason="later versions do not deadlock")
@pytest.mark.parametrize("name", ["pca", "lda", "ridge_cv", "summaries"])
def test_lapack_never_gets_a_batch(name):
    """Two batched calls in one program deadlock jax 0.10 on a CPU."""

    def total(*data):
        leaves = jax.tree.leaves(jax.vmap(CALLS[name])(*data))
        return sum(jnp.sum(leaf) for leaf in leaves if leaf.dtype == np.float32)

    (text,) = lowered(jax.grad(total), ["cpu"], 9, 90, 70)
    assert set(re.findall(r'@lapack.*num_batch_dims = "(\d)"', text)) == {"0"}


@pytest.mark.medium
def test_a_tpu_sorts_its_components(rng):
    X = (rng.normal(size=(200, 6)) @ rng.normal(size=(6, 6))).astype("f4")
    fit = as_on_a_tpu(jl.pca, X)(X)
    assert fit.ok and error(fit.components, axes(X)[1]) < 1e-3
    np.testing.assert_allclose(fit.explained_variance, axes(X)[0], rtol=1e-3)


@pytest.mark.medium
def test_a_tpu_does_not_cut_float64_data(rng, x64):
    X = 1e9 + rng.normal(size=(50, 3))
    y = (X - 1e9) @ [1, 2, 3] + rng.normal(size=50)
    fit = as_on_a_tpu(jl.ols, X, y)(X, y)
    assert fit.ok and fit.coef.dtype == "f8" and error(fit.coef, theta(X - 1e9, y)[1:]) < 1e-12


def test_the_default_device_changes_no_program(monkeypatch):
    def programs():
        jax.clear_caches()
        return lowered(PLAIN["ols"], ["cpu", "tpu"], 40, 3)

    right = programs()
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert programs() == right


@pytest.mark.slow
def test_a_tpu_loses_no_digits_in_a_long_stream(rng):
    X, y = (part.reshape(20_000, 2, *part.shape[1:]) for part in regression(rng, 40_000, 2))

    def stream(X, y):
        start = jl.moments(X[0, :0], y[0, :0])
        return jax.lax.scan(lambda m, chunk: (m.merge(jl.moments(*chunk)), None), start, (X, y))[0]

    with working_in("float32"):
        scatter = np.asarray(jax.jit(stream)(X, y).scatter)
    assert error(scatter, np.cov(X.reshape(-1, 2).T, dtype=float) * 39_999) < 2e-7


@pytest.mark.medium
def test_a_tpu_keeps_the_spread_beside_a_heavy_row_far_from_zero(rng):
    X, weights = (rng.normal(size=(40, 4)) + 6e5).astype("f4"), np.r_[5e6, [1] * 39].astype("f4")
    with working_in("float32"):
        fit = jax.device_get(jax.jit(lambda X, w: jl.pca(X, weights=w))(X, weights))
    right = np.linalg.eigvalsh(np.cov(X.T, aweights=weights, ddof=0))[::-1]
    assert error(fit.explained_variance_ratio, right / right.sum()) < 1e-5


@pytest.mark.slow
def test_a_tpu_takes_more_rows_than_float32_can_count(rng):
    labels = np.arange(2**25 + 3, dtype="i4") % 2
    X = rng.standard_normal((len(labels), 1), "f4") + labels[:, None].astype("f4")
    with working_in("float32"):
        fit = jax.device_get(jl.lda(X, labels))
    sides = X[::2].astype(float), X[1::2].astype(float)
    right = (sides[0].mean() - sides[1].mean()) ** 2 / 2 / (sides[0].var() + sides[1].var())
    assert fit.ok and fit.eigenvalues[0] == pytest.approx(right, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_the_numbers_of_both_routes(route, rng):
    X, labels = classes(rng, 12, 50, 4, n_classes=5)
    X[::2, :, 1] = X[::2, :, 0] + 3e-3 * X[::2, :, 1]
    X[1, :, 1] += 5 * X[1, :, 0]
    X[11, 0, 0] = np.inf
    y = X.sum(-1) + rng.normal(size=labels.shape).astype("f4")
    with working_in(route):
        every = jax.vmap(lambda X, y, labels: (jl.ols(X, y), jl.pca(X), jl.lda(X, labels, 5)))
        fits = jax.device_get(jax.jit(every)(X, y, labels))
    assert all(np.flatnonzero(fit.status).tolist() == [11] for fit in fits)
    for i in range(11):
        assert error(fits[0].theta[i], theta(X[i], y[i])) < 1e-3
        np.testing.assert_allclose(fits[1].explained_variance[i], axes(X[i])[0], rtol=1e-3)
        assert error(fits[2].eigenvalues[i], discriminants(X[i], labels[i])[0]) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(("route", "d"), [("float64", 3), ("float64", 12), ("float32", 3)])
def test_a_gradient_also_for_members_that_fall_back(route, d, rng):
    X, y = regression(rng, 4, 50, d)
    X[1] += 1e4
    X[2, :, 0] = 1
    with working_in(route):
        found = jax.jit(jax.grad(lambda y: jax.vmap(jl.ols)(X, y).coef[:, 1].sum()))(y)
    for slopes, member in zip(np.asarray(found), X, strict=True):
        right = np.linalg.pinv(member - member.mean(0, float))[1]
        assert error(slopes, right) < (1e-6 if route == "float64" else 1e-5)


@pytest.mark.medium
def test_a_descent_in_blocks_has_the_same_trace(rng):
    X, y = regression(rng, 50, 3)
    (fit, trace), (other, right) = as_on_a_tpu(jl.ols_gd, X, y)(X, y), jl.ols_gd(X, y)
    assert fit.ok and error(fit.theta, theta(X, y)) < 1e-5 and abs(trace.steps - right.steps) <= 2
    np.testing.assert_allclose(trace.loss, right.loss, rtol=1e-5)
    assert other.ok and (trace.gradient_norm[trace.steps - 1 :] == trace.gradient_norm[-1]).all()
