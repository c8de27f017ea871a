"""Sums in the data's own type, with the rows kept for when the sums are not accurate enough."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from .._backend import any_member, by_target, fallback_if, sum_rows
from .._linalg.qr import QR, add_rows
from .._linalg.small import rows_times, transposed_times
from .._math.arithmetic import in_range, norm
from .._math.rows import Rows
from .summary import Summary
from .triangular import TriangularSummary, UnsquaredSummary, triangle_of


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DeferredSummary(UnsquaredSummary):
    """QR of the rows is put off until a factor asks for it.

    With Z for the centred, weighted rows, the covariance is (Z·gains)ᵀ(Z·gains) + AᵀA, where A
    holds the rows that were added since.
    """

    rows: Rows
    as_summed: Summary  # whose means and weights turn the rows into Z
    lengths: tuple[Array, Array]  # of the columns of Z and of its targets, as `column_lengths`
    gains: Array  # (d,)
    added: tuple[Array, Array]  # A, (n, d), and its targets, (n, t)

    def _lengths(self) -> Array:
        return jnp.hypot(self.lengths[0] * self.gains, norm(self.added[0]))

    @property
    def y_std(self) -> Array:
        return jnp.hypot(self.lengths[1], norm(self.added[1]))

    @property
    def has_sound_sums(self) -> Array:
        """Whether no feature's squares have overflowed or underflowed."""
        return jnp.all(in_range(self.variances) | (self.std == 0))

    def _adding(self, X: Array, y: Array) -> Self:
        return self.replace(added=tuple(map(jnp.vstack, zip((X, y), self.added, strict=True))))

    def _with_columns_times(self, factor: Array) -> Self:
        return self.replace(
            gains=self.gains * factor, added=(self.added[0] * factor, self.added[1])
        )

    def residual_products(self, coef: Array) -> Array:
        """cov(X, y − Xβ), from the rows. The sums would lose it to cancellation."""

        def of_block(block: Rows, summary: Summary, coef: Array) -> Array:
            X, y = block.centred_X(summary.x_centre), block.centred_y(summary.y_centre)
            residuals = y - rows_times(X, coef)
            return transposed_times(X, block.shares(summary.total)[:, None] * residuals)

        gains, (X, y) = self.gains[:, None], self.added
        found = gains * sum_rows(of_block, self.rows, self.as_summed, gains * coef)
        return found + transposed_times(X, y - rows_times(X, coef)) if len(X) else found

    def with_triangle(self) -> TriangularSummary:
        """Run the QR factorisation of the rows, and return the summary with its triangle."""

        def parts(rows: Rows, of_X: dict[str, Any], of_y: dict[str, Any]) -> tuple[Array, Any]:
            r, *of_targets = triangle_of(rows, Summary(**of_X, **of_y))
            return r, of_targets

        r, of_targets = by_target(parts, self.rows, *self.as_summed.parts())
        triangle = QR(r * self.gains, *of_targets)
        triangle = add_rows(triangle, *self.added) if len(self.added[0]) else triangle
        return TriangularSummary(**self.sums(), triangle=triangle)


def deferred(summary: Summary, rows: Rows) -> DeferredSummary:
    """Attach the rows to their `summary`, which has no derivative yet."""
    added = summary.xx[:0], summary.xy[:0]
    lengths, gains = column_lengths(summary, rows), jnp.ones_like(summary.rounding)
    return DeferredSummary(
        **summary.sums(), rows=rows, as_summed=summary, lengths=lengths, gains=gains, added=added
    )


def column_lengths(summary: Summary, rows: Rows) -> tuple[Array, Array]:
    """The standard deviations of X and y. If their squares are no floats, the rows give them."""

    def of_block(block: Rows, summary: Summary) -> tuple[Array, ...]:
        return tuple(map(norm, summary.scaled_rows(block)))

    def from_rows() -> tuple[Array, ...]:
        found = sum_rows(of_block, rows, summary, merge=lambda *ab: jax.tree.map(jnp.hypot, *ab))
        return tuple(map(jnp.where, sound, quick, found))

    sound = summary.surely_constant | in_range(summary.variances), in_range(summary.yy)
    quick: Any = summary.std, summary.y_std
    # The branch is taken for the whole batch, or mapped targets would map the features' lengths.
    needed = any_member(~(jnp.all(sound[0]) & jnp.all(sound[1])) & (summary.total > 0))
    return fallback_if(needed, quick, from_rows)
