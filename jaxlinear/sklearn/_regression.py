"""Least squares and ridge as estimators."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV

from .._api import options
from .._models.regression.closed_form import ridge
from .._models.regression.cross_validation import held_out_residuals, ridge_cv
from .._models.regression.fit import LinearFit
from .._moments import moments
from ._base import Estimator

_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


def _penalties(value: Any, name: str) -> np.ndarray:
    found = np.asarray(value)
    if found.dtype.kind not in "iuf":
        raise TypeError(f"{name} is {value!r}; pass numbers")
    if found.ndim > 1 or not found.size or not np.all((found >= 0) & np.isfinite(found)):
        raise ValueError(f"{name} is {value!r}; pass finite numbers of at least 0")
    return found.astype(float)


class _Linear(MultiOutputMixin, RegressorMixin, Estimator):
    fit_intercept: bool

    def _data(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> tuple[Any, Any, Any]:
        X, y, weights = self._training_data(
            X, y, sample_weight, reset, multi_output=True, y_numeric=True
        )
        y = y.astype(float)
        with np.errstate(over="ignore"):
            dtype = X.dtype if np.array_equal(y.astype(X.dtype), y) else y.dtype
        return X.astype(dtype, copy=False), y.astype(dtype), weights

    def predict(self, X: Any) -> np.ndarray:
        """X @ coef_.T + intercept_."""
        X, fit = self._checked(X), self._fit
        fields = {"coef": np.transpose(self.coef_), "intercept": self.intercept_}
        edited = replace(fit, **{k: np.asarray(v, fit.coef.dtype) for k, v in fields.items()})
        with jax.enable_x64(True):
            return np.array(edited.predict(X))

    def _store(self, fit: LinearFit) -> Self:
        fit = self._keep(fit)
        self.coef_, self.intercept_, self.rank_ = fit.coef.T, fit.intercept[()], int(fit.rank)
        return self


class _Regression(_Linear):
    method: str
    positive: bool

    def _alphas(self) -> np.ndarray:
        self._refuse(positive=self.positive)
        return np.zeros(1)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to these rows alone."""
        X, y, weights = self._data(X, y, sample_weight, reset=True)
        self._moments = None
        solve = partial(
            ridge, X, y, weights=weights, intercept=self.fit_intercept, method=self.method
        )
        with jax.enable_x64(True):
            self._store(solve(self._alpha_for(y)))
            if self._worth_summarising(X):
                self._accumulate(moments(X, y, weights=weights))
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to these rows and all earlier ones, through their moments."""
        X, y, weights = self._data(X, y, sample_weight, reset=self._is_new())
        with jax.enable_x64(True):
            seen = self._accumulate(moments(X, y, weights=weights))
            solve = partial(LinearFit.from_moments, seen, intercept=self.fit_intercept)
            return self._store(solve(self._alpha_for(y)))

    def _alpha_for(self, y: np.ndarray) -> Any:
        alphas, count = self._alphas(), int(np.prod(y.shape[1:]))
        if len(alphas) not in (1, count):
            raise ValueError(
                f"alpha has {len(alphas)} entries but y has {count} targets; pass one, or one each"
            )
        return alphas if np.ptp(alphas) else alphas[0]


class LinearRegression(_Regression):
    """`jaxlinear.ols`, with the attributes `coef_`, `intercept_`, `rank_` and `status_`.

    `copy_X`, `tol` and `n_jobs` change nothing.

    >>> from jaxlinear.sklearn import LinearRegression
    >>> LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).coef_.round(9).tolist()
    [2.0]
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
        method: str = "auto",
    ) -> None:
        self.fit_intercept, self.positive, self.method = fit_intercept, positive, method
        self.copy_X, self.tol, self.n_jobs = copy_X, tol, n_jobs


