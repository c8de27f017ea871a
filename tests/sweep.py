"""Hard problems for every function that has a status, each figure judged against `exact.py`.

Both halves of the promise are counted: `OK` is within 1%, and a well-posed problem is not flagged.
A figure that is near zero by cancellation is judged on its natural scale.
"""

import functools
from collections import Counter
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from exact import Exact, floats
from routes import working_in

import jaxlinear as jl

SHAPES = {"tall": (40, 4), "square": (7, 5), "wide": (5, 7), "broad": (260, 18), "many": (300, 24)}
HARDSHIPS = "condition", "offset", "units", "scale", "far row", "far cell", "tails", "weights"
PENALTIES = np.array([2.0**-7, 1, 2.0**7])
SHRINKAGE = 0.25


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    alpha: np.ndarray  # a penalty that suits the scale of X and the weights


def make_case(rng, m, d, dtype, weighted=True):
    """Each has a few hardships at once, as hard as its type can hold and beyond."""
    has = {name: rng.random() < 0.25 for name in HARDSHIPS}
    reach = 1 if dtype == "f4" else 2.2

    def decades(low, high, size=None):
        return 10 ** (reach * rng.uniform(low, high, size))

    X = rng.standard_t(1, (m, d)) if has["tails"] else rng.normal(size=(m, d))
    X += rng.normal(size=(3, d))[np.arange(m) % 3] * (0.1 if d > 20 else 1)
    if has["condition"]:
        turns = np.linalg.qr(rng.normal(size=(2, d, d)))[0]
        X = X @ turns[0] * np.geomspace(1, decades(-7.5, -1), d) @ turns[1]
    y = X @ rng.normal(size=d) + decades(-3, 0.5) * rng.normal(size=m)
    X[rng.choice([0, rng.integers(m)])] *= decades(1, 7) if has["far row"] else 1
    X[rng.integers(m), rng.integers(d)] *= decades(2, 9) if has["far cell"] else 1
    if has["offset"]:
        X, y = X + decades(0, 6, d), y + decades(0, 4)
    X *= decades(-4, 4, d) if has["units"] else 1
    weights = np.ones(m)
    if has["weights"]:
        weights = decades(-3, 3, m) if rng.random() < 0.5 else np.r_[decades(2, 8), weights[1:]]
    x_unit, y_unit, w_unit = (
        10 ** rng.uniform([-10, -14, -14], [7, 14, 14]) if has["scale"] else (1, 1, 1)
    )
    parts = X * x_unit, y * y_unit, weights * w_unit, x_unit**2 * w_unit
    if not weighted:
        parts = *parts[:2], np.ones(m), x_unit**2
    return Case(*(np.asarray(part, dtype) for part in parts))


@functools.cache
def cases(shape, dtype, count, seed, weighted=True):
    rng = np.random.default_rng([seed, *SHAPES[shape]])
    found = [make_case(rng, *SHAPES[shape], dtype, weighted) for _ in range(count)]
    return Case(*map(np.stack, zip(*found, strict=True))), [Exact(*case[:3]) for case in found]


def miss(found, right, natural=0.0):
    """The worst entry's error, relative to its own size or its natural scale."""
    found, right = np.asarray(found, float), np.asarray(right, float)
    with np.errstate(all="ignore"):
        errors = np.where(
            found == right, 0, np.abs(found - right) / np.maximum(np.abs(right), natural)
        )
    return np.nan_to_num(errors, nan=np.inf).max()


def theta_miss(theta, exact, alpha=0.0):
    right = exact.theta(alpha)
    spread = np.hypot(exact.spread, (alpha / float(exact.total)) ** 0.5)
    size = max(np.linalg.norm(right[1:] * spread), 1e-3 * exact.y_spread)
    slopes = size / spread
    return miss(theta, right, np.r_[np.abs(floats(exact.mean)) @ slopes + size, slopes])


def axes_miss(found, right, spread=1.0):
    signs = np.sign(np.sum(found * right * spread**2, 1, keepdims=True))
    sizes = np.linalg.norm(right * spread, axis=1)
    return np.max(np.linalg.norm((signs * found - right) * spread, axis=1) / sizes, initial=0)


