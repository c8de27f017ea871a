"""Run by test_shards.py in processes of their own, since devices are fixed when JAX starts."""

import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from oracles import axes, classes, discriminants, error, theta

import jaxlinear as jl


def place(mesh, *arrays):
    sharding = NamedSharding(mesh, P("i"))
    return [jax.make_array_from_callback(a.shape, sharding, a.__getitem__) for a in arrays]


def run(function, *arrays, most_moved):
    compiled = jax.jit(function).lower(*arrays).compile()
    moves = re.findall(
        r"= (.*?) (?:all-\w+|all-to-all|collective-permute|reduce-scatter)(?:-start)?\(",
        compiled.as_text(),
    )
    sizes = [
        np.prod([int(n) for n in shape.split(",") if n])
        for move in moves
        for shape in re.findall(r"\[([\d,]*)\]", move)
    ]
    assert max(sizes, default=0) <= most_moved, sizes
    return compiled(*arrays)


def fit_all(X, y, labels):
    return jl.ridge(X, y, 0.0), jl.pca(X), jl.lda(X, labels, 3)


def data(*batch, m):
    rng = np.random.default_rng(0)
    X, labels = classes(rng, *batch, m, 3)
    X[..., 1] = X[..., 0] + 3e-3 * X[..., 1]  # so that the stable routes run too
    return X, X.sum(-1) + rng.normal(size=labels.shape).astype("f4"), labels


def check(fits, X, y, labels):
    assert all(fit.ok for fit in fits)
    assert error(fits[0].theta, theta(X, y)) < 1e-3
    np.testing.assert_allclose(fits[1].explained_variance, axes(X)[0], rtol=1e-3)
    assert error(fits[2].eigenvalues, discriminants(X, labels)[0]) < 1e-3


def rows(mesh):
    X, y, labels = data(m=4000)
    sharded = place(mesh, X, y, labels)
    fits = run(fit_all, *sharded, most_moved=100)
    check(jax.device_get(fits), X, y, labels)
    assert jax.jit(lambda fit, X, y: fit.score(X, y))(fits[2], sharded[0], sharded[2]) > 0.5
    assert jax.jit(lambda fit, X, y: fit.score(X, y))(fits[0], *sharded[:2]) > 0.5


def gradient(mesh):
    X, y, _ = data(m=4000)
    found = run(jax.grad(lambda y, X: jl.ols(X, y).coef[2]), *place(mesh, y, X), most_moved=100)
    assert error(found, np.linalg.pinv(X - X.mean(0, float))[2]) < 1e-3


def members(mesh):
    X, y, labels = data(8, m=200)
    fits = run(jax.vmap(fit_all), *place(mesh, X, y, labels), most_moved=8)
    assert fits[0].coef.sharding.shard_shape((8, 3)) == (2, 3)
    for i in (0, 7):
        check([fit[i] for fit in jax.device_get(fits)], X[i], y[i], labels[i])


def by_hand(mesh):
    def local(X, y, labels):
        whole = jl.LinearFit.from_moments(jl.moments(X[:, 1:], y).all_reduce("i"))
        slopes = jax.grad(lambda y: jl.ols(X, y).coef[2])(y)
        return (
            whole,
            jax.tree.map(lambda leaf: jnp.expand_dims(leaf, 0), fit_all(X, y, labels)),
            slopes,
        )

    X, y, labels = data(m=4000)
    mapped = jax.shard_map(local, mesh=mesh, in_specs=P("i"), out_specs=(P(), P("i"), P("i")))
    whole, parts, slopes = jax.device_get(run(mapped, *place(mesh, X, y, labels), most_moved=100))
    assert error(whole.theta, theta(X[:, 1:], y)) < 1e-5
    assert error(slopes[:1000], np.linalg.pinv(X[:1000] - X[:1000].mean(0, float))[2]) < 1e-3
    check([fit[0] for fit in parts], X[:1000], y[:1000], labels[:1000])


if __name__ == "__main__":
    kind, *rest = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_disable_most_optimizations", True)
    jax.config.update("jax_num_cpu_devices", 2 if kind == "processes" else 4)
    if kind == "processes":
        address, process = rest
        jax.distributed.initialize(
            address,
            2,
            int(process),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
        rows(jax.make_mesh((4,), ("i",)))
    else:
        for name in rest:
            globals()[name](jax.make_mesh((4,), ("i",), (AxisType[kind],)))
    print("passed")
