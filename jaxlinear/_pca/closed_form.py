"""Principal component analysis in closed form."""

from functools import partial

import jax
from jax import Array

from .._core import inputs
from .._core.inputs import Data
from .._core.result import warn
from .._core.rows import Rows
from .._kernels.shards import on_any_mesh
from .fit import PCAFit, component_count, pca_fit
from .routes import sketch_size
from .solve import METHODS, solve_rows


def pca(
    X: Data,
    n_components: int | None = None,
    *,
    weights: Data = None,
    standardize: bool = False,
    whiten: bool = False,
    method: str = "auto",
    key: Array | None = None,
) -> PCAFit:
    """The unit vectors a that maximise aᵀΣa: Σa = λa, the largest λ first.

    Args:
        X: (m, d).
        n_components: k, at most min(m, d), which is the default.
        weights: (m,), relative. A row of weight zero is absent, whatever it holds.
        standardize: first divide each column by its standard deviation.
        whiten: make `transform` return scores of unit variance.
        method: "auto" takes the covariance of tall data, and the SVD if the data is wide or a
            kept variance is too small for the covariance. Given a `key`, it takes "randomized"
            for a few components of a large matrix. "covariance" and "svd" force one route.
        key: a JAX random key for "randomized".

    >>> import jaxlinear as jl
    >>> jl.pca([[0, 1], [2, 1], [4, 1]], 1).explained_variance.round(4).tolist()
    [4.0]
    """
    rows = inputs.rows(X, None, weights)
    k = components_of(rows, n_components)
    method = inputs.option(method, "method", METHODS)
    if (
        method == "auto"
        and key is not None
        and 20 * sketch_size(k, rows.X.shape) <= min(rows.X.shape)
    ):
        method = "randomized"
    fit = _fit(
        rows,
        inputs.random_key(key, "method='randomized'") if method == "randomized" else None,
        k=k,
        standardize=inputs.boolean(standardize, "standardize"),
        whiten=inputs.boolean(whiten, "whiten"),
        method=method,
    )
    warn(fit)
    return fit


def components_of(rows: Rows, n_components: int | None) -> int:
    m, d = rows.X.shape
    return component_count(n_components, min(m, d), f"{m} rows of {d} features")


@partial(jax.jit, static_argnames=("k", "standardize", "whiten", "method"))
@on_any_mesh
def _fit(
    rows: Rows, key: Array | None, *, k: int, standardize: bool, whiten: bool, method: str
) -> PCAFit:
    return pca_fit(*solve_rows(rows, key, k, standardize, method), standardize, whiten)