def headroom(case, exact, condition, spread=None):
    """How far rounding the data by its own precision could move the answer."""
    spread = exact.spread if spread is None else spread
    with np.errstate(all="ignore"):
        level = np.max(np.hypot(floats(exact.mean), exact.spread) / spread)
    return condition * np.finfo(case.X.dtype).eps * level


def in_range(case, *figures):
    limits, sizes = np.finfo(case.X.dtype), np.abs(np.concatenate([np.ravel(f) for f in figures]))
    return bool(np.all((sizes > 1e4 * float(limits.tiny)) & (sizes < float(limits.max) / 1e4)))


def judge_regression(fit, case, exact, alpha=0.0, most_condition=np.inf):
    """The error, and whether the problem is well posed."""
    condition = exact.condition(alpha)
    # Least squares also squares the condition number against the residual.
    squared = condition**2 * np.finfo(float).eps
    posed = (
        headroom(case, exact, condition) < 1e-3 and squared < 1e-5 and condition < most_condition
    )
    return theta_miss(fit.theta, exact, alpha), posed and in_range(case, exact.theta(alpha))


def judge_ridge(fit, case, exact, **limits):
    return judge_regression(fit, case, exact, float(case.alpha), **limits)


def judge_targets(fit, case, exact, costs):
    """The target is there once for each penalty."""
    found = [
        judge_regression(
            SimpleNamespace(theta=theta), case, exact, float(case.alpha) * times * costs
        )
        for theta, times in zip(fit.theta.T, PENALTIES, strict=True)
    ]
    return max(error for error, _ in found), all(posed for _, posed in found)


def judge_wald(test, case, exact):
    right = exact.inference("classical")
    error = max(
        miss(test.f_value, right["f_value"], 1), miss(test.p_value, right["f_p_value"], 1e-3)
    )
    sure = exact.condition() < 100 and np.all(np.abs(right["t_values"]) < 1e3)
    return error, sure and headroom(case, exact, exact.condition()) < 1e-5 and in_range(
        case, right["stderr"], right["sigma"]
    )


def uncentred(case):
    """X and y beside their negatives, which have a mean of zero and the same products."""
    return Exact(*(np.r_[part, -part] for part in case[:2]), np.ones(2 * len(case.y)))


def judge_descend(found, case, _):
    X, y, exact = case.X.astype(float), case.y.astype(float), uncentred(case)
    squares = np.sum(X**2), np.sum(y**2), np.sum(X**2) * np.sum(y**2)
    posed = np.linalg.cond(X) < 30 and in_range(case, *squares, np.square(squares))
    return theta_miss(np.r_[0, found.params], exact), posed


def judge_lstsq(found, case, _):
    exact = uncentred(case)
    error, posed = judge_regression(SimpleNamespace(theta=np.r_[0, found.x]), case, exact)
    s = np.sqrt(exact.axes[0] * (exact.m - 1) / 2)
    residuals = float(np.sum((exact.y - exact.X @ exact.wide_theta(0)[1:]) ** 2) / 2)
    floor = len(case.y) * (1e-5 * exact.y_spread) ** 2
    error = max(error, miss(found.s, s), miss(found.residuals, [residuals], floor))
    return error, posed and in_range(case, s, residuals)


def from_a_covariance(case):
    """It is rounded to the data's type, as one that a user holds is."""
    m, summed = (
        len(case.X),
        jl.moments(jnp.c_[case.X, case.y], weights=case.weights / case.weights.sum()),
    )
    covariance = summed.scatter / summed.weight * m / (m - 1)
    held = jl.Moments.from_covariance(covariance, m, mean=summed.mean, n_targets=1)
    return jl.LinearFit.from_moments(held)


def judge_covariance(found, case, exact):
    error, posed = judge_regression(found, case, exact, most_condition=10)
    return error, posed and in_range(case, np.var(np.c_[case.X, case.y], 0, float))


class Whitened(NamedTuple):
    matrix: np.ndarray  # of wide data it is computed when read, which must be in the fit's type
    log_det: np.ndarray
    status: np.ndarray


