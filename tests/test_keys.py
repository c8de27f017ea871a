"""No key is ever mixed up with another, whatever holds it."""

import datetime
import pickle
import warnings

import jax
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import error, theta
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("quick_compilation")

X = np.random.default_rng(0).normal(size=(120, 3)).astype("f4")
SHOP = np.arange(120) % 4
y = X[:, 0] * (SHOP + 1).astype("f4") + np.cos(np.arange(120, dtype="f4"))
THETAS = np.array([theta(X[shop == SHOP], y[shop == SHOP]) for shop in range(4)])
FITTED = np.sum(np.c_[np.ones(120), X] * THETAS[SHOP], 1)

TOKYO = datetime.timezone(datetime.timedelta(hours=9))
VALUES = {
    "text": ["", "1", "B", "b"],
    "bytes": [b"a", b"b", b"c", b"d"],
    "integers": [-7, 0, 1935, 2**40],
    "long integers": [2**60 + step for step in range(4)],
    "fractions": [-0.5, 0.1, 0.25, 1e30],
    "dates": [datetime.date(2024, 3, day) for day in (1, 2, 3, 4)],
    "times": [datetime.datetime(2024, 3, 1, hour) for hour in range(4)],
    "zoned": [datetime.datetime(2024, 3, 1, hour, tzinfo=datetime.UTC) for hour in range(4)],
    "durations": [datetime.timedelta(seconds=count) for count in range(4)],
}
CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "objects": lambda keys: np.array(keys, object),
    "pandas": lambda keys: pd.Series(pd.array(keys)),
    "pandas array": pd.array,
    "index": lambda keys: pd.Index(pd.array(keys)),
    "categorical": lambda keys: pd.Series(pd.array(keys)).astype("category"),
    "pandas on arrow": lambda keys: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(keys))),
    "pandas on a dictionary": lambda keys: pd.Series(
        pd.arrays.ArrowExtensionArray(pa.array(keys).dictionary_encode("encode"))
    ),
    "polars": pl.Series,
    "arrow": pa.array,
    "dictionary": lambda keys: pa.chunked_array([pa.array(keys).dictionary_encode()]),
    "null in a dictionary": lambda keys: pa.array(keys).dictionary_encode("encode"),
    "narwhals": lambda keys: nw.from_native(pl.Series(keys), series_only=True),
    "one column": lambda keys: pl.DataFrame({"key": keys}),
}


@settings(max_examples=300)
@given(
    kind=st.sampled_from(list(VALUES)),
    held=st.sampled_from(list(CONTAINERS.values())),
    asked=st.sampled_from(list(CONTAINERS.values())),
    seed=st.integers(0, 99),
    gaps=st.booleans(),
)
def test_each_group_gets_the_fit_to_its_own_rows(kind, held, asked, seed, gaps):
    order = np.random.default_rng(seed).permutation(120)
    keys = [VALUES[kind][shop] for shop in SHOP[order]]
    rows, targets = np.r_[X[:3] * 50, X[order]], np.r_[y[:3], y[order]]
    column = held(([None] * 3 if gaps else keys[:3]) + keys)
    complete = jl.complete_rows(rows, column)
    assert complete.tolist() == [not gaps] * 3 + [True] * 120
    fits = jl.ols_by_group(rows, targets, column, "distinct", weights=np.arange(123) >= 3)
    assert error(fits.theta, THETAS) < 1e-6
    assert error(fits.predict(X[order], groups=asked(keys)), FITTED[order]) < 1e-6
    assert fits[VALUES[kind][2]].intercept == fits.intercept[2]


FIRMS, YEARS = np.array(["a", "a", "b", "b"])[SHOP], np.array([1935, 1936, 1935, 1936])[SHOP]
PAIRS = {
    "pandas": pd.DataFrame({"firm": FIRMS, "year": YEARS}),
    "arrow": pa.record_batch({"firm": FIRMS, "year": YEARS}),
    "struct": pl.DataFrame({"firm": FIRMS, "year": YEARS}).to_struct(),
    "multi-index": pd.MultiIndex.from_arrays([FIRMS, YEARS], names=["firm", "year"]),
    "tuples": list(zip(FIRMS.tolist(), YEARS.tolist(), strict=True)),
    "columns": [FIRMS, pd.Series(YEARS)],
}


