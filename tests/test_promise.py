"""A quick part of the sweep that `benchmarks/accuracy.py` runs in full."""

from functools import partial

import jax
import numpy as np
import pytest
import sweep
from exact import Exact
from oracles import held_out

import jaxlinear as jl

PARTS = [("tall", "f4"), ("wide", "f4"), ("square", "f8")]
PLAIN = "ols", "pca, 2", "lda"
QUICK = [("float64", "tall", "f4", True, name) for name in ("ols", "pca", "lda")]
CASES = [
    *(("float64", *part, True, name) for part in PARTS for name in sweep.functions(part[0])),
    *(("float64", shape, "f4", False, name) for shape in ("many", "tall") for name in PLAIN),
    *(
        ("float32", "tall", "f4", True, name)
        for name in ("ridge", "pca", "lda", "moments", "inference", "HC3", "rolling inference")
    ),
    *(
        ("float64", "wide", "f8", True, name)
        for name in ("penalty for each", "leave-one-out, a free column", "whitening")
    ),
    ("float32", "wide", "f4", True, "whitening"),
    ("float64", "tall", "f8", True, "rolling inference"),
]


@pytest.mark.parametrize(
    ("route", "shape", "dtype", "weighted", "name"),
    [
        pytest.param(
            *case,
            marks=[pytest.mark.xdist_group(case[1]), *[pytest.mark.slow] * (case not in QUICK)],
        )
        for case in CASES
    ],
)
def test_ok_is_right_and_well_posed_is_ok(route, shape, dtype, weighted, name):
    count = 16 if shape == "many" else 100
    counts, faults = sweep.run(name, shape, dtype, count, weighted=weighted, route=route)
    assert not faults and counts["right"] >= count / 10


@pytest.mark.slow
def test_wide_lda_keeps_the_spread_within_classes_beside_a_far_class(rng, x64):
    X, labels = rng.normal(size=(5, 7)), np.arange(5) % 3
    X[2] *= 1e17
    values, directions, spread, _ = Exact(X, X[:, 0], np.ones(5)).discriminants(labels, 0.25)
    fit = jax.device_get(jl.lda(X, labels, shrinkage=0.25, n_components=1))
    assert fit.ok and sweep.miss(fit.eigenvalues, values[:1]) < 1e-12
    assert sweep.axes_miss(fit.directions, directions[:1], spread) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "far"), [((5, 7), 1e8), ((40, 4), 1e15)])
def test_leave_one_out_is_right_beside_a_far_cell(shape, far, rng, x64):
    for _ in range(20):
        X, y = rng.normal(size=shape) * np.geomspace(1e-2, 1e2, shape[1]), rng.normal(size=shape[0])
        X[3, 2] = far
        result, exact = jl.ridge_cv(X, y, sweep.PENALTIES), Exact(X, y, np.ones(len(y)))
        right = [*map(exact.leave_one_out, sweep.PENALTIES)]
        assert result.ok and sweep.miss(result.scores, right) < 1e-3


@pytest.mark.medium
def test_folds_of_close_fits_are_right_with_a_free_column(rng, x64):
    """In a few of them the free column is all but orthogonal to a singular vector of the rest."""
    X, folds = 30 * rng.normal(size=(300, 40, 4)), np.arange(40) % 3
    y, costs = X.sum(2) + 1e-3 * rng.normal(size=(300, 40)), np.array([0, 1, 64, 0.25])
    search = partial(jl.ridge_cv, alphas=sweep.PENALTIES, folds=folds, penalty_weights=costs)
    found = jax.vmap(search)(X, y)
    right = [
        [held_out(*data, alpha, costs, folds) for alpha in sweep.PENALTIES]
        for data in zip(X, y, strict=True)
    ]
    assert found.ok.all() and sweep.miss(found.scores, right) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("name", ["descend", "leave-one-out"])
def test_nearly_singular_data_and_a_heavy_row_far_from_zero(name):
    assert not sweep.run(name, "square", "f4", 100, seed=1)[1]


@pytest.mark.slow
def test_a_held_out_row_lies_far_along_what_the_others_barely_span():
    """The last of these data sets has one."""
    assert not sweep.run("folds", "tall", "f8", 108, seed=1)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape", "dtype", "count", "route"),
    [
        ("lda", "tall", "f8", 199, "float64"),  # one direction is far shorter than the other
        ("lda, shrunk", "wide", "f4", 88, "float32"),  # a far class blurs the variances
        ("eigenpairs", "tall", "f4", 127, "float32"),  # whitening cancels large terms of a
        ("whitening", "wide", "f8", 163, "float64"),  # a heavy row, and a far one
    ],
)
def test_rare_cases_are_right_or_flagged(name, shape, dtype, count, route):
    """The last data set of each is the rare one."""
    assert not sweep.run(name, shape, dtype, count, seed=2, route=route)[1]
