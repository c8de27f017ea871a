"""`lstsq`, whitening, eigenpairs and fits from a covariance, against NumPy and SciPy."""

import pickle
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import SIZES, central_differences, conditioned, diamonds, error, signed, theta

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("optimised_in_ci")
medium = partial(pytest.param, marks=pytest.mark.slow)


def normal(rng, shape, dtype):
    values = rng.normal(size=shape)
    return (values + 1j * rng.normal(size=shape) if dtype == "c8" else values).astype(dtype)


def widened(array):
    return np.asarray(array).astype(np.result_type(array, float))


def inverse_root(C):
    values, vectors = np.linalg.eigh(C)
    return vectors / np.sqrt(values) @ vectors.T


def test_lstsq_gets_the_diamonds_right():
    a, b = diamonds()[SIZES].assign(one=1), diamonds()["price"]
    found = pickle.loads(pickle.dumps(jl.lstsq(a, b)))
    for ours, right in zip(found, np.linalg.lstsq(a, b), strict=True):
        np.testing.assert_allclose(ours, right, 1e-6)
    assert found.ok and len(found) == 4 and found[-1] is found.s and len(found[:2]) == 2


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "types"),
    [
        ((6, 4), (6,), "c8 c8"),
        ((3, 0), (3, 2), "f4 f4"),
        ((0, 3), (0,), "c8 c8"),
        medium((4, 6), (4, 2), "c8 f4"),
        medium((6, 4), (6, 2), "f4 c8"),
        medium((6, 4), (6,), "f4 c8"),
        medium((4, 6), (4,), "f4 f4"),
        medium((1, 1), (1, 1), "f4 f4"),
        medium((6, 4), (6, 0), "f4 f4"),
        medium((0, 0), (0, 0), "f4 f4"),
    ],
)
def test_lstsq_has_the_shapes_and_types_of_jax(a_shape, b_shape, types, rng):
    a, b = map(partial(normal, rng), (a_shape, b_shape), types.split())
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        theirs = jnp.linalg.lstsq(a, b)
    for found in jl.lstsq(a, b), jax.jit(jl.lstsq)(a, b):
        for ours, right in zip(found, theirs, strict=True):
            assert ours.shape == right.shape and (ours.dtype == right.dtype or not a.size)
            np.testing.assert_allclose(ours, right, 1e-4, 1e-5)


@pytest.mark.parametrize("shape", [(9, 4), medium((4, 9))])
def test_rcond_cuts_as_numpy_does(shape):
    @settings(max_examples=20)
    @given(st.integers(0, 999), st.sampled_from([-1, 0, 1e-3, 0.03, 0.3, 2]))
    def check(seed, rcond):
        rng = np.random.default_rng(seed)
        a = normal(rng, shape, "f4") * np.geomspace(1, 1e-3, shape[1], dtype="f4")
        b = normal(rng, (shape[0], 2), "f4")
        found, right = jl.lstsq(a, b, rcond), np.linalg.lstsq(widened(a), b, rcond)
        assert found.ok and found.rank == right[2] and error(found.x, right[0]) < 1e-6

    check()


@pytest.mark.slow
def test_lost_rank_and_numpy_resid(rng):
    a, b = normal(rng, (6, 4), "f4"), normal(rng, 6, "f4")
    assert jl.lstsq(a, b, numpy_resid=True).residuals.shape == (1,)
    a[:, 3] = a[:, 0]
    found = jl.lstsq(a, b, numpy_resid=True)
    assert found.status == jl.Status.RANK_DEFICIENT and not found.residuals.size
    assert found.rank == 3 and error(found.x, np.linalg.lstsq(widened(a), b)[0]) < 1e-6
    with pytest.raises(TypeError, match="numpy_resid"):
        jax.jit(partial(jl.lstsq, numpy_resid=True))(a, b)


@pytest.mark.slow
def test_complex_gradients_follow_jax(rng):
    a, b = normal(rng, (6, 3), "c8"), normal(rng, 6, "c8")

    def loss(solve, a):
        return abs(solve(a, b)[0] + 1j) ** 2

    def of_parts(real, imaginary):
        return loss(lambda a, b: np.linalg.lstsq(a, b)[0], real + 1j * imaginary)

    real, imaginary = widened(a.real), widened(a.imag)
    right = central_differences(partial(of_parts, imaginary=imaginary), real)
    right = right - 1j * central_differences(partial(of_parts, real), imaginary)
    for solve in jl.normal_equation, lambda a, b: jl.lstsq(a, b).x:
        np.testing.assert_allclose(jax.grad(partial(loss, solve))(a), right, 1e-4, 1e-5)
    with pytest.raises(TypeError, match="complex"):
        jl.ols(a, b)


