"""PCA looks for variance and LDA for separation, on the UCI wine data from scikit-learn."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine

import jaxlinear as jl
from jaxlinear import plot

X, y = load_wine(return_X_y=True)
components, discriminant = jl.pca(X, standardize=True), jl.lda(X, y)
print("LDA in closed form, and by ascent on Fisher's criterion:")
print(jl.compare(discriminant, jl.lda_gd(X, y)[0]))

cultivars = [f"cultivar {label + 1}" for label in y]
figure, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
plot.scree(components, ax=axes[0]).set_title("Variance")
plot.projection(components, X, cultivars, ax=axes[1]).set_title("PCA")
plot.projection(discriminant, X, cultivars, ax=axes[2]).set_title("LDA")
figure.savefig("wine.png", dpi=110)
