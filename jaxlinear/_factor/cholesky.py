"""The Cholesky factor of the sums."""

from functools import cached_property, partial

import jax.numpy as jnp
from jax import Array, lax

from .._backend import fallback_if
from .._linalg.qr import Triangle
from .._linalg.small import dot, short_sum
from .._linalg.spectral import eigh, graded_eigh
from .._math.arithmetic import as_diagonal, cleared, epsilon, finite_or_zero, reciprocal, root
from .._stats.summary import Summary
from .inverse import Inverse, invert_sums
from .spectrum import Spectrum, by_library, graded_axes, judged, sums_error
from .square import SquareFactor

ALWAYS_ROTATED = 16  # features, up to which rotations are quicker than the library
MOST_GRADED = 64  # features, up to which rotations are the sure way to small eigenvalues


class Cholesky(SquareFactor[Summary]):
    @cached_property
    def inverse(self) -> Inverse:
        return invert_sums(self.matrix, self.summary.rounding, *self._data_errors)

    @property
    def whitened_targets(self) -> Array:
        return dot(*lax.stop_gradient((self.inverse.root.T, self.summary.xy)))

    def _roundings(self, first_order: Array) -> Array:
        return first_order * self.inverse.condition

    def triangle(self) -> Triangle:
        """What QR of the rows would give, but for rounding."""
        summary, whiten = self.summary, self.inverse.root.T
        top = whiten @ summary.xy
        return Triangle(jnp.triu(whiten @ summary.xx), top, root(summary.yy - jnp.sum(top**2, 0)))

    def spectrum(self, k: int, key: Array | None = None) -> Spectrum:
        summary = lax.stop_gradient(self.summary.without_targets())
        d = len(summary.xx)
        rotates = d <= MOST_GRADED and summary.xx.dtype == jnp.float64
        surely = partial(_by_rotations if rotates else _by_svd, k=k)
        if rotates and d <= ALWAYS_ROTATED:
            return surely(summary)
        return fallback_if(*by_library(summary, k), surely, summary)


def _by_rotations(summary: Summary, k: int) -> Spectrum:
    # A shift the size of the rounding gives the null vectors something to be found by.
    variances = summary.variances
    floor = (
        jnp.min(jnp.where(variances > 0, jnp.minimum(variances, 1), 1)) * epsilon(variances) ** 2
    )
    shift = jnp.where(summary.rounding > 0, 4 * summary.rounding, floor)
    shifted = finite_or_zero(summary.xx + as_diagonal(shift))
    values, vectors = (part[: k + 1] for part in graded_eigh(shifted, summary.data_epsilon))
    values -= short_sum(vectors**2 * shift)
    error = sums_error(summary, vectors)
    return judged(cleared(values > floor, values), vectors, error, summary, k)


def _by_svd(summary: Summary, k: int) -> Spectrum:
    """Of rows with these cross products, from the correlations, which know nothing of units."""
    unit = reciprocal(summary.spread)
    values, vectors = eigh(summary.xx * unit * unit[:, None])
    singular, vectors, noise = graded_axes(root(values)[:, None] * vectors * summary.spread, k)
    error = noise * (2 * singular + noise) + sums_error(summary, vectors)
    return judged(singular**2, vectors, error, summary, k)
