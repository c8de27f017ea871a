import functools
import pickle

import jax
import numpy as np
import pytest
from oracles import classes

import jaxlinear as jl

pytestmark = pytest.mark.usefixtures("quick_compilation")

X, y = classes(np.random.default_rng(0), 20, 3)


@jax.jit
def everything(X):
    fit = jl.ols(X, y)
    return (
        fit,
        jl.pca(X, 2),
        jl.lda(X, y),
        jl.moments(X, y),
        jl.class_moments(X, y, 3),
        jl.inference(fit, X, y),
    )


@functools.cache
def results():
    return everything(X)


def assert_same(found, right):
    assert jax.tree.structure(found) == jax.tree.structure(right)
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6), found, right)


@pytest.mark.medium
def test_pickles_name_no_private_module():
    stored = pickle.dumps(results())
    assert b"jaxlinear._" not in stored
    assert_same(pickle.loads(stored), results())


@pytest.mark.medium
def test_the_stored_fields_do_not_change():
    """A pickle holds these names, so renaming one needs a migration."""
    assert [" ".join(sorted(vars(result))) for result in results()[:5]] == [
        "_digest _digits _has_intercept coef condition intercept rank status",
        "_components_low _correlations _digest _is_empty _mean_low components "
        "explained_variance explained_variance_ratio mean scale status",
        "_digest _dropped _labels _low _rest directions eigenvalues means priors status",
        "_sums _target_shape",
        "_sums",
    ]
    stored = "covariance digest mean rounding shares size unit variance weight"
    assert sorted(results()[3]._sums) == stored.split()


@pytest.mark.medium
def test_export_round_trip():
    exported = jax.export.export(everything)(X)
    assert_same(jax.export.deserialize(exported.serialize()).call(X), results())


def test_scan_stacks_results_into_a_batch():
    _, stacked = jax.lax.scan(lambda carry, _: (carry, carry), results(), length=2)
    assert_same(tuple(batch[1] for batch in stacked), results())
    assert [len(list(batch)) for batch in stacked] == [2] * 6


def test_results_are_frozen_and_print_whatever_their_leaves():
    with pytest.raises(AttributeError):
        results()[0].coef = 0
    for result in results()[:3]:
        assert "status=OK" in repr(result)
        for leaves in (
            jax.eval_shape(lambda r: r, result),
            jax.tree.map(np.shape, result),
            jax.tree.map(lambda _: None, result),
        ):
            assert type(result).__name__ in repr(leaves)
