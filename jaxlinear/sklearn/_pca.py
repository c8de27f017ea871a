"""PCA as an estimator."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from .._api import inputs
from .._moments import moments
from .._pca.closed_form import pca
from .._pca.fit import PCAFit
from ._base import FLOATS, Estimator

_METHODS = {
    "auto": "auto",
    "full": "svd",
    "covariance_eigh": "covariance",
    "randomized": "randomized",
}


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """`jaxlinear.pca`. A float `n_components` keeps the fewest that explain more than that share.

    The attributes are `components_`, `mean_`, `explained_variance_`, `explained_variance_ratio_`,
    `singular_values_`, `noise_variance_`, `n_components_`, `n_samples_` and `status_`.
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        whiten: bool = False,
        svd_solver: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to these rows alone."""
        X, _, _ = self._training_data(X, None, None, reset=True)
        method = _METHODS[inputs.option(self.svd_solver, "svd_solver", tuple(_METHODS))]
        key = None
        if method == "randomized":
            key = jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))
        self._moments = None
        rows, _, weights = self._padded(X, None, None)
        with jax.enable_x64(True):
            if self._worth_summarising(X):
                self._accumulate(moments(rows, weights=weights))
            return self._store(
                lambda k, whiten: pca(
                    rows, k, weights=weights, whiten=whiten, method=method, key=key
                ),
                len(X),
            )

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Fit to these rows and all earlier ones, through their moments."""
        X, _, _ = self._training_data(X, None, None, reset=self._is_new())
        rows, _, weights = self._padded(X, None, None)
        with jax.enable_x64(True):
            seen = self._accumulate(moments(rows, weights=weights))
            return self._store(
                lambda k, whiten: PCAFit.from_moments(seen, k, whiten=whiten), int(seen.count)
            )

    def transform(self, X: Any) -> np.ndarray:
        """The scores of X."""
        return self._apply("transform", X)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows that have the scores X."""
        check_is_fitted(self, "_fit")
        with jax.enable_x64(True):
            return np.array(self._fit.inverse_transform(check_array(X, dtype=FLOATS)))

    def _store(self, solve: Callable[[Any, bool], PCAFit], n_samples: int) -> Self:
        k: Any = self.n_components
        most = min(n_samples, self.n_features_in_)
        if isinstance(k, Real) and not isinstance(k, Integral):
            if not 0 < float(k) < 1:
                raise ValueError(f"n_components is {k}; pass a count, or a share between 0 and 1")
            shares = np.cumsum(np.asarray(solve(None, False).explained_variance_ratio))
            k = min(int(np.searchsorted(shares, float(k), side="right")) + 1, most)
        fit = self._keep(solve(most if k is None else k, self.whiten))
        self.components_, self.mean_ = fit.components, fit.mean
        self.explained_variance_ = variances = fit.explained_variance
        self.explained_variance_ratio_ = shares = fit.explained_variance_ratio
        self.singular_values_ = np.sqrt(variances * (n_samples - 1))
        self.n_components_, self.n_samples_ = len(variances), n_samples
        left_out = variances[0] / shares[0] - variances.sum() if shares[0] > 0 else 0
        self.noise_variance_ = (
            max(left_out, 0) / (most - len(variances)) if most > len(variances) else 0.0
        )
        return self

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
