"""Leading eigenpairs of a covariance: the choice of solver, their accuracy and their ties."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._api.status import Status, flag
from .._kernels import device, spectral
from .._kernels.arithmetic import (
    as_diagonal,
    epsilon,
    finite_or_zero,
    length,
    reciprocal,
    root,
    short_max,
    short_sum,
    where,
)
from .._kernels.batching import alone_or_batched, lanewise, retry, when
from .._stats.summary import Summary, in_range
from .tolerances import (
    DATA_ROUNDINGS,
    SUM_ROUNDINGS,
    TRUSTED_ERROR,
    resolution,
    wanted_accuracy,
)


class Spectrum(NamedTuple):
    """k eigenvalues, the largest first, with no derivative."""

    values: Array  # (k,); zero if under its error
    vectors: Array  # (k, d)
    uncertainty: Array  # (k,): how far the rounding of the arithmetic or the data could move each
    status: Array


def judged(
    values: Array, vectors: Array, error: Array, summary: Summary | None, k: int, eps: Any = None
) -> Spectrum:
    """The first k pairs, given a generous bound on the `error` of each value. One more shows a tie.

    The vectors combine the columns of `summary`, or without one columns of equal size.
    """
    values, error = values[: k + 1], jnp.broadcast_to(error, values.shape)[: k + 1]
    vectors = jnp.concatenate([vectors, vectors[-1:]])[: len(values)]  # the last may be missing
    if summary is None:
        natural = level = root(values[:1]) + 0 * values
    else:
        eps = summary.data_epsilon
        natural, level = (
            lax.sqrt(short_sum((vectors * a) ** 2, 1)) for a in (summary.spread, summary.level)
        )
    values = where(values > error, values, 0)
    blur = DATA_ROUNDINGS * eps * natural
    uncertainty = error + blur * (2 * lax.sqrt(values) + blur)
    # The bound is about 16 times the likely error. A zero is judged on its columns' own variance.
    vague = where(
        values > 0,
        (values > 4 * (blur**2 + (eps * level) ** 2)) & (error > 16 * TRUSTED_ERROR * values),
        (natural > 0) & (error > (TRUSTED_ERROR * natural) ** 2),
    )
    status = flag(jnp.any(vague[:k], 0), Status.ILL_CONDITIONED)
    if k < len(values):
        tied = values[k - 1] - values[k] <= 2 * (uncertainty[k - 1] + uncertainty[k])
        status |= flag(tied, Status.TIED_EIGENVALUES)
    return Spectrum(values[:k], vectors[:k], uncertainty[:k], status)


def of_summary(summary: Summary, k: int, by_svd: bool = False) -> Spectrum:
    """By the fastest solver, and if that falls short by one that keeps small values' digits."""
    summary = lax.stop_gradient(summary._replace(targets=None))
    if by_svd:
        return _by_svd(summary, k)
    d, by_rotations = (
        len(summary.xx),
        partial(lanewise, partial(_by_rotations, k=k), len(summary.xx)),
    )

    def quickly(summary: Summary) -> tuple[Array, Spectrum]:
        """Whether they must be found again, and the pairs."""
        values, vectors = spectral.leading_eigh(summary.xx, k)
        error = resolution(values) * values[0]
        found = judged(
            values, vectors, error + _sums_error(summary, vectors, len(values)), summary, k
        )
        accurate = error / 16 <= wanted_accuracy(summary.data_epsilon, values) * values[k - 1]
        accurate &= in_range(values[0]) & (found.status == 0) & (short_max(jnp.abs(vectors[0])) > 0)
        return ~accurate & (summary.total > 0), found

    if summary.triangle is not None or not spectral.rotates(d):
        return retry(*quickly(summary), partial(_by_svd, k=k), summary)
    if not spectral.has_shortcut(d, k):
        return by_rotations(summary)
    return alone_or_batched(by_rotations, lambda s: when(*quickly(s), by_rotations, s))(summary)


def _sums_error(summary: Summary, vectors: Array, count: int) -> Array:
    error = SUM_ROUNDINGS * short_sum(vectors**2 * summary.rounding, 1)
    return jnp.concatenate([error, error[-1:]])[:count]


