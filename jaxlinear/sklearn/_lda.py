"""LDA as an estimator."""

from numbers import Real
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets

from .._moments import class_moments
from .._lda.closed_form import lda
from .._lda.fit import LDAFit
from ._base import Estimator


class LinearDiscriminantAnalysis(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, Estimator
):
    """`jaxlinear.lda`, for labels of any type.

    The attributes are `classes_`, `priors_`, `means_`, `xbar_`, `scalings_`, `coef_`,
    `intercept_`, `explained_variance_ratio_` and `status_`.
    """

    def __init__(
        self, *, shrinkage: Any = None, priors: Any = None, n_components: int | None = None
    ) -> None:
        self.shrinkage = shrinkage
        self.priors = priors
        self.n_components = n_components

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to these rows alone."""
        X, y, _ = self._training_data(X, y, None, reset=True, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        self._moments = None
        X, labels, weights = self._padded(X, labels, None)
        with jax.enable_x64(True):
            fit = lda(X, labels, len(self.classes_), weights=weights, **self._options())
            if self._worth_summarising(X):
                self._accumulate(class_moments(X, labels, len(self.classes_), weights=weights))
            return self._store(fit)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Fit to these rows and all earlier ones. The first call needs all the `classes`."""
        new = self._is_new()
        X, y, _ = self._training_data(X, y, None, reset=new)
        check_classification_targets(y)
        if new and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        if new:
            self.classes_ = np.unique(classes)
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(
                f"classes is {classes!r}, but was {self.classes_!r}; pass the same ones"
            )
        if len(unknown := np.setdiff1d(y, self.classes_)):
            raise ValueError(f"y holds {unknown!r}; name them in classes on the first call")
        X, labels, weights = self._padded(X, np.searchsorted(self.classes_, y), None)
        with jax.enable_x64(True):
            seen = self._accumulate(class_moments(X, labels, len(self.classes_), weights=weights))
            return self._store(LDAFit.from_moments(seen, **self._options()))

    def transform(self, X: Any) -> np.ndarray:
        """X, centred and projected on the directions."""
        return self._apply("transform", X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's score; for two classes, the log-odds of the second."""
        scores = self._apply("decision_function", X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        labels = self._apply("predict", X)
        return self.classes_[labels]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, in the order of `classes_`."""
        return self._apply("predict_proba", X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Log-probabilities, in the order of `classes_`."""
        return self._apply("predict_log_proba", X)

    def _options(self) -> dict[str, Any]:
        if len(self.classes_) < 2:
            raise ValueError("y has only one class; LDA needs two or more")
        if isinstance(self.shrinkage, Real) and not 0 <= float(self.shrinkage) <= 1:
            raise ValueError(f"shrinkage is {self.shrinkage}; pass a number from 0 to 1, or 'auto'")
        if self.priors is not None and np.any(np.asarray(self.priors) < 0):
            raise ValueError(f"priors is {self.priors}; pass numbers of at least 0")
        shrinkage = 0.0 if self.shrinkage is None else self.shrinkage
        return {"n_components": self.n_components, "priors": self.priors, "shrinkage": shrinkage}

    def _store(self, fit: LDAFit) -> Self:
        fit = self._keep(fit)
        self.priors_, self.means_, self.xbar_ = fit.priors, fit.means, fit._centre
        self.scalings_ = fit.directions.T
        squared_distances = np.sum(np.asarray(fit._coef) * (self.means_ - self.xbar_), 1)
        total = self.priors_ @ squared_distances  # the sum of all eigenvalues, kept or not
        self.explained_variance_ratio_ = fit.eigenvalues / (total or 1)
        coef, intercept = fit._coef, np.array(fit.decision_function(np.zeros_like(self.xbar_)))
        binary = len(self.classes_) == 2
        self.coef_, self.intercept_ = (
            np.diff(part, axis=0) if binary else part for part in (coef, intercept)
        )
        return self

    @property
    def _n_features_out(self) -> int:
        return self.scalings_.shape[1]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
