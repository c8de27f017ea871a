"""How far each kind of result is from the exact one, and whether its problem is well posed.

A figure that is near zero by cancellation is judged on its natural scale.
"""

from types import SimpleNamespace

import numpy as np
from exact import eye, floats, generalised_eigenpairs, solve, wide

PENALTIES = np.array([2.0**-7, 1, 2.0**7])


def limits_of(case):
    """Of the type that results have."""
    return np.finfo(case.alpha.dtype)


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
    return condition * limits_of(case).eps * level


def in_range(case, *figures):
    limits, sizes = limits_of(case), np.abs(np.concatenate([np.ravel(f) for f in figures]))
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


def judge_descend(found, case, exact):
    X, y, exact = case.X.astype(float), case.y.astype(float), exact.uncentred
    squares = np.sum(X**2), np.sum(y**2), np.sum(X**2) * np.sum(y**2)
    posed = np.linalg.cond(X) < 30 and in_range(case, *squares, np.square(squares))
    return theta_miss(np.r_[0, found.params], exact), posed


def judge_covariance(found, case, exact):
    error, posed = judge_regression(found, case, exact, most_condition=10)
    return error, posed and in_range(case, np.var(np.c_[case.X, case.y], 0, float))


def judge_whitening(found, case, exact, most_condition=1e5):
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
    posed = headroom(case, exact, condition) < 1e-3 and condition < most_condition
    return error, posed and shares.max() < 0.99 and in_range(case, values)


def judge_pca(fit, case, exact, most_spread=np.inf):
    values, vectors = exact.axes
    k, eps = len(fit.components), limits_of(case).eps
    natural = vectors**2 @ exact.spread**2
    # Within a tie any basis is right, and a variance this far under its columns' is cancellation.
    gaps = np.abs(values[:, None] - values) + np.diag(np.full(len(values), np.inf))
    # Host data is held to 48 bits, so far from zero a smaller deviation than this is none.
    unheld = 2.0**-42 * np.linalg.norm(vectors * floats(exact.mean), axis=1)
    unheld *= case.X.dtype != case.alpha.dtype
    blur = (
        unheld * np.sqrt(np.abs(values))
        + 64 * eps * np.sqrt(np.abs(values) * natural)
        + 1e4 * np.finfo(float).eps * natural
    )
    apart = np.all(gaps > 4 * (blur[:, None] + blur), 1)[:k]
    floor = (1e4 * np.finfo(float).eps * natural + unheld**2)[:k]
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
    representable = in_range(case, values[:k], values[:k] / values.sum())
    return error, bool(clear and last and apart.all() and representable)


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
    theta, eps = exact.theta(), limits_of(case).eps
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


def judge_vif(result, case, exact):
    condition = exact.condition()
    return miss(result.values, exact.vif()), headroom(
        case, exact, condition
    ) < 1e-3 and condition < 1e12


def uncentred(judge):
    return lambda found, case, exact, **limits: judge(found, case, exact.uncentred, **limits)


def if_mild(judge, centred=True):
    """`method="fast"` may flag all but well-conditioned data in moderate units."""

    def judged(found, case, exact):
        error, posed = judge(found, case, exact)
        exact = exact if centred else exact.uncentred
        sizes = np.r_[exact.spread, exact.y_spread]
        mild = np.all((sizes > 1e-6) & (sizes < 1e6)) and sizes.max() < 100 * sizes.min()
        return error, posed and mild and exact.m > exact.d and exact.condition() < 20

    return judged


def if_plain(judge):
    """A fast search may also flag a close fit, whose held-out errors are lost in its sums."""
    return lambda *judged: (judge(*judged)[0], False)


def judge_no_intercept(fit, case, exact):
    theta = np.r_[0, fit.coef]
    return judge_ridge(SimpleNamespace(theta=theta), case, exact.uncentred)


def judge_lstsq(found, case, exact):
    """For rows with weights of 1."""
    mirrored, (m, d) = exact.uncentred, case.X.shape
    s = np.sqrt(mirrored.axes[0] * (m - 1))[:m]
    floor = m * (1e-5 * mirrored.y_spread) ** 2
    if m < d:
        x, residuals = floats(exact.X.T @ solve(exact.X @ exact.X.T, exact.y)), 0
        error = miss(found.x, x, np.linalg.norm(x * mirrored.spread) / mirrored.spread)
        posed = s[0] < 1e4 * s[-1] and in_range(case, x)
    else:
        fit = SimpleNamespace(theta=np.r_[0, found.x])
        error, posed = judge_regression(fit, case, mirrored)
        residuals = float(np.sum((exact.y - exact.X @ mirrored.wide_theta(0)[1:]) ** 2))
    error = max(error, miss(found.s, s), miss(found.residuals, [residuals], floor))
    like_noise = mirrored.spread.min() < 1e-12 * mirrored.spread.max()
    return error, posed and not like_noise and in_range(case, s, residuals or 1)


def judge_eigenpairs(found, case, _):
    """`found` holds the matrices too. Without `b` all values are judged."""
    a, k = found.a.astype(float), len(found.values)
    b = np.eye(len(a)) if found.b is None else found.b.astype(float)
    if not np.isfinite([a, b]).all():
        return np.inf, False
    values, vectors = generalised_eigenpairs(wide(a), eye(len(a)) if found.b is None else wide(b))
    spread, natural = np.diag(b) ** 0.5, np.sum(np.abs(vectors) @ np.abs(a) * np.abs(vectors), 1)
    gaps = np.abs(values - values[:, None]) + np.diag(np.full(len(a), np.inf))
    apart = np.all(gaps > 1e-3 * np.minimum(natural, natural[:, None]), 1)[:k]
    # Rounding mixes values that it could make tie, so they share their natural scale.
    natural = np.max((gaps < 10 * limits_of(case).eps * natural) * natural, 1).clip(natural)
    error = max(
        miss(found.values, values[:k], 1e3 * limits_of(case).eps * natural[:k]),
        axes_miss(found.vectors[apart], vectors[:k][apart], spread),
    )
    posed = apart.all() and np.linalg.cond(b / spread / spread[:, None]) < 100
    return error, posed and in_range(case, values[:k])


def judge_lda_cv(result, case, exact):
    """A count of errors may change with any rounding, so only the chosen fit is judged."""
    return judge_lda(result.fit, case, exact, float(np.nan_to_num(result.shrinkage, nan=1)))
