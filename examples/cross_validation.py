"""Choose ridge's penalty, on the diabetes data of Efron and others from scikit-learn."""

import numpy as np
from sklearn.datasets import load_diabetes

import jaxlinear as jl

X, y = load_diabetes(return_X_y=True)
alphas = np.geomspace(1e-4, 10, 21)
for name, folds in [("leave-one-out", None), ("5 folds", 5)]:
    search = jl.ridge_cv(X, y, alphas, folds=folds)
    print(f"{name}: alpha {search.alpha:.2g}, held-out squared error {search.scores.min():.0f}")
