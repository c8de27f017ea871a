"""A root of the inverse of a covariance, and the derivatives that every factor shares."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import fallback_if
from .._linalg.elimination import Directions, of_covariance, of_triangle
from .._linalg.qr import Triangle
from .._linalg.small import short_max
from .._math.arithmetic import (
    cleared,
    diagonal,
    epsilon,
    finite_or_zero,
    in_range,
    length,
    reciprocal,
    root,
)
from .._math.implicit import with_derivative
from .tolerances import DATA_ROUNDINGS, QUICK_CONDITION, SUM_ROUNDINGS, resolution


class Inverse(NamedTuple):
    """Only `root` and `null` have derivatives."""

    root: Array  # (d, r): F with F Fᵀ = C⁺; a column is zero for each direction that is noise
    null: Array  # (d, r): N, with those directions as orthonormal columns, and zeros elsewhere
    live: Array  # (r,): which columns of F are in use
    scale: Array  # (d,): √ of C's diagonal; 0 for a constant column
    noise: Array  # (d,): the size of each column's rounding
    strongest: Array  # the extreme live singular values of the unit-length columns
    weakest: Array
    rounding: Array  # relative, of the entries that were factored
    squared: Array  # whether those were sums of squares, which lose the condition number twice

    @property
    def rank(self) -> Array:
        return jnp.sum(self.live, dtype=jnp.int32)

    @property
    def deficient(self) -> Array:
        return self.rank < len(self.root)

    @property
    def condition(self) -> Array:
        """Of the unit-length columns that are live."""
        return jnp.maximum(self.strongest / self.weakest, 1)

    @property
    def error(self) -> Array:
        """The likely relative error of C⁺."""
        return 2 * self.rounding * self.condition * jnp.where(self.squared, self.condition, 4)

    @property
    def residual_error(self) -> Array:
        """That of a fit's residuals, relative to its terms."""
        most = jnp.where(self.squared, jnp.inf, QUICK_CONDITION)
        return 8 * self.rounding * jnp.minimum(self.condition, most)


class _Columns(NamedTuple):
    scale: Array
    noise: Array  # as a variance of the unit-length column; 1 for a constant one
    unit: Array  # what makes it so; 0 for a constant column
    constant_noise: Array

    @property
    def varies(self) -> Array:
        return self.noise < 1

    @property
    def own_unit(self) -> Array:
        return jnp.where(self.varies, self.unit, 1)

    def inverse(self, matrix: Array, found: Directions, rounding: Array, squared: bool) -> Inverse:
        columns = found.rows.T
        return Inverse(
            *with_bases(matrix, cleared(found.live, columns), cleared(~found.live, columns)),
            found.live,
            cleared(self.varies, self.scale),
            jnp.where(self.varies, lax.sqrt(self.noise) * self.scale, self.constant_noise),
            found.extremes[0],
            found.extremes[1],
            rounding,
            jnp.array(squared),
        )


def _columns(
    scale: Array, noise: Array | float, eps: Array | float, mean_error: Array | float
) -> _Columns:
    """`noise` is the arithmetic's. The data is off by `eps` of its spread, and `mean_error`."""
    unit = reciprocal(scale)
    noise += (mean_error * unit) ** 2 + (eps * DATA_ROUNDINGS) ** 2
    varies = (scale > 0) & (noise < 1)
    return _Columns(scale, jnp.where(varies, noise, 1), cleared(varies, unit), mean_error + scale)


def invert_sums(
    matrix: Array, rounding: Array, eps: Array | float = 0.0, mean_error: Array | float = 0.0
) -> Inverse:
    """Of any positive semi-definite matrix, whose diagonal is known to `rounding`."""
    frozen, rounding = lax.stop_gradient((matrix, rounding))
    variances = diagonal(frozen)
    scale = root(variances)
    relative = rounding * reciprocal(scale) * reciprocal(scale) + epsilon(scale) / 4
    columns = _columns(scale, SUM_ROUNDINGS * relative, eps, mean_error)
    correlations = finite_or_zero(frozen * jnp.outer(columns.unit, columns.unit))
    found = of_covariance(*lax.stop_gradient((correlations, columns.noise, columns.own_unit)))
    lost = (scale != 0) & ~in_range(variances)
    rounding = short_max(jnp.where(lost, jnp.inf, cleared(columns.varies, relative)))
    return columns.inverse(matrix, found, rounding, squared=True)


def invert_triangle(
    matrix: Array, triangle: Triangle, eps: Array, mean_error: Array
) -> tuple[Inverse, Triangle]:
    """Of `matrix` = RᵀR. The triangle comes back turned, so that its `top` is Fᵀ cov(X, y)."""
    columns = _columns(length(triangle.upper), resolution(matrix) ** 2, eps, mean_error)
    upper = triangle.upper * columns.unit
    found, basis = of_triangle(*lax.stop_gradient((upper, columns.noise, columns.own_unit)))
    inverse = columns.inverse(matrix, found, jnp.asarray(epsilon(matrix), float), squared=False)
    return inverse, Triangle(basis @ triangle.upper, basis @ triangle.top, triangle.rest)


def with_bases(matrix: Array, root: Array, null: Array) -> tuple[Array, Array]:
    """F and N of `matrix`, with their derivatives."""
    return with_derivative(_root_correction, (root, null), matrix)


def with_solution(matrix: Array, xy: Array, inverse: Inverse, coef: Array) -> Array:
    """`coef` = C⁺ xy, with its derivative."""
    return with_derivative(_solution_correction, coef, (matrix, xy, inverse.root, inverse.null))


# Fᵀ C F = I gives dF = −F (Fᵀ dC F) / 2, up to a rotation that no result depends on. If the rank
# is deficient and stays so, C N = 0 gives dN = −C⁺ dC N, and the span of F turns the other way:
# each vector v in it gains N Nᵀ dC C⁺ v.
def _root_correction(bases: tuple[Array, Array], _: Array, matrix: Array) -> tuple[Array, Array]:
    root, null = bases

    def turns() -> tuple[Array, Array]:
        return _turned(root, root, null, matrix), -root @ (root.T @ (matrix @ null))

    of_root, of_null = fallback_if(jnp.any(null != 0), jax.tree.map(jnp.zeros_like, bases), turns)
    return of_root - root @ (root.T @ (matrix @ root)) / 2, of_null


# C β = b gives dβ = C⁺ (db − dC β).
def _solution_correction(coef: Array, inputs: tuple[Array, ...], moved: tuple[Array, ...]) -> Array:
    (_, _, root, null), (matrix, xy, _, _) = inputs, moved
    turn = fallback_if(jnp.any(null != 0), jnp.zeros_like(coef), _turned, coef, root, null, matrix)
    return root @ (root.T @ (xy - matrix @ coef)) + turn


def _turned(vectors: Array, root: Array, null: Array, matrix: Array) -> Array:
    # C⁺ v alone can overflow in tiny units, so half of its scale is applied afterwards.
    size = jnp.max(jnp.abs(lax.stop_gradient(root)))
    return null @ (null.T @ (matrix @ ((root * reciprocal(size)) @ (root.T @ vectors)))) * size
