"""For each model: generated data, its fits, and an independent answer in float64."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import losses
from .._models.lda.closed_form import lda
from .._models.lda.iterative import lda_gd
from .._models.pca.closed_form import pca
from .._models.pca.iterative import pca_gd
from .._models.regression.closed_form import ols, ridge
from .._models.regression.iterative import ols_gd, ridge_gd

N_CLASSES = 3
ALPHA = 1.0

Arrays = tuple[np.ndarray, ...]


class Model(NamedTuple):
    data: Callable[[np.random.Generator, np.ndarray], Arrays]  # from noise, (batch, rows, features)
    closed_form: Callable[..., Any]
    iterative: Callable[..., Any]
    loss: Callable[..., Any]
    gradient: Callable[..., Any]
    loss_arguments: Callable[..., tuple[Any, ...]]
    answer: Callable[[Any], Any]
    reference: Callable[..., np.ndarray]


def _regression_data(rng: np.random.Generator, X: np.ndarray) -> Arrays:
    y = X @ rng.uniform(1, 2, X.shape[-1]) + rng.normal(size=X.shape[:-1])
    return X, y.astype(X.dtype)


def _least_squares(X: np.ndarray, y: np.ndarray, alpha: float) -> np.ndarray:
    d = X.shape[1]
    rows = np.vstack([X - X.mean(0), np.sqrt(alpha) * np.eye(d)])
    return np.linalg.lstsq(rows, np.pad(y - y.mean(), (0, d)))[0]


def _class_data(rng: np.random.Generator, X: np.ndarray) -> Arrays:
    labels = np.broadcast_to(np.arange(X.shape[1], dtype=np.int32) % N_CLASSES, X.shape[:-1])
    return X + rng.normal(size=(N_CLASSES, X.shape[-1])).astype(X.dtype)[labels], labels


def _scatters(X: np.ndarray, labels: np.ndarray) -> Arrays:
    own = np.array([X[labels == label].mean(0) for label in range(N_CLASSES)])[labels.astype(int)]
    return tuple(rows.T @ rows for rows in (own - X.mean(0), X - own))


def _fisher_values(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    between, within = _scatters(X, labels)
    return np.sort(np.linalg.eigvals(np.linalg.pinv(within) @ between).real)[::-1][: N_CLASSES - 1]


def _covariance(X: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(X.T)).astype(X.dtype)


def _two_components(fit: Callable[..., Any], X: Any) -> Any:
    return fit(X, min(2, X.shape[1]))


MODELS = {
    "ols": Model(
        _regression_data, ols, ols_gd, losses.mse, losses.mse_grad, lambda X, y: (X, y),
        lambda fit: fit.coef, partial(_least_squares, alpha=0),
    ),
    "ridge": Model(
        _regression_data, partial(ridge, alpha=ALPHA), partial(ridge_gd, alpha=ALPHA),
        losses.ridge, losses.ridge_grad, lambda X, y: (X, y, ALPHA),
        lambda fit: fit.coef, partial(_least_squares, alpha=ALPHA),
    ),
    "pca": Model(
        lambda _, X: (X * np.geomspace(4, 1, X.shape[-1], dtype=X.dtype),),
        partial(_two_components, pca), partial(_two_components, pca_gd),
        losses.projected_variance, losses.projected_variance_grad, lambda X: (_covariance(X),),
        lambda fit: fit.explained_variance, lambda X: np.linalg.eigvalsh(_covariance(X))[::-1][:2],
    ),
    "lda": Model(
        _class_data, partial(lda, n_classes=N_CLASSES), partial(lda_gd, n_classes=N_CLASSES),
        losses.fisher, losses.fisher_grad, _scatters, lambda fit: fit.eigenvalues, _fisher_values,
    ),
}  # fmt: skip
