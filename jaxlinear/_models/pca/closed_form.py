"""Principal component analysis in closed form."""

from jax import Array

from ..._api import inputs, options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.messages import advice_for
from ..._api.padding import padded
from ..._factor import ROUTE_FOR, Method, factorise, summarise
from ..._factor.pairs import flagged_at_ties
from ..._math.rows import Rows
from .fit import PCAFit, component_count, pca_fit, rescaled

METHODS: dict[str, Method] = {"auto": "auto", "fast": "fast", "covariance": "normal", "svd": "svd"}


def pca(
    X: Data,
    n_components: int | None = None,
    *,
    weights: Data = None,
    center: bool = True,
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
        center: with False no mean is taken off, which gives the truncated SVD: `mean` is zero, and
            `explained_variance` holds the squared singular values over m − 1.
        standardize: first divide each column by its standard deviation.
        whiten: make `transform` return scores of unit variance.
        method: "auto" decomposes the covariance, and takes an SVD if a kept variance is too small
            for that. For a few components of a large matrix it first tries iteration.
            "fast" multiplies in the data's own type, and is within 1% or flagged.
            "covariance", "svd" and "randomized", which only iterates, force one route.
        key: a JAX random key for "randomized".

    >>> import jaxlinear as jl
    >>> jl.pca([[0, 1], [2, 1], [4, 1]], 1).explained_variance.round(4).tolist()
    [4.0]
    """
    table = inputs.table(X, None, weights)
    method = options.choice(method, "method", (*METHODS, "randomized"))
    if key is not None and method != "randomized":
        raise ValueError(f"method={method!r} takes no key; drop it, or pass method='randomized'")
    k = components_of(table.rows, n_components)
    fit = _fit(
        table.rows if k == len(table.rows.X) else padded(table.rows),  # or the last could tie
        options.random_key(key, "method='randomized'") if method == "randomized" else None,
        k=k,
        center=options.boolean(center, "center"),
        standardize=options.boolean(standardize, "standardize"),
        whiten=options.boolean(whiten, "whiten"),
        method=METHODS.get(method, "auto"),
    )
    return table.deliver(flagged_at_ties(fit, fit.explained_variance), advice=advice_for(method))


def components_of(rows: Rows, n_components: int | None) -> int:
    m, d = rows.X.shape
    return component_count(n_components, min(m, d), f"{m} rows of {d} features")


@compiled_fit("k", "center", "standardize", "whiten", "method")
def _fit(
    rows: Rows,
    key: Array | None,
    *,
    k: int,
    center: bool,
    standardize: bool,
    whiten: bool,
    method: Method,
) -> PCAFit:
    route = ROUTE_FOR[method] if key is None else "rows"
    summary = summarise(rows, route=route, eigenpairs=k).centred_if(center)
    axes = factorise(rescaled(summary, standardize), method=method).eigenpairs(k, key)
    return pca_fit(axes, summary, standardize, whiten, rows.X.dtype)