@pytest.mark.slow
def test_what_the_caller_drops_is_not_computed():
    a, b = (jax.ShapeDtypeStruct(shape, "f4") for shape in [(200, 80), (200,)])
    x_alone, s_alone = (
        jax.jit(lambda a, b, i=i: jl.lstsq(a, b)[i]).lower(a, b).compile().as_text() for i in (0, 3)
    )
    pattern = r"custom_call_target=.*(syevd|gesvd|gesdd)"
    assert re.search(pattern, s_alone) and not re.search(pattern, x_alone)


@pytest.mark.slow
def test_each_keeps_its_digits_at_a_condition_of_1e5(rng):
    X = conditioned(rng, 200, 8, 1e5).astype("f4")
    y, C = normal(rng, 200, "f4"), np.cov(widened(X).T)
    for ours, right in zip(jl.lstsq(X, y), np.linalg.lstsq(widened(X), y), strict=True):
        np.testing.assert_allclose(ours, right, 1e-4)
    left, singular, axes = np.linalg.svd(X - widened(X).mean(0), full_matrices=False)
    found = jl.whitening(X).check()
    assert error(found.matrix, axes.T / singular @ axes * 199**0.5) < 1e-4
    assert error(found.transform(X), left @ axes * 199**0.5) < 1e-4
    a, b = (
        np.cov(normal(rng, (8, 20), "f4")).astype("f4"),
        np.cov(conditioned(rng, 50, 8, 316).T).astype("f4"),
    )
    right = scipy.linalg.eigvalsh(widened(a), widened(b))[::-1]
    np.testing.assert_allclose(jl.eigenpairs(a, b).check().values, right, 1e-4)
    assert found.log_det == pytest.approx(np.linalg.slogdet(C)[1], 1e-4)


@pytest.mark.parametrize("shape", [(30, 4), medium((6, 15))])
def test_uncentred_pca_is_the_truncated_svd(shape, rng):
    X = normal(rng, shape, "f4") + 1
    _, singular, axes = np.linalg.svd(widened(X))
    for fit in jl.pca(X, 2, center=False), jl.PCAFit.from_moments(jl.moments(X), 2, center=False):
        assert error(fit.transform(X), X @ signed(axes[:2]).T) < 1e-6 and not fit.mean.any()
        assert error(fit.explained_variance, singular[:2] ** 2 / (len(X) - 1)) < 1e-6


@pytest.mark.slow
def test_uncentred_pca_by_descent(rng):
    X = normal(rng, (30, 4), "f4") + 1
    fit, _ = jl.pca_gd(X, 1, center=False)
    assert fit.ok and error(fit.components, signed(np.linalg.svd(widened(X))[2][:1])) < 1e-4


@pytest.mark.parametrize("shape", [(30, 4), medium((6, 15))])
def test_whitening(shape, rng):
    X, new = normal(rng, shape, "f4") + 50, normal(rng, (3, shape[1]), "f4") + 50
    w = rng.uniform(0, 2, len(X)).astype("f4")
    C = np.cov(widened(X).T, aweights=w) + 0.125 * np.eye(shape[1])
    centred = new - np.average(widened(X), 0, w)
    seen = jl.moments(X[:4], weights=w[:4]).merge(jl.moments(X[4:], weights=w[4:]))
    for found in jl.whitening(X, 0.125, weights=w), jl.Whitening.from_moments(seen, 0.125):
        found = pickle.loads(pickle.dumps(found)).check()
        assert error(found.matrix, inverse_root(C)) < 1e-6
        assert error(found.transform(new), centred @ inverse_root(C)) < 1e-6
        assert error(found.inverse_transform(found.transform(new)), new) < 1e-6
        assert error(found.mahalanobis(new), np.sum(centred @ np.linalg.inv(C) * centred, 1)) < 1e-6
        assert found.log_det == pytest.approx(np.linalg.slogdet(C)[1], 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(30, 4), (6, 15)])
def test_a_singular_covariance_gives_the_pseudo_inverse(shape, rng):
    X = normal(rng, shape, "f4")
    X[:, 1] = 2 * X[:, 0]
    for center, C in [(True, np.cov(X.T)), (False, widened(X).T @ X / (len(X) - 1))]:
        found = jl.whitening(X, center=center)
        assert found.status == jl.Status.RANK_DEFICIENT
        assert error(widened(found.matrix) @ widened(found.matrix), np.linalg.pinv(C, 1e-10)) < 1e-6


