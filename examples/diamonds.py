"""Price on carat by the normal equation and by descent, then a bootstrap, PCA and LDA."""

import jax
import matplotlib.pyplot as plt
import numpy as np
from _data import SIZES, diamonds

import jaxlinear as jl
from jaxlinear import plot

frame = diamonds()
X, y = frame[["carat"]], frame["price"]

exact = jl.ols(X, y)
descended, trace = jl.ols_gd(X, y)
print(f"{len(frame):,} diamonds: price = {exact.intercept:.2f} + {exact.coef[0]:.2f} * carat")
print(f"\nThe normal equation, and descent after {trace.steps} step(s):")
print(jl.compare(exact, descended))

design = np.c_[np.ones(len(frame)), X]
print("\nThe hand-derived gradient:")
print(jl.check_gradient(jl.losses.mse, jl.losses.mse_grad, np.array([100.0, 100.0]), design, y))

plot.fitted_line(exact, X, y).set_ylim(0, 20_000)
plt.savefig("diamonds.png", dpi=150, bbox_inches="tight")
print("\nSaved diamonds.png")

# A resample is a weight for each row, so all 200 share one copy of the data.
rng = np.random.default_rng(0)
counts = rng.multinomial(len(frame), np.full(len(frame), 1 / len(frame)), 200)
resampled = jax.vmap(lambda weights: jl.ols(X, y, weights=weights))(counts).check()
low, high = np.percentile(resampled.coef, [2.5, 97.5])
print(f"\n95% bootstrap interval of the slope: {low:.0f} to {high:.0f}")

components = jl.pca(frame[[*SIZES, "price"]], 3, standardize=True)
shares = ", ".join(f"{share:.1%}" for share in components.explained_variance_ratio)
print(f"Three principal components explain {shares} of the variance")

cut = frame["cut"]
classifier = jl.lda(frame[SIZES], cut)
accuracy, commonest = classifier.score(frame[SIZES], cut), classifier.priors.max()
print(f"LDA tells the cut of {accuracy:.1%}; the commonest cut has {commonest:.1%}")
