"""A summary that also holds its covariances unsquared, as QR's triangle."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import over_shards, stack_rows
from .._linalg.qr import QR, add_rows, merge_stack, merge_triangles, tall_qr
from .._math.arithmetic import in_range, norm, safe_sqrt, zero_unless
from .._math.implicit import with_derivative_of
from .._math.rows import Rows
from .summary import Summary

ROWS_PER_FEATURE = 16  # a block must be this tall to pay for its triangle


class UnsquaredSummary(Summary, ABC):
    """A summary that keeps an unsquared form of its covariances in step with the sums.

    That form has no derivative: the sums carry that.
    """

    @abstractmethod
    def _lengths(self) -> Array:
        """The standard deviations, from the unsquared form."""

    @abstractmethod
    def _adding(self, X: Array, y: Array) -> Self:
        """Add these rows to the unsquared form."""

    @abstractmethod
    def _with_columns_times(self, factor: Array) -> Self:
        """Multiply the features of the unsquared form."""

    @property
    def std(self) -> Array:
        """The standard deviations, also where a variance has left the range of floats."""
        usable = in_range(self.variances)
        return jnp.where(usable, safe_sqrt(zero_unless(usable, self.variances)), self._lengths())

    @property
    def out_of_range(self) -> Array:
        return jnp.array(False)

    def with_rows(self, X: Array, y: Array) -> Self:
        return super().with_rows(X, y)._adding(*lax.stop_gradient((X, y)))

    def plus_identity(self, amount: Array) -> Self:
        rows = lax.sqrt(lax.stop_gradient(amount)) * jnp.eye(len(self.xx))
        return super().plus_identity(amount)._adding(rows, jnp.zeros_like(self.xy))

    def scaled(self, inverse_scale: Array) -> Self:
        return super().scaled(inverse_scale)._with_columns_times(lax.stop_gradient(inverse_scale))

    def times(self, share: Array) -> Self:
        return super().times(share)._with_columns_times(lax.sqrt(lax.stop_gradient(share)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TriangularSummary(UnsquaredSummary):
    triangle: QR

    def _lengths(self) -> Array:
        return norm(self.triangle.r)

    def _adding(self, X: Array, y: Array) -> Self:
        return self.replace(triangle=add_rows(self.triangle, X, y))

    def _with_columns_times(self, factor: Array) -> Self:
        return self.replace(triangle=self.triangle._replace(r=self.triangle.r * factor))

    @property
    def y_std(self) -> Array:
        return jnp.hypot(norm(self.triangle.qty), self.triangle.residual_norm)

    def unsquared(self) -> tuple[Array, Array, Array]:
        return self.triangle

    def variances_along(self, vectors: Array) -> Array:
        unsquared = jnp.sum((self.triangle.r @ vectors) ** 2, 0)
        return with_derivative_of(super().variances_along(vectors), unsquared)

    def mean_squared_error(self, coef: Array, unit: Array) -> tuple[Array, Array]:
        r, qty, residual_norm = self.triangle
        found = jnp.sum(((qty - r @ coef) / unit) ** 2, 0) + (residual_norm / unit) ** 2
        squared = super().mean_squared_error(coef, unit)[0]
        return with_derivative_of(squared, found), 0 * residual_norm

    def of_target(self, index: Array) -> Self:
        r, qty, residual_norm = self.triangle
        triangle = QR(r, qty[:, index[None]], residual_norm[index[None]])
        return super().of_target(index).replace(triangle=triangle)

    def blended(self, other: Self, share: Array, other_share: Array) -> Self:
        """Blend the covariances, and stack both triangles. `with_rows` then makes one of them."""
        own, others = (
            QR(*(lax.sqrt(lax.stop_gradient(s)) * part for part in side.triangle))
            for side, s in [(self, share), (other, other_share)]
        )
        stacked = (jnp.vstack(pair) for pair in zip(others[:2], own[:2], strict=True))
        triangle = QR(*stacked, jnp.hypot(own.residual_norm, others.residual_norm))  # type: ignore[call-arg]
        return super().blended(other, share, other_share).replace(triangle=triangle)


def triangle_of(rows: Rows, summary: Summary) -> QR:
    """The triangle from QR of the rows, centred and weighted as in their `summary`."""

    def of_block(block: Rows, summary: Summary) -> QR:
        weights = None if block.weights is None else zero_unless(summary.finite, block.weights)
        return tall_qr(*summary.scaled_rows(block._replace(weights=weights)))

    def local(rows: Rows, summary: Summary) -> QR:
        least = ROWS_PER_FEATURE * rows.X.shape[1]
        return merge_stack(stack_rows(of_block, rows, summary, least=least))

    return over_shards(local, merge_triangles, rows, summary)
