"""PCA as the leading eigenpairs of the covariance, Σa = λa."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._factor import leading, spectrum
from .._factor.driver import Route, summarise
from .._factor.pairs import differentiable_pairs, orientation
from .._factor.spectrum import Spectrum
from .._kernels.arithmetic import reciprocal, where
from .._kernels.batching import retry
from .._stats.rows import Rows
from .._stats.summary import Summary
from .._stats.sums import standing_in

_ROUTES: dict[str, Route] = {
    "auto": "auto",
    "covariance": "sums",
    "svd": "qr",
    "randomized": "auto",
}
METHODS = tuple(_ROUTES)


class Axes(NamedTuple):
    values: Array  # (k,): of the covariance per unit of weight
    vectors: Array  # (k, d)
    status: Array


def column_scale(summary: Summary, standardize: bool) -> Array:
    """What each column is divided by. It is 0 for a constant one, which is then left out."""
    if not standardize:
        return jnp.ones_like(summary.rounding)
    return where(summary.spread > summary.data_epsilon * summary.level, summary.spread, 0)


def rescaled(summary: Summary, standardize: bool) -> Summary:
    return summary.scaled(reciprocal(column_scale(summary, True))) if standardize else summary


def from_summary(summary: Summary, k: int, standardize: bool, by_svd: bool = False) -> Axes:
    summary = rescaled(summary._replace(targets=None), standardize)
    d = len(summary.xx)
    complete = None if k == d else partial(spectrum.of_summary, k=d)
    found = spectrum.of_summary(summary, k, by_svd)
    return _axes(found, summary, differentiable_pairs(found, summary.xx, False, complete, summary))


def from_rows(
    rows: Rows, key: Array | None, k: int, standardize: bool, method: str
) -> tuple[Axes, Summary]:
    iterates = method == "randomized" or (method == "auto" and leading.pays(rows, k))
    if not (iterates or rows.wide):
        summary = summarise(rows, route=_ROUTES[method])
        return from_summary(summary, k, standardize, method == "svd"), summary

    summary = summarise(rows, route="variances")
    unit, scaled = reciprocal(column_scale(summary, standardize)), rescaled(summary, standardize)
    frozen = lax.stop_gradient((rows, summary, unit))
    if not iterates:
        found = _exact(*frozen, k=k, by_svd=method == "svd")
    else:
        found, settled = leading.by_iteration(*frozen, k, key)
        if method == "auto":
            found = retry(~settled & summary.valid, found, partial(_exact, k=k), *frozen)
    r = min(rows.X.shape)
    complete = None if k == r else partial(_exact, k=r)
    centred = standing_in(rows, summary)[0] * unit
    return _axes(
        found, scaled, differentiable_pairs(found, centred, True, complete, *frozen)
    ), summary


def _exact(rows: Rows, summary: Summary, unit: Array, k: int, by_svd: bool = False) -> Spectrum:
    if not rows.wide:
        return spectrum.of_summary(summarise(rows, route="wide").scaled(unit), k)
    centred, scaled = standing_in(rows, summary)[0] * unit, summary.scaled(unit)
    if by_svd or k == len(centred):
        return spectrum.of_rows(centred, scaled, k)
    # The SVD centres the rows again, so that this copy is freed before it makes its own.
    again = partial(_exact, k=k, by_svd=True)
    return retry(*spectrum.of_wide_rows(centred, scaled, k), again, rows, summary, unit)


def _axes(found: Spectrum, summary: Summary, pairs: tuple[Array, Array]) -> Axes:
    return Axes(pairs[0], orientation(pairs[1], summary.data_epsilon) * pairs[1], found.status)
