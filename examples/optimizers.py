"""Optimizers against the normal equation, and why plain descent stalls or diverges."""

import matplotlib.pyplot as plt
import optax
from _data import SIZES, diamonds

import jaxlinear as jl
from jaxlinear import plot

frame = diamonds()
X, y = frame[SIZES], frame["price"]
exact, limits = jl.ols(X, y), jl.curvature(X)
print(f"On standardised columns:\n{limits}\n")
print(f"On the raw columns:\n{jl.curvature(X, standardize=False)}\n")

optimizers = {
    "plain descent": optax.sgd(0.9 * float(limits.max_step_size)),
    "Adam": optax.adam(0.1),
    "default": None,
    "L-BFGS": optax.lbfgs(),
}
runs = {
    name: jl.ols_gd(X, y, optimizer=optimizer, keep_iterates=True)
    for name, optimizer in optimizers.items()
}
for name, (fit, trace) in runs.items():
    print(f"{name:14} {trace.steps:5} steps, error {jl.compare(exact, fit).error:.1e}")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
plot.convergence(exact, runs, ax=left).set_title("Diamond prices on six columns, float32")
plot.loss_contours(exact, X, y, runs, entries=(1, 4), ax=right).set_title(
    "The paths of two coefficients"
)
figure.savefig("optimizers.png", dpi=110)
