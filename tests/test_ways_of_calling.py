"""The answer does not depend on how a fit is called, and no option or name is ignored."""

import re
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from oracles import classes, error, scatters, theta
from routes import explicit_float64

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("optimised_in_ci")

X, LABELS = classes(np.random.default_rng(0), 30, 3)
y = X @ np.array([1, -2, 3], "f4") + np.cos(np.arange(30, dtype="f4"))
COLUMNS = dict(zip(["width", "age", "price"], X.T, strict=True))
KEY = np.zeros(2, "u4")


def test_far_classes_under_jit(rng):
    rows, labels = classes(rng, 1000, 3)
    rows[:, 1] += 4e6 * labels
    seen = jax.jit(partial(jl.class_moments, n_classes=3))(rows, labels)
    assert error(seen.within_scatter, scatters(rows, labels)[1]) < 1e-6


@pytest.mark.medium
def test_far_rows_wherever_they_lie_are_right_or_flagged(rng):
    """Without weights, the sums are taken about the median of a few rows."""
    rows = rng.normal(size=(12, 1000, 3))
    far = np.geomspace(1e3, 1e7, 12)[:, None, None] * [1, 1.1, 0.9]
    rows[:, [0, 230, 500, 540, 999]] += far
    rows, targets = (
        rows.astype("f4"),
        (rows @ [1, -2, 1.3] + rng.normal(size=(12, 1000))).astype("f4"),
    )
    fits = jax.device_get(jax.vmap(jl.ols)(rows, targets))
    assert fits.ok[:4].all()
    for i in np.flatnonzero(fits.ok):
        assert error(fits.coef[i], theta(rows[i], targets[i])[1:]) < 1e-3


@pytest.mark.parametrize("dtype", ["f8", pytest.param("i8", marks=pytest.mark.medium)])
def test_explicit_64_bit_arrays_keep_their_digits_under_jit(dtype):
    far = (np.round(100 * X).astype(int) + 10**12).astype(dtype)
    with explicit_float64():
        fit = jax.jit(jl.ols)(jnp.asarray(far, dtype), y)
    assert fit.ok and error(fit.coef, theta(far - 10**12, y)[1:]) < 1e-6


def test_a_jitted_fit_takes_its_dict_in_any_order():
    fit, right = jax.jit(jl.ols)(COLUMNS, y), np.c_[np.ones(30), X] @ theta(X, y)
    for found in fit.predict(COLUMNS), fit.predict(pd.DataFrame(COLUMNS)):
        assert error(found, right) < 1e-6
    assert error(jax.jit(lambda fit: fit.predict(COLUMNS))(fit), right) < 1e-6
    with pytest.raises(ValueError, match="JAX sorts the keys"):
        fit.predict(dict(zip("abc", X.T, strict=True)))


def test_inverse_transform_reads_names():
    frame = pd.DataFrame(COLUMNS)
    white, axes = jl.whitening(frame), jl.pca(frame)
    for fit, names in (
        (white, list(COLUMNS)),
        (white, ["w0", "w1", "w2"]),
        (axes, ["PC1", "PC2", "PC3"]),
    ):
        scores = pd.DataFrame(np.asarray(fit.transform(frame)), columns=names)
        assert error(fit.inverse_transform(scores[names[::-1]]), X) < 1e-6
    with pytest.raises(ValueError, match="lacks the columns 'width'"):
        white.inverse_transform(frame.rename(columns={"width": "height"}))


REFUSED = {
    "ridge_cv": ("pass folds=5", lambda: jl.ridge_cv(X, y, [1.0], n_folds=5)),
    "lda_cv": ("pass folds=10", lambda: jl.lda_cv(X, LABELS, [0.5], n_folds=10)),
    "fold keys": (
        "n_folds is 3",
        lambda: jl.ridge_cv(X, y, [1.0], folds=list("ab") * 15, n_folds=3),
    ),
    "group keys": ("n_groups is 3", lambda: jl.ols_by_group(X, y, list("ab") * 15, 3)),
    "windows": ("n_groups", lambda: jl.moments(X, groups=LABELS, n_groups=3, window=5)),
    "ols_gd": ("key is given", lambda: jl.ols_gd(X, y, key=KEY)),
    "pca_gd": ("key is given", lambda: jl.pca_gd(X, 1, init=X[:1], key=KEY)),
    "lda_gd": ("key is given", lambda: jl.lda_gd(X, LABELS, init=X[:2], key=KEY)),
    "index": (r"y.loc\[X.index\].*to_numpy", lambda: jl.ols(pd.DataFrame(X), pd.Series(y)[::-1])),
    "args": (
        "same index",
        lambda: jl.descend(jl.losses.mse, X[0], pd.DataFrame(X), pd.Series(y)[::-1]),
    ),
    "underflow": ("column 0 of X.*too small", lambda: jl.moments(X.astype(float) * [1e-60, 1, 1])),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_be_ignored_or_misread_is_refused(name):
    message, call = REFUSED[name]
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "fit", [jl.ols, jl.lstsq, lambda X, _: jl.pca(X), lambda X, _: jl.moments(X), jl.ols_gd]
)
def test_an_export_with_symbolic_rows_says_what_to_do(fit):
    (m,) = jax.export.symbolic_shape("m")
    shapes = jax.ShapeDtypeStruct((m, 3), "f4"), jax.ShapeDtypeStruct((m,), "f4")
    with pytest.raises(TypeError, match=r"symbolic shape.*fixed number of rows"):
        jax.export.export(jax.jit(fit))(*shapes)


@pytest.mark.medium
@pytest.mark.parametrize(("of_a", "of_b"), [(1j, 1), (1, 1j), (1j, 1j)])
def test_complex_data_under_the_transfer_guard(of_a, of_b):
    a, b = X + of_a * X[::-1], y + of_b * y[::-1]
    on_device = jax.device_put((a, b))
    with jax.transfer_guard("disallow"):
        found = jl.lstsq(*on_device).x, jl.normal_equation(*on_device)
    for x in found:
        np.testing.assert_allclose(x, np.linalg.lstsq(a.astype(complex), b)[0], rtol=1e-5)


@pytest.mark.medium
def test_no_float64_is_taken_apart_into_bits_for_a_tpu(x64):
    def everything(X, y):
        return (
            jl.ols(X, y, method="precise").predict(X),
            jl.ols(X.astype("f4"), y.astype("f4"), weights=y),
            jl.ols_gd(X, y),
            jl.pca_gd(X, 1),
            jl.lda_gd(X, LABELS, 3),
            jl.pca(X, 1, method="randomized", key=KEY),
        )

    traced = jax.jit(everything).trace(X.astype(float), y.astype(float))
    casts = re.findall(r"bitcast_convert.*", traced.lower(lowering_platforms=("tpu",)).as_text())
    assert casts and not [cast for cast in casts if "f64" in cast]


@pytest.mark.slow
def test_the_compiler_has_nothing_to_say_about_a_tall_table():
    script = """
import numpy as np, jaxlinear as jl
X, labels = np.random.default_rng(0).normal(size=(600_000, 3)).astype("f4"), np.arange(600_000) % 3
print(jl.ols(X[:, 1:], X[:, 0]).score(X[:, 1:], X[:, 0]), jl.lda(X, labels).score(X, labels))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "onstant folding" not in run.stderr
