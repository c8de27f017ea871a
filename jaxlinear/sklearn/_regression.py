"""Least squares and ridge as estimators."""

from numbers import Real
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_scalar

from .._moments import moments
from .._regression.closed_form import ridge
from .._regression.fit import LinearFit
from ._base import Estimator


class _Regression(MultiOutputMixin, RegressorMixin, Estimator):
    fit_intercept: bool
    method: str

    def _alpha(self) -> float:
        return 0.0

    def _data(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> tuple[Any, Any, Any]:
        X, y, weights = self._training_data(
            X, y, sample_weight, reset, multi_output=True, y_numeric=True
        )
        return self._padded(X, y.astype(X.dtype), weights)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to these rows alone."""
        X, y, weights = self._data(X, y, sample_weight, reset=True)
        self._moments = None
        with jax.enable_x64(True):
            if self._worth_summarising(X):
                self._accumulate(moments(X, y, weights=weights))
            return self._store(
                ridge(
                    X,
                    y,
                    self._alpha(),
                    weights=weights,
                    intercept=self.fit_intercept,
                    method=self.method,
                )
            )

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to these rows and all earlier ones, through their moments."""
        X, y, weights = self._data(X, y, sample_weight, reset=self._is_new())
        with jax.enable_x64(True):
            seen = self._accumulate(moments(X, y, weights=weights))
            return self._store(
                LinearFit.from_moments(seen, self._alpha(), intercept=self.fit_intercept)
            )

    def predict(self, X: Any) -> np.ndarray:
        """X @ coef_.T + intercept_."""
        return self._apply("predict", X)

    def _store(self, fit: LinearFit) -> Self:
        fit = self._keep(fit)
        self.coef_, self.intercept_, self.rank_ = fit.coef.T, fit.intercept[()], int(fit.rank)
        return self


class LinearRegression(_Regression):
    """`jaxlinear.ols`, with the attributes `coef_`, `intercept_`, `rank_` and `status_`.

    >>> from jaxlinear.sklearn import LinearRegression
    >>> LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).coef_.round(9).tolist()
    [2.0]
    """

    def __init__(self, *, fit_intercept: bool = True, method: str = "auto") -> None:
        self.fit_intercept = fit_intercept
        self.method = method


class Ridge(_Regression):
    """`jaxlinear.ridge`, with the attributes `coef_`, `intercept_`, `rank_` and `status_`."""

    def __init__(
        self, alpha: float = 1.0, *, fit_intercept: bool = True, method: str = "auto"
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.method = method

    def _alpha(self) -> float:
        return check_scalar(
            self.alpha, "alpha", Real, min_val=0, max_val=np.inf, include_boundaries="left"
        )
