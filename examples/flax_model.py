"""A Flax NNX model with a whitening layer and a closed-form ridge head: train, save and restore.

The data is the UCI handwritten digits of Alpaydin and Kaynak, as scikit-learn ships them. A number
as the argument scales the length of the run.
"""

import sys
import tempfile

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx
from sklearn.datasets import load_digits

import jaxlinear as jl

STEPS = max(round(300 * float(sys.argv[1] if sys.argv[1:] else 1)), 1)
PIXELS, FEATURES, CLASSES, BATCH = 64, 16, 10, 256


class Whiten(nnx.Module):
    """Like batch normalisation, but it also decorrelates. Its state is the running moments."""

    def __init__(self, features: int) -> None:
        self.seen = nnx.BatchStat(jl.moments(jnp.zeros((0, features))))

    def __call__(self, X: jax.Array, train: bool) -> jax.Array:
        seen = self.seen.get_value()
        if train:  # the gradient flows through this batch's share of the moments
            seen = seen.decay(0.5).merge(jl.moments(X))
            self.seen.set_value(seen)
        return jl.Whitening.from_moments(seen, 1e-3).transform(X)


class Model(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(PIXELS, 64, rngs=rngs)
        self.narrow = nnx.Linear(64, FEATURES, rngs=rngs)
        self.whiten = Whiten(FEATURES)
        self.log_alpha = nnx.Param(jnp.zeros(()))
        # A fit to one row of zeros has the right shapes, until `solve_head` replaces it.
        self.head = nnx.Variable(jl.ridge(jnp.zeros((1, FEATURES)), jnp.zeros((1, CLASSES)), 1.0))

    def features(self, X: jax.Array, train: bool = False) -> jax.Array:
        return self.whiten(self.narrow(nnx.relu(self.hidden(X))), train)

    def ridge(self, features: jax.Array, Y: jax.Array) -> jl.LinearFit:
        return jl.ridge(features, Y, jnp.exp(self.log_alpha), method="fast")

    def __call__(self, X: jax.Array) -> jax.Array:
        return self.head.get_value().predict(self.features(X))


@nnx.jit
def train_step(model: Model, optimizer: nnx.Optimizer, X: jax.Array, Y: jax.Array) -> jax.Array:
    def loss(model: Model) -> jax.Array:
        """Solve the head on one half of the batch, and judge it on the other."""
        features, half = model.features(X, train=True), len(X) // 2
        head = model.ridge(features[:half], Y[:half])
        return jnp.mean((head.predict(features[half:]) - Y[half:]) ** 2)

    value, gradient = nnx.value_and_grad(loss)(model)
    optimizer.update(model, gradient)
    return value


@nnx.jit
def solve_head(model: Model, X: jax.Array, Y: jax.Array) -> None:
    model.head.set_value(model.ridge(model.features(X), Y))


@nnx.jit
def accuracy(model: Model, X: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.mean(model(X).argmax(1) == labels)


rng = np.random.default_rng(0)
images, labels = load_digits(return_X_y=True)
X, Y = jnp.asarray(images / 16), jax.nn.one_hot(labels, CLASSES)
test, train = np.split(rng.permutation(len(X)), [500])

model = Model(nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adam(0.01), wrt=nnx.Param)
losses, accuracies = [], {}
for step in range(1, STEPS + 1):
    batch = rng.choice(train, BATCH, replace=False)
    losses.append(train_step(model, optimizer, X[batch], Y[batch]))
    if step in (1, STEPS) or step % 10 == 0:
        solve_head(model, X[train], Y[train])
        model.head.get_value().check()  # nothing can warn inside `jit`
        accuracies[step] = float(accuracy(model, X[test], labels[test]))
print(f"test accuracy: {accuracies[1]:.1%} after one step, and {accuracies[STEPS]:.1%} at the end")

restored = Model(nnx.Rngs(1))
with tempfile.TemporaryDirectory() as folder, ocp.StandardCheckpointer() as checkpointer:
    checkpointer.save(f"{folder}/model", nnx.state(model))
    checkpointer.wait_until_finished()
    nnx.update(restored, checkpointer.restore(f"{folder}/model", nnx.state(restored)))
same = accuracy(restored, X[test], labels[test]) == accuracies[STEPS]
print(f"the restored model has {'the same' if same else 'another'} accuracy")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
left.semilogy(range(1, STEPS + 1), losses)
left.set(xlabel="step", ylabel="mean squared error", title="On rows that the head did not see")
right.plot(list(accuracies), list(accuracies.values()), "o-", markersize=3)
right.set(xlabel="step", ylabel="accuracy", title="On 500 test digits")
figure.savefig("flax_model.png", dpi=110)
print("Saved flax_model.png")
