"""Eigenvalues in any units, and what becomes of a solver that is sloppy or fails."""

from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from exact import eigenpairs, wide
from hypothesis import given
from hypothesis import strategies as st
from oracles import error
from routes import as_on_a_tpu

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("optimised_in_ci")


def covariance(rng, units=1.0):
    return np.cov((rng.normal(size=(50, 5)) @ rng.normal(size=(5, 5)) * units).T)


@given(st.integers(0, 2**32 - 1))
def test_a_covariance_in_mixed_units(seed):
    rng = np.random.default_rng(seed)
    matrix = covariance(rng, 10 ** rng.uniform(-12, 12, 5))
    with jax.enable_x64(True):
        found = jl.eigenpairs(matrix)
    assert found.ok
    np.testing.assert_allclose(found.values, eigenpairs(wide(matrix))[0], rtol=1e-6)


@given(st.integers(0, 2**32 - 1))
def test_a_b_that_is_singular_but_for_rounding_is_never_ok(seed):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(5, 4)).astype("f4")
    assert not jl.eigenpairs(covariance(rng).astype("f4"), factor @ factor.T).ok


def test_an_inverse_is_symmetric_enough_but_a_mistake_is_not(rng):
    turn = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    matrix = (turn * np.geomspace(1, 1e4, 5) @ turn.T).astype("f4")
    inverse = scipy.linalg.lu_solve(scipy.linalg.lu_factor(matrix), np.eye(5, dtype="f4"))
    found = jl.eigenpairs(inverse)
    assert found.ok and error(found.values, 1 / np.geomspace(1, 1e4, 5)) < 1e-2
    assert jl.Moments.from_covariance(inverse, 9).scatter[0, 0] > 0
    units = np.array([1e8, 1, 1, 1, 1], "f4")  # a huge column does not excuse the others
    inverse[1, 2] += 0.05 * inverse[1, 1]
    assert jl.eigenpairs(inverse * units * units[:, None]).status == jl.Status.INVALID_INPUT


def test_frames_are_matched_by_their_columns_and_their_rows(rng):
    a, b = (pd.DataFrame(covariance(rng), list("vwxyz"), list("vwxyz"), "f4") for _ in range(2))
    found = jl.eigenpairs(a[::-1], b.loc[list("zvwxy"), list("wxyzv")])
    assert error(found.values, scipy.linalg.eigvalsh(a.astype(float), b.astype(float))[::-1]) < 1e-5
    assert found.feature_names == tuple("vwxyz")
    with pytest.raises(ValueError, match="b lacks the columns 'v'"):
        jl.eigenpairs(a, b.rename(columns={"v": "u"}))


def test_values_out_of_range_are_flagged():
    ones = np.eye(5, dtype="f4")
    for a, b in (1e30, 1e-30), (1e-30, 1e30):
        assert jl.eigenpairs(a * ones, b * ones).status == jl.Status.ILL_CONDITIONED
    assert jl.eigenpairs(np.diag([1, 2, 3, 4, 1e-50])).status == jl.Status.INVALID_INPUT


@pytest.mark.parametrize(
    ("covariance", "count", "cause"),
    [
        ([[1, 2], [2, 1]], 9, "negative eigenvalue"),
        ([[1, 0.5], [0, 1]], 9, "not symmetric"),
        ([[1, 0], [0, 2]], 1, "count is under 2"),
    ],
)
def test_a_covariance_is_refused_with_its_own_cause(covariance, count, cause):
    with pytest.raises(jl.FitError, match=cause):
        jl.PCAFit.from_moments(jl.Moments.from_covariance(covariance, count)).check()


@pytest.mark.medium
def test_a_large_matrix_of_low_rank_with_a_dead_row_is_no_false_alarm(rng, x64):
    factor = rng.normal(size=(520, 30)) * (np.arange(520) != 7)[:, None]
    found = jl.eigenpairs(factor @ factor.T)
    assert found.ok and error(found.values[:30], scipy.linalg.svdvals(factor) ** 2) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize(
    "fit",
    [
        lambda X: jl.eigenpairs(np.diag(np.arange(513.0)), n_components=1),
        lambda X: jl.pca(X, method="covariance"),
        lambda X: jl.whitening(X),
    ],
)
def test_nan_from_the_library_is_never_ok(fit, rng):
    def failing(matrix, **_):
        return matrix * np.nan, matrix[0] * np.nan

    jax.clear_caches()
    with mock.patch.object(jax.lax.linalg, "eigh", failing):
        found = fit(rng.normal(size=(90, 70)).astype("f4"))
    jax.clear_caches()
    assert not found.ok


@pytest.mark.medium
@pytest.mark.parametrize("scale", [1e9, 1e-9])
def test_a_tpu_takes_any_scale(scale, rng):
    X = (rng.normal(size=(50, 5)) @ rng.normal(size=(5, 5)) * scale).astype("f4")
    fit = as_on_a_tpu(jl.pca, X)(X)
    assert fit.ok
    np.testing.assert_allclose(fit.explained_variance, np.linalg.eigvalsh(np.cov(X.T))[::-1], 1e-3)
