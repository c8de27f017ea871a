"""C + pW for many penalties p from one decomposition, where W holds the features' weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .. import _backend
from .._math.arithmetic import epsilon, length
from .._math.implicit import with_derivative
from .._stats.summary import Summary
from .factor import Route, Solution
from .qr import square_factor
from .square import SquareFactor
from .tolerances import resolution


class Pencil(NamedTuple):
    """B with Bᵀ(C + least·W)B = I and BᵀWB = diag(costs). It has no derivative.

    So (C + pW)⁻¹ = B diag(gains) Bᵀ, also where W has zeros, and in any units.
    """

    basis: Array
    costs: Array  # (d,), the largest first
    least: Array
    inside: Array  # (d, t): Bᵀ cov(X, y)
    slip: Array  # (t,): the likely error of its entries; 1 if C + least·W is singular
    error: Array  # likely and relative, of B Bᵀ

    def gains(self, penalty: Array) -> Array:
        """(d, 1) for one penalty, or (d, t) for one for each target."""
        return 1 / (1 + (penalty - self.least) * self.costs[:, None])

    def drift(self, penalty: Array) -> Array:
        """The likely relative error of those, from roundings of the largest cost."""
        excess = (penalty - self.least) * self.costs[0]
        return resolution(excess) / 16 * excess * self.gains(penalty)[-1]

    def squared_slip(self, penalty: Array) -> Array:
        """`slip` with that error in it, (t,)."""
        return self.slip**2 + self.drift(penalty) ** 2 * jnp.sum(self.inside**2, 0)


def pencil_of(factor: SquareFactor, least: Array, weights: Array) -> Pencil:
    """`factor` is of C + least·W."""
    found, targets = factor.inverse, factor.whitened_targets
    costs, turn = _backend.eigh(found.root.T @ (weights[:, None] * found.root))
    size = length(found.root @ targets * found.scale[:, None])
    slip = 2 * found.rounding * (found.strongest * size + factor.summary.y_spread) / found.weakest
    return Pencil(
        found.root @ turn.T,
        jnp.maximum(costs, 0),
        least,
        turn @ targets,
        jnp.where(found.deficient, 1, slip),
        found.error,
    )


def solve_by_target(summary: Summary, penalties: Array, weights: Array, route: Route) -> Solution:
    """With a penalty for each target. The rank, the condition and the error are the worst."""
    frozen, fixed, costs = lax.stop_gradient((summary, penalties, weights))
    factor = square_factor(frozen, jnp.min(fixed) * costs, route)
    pencil = pencil_of(factor, jnp.min(fixed), costs)
    gains, drift = pencil.gains(fixed), jnp.max(pencil.drift(fixed))
    coef = pencil.basis @ (gains * pencil.inside)

    def times(coef: Array, xx: Array, weights: Array, penalties: Array) -> Array:
        return xx @ coef + weights[:, None] * coef * penalties

    # A β = b gives dβ = A⁻¹ (db − dA β), for each target's own A.
    def correction(coef: Array, inputs: tuple[Array, ...], moved: tuple[Array, ...]) -> Array:
        basis, gains = lax.stop_gradient(inputs[4:])
        return lax.custom_linear_solve(
            lambda step: times(step, *inputs[1:4]),
            moved[0] - times(coef, *moved[1:4]),
            lambda _, b: basis @ (gains * (basis.T @ b)),
            symmetric=True,
        )

    inputs = summary.xy, summary.xx, weights, penalties, pencil.basis, gains
    quick = factor.solve()._replace(coef=with_derivative(correction, coef, inputs))

    def one_at_a_time() -> Solution:
        def of_target(index: Array) -> Solution:
            return square_factor(
                summary.of_target(index), penalties[index] * weights, route
            ).solve()

        coef, error, rank, condition = lax.map(jax.checkpoint(of_target), jnp.arange(len(fixed)))
        return Solution(coef[:, :, 0].T, jnp.max(error), jnp.min(rank), jnp.max(condition))

    accurate = ~factor.inverse.deficient & (drift <= epsilon(drift) ** 0.5)
    return _backend.fall_back(~accurate & summary.valid, quick, one_at_a_time)
