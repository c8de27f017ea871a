"""Whatever has names is matched by them."""

import warnings

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from oracles import error, regression, theta
from sklearn.metrics import r2_score

import jaxlinear as jl
from jaxlinear.sklearn import LinearDiscriminantAnalysis

pytestmark = pytest.mark.usefixtures("quick_compilation")

X, y = regression(np.random.default_rng(0), 60, 3)
FRAME = pd.DataFrame(X, columns=["rain", "sun", "wind"])
TARGETS = pd.DataFrame({"wheat": y, "rye": 5 * X[:, 0] - y[::-1]})
THETAS = theta(X, TARGETS)
GRADES = pd.Series(np.repeat(["low", "mid", "high"], [10, 35, 15]))


def test_one_row_as_a_series_or_dict():
    row = FRAME.assign(town="Ada")[["wind", "town", "rain", "sun"]].iloc[0]
    for method in jl.ols(FRAME, y).predict, jl.pca(FRAME, 2).transform:
        for held in row, row.to_dict(), pd.Series(X[0]):
            with warnings.catch_warnings(action="error"):
                assert error(method(held), method(X)[0]) < 1e-6
    with pytest.raises(ValueError, match="lacks the columns 'sun'"):
        jl.ols(FRAME, y).predict({"rain": 1, "wind": 2, "snow": 3})


@pytest.mark.parametrize("labels", [GRADES, GRADES.map({"high": 0, "low": 1, "mid": 2})])
def test_priors_by_class(labels):
    shares = labels.value_counts(normalize=True)
    for priors in shares, shares.to_dict():
        np.testing.assert_allclose(
            jl.lda(X, labels, priors=priors).priors, [1 / 4, 1 / 6, 7 / 12], 1e-6
        )
    with pytest.raises(ValueError, match=r"priors lacks the entries '(low|1)'"):
        jl.lda(X, labels, priors=shares[:2].to_dict())


@pytest.mark.medium
def test_priors_by_class_from_moments_and_in_the_estimator():
    shares = GRADES.value_counts(normalize=True)
    by_moments = jl.LDAFit.from_moments(jl.class_moments(X, GRADES), priors=shares).priors
    for found in by_moments, LinearDiscriminantAnalysis(priors=shares).fit(X, GRADES).priors_:
        np.testing.assert_allclose(found, [1 / 4, 1 / 6, 7 / 12], 1e-6)


@pytest.mark.medium
def test_targets_by_name():
    fit, swapped = jl.ols(FRAME, TARGETS), TARGETS[["rye", "wheat"]]
    right = r2_score(TARGETS, sm.add_constant(X) @ THETAS)
    assert float(fit.score(FRAME, swapped)) == pytest.approx(right, rel=1e-5)
    stderr = sm.OLS(TARGETS["rye"].astype(float), sm.add_constant(X.astype(float))).fit().bse
    assert error(jl.inference(fit, FRAME, swapped).check().stderr[:, 1], stderr) < 1e-5
    merged = jl.moments(FRAME[:30], TARGETS[:30]).merge(jl.moments(FRAME[30:], swapped[30:]))
    assert error(jl.LinearFit.from_moments(merged).theta, THETAS) < 1e-6
    with pytest.raises(ValueError, match="y lacks the columns 'rye'"):
        fit.score(FRAME, TARGETS.rename(columns={"rye": "oats"}))


@pytest.mark.medium
def test_penalties_and_comparisons_by_name():
    costs = pd.Series({"wind": 9, "rain": 1, "sun": 4})
    fit = jl.ridge(FRAME, TARGETS, {"rye": 30, "wheat": 2}, penalty_weights=costs)
    assert error(fit.coef[:, 1], theta(X / [1, 2, 3], TARGETS["rye"], 30)[1:] / [1, 2, 3]) < 1e-6
    shuffled = FRAME[["wind", "rain", "sun"]]
    assert jl.compare(jl.ols(FRAME, y), jl.ols(shuffled, y)).error < 1e-6
    assert jl.compare(jl.pca(FRAME, 2), jl.pca(shuffled, 2)).error < 1e-6


COUNTS = (10 * FRAME).round().astype(int)
TABLES = {
    "narwhals on pandas": nw.from_native(COUNTS),
    "narwhals on polars": nw.from_native(pl.from_pandas(COUNTS)),
    "record batch": pa.RecordBatch.from_pandas(COUNTS),
    "Int128": pl.from_pandas(COUNTS).cast(pl.Int128),
    "decimals": pl.from_pandas(COUNTS).cast(pl.Decimal(10, 2)),
}


@pytest.mark.parametrize("kind", TABLES)
def test_other_tables(kind):
    with warnings.catch_warnings(action="error"):
        fit = jl.ols(TABLES[kind], nw.from_native(pd.Series(y), series_only=True))
        predicted = jl.ols(COUNTS[["sun", "wind", "rain"]], y).predict(TABLES[kind])
    assert error(fit.theta, theta(COUNTS, y)) < 1e-6
    assert error(predicted, sm.add_constant(COUNTS) @ theta(COUNTS, y)) < 1e-6


def test_nulls_among_arrow_numbers_are_missing():
    column = pa.chunked_array([pa.array([1.0, None, 3.0])])
    assert jl.complete_rows(pa.table({"a": column})).tolist() == [True, False, True]
    assert jl.ols([[1], [2], [3]], column).status == jl.Status.INVALID_INPUT
