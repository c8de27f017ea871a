import jax
import mpmath
import numpy as np
import pytest
from exact import Exact
from hypothesis import given
from hypothesis import strategies as st
from oracles import axes, error
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import jaxlinear as jl


@pytest.mark.parametrize("method", ["auto", "covariance", "svd", "randomized"])
def test_each_route_matches_scikit_learn(method):
    X = datasets.load_digits().data
    fit = jl.pca(
        X, 5, whiten=True, method=method, key=jax.random.key(0) if method == "randomized" else None
    )
    right = PCA(5, whiten=True, svd_solver="full").fit(X)
    assert fit.ok
    assert error(fit.explained_variance_ratio, right.explained_variance_ratio_) < 1e-5
    assert error(fit.transform(X), scores := right.transform(X)) < 1e-4
    assert error(fit.inverse_transform(scores), right.inverse_transform(scores)) < 1e-4


def test_standardize_is_a_scaler_in_front_and_ignores_a_constant_column():
    X = np.c_[datasets.load_wine().data, np.full(178, 0.1)]
    fit, scaled = jl.pca(X, 4, standardize=True), StandardScaler().fit_transform(X)
    right = PCA(4).fit(scaled)
    assert error(fit.explained_variance, right.explained_variance_) < 1e-5
    assert error(fit.transform(X), right.transform(scaled)) < 1e-4


@given(st.integers(0, 2**32 - 1), st.floats(-15, 15), st.floats(0, 4))
def test_units_offsets_and_absent_rows(seed, units, offset):
    rng = np.random.default_rng(seed)
    X = ((rng.normal(size=(50, 5)) * [16, 8, 4, 2, 1] + 10**offset) * 10**units).astype("f4")
    present = rng.random(50) < 0.8
    variances, right = axes(X[present])
    fit = jl.pca(np.where(present[:, None], X, np.nan), weights=7 * present)
    assert fit.ok
    np.testing.assert_allclose(fit.explained_variance, variances, rtol=3e-5)
    np.testing.assert_allclose(np.abs(np.asarray(fit.components) @ right.T), np.eye(5), atol=1e-3)


def test_small_variances_keep_their_digits_beside_large_ones(rng):
    X = (rng.normal(size=(50, 5)) @ rng.normal(size=(5, 5)) * [1e-6, 1, 1e6, 1e-3, 1e3]).astype(
        "f4"
    )
    with mpmath.workdps(60):
        singular = mpmath.svd_r(mpmath.matrix((X - X.mean(0, float)).tolist()), compute_uv=False)
    right = np.array([float(value) for value in singular]) ** 2 / 49
    np.testing.assert_allclose(jl.pca(X, weights=np.ones(50)).explained_variance, right, rtol=1e-4)


@pytest.mark.medium
def test_all_components_of_real_data_in_uneven_units():
    X = datasets.load_breast_cancer().data.astype("f4")
    X = np.c_[X, np.zeros(len(X), "f4")]
    fit, (variances, right) = jl.pca(X), axes(X)
    assert fit.ok
    np.testing.assert_allclose(fit.explained_variance[:-1], variances[:-1], rtol=1e-4)
    np.testing.assert_allclose(fit.components, right, atol=1e-3)


def test_wide_data_forms_no_square_matrix(rng):
    X = rng.standard_normal((200, 50_000), "f4") * np.geomspace(3, 1, 200, dtype="f4")[:, None]
    compiled = jax.jit(lambda X: jl.pca(X, 3)).lower(X).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 5 * X.nbytes
    centred = X - X.mean(0, float)
    right = np.linalg.eigvalsh(centred @ centred.T)[::-1][:3] / 199
    np.testing.assert_allclose(compiled(X).explained_variance, right, rtol=1e-5)


def test_a_tie_is_flagged_only_across_the_cut():
    X = np.vstack([np.diag([3.0, 2, 2, 1]), -np.diag([3.0, 2, 2, 1])])
    assert jl.pca(X, 2).status == jl.Status.TIED_EIGENVALUES
    assert jl.pca(X, 3).ok


def test_only_whitening_minds_an_empty_component(rng):
    X = rng.normal(size=(50, 5))
    X[:, 4] = X[:, 0] + X[:, 1]
    plain, white = jl.pca(X, weights=np.ones(50)), jl.pca(X, whiten=True)
    assert plain.ok and white.status == jl.Status.RANK_DEFICIENT
    np.testing.assert_allclose(plain.components @ plain.components.T, np.eye(5), atol=1e-5)
    np.testing.assert_array_equal(white.transform(rng.normal(size=(3, 5)))[:, -1], 0)


def test_the_first_of_equal_entries_is_positive(rng):
    X = rng.normal(size=(300, 40, 2)) @ [[1, -0.5], [0, 1]]
    fits = jax.vmap(lambda X: jl.pca(X, standardize=True))(X)
    assert (fits.components[:, :, 0] > 0).all()


@pytest.mark.medium
@pytest.mark.parametrize("falls_to", [1e-3, 0.9999])
def test_a_few_components_of_a_large_matrix_whether_or_not_iteration_settles(rng, falls_to):
    spectrum = (
        np.r_[1.01, 1.002, 1, np.geomspace(1 - 1e-4, falls_to, 697)]
        if falls_to > 0.5
        else 0.9 ** np.arange(700)
    )
    noise = rng.normal(size=(800, 700))
    X = (np.linalg.qr(noise - noise.mean(0))[0] * spectrum + 0.01).astype("f4")
    fit, (variances, right) = jl.pca(X, 2), axes(X)
    assert fit.ok and error(fit.components, right[:2]) < 1e-4
    np.testing.assert_allclose(fit.explained_variance, variances[:2], rtol=1e-6)
    with pytest.raises(ValueError, match="takes no key"):
        jl.pca(X, 2, key=jax.random.key(1))


@pytest.mark.medium
@pytest.mark.parametrize("d", [3, 30])
def test_variances_twenty_four_decades_apart(rng, d):
    X = (rng.normal(size=(50, d)) * np.geomspace(1, 1e12, d)).astype("f4")
    fit = jl.pca(X)
    assert fit.ok
    np.testing.assert_allclose(
        fit.explained_variance, Exact(X, X[:, 0], np.ones(50)).axes[0], rtol=1e-6
    )
