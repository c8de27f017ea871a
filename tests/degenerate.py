"""Every differentiable entry point beside a float64 reference, which takes any real weights."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.linalg

import jaxlinear as jl


class Data(NamedTuple):
    X: np.ndarray
    y: np.ndarray  # (m, 2)
    w: np.ndarray
    costs: np.ndarray
    priors: np.ndarray
    amount: np.ndarray  # a penalty, or a shrinkage


def labels(data):
    return np.arange(len(data.X)) % 3


def new_rows(data):
    return np.cos(np.arange(2.0 * data.X.shape[1])).reshape(2, -1)


def ridge(X, y, w, penalties):
    """The intercept's row, then the slopes."""
    mean, y_mean = w @ X / w.sum(), w @ y / w.sum()
    A = X - mean
    coef = np.linalg.solve(A.T * w @ A + np.diag(penalties * np.ones(len(mean))), A.T * w @ y)
    return np.vstack([y_mean - mean @ coef, coef])


def predicted(theta, X):
    return theta[0] + X @ theta[1:]


def covariance(X, w):
    A = X - w @ X / w.sum()
    return A.T * w @ A / w.sum()


def pca(data):
    values, vectors = np.linalg.eigh(covariance(data.X, data.w))
    scores = (new_rows(data) - data.w @ data.X / data.w.sum()) @ vectors[:, -1]
    return np.append(scores**2, values[-1] / values.sum())


def of_pca(fit, data):
    return jnp.append(fit.transform(new_rows(data))[:, 0] ** 2, fit.explained_variance_ratio)


def lda(data):
    X, w, priors = data.X, data.w, data.priors / data.priors.sum()
    members = np.eye(3)[labels(data)] * w[:, None]
    means = members.T @ X / members.sum(0)[:, None]
    within = covariance(X - means[labels(data)], w)
    target = np.trace(within) / len(within) * np.eye(len(within))
    within = (1 - data.amount) * within + data.amount * target
    offsets = means - priors @ means
    values, vectors = scipy.linalg.eigh(offsets.T * priors @ offsets, within)
    gaps = new_rows(data)[:, None] - means
    logs = -np.einsum("ikd,de,ike->ik", gaps, np.linalg.inv(within), gaps) / 2
    odds = priors * np.exp(logs - logs.max(1, keepdims=True))
    return np.r_[values[:-3:-1], vectors[:, -1] ** 2, (odds / odds.sum(1)[:, None]).ravel()]


def of_lda(fit, data):
    chances = fit.predict_proba(new_rows(data)).ravel()
    return jnp.concatenate([fit.eigenvalues, fit.directions[0] ** 2, chances])


def lda_options(data):
    return {"priors": data.priors, "shrinkage": data.amount}


def held_out(data, folds, by_weight):
    X, y, w = data[:3]
    errors, totals = [], []
    for fold in set(folds):
        out = folds == fold
        theta = ridge(X, y, w * ~out, data.amount * data.costs)
        errors.append(w[out] @ np.mean((predicted(theta, X[out]) - y[out]) ** 2, 1))
        totals.append(w[out].sum())
    return sum(errors) / sum(totals) if by_weight else np.mean(np.divide(errors, totals))


def searched(data, **options):
    options |= {"weights": data.w, "penalty_weights": data.costs}
    return jl.ridge_cv(data.X, data.y, data.amount[None], **options).scores[0]


def r2(data):
    X, y, w = data[:3]
    missed = w @ (y - predicted(plain(data), X)) ** 2 / w.sum()
    return 1 - missed / np.diag(covariance(y, w))


def plain(data):
    return ridge(*data[:3], data.amount)


def fit(data, alpha=None, **options):
    return jl.ridge(
        data.X, data.y, data.amount if alpha is None else alpha, weights=data.w, **options
    )


def stream(data):
    """The first chunk is two rows, both of which may be absent."""
    first, second = (
        jl.moments(data.X[part], data.y[part], weights=data.w[part])
        for part in (slice(2), slice(2, None))
    )
    return first.decay(0.5).merge(second)


def streamed(data):
    return data._replace(w=data.w * np.where(np.arange(len(data.w)) < 2, 0.5, 1))


def class_stream(data):
    first, second = (
        jl.class_moments(data.X[part], labels(data)[part], 3, weights=data.w[part])
        for part in (slice(3), slice(3, None))
    )
    return first.merge(second)


