"""Every function that has a status, as the sweep calls it, beside its judge."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import judges
import numpy as np
from hard_data import SHAPES

import jaxlinear as jl

SHRINKAGE = 0.25


def library(c):
    """Host data must stay in NumPy to keep its digits."""
    return c.X.__array_namespace__()


def labels_of(c):
    return np.arange(len(c.X), dtype="i4") % 3


def tripled(c):
    return library(c).stack([c.y] * 3, 1)


def in_halves(summarise, c, y):
    def of(part):
        weights = None if c.weights is None else c.weights[part]
        return summarise(c.X[part], None if y is None else y[part], weights=weights)

    return of(slice(len(c.X) // 2)).merge(of(slice(len(c.X) // 2, None)))


def in_a_group(c):
    """The rows, interleaved with a second group's."""
    X, y, weights = jax.tree.map(lambda part: library(c).repeat(part, 2, 0), c[:3])
    groups = np.arange(len(X), dtype="i4") % 2
    X = X + library(c).asarray(groups[:, None], X.dtype)
    return jl.ols_by_group(X, y, groups, 2, weights=weights, alpha=c.alpha)[0]


def after_far_rows(c):
    return jax.tree.map(lambda part: library(c).concatenate([1e3 * part[:3], part]), c[:3])


def in_a_window(c):
    X, y, weights = after_far_rows(c)
    return jl.rolling_ols(X, y, len(c.X), weights=weights, alpha=c.alpha, min_rows=1)[-1]


def in_a_panel(c):
    """The rows, interleaved with a far group's. Their weights make up for the half-life."""
    m = len(c.X)
    weights = np.exp2(np.arange(m)[::-1] / m).astype(c.alpha.dtype)
    weights = weights if c.weights is None else weights * c.weights
    X, y, weights = (
        library(c).stack([1e3 * a, a], 1).reshape(-1, *a.shape[1:]) for a in (c.X, c.y, weights)
    )
    options = {"weights": weights, "alpha": c.alpha, "min_rows": 1}
    return jl.rolling_ols(X, y, m + 9, groups=np.arange(2 * m) % 2, halflife=m, **options)[-1]


def with_decay(c):
    seen = in_halves(jl.moments, c, c.y).decay(0.375)
    return jl.LinearFit.from_moments(seen, 0.375 * c.alpha)


def inferred_in_a_window(c):
    X, y, weights = after_far_rows(c)
    options = {"window": len(c.X), "weights": weights}
    return jl.inference(jl.rolling_ols(X, y, **options), X, y, **options)[-1]


def covariance_of(c, table):
    """With the means. Both are rounded to the result's type, as a user's own would be."""
    m, weights = len(table), None if c.weights is None else c.weights / c.weights.sum()
    summed = jl.moments(table, weights=weights)
    return summed.scatter / summed.weight * m / (m - 1), summed.mean


def from_a_covariance(c):
    covariance, mean = covariance_of(c, library(c).concatenate([c.X, c.y[:, None]], 1))
    held = jl.Moments.from_covariance(covariance, len(c.X), mean=mean, n_targets=1)
    return jl.LinearFit.from_moments(held)


class Whitened(NamedTuple):
    matrix: Any  # of wide data it is computed when read, which must be in the fit's type
    log_det: Any
    status: Any


def whitened(c, from_moments=False, **options):
    m, d = c.X.shape
    alpha = c.alpha * float(d > m - 2)
    if from_moments:
        found = jl.Whitening.from_moments(in_halves(jl.moments, c, None), alpha)
    else:
        found = jl.whitening(c.X, alpha, weights=c.weights, **options)
    return Whitened(found.matrix, found.log_det, found.status)


class Pairs(NamedTuple):
    values: Any
    vectors: Any
    status: Any
    a: Any
    b: Any


def pairs(c, k=None, indefinite=False, generalised=False):
    """Of the products of the rows in their own units, or of differences between those."""
    xp, few = library(c), len(c.X) // 4
    Z = c.X - c.X.mean(0, keepdims=True)
    Z = Z / xp.abs(Z).max() ** 0.5
    first, second = (xp.sum(part[:, None] * part[:, :, None], 0) for part in (Z[:few], Z[few:]))
    a, b = first - second / 4 if indefinite else first + second, second + second.T
    a, b = a + a.T, b if generalised else None
    found = jl.eigenpairs(a, b, k)
    return Pairs(found.values, found.vectors, found.status, a, b)


class Factors(NamedTuple):
    """`vif` has no status, but an infinity marks what it cannot tell."""

    values: Any

    @property
    def status(self):
        return int(not np.isfinite(self.values).all())


