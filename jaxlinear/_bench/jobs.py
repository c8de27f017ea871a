"""The three jobs that are timed: their data, our fits, and what users write without this library.

The one-liners take `xp`, which is NumPy, `jax.numpy` or PyTorch, and any leading batch axes. With
`by_lstsq`, for JAX and one data set, they use its SVD-based routines in place of XᵀX.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._models.lda.closed_form import lda
from .._models.lda.iterative import lda_gd
from .._models.pca.closed_form import pca
from .._models.pca.iterative import pca_gd
from .._models.regression.closed_form import ols
from .._models.regression.iterative import ols_gd
from .timing import worst_error

N_CLASSES = 3
N_COMPONENTS = 2
CHECKED_MEMBERS = 64


def centred(X: Any) -> Any:
    return X - X.mean(-2)[..., None, :]


def ols_one_liner(xp: Any, X: Any, y: Any, by_lstsq: bool = False) -> tuple[Any]:
    X, y = centred(X), centred(y[..., None])
    coef = xp.linalg.lstsq(X, y)[0] if by_lstsq else xp.linalg.solve(X.mT @ X, X.mT @ y)
    return (coef[..., 0],)


def pca_one_liner(xp: Any, X: Any, by_lstsq: bool = False) -> tuple[Any, Any]:
    X, last = centred(X), [-1, -2]
    if by_lstsq:
        _, singular, vectors = xp.linalg.svd(X, full_matrices=False)
        return singular[:N_COMPONENTS] ** 2 / (len(X) - 1), vectors[:N_COMPONENTS]
    values, vectors = xp.linalg.eigh(X.mT @ X / (X.shape[-2] - 1))
    return values[..., last], vectors[..., last]


def lda_one_liner(xp: Any, X: Any, labels: Any, by_lstsq: bool = False) -> tuple[Any, Any]:
    members = xp.stack([labels == label for label in range(N_CLASSES)], -1) * xp.ones_like(
        X[..., :1]
    )
    counts = members.sum(-2)[..., None]
    means = members.mT @ X / counts
    inside = X - members @ means
    apart = (means - X.mean(-2)[..., None, :]) * counts**0.5
    if by_lstsq:
        slopes = xp.linalg.lstsq(inside, xp.linalg.lstsq(inside.T, apart.T)[0])[0]
    else:
        slopes = xp.linalg.solve(inside.mT @ inside, apart.mT)
    # The classes-by-classes form, which is far cheaper than a d×d eigenproblem.
    values, vectors = xp.linalg.eigh(apart @ slopes)
    return values[..., [-1, -2]], slopes @ vectors[..., [-1, -2]]


class Job(NamedTuple):
    closed_form: Callable[..., Any]
    descent: Callable[..., Any]
    answer: str  # the field of our fit that matches a one-liner's first result
    one_liner: Callable[..., tuple[Any, ...]]

    def error(self, data: tuple[np.ndarray, ...]) -> Callable[[Any], float]:
        """Measures any contender's result against float64, on the first members."""
        batched = data[0].ndim == 3
        checked = [np.asarray(a[:CHECKED_MEMBERS] if batched else a[None], float) for a in data]
        right = self.one_liner(np, *checked)[0]

        def of(result: Any) -> float:
            found = result[0] if isinstance(result, tuple) else result
            found = np.asarray(getattr(found, self.answer, found))
            return worst_error(found if batched else found[None], right)

        return of


def _both(closed_form: Any, descent: Any, **options: Any) -> tuple[Any, Any]:
    return partial(closed_form, **options), partial(descent, **options)


JOBS = {
    "ols": Job(ols, ols_gd, "coef", ols_one_liner),
    "pca": Job(*_both(pca, pca_gd, n_components=N_COMPONENTS), "explained_variance", pca_one_liner),
    "lda": Job(*_both(lda, lda_gd, n_classes=N_CLASSES), "eigenvalues", lda_one_liner),
}


def make_data(
    model: str, shape: tuple[int, ...], dtype: str = "float32", correlated: bool = False
) -> tuple[np.ndarray, ...]:
    """Seeded normal noise; `correlated` adds 30 times a common factor, and 100."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, dtype)  # type: ignore[call-overload]

    X = normal(*shape)
    if correlated:
        X += 30 * normal(*shape[:-1], 1) + 100
    if model != "lda":
        return (X,) if model == "pca" else (X, X.sum(-1) + normal(*shape[:-1]))
    turns = np.broadcast_to(np.arange(shape[-2], dtype=np.int32) % N_CLASSES, shape[:-1])
    labels = rng.permuted(turns, axis=-1)
    return X + normal(N_CLASSES, shape[-1])[labels], labels
