"""The factor for data with no wider type: the sums if they suffice, and QR of the rows if not."""

from functools import cached_property

import jax.numpy as jnp
from jax import Array, lax

from .._backend import any_member, fallback_if
from .._linalg.small import dot, short_sum
from .._math.arithmetic import in_range, ratio, safe_sqrt, tree_where
from .._stats.deferred import DeferredSummary
from .cholesky import Cholesky, spectrum_of_sums
from .factor import Solution, Whitener
from .inverse import Inverse, with_bases, with_solution
from .qr import QRFactor, qr_roundings
from .spectrum import Spectrum, of_rows
from .square import SquareFactor, solution_error
from .tolerances import NEGLIGIBLE, kept_error, refinable_error


class RefinedFactor(SquareFactor[DeferredSummary]):
    @cached_property
    def _of_sums(self) -> Cholesky:
        return Cholesky(*lax.stop_gradient((self.summary, self.penalty)), reveals_rank=False)

    def _of_rows(self) -> QRFactor:
        summary, penalty = lax.stop_gradient((self.summary, self.penalty))
        return QRFactor(summary.with_triangle(), penalty)

    def _needs_rows(self, accurate: Array) -> Array:
        """Whether to take QR: if the sums are not `accurate`, or show a null direction.

        Only QR can tell whether a direction is really null, except for a constant column.
        """
        summary = lax.stop_gradient(self.summary)
        whole = jnp.all(self._of_sums.inverse.independent | (self._column_sizes == 0))
        return ~(accurate & whole & summary.has_sound_sums) & (summary.total > 0)

    def _differentiable(self, found: Inverse) -> Inverse:
        factor, null = with_bases(self.matrix, found.factor, found.null)
        return found._replace(factor=factor, null=null)

    @cached_property
    def inverse(self) -> Inverse:
        # Roundings have random signs, so their norm is σ_max roundings, and not the bound's σ_max².
        found = self._of_sums.inverse
        needed = self._needs_rows(4 * found.error <= found.sigma_max * kept_error(found.error))
        return self._differentiable(fallback_if(needed, found, lambda: self._of_rows().inverse))

    def solve(self) -> Solution:
        """The normal equation, and one step β += C⁻¹ cov(X, y − Xβ) from the rows.

        These are Björck's corrected seminormal equations. The step squares the relative error.
        """
        summary, found = lax.stop_gradient(self.summary), self._of_sums.inverse
        coef = self._of_sums.coefficients
        downhill = summary.residual_products(coef)
        if self.penalty is not None:
            downhill -= lax.stop_gradient(self._penalties)[:, None] * coef
        step = dot(found.factor, dot(found.factor.T, downhill))
        coef += step

        # The step is the error of the first solution, which the estimate could have missed.
        moved, size = (
            lax.sqrt(short_sum(ratio(part * found.scale[:, None], summary.y_std) ** 2, 0))
            for part in (step, coef)
        )
        settled = moved <= refinable_error(coef) * jnp.maximum(size, NEGLIGIBLE)
        settled &= in_range(summary.yy) | (summary.y_std == 0)
        for_features = self._needs_rows(found.error <= refinable_error(coef))
        for_targets = for_features | (~jnp.all(settled) & summary.valid)
        residual = safe_sqrt(summary.yy - short_sum(coef * summary.xy, 0))
        error = solution_error(coef, summary, found, qr_roundings(found, residual, summary))
        quick = found, (coef, error)

        def by_qr() -> tuple[Inverse, tuple[Array, Array]]:
            """The inverse is chosen by X alone, so that a `vmap` over y does not copy it."""
            factor = self._of_rows()
            return (
                tree_where(for_features, factor.inverse, found),
                tree_where(for_targets, factor.solve()[:2], quick[1]),
            )

        inverse, (coef, error) = fallback_if(any_member(for_targets), quick, by_qr)
        coef = with_solution(self.matrix, self.summary.xy, self._differentiable(inverse), coef)
        return Solution(coef, error, inverse.rank, inverse.condition)

    def whitening(self, points: Array) -> Whitener:
        return super().whitening(points)._replace(scale=self._column_sizes)

    def spectrum(self, k: int, key: Array | None = None) -> Spectrum:
        def by_svd(summary: DeferredSummary) -> Spectrum:
            return of_rows(summary.with_triangle().triangle.r, summary, k)

        summary = lax.stop_gradient(self.summary)
        found, error = spectrum_of_sums(summary, k)
        kept = (error <= kept_error(error)) & (found.status == 0)
        return fallback_if(~kept & (summary.total > 0), found, by_svd, summary)
