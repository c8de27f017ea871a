"""A covariance that is never formed: each product with it is one pass over the rows."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from .._backend import is_large, sum_rows
from .._linalg.small import dot
from .._math.arithmetic import diagonal, epsilon, promote, safe_sqrt, zero_unless
from .._math.compensated import DoubleWord, split
from .._math.rows import Rows
from .products import bands_of, gram, measured_rounding
from .summary import Summary


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MatrixFreeSummary(Summary):
    """`xx` holds only the variances, (d,), and the rows stand in for the rest."""

    rows: Rows
    row_centre: DoubleWord  # `x_centre` in the rows' own units
    inverse_scale: Array | None  # what the features have been multiplied by
    share: Array | None  # and their covariance
    has_mean: bool = dataclasses.field(metadata={"static": True})

    @property
    def variances(self) -> Array:
        return self.xx

    @property
    def most_rank(self) -> Array:
        return self.count - self.has_mean

    def about(self, x_centre: DoubleWord, y_centre: DoubleWord) -> Self:
        assert self.inverse_scale is None
        return super().about(x_centre, y_centre).replace(row_centre=x_centre, has_mean=False)

    def unsquared(self) -> tuple[Array, Array, Array]:
        return *self.design_matrix(), jnp.zeros_like(self.yy)

    def scaled(self, inverse_scale: Array) -> Self:
        both = inverse_scale if self.inverse_scale is None else self.inverse_scale * inverse_scale
        return super().scaled(inverse_scale).replace(inverse_scale=both)

    def times(self, share: Array) -> Self:
        assert self.share is None
        return super().times(share).replace(share=share)

    def after(self, result: Array) -> Self:
        """The same summary, but XLA cannot centre its rows before it has computed `result`.

        Otherwise it would keep one centred copy for all uses, beside the copies of each solver.
        """
        always = jnp.all(jnp.isnan(result) | (result == result))
        return self.replace(finite=self.finite & always)

    def again(self, Z: Array, result: Array) -> Array:
        """The design matrix Z. A large one is computed again after `result`, and not kept."""
        return self.after(result).design_matrix()[0] if is_large(Z) else Z

    def at(self, positions: Array) -> Self:
        """The same summary, for computing only these rows of `design_matrix` or `centred_rows`."""
        return self.replace(rows=self.rows.at(positions))

    def design_matrix(self) -> tuple[Array, Array]:
        """Rows and targets whose cross products are the covariances."""
        X, y = self.replace(x_centre=self.row_centre).scaled_rows(self.rows)
        X = X if self.share is None else X * safe_sqrt(self.share)
        return X if self.inverse_scale is None else X * self.inverse_scale, y

    def for_products(self, table: Array) -> Array:
        """`table` in the type that products with the rows are formed in."""
        return table.astype(self.rows.X.dtype) if self.fast else table

    def row_products(self, Z: Array) -> tuple[Array, Array]:
        """Z Zᵀ for the `design_matrix`, and the rounding of its diagonal."""
        found = promote(gram(Z := self.for_products(Z)))
        if not self.fast:
            return found, epsilon(found) * diagonal(found)
        # From the bands that `gram` holds anyway, so that the whole of Z is not held too.
        squares = jnp.hstack([jnp.sum(promote(band) ** 2, 1) for band in bands_of(Z)])
        return found, measured_rounding(diagonal(found), squares, Z)

    def centred_rows(self) -> tuple[Array, Array, Array]:
        """Rows, targets and weights that give the covariances, also as a weight of zero grows."""
        X, y, shares = self.replace(x_centre=self.row_centre).centred(self.rows)
        X = X if self.inverse_scale is None else X * self.inverse_scale
        return X, y, shares if self.share is None else shares * self.share


class Centring(NamedTuple):
    """What turns rows into centred, rescaled columns, in the rows' own type."""

    centre: tuple[Array, ...]  # words of (K, d)
    inverse_scale: Array  # (d,)
    valid: Array

    def of_X(self, rows: Rows) -> Array:
        return rows.centred_X(self.centre, self.valid) * self.inverse_scale[None]

    def of_y(self, rows: Rows) -> Array:
        return rows.centred_y(self.centre, self.valid) * self.inverse_scale[None]


def centring(centre: DoubleWord, inverse_scale: Array, valid: Array, rows: Rows) -> Centring:
    return Centring(split(centre, rows.X.dtype, 3), inverse_scale.astype(rows.X.dtype), valid)


def relative_weights(rows: Rows, summary: Summary) -> Array | None:
    """Weights whose mean is 1, which no sum can overflow on."""
    if rows.weights is None:
        return None
    weights = zero_unless(summary.valid, rows.shares(summary.total)) * len(rows.X)
    return weights.astype(rows.X.dtype)


def covariance_times(rows: Rows, centred: Centring, vectors: Array) -> Array:
    """C @ vectors, (d, k), by one pass over `rows`, which must have their `relative_weights`."""

    def of_block(block: Rows, centred: Centring, vectors: Array) -> Array:
        X = centred.of_X(block)
        scores = dot(X, vectors.astype(X.dtype)) * block.row_weights()[:, None]
        return jnp.asarray(dot(scores.T, X).T, vectors.dtype)

    return sum_rows(of_block, rows._replace(y=None), centred, vectors, least=16) / len(rows.X)
