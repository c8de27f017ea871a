"""What the estimators share: validation, precision, and the moments behind `partial_fit`."""

from typing import Any

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from .._api.status import Status

FLOATS = [np.float64, np.float32]
SMALL = 256
PADDED_SIZE = 2**18


class Estimator(BaseEstimator):
    """It stores NumPy arrays only, so that float64 survives pickling while JAX's x64 is off."""

    _fit: Any
    _moments: Any

    def _training_data(
        self, X: Any, y: Any, sample_weight: Any, reset: bool, **checks: Any
    ) -> tuple[Any, Any, Any]:
        if self.__sklearn_tags__().target_tags.required:
            X, y = validate_data(self, X, y, reset=reset, dtype=FLOATS, **checks)
        else:
            X = validate_data(self, X, reset=reset, dtype=FLOATS, **checks)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(
                sample_weight, X, dtype=X.dtype, ensure_non_negative=True
            )
        return X, y, sample_weight

    @staticmethod
    def _padded(X: np.ndarray, y: Any, weights: Any) -> tuple[Any, Any, Any]:
        """Small tall data gets rows of weight zero, so that folds share one compiled program."""
        m, d = X.shape
        if m < d or X.size > PADDED_SIZE:
            return X, y, weights
        extra = max(SMALL, 1 << (m - 1).bit_length()) - m
        parts = X, y, np.ones(m, X.dtype) if weights is None else weights
        return jax.tree.map(
            lambda part: np.pad(part, [(0, extra)] + [(0, 0)] * (part.ndim - 1)), parts
        )

    @property
    def _started(self) -> bool:
        return getattr(self, "_moments", None) is not None

    @staticmethod
    def _worth_summarising(X: np.ndarray) -> bool:
        """Whether `fit` keeps moments for a later `partial_fit`: not if they dwarf the data."""
        return X.shape[1] <= max(len(X), SMALL)

    def _is_new(self) -> bool:
        """For `partial_fit`: whether no rows came before."""
        if not self._started and hasattr(self, "_fit"):
            raise ValueError(
                "fit kept no moments of data this wide, so partial_fit cannot go on from it; "
                "use partial_fit from the first chunk on"
            )
        return not self._started

    def _accumulate(self, moments: Any) -> Any:
        """Add to what `fit` and `partial_fit` have seen."""
        self._moments = jax.device_get(self._moments.merge(moments) if self._started else moments)
        return self._moments

    def _keep(self, fit: Any) -> Any:
        self._fit = jax.tree.map(np.array, fit)
        self.status_ = Status(int(fit.status))
        return self._fit

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "_fit")
        return validate_data(self, X, reset=False, dtype=FLOATS)

    def _apply(self, method: str, X: Any) -> np.ndarray:
        X = self._checked(X)
        with jax.enable_x64(True):
            return np.array(getattr(self._fit, method)(X))
