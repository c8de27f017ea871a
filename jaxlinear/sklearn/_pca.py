"""PCA as an estimator."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import jax
import numpy as np
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from .._api import matching, options
from .._models.pca.closed_form import pca
from .._models.pca.fit import PCAFit
from .._moments import moments
from ._base import FLOATS, Transformer

LEAST_LEFT_OUT = 1e-2
_METHODS = {
    "auto": "auto",
    "arpack": "auto",
    "full": "svd",
    "covariance_eigh": "covariance",
    "randomized": "randomized",
}


class PCA(Transformer):
    """`jaxlinear.pca`. A float `n_components` keeps the fewest that explain more than that share.

    The attributes are `components_`, `mean_`, `explained_variance_`, `explained_variance_ratio_`,
    `singular_values_`, `noise_variance_`, `n_components_`, `n_samples_` and `status_`. The
    parameters that tune scikit-learn's iterations change nothing: ours run until they settle.
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.random_state = random_state
        self.copy, self.tol, self.iterated_power = copy, tol, iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to these rows alone."""
        X, _, _ = self._training_data(X, None, None, reset=True)
        method = _METHODS[options.choice(self.svd_solver, "svd_solver", tuple(_METHODS))]
        key = None
        if method == "randomized":
            key = jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))
        self._moments = None
        with jax.enable_x64(True):
            if self._worth_summarising(X):
                self._accumulate(moments(X))
            return self._store(
                lambda k, whiten: pca(X, k, whiten=whiten, method=method, key=key),
                len(X),
            )

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Fit to these rows and all earlier ones, through their moments."""
        X, _, _ = self._training_data(X, None, None, reset=self._is_new())
        with jax.enable_x64(True):
            seen = self._accumulate(moments(X))
            return self._store(
                lambda k, whiten: PCAFit.from_moments(seen, k, whiten=whiten), int(seen.count)
            )

    def transform(self, X: Any) -> np.ndarray:
        """The scores of X."""
        return self._apply("transform", X)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows that have the scores X."""
        check_is_fitted(self, "_fit")
        scores = matching.by_number(X, "X")
        with jax.enable_x64(True):
            return np.array(self._fit.inverse_transform(check_array(scores, dtype=FLOATS)))

    def get_covariance(self) -> np.ndarray:
        """That of probabilistic PCA: the components' variances, and `noise_variance_` elsewhere."""
        check_is_fitted(self, "_fit")
        excess = np.maximum(self.explained_variance_ - self.noise_variance_, 0)
        noise = self.noise_variance_ * np.eye(self.n_features_in_, dtype=excess.dtype)
        return self.components_.T * excess @ self.components_ + noise

    def get_precision(self) -> np.ndarray:
        """The inverse of `get_covariance`."""
        return np.linalg.inv(self.get_covariance())

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log-likelihood under probabilistic PCA."""
        centred, covariance = self._checked(X) - self.mean_, self.get_covariance()
        distances = np.sum(centred * np.linalg.solve(covariance, centred.T).T, 1)
        return -(distances + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(np.mean(self.score_samples(X)))

    def _store(self, solve: Callable[[Any, bool], PCAFit], n_samples: int) -> Self:
        k: Any = self.n_components
        self._refuse(n_components=isinstance(k, str))
        most = min(n_samples, self.n_features_in_)
        if isinstance(k, Real) and not isinstance(k, Integral):
            if not 0 < float(k) < 1:
                raise ValueError(f"n_components is {k}; pass a count, or a share between 0 and 1")
            shares = np.cumsum(np.asarray(solve(None, False).explained_variance_ratio))
            k = min(int(np.searchsorted(shares, float(k), side="right")) + 1, most)
        k = most if k is None else options.integer(k, "n_components", 1, most)
        fit = self._keep(solve(k, self.whiten))
        self.components_, self.mean_ = fit.components, fit.mean
        self.explained_variance_ = variances = fit.explained_variance
        self.explained_variance_ratio_ = shares = fit.explained_variance_ratio
        self.singular_values_ = np.sqrt(variances * (n_samples - 1))
        self.n_components_, self.n_samples_ = len(variances), n_samples
        self.noise_variance_ = 0.0
        if k < most and shares.sum() < 1 - LEAST_LEFT_OUT:
            self.noise_variance_ = (
                (variances[0] / shares[0] - variances.sum()) / (most - k) if shares[0] else 0.0
            )
        elif k < most:  # so little is left out that subtracting from the total would lose it
            self.noise_variance_ = np.asarray(solve(most, False).explained_variance)[k:].mean()
        return self

    def _output_count(self) -> int:
        return self.n_components_
