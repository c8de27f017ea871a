"""Writes the installed release's pickles.

Release 0.1 is 73a266a, 0.2 is cbb3549, 0.3 is 13ea62a and 0.4 is e1d3d57.
"""

import pickle
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxlinear as jl
from jaxlinear.sklearn import PCA, LinearDiscriminantAnalysis, LinearRegression, Ridge


def data(dtype):
    rng = np.random.default_rng(0)
    labels = np.arange(40) % 3
    X = rng.normal(size=(40, 3)) * [3, 2, 1] + rng.normal(size=(3, 3))[labels] + 10
    return X.astype(dtype), (X @ [1, 2, 3] + rng.normal(size=40)).astype(dtype), labels


def results(X, y, labels):
    fit, (descended, trace) = jl.ols(X, y), jl.ols_gd(X, y, steps=50, keep_iterates=True)
    near = np.c_[X[:, 0], X[:, 0] + 1e-3 * X[:, 1]]
    return {
        "data": (X, y, labels),
        "ols": fit,
        "groups": jl.ols_by_group(X, y, labels),
        "pca": jl.pca(X, 2, whiten=True),
        "lda": jl.lda(X, labels),
        "ridge_cv": jl.ridge_cv(X, y, [0.1, 100]),
        "inference": jl.inference(fit, pd.DataFrame(X, columns=["a", "b", "c"]), y),
        "trace": trace,
        "comparison": jl.compare(fit, descended, trace),
        "curvature": jl.curvature(X),
        "gradient_check": jl.check_gradient(jl.losses.mse, jl.losses.mse_grad, X[0], X, y),
        "vif": jl.vif(pd.DataFrame(X, columns=["a", "b", "c"])),
        "moments": jl.moments(X[:10], y[:10]).merge(jl.moments(X[10:20], y[10:20])),
        "group_moments": jl.moments(X, y, groups=labels),
        "class_moments": jl.class_moments(X[:20], labels[:20], 3),
        "correlated_moments": jl.moments(near, y),
        "offset_moments": jl.moments(X + 1e9, y),
        "LinearRegression": LinearRegression().fit(X[:20], y[:20]),
        "Ridge": Ridge(2.0).fit(X[:20], y[:20]),
        "PCA": PCA(2).fit(X[:20]),
        "LDA": LinearDiscriminantAnalysis().fit(X[:20], np.array(["x", "y", "z"])[labels[:20]]),
    }


def results_since_the_second_release(X, y, labels):
    from jaxlinear.sklearn import RidgeCV

    frame, names = pd.DataFrame(X, columns=["a", "b", "c"]), np.array(["x", "y", "z"])[labels]
    by_name = jl.ols_by_group(frame, y, names)
    return {
        "named_groups": by_name,
        "named_moments": jl.moments(frame[:20], y[:20], groups=names[:20]),
        "named_lda": jl.lda(frame, names),
        "group_inference": jl.inference(by_name, frame, y, groups=names, cov="HC1"),
        "rolling": jl.rolling_ols(X, y, 10),
        "window_moments": jl.moments(X, y, window=10),
        "lda_cv": jl.lda_cv(X, labels, [0.25], folds=2),
        "RidgeCV": RidgeCV([0.1, 100]).fit(X, y),
    }


def results_since_the_third_release(X, y, labels):
    frame, years = pd.DataFrame(X, columns=["a", "b", "c"]), 2000 + labels
    found = jl.inference(jl.ols(frame, y), frame, y)
    return {
        "minimum": jl.descend(lambda x, goal: ((x - goal) ** 2).sum(), 0 * X[0], X[0])[0],
        "wald": found.wald({"a": 1}),
        "no_intercept": jl.ridge(X, np.c_[y, -y], [1, 2], intercept=False),
        "years": jl.ols_by_group(frame, y, years, "distinct"),
        "lda_of_years": jl.lda(frame, years, "distinct"),
        "decayed_moments": jl.moments(frame[:20], y[:20]).decay(0.5),
    }


def results_since_the_fourth_release(X, y, labels):
    far = X.astype(float) + 1e9
    far_fit = jl.ols(far, y)
    return {
        "far_ols": far_fit,
        "far_targets": jl.ols_by_group(far, np.c_[y, -y], labels),
        "far_inference": jl.inference(far_fit, far, y),
        "far_pca": jl.pca(far, 2),
        "far_lda": jl.lda(far, labels, n_components=1),
        "lda_batch": jax.vmap(lambda X: jl.lda(X, labels, 3))(np.stack([X, 2 * X])),
        "whitening": jl.whitening(far),
        "wide_whitening": jl.whitening(X[:2], 0.5),
        "lstsq": jl.lstsq(X, y),
        "eigenpairs": jl.eigenpairs(X.T @ X),
        "from_covariance": jl.Moments.from_covariance(np.cov(X.T), 40),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    release = jl.__version__.rsplit(".", 1)[0]
    for dtype in ("float32", "float64"):
        with jax.enable_x64(dtype == "float64"):
            found = results(*data(dtype))
            if release != "0.1":
                found |= results_since_the_second_release(*data(dtype))
            if release not in ("0.1", "0.2"):
                found |= results_since_the_third_release(*data(dtype))
            if release not in ("0.1", "0.2", "0.3"):
                found |= results_since_the_fourth_release(*data(dtype))
            stored = {name: pickle.dumps(value) for name, value in found.items()}
        (Path(__file__).parent / release / f"{dtype}.pickle").write_bytes(pickle.dumps(stored))
