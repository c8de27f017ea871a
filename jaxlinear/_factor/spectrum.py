"""Leading eigenpairs of a covariance: their accuracy and their ties."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._backend import fallback_if, is_large, platform
from .._linalg.jacobi import LARGEST_ROTATED, jacobi_svd
from .._linalg.qr import MOST_BLOCKS
from .._linalg.small import for_each_vector, short_max, short_sum
from .._linalg.spectral import eigh, svd
from .._math.arithmetic import finite_or_zero, in_range, norm, safe_sqrt, zero_unless
from .._stats.summary import Summary
from .._status import Status, flag
from .tolerances import DATA_ROUNDINGS, SUM_ROUNDINGS, TRUSTED_ERROR, resolution, wanted_accuracy

# Computes the rows at these positions of a large matrix once more, so that it need not be kept.
RowsAt = Callable[[Array], Array]


class Spectrum(NamedTuple):
    """k eigenvalues, the largest first, with no derivative."""

    values: Array  # (k,); zero if under its error
    vectors: Array  # (k, d)
    uncertainty: Array  # (k,): how far the rounding of the arithmetic or the data could move each
    status: Array


def with_status(
    values: Array, vectors: Array, error: Array, summary: Summary | None, k: int, eps: Any = None
) -> Spectrum:
    """The first k pairs, given a generous bound on the `error` of each value. One more shows a tie.

    The vectors combine the columns of `summary`, or without one columns of equal size.
    """
    error, hidden = jnp.broadcast_to(error, values.shape), jnp.zeros(())
    if summary is not None:
        # A value that is lost in rounding may really be this large, and outrank one that is kept.
        lost = (values <= error) & (jnp.arange(len(values)) < summary.count - 1)
        hidden = short_max(zero_unless(lost, jnp.maximum(values, 0) + error / 16))
    values, error = values[: k + 1], error[: k + 1]
    vectors = vectors[: len(values)]
    if summary is None:
        natural = safe_sqrt(values[:1]) + 0 * values
        mean_error = rounded = eps * natural
    else:
        columns = summary.std, summary.column_epsilon * summary.std, summary.mean_error
        natural, rounded, mean_error = for_each_vector(
            lambda v: [lax.sqrt(short_sum((v * column) ** 2)) for column in columns], vectors
        )
    values = jnp.where(values > error, values, 0)
    data_error = DATA_ROUNDINGS * rounded
    uncertainty = error + data_error * (2 * lax.sqrt(values) + data_error)
    # The bound is about 16 times the likely error. A zero is judged on its columns' own variance.
    vague = jnp.where(
        values > 0,
        (values > 4 * (data_error**2 + mean_error**2)) & (error > 16 * TRUSTED_ERROR * values),
        (natural > 0) & (error > (TRUSTED_ERROR * natural) ** 2),
    )
    vague |= (values > 0) & (values < hidden)
    vague |= jnp.isnan(natural + error)  # the solver has failed
    if summary is not None and (summary.fast or values.dtype == jnp.float32):
        # Float32 cannot tell a zero from a variance that float64 would find, unless rows are short.
        vague |= (values == 0) & (natural > 0) & (jnp.arange(len(values)) < summary.count - 1)
    status = flag(jnp.any(vague[:k], 0), Status.ILL_CONDITIONED)
    if k < len(values):
        tied = values[k - 1] - values[k] <= 2 * (uncertainty[k - 1] + uncertainty[k])
        status |= flag(tied, Status.TIED_EIGENVALUES)
    return Spectrum(values[:k], vectors[:k], uncertainty[:k], status)


def is_accurate(values: Array, k: int, data_epsilon: Array) -> Array:
    """Whether the first k of these eigenvalues stand clear of the roundings of the largest."""
    wanted = wanted_accuracy(data_epsilon, values) * values[k - 1]
    return in_range(values[0]) & (resolution(values) / 16 * values[0] <= wanted)


def by_library(summary: Summary, k: int) -> tuple[Array, Spectrum]:
    """The eigenpairs by `eigh`, after a flag that asks for a more accurate solver instead."""
    values, vectors = (part[: k + 1] for part in eigh(summary.xx))
    error = resolution(values) * values[0] + sums_error(summary, vectors)
    found = with_status(values, vectors, error, summary, k)
    kept = is_accurate(values, k, summary.data_epsilon) & (found.status == 0)
    return ~kept & (summary.total > 0), found


def sums_error(summary: Summary, vectors: Array) -> Array:
    return SUM_ROUNDINGS * short_sum(vectors**2 * summary.rounding)


class GradedSVD(NamedTuple):
    left: Array
    singular: Array
    right: Array  # one vector a row
    roundoff: Array  # a generous bound on each singular value's error
    coordinates: Array  # rows @ right.T


def _wide_product(rows: Array, vectors: Array, rows_at: RowsAt | None) -> Array:
    """rows @ vectors.T with no derivative. Large rows are not held beside the vectors."""
    rows, vectors = lax.stop_gradient((rows, vectors))
    if rows_at is None or not is_large(rows):
        return finite_or_zero(rows) @ vectors.T
    size = -(-len(rows) // MOST_BLOCKS)
    positions = jnp.arange(len(rows) + -len(rows) % size).reshape(-1, size)
    found = lax.map(
        lambda at: finite_or_zero(lax.stop_gradient(rows_at(at))) @ vectors.T, positions
    )
    return found.reshape(-1, len(vectors))[: len(rows)]


def graded_svd(rows: Array, count: int | None = None, rows_at: RowsAt | None = None) -> GradedSVD:
    """The thin SVD, with the error of each singular value."""
    left, singular, vectors, images, sizes = svd(rows, count)
    roundoff = resolution(rows) * for_each_vector(lambda v: norm(v * sizes), vectors)
    if len(rows) < rows.shape[1] and not platform().has_sure_solvers:
        roundoff *= 4  # XLA's own solvers tilt the span of the rows that much more than LAPACK's
    coordinates = left * singular
    if count is None and len(rows) < rows.shape[1]:
        # A solve divides by the small values, so it needs the residual of the matrix itself.
        coordinates = _wide_product(rows, vectors, rows_at)
        images = singular + norm(coordinates - left * singular)
    # Far under σ₁ an SVD promises nothing, so such a value must be borne out by its vector.
    borne_out = jnp.abs(images - singular) <= TRUSTED_ERROR / 10 * singular + roundoff
    roundoff = jnp.where(borne_out, roundoff, resolution(rows) * singular[0])
    return GradedSVD(left, singular, vectors, roundoff, coordinates)


def graded_axes(rows: Array, k: int) -> tuple[Array, Array, Array]:
    """The first k + 1 of `graded_svd`, or where that falls short of slow rotations."""
    found = graded_svd(rows, k + 1)[1:4]
    if rows.size > LARGEST_ROTATED**2 or rows.dtype != jnp.float64:
        return found

    def by_rotations(rows: Array, known: Array) -> tuple[Array, Array, Array]:
        singular, vectors = (
            part[: k + 1] for part in jacobi_svd(finite_or_zero(rows), graded=True)
        )
        vectors = jnp.where(singular[:, None] > 0, vectors, known)
        return singular, vectors, resolution(rows) * norm(vectors * norm(rows), 1)

    (singular, vectors, roundoff), sizes = found, norm(rows)
    # Only a column that is lost beside the largest value can hide a variance from an SVD.
    faint = jnp.any((sizes > 0) & (TRUSTED_ERROR**3 * sizes < resolution(rows) * singular[0]))
    return fallback_if(
        faint & jnp.any(roundoff > TRUSTED_ERROR**2 * singular), found, by_rotations, rows, vectors
    )


def of_rows(rows: Array, summary: Summary, k: int) -> Spectrum:
    """The k leading eigenpairs, by an SVD of rows whose cross products are the covariance."""
    axes = graded_svd(rows, k + 1)[1:4] if summary.fast else graded_axes(rows, k)
    singular, vectors, roundoff = axes
    found = with_status(singular**2, vectors, roundoff * (2 * singular + roundoff), summary, k)
    lost = jnp.any((singular[:k] > 2 * roundoff[:k]) & ~in_range(singular[:k] ** 2))
    return found._replace(status=found.status | flag(lost, Status.ILL_CONDITIONED))
