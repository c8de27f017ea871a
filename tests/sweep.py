"""The accuracy sweep: every function that has a status, on hard data, however it is called.

Both halves of the promise are counted: `OK` is within 1%, and a well-posed problem is not flagged.
"""

import contextlib
import itertools
from collections import Counter
from typing import NamedTuple

import jax
import numpy as np
from hard_data import DTYPES, PLAIN, SHAPES, case_with_answers
from routes import as_on_a_tpu, explicit_float64, platforms_with
from swept_fits import fits

CALLS, PLATFORMS = ("eager", "jit", "vmap"), ("cpu", "tpu")
TAKE_NO_WEIGHTS = "lstsq", "eigenpairs", "descend"
MAY_FLAG_PLAIN_DATA = ("inference, two-way",)  # its covariance need not be definite
# Exact answers for these shapes are slow, so they get this share of the data sets.
SHARES = {"many": 0.06, "broad": 0.2, "long": 0.2, "flat": 0.1}


class Cell(NamedTuple):
    """One way to call one fit. It is compiled once, for any number of data sets."""

    name: str
    call: str = "vmap"
    weighted: bool = True
    dtype: str = "f4"
    shape: str = "tall"
    platform: str = "cpu"

    @property
    def function(self):
        return self.name.partition(",")[0]

    def __str__(self):
        weights = "weighted" if self.weighted else "unweighted"
        return " ".join([self.name, self.call, weights, *self[3:]])


CONDITIONS = Cell._fields[1:]


def all_cells(shapes):
    for shape in shapes:
        for *way, platform in itertools.product(
            fits(shape), CALLS, (True, False), DTYPES, PLATFORMS
        ):
            cell = Cell(*way, shape, platform)
            impossible = (
                cell.call == "eager" and platform == "tpu",  # an exported program is compiled
                cell.weighted and cell.function in TAKE_NO_WEIGHTS,
                cell.dtype == "host" and cell.name == "descend",
            )
            if not any(impossible):
                yield cell


def covering(shapes, groups, seed=0):
    """Few cells, in which the values of each of these groups of fields meet in every way."""
    cells = list(all_cells(shapes))
    cells = [cells[i] for i in np.random.default_rng(seed).permutation(len(cells))]
    numbers = {}
    meetings = np.array(
        [
            [numbers.setdefault((g, *(getattr(c, f) for f in g)), len(numbers)) for g in groups]
            for c in cells
        ]
    )
    chosen, missing = [], np.ones(len(numbers), bool)
    while missing.any():
        best = np.argmax(missing[meetings].sum(1))
        chosen.append(cells[best])
        missing[meetings[best]] = False
    return sorted(chosen, key=lambda cell: (cell.shape, cell.dtype, cell.weighted, cell.name))


def sample():
    """For CI: every function meets every condition, and so does every other condition."""
    pairs = itertools.combinations(("function", *CONDITIONS), 2)
    return covering(("tall", "many", "wide"), list(pairs))


def whole(seed=0):
    """Every variant meets every condition. Each function meets each type on each platform."""
    pairs = itertools.combinations(("name", *CONDITIONS), 2)
    return covering(SHAPES, [*pairs, ("function", "dtype", "platform")], seed)


def results_of(cell, cases):
    fit = fits(cell.shape)[cell.name][0]
    given = [case if cell.weighted else case._replace(weights=None) for case in cases]
    compiled = as_on_a_tpu if cell.platform == "tpu" else lambda f, *_: jax.jit(f)
    # Only so does `jit` hand float64 on while x64 is off.
    explicit = cell.dtype == "host" and cell.call != "eager"
    with (
        jax.enable_x64(cell.dtype == "f8"),
        explicit_float64() if explicit else contextlib.nullcontext(),
        platforms_with(block_bytes=1024) if cell.shape == "flat" else contextlib.nullcontext(),
    ):
        if cell.call == "eager":
            return jax.device_get([*map(fit, given)])
        if cell.call == "vmap":
            given, fit = [jax.tree.map(lambda *parts: np.stack(parts), *given)], jax.vmap(fit)
        given = jax.tree.map(lambda part: jax.numpy.asarray(part, part.dtype), given)
        found = jax.device_get([*map(compiled(fit, given[0]), given)])
    if cell.call == "jit":
        return found
    return [jax.tree.map(lambda leaf, i=i: leaf[i], found[0]) for i in range(len(cases))]


def verdict(cell, result, case, exact, is_plain=False):
    """With the error. A problem that `is_plain` has no hardship."""
    try:
        with np.errstate(all="ignore"):
            error, posed = fits(cell.shape)[cell.name][1](result, case, exact)
    except ZeroDivisionError:  # rounding has made the data singular, and it has no one answer
        error, posed = np.inf, False
    if result.status == 0:
        return "silently wrong" if error > 1e-2 else "right", error
    # A TPU has no wider type in which to be sure of hard float32 data.
    can_be_sure = cell.platform == "cpu" or cell.dtype == "f8"
    needless = (posed and can_be_sure) or (is_plain and cell.name not in MAY_FLAG_PLAIN_DATA)
    return "flagged needlessly" if needless else "flagged", error


def run(cell, count, seeds=(0,)):
    """Counts of the verdicts, and a line for each fit that breaks the promise."""
    places = list(itertools.product(seeds, range(PLAIN, round(count * SHARES.get(cell.shape, 1)))))
    cases = [case_with_answers(cell.shape, cell.dtype, cell.weighted, *at) for at in places]
    results = results_of(cell, [case for case, _ in cases])
    counts, faults = Counter(), []
    for (seed, index), result, case in zip(places, results, cases, strict=True):
        word, error = verdict(cell, result, *case, is_plain=index == PLAIN)
        counts[word] += 1
        if word in ("silently wrong", "flagged needlessly"):
            faults.append(
                f"{cell}, seed {seed}, case {index}: {word}, status {result.status}, {error:.2g}"
            )
    return counts, faults
