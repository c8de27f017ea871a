"""Correct digits on known hard problems, and how many fits of a large sweep are silently wrong."""

import argparse
import itertools
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import lineax
import mpmath
import numpy as np
import statsmodels.datasets
from harness import machine, show
from plotnine.data import diamonds
from sklearn.linear_model import LinearRegression
from tqdm import tqdm

import jaxlinear as jl

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import judges
import sweep
from hard_data import SHAPES, case_with_answers

SIZES = ["carat", "depth", "table", "x", "y", "z"]
SIZED = diamonds.query("x > 0 and y > 0 and z > 0")


def problems() -> Iterator[tuple[str, Any, Any]]:
    rng = np.random.default_rng(0)
    yield "diamonds, 6 columns", SIZED[SIZES], SIZED["price"]
    longley = statsmodels.datasets.longley.load()
    yield "Longley", longley.exog, longley.endog
    powers = np.arange(21.0)[:, None] ** np.arange(1, 6)
    yield "degree 5", powers, 1 + powers.sum(1)
    yield "degree 5, noisy", powers, 1 + powers.sum(1) + np.round(2e5 * rng.normal(size=21))
    x = np.linspace(-9, -3, 82)
    yield "degree 10", x[:, None] ** np.arange(1, 11), np.sin(x) + 0.01 * rng.normal(size=82)
    X = rng.normal(size=(300, 2)) * [1e5, 1e-3]
    yield "units 1e5 and 1e-3", X, 1 + X @ [2e-5, 3e3] + rng.normal(size=300)


def with_ones(X: np.ndarray) -> np.ndarray:
    return np.pad(X, [(0, 0), (1, 0)], constant_values=1)