def _by_rotations(summary: Summary, k: int) -> Spectrum:
    # A shift the size of the rounding gives the null vectors something to be found by.
    variances = summary.variances
    least = where(variances > 0, variances, jnp.inf)
    floor = jnp.minimum(-short_max(-least), 1) * epsilon(variances) ** 2
    shift = 4 * summary.rounding + where(summary.rounding > 0, 0, floor)
    values, vectors = spectral.graded_eigh(
        finite_or_zero(summary.xx + as_diagonal(shift)), summary.data_epsilon
    )
    values, error = (
        values - short_sum(vectors**2 * shift, 1),
        _sums_error(summary, vectors, len(values)),
    )
    return judged(where(values > floor, values, 0), vectors, error, summary, k)


def _by_svd(summary: Summary, k: int) -> Spectrum:
    if summary.triangle is not None:
        return of_rows(summary.triangle.upper, summary, k)
    # Rows with these cross products, from the correlations, which know nothing of units.
    spread = summary.spread
    unit = reciprocal(spread)
    values, vectors = spectral.eigh(summary.xx * unit * unit[:, None])
    rows = root(values)[:, None] * vectors * spread
    singular, vectors, noise = _graded_axes(rows, k)
    error = noise * (2 * singular + noise) + _sums_error(summary, vectors, len(singular))
    return judged(singular**2, vectors, error, summary, k)


def graded_svd(rows: Array, count: int | None = None) -> tuple[Array, Array, Array, Array]:
    """The thin SVD, and a generous bound on each singular value's error."""
    left, singular, vectors, images = spectral.svd(rows, count)
    noise = resolution(rows) * length(vectors * length(rows), 1)
    # Far under σ₁ an SVD promises nothing, so such a value must be borne out by its vector.
    borne_out = jnp.abs(images - singular) <= TRUSTED_ERROR / 10 * singular + noise
    return left, singular, vectors, where(borne_out, noise, resolution(rows) * singular[0])


def _graded_axes(rows: Array, k: int) -> tuple[Array, Array, Array]:
    """The first k + 1 of `graded_svd`, or where that falls short of slow rotations."""
    found = graded_svd(rows, k + 1)[1:]
    if rows.size > spectral.ROTATED_ENTRIES or not device.current().is_cpu:
        return found

    def by_rotations(rows: Array, known: Array) -> tuple[Array, Array, Array]:
        singular, vectors = (part[: k + 1] for part in spectral.graded_axes(rows))
        vectors = where(singular[:, None] > 0, vectors, known)
        return singular, vectors, resolution(rows) * length(vectors * length(rows), 1)

    (singular, vectors, noise), sizes = found, length(rows)
    # Only a column that is lost beside the largest value can hide a variance from an SVD.
    faint = jnp.any((sizes > 0) & (TRUSTED_ERROR**3 * sizes < resolution(rows) * singular[0]))
    return retry(
        faint & jnp.any(noise > TRUSTED_ERROR**2 * singular), found, by_rotations, rows, vectors
    )


def of_rows(rows: Array, summary: Summary, k: int) -> Spectrum:
    """From rows whose cross products are the covariance."""
    singular, vectors, noise = _graded_axes(rows, k)
    found = judged(singular**2, vectors, noise * (2 * singular + noise), summary, k)
    lost = jnp.any((singular[:k] > 2 * noise[:k]) & ~in_range(singular[:k] ** 2))
    return found._replace(status=found.status | flag(lost, Status.ILL_CONDITIONED))


def of_wide_rows(rows: Array, summary: Summary, k: int) -> tuple[Array, Spectrum]:
    """Through the small matrix of the rows' products, and whether `of_rows` must do better."""
    values, left = spectral.eigh(rows @ rows.T)
    vectors = (left[: k + 1] * reciprocal(root(values[: k + 1]))[:, None]) @ rows
    error = resolution(values) * values[0]
    found = judged(values, vectors, error, summary, k)
    accurate = in_range(values[0]) & (
        error / 16 <= wanted_accuracy(summary.data_epsilon, values) * values[k - 1]
    )
    return ~accurate & (summary.total > 0), found