@pytest.mark.parametrize("held", PAIRS)
def test_keys_of_several_columns(held):
    fits = pickle.loads(pickle.dumps(jl.ols_by_group(X, y, PAIRS[held])))
    assert fits.groups.tolist() == [("a", 1935), ("a", 1936), ("b", 1935), ("b", 1936)]
    assert error(fits["b", 1935].theta, THETAS[2]) < 1e-6
    assert error(fits[[("b", 1936), ("a", 1935)]].theta, THETAS[[3, 0]]) < 1e-6
    assert pd.DataFrame(fits.to_table())["group"][4] == ("a", 1936)
    for other in PAIRS.values():
        assert error(fits.predict(X, groups=other), FITTED) < 1e-6


def test_the_columns_of_a_key_are_matched_by_name():
    routes = pd.DataFrame({"start": SHOP // 2, "goal": SHOP % 2})
    fits = jl.ols_by_group(X, y, routes)
    assert error(fits.predict(X, groups=routes[["goal", "start"]]), FITTED) < 1e-6
    with pytest.raises(ValueError, match="pass them in the order"):
        jl.moments(X, groups=routes).merge(jl.moments(X, groups=routes[["goal", "start"]]))


def test_a_selection_keeps_its_ids():
    fits = jl.ols_by_group(X, y, SHOP + 1)
    for chosen in fits[np.asarray(fits.ok)], fits[::-1][:4], jax.jit(lambda f: f)(fits)[1:]:
        assert sorted(chosen.groups) == [1, 2, 3, 4] == sorted(set(chosen.to_table()["member"]))
        assert error(chosen.predict(X, groups=SHOP + 1), FITTED) < 1e-6
        assert error(jax.jit(chosen.predict)(X, groups=SHOP + 1), FITTED) < 1e-6
    assert error(fits[1:][1].theta, THETAS[1]) < 1e-6  # an index is still a position
    assert np.isnan(fits[2:].predict(X[:1], groups=[1])).all()


@pytest.mark.medium
def test_selections_and_distinct_numbers_merge_by_key():
    early, late = (jl.moments(X[p], y[p], groups=SHOP[p]) for p in (slice(60), slice(60, None)))
    fits = jl.LinearFit.from_moments(early[np.array([2, 1])].merge(late[1:3]))
    assert fits.groups.tolist() == [1, 2] and error(fits.theta, THETAS[1:3]) < 1e-6
    first, second = (
        jl.moments(X[p], y[p], groups=1935 + SHOP[p], n_groups="distinct")
        for p in (SHOP > 1, SHOP <= 1)
    )
    assert error(jl.LinearFit.from_moments(first.merge(second))[1936].theta, THETAS[1]) < 1e-6


@pytest.mark.medium
def test_plain_ids_merge_with_keys_as_numbers_or_not_at_all():
    signs = jl.class_moments(X, 2 * (SHOP % 2) - 1, "distinct")
    both = signs.merge(jl.class_moments(X, SHOP % 2))
    assert both.classes.tolist() == [-1, 0, 1] and both.weights.tolist() == [60, 60, 120]
    with pytest.raises(TypeError, match="could be the key '1' or a position"):
        jl.moments(X, groups=(SHOP + 1).astype(str)).merge(jl.moments(X, groups=SHOP))


@pytest.mark.medium
def test_a_chunk_with_no_rows_merges_with_any_keys():
    for labels, count in (np.array(list("abcd"))[SHOP], None), (1935 + SHOP, "distinct"):
        empty, full = (
            jl.moments(X[:m], y[:m], groups=labels[:m], n_groups=count) for m in (0, len(X))
        )
        for both in empty.merge(full), full.merge(empty):
            fits = jl.LinearFit.from_moments(both)
            assert fits.groups.tolist() == sorted(set(labels)) and error(fits.theta, THETAS) < 1e-6
        absent = jl.class_moments(X, labels, count, weights=np.zeros(len(X)))
        both = absent.merge(jl.class_moments(X, labels, count))
        assert both.classes.tolist() == sorted(set(labels))
        assert error(both.means, [X[shop == SHOP].mean(0) for shop in range(4)]) < 1e-6


DAYS = np.array(VALUES["dates"], "M8[D]")[SHOP]


@pytest.mark.parametrize(
    ("fitted", "asked"),
    [
        ((SHOP + 1).astype(str), SHOP + 1),
        ((SHOP + 1.0).astype(str), pd.Series(SHOP + 1)),
        (DAYS, pd.Series(DAYS).dt.tz_localize(TOKYO)),
        (pl.Series(DAYS).cast(pl.Datetime).dt.replace_time_zone("Asia/Tokyo"), DAYS),
        (DAYS.astype(str), DAYS),
        (PAIRS["tuples"], FIRMS),
    ],
)
def test_keys_of_another_kind_are_refused(fitted, asked):
    with pytest.raises(TypeError, match=r"keys that were fitted.*convert groups"):
        jl.ols_by_group(X, y, fitted).predict(X, groups=asked)


def test_keys_of_one_kind_match_exactly():
    fits = jl.ols_by_group(X, y, DAYS)
    for asked in DAYS.astype("M8[ns]"), DAYS.astype(str), DAYS.tolist(), SHOP:
        assert error(fits.predict(X, groups=asked), FITTED) < 1e-6
    assert np.isnan(fits.predict(X, groups=DAYS + np.timedelta64(1, "h"))).all()
    midnights = pd.Series(DAYS).dt.tz_localize(TOKYO)
    in_utc = pl.from_pandas(midnights.dt.tz_convert("UTC"))
    assert error(jl.ols_by_group(X, y, midnights).predict(X, groups=in_utc), FITTED) < 1e-6


def test_an_integer_index_is_a_key_or_a_place_but_never_a_guess():
    fits = jl.ols_by_group(X, y, SHOP + 1, "distinct")
    with pytest.raises(KeyError, match="both a key and a position"):
        fits[1]
    found = [fits[1.0].theta, list(fits)[1].theta, fits[0].theta, fits[4].theta]
    assert error(np.array(found), THETAS[[0, 1, 0, 3]]) < 1e-6


def test_any_numbers_as_classes():
    labels = np.where(y > 0, 1, -1)
    fit = jl.lda(X, labels, "distinct")
    right = LinearDiscriminantAnalysis().fit(X, labels)
    assert fit.classes.tolist() == [-1, 1]
    for predict, score in (fit.predict, fit.score), (jax.jit(fit.predict), jax.jit(fit.score)):
        np.testing.assert_array_equal(predict(X), right.predict(X))
        assert float(score(X, labels)) == pytest.approx(right.score(X, labels))
    assert fit.predict([[np.nan] * 3]).tolist() == [-2]
    with pytest.raises(TypeError, match="traced, so its distinct values"):
        jax.jit(lambda labels: jl.lda(X, labels, "distinct"))(labels)


@pytest.mark.medium
@pytest.mark.parametrize(
    "held", [list, pd.array, pl.Series, lambda a: pl.Series(a, dtype=pl.Int128)]
)
def test_long_cluster_ids_beside_a_null(held):
    firm, kept = np.arange(120) // 6, np.arange(120) != 5
    ids = held([2**60 + int(k) if keep else None for k, keep in zip(firm, kept, strict=True)])
    found = jl.inference(
        jl.ols(X, y, weights=kept), X, y, weights=kept, cov="cluster", clusters=ids
    )
    right = sm.OLS(y[kept].astype(float), sm.add_constant(X[kept].astype(float)))
    assert (
        error(found.stderr, right.fit(cov_type="cluster", cov_kwds={"groups": firm[kept]}).bse)
        < 1e-5
    )


@pytest.mark.medium
def test_folds_may_be_any_keys():
    def score(shop):
        fitted = theta(X[shop != SHOP], y[shop != SHOP], 2.0)
        return np.mean((fitted[0] + X[shop == SHOP] @ fitted[1:] - y[shop == SHOP]) ** 2)

    for folds in 1935 + SHOP, PAIRS["pandas"], DAYS:
        with warnings.catch_warnings(action="error"):
            found = jl.ridge_cv(X, y, [2.0], folds=folds)
        assert error(found.scores, [np.mean([*map(score, range(4))])]) < 1e-6
