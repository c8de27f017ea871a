"""Hundreds to thousands of features: the work that is shared, and the memory that is not taken."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import classes, discriminants, error, held_out, theta
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("optimised_in_ci")

M, D, MEMBERS = 1536, 1024, 16


def embeddings(rng, m, d):
    X = rng.normal(size=(m, d)) * np.arange(1, d + 1) ** -0.5 + 5 + rng.normal(size=(m, 1))
    return X.astype("f4"), (X[:, :9].sum(1) + rng.normal(size=m)).astype("f4")


def large_products(program, length):
    """The multiplications, outside fallbacks, of sums this long; and whether any is in a loop."""
    text, total, looped = program.as_text(), 0, False
    shapes = dict(re.findall(r"(%\S+) = f\d+\[([\d,]*)\]", text))
    pattern = r"(%\S+) = \S+ dot\((%[^,]+),.*lhs_contracting_dims=\{(\d)\}(.*)"
    for name, left, axis, rest in re.findall(pattern, text):
        if int(shapes[left].split(",")[int(axis)]) == length and "fallback" not in rest:
            total += length * math.prod(map(int, filter(None, shapes[name].split(","))))
            looped |= "while" in rest
    return total, looped


@pytest.mark.slow
@pytest.mark.parametrize("mapped", ["alpha", "y", "y alpha"])
@pytest.mark.parametrize("shape", [(M, D), (D - 24, M)])
def test_a_shared_X_is_summed_and_factored_once(shape, mapped, rng):
    (X, y), alphas = embeddings(rng, *shape), np.geomspace(1, 100, MEMBERS, dtype="f4")
    Y = y + rng.normal(size=(MEMBERS, len(y))).astype("f4")
    axes = None, 0 if "y" in mapped else None, 0 if "alpha" in mapped else None
    args = X, Y if "y" in mapped else Y[-1], alphas if "alpha" in mapped else alphas[-1]
    program = jax.jit(jax.vmap(jl.ridge, axes)).lower(*args).compile()
    fits = program(*args)
    assert fits.ok.all() and error(fits.theta[-1], theta(X, Y[-1], 100)) < 1e-6
    total, looped = large_products(program, M)
    assert 0.5 < total / (M * min(shape) ** 2) < 0.75 and not looped
    calls = re.findall(r'custom_call_target="lapack_.(?:potrf|syevd).*', program.as_text())
    calls = [call for call in calls if "fallback" not in call]
    assert len(calls) == 1 and "while" not in calls[0]


def outside_fallbacks(function, *shapes):
    program = jax.jit(function).lower(*(jax.ShapeDtypeStruct(s, "f4") for s in shapes)).compile()
    return "\n".join(line for line in program.as_text().splitlines() if "fallback" not in line)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(300, 100), (100, 300)])
def test_a_fit_inverts_nothing_and_its_gradient_factors_nothing_again(shape):
    def loss(X, y):
        return jnp.sum(jl.ridge(X, y, 1.0).coef ** 2)

    fit = outside_fallbacks(lambda X, y: jl.ridge(X, y, 1.0), shape, shape[:1])
    assert set(re.findall(r"= f64\[100,(\d+)\]\S* custom-call.*trsm", fit)) == {"1"}
    both = outside_fallbacks(jax.value_and_grad(loss), shape, shape[:1])
    assert len(re.findall(r'custom_call_target="lapack_dpotrf', both)) == 1


@pytest.mark.medium
@pytest.mark.parametrize("gap", [1e-3, 1e-5, 1e-6, 0])
def test_twin_columns_among_many_are_told_apart_or_flagged(gap, rng):
    X = rng.normal(size=(200, 80)).astype("f4")
    X[:, 70] = X[:, 3] + gap * rng.normal(size=200)
    Y = (X.sum(1) + rng.normal(size=(3, 200))).astype("f4")
    fits = jax.vmap(jl.ols, (None, 0))(X, Y)
    right = np.linalg.pinv(X - X.mean(0, float), 1e-9) @ Y[-1]
    assert fits.rank[-1] == 80 - (gap == 0) and (fits.ok[-1] or gap < 1e-5)
    assert error(fits.coef[-1], right) < max(1e-6, 1e-14 / (gap or 1) ** 2)


@pytest.mark.medium
@pytest.mark.parametrize("alpha", [0.0, 1e-7, 1.0])
def test_wide_weighted_rows_with_little_or_no_penalty(alpha, rng):
    (X, y), weights = embeddings(rng, 70, 150), rng.integers(0, 4, 70).astype("f4")
    Z, e = (weights**0.5 * (a - np.average(a, 0, weights.astype(float))).T for a in (X, y))
    left, values, right = np.linalg.svd(Z.T, full_matrices=False)
    gains = np.where(values > 1e-6, values / (values**2 + alpha + 1e-300), 0)
    fit = jl.ridge(X, y, alpha, weights=weights)
    assert fit.rank == (150 if alpha else np.count_nonzero(weights) - 1)
    assert error(fit.coef, right.T @ (gains * (left.T @ e))) < 1e-6


@pytest.mark.medium
def test_the_condition_of_a_wide_fit_does_not_count_centring(rng):
    X, y = rng.normal(size=(20, 200)).astype("f4"), rng.normal(size=20).astype("f4")
    values = np.linalg.svd(X - X.mean(0, float), compute_uv=False)
    fits = jax.vmap(lambda alpha: jl.ridge(X, y, alpha))(np.geomspace(1e-3, 1, 8, dtype="f4"))
    for condition in fits.condition[0], jl.ridge(X, y, 1e-3).condition:
        assert float(condition) == pytest.approx(values[0] / values[-2], rel=0.5)


@pytest.mark.medium
@pytest.mark.parametrize(("method", "tolerance"), [("auto", 1e-6), ("fast", 1e-4)])
def test_a_batch_of_penalties_mends_the_members_that_need_it(rng, method, tolerance):
    X, y = embeddings(rng, 90, 30)
    X[:, 1], alphas = X[:, 0], np.r_[0, -1, 1:9].astype("f4")
    fits = jax.vmap(lambda alpha: jl.ridge(X, y, alpha, method=method))(alphas)
    assert fits.status.tolist() == [jl.Status.RANK_DEFICIENT, jl.Status.INVALID_INPUT, *[0] * 8]
    assert error(fits.coef[0], np.linalg.pinv(X - X.mean(0, float), 1e-9) @ y) < tolerance
    assert error(fits.theta[-1], theta(X, y, 8)) < tolerance


WIDE = {
    "lstsq": jl.lstsq,
    "whitening": lambda X, _: jl.whitening(X, 1.0),
    "ridge": lambda X, y: jl.ridge(X, y, 1.0),
    "pca": lambda X, _: jl.pca(X, 5),
}


@pytest.mark.medium
@pytest.mark.parametrize("name", WIDE)
def test_wide_fits_take_three_times_their_input(name):
    shapes = jax.ShapeDtypeStruct((200, 30_001), "f4"), jax.ShapeDtypeStruct((200,), "f4")
    memory = jax.jit(WIDE[name]).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 3 * memory.argument_size_in_bytes


@pytest.mark.medium
def test_a_large_wide_system_with_dependent_rows_and_mixed_units(rng, x64):
    a = rng.normal(size=(12, 60_001)) * 10 ** rng.uniform(-3, 3, 60_001)
    a[-1], b = a[0], rng.normal(size=12)
    found, (x, _, rank, s) = jax.jit(jl.lstsq)(a, b), np.linalg.lstsq(a, b)
    assert int(found.rank) == rank == 11 and error(found.x, x) < 1e-12 and error(found.s, s) < 1e-12


@pytest.mark.slow
def test_wide_lda_takes_memory_for_its_rows_alone(rng):
    X, labels = classes(rng, 30, 400, n_classes=4)
    fit = jl.lda(X, labels, shrinkage=0.2)
    values, directions = discriminants(X, labels, 0.2)
    assert fit.ok and error(fit.eigenvalues, values) < 1e-6
    assert error(fit.directions, directions) < 1e-6
    shapes = jax.ShapeDtypeStruct((200, 50_000), "f4"), jax.ShapeDtypeStruct((200,), "i4")
    program = jax.jit(lambda X, y: jl.lda(X, y, 4, shrinkage=0.2)).lower(*shapes).compile()
    assert program.memory_analysis().temp_size_in_bytes < 10 * 8 * 200 * 50_000


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(400, 70), (40, 90)])
def test_folds_are_summed_once_and_score_as_refits_do(shape, rng):
    (X, y), alphas, folds = embeddings(rng, *shape), [0.1, 10], rng.integers(0, 3, shape[0])
    found = jl.ridge_cv(X, y, alphas, folds=folds)
    right = [held_out(X, y, alpha, 1, folds) for alpha in alphas]
    assert found.ok and error(found.scores, right) < 1e-6

    labels, shrinkages = np.arange(len(X)) % 3, [0.1, 0.9]
    X += 0.3 * rng.normal(size=(3, shape[1])).astype("f4")[labels]

    def rate(shrinkage, out):
        priors = np.bincount(labels[~out]) / np.sum(~out)
        model = LinearDiscriminantAnalysis("lsqr", shrinkage, priors)
        return 1 - model.fit(X[~out].astype(float), labels[~out]).score(X[out], labels[out])

    right = [np.mean([rate(amount, folds == k) for k in range(3)]) for amount in shrinkages]
    np.testing.assert_allclose(jl.lda_cv(X, labels, shrinkages, folds=folds).scores, right, 1e-6)


@pytest.mark.medium
def test_more_rows_take_no_more_memory():
    def memory(m):
        shapes = (jax.ShapeDtypeStruct(shape, "f4") for shape in [(m, 768), (m, 100)])
        program = jax.jit(lambda X, Y: jl.ridge(X, Y, 1.0)).lower(*shapes).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert memory(163_840) <= 1.01 * memory(16_384) < 8 * 16_384 * 768


@pytest.mark.slow
def test_the_edge_of_the_grid_is_printed(rng):
    X, noise = embeddings(rng, 40, 3)[0], rng.normal(size=40).astype("f4")
    exact = X @ np.array([1, 2, 3], "f4")
    assert "smallest one, at the edge" in repr(jl.ridge_cv(X, exact, [10, 0.1, 1]))
    assert "edge" not in repr(jl.ridge_cv(X, exact, [10, 0, 1]))
    both = jl.ridge_cv(X, jnp.c_[exact, noise], [1e-3, 0.1, 1], per_target=True)
    assert "largest one in 1 of 2 cases, at the edge" in repr(both)


@pytest.mark.medium
def test_a_wide_member_with_a_bad_weight_adds_nothing_to_a_shared_gradient(rng):
    (X, y), weights = embeddings(rng, 70, 150), np.ones((2, 70), "f4")
    weights[1, 5] = np.nan

    def loss(alpha):
        fits = jax.vmap(lambda w: jl.ridge(X, y, alpha, weights=w))(weights)
        return jnp.sum(jnp.where(fits.ok[:, None], fits.coef, 0) ** 2)

    ahead, behind = (np.sum(theta(X, y, 2 + step)[1:] ** 2) for step in (1e-4, -1e-4))
    assert float(jax.jit(jax.grad(loss))(2.0)) == pytest.approx((ahead - behind) / 2e-4, rel=1e-5)
