"""A root of the inverse of a covariance, and the derivatives that every factor shares."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import fallback_if
from .._linalg.elimination import Directions, of_covariance, of_triangle
from .._linalg.qr import QR
from .._linalg.small import short_max
from .._math.arithmetic import (
    diagonal,
    epsilon,
    finite_or_zero,
    in_range,
    norm,
    reciprocal,
    safe_sqrt,
    zero_unless,
)
from .._math.implicit import with_derivative
from .tolerances import DATA_ROUNDINGS, QUICK_CONDITION, SUM_ROUNDINGS, resolution


class Inverse(NamedTuple):
    """A factored pseudo-inverse of a covariance C. Only `factor` and `null` have derivatives."""

    factor: Array  # (d, r): F with F Fᵀ = C⁺; a column is zero for each null direction
    null: Array  # (d, r): N, with those directions as orthonormal columns, and zeros elsewhere
    independent: Array  # (r,): which columns of F are in use
    scale: Array  # (d,): √ of C's diagonal; 0 for a constant column
    roundoff: Array  # (d,): the size of each column's rounding
    sigma_max: Array  # the extreme independent singular values of the unit-length columns
    sigma_min: Array
    rounding: Array  # relative, of the entries that were factored
    squared: Array  # whether those were sums of squares, which lose the condition number twice

    @property
    def rank(self) -> Array:
        return jnp.sum(self.independent, dtype=jnp.int32)

    @property
    def deficient(self) -> Array:
        return self.rank < len(self.factor)

    @property
    def condition(self) -> Array:
        """The condition number of the independent columns, scaled to unit length."""
        return jnp.maximum(self.sigma_max / self.sigma_min, 1)

    @property
    def error(self) -> Array:
        """The likely relative error of C⁺."""
        return 2 * self.rounding * self.condition * jnp.where(self.squared, self.condition, 4)

    @property
    def residual_error(self) -> Array:
        """The likely error of a fit's residuals, relative to the size of the terms of Xβ."""
        most = jnp.where(self.squared, jnp.inf, QUICK_CONDITION)
        return 8 * self.rounding * jnp.minimum(self.condition, most)


class _Columns(NamedTuple):
    scale: Array
    roundoff: Array  # as a variance of the unit-length column; 1 for a constant one
    inverse_scale: Array  # what makes it so; 0 for a constant column
    constant_roundoff: Array

    @property
    def varies(self) -> Array:
        return self.roundoff < 1

    @property
    def own_inverse_scale(self) -> Array:
        return jnp.where(self.varies, self.inverse_scale, 1)

    def inverse(
        self, matrix: Array, found: Directions, rounding: Array, squared: bool, turns: bool = True
    ) -> Inverse:
        rows, independent, sizes = found
        bases = zero_unless(independent, rows.T), zero_unless(~independent, rows.T)
        return Inverse(
            *with_bases(matrix, *bases, turns),
            independent,
            zero_unless(self.varies, self.scale),
            jnp.where(self.varies, lax.sqrt(self.roundoff) * self.scale, self.constant_roundoff),
            sizes[0],
            sizes[1],
            rounding,
            jnp.array(squared),
        )


def _columns(
    scale: Array, roundoff: Array | float, eps: Array | float, mean_error: Array | float
) -> _Columns:
    """The scale and the total rounding of each column.

    `roundoff` is that of the arithmetic. The data itself is off by `eps` of its spread, and by
    `mean_error`.
    """
    inverse_scale = reciprocal(scale)
    roundoff += (mean_error * inverse_scale) ** 2 + (eps * DATA_ROUNDINGS) ** 2
    varies = (scale > 0) & (roundoff < 1)
    return _Columns(
        scale,
        jnp.where(varies, roundoff, 1),
        zero_unless(varies, inverse_scale),
        mean_error + scale,
    )


def invert_sums(matrix: Array, rounding: Array) -> Inverse:
    """Factor the pseudo-inverse of a positive semi-definite matrix.

    `rounding` is the error of its diagonal.
    """
    return solve_sums(matrix, rounding, matrix[:, :0])[0]