def weighted(function, *fields, **options):
    return lambda c: function(c.X, *(field(c) for field in fields), weights=c.weights, **options)


def among_penalties(**options):
    """The first of a batch of penalties that is long enough to share one decomposition."""

    def run(c):
        alphas = c.alpha * np.geomspace(1, 1e4, 8, dtype=c.alpha.dtype)
        fit = partial(jl.ridge, c.X, c.y, weights=c.weights, **options)
        return jax.vmap(fit)(alphas)[0]

    return run


def descent(*arguments, **options):
    return lambda c: weighted(*arguments, **options)(c)[0]


def inferred(cov, **options):
    def run(c):
        fit = jl.ols(c.X, c.y, weights=c.weights)
        return jl.inference(fit, c.X, c.y, weights=c.weights, cov=cov, **options)

    return run, partial(judges.judge_inference, cov=cov, **options)


def descend(c):
    """Its loss sees the rows as JAX rounds them, so it takes no host data."""
    return jl.descend(jl.losses.mse, jnp.zeros(c.X.shape[1], c.X.dtype), c.X, c.y)[0]


def fits(shape):
    """By name, how to fit one `Case` and how to judge the result.

    A name is that of a function, and after a comma that of a variant.
    """
    m, d = SHAPES[shape]
    y, alpha = (lambda c: c.y), (lambda c: c.alpha)
    alphas, folds = (lambda c: c.alpha * judges.PENALTIES.astype(c.alpha.dtype)), np.arange(m) % 3
    # Half of a few rows would be one for each class, which have no spread to fit LDA to.
    lda_folds = 2 if m > 7 else m
    costs = np.resize([0, 1, 64, 0.25], d) + (np.arange(d) > 3)
    ridge, ols, pca, cv = (
        judges.judge_ridge,
        judges.judge_regression,
        judges.judge_pca,
        judges.judge_cv,
    )
    squared, shrunk = (
        partial(ridge, most_condition=1e5),
        partial(judges.judge_lda, shrinkage=SHRINKAGE),
    )
    by_class, classes = (
        partial(jl.class_moments, n_classes=3),
        {"n_classes": 3, "shrinkage": SHRINKAGE},
    )
    found = {
        "ridge": (weighted(jl.ridge, y, alpha), ridge),
        "ridge, no intercept": (
            weighted(jl.ridge, y, alpha, intercept=False),
            judges.judge_no_intercept,
        ),
        "ridge, a penalty for each": (
            weighted(jl.ridge, tripled, alphas, penalty_weights=costs),
            partial(judges.judge_targets, costs=costs),
        ),
        "lstsq": (lambda c: jl.lstsq(c.X, c.y), judges.judge_lstsq),
        "lstsq, rcond": (lambda c: jl.lstsq(c.X, c.y, 0), judges.judge_lstsq),
        "pca": (weighted(jl.pca, n_components=min(m - 1, d)), pca),
        "pca, 2": (weighted(jl.pca, n_components=2), pca),
        "pca, svd": (weighted(jl.pca, n_components=3, method="svd"), pca),
        "uncentred pca": (weighted(jl.pca, n_components=3, center=False), judges.uncentred(pca)),
        "whitening": (whitened, judges.judge_whitening),
        "lda, shrunk": (weighted(jl.lda, labels_of, **classes), shrunk),
        "lda_cv": (
            weighted(
                jl.lda_cv, labels_of, shrinkages=[SHRINKAGE, 0.5], n_classes=3, folds=lda_folds
            ),
            judges.judge_lda_cv,
        ),
        "ridge_cv": (weighted(jl.ridge_cv, y, alphas), cv),
        "ridge_cv, folds": (
            weighted(jl.ridge_cv, y, alphas, folds=folds),
            partial(cv, folds=folds),
        ),
        "ridge_cv, a free column": (
            weighted(jl.ridge_cv, y, alphas, penalty_weights=costs),
            partial(cv, costs=costs),
        ),
        "ridge_cv, folds and a free column": (
            weighted(jl.ridge_cv, y, alphas, folds=folds, penalty_weights=costs),
            partial(cv, folds=folds, costs=costs),
        ),
        "ols_by_group": (in_a_group, ridge),
        "rolling_ols": (in_a_window, ridge),
        "rolling_ols, panel": (in_a_panel, ridge),
        "LinearFit.from_moments": (
            lambda c: jl.LinearFit.from_moments(in_halves(jl.moments, c, c.y), c.alpha),
            squared,
        ),
        "LinearFit.from_moments, decay": (with_decay, squared),
        "PCAFit.from_moments": (
            lambda c: jl.PCAFit.from_moments(in_halves(jl.moments, c, None), 3),
            pca,
        ),
        "LDAFit.from_moments": (
            lambda c: jl.LDAFit.from_moments(
                in_halves(by_class, c, labels_of(c)), shrinkage=SHRINKAGE
            ),
            shrunk,
        ),
        "Whitening.from_moments": (partial(whitened, from_moments=True), judges.judge_whitening),
        "ridge_gd": (descent(jl.ridge_gd, y, alpha), partial(ridge, most_condition=30)),
        "pca_gd": (descent(jl.pca_gd, n_components=2), partial(pca, most_spread=100)),
        "lda_gd": (descent(jl.lda_gd, labels_of, **classes), partial(shrunk, most_condition=30)),
    }
    fast = {"method": "fast"}
    found |= {
        "ridge, fast": (weighted(jl.ridge, y, alpha, **fast), judges.if_mild(ridge)),
        "ridge, fast with no intercept": (
            weighted(jl.ridge, y, alpha, intercept=False, **fast),
            judges.if_mild(judges.judge_no_intercept, centred=False),
        ),
        "ridge, fast with a penalty for each": (
            weighted(jl.ridge, tripled, alphas, penalty_weights=costs, **fast),
            judges.if_mild(partial(judges.judge_targets, costs=costs)),
        ),
        "pca, fast": (
            weighted(jl.pca, n_components=3, **fast),
            judges.if_mild(partial(pca, most_spread=100)),
        ),
        "whitening, fast": (partial(whitened, **fast), judges.if_mild(judges.judge_whitening)),
        "lda, fast and shrunk": (
            weighted(jl.lda, labels_of, **classes, **fast),
            judges.if_mild(shrunk),
        ),
        "ridge_cv, fast": (weighted(jl.ridge_cv, y, alphas, **fast), judges.if_plain(cv)),
        "ridge_cv, fast with folds": (
            weighted(jl.ridge_cv, y, alphas, folds=folds, **fast),
            judges.if_plain(partial(cv, folds=folds)),
        ),
    }
    if d > 20:
        found["ridge, mapped"] = among_penalties(), ridge
        found["ridge, fast and mapped"] = among_penalties(**fast), judges.if_mild(ridge)
    if m > d + 1:
        found |= {
            "ols, fast": (weighted(jl.ols, y, **fast), judges.if_mild(ols)),
            "ols": (weighted(jl.ols, y), ols),
            "ols, qr": (weighted(jl.ols, y, method="qr"), ols),
            "ols, svd": (weighted(jl.ols, y, method="svd"), ols),
            "ols, normal": (weighted(jl.ols, y, method="normal"), partial(ols, most_condition=1e5)),
            "ols, precise": (weighted(jl.ols, y, method="precise"), ols),
            "LinearFit.from_moments, covariance": (from_a_covariance, judges.judge_covariance),
            "ols_gd": (descent(jl.ols_gd, y), partial(ols, most_condition=30)),
            "descend": (descend, judges.judge_descend),
            "vif": (lambda c: Factors(weighted(jl.vif)(c)), judges.judge_vif),
            "inference": inferred("classical"),
            "wald": (
                lambda c: inferred("classical")[0](c).wald(np.eye(d + 1)[1:]),
                judges.judge_wald,
            ),
        }
    if m > d + 1 and d < 64:
        found["inference, rolling"] = inferred_in_a_window, inferred("classical")[1]
    if m > 2 * d + 3:
        two_ways = np.c_[np.arange(m) // 2, np.arange(m) % (m // 2)]
        found |= {
            "lda": (weighted(jl.lda, labels_of, n_classes=3), judges.judge_lda),
            "lda, fast": (
                weighted(jl.lda, labels_of, n_classes=3, **fast),
                judges.if_mild(judges.judge_lda),
            ),
            "eigenpairs": (pairs, judges.judge_eigenpairs),
            "eigenpairs, indefinite": (partial(pairs, indefinite=True), judges.judge_eigenpairs),
            "eigenpairs, generalised": (
                partial(pairs, k=2, indefinite=True, generalised=True),
                judges.judge_eigenpairs,
            ),
            "inference, HC3": inferred("HC3"),
            "inference, HAC": inferred("HAC", lags=3),
        }
        if m > 4 * d:
            found["inference, cluster"] = inferred("cluster", clusters=np.arange(m) // 2)
            found["inference, two-way"] = inferred("cluster", clusters=two_ways)
    return found
