"""Streams and groups."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import (
    SIZES,
    axes,
    classes,
    conditioned,
    diamonds,
    discriminants,
    error,
    regression,
    scatters,
    theta,
)

import jaxlinear as jl


def merged(parts):
    return functools.reduce(lambda a, b: a.merge(b), parts)


@pytest.mark.slow
@given(st.integers(0, 2**32 - 1), st.floats(0, 5))
def test_chunks_in_any_order_give_the_whole_fit(seed, offset):
    rng = np.random.default_rng(seed)
    X, labels = classes(rng, 60, 3)
    X, y = X * np.array([3, 2, 1], "f4") + np.float32(10**offset), rng.normal(size=60) + X[:, 0]
    chunk = (labels + rng.integers(0, 2, 60)) % 4  # each lacks classes, and the fifth is empty
    masks = [chunk == index for index in rng.permutation(5)]
    plain = merged([jl.moments(X[:0], y[:0]), *(jl.moments(X, y, weights=mask) for mask in masks)])
    by_class = merged(jl.class_moments(X, labels, 3, weights=mask) for mask in masks)
    assert plain.count == 60 and error(plain.scatter, 59 * np.cov(X.T.astype(float))) < 1e-6
    assert error(jl.LinearFit.from_moments(plain, 2.0).coef, theta(X, y, 2.0)[1:]) < 1e-5
    assert error(jl.PCAFit.from_moments(plain, 2).explained_variance, axes(X)[0][:2]) < 1e-5
    assert error([by_class.between_scatter, by_class.within_scatter], scatters(X, labels)) < 1e-6
    assert error(jl.LDAFit.from_moments(by_class).eigenvalues, discriminants(X, labels)[0]) < 1e-5


@pytest.mark.slow
def test_a_scan_over_more_rows_than_float32_can_count(rng):
    X, y = regression(rng, 2, 101, 2)
    X[1] += 1
    parts = jax.vmap(jl.moments)(X, y)
    length = 200_000
    total, _ = jax.lax.scan(
        lambda m, i: (m.merge(parts[i]), None),
        jl.moments(X[0, :0], y[0, :0]),
        np.arange(length, dtype="i4") // (length // 2),
    )
    assert total.count == 101 * length > 2**24
    assert error(jl.LinearFit.from_moments(total).theta, theta(X.reshape(-1, 2), y.ravel())) < 1e-5


@pytest.mark.medium
@pytest.mark.parametrize("unit", [1, 1e-25, 1e25])
def test_moments_are_as_accurate_as_the_rows(rng, unit):
    X, labels = (conditioned(rng, 60, 3, 2000) * unit).astype("f4"), np.arange(60) % 3
    y, halves = X.sum(1), [(labels == 0) * 1e37, (labels > 0) * 1e37]
    fit = jl.LinearFit.from_moments(merged(jl.moments(X, y, weights=half) for half in halves))
    assert fit.ok and error(fit.coef, theta(X, y)[1:]) < 1e-6
    fit = jl.LDAFit.from_moments(
        merged(jl.class_moments(X, labels, 3, weights=half) for half in halves)
    )
    assert fit.ok and error(fit.eigenvalues, discriminants(X, labels)[0]) < 1e-6


@pytest.mark.medium
def test_diamonds_by_cut_colour_and_clarity():
    frame = diamonds()
    X, y = frame[SIZES].to_numpy("f4"), frame.price.to_numpy("f4")
    groups = frame.groupby(["cut", "color", "clarity"]).ngroup().to_numpy()
    fits, sizes = jax.device_get(jl.ols_by_group(X, y, groups)), np.bincount(groups)
    assert (fits.status[sizes < 7] & jl.Status.RANK_DEFICIENT).all() and not fits.status[
        sizes >= 20
    ].any()
    for group in np.flatnonzero(fits.status == 0):
        bound = 1e-6 if sizes[group] >= 20 else 1e-4
        assert error(fits.coef[group], theta(X[groups == group], y[groups == group])[1:]) < bound


@pytest.mark.medium
def test_groups_with_weights_targets_a_penalty_and_bad_members(rng):
    groups = rng.choice(6, 40_000, p=[0.9, 0, 0.05, 0.0002, 0.04, 0.0098])
    X, y, weights = (
        rng.normal(size=(40_000, 3)) + 50,
        rng.normal(size=(40_000, 2)),
        rng.integers(0, 3, 40_000),
    )
    X[groups == 0, 1] = X[groups == 0, 0] + 3e-3 * X[groups == 0, 1]
    X[(groups == 2) & (weights > 0), 0] = np.inf
    X, y = X.astype("f4"), y.astype("f4")
    fit = jax.jit(lambda groups: jl.ols_by_group(X, y, groups, 6, weights=weights, alpha=0.01))
    fits = fit(np.where(weights > 0, groups, -1))
    assert np.flatnonzero(fits.status == jl.Status.INVALID_INPUT).tolist() == [1, 2]
    for group in (0, 3, 4, 5):
        mine = groups == group
        assert error(fits[group].theta, theta(X[mine], y[mine], 0.01, weights[mine])) < 1e-6
    assert (fit(np.where(groups == 5, 6, groups)).status == jl.Status.INVALID_INPUT).all()


@pytest.mark.slow
def test_pca_per_group_from_merged_halves(rng):
    X, groups = (
        rng.normal(size=(400, 3)).astype("f4") * np.array([4, 2, 1], "f4"),
        rng.integers(0, 5, 400),
    )
    halves = (
        jl.moments(X[half], groups=groups[half], n_groups=5)
        for half in (slice(200), slice(200, None))
    )
    fits = jl.PCAFit.from_moments(merged(halves), 2)
    assert error(fits.components, [axes(X[groups == group])[1][:2] for group in range(5)]) < 1e-5


@pytest.mark.parametrize("shape", [(3, 2), (2, 3)])
def test_moments_of_other_shapes_do_not_merge(shape):
    with pytest.raises(ValueError, match="different shapes"):
        jl.class_moments(np.eye(2), [0, 1], 2).merge(
            jl.class_moments(np.ones((2, shape[0])), [0, 1], shape[1])
        )


@pytest.mark.slow
def test_float64_groups_of_any_size_get_qr_where_they_need_it(rng, x64):
    groups = rng.choice(4, 3000, p=[0.9, 0.003, 0.05, 0.047])
    X, y = regression(rng, 3000, 3, dtype=float)
    X[groups < 3, 1] = (X[:, 0] + 1e-7 * X[:, 1])[groups < 3]
    for group, fit in enumerate(jl.ols_by_group(X, y, groups).check()):
        assert error(fit.theta, theta(X[groups == group], y[groups == group])) < 1e-6
