"""For each model: generated data, its fits, its peer, and an independent answer in float64."""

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
from . import one_liners
from .bench.timing import worst_error
from .one_liners import N_CLASSES, N_COMPONENTS

ALPHA = 1.0
CHECKED_MEMBERS = 64
COLUMNS = "independent", "correlated", "power-law"

Arrays = tuple[np.ndarray, ...]


class Model(NamedTuple):
    with_y: Callable[..., Arrays]  # the data, from a source of noise and X
    closed_form: Callable[..., Any]
    descent: Callable[..., Any]
    loss: Callable[..., Any]
    gradient: Callable[..., Any]
    loss_arguments: Callable[..., tuple[Any, ...]]
    answer: str  # the field of our fit that is checked, and that a one-liner returns first
    reference: Callable[..., np.ndarray]
    one_liner: Callable[..., tuple[Any, ...]] | None = None
    careful_peer: str | None = None  # what the one-liner calls with `by_svd`

    def data(
        self, shape: tuple[int, ...], dtype: str = "float32", columns: str = "independent"
    ) -> Arrays:
        """Seeded normal noise; "correlated" adds 30 times a common factor, and 100."""
        rng = np.random.default_rng(0)
        X = (power_law if columns == "power-law" else _normal)(rng, shape, dtype)
        if columns == "correlated":
            X += 30 * _normal(rng, (*shape[:-1], 1), dtype) + 100
        return self.with_y(rng, X)

    def error(self, data: Arrays) -> Callable[[Any], float]:
        """Measures any contender's result against float64, on the first members."""
        batched = data[0].ndim == 3
        checked = (np.asarray(a[:CHECKED_MEMBERS] if batched else a[None], float) for a in data)
        right = np.array([self.reference(*member) for member in zip(*checked, strict=True)])

        def of(result: Any) -> float:
            found = result[0] if isinstance(result, tuple) else result
            found = np.asarray(getattr(found, self.answer, found))
            return worst_error(found if batched else found[None], right)

        return of


def _normal(rng: np.random.Generator, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return rng.standard_normal(shape, dtype)


def power_law(rng: np.random.Generator, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Like embeddings: the k-th axis has a variance of d/k^1.5, and the mean is far from zero."""
    d = shape[-1]
    axes = np.linalg.qr(_normal(rng, (d, d), dtype))[0]
    deviations = (d**0.5 * np.arange(1, d + 1) ** -0.75).astype(dtype)
    return _normal(rng, shape, dtype) * deviations @ axes + 10 * _normal(rng, (d,), dtype)


def _with_targets(rng: np.random.Generator, X: np.ndarray) -> Arrays:
    return X, X.sum(-1) + _normal(rng, X.shape[:-1], X.dtype)


def _least_squares(X: np.ndarray, y: np.ndarray, alpha: float) -> np.ndarray:
    d = X.shape[1]
    rows = np.vstack([X - X.mean(0), np.sqrt(alpha) * np.eye(d)])
    return np.linalg.lstsq(rows, np.pad(y - y.mean(), (0, d)))[0]


def _with_classes(rng: np.random.Generator, X: np.ndarray) -> Arrays:
    turns = np.broadcast_to(np.arange(X.shape[-2], dtype=np.int32) % N_CLASSES, X.shape[:-1])
    labels = rng.permuted(turns, axis=-1)
    return X + _normal(rng, (N_CLASSES, X.shape[-1]), X.dtype)[labels], labels


def _scatters(X: np.ndarray, labels: np.ndarray) -> Arrays:
    own = np.array([X[labels == label].mean(0) for label in range(N_CLASSES)])[labels.astype(int)]
    return tuple(rows.T @ rows for rows in (own - X.mean(0), X - own))


def _fisher_values(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    between, within = _scatters(X, labels)
    return np.sort(np.linalg.eigvals(np.linalg.pinv(within) @ between).real)[::-1][: N_CLASSES - 1]


def _covariance(X: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(X.T)).astype(X.dtype)


def _variances(X: np.ndarray) -> np.ndarray:
    return np.linalg.eigvalsh(_covariance(X))[::-1][:N_COMPONENTS]


def _leading(fit: Callable[..., Any], X: Any, **options: Any) -> Any:
    return fit(X, min(N_COMPONENTS, X.shape[1]), **options)


MODELS = {
    "ols": Model(
        _with_targets, ols, ols_gd, losses.mse, losses.mse_grad, lambda X, y: (X, y),
        "coef", partial(_least_squares, alpha=0), one_liners.ols, "lstsq",
    ),
    "ridge": Model(
        _with_targets, partial(ridge, alpha=ALPHA), partial(ridge_gd, alpha=ALPHA),
        losses.ridge, losses.ridge_grad, lambda X, y: (X, y, ALPHA),
        "coef", partial(_least_squares, alpha=ALPHA),
    ),
    "pca": Model(
        lambda _, X: (X,), partial(_leading, pca), partial(_leading, pca_gd),
        losses.projected_variance, losses.projected_variance_grad, lambda X: (_covariance(X),),
        "explained_variance", _variances, one_liners.pca, "svd",
    ),
    "lda": Model(
        _with_classes, partial(lda, n_classes=N_CLASSES), partial(lda_gd, n_classes=N_CLASSES),
        losses.fisher, losses.fisher_grad, _scatters,
        "eigenvalues", _fisher_values, one_liners.lda, "lstsq",
    ),
}  # fmt: skip
RACED = [name for name, model in MODELS.items() if model.one_liner]
