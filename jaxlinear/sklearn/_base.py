"""What the estimators share: validation, precision, and the moments behind `partial_fit`."""

import inspect
from typing import Any

import jax
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from .._api import frames
from .._status import Status

FLOATS = [np.float64, np.float32]
SMALL = 256


def _checked_weights(weights: Any, n_rows: int) -> np.ndarray:
    weights = np.full(n_rows, weights) if np.isscalar(weights) else weights
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; pass shape ({n_rows},)")
    if (weights < 0).any() or not weights.any():
        raise ValueError(
            "sample_weight has a negative entry or is all zero; pass weights of at least 0"
        )
    return weights


def _refuse_categories(X: Any) -> None:
    if frames.is_frame(X):
        frame, names = frames.opened(X, "X")
        for column, name in zip(frame.iter_columns(), names, strict=True):
            frames.refuse_categories(column.to_native(), f"column {name!r} of X")


class Estimator(BaseEstimator):
    """It stores NumPy arrays only, so that float64 survives pickling while JAX's x64 is off."""

    _fit: Any
    _moments: Any

    def _training_data(
        self, X: Any, y: Any, sample_weight: Any, reset: bool, **checks: Any
    ) -> tuple[Any, Any, Any]:
        _refuse_categories(X)
        if self.__sklearn_tags__().target_tags.required:
            X, y = validate_data(self, X, y, reset=reset, dtype=FLOATS, **checks)
        else:
            X = validate_data(self, X, reset=reset, dtype=FLOATS, **checks)
        return X, y, None if sample_weight is None else _checked_weights(sample_weight, len(X))

    def _refuse(self, **requests: bool) -> None:
        """Raise for a constructor argument that asks for another model."""
        for name, asked in requests.items():
            if asked:
                raise ValueError(
                    f"{name}={getattr(self, name)!r} asks for a model that jaxlinear does not "
                    f"have; use scikit-learn's {type(self).__name__} for it"
                )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An older release's pickle lacks the newer parameters."""
        parameters = inspect.signature(type(self)).parameters
        super().__setstate__({name: given.default for name, given in parameters.items()} | state)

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
        self.status_ = Status(int(np.bitwise_or.reduce(np.ravel(self._fit.status))))
        return self._fit

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "_fit")
        _refuse_categories(X)
        return validate_data(self, X, reset=False, dtype=FLOATS)

    def _apply(self, method: str, X: Any) -> np.ndarray:
        X = self._checked(X)
        with jax.enable_x64(True):
            return np.array(getattr(self._fit, method)(X))


class Transformer(TransformerMixin, Estimator):
    def _output_count(self) -> int:
        raise NotImplementedError

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The class's name in lower case, numbered. `input_features` is only checked."""
        check_is_fitted(self, "_fit")
        if input_features is not None:
            if not np.array_equal(
                input_features, getattr(self, "feature_names_in_", input_features)
            ):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to {self.n_features_in_}"
                )
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{i}" for i in range(self._output_count())], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