def exact(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    with mpmath.workdps(120):
        columns = [list(map(mpmath.mpf, column)) for column in np.c_[with_ones(X), y].T.tolist()]
        products = mpmath.matrix([[mpmath.fdot(a, b) for b in columns] for a in columns[:-1]])
        p = products.rows
        return np.array(
            [float(value) for value in mpmath.lu_solve(products[:, :p], products[:, p])]
        )


def by_scikit_learn(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    fit = LinearRegression().fit(X, y)
    return np.r_[fit.intercept_, fit.coef_]


def by_lineax(X: np.ndarray, y: np.ndarray) -> Any:
    return lineax.linear_solve(
        lineax.MatrixLinearOperator(jnp.asarray(with_ones(X))), y, lineax.QR()
    ).value


SOLVERS = {
    "jaxlinear": jl.ols,
    "precise": partial(jl.ols, method="precise"),
    "NumPy lstsq": lambda X, y: np.linalg.lstsq(with_ones(X), y)[0],
    "JAX lstsq": lambda X, y: jnp.linalg.lstsq(with_ones(X), y)[0],
    "lineax QR": by_lineax,
    "scikit-learn": by_scikit_learn,
}


def digits(result: Any, right: np.ndarray) -> str:
    found = np.asarray(getattr(result, "theta", result), float)
    worst = np.clip(np.max(np.abs(found / right - 1)), np.finfo(float).eps / 2, 1)
    return f"{abs(np.log10(worst)):.1f}" + ("" if getattr(result, "ok", True) else " flagged")


def wrong_groups() -> dict[str, Any]:
    """Of the diamonds' groups of 20 rows or more, how many have slopes that are over 1% wrong."""
    X, y = SIZED[SIZES].to_numpy("f4"), SIZED["price"].to_numpy("f4")
    ids = SIZED.groupby(["cut", "color", "clarity"], observed=True).ngroup().to_numpy()
    sizes, table = np.bincount(ids), np.c_[with_ones(X), y]
    large = np.flatnonzero(sizes >= 20)
    padded = np.array(
        [np.pad(table[ids == g], [(0, sizes.max() - sizes[g]), (0, 0)]) for g in large]
    )
    right = np.array(
        [np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0][1:] for rows in padded.astype(float)]
    )
    found = {
        "jaxlinear": jl.ols_by_group(X, y, ids).coef[large],
        "padded vmap(lstsq)": jax.vmap(jnp.linalg.lstsq)(padded[..., :-1], padded[..., -1])[0][
            :, 1:
        ],
    }
    errors = {
        name: np.linalg.norm(coef - right, axis=1) / np.linalg.norm(right, axis=1)
        for name, coef in found.items()
    }
    return {
        "groups": len(large),
        **{name: int(np.sum(error > 0.01)) for name, error in errors.items()},
    }


def _with_intercept(slopes: Any) -> Any:
    def theta(case: Any) -> Any:
        shares = case.weights / case.weights.sum()
        mean, level, root = shares @ case.X, shares @ case.y, jnp.sqrt(shares)
        coef = slopes(root[:, None] * (case.X - mean), root * (case.y - level))
        return jnp.append(level - mean @ coef, coef)

    return lambda batch: np.asarray(jax.jit(jax.vmap(theta))(batch))


def _by_scikit_learn(batch: Any) -> np.ndarray:
    fits = (LinearRegression().fit(*case) for case in zip(*batch[:3], strict=True))
    return np.array([np.r_[fit.intercept_, fit.coef_] for fit in fits])


SWEPT_PEERS = {
    "JAX one-liner": _with_intercept(lambda X, y: jnp.linalg.solve(X.T @ X, X.T @ y)),
    "JAX lstsq": _with_intercept(lambda X, y: jnp.linalg.lstsq(X, y)[0]),
    "lineax QR": _with_intercept(
        lambda X, y: (
            lineax.linear_solve(lineax.MatrixLinearOperator(X), y, lineax.QR(), throw=False).value
        )
    ),
    "scikit-learn": _by_scikit_learn,
}


def peer_counts(fit: Any, dtype: str, count: int, seeds: list[int]) -> Counter[str]:
    """On the tall, weighted data sets. A peer flags a fit by returning NaN or infinity."""
    places = itertools.product(seeds, range(count))
    cases, exacts = zip(
        *(case_with_answers("tall", dtype, True, *at) for at in places), strict=True
    )
    with jax.enable_x64(dtype == "f8"):
        thetas = fit(jax.tree.map(lambda *parts: np.stack(parts), *cases))
    return Counter(
        "flagged"
        if not np.isfinite(theta).all()
        else "right"
        if judges.theta_miss(theta, right) <= 1e-2
        else "silently wrong"
        for theta, right in zip(thetas, exacts, strict=True)
        if np.isfinite(right.condition())
    )


def show_counts(totals: dict[str, Counter[str]]) -> None:
    verdicts = "right", "flagged", "flagged needlessly", "silently wrong"
    rows = sorted(totals.items())
    show([{"": name, "fits": c.total()} | {v: c[v] for v in verdicts} for name, c in rows])


def beside_peers(count: int, seeds: list[int]) -> None:
    totals = {}
    for dtype in "f4", "f8":
        totals[f"{dtype}, jaxlinear ols"] = sweep.run(sweep.Cell("ols", dtype=dtype), count, seeds)[
            0
        ]
        for name, fit in SWEPT_PEERS.items():
            totals[f"{dtype}, {name}"] = peer_counts(fit, dtype, count, seeds)
    show_counts(totals)


def run_sweep(cells: list[sweep.Cell], count: int, seeds: list[int]) -> bool:
    """Whether every fit kept the promise."""
    totals: dict[str, Counter[str]] = {}
    for cell in tqdm(cells, leave=False):
        counts, faults = sweep.run(cell, count, seeds)
        for fault in faults:
            tqdm.write(fault)
        totals.setdefault(f"{cell.dtype}, {cell.platform}", Counter()).update(counts)
        jax.clear_caches()
    show_counts(totals)
    return not any(c["silently wrong"] or c["flagged needlessly"] for c in totals.values())


def known_problems() -> None:
    rows = []
    for dtype in ("float32", "float64"):
        for name, *data in problems():
            X, y = (np.asarray(part, dtype) for part in data)
            right = exact(X, y)
            with jax.enable_x64(dtype == "float64"):
                scores = {solver: digits(solve(X, y), right) for solver, solve in SOLVERS.items()}
            rows.append({"problem": name, "dtype": dtype, **scores})
    show(rows)
    show([wrong_groups()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["digits", "peers", "sweep"])
    parser.add_argument("--cases", type=int, default=60, help="data sets for each seed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="the tests take 0")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--layout", type=int, default=0, help="another picks other cells")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(machine(), "\n")
    if options.part == "digits":
        known_problems()
    elif options.part == "peers":
        beside_peers(options.cases, options.seeds)
    else:
        cells = [cell for cell in sweep.whole(options.layout) if cell.shape in options.shapes]
        sys.exit(not run_sweep(cells, options.cases, options.seeds))


if __name__ == "__main__":
    main()
