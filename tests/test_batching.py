import functools
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import axes, classes, discriminants, error, regression, theta

import jaxlinear as jl


def working_memory(function, *shapes, last=np.float32):
    arguments = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes[:-1]]
    arguments.append(jax.ShapeDtypeStruct(shapes[-1], last))
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def test_each_member_is_its_own_fit_whatever_its_neighbours_are(rng):
    X, y = regression(rng, 3001, 337, 5)  # in several chunks
    X[5::7, :, 1] += 9 * X[5::7, :, 0]
    X[6::100, :, 1] += 300 * X[6::100, :, 0]
    X[3, 0, 0], X[3000, :, 1] = np.inf, X[3000, :, 0]
    fits = jax.vmap(jl.ols)(X, y)
    assert fits.batch_shape == (3001,) and np.flatnonzero(fits.status).tolist() == [3, 3000]
    coef = np.asarray(fits.coef)
    assert max(error(coef[i], theta(X[i], y[i])[1:]) for i in range(4, 3000)) < 1e-7
    assert fits[-1].rank == 4 and fits[10:20].batch_shape == (10,) and fits[[1, 2]].ok.all()
    assert "1 INVALID_INPUT" in repr(fits)
    with pytest.raises(jl.FitError, match=r"RANK_DEFICIENT in 1 of 3001 members \(3000\)"):
        fits.check()
    with pytest.raises(ValueError, match=r"jax\.vmap\(jl\.LinearFit\.predict\)"):
        fits.predict(X[0])
    with pytest.raises(IndexError):
        fits[3001]


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize(("d", "dtype", "tolerance"), [(9, "f4", 2e-5), (24, "f8", 1e-12)])
def test_a_few_components_of_awkward_members(rng, x64, d, dtype, tolerance):
    X = rng.normal(size=(8, 40, d)) * np.geomspace(3, 0.3, d)
    unit = np.linalg.qr(X[0] - X[0].mean(0))[0]
    X[1, :, ::2] = 5  # dead features
    X[2] = unit * rng.permutation(np.arange(1, d + 1))  # a diagonal covariance
    X[3] = X[3, :, :3] @ rng.normal(size=(3, d))  # of rank three
    X[4], X[5] = 1e15 * X[4], 1e-15 * X[5]
    X[6] = unit * np.r_[3, 3, 2, np.ones(d - 3)] @ np.linalg.qr(X[6, :d])[0]  # a tie among the kept
    X[7] = unit * np.r_[4, 3, 2, 2, np.ones(d - 4)]  # and one across the cut
    X = X.astype(dtype)
    fits = jax.device_get(jax.vmap(lambda X: jl.pca(X, 3))(X))
    assert fits.status.tolist() == [0] * 7 + [jl.Status.TIED_EIGENVALUES]
    for member, found, variances in zip(X, fits.components, fits.explained_variance, strict=True):
        assert error(variances, axes(member)[0][:3]) < tolerance
        assert error(found @ found.T, np.eye(3)) < tolerance
        assert error(found @ np.cov(member.T, dtype=float), variances[:, None] * found) < tolerance


@pytest.mark.slow
def test_the_gradient_of_a_few_components_in_a_batch(rng, x64):
    X, change = rng.normal(size=(2, 4, 40, 9))
    gradient = jax.grad(lambda X: jnp.sum(jax.vmap(lambda X: jl.pca(X, 2))(X).components ** 3))
    up, down = (sum(np.sum(axes(A)[1][:2] ** 3) for A in X + h * change) for h in (1e-6, -1e-6))
    np.testing.assert_allclose(np.vdot(jax.jit(gradient)(X), change), (up - down) / 2e-6, rtol=1e-6)


@pytest.mark.medium
@pytest.mark.parametrize(("members", "passes"), [(64, 1), (257, 2)])
def test_a_small_batch_shares_its_gram_matrices_with_its_gradient(rng, members, passes):
    (X, y), change = regression(rng, members, 25, 512), rng.normal(size=(25, 512))

    def loss(X):
        return jnp.sum(jax.vmap(lambda X, y: jl.ridge(X, y, 1.0, method="fast"))(X, y).coef ** 2)

    program = jax.jit(jax.grad(loss)).lower(X).compile()
    assert len(re.findall(r"f32\[\d+,25,25\]\S* dot\(", program.as_text())) == passes
    up, down = (np.sum(theta(X[-1] + h * change, y[-1], 1.0)[1:] ** 2) for h in (1e-6, -1e-6))
    assert np.vdot(np.asarray(program(X)[-1]), change) == pytest.approx(
        (up - down) / 2e-6, rel=1e-3
    )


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


@pytest.mark.medium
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
        fit = jl.ridge(*regression(rng, 9, 2), 2)
    assert fit.ok


@pytest.mark.medium
@pytest.mark.parametrize(
    ("model", "shape"),
    [
        *itertools.product(["ols", "pca", "lda"], [(16384, 64, 4), (2**20, 32)]),
        ("pca", (65536, 512)),
        ("ols", (15000, 60, 4)),
    ],
)
def test_working_memory_is_under_a_quarter_of_the_input(model, shape):
    fit = {"ols": jl.ols, "pca": lambda X, y: jl.pca(X, 2), "lda": lambda X, y: jl.lda(X, y, 3)}[
        model
    ]
    fit, y_type = jax.vmap(fit) if len(shape) == 3 else fit, "i4" if model == "lda" else "f4"
    input_bytes = 4 * (np.prod(shape) + (model != "pca") * np.prod(shape[:-1]))
    assert working_memory(fit, shape, shape[:-1], last=y_type) < input_bytes / 4


