"""Tables are read as they were meant, or refused with a remedy."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from oracles import classes, error, regression, theta
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jaxlinear as jl
from jaxlinear.sklearn import LinearRegression

pytestmark = pytest.mark.usefixtures("quick_compilation")

X, y = regression(np.random.default_rng(0), 60, 3)
FRAME, FITTED = pd.DataFrame(X, columns=list("abc")), theta(X, y)[0] + X @ theta(X, y)[1:]
GROUPS = np.arange(60) % 3
through_jax = jax.jit(lambda result: result)


def test_a_dict_holds_columns_or_one_row():
    fit = jl.ols(FRAME.to_dict("list"), y)
    assert error(fit.predict(FRAME[list("cab")].head(3).to_dict("list")), FITTED[:3]) < 1e-6
    assert fit.predict(FRAME.iloc[0][::-1].to_dict()) == pytest.approx(FITTED[0])
    with pytest.raises(ValueError, match="columns of shapes"):
        fit.predict({"a": [1, 2], "b": [1, 2], "c": [1]})


@pytest.mark.parametrize("other", [FRAME.rename(columns={"b": "B"}), pd.DataFrame(X)])
def test_other_names_are_refused(other):
    with pytest.raises(ValueError, match=r"lacks the columns .*'b'"):
        jl.ols(FRAME, y).predict(other)
    with pytest.raises(ValueError, match=r"lacks the columns .*'b'"):
        jl.moments(FRAME).merge(jl.moments(other))


@pytest.mark.parametrize(
    "table",
    [
        FRAME.assign(b=pd.Categorical(GROUPS)),
        pa.table({"a": X[:, 0], "b": pa.array(GROUPS).dictionary_encode()}),
    ],
)
def test_categories_that_are_numbers_are_refused(table):
    for fit in jl.ols, LinearRegression().fit:
        with pytest.raises(TypeError, match=r"'b' of X is categorical.*get_dummies.*astype"):
            fit(table, y)


@pytest.mark.parametrize(
    "hold", [pd.Series, pl.Series, pa.array, lambda rows: pd.Series(rows, dtype="object")[::1]]
)
def test_a_column_of_vectors_is_a_matrix(hold):
    rows = X.tolist()
    assert error(jl.ols(hold(rows), y).predict(hold(rows)), FITTED) < 1e-6
    gap = hold([None, *rows[1:]])
    fit = jl.ols(gap, y, weights=jl.complete_rows(gap))
    assert error(fit.theta, theta(X[1:], y[1:])) < 1e-6
    with pytest.raises(ValueError, match="different lengths"):
        jl.ols(hold([[1.0], *rows[1:]]), y)


def test_a_fit_that_lost_its_names_takes_only_the_fitted_order():
    fitted = FRAME[list("bca")]  # sorted names would be found again, as those of a dict are
    fit = through_jax(jl.ols(fitted, y))
    assert fit.feature_names is None and error(fit.predict(fitted), FITTED) < 1e-6
    for other in FRAME[list("cab")], FRAME.iloc[0][::-1], FRAME[list("cab")].to_dict("list"):
        with pytest.raises(ValueError, match=r"lost its names.*or an array"):
            fit.predict(other)
    both = jax.jit(lambda fit: (fit.predict(fitted), fit.predict(FRAME[list("cab")])))(fit)
    assert error(both[0], FITTED) < 1e-6 and np.isnan(both[1]).all()
    others = jl.ols(FRAME.add_prefix("other"), y), jl.ols(X, y)
    with jax.no_tracing():
        through_jax(others[0]), through_jax(others[1])


@pytest.mark.medium
def test_moments_that_lost_their_keys_are_not_merged_by_position():
    first, same, other = (
        jl.moments(X, y, groups=np.array(list(keys))[GROUPS]) for keys in ("abc", "abc", "bcd")
    )
    assert first.merge(through_jax(same)).count.tolist() == [40] * 3
    with pytest.raises(ValueError, match=r"differ in their groups.*merge them first"):
        through_jax(first).merge(other)
    assert np.isnan(jax.jit(jl.Moments.merge)(first, other).mean).all()
    with pytest.raises(ValueError, match="differ in their feature names"):
        through_jax(jl.moments(FRAME)).merge(jl.moments(FRAME[list("cab")]))


@pytest.mark.medium
def test_groups_that_are_numbers_are_not_taken_for_places():
    fits = jl.ols_by_group(X, y, GROUPS + 1, "distinct")
    for lost in through_jax(fits), through_jax(jl.ols_by_group(X, y, GROUPS)[1:]):
        with pytest.raises(ValueError, match="lost its names"):
            lost.predict(X, groups=GROUPS + 1)
    assert np.isnan(jax.jit(lambda fits: fits.predict(X, groups=GROUPS + 1))(fits)).all()


@pytest.mark.medium
def test_an_lda_that_lost_its_labels(rng):
    X, ids = classes(rng, 60, 3)
    right = LinearDiscriminantAnalysis().fit(X, ids).predict(X)
    with pytest.raises(ValueError, match=r"lost its names.*np.unique"):
        through_jax(jl.lda(X, np.array(list("xyz"))[ids])).predict(X)
    fit = jl.lda(X, 10 * ids - 10, "distinct")
    for found in through_jax(fit).predict(X), jax.jit(jl.LDAFit.predict)(fit, X):
        np.testing.assert_array_equal(found, 10 * right - 10)


@pytest.mark.medium
@pytest.mark.parametrize("names", [[7, 8, 9], [("a", 1), ("a", 2), ("b", 1)]])
def test_wald_and_tables_take_any_names(names):
    frame = FRAME.set_axis(pd.Index(names), axis=1)
    fit = jl.ols(frame, y)
    result, right = jl.inference(fit, frame, y), sm.OLS(y, sm.add_constant(X.astype(float))).fit()
    assert result.wald({names[1]: 1}).f_value == pytest.approx(right.tvalues[2] ** 2, 1e-5)
    for table in fit.to_table(), result.to_table():
        assert pl.DataFrame(table)["status"].to_list() == ["OK"] * 4
        np.testing.assert_allclose(table["coef"], right.params, 1e-5)


def test_remedies_for_sequences_and_for_a_share_of_the_variance():
    with pytest.raises(ValueError, match=r"vmap.*X.reshape\(-1, d\)"):
        jl.pca(np.ones((2, 5, 3)))
    with pytest.raises(TypeError, match=r"count.*explained_variance_ratio"):
        jl.pca(X, 0.9)
