"""An infinite penalty weight leaves its column out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import central_differences, error, regression, theta

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("optimised_in_ci")


def weights_of(kept, dtype="f4"):
    return np.where(kept, 1, np.inf).astype(dtype)


def reference(X, y, alpha, kept):
    found = np.zeros(1 + len(kept))
    found[np.r_[True, kept]] = theta(X[:, kept], y, alpha) if kept.any() else y.mean(dtype=float)
    return found


@given(
    masks=st.lists(st.lists(st.booleans(), min_size=5, max_size=5), min_size=3, max_size=3),
    alpha=st.sampled_from([0.0, 1e-3, 10.0]),
    seed=st.integers(0, 99),
)
def test_each_member_has_its_own_mask(masks, alpha, seed):
    (X, y), masks = regression(np.random.default_rng(seed), 30, 5), np.array(masks)
    fits = masked_fits(X, y, alpha, weights_of(masks))
    assert fits.ok.all() and not np.asarray(fits.coef)[~masks].any()
    np.testing.assert_array_equal(fits.rank, masks.sum(1))
    for found, kept in zip(np.asarray(fits.theta), masks, strict=True):
        assert error(found, reference(X, y, alpha, kept)) < 1e-6


@jax.jit
def masked_fits(X, y, alpha, weights):
    return jax.vmap(lambda own: jl.ridge(X, y, alpha, penalty_weights=own))(weights)


@pytest.mark.medium
@pytest.mark.parametrize(
    ("shape", "dtype", "method"),
    [
        ((30, 6), "f8", "auto"),
        ((30, 6), "f4", "precise"),
        ((300, 70), "f4", "auto"),
        ((300, 70), "f4", "fast"),
        ((12, 20), "f4", "auto"),
    ],
)
def test_every_route_leaves_out_a_copy_of_another_column(rng, shape, dtype, method):
    (X, y), kept = regression(rng, *shape, dtype=dtype), np.arange(shape[1]) % 3 == 0
    X[:, 1] = 1e6 * X[:, 0]
    for alpha in 0.0, 2.0:
        with jax.enable_x64(dtype == "f8"):
            fit = jl.ridge(X, y, alpha, penalty_weights=weights_of(kept, dtype), method=method)
            assert fit.ok and int(fit.rank) == kept.sum() and not np.asarray(fit.coef)[~kept].any()
            assert error(fit.theta, reference(X, y, alpha, kept)) < 1e-5


@pytest.mark.medium
@pytest.mark.parametrize(("m", "folds"), [(30, None), (30, 3), (6, None), (6, 3)])
def test_a_search_scores_as_refits_without_the_columns_do(rng, m, folds):
    (X, y), kept, alphas = regression(rng, m, 8), np.arange(8) % 4 == 0, [0.0, 3.0]
    found = jl.ridge_cv(X, y, alphas, folds=folds, penalty_weights=weights_of(kept))

    def score(alpha, held):
        fit = reference(np.delete(X, held, 0), np.delete(y, held), alpha, kept)
        return np.mean((y[held] - fit[0] - X[held] @ fit[1:]) ** 2)

    parts = np.split(np.arange(m), folds or m)
    right = [np.mean([score(alpha, held) for held in parts]) for alpha in alphas]
    assert found.ok and error(found.scores, right) < 1e-5
    assert error(found.fit.theta, reference(X, y, alphas[np.argmin(right)], kept)) < 1e-5


@pytest.mark.medium
def test_the_gradient_is_that_of_the_kept_columns(rng):
    (X, y), kept = regression(rng, 12, 3), np.array([True, False, True])
    of_X, of_weights = jax.grad(
        lambda X, weights: jnp.sum(jl.ridge(X, y, 1.0, penalty_weights=weights).theta ** 2), (0, 1)
    )(X, weights_of(kept))
    right = central_differences(lambda X: np.sum(reference(X, y, 1, kept) ** 2), X.astype(float))
    assert error(of_X, right) < 1e-5 and np.isfinite(of_weights).all() and of_weights[1] == 0


@pytest.mark.medium
def test_a_negative_infinity_is_named(rng):
    with pytest.warns(jl.FitWarning, match="penalty_weights holds -inf"):
        jl.ridge(*regression(rng, 30, 2), 1.0, penalty_weights=[np.inf, -np.inf])
