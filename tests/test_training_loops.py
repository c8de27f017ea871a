"""Fits inside models that are trained, saved and restored."""

import functools
import pickle
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import serialization
from oracles import classes, error, regression, theta

import jaxlinear as jl
import jaxlinear.flax

pytestmark = [pytest.mark.medium, pytest.mark.usefixtures("quick_compilation")]


def every_kind(X, y, labels):
    fit, (descended, trace) = jl.ols(X, y), jl.ols_gd(X, y, steps=3)
    inference = jl.inference(fit, X, y)
    return {
        "ols": fit,
        "groups": jl.ols_by_group(X, y, labels, 3),
        "lstsq": jl.lstsq(X, y),
        "pca": jl.pca(X),
        "lda": jl.lda(X, labels, 3),
        "one_direction": jl.lda(X, labels, 3, n_components=1),
        "whitening": jl.whitening(X),
        "wide_whitening": jl.whitening(X[:2], 1.0),
        "eigenpairs": jl.eigenpairs(X[:3]),
        "ridge_cv": jl.ridge_cv(X, y, [1.0, 2.0]),
        "lda_cv": jl.lda_cv(X, labels, [0.5], 3),
        "inference": inference,
        "wald": inference.wald(jnp.eye(4)),
        "trace": trace,
        "minimum": jl.descend(lambda p: jnp.sum(p["w"] ** 2), {"w": X[0]}, steps=3)[0],
        "comparison": jl.compare(fit, descended, trace),
        "curvature": jl.curvature(X),
        "gradient_check": jl.check_gradient(jl.losses.mse, jl.losses.mse_grad, X[0], X, y),
        "moments": jl.moments(X),
        "target_moments": jl.moments(X, y),
        "window_moments": jl.moments(X, window=5),
        "covariance": jl.Moments.from_covariance(X[:3], 9),
        "class_moments": jl.class_moments(X, labels, 3),
    }


@functools.cache
def shapes():
    X, labels = classes(np.random.default_rng(0), 20, 3)
    return jax.eval_shape(every_kind, X, X[:, 0], labels)


def filled(seed):
    """Results of the real structure, with random leaves, which need no compilation."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(
        lambda leaf: jax.device_put((9 * rng.random(leaf.shape)).astype(leaf.dtype)), shapes()
    )


def by_orbax(tree, like, folder):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "step", tree)
        checkpointer.wait_until_finished()
        return checkpointer.restore(folder / "step", like)


def by_equinox(tree, like, folder):
    eqx.tree_serialise_leaves(folder / "model.eqx", tree)
    return eqx.tree_deserialise_leaves(folder / "model.eqx", like)


def by_flax(tree, like, _):
    return serialization.from_bytes(like, serialization.to_bytes(tree))


WAYS = by_orbax, by_equinox, by_flax


@pytest.mark.parametrize("round_trip", WAYS)
def test_every_kind_of_result_is_saved_and_restored(round_trip, tmp_path):
    public = {kind for kind in map(vars(jl).get, jl.__all__) if hasattr(kind, "batch_shape")}
    assert set(map(type, shapes().values())) == public
    restored = round_trip(filled(0), filled(1), tmp_path)
    jax.tree.map(np.testing.assert_array_equal, restored, filled(0))


@pytest.mark.parametrize("round_trip", WAYS)
def test_old_moments_are_checkpointed_and_go_on_learning(round_trip, tmp_path):
    old = pickle.loads((Path(__file__).parent / "released/0.4/float32.pickle").read_bytes())
    (X, _, labels), seen = (pickle.loads(old[name]) for name in ("data", "class_moments"))
    restored = round_trip(
        {"seen": seen}, {"seen": jl.class_moments(X[:0], labels[:0], 3)}, tmp_path
    )
    whole = restored["seen"].merge(jl.class_moments(X[20:], labels[20:], 3))
    assert error(whole.means[1], X[labels == 1].mean(0)) < 1e-6


class Boxed:
    """An array only by JAX's protocol."""

    def __init__(self, array):
        self.array = jnp.asarray(array)

    def __jax_array__(self):
        return self.array


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("by_flax", [True, False])
def test_whatever_jax_takes_as_an_array_is_one(rng, by_flax, traced):
    # NNX uses JAX's private names, so it may not import under the very newest jax.
    box = pytest.importorskip("flax.nnx", exc_type=ImportError).Param if by_flax else Boxed
    (X, y), ids = regression(rng, 20, 3), np.arange(20, dtype="i4") % 2

    def calls(box, X, y, ids, one):
        rows, fit = (box(X), box(y)), jl.ols(X, y)
        groups = jl.ols_by_group(*rows, box(ids), 2)
        return (
            jl.lstsq(*rows).x,
            jl.normal_equation(box(jax.lax.complex(X, X**2)), box(y)),
            jl.ridge(*rows, box(one), weights=box(y**2), penalty_weights=box(X[0] ** 2)).coef,
            groups.predict(box(X), groups=box(ids)),
            groups[box(ids[1])].coef,
            jl.moments(box(X)).decay(box(one / 2)).weight,
            jl.complete_rows(*rows),
            jl.losses.mse(box(X[0]), *rows),
            fit.score(*rows),
        )

    data = jax.device_put((X, y, ids, np.float32(1)))
    if traced:  # the same program needs no running
        boxed, plain = (
            jax.make_jaxpr(functools.partial(calls, f))(*data) for f in (box, lambda a: a)
        )
        assert [e.primitive for e in boxed.eqns] == [e.primitive for e in plain.eqns]
    else:
        found = jl.ridge(box(data[0]), box(data[1]), box(data[3]), weights=box(data[2] + 1))
        assert error(found.theta, theta(X, y, 1, ids + 1)) < 1e-6
        assert jl.ols_by_group(X, y, box(data[2])).batch_shape == (2,)


def test_vectorize_over_lstsq(rng):
    a, b = regression(rng, 2, 20, 3)
    solve = jnp.vectorize(lambda a, b: tuple(jl.lstsq(a, b)), signature="(m,n),(m)->(n),(k),(),(p)")
    assert error(solve(a, b)[0][1], np.linalg.lstsq(a[1].astype(float), b[1])[0]) < 1e-6