class Ridge(_Regression):
    """`jaxlinear.ridge`, with one `alpha` or one for each target.

    Its attributes are `LinearRegression`'s.
    Every `solver` gives the exact answer, so it changes nothing, and nor do `copy_X`, `max_iter`,
    `tol` and `random_state`.
    """

    n_iter_ = 1  # scikit-learn asks it of whatever takes a `max_iter`

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        method: str = "auto",
    ) -> None:
        self.alpha, self.fit_intercept = alpha, fit_intercept
        self.positive, self.method = positive, method
        self.copy_X, self.max_iter, self.tol = copy_X, max_iter, tol
        self.solver, self.random_state = solver, random_state

    def _alphas(self) -> np.ndarray:
        options.choice(self.solver, "solver", _SOLVERS)
        return super()._alphas() + _penalties(self.alpha, "alpha")


class RidgeCV(_Linear):
    """`Ridge` at the best of `alphas`, which it keeps in `alpha_`, with `best_score_`.

    Without `cv` it is `jaxlinear.ridge_cv`'s exact leave-one-out. With it, the search is
    scikit-learn's, and scores R² by default. `gcv_mode` changes nothing.
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas, self.fit_intercept, self.scoring, self.cv = alphas, fit_intercept, scoring, cv
        self.gcv_mode, self.store_cv_results = gcv_mode, store_cv_results
        self.alpha_per_target = alpha_per_target

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the penalty, and fit to all rows with it."""
        X, y, weights = self._data(X, y, sample_weight, reset=True)
        alphas = np.atleast_1d(_penalties(self.alphas, "alphas"))
        if len(X) < 2:
            raise ValueError("X has 1 sample; cross-validation needs two or more")
        model = Ridge(fit_intercept=self.fit_intercept)
        weighted = {} if weights is None else {"sample_weight": weights}
        if self.cv is not None:
            if self.store_cv_results or self.alpha_per_target:
                raise ValueError(
                    "store_cv_results and alpha_per_target need cv=None; drop one or the other"
                )
            search = GridSearchCV(
                model, {"alpha": alphas}, cv=self.cv, scoring=self.scoring, refit=False
            )
            scores = search.fit(X, y, **weighted).cv_results_["mean_test_score"]
        else:
            scores = self._left_out_scores(X, y, weights, alphas)
        # R² is NaN on a fold of one row. As in scikit-learn, the first penalty then wins.
        best = np.argmax(np.where(np.isnan(scores), -np.inf, scores), 0)
        self.alpha_, self.best_score_ = alphas[best], np.fmax.reduce(scores, 0)
        return self._store(model.set_params(alpha=self.alpha_).fit(X, y, **weighted)._fit)

    def _left_out_scores(self, X: Any, y: Any, weights: Any, alphas: np.ndarray) -> np.ndarray:
        """Higher is better: (alphas,), or (alphas, targets)."""
        apart = self.alpha_per_target and y.ndim == 2
        settings = {"weights": weights, "intercept": self.fit_intercept}
        with jax.enable_x64(True):
            if self.scoring is None and not self.store_cv_results:
                errors = ridge_cv(X, y, alphas, per_target=apart, **settings).scores
                return -np.asarray(errors) * (1 if weights is None else weights.mean())
            residuals = held_out_residuals(X, y, alphas, **settings)
        targets = y.reshape(len(y), -1)
        if self.scoring is None:
            results = residuals**2 * (1 if weights is None else weights[:, None])
            scores = -results.mean(1 if apart else (1, 2))
        else:
            results = targets - residuals
            score = partial(
                check_scoring(self, self.scoring),
                _Echo(),
                **({} if weights is None else {"sample_weight": weights}),
            )
            scores = np.array(
                [
                    [*map(score, found.T, targets.T)] if apart else score(found.reshape(y.shape), y)
                    for found in results
                ]
            )
        if self.store_cv_results:
            self.cv_results_ = np.moveaxis(results, 0, -1).reshape(*y.shape, len(alphas))
        return scores


class _Echo(RegressorMixin, BaseEstimator):
    """Lets a scorer judge predictions that are already made."""

    def predict(self, X: Any) -> Any:
        return X