@pytest.mark.medium
def test_a_bootstrap_shares_its_rows():
    bootstrap = jax.vmap(lambda X, y, weights: jl.ols(X, y, weights=weights), (None, None, 0))
    assert working_memory(bootstrap, (20_000, 16), (20_000,), (1000, 20_000)) < 60e6


def flops(function, *shapes):
    arguments = (jax.ShapeDtypeStruct(shape, "f4") for shape in shapes)
    return jax.jit(function).lower(*arguments).compile().cost_analysis()["flops"]


@pytest.mark.medium
def test_an_x_that_targets_share_is_summarised_once(rng):
    nested = jax.vmap(jax.vmap(jl.ols, (None, 0)), (None, 0))
    X, Y = regression(rng, 200, 30)[0], rng.normal(size=(4, 10, 200)).astype("f4")
    Y[1, 2, 0] = np.nan
    fits = nested(X, Y)
    assert np.argwhere(fits.status).tolist() == [[1, 2]]
    assert error(fits[3].theta.T, theta(X, Y[3].T)) < 1e-7
    assert flops(nested, X.shape, Y.shape) < 8 * flops(jl.ols, X.shape, (200,))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_resamples_equal_their_own_fits_whatever_they_leave_out(rng, x64, dtype):
    X, y = regression(rng, 90, 3, dtype=dtype)
    counts = rng.poisson(1, (12, 90)).astype(dtype)
    X[:, 1] += 300 * X[:, 0]
    X[0], y[1], X[50:] = np.nan, 1e30, X[50:] + 3e3
    counts[:, :2], counts[2, 0], counts[3, 50:], counts[4, :50], counts[5, 9] = 0, 1, 0, 0, -1
    fits = jax.vmap(lambda weights: jl.ols(X, y, weights=weights))(counts)
    assert np.flatnonzero(fits.status).tolist() == [2, 5]
    for fit, weights in zip(fits[fits.ok], counts[np.asarray(fits.ok)], strict=True):
        kept = weights > 0
        assert error(fit.coef, theta(X[kept], y[kept], 0, weights[kept])[1:]) < 1e-6


def test_float32_sums_are_kept_only_where_they_are_accurate(rng):
    X, y = regression(rng, 6, 400, 24)
    X[1, :, 9] = X[1, :, 2] + 1e-3 * X[1, :, 9]
    X[2] += 30 * rng.normal(size=(400, 1))
    X[3], y[4], X[5, 0] = X[3] * 1e-25, y[4] * 1e25, X[5, 0] * 1e4
    fits = jax.vmap(jl.ols)(X, y)
    assert fits.ok.all()
    assert (
        max(error(fit.coef, theta(*data)[1:]) for fit, *data in zip(fits, X, y, strict=True)) < 1e-6
    )


@pytest.mark.medium
@pytest.mark.parametrize("weighted", [False, True])
def test_many_targets_equal_their_own_fits(rng, weighted):
    X, y = regression(rng, 60, 3)
    X[:, 1] += 300 * X[:, 0]
    Y, weights = y + rng.normal(size=(12, 60)).astype("f4"), rng.uniform(1, 2, 60).astype("f4")
    Y[1] += 1e6
    Y[2, 0], Y[3, 9], Y[4], weights[0] = np.nan, np.inf, 7, 0
    weights = weights if weighted else None
    fits = jax.device_get(jax.vmap(lambda y: jl.ols(X, y, weights=weights))(Y))
    assert np.flatnonzero(fits.status).tolist() == [2, 3][weighted:] and not fits.coef[4].any()
    for i in 0, 1, 11:
        assert error(fits.theta[i], theta(X, Y[i], 0, weights)) < 1e-7


@pytest.mark.slow
@pytest.mark.parametrize("units", [1, 1e8])
def test_many_penalties_share_one_decomposition_where_it_is_accurate(rng, units):
    X, y = regression(rng, 100, 24)
    X *= np.geomspace(1, units, 24, dtype="f4")
    alphas = np.r_[0, -1, np.geomspace(1e-3, 1e5, 8)].astype("f4")
    fits = jax.device_get(jax.vmap(jl.ridge, (None, None, 0))(X, y, alphas))
    assert np.flatnonzero(fits.status).tolist() == [1]
    for i in 0, 2, 5, 9:
        np.testing.assert_allclose(fits.coef[i], theta(X, y, float(alphas[i]))[1:], rtol=1e-6)


def stderr(X, y, weights):
    return jl.inference(jl.ols(X, y, weights=weights), X, y, weights=weights).stderr


def eigenvalue(X, labels):
    return jl.lda(X, labels, 2000, n_components=1).eigenvalues[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "shapes", "last", "megabytes"),
    [
        (jax.vmap(jl.ridge, (None, None, 0)), [(50, 20_000), (50,), (200,)], "f4", 600),
        (jax.vmap(stderr, (None, None, 0)), [(20_000, 16), (20_000,), (1000, 20_000)], "f4", 600),
        (
            jax.vmap(lambda X, y: jl.lda(X, y, 3, shrinkage="auto"), (None, 0)),
            [(20_000, 16), (1000, 20_000)],
            "i4",
            400,
        ),
        (jl.vif, [(50, 5000)], "f4", 200),
        (jax.grad(eigenvalue), [(100_000, 16), (100_000,)], "i4", 400),
    ],
    ids=["wide penalties", "inference", "permuted labels", "wide vif", "many classes"],
)
def test_memory_grows_with_the_data_and_the_results_alone(function, shapes, last, megabytes):
    assert working_memory(function, *shapes, last=last) < megabytes * 1e6
