"""What users write without this library.

Each takes `xp`, which is NumPy, `jax.numpy` or PyTorch, and any leading batch axes. With `by_svd`,
for JAX and one data set, it uses `lstsq` or `svd` in place of XᵀX.
"""

from typing import Any

N_CLASSES = 3
N_COMPONENTS = 2


def centred(X: Any) -> Any:
    return X - X.mean(-2)[..., None, :]


def ols(xp: Any, X: Any, y: Any, by_svd: bool = False) -> tuple[Any]:
    X, y = centred(X), centred(y[..., None])
    coef = xp.linalg.lstsq(X, y)[0] if by_svd else xp.linalg.solve(X.mT @ X, X.mT @ y)
    return (coef[..., 0],)


def pca(xp: Any, X: Any, by_svd: bool = False) -> tuple[Any, Any]:
    X, last = centred(X), [-1, -2]
    if by_svd:
        _, singular, vectors = xp.linalg.svd(X, full_matrices=False)
        return singular[:N_COMPONENTS] ** 2 / (len(X) - 1), vectors[:N_COMPONENTS]
    values, vectors = xp.linalg.eigh(X.mT @ X / (X.shape[-2] - 1))
    return values[..., last], vectors[..., last]


def lda(xp: Any, X: Any, labels: Any, by_svd: bool = False) -> tuple[Any, Any]:
    members = xp.stack([labels == label for label in range(N_CLASSES)], -1)
    members = members * xp.ones_like(X[..., :1])
    counts = members.sum(-2)[..., None]
    means = members.mT @ X / counts
    inside = X - members @ means
    apart = (means - X.mean(-2)[..., None, :]) * counts**0.5
    if by_svd:
        slopes = xp.linalg.lstsq(inside, xp.linalg.lstsq(inside.T, apart.T)[0])[0]
    else:
        slopes = xp.linalg.solve(inside.mT @ inside, apart.mT)
    # The classes-by-classes form, which is far cheaper than a d×d eigenproblem.
    values, vectors = xp.linalg.eigh(apart @ slopes)
    return values[..., [-1, -2]], slopes @ vectors[..., [-1, -2]]


def whitening(xp: Any, X: Any) -> tuple[Any]:
    values, vectors = xp.linalg.eigh(centred(X).T @ centred(X) / (len(X) - 1))
    return (vectors / values**0.5 @ vectors.T,)
