"""One weight in two units: how collinearity shows, and two cures."""

import numpy as np
from _data import diamonds

import jaxlinear as jl

frame = diamonds()
X, y = frame[["carat", "depth"]].assign(grams=0.2 * frame["carat"]), frame["price"]

fit = jl.ols(X, y)  # warns, and returns the solution of least norm
print(fit)
print(jl.vif(X))

print("\nRidge shares the effect between the two:")
print(jl.ridge(X, y, 10.0))

print("\nRegression on two principal components needs no penalty:")
axes = jl.pca(X, 2)
on_scores = jl.ols(axes.transform(X), y).check()
print("coefficients of the columns:", np.asarray(on_scores.coef) @ np.asarray(axes.components))