def whitened(case):
    m, d = case.X.shape
    found = jl.whitening(case.X, case.alpha * float(d > m - 2), weights=case.weights)
    return Whitened(found.matrix, found.log_det, found.status)


def judge_whitening(found, case, exact):
    """Each column of the matrix is judged as a whole."""
    shares, (values, vectors) = floats(exact.w / exact.total), exact.axes
    spare = float(1 - np.sum((exact.w / exact.total) ** 2))
    values = np.maximum(values, 0) * (exact.m - 1) / exact.m / spare
    values += float(case.alpha) * (exact.d > exact.m - 2)
    right = vectors.T / np.sqrt(values) @ vectors
    error = max(
        miss(found.matrix, right, np.linalg.norm(right, axis=0)),
        miss(found.log_det, np.log(values).sum(), len(values)),
    )
    condition = exact.condition(float(case.alpha) * float(exact.total) * (exact.d > exact.m - 2))
    posed = headroom(case, exact, condition) < 1e-3 and condition < 1e5 and shares.max() < 0.99
    return error, posed and in_range(case, values)


def covariances(case):
    """Of the first rows and of the others, with columns brought into the range of the type."""
    Z = case.X - case.X.mean(0, keepdims=True)
    Z /= jnp.abs(Z).max() ** 0.5 * jnp.abs(Z).max(0, keepdims=True) ** 0.5
    a, b = (jnp.matmul(part.T, part, precision="highest") for part in (Z[:9], Z[9:]))
    return a - b / 4 + (a - b / 4).T, b + b.T


def of_pencil(case):
    a, b = covariances(case)
    return Pencil(jl.eigenpairs(a, b, 2), a, b)


class Pencil(NamedTuple):
    pairs: jl.Eigenpairs
    a: np.ndarray
    b: np.ndarray

    @property
    def status(self):
        return self.pairs.status


def judge_eigenpairs(found, *_):
    if not (np.isfinite(found.b).all() and np.all(np.diag(found.b) > 0)):
        return np.inf, False
    a, b = (mpmath.matrix(np.asarray(part, float).tolist()) for part in found[1:])
    with mpmath.workdps(100):
        try:
            whiten = mpmath.cholesky(b, tol=0) ** -1
        except (ValueError, TypeError):
            return np.inf, False
        values, vectors = mpmath.eigsy(whiten * a * whiten.T)
        vectors = np.array((whiten.T * vectors).tolist(), float).T[::-1]
    values, spread = np.array(values.tolist(), float).ravel()[::-1], np.diag(found.b) ** 0.5
    apart = -np.diff(values)[:2] > 1e-3 * np.abs(values).max()
    error = miss(found.pairs.values, values[:2], 1e-6 * np.abs(values).max())
    if apart.all():
        error = max(error, axes_miss(found.pairs.vectors, vectors[:2], spread))
    return error, apart.all() and np.linalg.cond(found.b / spread / spread[:, None]) < 100


def judge_pca(fit, case, exact, most_spread=np.inf):
    values, vectors = exact.axes
    k, eps = len(fit.components), np.finfo(case.X.dtype).eps
    natural = vectors**2 @ exact.spread**2
    # Within a tie any basis is right, and a variance this far under its columns' is cancellation.
    gaps = np.abs(values[:, None] - values) + np.diag(np.full(len(values), np.inf))
    blur = 64 * eps * np.sqrt(np.abs(values) * natural) + 1e4 * np.finfo(float).eps * natural
    apart = np.all(gaps > 4 * (blur[:, None] + blur), 1)[:k]
    floor = 1e4 * np.finfo(float).eps * natural[:k]
    error = max(
        miss(fit.explained_variance, values[:k], floor),
        miss(fit.explained_variance_ratio, values[:k] / values.sum(), floor / values.sum()),
        miss(fit.mean, floats(exact.mean), exact.spread),
        axes_miss(fit.components[apart], vectors[:k][apart]),
    )
    clear = values[k - 1] > 1e-8 * natural[k - 1] and values[0] < most_spread * values[k - 1]
    last = (
        k == min(exact.m, exact.d)
        or values[k] < (0.999 if most_spread == np.inf else 0.8) * values[k - 1]
    )
    return error, bool(clear and last and apart.all() and in_range(case, values[:k]))


