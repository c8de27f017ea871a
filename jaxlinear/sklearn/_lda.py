"""LDA as an estimator."""

import warnings
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.covariance import ledoit_wolf_shrinkage, shrunk_covariance
from sklearn.utils.multiclass import check_classification_targets

from .._api import keys, matching, options
from .._models.lda.closed_form import lda
from .._models.lda.fit import LDAFit, centre_and_slopes
from .._moments import class_moments
from ._base import Transformer


class LinearDiscriminantAnalysis(ClassifierMixin, Transformer):
    """`jaxlinear.lda`, for labels of any type.

    The attributes are `classes_`, `priors_`, `means_`, `xbar_`, `scalings_`, `coef_`, `intercept_`,
    `explained_variance_ratio_` and `status_`, and `covariance_` where scikit-learn keeps it. Every
    `solver` can shrink and transform. As in scikit-learn, "lsqr" and "eigen" pool the classes'
    covariances by the priors, and "svd" by the rows. `tol` changes nothing.
    """

    def __init__(
        self,
        solver: str = "svd",
        shrinkage: Any = None,
        priors: Any = None,
        n_components: int | None = None,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
    ) -> None:
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.n_components = n_components
        self.store_covariance = store_covariance
        self.tol = tol
        self.covariance_estimator = covariance_estimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to these rows alone."""
        X, y, weights = self._training_data(X, y, sample_weight, reset=True, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_ = np.unique(y if weights is None else y[weights > 0])
        self._moments, count, settings = None, len(self.classes_), self._options()
        labels = np.searchsorted(self.classes_, y)
        with jax.enable_x64(True):
            if self._worth_summarising(X):
                self._accumulate(class_moments(X, labels, count, weights=weights))
            pooling = weights
            if self.solver != "svd" and self.priors is not None and np.all(settings["priors"]):
                pooling = _by_priors(labels, weights, np.asarray(settings["priors"]))
            self._store(partial(lda, X, labels, count, weights=pooling, **settings))
        if self.store_covariance or self.solver != "svd":
            weights = np.ones(len(X)) if weights is None else weights
            stand_in = _stand_in_scale(X, labels, weights)
            self.covariance_ = sum(
                prior * self._shrunk(X[mine], weights[mine], stand_in)
                for label, prior in enumerate(self.priors_)
                if (mine := (labels == label) & (weights > 0)).any()
            ).astype(X.dtype)  # type: ignore[union-attr]
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Fit to these rows and all earlier ones. The first call needs all the `classes`."""
        new = self._is_new()
        X, y, weights = self._training_data(X, y, sample_weight, reset=new)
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
        labels, settings = np.searchsorted(self.classes_, y), self._options()
        with jax.enable_x64(True):
            seen = self._accumulate(class_moments(X, labels, len(self.classes_), weights=weights))
            self._store(partial(LDAFit.from_moments, seen, **settings))
            if self.store_covariance or self.solver != "svd":
                pooled = np.asarray(seen.within_scatter / seen.weights.sum())
                self.covariance_ = shrunk_covariance(pooled, settings["shrinkage"])
        return self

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

    def _shrunk(self, X: np.ndarray, weights: np.ndarray, stand_in: np.ndarray) -> np.ndarray:
        """One class's covariance. `stand_in` is the scale of a column that is constant in it."""
        X = X - X[0].astype(float)
        X = X - np.average(X.astype(float), 0, weights)
        covariance = X.T * weights @ X / weights.sum()
        if self.shrinkage != "auto":
            return shrunk_covariance(covariance, self.shrinkage or 0.0)
        scale = np.sqrt(np.diag(covariance))
        scale = np.where(scale > 0, scale, stand_in)
        amount = ledoit_wolf_shrinkage(X / scale) if len(X) > 1 else 0.0
        return (
            shrunk_covariance(covariance / scale / scale[:, None], amount) * scale * scale[:, None]
        )

    def _options(self) -> dict[str, Any]:
        options.choice(self.solver, "solver", ("svd", "lsqr", "eigen"))
        self._refuse(covariance_estimator=self.covariance_estimator is not None)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class; LDA needs two or more")
        if isinstance(self.shrinkage, Real) and not 0 <= float(self.shrinkage) <= 1:
            raise ValueError(f"shrinkage is {self.shrinkage}; pass a number from 0 to 1, or 'auto'")
        priors = matching.entries(self.priors, self.classes_, "priors", keys.spelt)
        if priors is not None and np.any(np.asarray(priors) < 0):
            raise ValueError(f"priors must be non-negative, but is {self.priors}")
        if priors is not None and abs(np.sum(priors) - 1) > 1e-5:
            warnings.warn("priors do not sum to 1, so they are taken as relative.", stacklevel=3)
        priors = None if priors is None else np.asarray(priors)
        shrinkage = 0.0 if self.shrinkage is None else self.shrinkage
        return {"n_components": self.n_components, "priors": priors, "shrinkage": shrinkage}

    def _store(self, solve: Callable[..., LDAFit]) -> None:
        fit = self._keep(solve())
        self.priors_, self.means_ = fit.priors, fit.means
        self.xbar_, coef = map(np.array, centre_and_slopes(fit))
        self.scalings_ = fit.directions.T
        every = fit if self.n_components is None else solve(n_components=None)
        self.explained_variance_ratio_ = fit.eigenvalues / (
            np.sum(np.asarray(every.eigenvalues)) or 1
        )
        intercept = np.array(fit.decision_function(np.zeros_like(self.xbar_)))
        binary = len(self.classes_) == 2
        self.coef_, self.intercept_ = (
            np.diff(part, axis=0) if binary else part for part in (coef, intercept)
        )

    def _output_count(self) -> int:
        return self.scalings_.shape[1]


def _stand_in_scale(X: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each column's pooled standard deviation, or failing that its overall one, or 1."""
    X, labels, weights = X[weights > 0].astype(float), labels[weights > 0], weights[weights > 0]

    def scatter(mine: np.ndarray) -> np.ndarray:
        own = X[mine] - X[mine][0]
        return weights[mine] @ (own - np.average(own, 0, weights[mine])) ** 2

    within, overall = sum(scatter(labels == k) for k in np.unique(labels)), scatter(weights > 0)
    variances = np.where(within > 0, within, overall) / weights.sum()
    return np.sqrt(np.where(variances > 0, variances, 1))


def _by_priors(labels: np.ndarray, weights: Any, priors: np.ndarray) -> np.ndarray:
    """Weights that give each class its prior's share, and leave its mean where it is."""
    weights = np.ones(len(labels)) if weights is None else weights.astype(float)
    shares = priors / np.bincount(labels, weights)[: len(priors)]
    return weights * shares[np.minimum(labels, len(priors) - 1)]
