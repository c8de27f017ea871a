"""The factor of `method="fast"`: no fallback, and an error estimate sharp enough to do without."""

import dataclasses
from functools import cached_property

import jax.numpy as jnp
from jax import Array, lax

from .._linalg.small import computed_once, matvec, short_max, short_sum
from .._math.arithmetic import diagonal, ratio, reciprocal, safe_sqrt, zero_unless
from .._stats.summary import Summary
from .cholesky import Cholesky, spectrum_of_sums
from .factor import Solution
from .inverse import Inverse, solve_sums
from .spectrum import Spectrum
from .tolerances import NEGLIGIBLE


def row_rounding(matrix: Array, rounding: Array, shift: Array | float = 0.0) -> Array:
    """The norm of each row of the matrix's error, in the units of that row's diagonal entry.

    `rounding` is the error of the diagonal. Entry (i, j) is taken to be as far off, relative to its
    own size, and with a random sign. The units are those after adding `shift` to the diagonal.
    """
    matrix, rounding, shift = lax.stop_gradient((matrix, rounding, shift))
    variances = diagonal(matrix)
    inverse_scale = reciprocal(safe_sqrt(variances))
    correlations = matrix * inverse_scale * inverse_scale[:, None]
    relative = rounding * inverse_scale * inverse_scale
    shares = ratio(variances, variances + shift)
    norms = lax.sqrt(shares * matvec(correlations**2, shares * relative**2, 1))
    # Once, or the whole matrix would be kept for its diagonal.
    return computed_once(jnp.maximum(rounding, norms * (variances + shift)))


def coefficient_error(
    summary: Summary, coef: Array, scale: Array, sigma_max: Array, of_inverse: Array
) -> Array:
    """The likely relative error of the worst target's coefficients, from that of C⁺.

    The rounding of cov(X, y) counts too. With correlated columns it outweighs that of C.
    """
    size, of_targets = (
        lax.sqrt(short_sum(ratio(part, summary.y_std) ** 2, 0))
        for part in (coef * scale[:, None], summary.xy * reciprocal(scale)[:, None])
    )
    growth = jnp.hypot(size, jnp.maximum(of_targets, 1) / sigma_max)
    errors = of_inverse * growth / jnp.maximum(size, NEGLIGIBLE)
    errors = jnp.where(summary.cross_products_in_range, errors, jnp.inf)
    return short_max(zero_unless(summary.y_std != 0, errors))


def solve_roughly(
    matrix: Array,
    rounding: Array,
    targets: Array,
    eps: Array | float = 0.0,
    mean_error: Array | float = 0.0,
) -> tuple[Inverse, Array]:
    """`solve_sums`, with an error of 2r/λ in place of the bound 2rκ².

    r is the largest `row_rounding`, and λ the least eigenvalue, both for a unit diagonal.
    """
    rounding = row_rounding(matrix, rounding)
    found, solved = solve_sums(matrix, rounding, targets, eps, mean_error, reveals_rank=False)
    return found._replace(rounding=found.rounding / found.sigma_max**2), solved


@dataclasses.dataclass(frozen=True)
class FastCholesky(Cholesky):
    @cached_property
    def _solved(self) -> tuple[Inverse, Array]:
        summary = self.summary
        return solve_roughly(self.matrix, summary.rounding, summary.xy, *self._data_errors)

    def solve(self) -> Solution:
        summary, found = lax.stop_gradient(self.summary), self.inverse
        error = coefficient_error(
            summary, self.coefficients, found.scale, found.sigma_max, found.error
        )
        return super().solve()._replace(error=error)

    def spectrum(self, k: int, key: Array | None = None) -> Spectrum:
        summary = lax.stop_gradient(self.summary)
        rounding = row_rounding(summary.xx, summary.rounding)
        return spectrum_of_sums(summary.replace(rounding=rounding), k)[0]
