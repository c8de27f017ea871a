"""Derivatives on degenerate data, at the edge of a range, through moments and through descents."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from degenerate import CASES, Data
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import axes, central_differences, conditioned, error, regression, theta

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("optimised_in_ci")

FAULTS = ["repeated row", "constant column", "low rank", "zero weights", "zero cost", "zero prior"]
TALL, WIDE = (44, 4), (12, 14)
QUICK = {("ridge", TALL), ("penalty weights", WIDE)}
MEDIUM = {
    *(
        (name, WIDE)
        for name in ("alpha for each target", "pca", "lda", "leave one out", "whitening")
    ),
    *((name, TALL) for name in ("groups", "windows", "moments", "ridge_gd", "lda")),
}


def degenerate(rng, shape, faults):
    m, d = shape
    X = rng.normal(size=shape) * np.linspace(2, 1, d) + 0.5 * (np.arange(m) % 3)[:, None]
    if "low rank" in faults:
        X = X[:, :3] @ rng.normal(size=(3, d))
    w, costs, priors = (rng.uniform(0.5, 2, size) for size in (m, d, 3))
    X[4] = X[3] if "repeated row" in faults else X[4]
    X[:, 1] = 3 if "constant column" in faults else X[:, 1]
    w[[0, 1, 8]] *= "zero weights" not in faults
    costs[0] *= "zero cost" not in faults
    priors[0] *= "zero prior" not in faults
    return Data(X, rng.normal(size=(m, 2)), w, costs, priors, np.array(0.6))


def cells():
    for name in CASES:
        for shape in TALL, WIDE:
            tier = pytest.mark.medium if (name, shape) in MEDIUM else pytest.mark.slow
            marks = [] if (name, shape) in QUICK else [tier]
            yield pytest.param(name, shape, marks=marks, id=f"{name}-{shape[1]}")


@pytest.mark.parametrize(("name", "shape"), list(cells()))
def test_gradients_match_one_sided_differences(name, shape):
    ours, reference = CASES[name]
    gradient = jax.jit(jax.grad(lambda data, probe: jnp.sum(ours(data) * probe)))

    @settings(max_examples=12)
    @given(st.sets(st.sampled_from(FAULTS), min_size=1), st.integers(0, 999))
    def check(faults, seed):
        rng = np.random.default_rng(seed)
        narrow = jax.tree.map(lambda a: a.astype("f4"), degenerate(rng, shape, faults))
        data = jax.tree.map(lambda a: a.astype(float), narrow)
        probe = rng.normal(size=np.shape(reference(data))).astype("f4")
        for field, found in gradient(narrow, probe)._asdict().items():
            point = getattr(data, field)
            step = 1e-6 * np.abs(rng.normal(size=point.shape))  # into the range, from its edge
            values = [
                np.sum(probe * reference(data._replace(**{field: point + k * step})))
                for k in range(3)
            ]
            right, found = np.dot([-1.5, 2, -0.5], values), np.asarray(found) * step
            assert abs(found.sum() - right) <= 1e-3 * np.linalg.norm(found) + 1e-11, field

    check()


@pytest.mark.medium
@pytest.mark.parametrize("junk", [np.nan, np.inf, 3e38])
def test_an_absent_row_of_junk_has_no_derivative_and_harms_none(junk, rng):
    (X, y), w = regression(rng, 20, 3), np.r_[0.0, np.ones(19)]
    right = central_differences(lambda w: theta(X[1:], y[1:], 0, w)[1], w[1:])
    X[0, 1] = junk
    found = jax.grad(lambda w: jl.ols(X, y, weights=w).coef[0])(w.astype("f4"))
    assert found[0] == 0 and error(found[1:], right) < 1e-5


@pytest.mark.medium
@pytest.mark.parametrize("condition", [2e3, 2e4, 2e5])
def test_a_gradient_through_float32_moments_keeps_its_digits(condition, rng):
    X = conditioned(rng, 200, 3, condition).astype("f4")
    y = (X.sum(1) + 1e-2 * rng.normal(size=200)).astype("f4")
    frame, design = pd.DataFrame(X, columns=list("abc")), np.c_[np.ones(200), X]

    def first_slope(w):
        first = jl.moments(frame[:99], y[:99], weights=w[:99])
        seen = first.merge(jl.moments(frame[99:][list("cab")], y[99:], weights=w[99:]))
        fits = jl.LinearFit.from_moments(seen), jl.LinearFit.from_moments(seen.decay(0.3))
        return 0.4 * fits[0].coef[0] + 0.6 * fits[1].coef[0], (fits[0].ok, seen.scatter)

    w, right = np.ones(200, "f4"), np.linalg.pinv(design)[1] * (y - design @ theta(X, y))
    found, (ok, _) = jax.grad(first_slope, has_aux=True)(w)
    assert ok and error(found, right) < 1e-3
    change = rng.normal(size=200).astype("f4")
    slope, (_, scatter) = jax.jvp(first_slope, (w,), (change,))[1]
    centred = X - X.mean(0, float)
    assert abs(slope - right @ change) < 1e-3 * np.linalg.norm(right)
    assert error(scatter, centred.T * change @ centred) < 1e-4


@pytest.mark.medium
@pytest.mark.parametrize("groups", [None, np.arange(60) % 2])
def test_a_constant_column_has_its_gradient_through_weighted_moments(groups, rng):
    X, y = regression(rng, 60, 3)
    own = np.ones(60, bool) if groups is None else groups == 0

    @jax.jit
    @jax.grad
    def gradient(X, w):
        seen = jl.moments(X, y, weights=w, groups=groups)
        return jl.LinearFit.from_moments(seen, 1.0).coef.reshape(-1, 3)[0].sum()

    for w in rng.uniform(0.5, 2, (40, 60)).astype("f4"):
        X[:, 1] = rng.normal()
        slopes = partial(theta, y=y[own], alpha=1, weights=w[own])
        right = central_differences(lambda X, of=slopes: of(X)[1:].sum(), X[own].astype(float))
        assert error(gradient(X, w)[own], right) < 1e-4


@pytest.mark.medium
def test_so_has_a_tiny_column_beside_large_ones(rng):
    X, y = regression(rng, 60, 3)
    X[:, 1] = 1e-12 * (X[:, 0] + X[:, 1])
    found = jax.grad(lambda X: jl.LinearFit.from_moments(jl.moments(X, y), 1.0).coef.sum())(X)
    right = central_differences(lambda X: theta(X, y, 1)[1:].sum(), X.astype(float))
    assert error(found, right) < 1e-4


@pytest.mark.medium
@pytest.mark.parametrize("optimizer", [None, optax.adam(0.1)])
def test_a_regression_that_starts_at_its_answer(optimizer, rng):
    X, y = regression(rng, 30, 3)

    def slope(y):
        return jl.ols_gd(X, y, optimizer=optimizer)[0].coef[0]

    found = jax.jit(jax.vmap(jax.grad(slope)))(np.stack([0 * y, y]))
    assert error(found, np.tile(np.linalg.pinv(X - X.mean(0, float))[0], (2, 1))) < 1e-4


@pytest.mark.medium
def test_a_pca_that_starts_at_its_answer(rng):
    X = (rng.normal(size=(30, 3)) * [3, 2, 1]).astype("f4")
    start = jl.pca(X, 1)
    found = jax.grad(lambda X: jl.pca_gd(X, 1, init=start, steps=1)[0].components[0, 1])(X)
    assert error(found, central_differences(lambda X: axes(X)[1][0, 1], X.astype(float))) < 1e-4


@pytest.mark.parametrize("d", [3, pytest.param(520, marks=pytest.mark.slow)])
def test_descend_from_its_answer(d, rng):
    X = (rng.normal(size=(4 * d, d)) * np.geomspace(1, 3, d)).astype("f4")
    y = (X.sum(1) + rng.normal(size=4 * d)).astype("f4")
    inverse = np.linalg.pinv(X.astype(float))

    def first(y):
        found, _ = jl.descend(lambda w: jnp.mean((X @ w - y) ** 2), start, steps=1)
        return found.params[0], found.ok

    start = (inverse @ y).astype("f4")
    found, ok = jax.jit(jax.grad(first, has_aux=True))(y)
    assert ok and error(found, inverse[0]) < 1e-3