def judge_truncated_svd(fit, case, _):
    mirrored = Exact(*(np.r_[part, -part] for part in case[:2]), np.tile(case.weights, 2))
    mirrored.m = len(case.X)
    return judge_pca(fit, case, mirrored)


def judge_lda(fit, case, exact, shrinkage=0.0, most_condition=np.inf):
    values, directions, spread, condition = exact.discriminants(np.arange(exact.m) % 3, shrinkage)
    clear = values > 1e-6 * values[0]
    error = max(
        miss(fit.eigenvalues, values, 1e-6 * values[0]),
        axes_miss(fit.directions[clear], directions[clear], spread),
    )
    posed = headroom(case, exact, condition, spread) < 1e-3 and condition < min(1e5, most_condition)
    return error, posed and (most_condition == np.inf or values[0] < 100 * values[1])


def judge_cv(result, case, exact, folds=None, costs=1.0):
    alphas = (case.alpha * PENALTIES.astype(case.alpha.dtype)).astype(float)
    penalties = [alpha * costs for alpha in alphas]
    right = (
        np.array([*map(exact.leave_one_out, penalties)])
        if folds is None
        else exact.held_out(penalties, folds)
    )
    chosen = right[np.argmin(np.abs(alphas - result.alpha))]
    error, posed = judge_regression(
        result.fit, case, exact, float(np.nan_to_num(result.alpha, nan=alphas[0])) * costs
    )
    floor = (1e-5 * exact.y_spread) ** 2
    error = max(error, miss(result.scores, right, floor), miss(chosen, right.min(), floor) / 2)
    return error, posed and headroom(
        case, exact, exact.condition(penalties[0])
    ) < 1e-3 and in_range(case, right)


def judge_inference(result, case, exact, cov, **options):
    right = exact.inference(cov, **options)
    natural = {
        "t_values": 1,
        "r2": 1e-3,
        "adjusted_r2": 1e-3,
        "f_value": 1e-3,
        "p_values": 1e-30,
        "f_p_value": 1e-30,
    }
    slack, covariance = right.pop("least_slack"), right.pop("covariance")
    error = max(
        miss(getattr(result, name), value, natural.get(name, 0)) for name, value in right.items()
    )
    theta, eps = exact.theta(), np.finfo(case.X.dtype).eps
    rounding = eps * np.linalg.norm(np.r_[np.abs(case.y).max(), theta[1:] * np.abs(case.X).max(0)])
    noisy = right["sigma"] * ((exact.m - exact.d - 1) / float(exact.total)) ** 0.5 > 100 * rounding
    posed = judge_regression(result, case, exact, most_condition=1e4)[1] and noisy and slack > 1e-4
    with np.errstate(all="ignore"):
        correlations = covariance / right["stderr"] / right["stderr"][:, None]
    if np.ndim(options.get("clusters")) == 2:
        posed = (
            posed and np.isfinite(correlations).all() and np.linalg.eigvalsh(correlations)[0] > 1e-6
        )
    return max(error, theta_miss(result.theta, exact)), posed and in_range(
        case, right["stderr"], right["sigma"]
    )


class Factors(NamedTuple):
    """`vif` has no status, but an infinity marks what it cannot tell."""

    values: np.ndarray

    @property
    def status(self):
        return int(not np.isfinite(self.values).all())


def judge_vif(result, case, exact):
    condition = exact.condition()
    return miss(result.values, exact.vif()), headroom(
        case, exact, condition
    ) < 1e-3 and condition < 1e12


def labels_of(c):
    return jnp.arange(len(c.X), dtype="i4") % 3


def in_halves(summarise, c, y):
    half = jnp.arange(len(c.X)) < len(c.X) // 2
    first, second = (
        summarise(c.X, y, weights=part if c.weights is None else jnp.where(part, c.weights, 0))
        for part in (half, ~half)
    )
    return first.merge(second)


