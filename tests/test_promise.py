"""The sample of the sweep that `benchmarks/accuracy.py` runs in full, and what that once found."""

from functools import partial

import jax
import judges
import numpy as np
import pytest
import sweep
from exact import Exact
from hard_data import case_with_answers, rare_case
from oracles import held_out
from sweep import Cell

import jaxlinear as jl

QUICK = Cell("ols"), Cell("pca", weighted=False), Cell("lda", "jit", False, shape="long")

# Routes that only large or mapped problems take, and that the sample's pairs do not reach.
RARE = (
    Cell("lstsq", "jit", False, "f8", "flat"),
    Cell("whitening", shape="flat"),
    Cell("ridge, fast and mapped", "jit", shape="many"),
)


def marked(cell):
    """Cells that share their data share a worker, and so the exact answers."""
    group = pytest.mark.xdist_group(f"{cell.shape} {cell.dtype}")
    return pytest.param(
        cell, marks=[group, *[pytest.mark.medium] * (cell not in QUICK)], id=str(cell)
    )


@pytest.mark.parametrize("cell", [*map(marked, dict.fromkeys([*QUICK, *RARE, *sweep.sample()]))])
def test_ok_is_right_and_well_posed_is_ok(cell):
    """No false alarm is allowed, and the first data set, with no hardship, is never flagged."""
    _, faults = sweep.run(cell, 100 if cell in QUICK else 60)
    jax.clear_caches()
    assert not faults


def test_the_sample_lets_every_pair_of_conditions_meet():
    def pairs(cells):
        named = [[(f, getattr(cell, f)) for f in ("function", *sweep.CONDITIONS)] for cell in cells]
        return {(a, b) for conditions in named for a in conditions for b in conditions}

    assert pairs(sweep.sample()) == pairs(sweep.all_cells(("tall", "many", "wide")))
    swept = {cell.function.split()[-1] for cell in sweep.sample()}
    without_status = {"check_gradient", "compare", "complete_rows", "curvature", "losses"}
    through_others = {"moments", "class_moments", "normal_equation"}
    assert {
        name for name in jl.__all__ if name.islower()
    } - swept == without_status | through_others


@pytest.mark.slow
def test_wide_lda_keeps_the_spread_within_classes_beside_a_far_class(rng, x64):
    X, labels = rng.normal(size=(5, 7)), np.arange(5) % 3
    X[2] *= 1e17
    values, directions, spread, _ = Exact(X, X[:, 0], np.ones(5)).discriminants(labels, 0.25)
    fit = jax.device_get(jl.lda(X, labels, shrinkage=0.25, n_components=1))
    assert fit.ok and judges.miss(fit.eigenvalues, values[:1]) < 1e-12
    assert judges.axes_miss(fit.directions, directions[:1], spread) < 1e-12


@pytest.mark.medium
def test_fast_folds_of_wide_rows_are_right_or_flagged_beside_a_far_row(x64):
    cell, (case, exact) = (
        Cell("ridge_cv, fast with folds", "jit", False, "f8", "wide"),
        case_with_answers("wide", "f8", False, 6, 41),
    )
    (result,) = sweep.results_of(cell, [case])
    assert sweep.verdict(cell, result, case, exact)[0] in ("right", "flagged")


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "far"), [((5, 7), 1e8), ((40, 4), 1e15)])
def test_leave_one_out_is_right_beside_a_far_cell(shape, far, rng, x64):
    for _ in range(20):
        X, y = rng.normal(size=shape) * np.geomspace(1e-2, 1e2, shape[1]), rng.normal(size=shape[0])
        X[3, 2] = far
        result, exact = jl.ridge_cv(X, y, judges.PENALTIES), Exact(X, y, np.ones(len(y)))
        right = [*map(exact.leave_one_out, judges.PENALTIES)]
        assert result.ok and judges.miss(result.scores, right) < 1e-3


@pytest.mark.slow
def test_folds_of_close_fits_are_right_with_a_free_column(rng, x64):
    """In a few of them the free column is all but orthogonal to a singular vector of the rest."""
    X, folds = 30 * rng.normal(size=(300, 40, 4)), np.arange(40) % 3
    y, costs = X.sum(2) + 1e-3 * rng.normal(size=(300, 40)), np.array([0, 1, 64, 0.25])
    search = partial(jl.ridge_cv, alphas=judges.PENALTIES, folds=folds, penalty_weights=costs)
    found = jax.vmap(search)(X, y)
    right = [
        [held_out(*data, alpha, costs, folds) for alpha in judges.PENALTIES]
        for data in zip(X, y, strict=True)
    ]
    assert found.ok.all() and judges.miss(found.scores, right) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cell", "name"),
    [
        (Cell("ridge_cv, folds", dtype="f8"), "far along a faint direction"),
        (Cell("lda", dtype="f8"), "one short direction"),
        (Cell("lda, shrunk", shape="wide", platform="tpu"), "a far class blurs the variances"),
        (Cell("whitening", dtype="f8", shape="wide"), "a heavy row and a far one"),
        (Cell("ridge", dtype="f8", shape="wide"), "a real singular value is dropped"),
        (
            Cell("ridge, a penalty for each", dtype="f8", shape="wide"),
            "the free column hides the others",
        ),
        (Cell("pca", shape="wide", platform="tpu"), "rounding tilts the span"),
    ],
    ids=str,
)
def test_rare_cases_are_right_or_flagged(cell, name):
    case, exact = rare_case(name)
    (result,) = sweep.results_of(cell, [case])
    assert sweep.verdict(cell, result, case, exact)[0] in ("right", "flagged")


@pytest.mark.medium
@pytest.mark.parametrize(
    ("cell", "seed", "index"),
    [
        (Cell("pca", "eager", False, "host", "square"), 2, 23),
        (Cell("eigenpairs, indefinite", "jit", False, platform="tpu"), 2, 22),
        (Cell("ridge_cv, a free column", "jit", False, shape="wide"), 3, 26),
        (Cell("inference, rolling", "eager", False), 4, 42),
        (Cell("inference, two-way", "eager", False, "host"), 4, 41),
        (Cell("vif", "jit", False, "host", "square", "tpu"), 4, 50),
        (Cell("ridge_cv, fast", "jit", False, "host", "square", "tpu"), 3, 46),
        (Cell("ridge", "jit", dtype="f8", shape="wide"), 2, 23),
        pytest.param(Cell("lda_cv", dtype="f8", shape="wide"), 4, 8, marks=pytest.mark.slow),
    ],
    ids=[
        "a share of variance underflows",
        "rounding swaps two values",
        "one row fills a column",
        "a far tail magnifies the error of a variance",
        "the bits that host data loses move the residuals",
        "they do not average out over few rows",
        "a rounded mean leaves the rows off centre",
        "a far row tilts the span",
        "a far row swamps the Gram matrix",
    ],
)
def test_rare_cases_are_right_or_rightly_flagged(cell, seed, index):
    case, exact = case_with_answers(cell.shape, cell.dtype, cell.weighted, seed, index)
    (result,) = sweep.results_of(cell, [case])
    assert sweep.verdict(cell, result, case, exact)[0] in ("right", "flagged")
