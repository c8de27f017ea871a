"""Ridge for many penalties from one decomposition. None of it has a derivative."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._backend import fallback_if
from .._linalg.elimination import MOST_IN_PLACE
from .._linalg.spectral import eigh
from .._math.arithmetic import epsilon, in_range, norm, reciprocal, safe_sqrt, zero_unless
from .._stats.summary import Summary
from .._stats.triangular import TriangularSummary
from .choice import square_factor
from .refined import RefinedFactor
from .spectrum import graded_svd
from .tolerances import SUM_ROUNDINGS, data_error, is_negligible, resolution


class RidgePath(NamedTuple):
    """B with Bᵀ(C + least·W)B = I and BᵀWB = diag(costs).

    W holds the features' penalty weights. So (C + pW)⁻¹ = B diag(gains) Bᵀ, also where W has zeros.
    """

    basis: Array
    costs: Array  # (d,), the largest first
    least: Array
    inside: Array  # (d, t): Bᵀ cov(X, y)
    inside_error: Array  # (t,): its entries' likely error; infinite if C + least·W is singular
    error: Array  # likely and relative, of B Bᵀ

    def gains(self, penalty: Array) -> Array:
        """(d, 1) for one penalty, or (d, t) for one for each target."""
        return 1 / (1 + (penalty - self.least) * self.costs[:, None])

    def gain_error(self, penalty: Array) -> Array:
        """The likely relative error of those, from roundings of the largest cost."""
        excess = (penalty - self.least) * self.costs[0]
        return resolution(excess) / 16 * excess * self.gains(penalty)[-1]

    def squared_inside_error(self, penalty: Array) -> Array:
        """`inside_error` with that error in it, (t,)."""
        return self.inside_error**2 + self.gain_error(penalty) ** 2 * jnp.sum(self.inside**2, 0)


def ridge_path(summary: Summary, least: Array, weights: Array | None) -> RidgePath:
    """One decomposition that serves every penalty of at least `least`."""
    few = len(summary.xx) <= MOST_IN_PLACE
    if few or summary.fast or weights is not None or isinstance(summary, TriangularSummary):
        return _whitened(summary, least, weights)
    values, vectors = eigh(summary.xx)
    shifted = jnp.maximum(values, 0) + least
    basis = vectors.T * reciprocal(safe_sqrt(shifted))
    inside = basis.T @ summary.xy
    rounding = epsilon(values) * shifted[0] + SUM_ROUNDINGS * jnp.max(summary.rounding)
    error = rounding * reciprocal(shifted[-1])
    inside_error = error * norm(inside) + epsilon(values) * summary.y_std
    found = RidgePath(
        basis[:, ::-1], reciprocal(shifted)[::-1], least, inside[::-1], inside_error, error
    )
    accurate = is_negligible(error, summary) & (least > 0) & in_range(shifted[-1])
    return fallback_if(~accurate & summary.valid, found, _whitened, summary, least, None)


def _whitened(summary: Summary, least: Array, weights: Array | None) -> RidgePath:
    """The path through a factor of C + least·W, which keeps its digits in any units."""
    weights = jnp.ones_like(summary.rounding) if weights is None else weights
    factor = square_factor(summary, least * weights, reveals_rank=False)
    assert not isinstance(factor, RefinedFactor)
    found, targets = factor.inverse, factor.whitened_targets
    costs, turn = eigh(found.factor.T @ (weights[:, None] * found.factor))
    size = norm(found.factor @ targets * found.scale[:, None])
    inside_error = (
        2 * found.rounding * (found.sigma_max * size + factor.summary.y_std) / found.sigma_min
    )
    if summary.fast:
        # Its `rounding` has been divided by σ_max², and is the norm of a whole row of errors. One
        # entry gets about 1/√d of that, to which a margin of 4 is added.
        inside_error *= found.sigma_max / max(len(targets) ** 0.5 / 4, 1)
    return RidgePath(
        found.factor @ turn.T,
        jnp.maximum(costs, 0),
        least,
        turn @ targets,
        jnp.where(found.deficient, jnp.inf, inside_error),  # new rows may lie far along a null one
        found.error,
    )


class SVDPath(NamedTuple):
    """The SVD of the rows that stand in for the data. It has no derivative."""

    total: Array  # of the weights
    y: Array
    left: Array
    singular: Array  # zero where only rounding
    right: Array
    roundoff: Array
    outside: Array  # the length of the part of y that `left` does not span
    data_error: Array  # with no penalty, a singular value under this is the data's own rounding

    def kept(self, alpha: Array) -> Array:
        return zero_unless((alpha > 0) | (self.singular > self.data_error), self.singular)

    def damping(self, alpha: Array) -> Array:
        return safe_sqrt(alpha * reciprocal(self.total))

    def fit(self, alpha: Array) -> tuple[Array, Array]:
        """The coefficients along `right`, and to first order their likely error."""
        singular, inside = self.kept(alpha), self.left.T @ self.y
        inverse = reciprocal(jnp.hypot(singular, self.damping(alpha)))[:, None]
        share = singular[:, None] * inverse
        coef, moved = share * inverse * inside, self.roundoff[:, None] / 4
        residual = jnp.hypot(self.outside, norm((1 - share**2) * inside))
        return coef, inverse * (moved * inverse * residual + share * norm(moved * coef))


def svd_path(summary: Summary, intercept: bool) -> SVDPath:
    """The `SVDPath` of a summary that holds a triangle or its rows."""
    X, y, rest = summary.unsquared()
    left, singular, right, roundoff, _ = graded_svd(X)
    possible = jnp.arange(len(singular)) < summary.count - intercept
    real = possible & (singular > roundoff)
    left = zero_unless(real, left)
    return SVDPath(
        summary.total,
        y,
        left,
        zero_unless(real, singular),
        right,
        zero_unless(possible, roundoff),
        jnp.hypot(norm(y - left @ (left.T @ y)), rest),
        norm(right * data_error(summary), 1),
    )
