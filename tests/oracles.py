"""Data, and reference answers computed without jaxlinear."""

import contextlib
import functools
from importlib.metadata import distribution

import jax
import mpmath
import numpy as np
import pandas as pd
import scipy.linalg

SIZES = ["carat", "depth", "table", "x", "y", "z"]
EPS = float(np.finfo("f4").eps)


@functools.cache
def diamonds():
    frame = pd.read_csv(distribution("plotnine").locate_file("plotnine/data/diamonds.csv"))
    return frame.query("x > 0 and y > 0 and z > 0")


def error(found, right):
    found, right = np.asarray(found, float), np.asarray(right, float)
    assert found.shape == right.shape
    return np.linalg.norm(found - right) / np.linalg.norm(right)


def central_differences(function, point, size=1e-6):
    steps = size * np.eye(point.size).reshape(-1, *point.shape)
    changes = [function(point + step) - function(point - step) for step in steps]
    return np.reshape(changes, point.shape) / (2 * size)


def regression(rng, *shape, dtype="f4"):
    X = rng.normal(size=shape) + 2
    y = X @ np.linspace(1, 2, shape[-1]) + 3 + rng.normal(size=shape[:-1])
    return X.astype(dtype), y.astype(dtype)


def classes(rng, *shape, n_classes=3, dtype="f4"):
    labels = np.broadcast_to(np.arange(shape[-2]) % n_classes, shape[:-1]).astype("i4")
    return (rng.normal(size=shape) + rng.normal(size=(n_classes, shape[-1]))[labels]).astype(
        dtype
    ), labels


def conditioned(rng, m, d, condition):
    """Centred columns of about unit variance, with singular values spread over `condition`."""
    noise = rng.normal(size=(m, d))
    left = np.linalg.qr(noise - noise.mean(0))[0]
    X = left * np.geomspace(1, 1 / condition, d) @ np.linalg.qr(rng.normal(size=(d, d)))[0]
    return X / X.std(0)


def theta(X, y, alpha=0.0, weights=None):
    """Intercept and coefficients in float64, for a problem of full rank."""
    X, y = np.asarray(X, float), np.asarray(y, float)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, float)
    x_mean, y_mean = (np.average(part, 0, weights) for part in (X, y))
    rows = np.vstack([(X - x_mean) * weights[:, None] ** 0.5, alpha**0.5 * np.eye(X.shape[1])])
    targets = np.concatenate(
        [((y - y_mean).T * weights**0.5).T, np.zeros((X.shape[1], *y.shape[1:]))]
    )
    scale = np.linalg.norm(rows, axis=0)
    coef = (np.linalg.lstsq(rows / scale, targets, rcond=1e-15)[0].T / scale).T
    return np.concatenate([[y_mean - x_mean @ coef], coef])


def held_out(X, Y, alpha, costs, folds):
    def of_fold(out):
        found = theta(X[~out], Y[~out], alpha * costs)
        return np.mean((found[0] + X[out] @ found[1:] - Y[out]) ** 2, 0)

    return np.mean([of_fold(folds == fold) for fold in set(folds)], 0)


def exact_theta(X, y, alpha=0, weights=None):
    """The same from the normal equation in 150 digits."""
    with mpmath.workdps(150):
        design = mpmath.matrix(np.c_[np.ones(len(X)), np.asarray(X, float)].tolist())
        weighted = (
            design.T
            if weights is None
            else design.T * mpmath.diag(np.asarray(weights, float).tolist())
        )
        hessian = weighted * design + mpmath.diag([0] + [alpha] * (design.cols - 1))
        solution = hessian**-1 * (weighted * mpmath.matrix(np.asarray(y, float).tolist()))
        return np.array([float(value) for value in solution])


def signed(rows):
    return rows * np.sign(np.take_along_axis(rows, np.abs(rows).argmax(1)[:, None], 1))


def axes(X):
    """Variances, and principal axes as rows."""
    X = np.asarray(X, float)
    _, singular, rows = np.linalg.svd(X - X.mean(0), full_matrices=False)
    return singular**2 / (len(X) - 1), signed(rows)


def scatters(X, labels):
    """S_B and S_W."""
    X = np.asarray(X, float)
    own = pd.DataFrame(X).groupby(np.asarray(labels)).transform("mean").to_numpy()
    return (own - X.mean(0)).T @ (own - X.mean(0)), (X - own).T @ (X - own)


def discriminants(X, labels, shrinkage=0.0):
    """Fisher's eigenvalues, and directions as rows."""
    between, within = (scatter / len(X) for scatter in scatters(X, labels))
    within = (1 - shrinkage) * within + shrinkage * np.trace(within) / len(within) * np.eye(
        len(within)
    )
    values, vectors = scipy.linalg.eigh(between, within)
    k = min(len(np.unique(labels)) - 1, len(values))
    return values[::-1][:k], signed(vectors.T[::-1][:k])


@contextlib.contextmanager
def compilations():
    """A list that gains an entry with each, however small."""
    found = []

    def note(event, _, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            found.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield found
    jax.monitoring.unregister_event_duration_listener(note)
