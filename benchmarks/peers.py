"""The same three jobs as users of other libraries write them, centring included.

The one-liners take `xp`, which is NumPy, `jax.numpy` or PyTorch, and any leading batch axes.
"""

from typing import Any

import jax.numpy as jnp
import lineax
import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression

N_CLASSES = 3
N_COMPONENTS = 2


def centred(X: Any) -> Any:
    return X - X.mean(-2)[..., None, :]


def ols(xp: Any, X: Any, y: Any) -> Any:
    X, y = centred(X), centred(y[..., None])
    return xp.linalg.solve(X.mT @ X, X.mT @ y)[..., 0]


def pca(xp: Any, X: Any) -> tuple[Any, Any]:
    X = centred(X)
    values, vectors = xp.linalg.eigh(X.mT @ X / (X.shape[-2] - 1))
    return values[..., [-1, -2]], vectors[..., [-1, -2]]


def lda(xp: Any, X: Any, labels: Any) -> tuple[Any, Any]:
    members = xp.stack([labels == label for label in range(N_CLASSES)], -1) * xp.ones_like(
        X[..., :1]
    )
    counts = members.sum(-2)[..., None]
    means = members.mT @ X / counts
    inside = X - members @ means
    apart = (means - X.mean(-2)[..., None, :]) * counts**0.5
    # The classes-by-classes form, which is far cheaper than a d×d eigenproblem.
    slopes = xp.linalg.solve(inside.mT @ inside, apart.mT)
    values, vectors = xp.linalg.eigh(apart @ slopes)
    return values[..., [-1, -2]], slopes @ vectors[..., [-1, -2]]


def by_lstsq(X: Any, y: Any) -> Any:
    return jnp.linalg.lstsq(centred(X), y - y.mean())[0]


def by_lineax(X: Any, y: Any) -> Any:
    operator = lineax.MatrixLinearOperator(centred(X))
    return lineax.linear_solve(operator, y - y.mean(), lineax.QR(), throw=False).value


def by_scikit_learn(model: str, X: np.ndarray, *y: np.ndarray) -> np.ndarray | None:
    """LDA's eigenvalues are not among its attributes."""
    if model == "ols":
        return LinearRegression().fit(X, *y).coef_
    if model == "pca":
        return PCA(N_COMPONENTS).fit(X).explained_variance_
    LinearDiscriminantAnalysis(solver="eigen").fit(X, *y)
    return None
