import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import axes, error, regression, theta

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("optimised_in_ci")


def rows_of(last, window):
    return slice(0 if window is None else max(last + 1 - window, 0), last + 1)


@pytest.mark.slow
@pytest.mark.parametrize("window", [7, 53, 64, None])
@given(st.integers(0, 2**32 - 1))
def test_each_window_is_the_fit_to_its_rows(window, seed):
    rng = np.random.default_rng(seed)
    X = (1e4 + np.cumsum(rng.normal(size=(150, 2)) + 1, 0)).astype("f4")
    y, weights = rng.normal(size=(150, 2)).astype("f4") + X, rng.integers(0, 9, 150)
    X[weights == 0] = np.nan
    fits = jax.device_get(jl.rolling_ols(X, y, window, weights=weights, alpha=0.5))
    for last in range(0, 150, 7):
        kept = np.arange(150)[rows_of(last, window)]
        kept = kept[weights[kept] > 0]
        assert fits.status[last] == (0 if len(kept) >= 3 else jl.Status.INVALID_INPUT)
        if len(kept) >= 3:
            assert error(fits.coef[last], theta(X[kept], y[kept], 0.5, weights[kept])[1:]) < 1e-6


def test_a_bad_row_leaves_no_trace_and_the_run_in_no_warning(rng):
    X, y = regression(rng, 200, 2)
    with warnings.catch_warnings(action="error"):
        clean = jl.rolling_ols(X, y, 40)
    X[50, 0], y[100] = 1e30, np.nan
    with pytest.warns(jl.FitWarning, match=r"40 of 200 members \(100, "):
        fits = jl.rolling_ols(X, y, 40)
    for part in slice(2, 50), slice(90, 100), slice(140, None):
        np.testing.assert_array_equal(fits.theta[part], clean.theta[part])
    table = pd.DataFrame(fits.to_table())
    assert (
        len(table) == 600
        and table.status[300] == "INVALID_INPUT"
        and table.coef[599] == fits.coef[199, 1]
    )


@pytest.mark.slow
def test_float64_windows_are_as_accurate_as_qr(rng, x64):
    X, y = regression(rng, 120, 3, dtype=float)
    X[:, 1] = X[:, 0] + 1e-8 * X[:, 1]
    fits = jl.rolling_ols(X, y, 50)
    for last in 20, 49, 119:
        assert (
            fits.ok[last]
            and error(fits.theta[last], theta(X[rows_of(last, 50)], y[rows_of(last, 50)])) < 1e-5
        )


def test_pca_rolls_in_a_batch(rng):
    X = (rng.normal(size=(2, 90, 3)) * [4, 2, 1]).astype("f4")
    fits = jax.jit(jax.vmap(lambda X: jl.PCAFit.from_moments(jl.moments(X, window=20), 2)))(X)
    assert error(fits[1, 70].components, axes(X[1, 51:71])[1][:2]) < 1e-5


@pytest.mark.slow
def test_memory_does_not_grow_with_the_window():
    X, y = jax.ShapeDtypeStruct((200_000, 5), "f4"), jax.ShapeDtypeStruct((200_000,), "f4")
    memory = (
        jax.jit(lambda X, y: jl.rolling_ols(X, y, 50_000)).lower(X, y).compile().memory_analysis()
    )
    assert memory.temp_size_in_bytes < 5 * (
        memory.argument_size_in_bytes + memory.output_size_in_bytes
    )
