"""Every public fit under every transformation, in float32.

Values are checked against a Python loop, and derivatives against differences in float64.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec as P
from oracles import error

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("quick_compilation")

ROWS, FEATURES, MEMBERS = 24, 3, 8
ARGUMENTS = "X", "y", "weights", "amount"
STEPS = {"optimizer": optax.sgd(0.3), "steps": 400, "tol": 0}


def labels(y):
    return (y > 0).astype("i4")


def from_moments(X, y, w, a):
    sums = (
        jl.moments(X[:12], y[:12], weights=w[:12])
        .decay(a)
        .merge(jl.moments(X[12:], y[12:], weights=w[12:]))
    )
    return jl.LinearFit.from_moments(sums, a).theta, jl.PCAFit.from_moments(sums, 1).components


def inference(X, y, w, _):
    found = jl.inference(jl.ols(X, y, weights=w), X, y, weights=w, cov="HC1")
    return found.stderr, found.r2


def ridge_cv(X, y, w, a):
    found = jl.ridge_cv(
        X, y, a * jnp.array([1, 100], a.dtype), weights=w, penalty_weights=w[:FEATURES]
    )
    return found.scores, found.fit.theta


def by_target(X, y, w, a):
    Y, costs = jnp.stack([y, X[:, 0] * X[:, 1]], 1), w[:FEATURES] * jnp.array([0, 1, 2], w.dtype)
    return jl.ridge(X, Y, a * jnp.array([1, 30], a.dtype), penalty_weights=costs).theta


def panel(X, y, w, a):
    options = {"window": 8, "halflife": 20 * a, "groups": np.arange(ROWS) % 2, "weights": w}
    found = jl.inference(jl.rolling_ols(X, y, **options), X, y, **options)[14:]
    return found.theta, found.stderr


def wald(X, y, w, a):
    clusters = np.c_[np.arange(ROWS) // 2, np.arange(ROWS) % 11]
    found = jl.inference(jl.ols(X, y, weights=w), X, y, weights=w, cov="cluster", clusters=clusters)
    return found.covariance, jnp.log(found.wald([0, 0, 0, 1], a).f_value)


CUT = np.array([[1, 1, 1e-3]], "f4")


def of_lstsq(found):
    return found.x, jnp.log(found.residuals), found.s / 9


def of_whitening(found, X):
    return found.transform(X[:2]), found.log_det, found.inverse_transform(X[:1])


def eigenpairs(X, y, w, a):
    product = functools.partial(jnp.matmul, precision="highest")
    b = product(X.T, w[:, None] * X) / ROWS + a * jnp.eye(FEATURES, dtype=X.dtype)
    found = jl.eigenpairs(product(X[:5].T, X[:5]) / 5 - b / 2, b, 2)
    return found.values, found.vectors


def descend(X, y, w, a):
    def loss(params, X, y):
        return jnp.mean(w * jax.nn.softplus(-y * (X @ params["w"]))) + a * jnp.sum(params["w"] ** 2)

    return jl.descend(loss, {"w": jnp.zeros(FEATURES, X.dtype)}, X / 3, y / 3, **STEPS)[0].params


# By name: the places of the arguments that it uses, and a function of all four.
FITS = {
    "normal_equation": ((0, 1), lambda X, y, w, a: jl.normal_equation(X, y)),
    "lstsq": ((0, 1), lambda X, y, w, a: of_lstsq(jl.lstsq(X, y))),
    "lstsq, cut": (
        (0, 1, 3),
        lambda X, y, w, a: of_lstsq(jl.lstsq(X * CUT.astype(X.dtype), y, a / 100)),
    ),
    "whitening": ((0, 2, 3), lambda X, y, w, a: of_whitening(jl.whitening(X, a, weights=w), X)),
    "whitening, wide": ((0, 3), lambda X, y, w, a: of_whitening(jl.whitening(X.T, a), X.T / 2)),
    "eigenpairs": ((0, 2, 3), eigenpairs),
    "ols": ((0, 1, 2), lambda X, y, w, a: jl.ols(X, y, weights=w).theta),
    "ridge": ((0, 1, 2, 3), lambda X, y, w, a: jl.ridge(X, y, a, weights=w).theta),
    "ridge, wide": ((0, 1, 3), lambda X, y, w, a: jl.ridge(X.T, y[:FEATURES], a).theta),
    "ridge, by target": ((0, 1, 2, 3), by_target),
    "pca": ((0, 2), lambda X, y, w, a: jl.pca(X, 2, weights=w).components),
    "lda": (
        (0, 1, 2, 3),
        lambda X, y, w, a: jl.lda(X, labels(y), 2, weights=w, shrinkage=a).directions,
    ),
    "ols_by_group": (
        (0, 1, 2, 3),
        lambda X, y, w, a: jl.ols_by_group(X, y, np.arange(ROWS) % 2, weights=w, alpha=a).coef,
    ),
    "rolling_ols": (
        (0, 1, 2, 3),
        lambda X, y, w, a: jl.rolling_ols(X, y, 12, weights=w, alpha=a).coef[11:],
    ),
    "ridge_cv": ((0, 1, 2, 3), ridge_cv),
    "lda_cv": (
        (0, 1, 2, 3),
        lambda X, y, w, a: jl.lda_cv(X, labels(y), a[None], 2, folds=2, weights=w).fit.eigenvalues,
    ),
    "moments": ((0, 1, 2, 3), from_moments),
    "class_moments": (
        (0, 1, 2, 3),
        lambda X, y, w, a: (
            jl.LDAFit.from_moments(
                jl.class_moments(X, labels(y), 2, weights=w), shrinkage=a
            ).directions
        ),
    ),
    "inference": ((0, 1, 2), inference),
    "panel": ((0, 1, 2, 3), panel),
    "wald": ((0, 1, 2, 3), wald),
    "descend": ((0, 1, 2, 3), descend),
    "vif": ((0, 2), lambda X, y, w, a: jl.vif(X, weights=w)),
    "curvature": ((0, 2, 3), lambda X, y, w, a: jl.curvature(X, a, weights=w).largest),
    "ols_gd": ((0, 1), lambda X, y, w, a: jl.ols_gd(X, y, **STEPS)[0].theta),
    "ridge_gd": ((0, 2, 3), lambda X, y, w, a: jl.ridge_gd(X, y, a, weights=w, **STEPS)[0].theta),
    "pca_gd": ((0, 2), lambda X, y, w, a: jl.pca_gd(X, 1, weights=w, **STEPS)[0].components),
    "lda_gd": (
        (0, 1, 3),
        lambda X, y, w, a: jl.lda_gd(X, labels(y), 2, shrinkage=a, **STEPS)[0].directions,
    ),
}
WITHOUT_DERIVATIVE = {"curvature"}  # as the manual says, it is zero


def make_data(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(MEMBERS, ROWS, FEATURES)) * [3, 1, 0.5]
    y = X @ [0.3, 1, 2] + rng.normal(size=(MEMBERS, ROWS))
    y += 0.1 * np.sign(y)  # so that a small step changes no label
    parts = X, y, rng.uniform(1, 2, (MEMBERS, ROWS)), rng.uniform(0.2, 0.6, MEMBERS)
    return tuple(part.astype("f4") for part in parts)


BATCH, DIRECTIONS = make_data(0), make_data(1)
ONE, DIRECTION = (tuple(np.asarray(part[0]) for part in parts) for parts in (BATCH, DIRECTIONS))


class Fit:
    """A fit as one vector, with what it should give."""

    def __init__(self, name):
        self.name, (self.used, self.function) = name, FITS[name]
        self.compiled = jax.jit(self.__call__)

    def __call__(self, *args):
        found = self.function(*map(jnp.asarray, args))
        return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(found)])

    def loss(self, *args):
        return jnp.sum(jnp.sin(self(*args)))

    def loop(self, mapped):
        return np.array([self.compiled(*member(i, mapped)) for i in range(MEMBERS)])

    def along(self, point, step):
        with jax.enable_x64(True):
            pairs = zip(point, DIRECTION, strict=True)
            return np.asarray(
                self.compiled(*(np.asarray(p, float) + step * v.astype(float) for p, v in pairs))
            )

    def check_slope(self, found, point, of=lambda values: values):
        ahead, behind = (of(self.along(point, step)) for step in (1e-5, -1e-5))
        self.check_derivative(found, (ahead - behind) / 2e-5)

    def check_derivative(self, found, right):
        right = 0 * right if self.name in WITHOUT_DERIVATIVE else right
        np.testing.assert_allclose(found, right, 1e-3, 1e-3 * np.abs(right).max(), equal_nan=False)


fit_named = functools.lru_cache(1)(Fit)


def member(i, mapped):
    return tuple(np.asarray(part[i if place in mapped else 0]) for place, part in enumerate(BATCH))


def mapping(mapped):
    """`in_axes`, and the arguments."""
    axes = tuple(0 if place in mapped else None for place in range(4))
    return axes, [BATCH[place] if place in mapped else ONE[place] for place in range(4)]


def total_sine(values):
    return np.sum(np.sin(values))


def directional(gradient):
    return sum(np.vdot(*pair) for pair in zip(gradient, DIRECTION, strict=True))


def jit(fit):
    assert error(fit.compiled(*ONE), fit.along(ONE, 0)) < 1e-5


def disable_jit(fit):
    with jax.disable_jit():
        found = fit(*ONE)
    assert error(found, fit.compiled(*ONE)) < 1e-5


def vmap_alone(place, fit):
    axes, args = mapping({place})
    assert error(jax.jit(jax.vmap(fit, axes))(*args), fit.loop({place})) < 1e-5


def nested_vmap(fit):
    """X inside, and outside everything else."""
    inner = jax.vmap(fit, (0, None, None, None))
    found = jax.jit(jax.vmap(inner, (None, 0, 0, 0)))(BATCH[0][:2], *BATCH[1:])
    right = [
        [fit.compiled(X, *member(i, {1, 2, 3})[1:]) for X in BATCH[0][:2]] for i in range(MEMBERS)
    ]
    assert error(found, np.array(right)) < 1e-5


def jvp(fit):
    value, slope = jax.jit(lambda *both: jax.jvp(fit, *both))(ONE, DIRECTION)
    assert error(value, fit.compiled(*ONE)) < 1e-5
    fit.check_slope(slope, ONE)


def grad_of_vmap(fit):
    """With a shared X."""
    axes, args = mapping({1, 2, 3})
    found = jax.jit(jax.grad(lambda args: jax.vmap(fit.loss, axes)(*args)[1]))(args)
    gradient = found[0], *(part[1] for part in found[1:])
    fit.check_slope(directional(gradient), member(1, {1, 2, 3}), total_sine)


def vmap_of_grad(fit):
    """Over X and y, and outside that over the last argument alone."""
    axes, args = mapping({0, 1})
    inner = jax.vmap(jax.grad(fit.loss, range(4)), axes)
    found = jax.jit(jax.vmap(inner, (None, None, None, 0)))(*args[:3], BATCH[3][:2])
    fit.check_slope(directional([part[1, 1] for part in found]), member(1, {0, 1, 3}), total_sine)


def hessian(fit):
    def moved(step, point, direction):
        return fit.loss(*(p + step * v for p, v in zip(point, direction, strict=True)))

    behind, here, ahead = (total_sine(fit.along(ONE, step)) for step in (-1e-4, 0, 1e-4))
    found = jax.jit(jax.hessian(moved))(np.float32(0), ONE, DIRECTION)
    fit.check_derivative(found, (ahead - 2 * here + behind) / 1e-8)


def grad_of_scan_of_checkpoint(fit):
    def second_loss(batch):
        values = jax.lax.scan(lambda _, args: (None, jax.checkpoint(fit)(*args)), None, batch)[1]
        return jnp.sum(jnp.sin(values[1])), values

    found, values = jax.jit(jax.grad(second_loss, has_aux=True))(BATCH)
    assert error(values, fit.loop(range(4))) < 1e-5
    fit.check_slope(directional([part[1] for part in found]), member(1, range(4)), total_sine)


def shard_map(fit):
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "i")
    mapped = jax.shard_map(jax.vmap(fit), mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    assert error(jax.jit(mapped)(*BATCH), fit.loop(range(4))) < 1e-5


def export(fit):
    """For several platforms at once, with a symbolic batch."""
    shapes = jax.export.symbolic_args_specs(BATCH, "b, ...")
    exported = jax.export.export(jax.jit(jax.vmap(fit)), platforms=["cpu", "tpu"])(*shapes)
    assert error(exported.call(*BATCH), fit.loop(range(4))) < 1e-5


CELLS = (
    jit,
    disable_jit,
    nested_vmap,
    jvp,
    grad_of_vmap,
    vmap_of_grad,
    hessian,
    grad_of_scan_of_checkpoint,
    shard_map,
    export,
)


# Beside every cell of `ols`, CI runs these: fits with derivative rules of their own, and descents,
# whose loops are outside the primitive.
USUAL = {
    "grad_of_vmap": (
        "ridge, wide", "pca", "lda", "moments", "lstsq, cut", "whitening", "whitening, wide",
        "eigenpairs", "ols_gd", "descend",
    ),
    "nested_vmap": ("ridge", "pca", "lda", "ols_gd"),
    "hessian": ("ridge", "pca", "descend"),
    "shard_map": ("ols_gd", "descend"),
    "export": ("pca_gd",),
}  # fmt: skip


def table():
    for name, (used, _) in FITS.items():
        cells = {cell.__name__: cell for cell in CELLS}
        cells |= {
            f"vmap_{ARGUMENTS[place]}": functools.partial(vmap_alone, place) for place in used
        }
        for title, cell in cells.items():
            marks = [pytest.mark.xdist_group(name)]
            if name != "ols":
                marks.append(
                    pytest.mark.medium if name in USUAL.get(title, ()) else pytest.mark.slow
                )
            yield pytest.param(name, cell, id=f"{name}-{title}", marks=marks)


@pytest.mark.parametrize(("name", "cell"), list(table()))
def test_a_fit_under_a_transformation(name, cell):
    cell(fit_named(name))


def test_every_public_fit_is_in_the_table():
    others = {"check_gradient", "compare", "complete_rows", "losses"}
    assert {name for name in jl.__all__ if name.islower()} - others <= set(FITS)


@pytest.mark.medium
@pytest.mark.parametrize("name", ["ridge", "ols_by_group", "rolling_ols"])
def test_least_squares_transposes_in_y(name):
    fit, (X, y, weights, amount) = fit_named(name), ONE
    values = fit.compiled(*ONE)
    (found,) = jax.linear_transpose(lambda y: fit(X, y, weights, amount), y)(jnp.ones_like(values))
    assert np.vdot(found, y) == pytest.approx(float(values.sum()), rel=1e-5)


@pytest.mark.parametrize(("name", "place"), [("ridge", 0), ("ridge", 2), ("ridge", 3), ("pca", 0)])
def test_a_transpose_in_a_nonlinear_argument_is_refused(name, place):
    def of_one(value):
        return FITS[name][1](*ONE[:place], value, *ONE[place + 1 :])

    with pytest.raises(TypeError, match="not linear"):
        jax.linear_transpose(of_one, ONE[place])(jnp.zeros_like(jax.eval_shape(of_one, ONE[place])))