def in_a_group(c):
    """The rows, interleaved with a second group's."""
    X, y, weights = jax.tree.map(lambda part: jnp.repeat(part, 2, 0), c[:3])
    groups = jnp.arange(len(X), dtype="i4") % 2
    return jl.ols_by_group(
        X + groups[:, None].astype(X.dtype), y, groups, 2, weights=weights, alpha=c.alpha
    )[0]


def in_a_window(c):
    """The rows, after some far ones that have left the window."""
    X, y, weights = jax.tree.map(lambda part: jnp.concatenate([1e3 * part[:3], part]), c[:3])
    return jl.rolling_ols(X, y, len(c.X), weights=weights, alpha=c.alpha, min_rows=1)[-1]


def in_a_panel(c):
    """The rows, interleaved with a far group's. Their weights make up for the half-life."""
    m, dtype = len(c.X), c.X.dtype
    weights = jnp.exp2(jnp.arange(m, dtype=dtype)[::-1] / m)
    weights = weights if c.weights is None else weights * c.weights
    X, y, weights = (
        jnp.stack([1e3 * a, a], 1).reshape(-1, *a.shape[1:]) for a in (c.X, c.y, weights)
    )
    options = {"weights": weights, "alpha": c.alpha, "min_rows": 1}
    return jl.rolling_ols(X, y, m + 9, groups=np.arange(2 * m) % 2, halflife=m, **options)[-1]


def with_decay(c):
    seen = in_halves(jl.moments, c, c.y).decay(0.375)
    return jl.LinearFit.from_moments(seen, 0.375 * c.alpha)


def inferred_in_a_window(c):
    X, y, weights = jax.tree.map(lambda part: jnp.concatenate([1e3 * part[:3], part]), c[:3])
    options = {"window": len(c.X), "weights": weights}
    return jl.inference(jl.rolling_ols(X, y, **options), X, y, **options)[-1]


def weighted(function, *fields, **options):
    return lambda c: function(c.X, *(field(c) for field in fields), weights=c.weights, **options)


def inferred(cov, **options):
    def run(c):
        return jl.inference(
            jl.ols(c.X, c.y, weights=c.weights), c.X, c.y, weights=c.weights, cov=cov, **options
        )

    return run, functools.partial(judge_inference, cov=cov, **options)


