"""The Cholesky factor of the sums."""

import dataclasses
from functools import cached_property, partial

import jax.numpy as jnp
from jax import Array, lax

from .._backend import fallback_if
from .._linalg.qr import QR
from .._linalg.small import dot, short_max, short_sum
from .._linalg.spectral import eigh, graded_eigh
from .._math.arithmetic import (
    as_diagonal,
    epsilon,
    finite_or_zero,
    in_range,
    reciprocal,
    safe_sqrt,
    zero_unless,
)
from .._stats.summary import Summary
from .factor import Solution
from .inverse import Inverse, solve_sums
from .spectrum import Spectrum, by_library, graded_axes, sums_error, with_status
from .square import SquareFactor
from .tolerances import resolution

ALWAYS_ROTATED = 8  # features, up to which rotations are quicker than the library
MOST_GRADED = 64  # features, up to which rotations are the sure way to small eigenvalues


@dataclasses.dataclass(frozen=True)
class Cholesky(SquareFactor[Summary]):
    reveals_rank: bool = True  # or only whether it is full, for a caller with a fallback of its own

    @cached_property
    def _solved(self) -> tuple[Inverse, Array]:
        """Factor and solve in one call, at first use. XLA drops whichever part nobody reads."""
        given = self.matrix, self.summary.rounding, self.summary.xy, *self._data_errors
        return solve_sums(*given, reveals_rank=self.reveals_rank)

    @property
    def inverse(self) -> Inverse:
        return self._solved[0]

    @property
    def coefficients(self) -> Array:
        """C⁺ cov(X, y), with no derivative."""
        return self._solved[1]

    def solve(self) -> Solution:
        return self._solution(self.coefficients, lambda count: count * self.inverse.condition)

    @property
    def whitened_targets(self) -> Array:
        """Fᵀ cov(X, y), with no derivative."""
        return dot(*lax.stop_gradient((self.inverse.factor.T, self.summary.xy)))

    def triangle(self) -> QR:
        """The triangle that QR of the rows would give, computed from the sums."""
        summary, whiten = self.summary, self.inverse.factor.T
        qty = whiten @ summary.xy
        return QR(jnp.triu(whiten @ summary.xx), qty, safe_sqrt(summary.yy - jnp.sum(qty**2, 0)))

    def spectrum(self, k: int, key: Array | None = None) -> Spectrum:
        summary = lax.stop_gradient(self.summary.without_targets())
        d = len(summary.xx)
        rotates = d <= MOST_GRADED and summary.xx.dtype == jnp.float64
        surely = partial(_by_rotations if rotates else _by_svd, k=k)
        if rotates and d <= ALWAYS_ROTATED:
            return surely(summary)
        return fallback_if(*by_library(summary, k), surely, summary)


def spectrum_of_sums(summary: Summary, k: int) -> tuple[Spectrum, Array]:
    """The k leading eigenpairs with no fallback, and the worst value's likely relative error."""
    if len(summary.xx) <= ALWAYS_ROTATED and summary.xx.dtype == jnp.float64:
        found, of_solver = _by_rotations(summary, k), jnp.zeros(())
    else:
        found = by_library(summary, k)[1]
        of_solver = resolution(found.values) / 16 * found.values[0]
    errors = (of_solver + sums_error(summary, found.vectors) / 32) / found.values
    return found, short_max(jnp.where(in_range(found.values), errors, jnp.inf))


def _by_rotations(summary: Summary, k: int) -> Spectrum:
    # A shift the size of the rounding gives the null vectors something to be found by.
    variances = summary.variances
    floor = (
        jnp.min(jnp.where(variances > 0, jnp.minimum(variances, 1), 1)) * epsilon(variances) ** 2
    )
    shift = jnp.where(summary.rounding > 0, 4 * summary.rounding, floor)
    shifted = finite_or_zero(summary.xx + as_diagonal(shift))
    values, vectors = graded_eigh(shifted, summary.data_epsilon)
    values -= short_sum(vectors**2 * shift)
    error = sums_error(summary, vectors)
    return with_status(zero_unless(values > floor, values), vectors, error, summary, k)


def _by_svd(summary: Summary, k: int) -> Spectrum:
    """The eigenpairs by an SVD of a square root of the covariance.

    That root comes from the correlations, so columns in very different units keep their digits.
    """
    inverse_scale = reciprocal(summary.std)
    values, vectors = eigh(summary.xx * inverse_scale * inverse_scale[:, None])
    singular, vectors, roundoff = graded_axes(safe_sqrt(values)[:, None] * vectors * summary.std, k)
    error = roundoff * (2 * singular + roundoff) + sums_error(summary, vectors)
    error = jnp.where(jnp.isnan(values[0]), jnp.nan, error)  # the SVD took NaN for zeros
    return with_status(singular**2, vectors, error, summary, k)