def solve_sums(
    matrix: Array,
    rounding: Array,
    targets: Array,
    eps: Array | float = 0.0,
    mean_error: Array | float = 0.0,
    reveals_rank: bool = True,
) -> tuple[Inverse, Array]:
    """`invert_sums`, and C⁺ `targets` with no derivative."""
    frozen, rounding = lax.stop_gradient((matrix, rounding))
    variances = diagonal(frozen)
    scale = safe_sqrt(variances)
    relative = rounding * reciprocal(scale) * reciprocal(scale) + epsilon(scale) / 4
    columns = _columns(scale, SUM_ROUNDINGS * relative, eps, mean_error)
    correlations = finite_or_zero(frozen * jnp.outer(columns.inverse_scale, columns.inverse_scale))
    given = correlations, columns.roundoff, columns.own_inverse_scale, targets
    found, solved = of_covariance(*lax.stop_gradient(given), reveals_rank)
    lost = (scale != 0) & ~in_range(variances)
    rounding = short_max(jnp.where(lost, jnp.inf, zero_unless(columns.varies, relative)))
    return columns.inverse(matrix, found, rounding, squared=True, turns=reveals_rank), solved


def invert_triangle(
    matrix: Array, triangle: QR, eps: Array, mean_error: Array
) -> tuple[Inverse, QR]:
    """Factor the pseudo-inverse of `matrix` = RᵀR, from R.

    It also returns the triangle, rotated so that its `qty` is Fᵀ cov(X, y).
    """
    columns = _columns(norm(triangle.r), resolution(matrix) ** 2, eps, mean_error)
    r = triangle.r * columns.inverse_scale
    found, basis = of_triangle(*lax.stop_gradient((r, columns.roundoff, columns.own_inverse_scale)))
    inverse = columns.inverse(matrix, found, jnp.asarray(epsilon(matrix), float), squared=False)
    return inverse, QR(basis @ triangle.r, basis @ triangle.qty, triangle.residual_norm)


def with_bases(
    matrix: Array, factor: Array, null: Array, turns: bool = True
) -> tuple[Array, Array]:
    """Give the bases F and N of `matrix` their derivatives.

    Unless it `turns`, N is held constant.
    """
    return with_derivative(partial(_factor_correction, turns), (factor, null), matrix)


def with_solution(
    matrix: Array, xy: Array, inverse: Inverse, coef: Array, turns: bool = True
) -> Array:
    """`coef` = C⁺ xy, with its derivative."""
    inputs = matrix, xy, inverse.factor, inverse.null
    return with_derivative(partial(_solution_correction, turns), coef, inputs)


# Fᵀ C F = I gives dF = −F (Fᵀ dC F) / 2, up to a rotation that no result depends on. If the rank
# is deficient and stays so, C N = 0 gives dN = −C⁺ dC N, and the span of F turns the other way:
# each vector v in it gains N Nᵀ dC C⁺ v.
def _factor_correction(
    turns: bool, bases: tuple[Array, Array], _: Array, matrix: Array
) -> tuple[Array, Array]:
    factor, null = bases

    def turned() -> tuple[Array, Array]:
        return _turned(factor, factor, null, matrix), -factor @ (factor.T @ (matrix @ null))

    still = jax.tree.map(jnp.zeros_like, bases)
    of_factor, of_null = fallback_if(jnp.any(null != 0), still, turned) if turns else still
    return of_factor - factor @ (factor.T @ (matrix @ factor)) / 2, of_null


# C β = b gives dβ = C⁺ (db − dC β).
def _solution_correction(
    turns: bool, coef: Array, inputs: tuple[Array, ...], moved: tuple[Array, ...]
) -> Array:
    (_, _, factor, null), (matrix, xy, _, _), turn = inputs, moved, jnp.zeros_like(coef)
    if turns:
        turn = fallback_if(jnp.any(null != 0), turn, _turned, coef, factor, null, matrix)
    return factor @ (factor.T @ (xy - matrix @ coef)) + turn


def _turned(vectors: Array, factor: Array, null: Array, matrix: Array) -> Array:
    # C⁺ v alone can overflow in tiny units, so half of its scale is applied afterwards.
    size = jnp.max(jnp.abs(lax.stop_gradient(factor)))
    return null @ (null.T @ (matrix @ ((factor * reciprocal(size)) @ (factor.T @ vectors)))) * size