def functions(shape):
    """By name, how to fit one `Case` and how to judge the result."""
    (m, d), partial = SHAPES[shape], functools.partial
    y, alpha = (lambda c: c.y), (lambda c: c.alpha)
    alphas, folds = (lambda c: c.alpha * PENALTIES.astype(c.X.dtype)), np.arange(m) % 3
    shrunk, squared = partial(judge_lda, shrinkage=SHRINKAGE), {"most_condition": 1e5}
    costs = np.resize([0, 1, 64, 0.25], d) + (np.arange(d) > 3)
    by_class = partial(jl.class_moments, n_classes=3)
    found = {
        "ridge": (weighted(jl.ridge, y, alpha), judge_ridge),
        "pca": (weighted(jl.pca, n_components=min(m - 1, d)), judge_pca),
        "pca, 2": (weighted(jl.pca, n_components=2), judge_pca),
        "pca, uncentred": (weighted(jl.pca, n_components=2, center=False), judge_truncated_svd),
        "lda, shrunk": (weighted(jl.lda, labels_of, n_classes=3, shrinkage=SHRINKAGE), shrunk),
        "leave-one-out": (weighted(jl.ridge_cv, y, alphas), judge_cv),
        "folds": (weighted(jl.ridge_cv, y, alphas, folds=folds), partial(judge_cv, folds=folds)),
        "penalty for each": (
            weighted(
                jl.ridge, lambda c: jnp.tile(c.y[:, None], (1, 3)), alphas, penalty_weights=costs
            ),
            partial(judge_targets, costs=costs),
        ),
        "leave-one-out, a free column": (
            weighted(jl.ridge_cv, y, alphas, penalty_weights=costs),
            partial(judge_cv, costs=costs),
        ),
        "folds, a free column": (
            weighted(jl.ridge_cv, y, alphas, folds=folds, penalty_weights=costs),
            partial(judge_cv, folds=folds, costs=costs),
        ),
        "panel": (in_a_panel, judge_ridge),
        "decay": (with_decay, partial(judge_ridge, **squared)),
        "whitening": (whitened, judge_whitening),
        "groups": (in_a_group, judge_ridge),
        "windows": (in_a_window, judge_ridge),
        "moments": (
            lambda c: jl.LinearFit.from_moments(in_halves(jl.moments, c, c.y), c.alpha),
            partial(judge_ridge, **squared),
        ),
        "pca, moments": (
            lambda c: jl.PCAFit.from_moments(in_halves(jl.moments, c, None), 2),
            judge_pca,
        ),
        "lda, moments": (
            lambda c: jl.LDAFit.from_moments(
                in_halves(by_class, c, labels_of(c)), shrinkage=SHRINKAGE
            ),
            shrunk,
        ),
        "ridge_gd": (
            lambda c: weighted(jl.ridge_gd, y, alpha)(c)[0],
            partial(judge_ridge, most_condition=30),
        ),
        "pca_gd": (
            lambda c: weighted(jl.pca_gd, n_components=2)(c)[0],
            partial(judge_pca, most_spread=100),
        ),
        "lda_gd": (
            lambda c: weighted(jl.lda_gd, labels_of, n_classes=3, shrinkage=SHRINKAGE)(c)[0],
            partial(shrunk, most_condition=30),
        ),
    }
    if m > d + 1:
        found |= {
            "descend": (
                lambda c: jl.descend(jl.losses.mse, 0 * c.X[0], c.X, c.y)[0],
                judge_descend,
            ),
            "ols": (weighted(jl.ols, y), judge_regression),
            "lstsq": (lambda c: jl.lstsq(c.X, c.y), judge_lstsq),
            "covariance": (from_a_covariance, judge_covariance),
            "ols, qr": (weighted(jl.ols, y, method="qr"), judge_regression),
            "ols_gd": (
                lambda c: weighted(jl.ols_gd, y)(c)[0],
                partial(judge_regression, most_condition=30),
            ),
            "vif": (lambda c: Factors(weighted(jl.vif)(c)), judge_vif),
            "inference": inferred("classical"),
            "rolling inference": (inferred_in_a_window, inferred("classical")[1]),
            "wald": (lambda c: inferred("classical")[0](c).wald(np.eye(d + 1)[1:]), judge_wald),
        }
    if m > 4 * d:
        found |= {
            "lda": (weighted(jl.lda, labels_of, n_classes=3), judge_lda),
            **({"eigenpairs": (of_pencil, judge_eigenpairs)} if d < 9 else {}),
            "HC3": inferred("HC3"),
            "cluster": inferred("cluster", clusters=np.arange(m) // 2),
            "two-way": inferred(
                "cluster", clusters=np.c_[np.arange(m) // 2, np.arange(m) % (m // 2)]
            ),
            "HAC": inferred("HAC", lags=3),
        }
    return found


def run(name, shape, dtype, count, seed=0, weighted=True, route="float64"):
    """Counts of fits, and a line for each that breaks the promise."""
    fit, judge = functions(shape)[name]
    batch, exacts = cases(shape, dtype, count, seed, weighted)
    with jax.enable_x64(dtype == "f8"), working_in(route):
        given = batch if weighted else batch._replace(weights=None)
        results = jax.device_get(jax.jit(jax.vmap(fit))(given))
    counts, faults = Counter(), []
    for i, exact in enumerate(exacts):
        result, case = jax.tree.map(lambda leaf, i=i: leaf[i], (results, batch))
        try:
            error, posed = judge(result, case, exact)
        except ZeroDivisionError:  # rounding has made the data singular, and it has no one answer
            error, posed = np.inf, False
        ok = result.status == 0
        verdict = (
            ("silently wrong" if error > 1e-2 else "right")
            if ok
            else "flagged needlessly"
            if posed and (route == "float64" or dtype == "f8")  # it has no wider type to be sure in
            else "flagged"
        )
        counts[verdict] += 1
        if verdict in ("silently wrong", "flagged needlessly"):
            faults.append(
                f"{name}, {shape}, {dtype}, case {i}: {verdict}, {result.status}, {error:.2g}"
            )
    return counts, faults
