"""A covariance C, factored: what every model gets, whether from sums or from QR."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._kernels import device, qr
from .._kernels.arithmetic import (
    as_diagonal,
    diagonal,
    dot,
    epsilon,
    finite_or_zero,
    flip,
    held,
    length,
    ratio,
    reciprocal,
    root,
    short_max,
    short_sum,
    where,
)
from .._kernels.batching import any_member, batched_by, lanewise, one_at_a_time
from .._kernels.elimination import LIBRARY_SIZE, invert
from .._kernels.implicit import with_derivative
from .._stats.summary import Summary, in_range
from .tolerances import DATA_ROUNDINGS, NEGLIGIBLE, SUM_ROUNDINGS, resolution

T = TypeVar("T")


class Factor(NamedTuple):
    """Only `matrix`, `root` and `null` have derivatives."""

    matrix: Array  # C, with any penalty
    root: Array  # (d, d): F with F Fᵀ = C⁺; a column is zero for each direction that is noise
    null: Array  # (d, d): N, with those directions as orthonormal columns, and zeros elsewhere
    live: Array  # (d,): which columns of F are in use
    scale: Array  # (d,): √ of C's diagonal; 0 for a constant column
    noise: Array  # (d,): the size of each column's rounding
    strongest: Array  # the extreme live singular values of the unit-length columns
    weakest: Array
    rounding: Array  # relative, of the entries that were factored
    triangle: qr.Triangle | None  # if it came from one: turned so that `top` is Fᵀ xy

    @property
    def rank(self) -> Array:
        return short_sum(self.live.astype(jnp.int32))

    @property
    def deficient(self) -> Array:
        return self.rank < len(self.live)

    @property
    def condition(self) -> Array:
        """Of the unit-length columns; infinite if the rank is deficient."""
        return where(
            self.deficient, jnp.inf, lax.max(self.strongest / self.weakest, 1 + 0 * self.weakest)
        )

    @property
    def error(self) -> Array:
        """The likely relative error of C⁺."""
        spread = self.strongest / self.weakest
        return 2 * self.rounding * spread * (spread if self.triangle is None else 4)

    def solve(self, xy: Array) -> Array:
        """C⁺ xy, for the cross covariance of the summary that was factored."""
        root, frozen = lax.stop_gradient((self.root, xy))
        scores = dot(flip(root), frozen) if self.triangle is None else self.triangle.top
        inputs = self.matrix, xy, self.root, self.null
        return with_derivative(_solution_correction, dot(root, scores), inputs)

    def solution_error(self, coef: Array, summary: Summary) -> Array:
        """The likely relative error of each target's coefficients, on unit-length columns.

        It is the first-order perturbation bound, except that roundings in different rows are taken
        to average out against the residual. The constant is set by the sweep in the tests.
        """
        target = lax.stop_gradient(summary.target_spread)
        relative = ratio(lax.stop_gradient(coef) * self.scale[:, None], target)
        size = lax.sqrt(short_sum(relative * relative))
        roundings = (self.strongest * size + 1) / self.weakest
        if self.triangle is None:
            roundings *= self.strongest / self.weakest
        else:
            residual = self.triangle.rest * reciprocal(target)
            roundings += 2 * residual * reciprocal(self.weakest**2 * root(summary.count))
        return where(target == 0, 0, 2 * self.rounding * roundings / jnp.maximum(size, NEGLIGIBLE))


def factor(summary: Summary, penalty: Array | None = None) -> Factor:
    """Of the summary's covariance, with `penalty`, a number or (d,), added to its diagonal.

    A direction is noise if rounding could explain it: that of the arithmetic or, where there is
    no penalty to settle it, that of the data. So the rank does not depend on units.
    """
    own = summary if summary.triangle is not None else summary._replace(targets=None)
    if summary.triangle is None and len(summary.xx) > LIBRARY_SIZE:  # each stays in the cache
        return batched_by(one_at_a_time, _factor, own, penalty)
    return lanewise(_factor, summary.lane_size, own, penalty)


def _factor(summary: Summary, penalty: Array | None) -> Factor:
    matrix, frozen = summary.xx, lax.stop_gradient(summary)
    blur, triangle = frozen.data_epsilon, frozen.triangle
    if penalty is not None:
        penalty = jnp.broadcast_to(penalty, summary.rounding.shape)
        matrix = matrix + as_diagonal(penalty)
        blur = where(penalty > 0, 0, blur)
        if triangle is not None:
            damping = as_diagonal(lax.sqrt(lax.stop_gradient(penalty)))
            triangle = qr.with_rows(triangle, damping, jnp.zeros_like(triangle.top))
    return factor_matrix(matrix, frozen.rounding, blur, frozen.level, triangle)


def factor_matrix(
    matrix: Array,
    rounding: Array,
    blur: Array | float = 0.0,
    level: Array | float = 0.0,
    triangle: qr.Triangle | None = None,
) -> Factor:
    """Of any positive semi-definite matrix, whose diagonal is known to `rounding`.

    The columns behind it have values as large as `level`, which were rounded by `blur` of that.
    """
    frozen, rounding = lax.stop_gradient((matrix, rounding))
    scale = root(diagonal(frozen)) if triangle is None else length(triangle.upper)
    unit = ratio(jnp.ones_like(scale), scale)
    noise = blur**2 * ((level * unit) ** 2 + DATA_ROUNDINGS**2)
    if triangle is None:
        relative = rounding * unit * unit + epsilon(unit) / 4
        noise += SUM_ROUNDINGS * relative
    else:
        noise += resolution(unit) ** 2
    varies = (scale > 0) & (noise < 1)
    noise = held(where(varies, noise, 1))
    varies = noise < 1
    unit = where(varies, unit, 0)
    own = where(varies, unit, 1)

    if triangle is None:
        found = invert(finite_or_zero(frozen * unit * unit[:, None]), noise, own)
        lost = (scale != 0) & ~in_range(scale * scale)
        rounding = short_max(where(lost, jnp.inf, where(varies, relative, 0)))
    else:
        found = invert(triangle.upper * unit, noise, own, is_triangle=True)
        assert found.basis is not None
        rounding = jnp.asarray(epsilon(unit), unit.dtype)
        triangle = qr.Triangle(
            found.basis @ triangle.upper, found.basis @ triangle.top, triangle.rest
        )
    columns = flip(found.rows)
    bases = with_bases(matrix, where(found.live, columns, 0), where(found.live, 0, columns))
    return Factor(
        matrix,
        *bases,
        found.live,
        where(varies, scale, 0),
        where(varies, lax.sqrt(noise) * scale, blur * level + scale),
        found.extremes[0],
        found.extremes[1],
        rounding,
        triangle,
    )


def with_bases(matrix: Array, root: Array, null: Array) -> tuple[Array, Array]:
    """F and N of `matrix`, with their derivatives."""
    return with_derivative(_root_correction, (root, null), matrix)


# Fᵀ C F = I gives dF = −F (Fᵀ dC F) / 2, up to a rotation that no result depends on. If the rank
# is deficient and stays so, C N = 0 gives dN = −C⁺ dC N, and the span of F turns the other way:
# each vector v in it gains N Nᵀ dC C⁺ v.
def _root_correction(bases: tuple[Array, Array], _: Array, matrix: Array) -> tuple[Array, Array]:
    root, null = bases
    shrunk = -dot(root, dot(root.T, dot(matrix, root))) / 2
    turned = _if_deficient(
        null, lambda: (_turned(root, root, null, matrix), -root @ (root.T @ (matrix @ null))), bases
    )
    return shrunk + turned[0], turned[1]


# C β = b gives dβ = C⁺ (db − dC β).
def _solution_correction(coef: Array, inputs: tuple[Array, ...], moved: tuple[Array, ...]) -> Array:
    (_, _, root, null), (matrix, xy, _, _) = inputs, moved
    step = dot(root, dot(root.T, xy - dot(matrix, coef)))
    return step + _if_deficient(null, lambda: _turned(coef, root, null, matrix), coef)


def _turned(vectors: Array, root: Array, null: Array, matrix: Array) -> Array:
    # C⁺ v alone can overflow in tiny units, so half of its scale is applied afterwards.
    size = lax.stop_gradient(jnp.max(jnp.abs(root)))
    return null @ (null.T @ (matrix @ ((root * reciprocal(size)) @ (root.T @ vectors)))) * size


def _if_deficient(null: Array, term: Callable[[], T], like: T) -> T:
    needed = any_member(jnp.any(lax.stop_gradient(null) != 0))
    if not device.current().is_cpu:  # a branch would cost more than the products
        return term()
    return lax.cond(needed, term, lambda: jax.tree.map(jnp.zeros_like, like))
