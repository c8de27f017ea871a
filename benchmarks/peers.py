"""The package's three jobs as users of other libraries write them."""

from typing import Any

import lineax
import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression

from jaxlinear._command.one_liners import N_COMPONENTS, centred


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
