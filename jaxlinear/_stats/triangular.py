"""A summary that also holds its covariances unsquared, as QR's triangle."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import over_shards, stack_rows
from .._linalg.qr import Triangle, add_rows, compress_tall, merge_stack, merge_triangles
from .._math.arithmetic import cleared, in_range, length, root
from .._math.implicit import with_derivative_of
from .._math.rows import Rows
from .summary import Summary

ROWS_PER_FEATURE = 16  # a slab must be this tall to pay for its triangle


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TriangularSummary(Summary):
    triangle: Triangle  # it has no derivative: the sums carry that

    @property
    def spread(self) -> Array:
        """The triangle has them also where their squares are no floats."""
        usable = in_range(self.variances)
        return jnp.where(usable, root(cleared(usable, self.variances)), length(self.triangle.upper))

    @property
    def y_spread(self) -> Array:
        return jnp.hypot(length(self.triangle.top), self.triangle.rest)

    @property
    def out_of_range(self) -> Array:
        return jnp.array(False)

    def unsquared(self) -> tuple[Array, Array, Array]:
        return self.triangle

    def variances_along(self, vectors: Array) -> Array:
        unsquared = jnp.sum((self.triangle.upper @ vectors) ** 2, 0)
        return with_derivative_of(super().variances_along(vectors), unsquared)

    def mean_squared_error(self, coef: Array, unit: Array) -> tuple[Array, Array]:
        upper, top, rest = self.triangle
        found = jnp.sum(((top - upper @ coef) / unit) ** 2, 0) + (rest / unit) ** 2
        return with_derivative_of(super().mean_squared_error(coef, unit)[0], found), 0 * rest

    def of_target(self, index: Array) -> Self:
        upper, top, rest = self.triangle
        triangle = Triangle(upper, top[:, index[None]], rest[index[None]])
        return super().of_target(index).replace(triangle=triangle)

    def with_rows(self, X: Array, y: Array) -> Self:
        triangle = add_rows(self.triangle, *lax.stop_gradient((X, y)))
        return super().with_rows(X, y).replace(triangle=triangle)

    def plus_identity(self, amount: Array) -> Self:
        rows = lax.sqrt(lax.stop_gradient(amount)) * jnp.eye(len(self.xx))
        triangle = add_rows(self.triangle, rows, jnp.zeros_like(self.triangle.top))
        return super().plus_identity(amount).replace(triangle=triangle)

    def scaled(self, unit: Array) -> Self:
        return super().scaled(unit)._with_upper_times(unit)

    def times(self, share: Array) -> Self:
        return super().times(share)._with_upper_times(lax.sqrt(lax.stop_gradient(share)))

    def _with_upper_times(self, factor: Array) -> Self:
        upper = self.triangle.upper * lax.stop_gradient(factor)
        return self.replace(triangle=self.triangle._replace(upper=upper))

    def blended(self, other: Self, share: Array, other_share: Array) -> Self:
        """The two triangles lie stacked until `with_rows` makes one of them."""
        own, others = (
            Triangle(*(lax.sqrt(lax.stop_gradient(s)) * part for part in side.triangle))
            for side, s in [(self, share), (other, other_share)]
        )
        stacked = (jnp.vstack(pair) for pair in zip(others[:2], own[:2], strict=True))
        triangle = Triangle(*stacked, jnp.hypot(own.rest, others.rest))  # type: ignore[call-arg]
        return super().blended(other, share, other_share).replace(triangle=triangle)


def triangle_of(rows: Rows, summary: Summary) -> Triangle:
    """By QR of the rows that `summary` is of."""

    def of_slab(slab: Rows, summary: Summary) -> Triangle:
        weights = None if slab.weights is None else cleared(summary.finite, slab.weights)
        return compress_tall(*summary.standing_in(slab._replace(weights=weights)))

    def local(rows: Rows, summary: Summary) -> Triangle:
        least = ROWS_PER_FEATURE * rows.X.shape[1]
        return merge_stack(stack_rows(of_slab, rows, summary, least=least))

    return over_shards(local, merge_triangles, rows, summary)
