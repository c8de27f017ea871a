"""Many fits from one table, beside the tools made for each. `scale` multiplies the size."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import polars_ols  # noqa: F401  (it adds the `least_squares` namespace)
from himalaya.ridge import RidgeCV as HimalayaRidgeCV
from shared_work import Races, ridge_one_liner
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import StratifiedKFold
from statsmodels.regression.rolling import RollingOLS

import jaxlinear as jl
from jaxlinear._command.bench.timing import Contender, jitted, worst_error
from jaxlinear._command.models import MODELS


def _in_polars(X: np.ndarray, y: np.ndarray, **more: Any) -> tuple[pl.DataFrame, list[Any]]:
    """polars-ols computes in float64, and fails on float32 columns."""
    table = pl.DataFrame(X.astype(float))
    return table.with_columns(y=y.astype(float), **more), [*map(pl.col, table.columns)]


def _checked(members: Any, X: np.ndarray, y: np.ndarray, rows_of: Any) -> Any:
    """The error of a table with a row of slopes for each member, among `members`."""
    parts = ((X[rows].astype(float), y[rows].astype(float)) for rows in map(rows_of, members))
    right = np.array([ridge_one_liner(np, *part, 0) for part in parts])
    return lambda found: worst_error(
        np.asarray(getattr(found, "coef", found))[members, : X.shape[1]], right
    )


def rolling(scale: int) -> Races:
    X, y = MODELS["ols"].data((200_000 * scale, 5))
    table, columns = _in_polars(X, y)

    def by_differences(X: Any, y: Any, window: int) -> Any:
        rows = jnp.hstack([X, jnp.ones_like(X[:, :1]), y[:, None]])
        sums = jnp.cumsum(rows[:, :-1, None] * rows[:, None], 0)
        sums -= jnp.pad(sums[:-window], [(window, 0), (0, 0), (0, 0)])
        return jnp.linalg.solve(sums[..., :-1], sums[..., -1:])[..., 0]

    for window in (1000, 30, 50_000)[: 3 if scale == 1 else 1]:
        last = np.linspace(window, len(X) - 1, 64).astype(int)
        error = _checked(last, X, y, lambda i, window=window: slice(i + 1 - window, i + 1))
        found = [
            jitted(name, partial(fit, window=window), *jax.device_put((X, y)), error=error)
            for name, fit in [("jaxlinear", jl.rolling_ols), ("running sums", by_differences)]
        ]
        fit = pl.col("y").least_squares.rolling_ols(
            *columns, window_size=window, add_intercept=True, mode="coefficients"
        )
        found.append(
            Contender(
                "polars-ols",
                partial(table.select, fit),
                lambda r, error=error: error(r.to_series().struct.unnest()),
            )
        )
        if window == 1000 and scale == 1:
            model = partial(RollingOLS, y.astype(float), np.c_[X, np.ones(len(X))], window)
            found.append(
                Contender(
                    "statsmodels", lambda model=model: model().fit(params_only=True).params, error
                )
            )
        yield f"windows of {window} in {len(X)}x5", found


def panel(scale: int) -> Races:
    X, y = MODELS["ols"].data((500_000 * scale, 5))
    firms = np.random.default_rng(0).permutation(len(X)).astype("i4") % 500
    table, columns = _in_polars(X, y, firm=firms)
    last = np.arange(len(X) - 64, len(X))
    for window in (250, 30, 900)[: 3 if scale == 1 else 1]:
        error = _checked(
            last, X, y, lambda i, n=window: np.flatnonzero(firms[: i + 1] == firms[i])[-n:]
        )
        ours = jitted(
            "jaxlinear",
            lambda X, y, firms, n=window: jl.rolling_ols(X, y, n, groups=firms),
            *jax.device_put((X, y, firms)),
            error=error,
        )
        fit = pl.col("y").least_squares.rolling_ols(
            *columns, window_size=window, add_intercept=True, mode="coefficients"
        )
        peer = Contender(
            "polars-ols",
            partial(table.select, fit.over("firm")),
            lambda r, error=error: error(r.to_series().struct.unnest()),
        )
        yield f"windows of {window} within 500 firms, {len(X)}x5", [ours, peer]


def decoding(scale: int) -> Races:
    X, labels = MODELS["lda"].data((200 * scale, 400, 64))
    labels, amounts = labels[0], np.linspace(0.05, 0.95, 10)
    X = MODELS["pca"].data(X.shape)[0] + np.float32(0.15) * labels[:, None].astype("f4")

    def by_loop(X: np.ndarray) -> np.ndarray:
        folds = list(StratifiedKFold(5).split(labels, labels))
        rates = [
            1
            - LinearDiscriminantAnalysis("lsqr", amount)
            .fit(A[train], labels[train])
            .score(A[test], labels[test])
            for A in X
            for amount in amounts
            for train, test in folds
        ]
        return np.reshape(rates, (len(X), len(amounts), -1)).mean(2)

    right = by_loop(X[:8].astype(float))

    def error(found: Any) -> float:
        return worst_error(getattr(found, "scores", found), right)

    search = jax.vmap(lambda X: jl.lda_cv(X, labels, amounts))
    peers = [Contender("scikit-learn", partial(by_loop, X), error)] if scale == 1 else []
    yield (
        f"lda_cv of {len(X)}x400x64",
        [jitted("jaxlinear", search, jax.device_put(X), error=error), *peers],
    )


def groups(scale: int) -> Races:
    rng, count = np.random.default_rng(0), 10_000 * scale
    sizes = rng.lognormal(0, 1.2, count)
    ids = rng.choice(count, 100 * count, p=sizes / sizes.sum()).astype("i4")
    X, y = MODELS["ols"].data((len(ids), 8))
    table, columns = _in_polars(X, y, group=ids)
    error = _checked(np.flatnonzero(np.bincount(ids) >= 20)[:64], X, y, lambda g: ids == g)
    fit = pl.col("y").least_squares.ols(*columns, add_intercept=True, mode="coefficients")

    def polars_error(result: Any) -> float:
        slopes = np.zeros((count, 9))
        slopes[result["group"]] = result["coefficients"].struct.unnest()
        return error(slopes)

    ours = jitted(
        "jaxlinear",
        partial(jl.ols_by_group, n_groups=count),
        *jax.device_put((X, y, ids)),
        error=error,
    )
    peer = Contender("polars-ols", lambda: table.group_by("group").agg(fit), polars_error)
    yield f"{count} groups in {len(X)}x8", [ours, peer]


def _search(m: int, d: int, t: int, alphas: np.ndarray, **options: Any) -> tuple[Any, ...]:
    """X and y, the error of the first target's coefficients at its penalty, and our contender."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((m, d), "f4")
    y = X @ rng.standard_normal((d, t), "f4") * rng.random(t, "f4") / 10
    y += rng.standard_normal((m, t), "f4")

    def error(coef: Any, alpha: Any) -> float:
        right = ridge_one_liner(
            np, X.astype(float), y[:, 0].astype(float), float(np.ravel(alpha)[0])
        )
        return worst_error(np.asarray(coef)[None, :, 0], right[None])

    search, arrays = partial(jl.ridge_cv, alphas=alphas, **options), jax.device_put((X, y))
    return (
        X,
        y,
        error,
        jitted("jaxlinear", search, *arrays, error=lambda r: error(r.fit.coef, r.alpha)),
    )


def leave_one_out(scale: int) -> Races:
    alphas = np.geomspace(0.1, 1e5, 30)
    X, y, error, ours = _search(5000 * scale, 200, 500, alphas)
    peer = Contender(
        "scikit-learn", lambda: RidgeCV(alphas).fit(X, y), lambda r: error(r.coef_.T, r.alpha_)
    )
    yield f"leave-one-out of {len(X)}x200, 500 targets", [ours, peer]


def encoding(scale: int) -> Races:
    alphas = np.geomspace(0.1, 1e5, 20)
    X, y, error, ours = _search(3000, 500, 2000 * scale, alphas, folds=5, per_target=True)
    himalaya = HimalayaRidgeCV(alphas, fit_intercept=True, cv=5)
    peer = Contender(
        "himalaya", lambda: himalaya.fit(X, y), lambda r: error(r.coef_, r.best_alphas_)
    )
    yield f"5 folds of 3000x500, an alpha for each of {y.shape[1]} targets", [ours, peer]


WORKLOADS = rolling, panel, decoding, groups, leave_one_out, encoding
