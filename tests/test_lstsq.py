"""`lstsq` and `normal_equation` on columns that no intercept centres."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import error, theta

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("optimised_in_ci")

K = np.arange(48.0)
NOISY = np.c_[np.ones(48), np.cos(K), np.sin(np.pi * K)]


def test_a_column_of_rounding_noise_is_flagged_with_its_remedies(rng):
    b = np.cos(K) + 0.1 * rng.normal(size=48)
    for solve in jl.lstsq, jl.normal_equation:
        with pytest.warns(jl.FitWarning, match="ILL_CONDITIONED.*noise.*rcond"):
            solve(NOISY, b)
    cut, kept = jl.lstsq(NOISY, b, 1e-12), jl.lstsq(NOISY, b, 0)
    assert cut.ok and error(cut.x, np.linalg.lstsq(NOISY, b)[0]) < 1e-6
    assert kept.ok and error(kept.x, theta(NOISY[:, 1:], b)) < 1e-5


@pytest.mark.parametrize(("start", "step"), [(1.7e9, 1.25), (1.7e9, 75.0), (1.7e18, 1e9)])
def test_unix_times_beside_ones(start, step, rng):
    a, b = np.c_[np.ones(48), start + step * K, np.cos(K)], K + rng.normal(size=48)
    with warnings.catch_warnings(action="error"):
        found = jl.lstsq(a[:, :2], b), jl.normal_equation(a[:, :2], b)
    for x in found[0].x, found[1]:
        np.testing.assert_allclose(x, theta(a[:, 1:2], b), rtol=1e-5)
    np.testing.assert_allclose(jl.lstsq(a, b).x, theta(a[:, 1:], b), rtol=1e-4)


@pytest.mark.slow
def test_so_they_do_in_every_fit_without_an_intercept(rng):
    a, b = np.c_[np.ones(48), 1.7e9 + 75 * K], K + rng.normal(size=48)
    plain, right = {"intercept": False}, theta(a[:, 1:], b)
    fits = [
        jl.ols(a, b, **plain),
        jl.ols_by_group(a, b, np.zeros(48, int), **plain)[0],
        jl.rolling_ols(a, b, 48, **plain)[-1],
        jl.inference(jl.ols(a, b, **plain), a, b),
    ]
    for fit in fits:
        assert fit.ok
        np.testing.assert_allclose(fit.theta, right, rtol=1e-5)


@pytest.mark.medium
def test_a_wide_system_is_flagged_only_if_its_rows_depend_on_each_other(rng):
    a, b = rng.normal(size=(4, 9)).astype("f4"), rng.normal(size=4).astype("f4")
    found = jl.lstsq(a, b)
    assert found.ok and error(found.x, np.linalg.pinv(a.astype(float)) @ b) < 1e-6
    assert jl.lstsq(a[[0, 1, 2, 0]], b).status == jl.Status.RANK_DEFICIENT


@pytest.mark.parametrize(("of_a", "of_b"), [(1, 1e20), (1, 1e-25), (1e25, 1e-16), (1, 1e-50)])
def test_a_figure_out_of_range_is_flagged(of_a, of_b, rng):
    a, b = rng.normal(size=(48, 3)) * of_a, rng.normal(size=48) * of_b
    assert jl.lstsq(a, b).status == jl.Status.ILL_CONDITIONED


@pytest.mark.medium
def test_so_is_an_x_that_underflows_in_float64(rng, x64):
    a, b = rng.normal(size=(48, 3)) * 1e200, rng.normal(size=48) * 1e-140
    assert jl.ols(a, b).status == jl.Status.ILL_CONDITIONED


@pytest.mark.medium
@pytest.mark.parametrize("kind", ["f4", "c8"])
def test_the_derivative_of_the_sum_of_tied_singular_values(kind, rng):
    def noise():
        return (rng.normal(size=(9, 3, 2)) @ [1, 1j if kind == "c8" else 0]).astype(kind)

    a, step, b = np.linalg.qr(noise())[0], noise(), jnp.ones(9, "f4")
    found = jax.jvp(lambda a: jl.lstsq(a, b).s.sum(), (a,), (step,))[1]
    assert float(found) == pytest.approx(np.vdot(a, step).real, rel=1e-4)  # Re tr(UᴴdA V)
