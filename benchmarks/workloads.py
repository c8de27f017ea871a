"""Beyond one plain fit: descent, groups, cross-validation, hard members, gradients and growth."""

import argparse
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import peers
import polars as pl
import polars_ols  # noqa: F401  (it adds the `least_squares` namespace)
from harness import Contender, jitted, machine, race, save, show, worst_error
from himalaya.ridge import RidgeCV as HimalayaRidgeCV
from plotnine.data import diamonds
from sklearn.linear_model import LinearRegression, RidgeCV
from speed import OURS, make_data

import jaxlinear as jl

Races = Iterator[tuple[str, list[Contender]]]
SIZED = diamonds.query("x > 0 and y > 0 and z > 0")
STONES = (
    SIZED[["carat", "depth", "table", "x", "y", "z"]].to_numpy("f4"),
    SIZED["price"].to_numpy("f4"),
)


def coef_error(X: Any, y: Any) -> Any:
    right = peers.ols(np, np.asarray(X[:64], float), np.asarray(y[:64], float))
    return lambda found: worst_error(getattr(found, "coef", found), right)


def descent() -> Races:
    X, y = make_data("ols", (1024, 512, 8))
    adam = optax.adam(0.05)

    def over_the_rows(X: Any, y: Any) -> Any:
        def step(state: Any, _: None) -> Any:
            theta, memory = state
            loss, gradient = jax.value_and_grad(lambda t: jnp.mean((X @ t[1:] + t[0] - y) ** 2))(
                theta
            )
            updates, memory = adam.update(gradient, memory)
            return (theta + updates, memory), loss

        start = jnp.zeros(X.shape[1] + 1)
        (theta, _), losses = jax.lax.scan(step, (start, adam.init(start)), length=500)
        return theta[1:], losses

    def error(result: Any) -> float:
        return coef_error(X, y)(result[0])

    yield (
        "500 Adam steps, 1024x512x8",
        [
            jitted(
                "jaxlinear",
                jax.vmap(partial(jl.ols_gd, optimizer=adam, steps=500, tol=0)),
                X,
                y,
                error=error,
            ),
            jitted("optax scan", jax.vmap(over_the_rows), X, y, error=error),
        ],
    )


def crossover() -> Races:
    for d in (64, 256, 512, 1024, 2048, 4096):
        X, y = make_data("ols", (16384, d))
        error = coef_error(X[None], y[None])
        yield (
            f"descent or closed form, 16384x{d}",
            [
                jitted("ols_gd", lambda X, y: jl.ols_gd(X, y)[0].coef[None], X, y, error=error),
                jitted("ols", lambda X, y: jl.ols(X, y).coef[None], X, y, error=error),
            ],
        )


def hard_members() -> Races:
    X, y = make_data("ols", (8192, 128, 8))
    yield (
        "one singular member in 8192x128x8",
        [
            jitted(
                "jaxlinear",
                jax.vmap(jl.ols),
                X.at[-1, :, 1].set(X[-1, :, 0]),
                y,
                error=coef_error(X, y),
            ),
            jitted("none singular", jax.vmap(jl.ols), X, y, error=coef_error(X, y)),
        ],
    )
    picks = np.random.default_rng(0).integers(0, len(SIZED), (8192, 128))
    X, y = (jnp.asarray(part[picks]) for part in STONES)
    fits = {
        "jaxlinear": jl.ols,
        "JAX one-liner": partial(peers.ols, jnp),
        "lineax QR": peers.by_lineax,
    }
    yield (
        "diamonds, 8192x128x6",
        [jitted(name, jax.vmap(fit), X, y, error=coef_error(X, y)) for name, fit in fits.items()],
    )


def gradients() -> Races:
    for shape in [(16384, 64, 4), (8192, 128, 8), (2048, 512, 16)]:
        for model, answer in [("ols", "coef"), ("pca", "components"), ("lda", "directions")]:
            fit, data = jax.vmap(OURS[model][0]), make_data(model, shape)
            gradient = jax.grad(
                lambda *data, fit=fit, answer=answer: jnp.sum(getattr(fit(*data), answer) ** 3)
            )
            yield (
                f"grad of {model} {'x'.join(map(str, shape))}",
                [jitted("gradient", gradient, *data), jitted("the fit", fit, *data)],
            )


