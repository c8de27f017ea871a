"""Names, text labels, gaps and mixed types give the clean data's result, or name the cause."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracles import classes, discriminants, error, regression, theta

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("quick_compilation")

NAMES = ("rain", "sun", "wind")
X, y = regression(np.random.default_rng(0), 60, 3)
TOWNS = np.array(["Cox", "Ada", "Bly"])[np.arange(60) % 3]


def frame(library=pd, rows=slice(None)):
    return library.DataFrame(dict(zip(NAMES, X[rows].T, strict=True)))


def shuffled(library=pd, rows=slice(None)):
    columns = {"wind": X[rows, 2], "town": TOWNS[rows], "rain": X[rows, 0], "sun": X[rows, 1]}
    return library.DataFrame(columns)


@pytest.mark.medium
@pytest.mark.parametrize("library", [pd, pl])
def test_columns_are_matched_by_name(library):
    fit, other = jl.ols(frame(library), y), shuffled(library)
    result, pca, lda = (
        jl.inference(fit, other, y),
        jl.pca(frame(library), 2),
        jl.lda(frame(library), TOWNS),
    )
    assert pickle.loads(pickle.dumps(fit)).feature_names == result.feature_names == NAMES
    assert "wind" in repr(fit) and result.ok
    for method in (
        fit.predict,
        pca.transform,
        lda.predict,
        result.prediction_interval,
        lambda X: fit.score(X, y),
    ):
        np.testing.assert_array_equal(method(other), method(X))
    first, second = slice(30), slice(30, None)
    merged = jl.moments(frame(library, first), y[first]).merge(
        jl.moments(frame(library, second)[["sun", "wind", "rain"]], y[second])
    )
    fit = jl.LinearFit.from_moments(merged)
    assert fit.feature_names == NAMES and error(fit.theta, theta(X, y)) < 1e-6


def test_missing_names_are_listed_and_names_compile_nothing():
    fit = jl.ols(frame(), y)
    with pytest.raises(ValueError, match="lacks the columns 'wind'"):
        fit.predict(frame().iloc[:, :2])
    with jax.no_tracing():
        bare, repeated = jl.ols(X, y), jl.ols(frame().set_axis(["a", "a", "b"], axis=1), y)
    assert jax.tree.structure(bare) == jax.tree.structure(fit) and repeated.ok


@pytest.mark.parametrize(
    "held",
    [list, pd.Series, pd.Categorical, pl.Series, lambda a: pl.Series(a, dtype=pl.Categorical)],
)
def test_text_labels_come_back(rng, held):
    table, ids = classes(rng, 60, 3)
    fit, numbered = jl.lda(table, held(TOWNS.tolist())), jl.lda(table, ids)
    assert fit.classes.tolist() == ["Ada", "Bly", "Cox"]
    assert error(fit.eigenvalues, discriminants(table, ids)[0]) < 1e-6
    np.testing.assert_array_equal(fit.predict(table), TOWNS[np.asarray(numbered.predict(table))])
    assert float(fit.score(table, held(TOWNS.tolist()))) == pytest.approx(
        np.mean(fit.predict(table) == TOWNS)
    )


def test_a_missing_label_is_invalid_until_it_is_left_out():
    labels = [np.nan, None, *TOWNS[2:].tolist()]
    assert jl.lda(X, labels).status == jl.Status.INVALID_INPUT
    fit = jl.lda(X, labels, weights=jl.complete_rows(X, labels))
    assert fit.ok and error(fit.eigenvalues, discriminants(X[2:], TOWNS[2:])[0]) < 1e-6


@pytest.mark.medium
def test_groups_by_key_with_gaps():
    holed = frame().assign(sun=lambda f: f.sun.astype("Float32").mask(f.index == 1))
    with pytest.warns(jl.FitWarning, match=r"(?s)\(Ada\).*column 'sun'.*jl\.complete_rows\(X, y\)"):
        jl.ols_by_group(holed, y, TOWNS)
    fits = pickle.loads(
        pickle.dumps(jl.ols_by_group(holed, y, TOWNS, weights=jl.complete_rows(holed, y)))
    )
    right = theta(X[4::3], y[4::3])
    assert error(fits["Ada"].theta, right) < 1e-6 and fits["Ada"].feature_names == NAMES
    assert (
        fits[["Cox", "Ada"]].groups.tolist() == ["Cox", "Ada"]
        and fits[1:]["Cox"].intercept == fits[2].intercept
    )
    np.testing.assert_allclose(
        fits.predict(shuffled()[:2], groups=["Ada", "Oz"]),
        [X[0] @ right[1:] + right[0], np.nan],
        1e-6,
    )
    assert pl.DataFrame(fits.to_table()).row(1) == ("Ada", "rain", pytest.approx(right[1]), "OK")
    with pytest.raises(KeyError, match="Oz"):
        fits["Oz"]


@pytest.mark.slow
def test_chunks_with_other_keys_merge_by_key():
    parts = TOWNS == "Cox", (TOWNS != "Cox") & (y > 13), (TOWNS != "Cox") & (y <= 13)
    first, second, third = (jl.moments(X[part], y[part], groups=TOWNS[part]) for part in parts)
    fits = jl.LinearFit.from_moments(first.merge(second).merge(third))
    assert error(fits["Bly"].theta, theta(X[2::3], y[2::3])) < 1e-6
    first, second = (jl.class_moments(X[part], TOWNS[part]) for part in (parts[0], ~parts[0]))
    fit = jl.LDAFit.from_moments(first.merge(second))
    assert fit.classes[2] == "Cox" and error(fit.means[2], X[::3].mean(0)) < 1e-6


def test_complete_rows_of_any_kind():
    masked = np.ma.masked_equal([[1, 2], [9, 3], [4, 5]], 9)
    for table in masked, pl.DataFrame({"a": [1, None, 4]}), pd.DataFrame({"a": [1, pd.NA, 4]}):
        assert jl.complete_rows(table, [1, 2, np.nan]).tolist() == [True, False, False]
    assert jax.jit(jl.complete_rows)(masked.astype(float).filled(np.nan)).tolist() == [
        True,
        False,
        True,
    ]


def test_mixed_types_get_one_that_holds_them_all(x64):
    counts = 1_790_000_000 + np.arange(60) ** 2 % 97
    assert float(
        jl.ols(frame().assign(sun=counts), (2 * (counts % 1000)).astype("f4")).coef[1]
    ) == pytest.approx(2)
    assert error(jl.ols(X, counts).theta, theta(X, counts)) < 1e-9
