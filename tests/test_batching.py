import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import axes, classes, discriminants, error, regression, theta

import jaxlinear as jl


def working_memory(function, *shapes):
    arguments = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def test_each_member_is_its_own_fit_whatever_its_neighbours_are(rng):
    X, y = regression(rng, 3001, 37, 5)
    X[5::7, :, 1] += 9 * X[5::7, :, 0]
    X[6::100, :, 1] += 300 * X[6::100, :, 0]
    X[3, 0, 0], X[3000, :, 1] = np.inf, X[3000, :, 0]
    fits = jax.vmap(jl.ols)(X, y)
    assert fits.batch_shape == (3001,) and np.flatnonzero(fits.status).tolist() == [3, 3000]
    coef = np.asarray(fits.coef)
    assert max(error(coef[i], theta(X[i], y[i])[1:]) for i in range(4, 3000)) < 2e-4
    assert fits[-1].rank == 4 and fits[10:20].batch_shape == (10,) and fits[[1, 2]].ok.all()
    assert "1 INVALID_INPUT" in repr(fits)
    with pytest.raises(jl.FitError, match=r"RANK_DEFICIENT in 1 of 3001 members \(3000\)"):
        fits.check()
    with pytest.raises(ValueError, match=r"jax\.vmap\(jl\.LinearFit\.predict\)"):
        fits.predict(X[0])
    with pytest.raises(IndexError):
        fits[3001]


@pytest.mark.parametrize("d", [1, 3, 16, 27])
def test_batched_pca_and_lda(rng, d):
    X, labels = classes(rng, 70, 90, d)
    X[9, 0, 0] = np.nan
    both = jax.jit(jax.vmap(lambda X, y: (jl.pca(X, min(d, 2)), jl.lda(X, y, 3))))
    pcas, ldas = jax.device_get(both(X, labels))
    assert np.flatnonzero(pcas.status).tolist() == np.flatnonzero(ldas.status).tolist() == [9]
    for i in range(10, 70):
        assert error(pcas.components[i], axes(X[i])[1][:2]) < 1e-4
        assert error(ldas.directions[i], discriminants(X[i], labels[i])[1]) < 1e-4


def test_nested_maps_with_shared_arguments(rng):
    X, y = regression(rng, 3, 30, 4)
    X[1, :, 1] = X[1, :, 0] + 1e-2 * X[1, :, 1]
    X[2, :, 1] += 5 * X[2, :, 0]
    alphas, weights = np.array([0, 5], "f4"), rng.uniform(1, 2, 30).astype("f4")
    inner = jax.vmap(functools.partial(jl.ridge, weights=weights), (None, None, 0))
    fits = jax.vmap(inner, (2, 0, None))(X.transpose(1, 2, 0), y, alphas)
    for i, j in np.ndindex(3, 2):
        assert error(fits[i, j].theta, theta(X[i], y[i], alphas[j], weights)) < 1e-4


@pytest.mark.parametrize("count", [0, 1])
def test_the_smallest_batches(rng, count):
    X, y = regression(rng, count, 9, 2)
    found = jax.vmap(jl.ols)(X, y).theta
    right = np.reshape([theta(*pair) for pair in zip(X, y, strict=True)], (count, 3))
    np.testing.assert_allclose(found, right, rtol=1e-4)


def test_several_fits_and_their_gradients_in_one_program_do_not_deadlock(rng):
    X, labels = classes(rng, 256, 70, 32)
    X[::2, :, 1] = X[::2, :, 0]

    def loss(X, labels):
        fits = jl.pca(X, 2), jl.pca(X**2, 2), jl.ols(X[:, 1:], X[:, 0] ** 2), jl.lda(X, labels, 3)
        return sum(jnp.sum(jax.tree.leaves(fit)[0] ** 3) for fit in fits)

    assert np.isfinite(jax.jit(jax.vmap(jax.grad(loss)))(X, labels)).all()


def test_a_repeated_call_compiles_nothing(rng):
    jl.ridge(*regression(rng, 9, 2), 1.0)
    with jax.no_tracing():
        assert jl.ridge(*regression(rng, 9, 2), 2).ok


@pytest.mark.parametrize("shape", [(16384, 64, 4), (2**20, 32)])
@pytest.mark.parametrize(
    "fit",
    [jl.ols, lambda X, y: jl.pca(X, 2), lambda X, y: jl.lda(X, y, 3)],
    ids=["ols", "pca", "lda"],
)
def test_working_memory_is_under_a_quarter_of_the_input(shape, fit):
    fit = jax.vmap(fit) if len(shape) == 3 else fit
    assert working_memory(fit, shape, shape[:-1]) < 4 * (np.prod(shape) + np.prod(shape[:-1])) / 4


def test_a_bootstrap_shares_its_rows():
    bootstrap = jax.vmap(lambda X, y, weights: jl.ols(X, y, weights=weights), (None, None, 0))
    assert working_memory(bootstrap, (20_000, 16), (20_000,), (1000, 20_000)) < 20e6