def growth() -> Races:
    for name, small, large in [
        ("batch", (2000, 128, 8), (20000, 128, 8)),
        ("rows", (200_000, 16), (2_000_000, 16)),
    ]:
        fit = jax.vmap(jl.ols) if len(small) == 3 else jl.ols
        yield (
            f"ten times the {name}",
            [
                jitted("small", fit, *make_data("ols", small)),
                jitted("large", fit, *make_data("ols", large)),
            ],
        )
    X, y = make_data("ols", (20_000, 16))
    counts = jax.random.poisson(jax.random.key(1), 1, (1000, 20_000)).astype(X.dtype)
    bootstrap = jax.vmap(lambda X, y, weights: jl.ols(X, y, weights=weights), (None, None, 0))
    yield "1000 resamples of 20000x16", [jitted("jaxlinear", bootstrap, X, y, counts)]
    small = make_data("ols", (100, 5))
    yield (
        "1000 eager calls, 100x5",
        [Contender("jaxlinear", lambda: [jl.ols(*small) for _ in range(1000)], peak_bytes=0)],
    )


def groups() -> Races:
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(0, 1.2, 10_000)
    ids = rng.choice(10_000, 1_000_000, p=sizes / sizes.sum())
    X, y = map(np.array, make_data("ols", (1_000_000, 8)))
    names = [f"x{i}" for i in range(8)]
    frame = pd.DataFrame(X, columns=names).assign(y=y, group=ids)
    # polars-ols computes in float64, and fails on float32 columns.
    table = pl.DataFrame(
        {name: frame[name].to_numpy(float) for name in [*names, "y"]} | {"group": ids}
    )
    checked = np.flatnonzero(np.bincount(ids) >= 20)[:200]
    right = np.array(
        [peers.ols(np, X[ids == g].astype(float), y[ids == g].astype(float)) for g in checked]
    )

    def error(coefs: Any) -> float:
        return worst_error([coefs[group] for group in checked], right)

    def by_pandas() -> Any:
        return {
            g: LinearRegression().fit(part[names].to_numpy(), part["y"].to_numpy()).coef_
            for g, part in frame.groupby("group")
        }

    fit = pl.col("y").least_squares.ols(
        *map(pl.col, names), add_intercept=True, mode="coefficients"
    )

    def polars_error(result: Any) -> float:
        return error({group: list(coef.values())[:8] for group, coef in result.iter_rows()})

    data = jax.device_put((X, y, ids))
    yield (
        "10000 groups in 1000000x8",
        [
            jitted(
                "jaxlinear",
                partial(jl.ols_by_group, n_groups=10_000),
                *data,
                error=lambda fits: error(np.asarray(fits.coef)),
            ),
            Contender("pandas and scikit-learn", by_pandas, error),
            Contender(
                "polars-ols", lambda: table.group_by("group").agg(fit), polars_error, peak_bytes=0
            ),
        ],
    )


def cross_validation() -> Races:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((5000, 200), "f4")
    y = X @ rng.standard_normal((200, 500), "f4") / 20 + rng.standard_normal((5000, 500), "f4")
    alphas = np.geomspace(0.1, 1e5, 30)

    def error(coef: Any, alpha: Any) -> float:
        A = peers.centred(X.astype(float))
        right = np.linalg.solve(A.T @ A + float(np.ravel(alpha)[0]) * np.eye(200), A.T @ y[:, 0])
        return worst_error(np.asarray(coef)[None, :, 0], right[None])

    def ours(**options: Any) -> Contender:
        search = partial(jl.ridge_cv, alphas=alphas, **options)
        return jitted(
            "jaxlinear", search, *jax.device_put((X, y)), error=lambda r: error(r.fit.coef, r.alpha)
        )

    himalaya = HimalayaRidgeCV(alphas, fit_intercept=True, cv=5)
    yield (
        "leave-one-out, 5000x200, 500 targets",
        [
            ours(),
            Contender(
                "scikit-learn",
                lambda: RidgeCV(alphas).fit(X, y),
                lambda r: error(r.coef_.T, r.alpha_),
            ),
        ],
    )
    yield (
        "5 folds, an alpha per target",
        [
            ours(folds=5, per_target=True),
            Contender(
                "himalaya", lambda: himalaya.fit(X, y), lambda r: error(r.coef_, r.best_alphas_)
            ),
        ],
    )


def main() -> None:
    workloads = {
        f.__name__: f
        for f in (descent, crossover, hard_members, gradients, growth, groups, cross_validation)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=workloads, default=list(workloads))
    parser.add_argument(
        "--out", type=Path, default=Path("results"), help="folder for JSON and chart"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(machine(), "\n")
    results = []
    for name in options.only:
        rows = [
            row for job, contenders in workloads[name]() for row in race(job, contenders, budget=3)
        ]
        show(rows)
        results += rows
        save(results, options.out / "workloads")


if __name__ == "__main__":
    main()
