"""The triangle of the QR factorisation of the rows."""

from collections.abc import Callable
from functools import cached_property

import jax.numpy as jnp
from jax import Array, lax

from .._backend import fallback_if
from .._linalg.qr import QR, add_rows
from .._linalg.small import dot
from .._linalg.spectral import svd
from .._math.arithmetic import as_diagonal, reciprocal, safe_sqrt
from .._stats.summary import Summary
from .._stats.triangular import TriangularSummary
from .factor import Solution, Whitener
from .inverse import Inverse, invert_triangle
from .spectrum import Spectrum, by_library, of_rows
from .square import SquareFactor


class QRFactor(SquareFactor[TriangularSummary]):
    @cached_property
    def _inverted(self) -> tuple[Inverse, QR]:
        triangle = lax.stop_gradient(self.summary.triangle)
        if self.penalty is not None:  # ridge is least squares with d more rows
            damping = as_diagonal(lax.sqrt(lax.stop_gradient(self._penalties)))
            triangle = add_rows(triangle, damping, jnp.zeros_like(triangle.qty))
        return invert_triangle(self.matrix, triangle, *self._data_errors)

    @property
    def inverse(self) -> Inverse:
        return self._inverted[0]

    @property
    def whitened_targets(self) -> Array:
        """Fᵀ cov(X, y), with no derivative."""
        return self._inverted[1].qty

    def _coefficients(self) -> Array:
        found, triangle = self._inverted
        coef = dot(lax.stop_gradient(found.factor), triangle.qty)
        if self.method != "svd":
            return coef
        inverse_scale = reciprocal(found.scale)
        left, values, right, *_ = svd(triangle.r * inverse_scale)
        by_svd = inverse_scale[:, None] * (right.T * reciprocal(values)) @ (left.T @ triangle.qty)
        return jnp.where(found.deficient, coef, by_svd)

    def solve(self) -> Solution:
        (found, triangle), summary = self._inverted, lax.stop_gradient(self.summary)
        roundings = qr_roundings(found, triangle.residual_norm, summary)
        return self._solution(self._coefficients(), roundings)

    def whitening(self, points: Array) -> Whitener:
        return super().whitening(points)._replace(scale=self._column_sizes)

    def spectrum(self, k: int, key: Array | None = None) -> Spectrum:
        def by_svd(summary: TriangularSummary) -> Spectrum:
            return of_rows(summary.triangle.r, summary, k)

        summary = lax.stop_gradient(self.summary)
        if self.method == "svd":
            return by_svd(summary)
        return fallback_if(*by_library(summary, k), by_svd, summary)


def qr_roundings(found: Inverse, residual: Array, summary: Summary) -> Callable[[Array], Array]:
    """QR's own term for `solution_error`: a residual r adds 2‖r‖ / (σ_min² √m) roundings.

    The worst case has no √m, but roundings in different rows average out.
    """
    share = residual * reciprocal(summary.y_std)
    more = 2 * share * reciprocal(found.sigma_min**2 * safe_sqrt(summary.count))
    return lambda count: count + more