@pytest.mark.slow
def test_white_data_has_its_true_gradient_and_no_flag(rng):
    X, probe = np.r_[np.eye(3), -np.eye(3)], normal(rng, (3, 3), "f4")

    def loss(X):
        return jnp.sum((found := jl.whitening(X)).matrix * probe), found.ok

    found, ok = jax.grad(loss, has_aux=True)(X.astype("f4"))
    right = central_differences(lambda X: np.sum(inverse_root(np.cov(X.T)) * probe), X)
    assert ok and error(found, right) < 1e-5


def test_fits_from_a_covariance(rng):
    Z = pd.DataFrame(
        normal(rng, (40, 4), "f4") @ normal(rng, (4, 4), "f4") + 3, columns=list("abcy")
    )
    seen = jl.Moments.from_covariance(Z.cov(), 40, mean=Z.mean()[::-1], n_targets=1)
    fit = jl.LinearFit.from_moments(seen, 2.0).check()
    assert (
        fit.feature_names == tuple("abc") and error(fit.theta, theta(Z[[*"abc"]], Z.y, 2.0)) < 1e-5
    )


@pytest.mark.slow
def test_a_covariance_carries_only_its_own_digits_and_must_be_one(rng):
    X = conditioned(rng, 50, 3, 3e3)
    C = np.cov(np.c_[X, X.sum(1)].T)

    def status(matrix):
        return jl.LinearFit.from_moments(jl.Moments.from_covariance(matrix, 50, n_targets=1)).status

    assert status(C) == 0 and status(C.astype("f4")) not in (0, jl.Status.INVALID_INPUT)
    for wrong in C - 0.01 * np.eye(4), C + 0.01 * np.eye(4, k=1), C * np.nan:
        assert status(wrong.astype("f4")) == jl.Status.INVALID_INPUT


def test_eigenpairs_and_their_statuses_in_a_batch(rng):
    a, b = (np.cov(normal(rng, (4, 9), "f4")).astype("f4") for _ in range(2))
    a -= b
    values, vectors = scipy.linalg.eigh(widened(a), widened(b))
    batch = np.stack([a, a, a * np.nan, np.triu(a), b]), np.stack([b, -b, b, b, b])
    found = pickle.loads(pickle.dumps(jax.vmap(partial(jl.eigenpairs, n_components=3))(*batch)))
    assert found.status.tolist() == [0, *[jl.Status.INVALID_INPUT] * 3, jl.Status.TIED_EIGENVALUES]
    assert error(found[0].values, values[:0:-1]) < 1e-6 and np.isnan(found[1].values).all()
    assert error(found[0].vectors, signed(vectors.T[:0:-1])) < 1e-6


@pytest.mark.slow
def test_ties_among_the_others_do_not_harm_a_gradient():
    def entry(a, k):
        found = jl.eigenpairs(a + a.T, n_components=k)
        return found.vectors[0, 1], found.status

    a = np.diag([2.0, -1, -1, -1])
    right = central_differences(lambda a: signed(np.linalg.eigh(a + a.T)[1].T)[-1, 1], a)
    (found, status), (_, tied) = (jax.grad(entry, has_aux=True)(a, k) for k in (1, 4))
    assert error(found, right) < 1e-6 and (status, tied) == (0, jl.Status.TIED_EIGENVALUES)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.lstsq(np.ones(3), np.ones(3)), "a has shape"),
        (lambda: jl.lstsq(np.ones((3, 2)), np.ones(4)), "a has 3 rows but b has 4"),
        (lambda: jl.lstsq(np.ones((3, 2)), np.ones(3), [1, 2]), "rcond has shape"),
        (lambda: jl.whitening(np.ones((3, 2)), center=1), "center is 1"),
        (lambda: jl.eigenpairs(np.ones((3, 2))), "a has shape"),
        (lambda: jl.eigenpairs(np.eye(3), np.eye(2)), "but b has"),
        (lambda: jl.eigenpairs(np.eye(3), n_components=4), "n_components is 4"),
        (lambda: jl.Moments.from_covariance(np.eye(3), 9, n_targets=3), "n_targets is 3"),
        (lambda: jl.Moments.from_covariance(np.eye(3), 9, mean=[1]), "mean has shape"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
