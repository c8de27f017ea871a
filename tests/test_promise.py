"""A quick part of the sweep that `benchmarks/accuracy.py` runs in full."""

import pytest
import sweep

PARTS = [("tall", "f4"), ("wide", "f4"), ("square", "f8")]
QUICK = [("tall", "f4", name) for name in ("ols", "pca", "lda")]
CASES = [(*part, name) for part in PARTS for name in sweep.functions(part[0])]


@pytest.mark.parametrize(
    ("shape", "dtype", "name"),
    [case if case in QUICK else pytest.param(*case, marks=pytest.mark.slow) for case in CASES],
)
def test_ok_is_right_and_well_posed_is_ok(shape, dtype, name):
    counts, faults = sweep.run(name, shape, dtype, 100)
    assert not faults and counts["right"] >= 10
