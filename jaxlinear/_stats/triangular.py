"""A summary that also holds its covariances unsquared, as QR's triangle."""

import dataclasses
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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TriangularSummary(Summary):
    triangle: QR  # it has no derivative: the sums carry that

    @property
    def std(self) -> Array:
        """The standard deviations.

        Where a variance has left the range of floats, the triangle gives them.
        """
        usable = in_range(self.variances)
        return jnp.where(
            usable, safe_sqrt(zero_unless(usable, self.variances)), norm(self.triangle.r)
        )

    @property
    def y_std(self) -> Array:
        return jnp.hypot(norm(self.triangle.qty), self.triangle.residual_norm)

    @property
    def out_of_range(self) -> Array:
        return jnp.array(False)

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

    def with_rows(self, X: Array, y: Array) -> Self:
        triangle = add_rows(self.triangle, *lax.stop_gradient((X, y)))
        return super().with_rows(X, y).replace(triangle=triangle)

    def plus_identity(self, amount: Array) -> Self:
        rows = lax.sqrt(lax.stop_gradient(amount)) * jnp.eye(len(self.xx))
        triangle = add_rows(self.triangle, rows, jnp.zeros_like(self.triangle.qty))
        return super().plus_identity(amount).replace(triangle=triangle)

    def scaled(self, inverse_scale: Array) -> Self:
        return super().scaled(inverse_scale)._with_upper_times(inverse_scale)

    def times(self, share: Array) -> Self:
        return super().times(share)._with_upper_times(lax.sqrt(lax.stop_gradient(share)))

    def _with_upper_times(self, factor: Array) -> Self:
        r = self.triangle.r * lax.stop_gradient(factor)
        return self.replace(triangle=self.triangle._replace(r=r))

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
