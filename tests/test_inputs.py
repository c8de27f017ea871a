"""Data as users hold it, and the one rule for failure."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from oracles import error, theta

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("quick_compilation")

X = np.random.default_rng(1).integers(0, 2, (20, 3)).astype("f4")
y = np.arange(20, dtype="f4")
labels = np.arange(20) % 2
FORMS = {
    "list": lambda a: a.tolist(),
    "bool": lambda a: a.astype(bool),
    "uint8": lambda a: a.astype("u1"),
    "float16": lambda a: a.astype("f2"),
    "bfloat16": lambda a: jnp.asarray(a, jnp.bfloat16),
    "big-endian": lambda a: a.astype(">f4"),
    "fortran": np.asfortranarray,
    "object": lambda a: a.astype(object),
    "masked": np.ma.asarray,
    "pandas": lambda a: pd.DataFrame(a).astype({0: bool, 1: "Int64", 2: "Float32"}),
    "polars arrays": pl.Series,
    "polars": lambda a: pl.DataFrame(a).cast({"column_0": pl.Boolean, "column_1": pl.Int64}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(form):
    fit = jl.ols(FORMS[form](X), pd.Series(y))
    assert fit.coef.dtype == np.float32
    assert error(fit.theta, theta(X, y)) < 1e-5
    assert error(fit.predict(FORMS[form](X)), X @ theta(X, y)[1:] + theta(X, y)[0]) < 1e-5


def test_large_integers_do_not_wrap():
    big = pd.DataFrame(X.astype("i8") * 2**40 + 2**42)
    assert error(jl.ols(big, y).theta, theta(big, y)) < 1e-5
    assert jl.lda(X, np.r_[2**32, labels[1:]], 2).status == jl.Status.INVALID_INPUT


@pytest.mark.medium
def test_float32_stays_float32_under_x64(x64):
    assert jl.ridge(X, labels, 1.0, weights=np.ones(20)).coef.dtype == np.float32
    assert jl.pca(X.astype(int)).components.dtype == np.float64


def holed(value):
    return [[value, 0, 0], *X[1:].tolist()]


INVALID = {
    "nan": lambda: jl.ols(holed(np.nan), y),
    "infinity": lambda: jl.ols(holed(np.inf), y),
    "beyond float32": lambda: jl.ols(holed(1e300), y),
    "none": lambda: jl.ols(holed(None), y),
    "pandas": lambda: jl.ols(pd.DataFrame(holed(None), dtype="Int64"), y),
    "polars": lambda: jl.ols(pl.DataFrame(holed(None), orient="row"), y),
    "masked": lambda: jl.ols(np.ma.masked_equal(holed(9), 9), y),
    "target": lambda: jl.ols(X, np.r_[-np.inf, y[1:]]),
    "negative weight": lambda: jl.ridge(X, y, 1, weights=y - 1),
    "no weight": lambda: jl.ridge(X, y, 1, weights=0 * y),
    "negative alpha": lambda: jl.ridge(X, y, -1, weights=y),
    "no rows": lambda: jl.ols(X[:0], y[:0]),
    "pca": lambda: jl.pca(holed(np.inf)),
    "lda": lambda: jl.lda(holed(np.inf), labels),
    "negative label": lambda: jl.lda(X, labels - 1, 2),
    "fractional label": lambda: jl.lda(X, labels / 2, 2),
    "shrinkage": lambda: jl.lda(X, labels, shrinkage=1.5),
    "prior": lambda: jl.lda(X, labels, priors=[-1, 2]),
}


@pytest.mark.parametrize("case", INVALID)
def test_bad_values_give_nan_and_one_warning(case):
    with pytest.warns(jl.FitWarning, match="INVALID_INPUT") as caught:
        fit = INVALID[case]()
    assert [warning.filename for warning in caught] == [__file__]
    assert fit.status == jl.Status.INVALID_INPUT
    assert all(np.isnan(leaf).all() for leaf in jax.tree.leaves(fit) if leaf.dtype.kind == "f")
    with pytest.raises(jl.FitError, match="INVALID_INPUT"):
        fit.check()


def test_nothing_warns_inside_a_transformation():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit = jax.jit(jl.ols)(X[:, [0, 0, 1]], y)
    assert fit.status == jl.Status.RANK_DEFICIENT and "RANK_DEFICIENT" in repr(fit)


WRONG = {
    "20 rows but y has 19": lambda: jl.ols(X, y[1:]),
    "20 rows but weights has 19": lambda: jl.pca(X, weights=y[1:]),
    r"X must be 2-D.*\[:, None\]": lambda: jl.ols(y, y),
    "X must be 2-D.*vmap.*reshape": lambda: jl.pca(X[None]),
    "X .*text.*encode": lambda: jl.pca([["1", "2"]]),
    "X .*complex.*real": lambda: jl.pca(X + 1j),
    "column 'cut' of X .*text.*get_dummies": lambda: jl.pca(
        pd.DataFrame({"a": [1], "cut": ["Fair"]})
    ),
    "column 'hue' of X .*text": lambda: jl.pca(pl.DataFrame({"a": [1], "hue": ["D"]})),
    "column 'day' of X .*dates": lambda: jl.pca(pd.DataFrame({"day": pd.to_datetime([0])})),
    "different lengths": lambda: jl.pca([[1, 2], [3]]),
    "y is None": lambda: jl.ols(X, None),
    "n_components is 4.*at most 3": lambda: jl.pca(X, 4),
    "n_components is 2.*at most 1": lambda: jl.lda(X, labels, n_components=2),
    "must be a count": lambda: jl.pca(X, 0.9),
    "method is 'lu'.*'qr'": lambda: jl.ols(X, y, method="lu"),
    "needs a random key": lambda: jl.pca(X, 1, method="randomized"),
    "alpha has shape": lambda: jl.ridge(X, y, [1, 2]),
    "n_classes is 3, but there are 2": lambda: jl.lda(X, ["a", "b"] * 10, 3),
    "n_classes cannot be inferred": lambda: jax.jit(jl.lda)(X, labels),
    "n_components is traced": lambda: jax.jit(jl.pca)(X, 2),
    "shrinkage is 'oas'": lambda: jl.lda(X, labels, shrinkage="oas"),
    "expects 3 columns": lambda: jl.ols(X, y).predict(X[:, :2]),
    "optimizer is": lambda: jl.ols_gd(X, y, optimizer=optax.adam),
    "gradient is 'exact'": lambda: jl.ols_gd(X, y, gradient="exact"),
    "batch_size needs a random key": lambda: jl.ols_gd(X, y, batch_size=4),
    "init has shape": lambda: jl.ols_gd(X, y, init=np.zeros(3)),
    "theta has shape": lambda: jl.losses.mse(np.zeros(3), X, y[:, None]),
    "groups mixes keys": lambda: jl.ols_by_group(X, y, ["a", 1] * 10),
    "window is 3, but each fit needs 4": lambda: jl.rolling_ols(X, y, 3),
    "halflife is 0; pass a positive": lambda: jl.rolling_ols(X, y, 9, halflife=0),
    "needs a window or a halflife": lambda: jl.rolling_ols(X, y),
    "factor is -1": lambda: jl.moments(X).decay(-1),
    "penalty_weights has shape": lambda: jl.ridge(X, y, 1, penalty_weights=[1, 2]),
    "clusters has 3 columns": lambda: jl.inference(jl.ols(X, y), X, y, cov="cluster", clusters=X),
    "theta has 4 entries.*intercept": lambda: jl.inference(jl.ols(X, y), X, y).wald([[1, 0, 0]]),
    "n_groups is 'all'.*'distinct'": lambda: jl.ols_by_group(X, y, labels, "all"),
    "y.argmax": lambda: jl.lda(X, np.eye(2)[labels]),
    "loss returned shape": lambda: jl.descend(lambda x: x**2, y),
    "structure of params": lambda: jl.descend(
        lambda p: p["a"] ** 2, {"a": 1}, gradient=lambda p: 1
    ),
    "cov='cluster' together with clusters": lambda: jl.inference(jl.ols(X, y), X, y, cov="cluster"),
    "cov='HAC' together with lags": lambda: jl.inference(jl.ols(X, y), X, y, lags=2),
    "n_groups would be": lambda: jl.ols_by_group(X, y, labels + 10**9),
    "alphas has shape": lambda: jl.ridge_cv(X, y, []),
    "folds is 21": lambda: jl.ridge_cv(X, y, [1], folds=21),
    "different shapes": lambda: jl.moments(X).merge(jl.moments(X, y)),
    "holds no targets": lambda: jl.LinearFit.from_moments(jl.moments(X)),
    "class_moments": lambda: jl.LDAFit.from_moments(jl.moments(X)),
    "cov is 'HC4'": lambda: jl.inference(jl.ols(X, y), X, y, cov="HC4"),
}


@pytest.mark.parametrize("message", WRONG)
def test_wrong_shapes_types_and_options_raise(message):
    with pytest.raises((TypeError, ValueError), match=message):
        WRONG[message]()
