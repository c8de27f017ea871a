"""scikit-learn estimators over jaxlinear's functions: `pip install ".[sklearn]"`.

They take and return NumPy arrays, and compute in a type that holds the data: float32 for float32,
and otherwise float64, whatever JAX's default is. `status_` holds the fit's `Status`.
"""

from ._lda import LinearDiscriminantAnalysis
from ._pca import PCA
from ._regression import LinearRegression, Ridge, RidgeCV

__all__ = ["PCA", "LinearDiscriminantAnalysis", "LinearRegression", "Ridge", "RidgeCV"]

for _name in __all__:
    globals()[_name].__module__ = __name__  # pickles must not depend on the private layout