def whitening(data):
    C = np.cov(data.X.T, aweights=data.w) + data.amount * np.eye(data.X.shape[1])
    values, vectors = np.linalg.eigh(C)
    return np.append(vectors / np.sqrt(values) @ vectors.T, np.log(values).sum())


def of_whitening(found):
    return jnp.append(found.matrix, found.log_det)


def pencil(data, xp):
    products = xp.sum(data.w[:, None, None] * data.X[:, None] * data.X[:, :, None], 0) / len(data.w)
    return products, xp.diag(data.costs + data.amount)


def windows(data):
    ages = np.arange(len(data.w))[-3:, None] - np.arange(len(data.w))
    weights = data.w * 0.5 ** (ages / 9) * (ages >= 0) * (ages < len(data.w) - 2)
    return np.array([ridge(data.X, data.y, w, data.amount) for w in weights])


# Each is ours, and the reference.
CASES = {
    "ridge": (lambda data: fit(data).theta, plain),
    "predict": (
        lambda data: fit(data, method="qr").predict(new_rows(data)),
        lambda data: predicted(plain(data), new_rows(data)),
    ),
    "score": (lambda data: fit(data).score(*data[:2], weights=data.w, per_target=True), r2),
    "penalty weights": (
        lambda data: fit(data, penalty_weights=data.costs).theta,
        lambda data: ridge(*data[:3], data.amount * data.costs),
    ),
    "alpha for each target": (
        lambda data: fit(data, jnp.stack([data.amount, 3 * data.amount])).theta,
        lambda data: np.c_[plain(data)[:, 0], ridge(*data[:3], 3 * data.amount)[:, 1]],
    ),
    "precise": (lambda data: fit(data, method="precise").theta, plain),
    "pca": (lambda data: of_pca(jl.pca(data.X, 1, weights=data.w), data), pca),
    "lda": (
        lambda data: of_lda(
            jl.lda(data.X, labels(data), weights=data.w, **lda_options(data)), data
        ),
        lda,
    ),
    "whitening": (
        lambda data: of_whitening(jl.whitening(data.X, data.amount, weights=data.w)),
        whitening,
    ),
    "lstsq": (
        lambda data: jl.lstsq(data.X, data.y, 0.2).x,
        lambda data: np.linalg.lstsq(data.X, data.y, 0.2)[0],
    ),
    "eigenpairs": (
        lambda data: jl.eigenpairs(*pencil(data, jnp), 1).vectors[0] ** 2,
        lambda data: scipy.linalg.eigh(*pencil(data, np))[1][:, -1] ** 2,
    ),
    "groups": (
        lambda data: (
            jl.ols_by_group(*data[:2], labels(data), weights=data.w, alpha=data.amount).theta
        ),
        lambda data: np.array(
            [plain(data._replace(w=data.w * (labels(data) == k))) for k in range(3)]
        ),
    ),
    "windows": (
        lambda data: jl.rolling_ols(
            *data[:2], len(data.w) - 2, halflife=9, weights=data.w, alpha=data.amount, min_rows=1
        ).theta[-3:],
        windows,
    ),
    "moments": (
        lambda data: jl.LinearFit.from_moments(stream(data), data.amount).theta,
        lambda data: plain(streamed(data)),
    ),
    "pca from moments": (
        lambda data: of_pca(jl.PCAFit.from_moments(stream(data), 1), data),
        lambda data: pca(streamed(data)),
    ),
    "lda from moments": (
        lambda data: of_lda(jl.LDAFit.from_moments(class_stream(data), **lda_options(data)), data),
        lda,
    ),
    "folds": (
        lambda data: searched(data, folds=labels(data), n_folds=3),
        lambda data: held_out(data, labels(data), False),
    ),
    "leave one out": (searched, lambda data: held_out(data, np.arange(len(data.w)), True)),
    "ridge_gd": (
        lambda data: (
            jl.ridge_gd(*data[:2], data.amount, weights=data.w, steps=9999, tol=0)[0].theta
        ),
        plain,
    ),
    "pca_gd": (lambda data: of_pca(jl.pca_gd(data.X, 1, weights=data.w)[0], data), pca),
    "lda_gd": (
        lambda data: of_lda(
            jl.lda_gd(data.X, labels(data), weights=data.w, **lda_options(data))[0], data
        ),
        lda,
    ),
}
