"""At tied eigenvalues a gradient is true or flagged."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from oracles import central_differences, error, scatters

import jaxlinear as jl

pytestmark = pytest.mark.medium

ROW = np.array([0.3, -1, 0.5, 2])
STEP = np.random.default_rng(1).normal(size=(24, 4))


def with_variances(variances):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(24, 4))
    scores = np.linalg.qr(noise - noise.mean(0))[0] * np.sqrt(23 * np.array(variances))
    return scores @ np.linalg.qr(rng.normal(size=(4, 4)))[0]


def spectral(X, k, power):
    """Σ λᵖ (v·x)² over the first k pairs."""
    values, vectors = np.linalg.eigh(np.cov(X.T))
    return np.sum(values[-k:] ** power * ((ROW - X.mean(0)) @ vectors[:, -k:]) ** 2)


def differences(function, X, size=1e-4):
    behind, here, ahead = (function(X + step * STEP) for step in (-size, 0, size))
    return (ahead - behind) / (2 * size), (ahead - 2 * here + behind) / size**2


FITS = {
    "rows": lambda X, k: jl.pca(X, k, whiten=True),
    "moments": lambda X, k: jl.PCAFit.from_moments(jl.moments(X), k, whiten=True),
    "iteration": lambda X, k: jl.pca(X, k, whiten=True, method="randomized", key=jax.random.key(0)),
}


@pytest.mark.parametrize(
    ("name", "k"), [("rows", 4), ("rows", 3), ("moments", 3), ("iteration", 3)]
)
def test_a_whitened_distance(name, k):
    @jax.jit
    @jax.grad
    def gradient(X):
        return jnp.sum(FITS[name](X, k).transform(ROW) ** 2)

    for gap in 0, 1e-6, 1e-5, 5e-5, 1e-4:
        for variances in (
            [2, 2 + gap, 2, 1],
            [5, 2, 2 + gap, 1],
            [3 + gap, 3, 1, 1 if k == 4 else 0.5],
        ):
            X = with_variances(variances).astype("f4")
            right = central_differences(lambda X: spectral(X, k, -1), X.astype(float), 1e-5)
            # Just outside a tie, rounding is divided by the gap.
            assert error(gradient(X), right) < (1e-5 if gap <= 1e-5 else 1e-2)


def test_second_derivatives_and_the_inverse_transform(x64):
    X = with_variances([2, 2, 2, 1])

    def figures(step):
        fit = jl.pca(X + step * STEP, 3, whiten=True)
        scores = fit.components @ (ROW - fit.mean)
        restored = fit.inverse_transform(scores) - fit.mean
        return jnp.stack([jnp.sum(fit.transform(ROW) ** 2), scores @ scores, restored @ restored])

    right = np.array([differences(lambda X, p=p: spectral(X, 3, p), X) for p in (-1, 0, 1)])
    np.testing.assert_allclose(jax.jit(jax.jacfwd(figures))(0.0), right[:, 0], 1e-6)
    np.testing.assert_allclose(jax.jit(jax.hessian(figures))(0.0), right[:, 1], 1e-4)


@pytest.mark.parametrize("whiten", [False, True])
def test_vectors_paired_with_their_values_are_flagged_under_a_derivative(whiten):
    def paired(X):
        fit = jl.pca(X, 3, whiten=whiten)
        return fit.explained_variance @ (
            fit.components @ (ROW.astype("f4") - fit.mean)
        ) ** 2, fit.status

    tied, apart = (with_variances([last, 2, 1.5, 1]).astype("f4") for last in (2, 3))
    gradient = jax.jit(jax.grad(paired, has_aux=True))
    assert jax.jit(paired)(tied)[1] == 0 and gradient(tied)[1] == jl.Status.TIED_EIGENVALUES
    found, status = gradient(apart)
    right, _ = differences(lambda X: spectral(X, 3, 1), apart.astype(float))
    assert status == 0 and np.vdot(found, STEP) == pytest.approx(right, rel=1e-4)


def test_lda_with_classes_at_the_corners_of_a_triangle():
    labels, angles = np.arange(24) % 3, 2 * np.pi * np.arange(24) / 3
    corners = np.c_[np.cos(angles), np.sin(angles)]
    basis = np.linalg.qr(np.c_[np.ones(24), corners, STEP[::-1]])[0]
    X = (basis[:, 3:] * 24**0.5 + np.pad(corners, [(0, 0), (0, 2)])).astype("f4")

    def invariants(X):
        fit = jl.lda(X, labels, 3)
        return jnp.sum(fit.transform(ROW) ** 2) + jnp.sum(jnp.log(fit.eigenvalues)), fit.status

    def reference(X):
        values, vectors = scipy.linalg.eigh(*(part / 24 for part in scatters(X, labels)))
        return np.sum(((ROW - X.mean(0)) @ vectors[:, 2:]) ** 2) + np.sum(np.log(values[2:]))

    found, status = jax.jit(jax.grad(invariants, has_aux=True))(X)
    assert np.vdot(found, STEP) == pytest.approx(
        differences(reference, X.astype(float))[0], rel=1e-4
    )
    assert status == jl.Status.TIED_EIGENVALUES


@pytest.mark.usefixtures("optimised_in_ci")
def test_variances_that_tie_to_the_last_bit():
    signs = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]] * 15)
    batch = np.array(
        [np.c_[signs, np.arange(60) % 3 * size] for size in np.linspace(0.1, 1, 40)], "f4"
    )
    right = np.var(batch, 1, float, ddof=1)
    np.testing.assert_allclose(jax.vmap(jl.pca)(batch).explained_variance, right, 1e-6)
    np.testing.assert_allclose([jl.pca(X).explained_variance for X in batch], right, 1e-6)
