"""The data sets of the accuracy sweep: as hard as their type can hold, and beyond."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from exact import Exact

SHAPES = {
    "tall": (40, 4),
    "many": (150, 66),
    "wide": (5, 7),
    "square": (7, 5),
    "broad": (110, 18),
    "long": (1000, 3),
    "flat": (5, 83),  # the sweep runs it in tiny blocks, as large data is
}
# "host" is float64 data with x64 off, whose results are float32.
DTYPES = "f4", "f8", "host"
HARDSHIPS = (
    "far classes", "huge columns", "offset", "condition", "weights", "scale", "units", "far row",
    "far cell", "tails",
)  # fmt: skip


PLAIN = -1


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    alpha: np.ndarray  # a penalty that suits the scale of X and the weights


def make_case(rng, m, d, dtype, weighted, hardships, noise=None):
    """Row i is of class i % 3."""
    has, labels = {name: name in hardships for name in HARDSHIPS}, np.arange(m) % 3
    reach = 2.2 if dtype == "f8" else 1

    def decades(low, high, size=None):
        return 10 ** (reach * rng.uniform(low, high, size))

    X = rng.standard_t(1, (m, d)) if has["tails"] else rng.normal(size=(m, d))
    X += rng.normal(size=(3, d))[labels] * (0.3 if d > 20 else 1)
    if has["condition"]:
        turns = np.linalg.qr(rng.normal(size=(2, d, d)))[0]
        X = X @ turns[0] * np.geomspace(1, decades(-7.5, -1), d) @ turns[1]
    y = X @ rng.normal(size=d) + (noise or decades(-3, 0.5)) * rng.normal(size=m)
    X[rng.choice([0, rng.integers(m)])] *= decades(1, 7) if has["far row"] else 1
    X[rng.integers(m), rng.integers(d)] *= decades(2, 9) if has["far cell"] else 1
    X[:, rng.integers(d)] += labels * decades(5, 6.8) * has["far classes"]
    if has["offset"]:
        X, y = X + decades(0, 10 if dtype == "host" else 6, d), y + decades(0, 4)
    X *= decades(-4, 4, d) if has["units"] else 1
    X[:, rng.choice(d, rng.integers(1, 3), replace=False)] *= 1e8 if has["huge columns"] else 1
    weights = np.ones(m)
    if has["weights"]:
        weights = decades(-3, 3, m) if rng.random() < 0.5 else np.r_[decades(2, 8), weights[1:]]
    x_unit, y_unit, w_unit = (
        10 ** rng.uniform([-10, -14, -14], [10, 14, 14]) if has["scale"] else (1, 1, 1)
    )
    parts = X * x_unit, y * y_unit, weights * w_unit, x_unit**2 * w_unit
    if not weighted:
        parts = *parts[:2], np.ones(m), x_unit**2
    X, y, weights, alpha = (np.asarray(part, "f8" if dtype == "f8" else "f4") for part in parts)
    return Case(*(parts[:2] if dtype == "host" else (X, y)), weights, alpha)


@functools.cache
def case_with_answers(shape, dtype, weighted, seed, index):
    """Case `PLAIN` is easy. From 0 on, fits may be close; case 1 and those after it each have one
    hardship in turn, and the rest have a few.
    """
    if index == PLAIN:
        case = make_case(np.random.default_rng(seed), *SHAPES[shape], dtype, weighted, (), noise=1)
        return case, Exact(*case[:3])
    rng = np.random.default_rng([seed, index, *SHAPES[shape]])
    hardships = HARDSHIPS[max(index - 1, 0) : index]
    if index > len(HARDSHIPS):
        hardships = [name for name in HARDSHIPS if rng.random() < 0.22]
    case = make_case(rng, *SHAPES[shape], dtype, weighted, hardships)
    return case, Exact(*case[:3])


def rare_case(name):
    """One that the sweep once found a fault with."""
    with np.load(Path(__file__).with_name("rare_cases.npz")) as stored:
        case = Case(*(stored[f"{name}/{field}"] for field in Case._fields))
    return case, Exact(*case[:3])
