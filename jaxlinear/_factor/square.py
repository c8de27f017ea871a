"""What the factors that hold a d×d matrix share."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._linalg.small import dot, short_max, short_sum
from .._math.arithmetic import plus_on_diagonal, ratio, safe_sqrt, zero_unless
from .._stats.summary import Summary
from .factor import Axes, Factor, S, Solution, Whitener
from .inverse import Inverse, with_solution
from .pairs import eigenpairs_of, principal_axes
from .spectrum import Spectrum
from .tolerances import DATA_ROUNDINGS, NEGLIGIBLE, separator_floor


def solution_error(
    coef: Array, summary: Summary, found: Inverse, roundings: Callable[[Array], Array]
) -> Array:
    """The likely relative error of the worst target's coefficients, on unit-length columns.

    With no residual, QR is off by (σ_max‖β‖ + ‖y‖) / σ_min roundings, which is Wedin's first-order
    bound. `roundings` turns that count into the solver's own. The sweep in the tests sets the 2.
    """
    size = lax.sqrt(short_sum(ratio(coef * found.scale[:, None], summary.y_std) ** 2, 0))
    count = roundings((found.sigma_max * size + 1) / found.sigma_min)
    errors = 2 * found.rounding * count / jnp.maximum(size, NEGLIGIBLE)
    return short_max(zero_unless(summary.y_std != 0, errors))


class SquareFactor(Factor[S]):
    @cached_property
    def _penalties(self) -> Array:
        assert self.penalty is not None
        return jnp.broadcast_to(self.penalty, self.summary.rounding.shape)

    @cached_property
    def matrix(self) -> Array:
        xx = self.summary.xx
        return xx if self.penalty is None else plus_on_diagonal(xx, self._penalties)

    @property
    def _data_errors(self) -> tuple[Array, Array]:
        """The rounding of each column and of its mean.

        They count as zero for a penalised column.
        """
        errors = lax.stop_gradient((self.summary.column_epsilon, self.summary.mean_error))
        return errors if self.penalty is None else zero_unless(self._penalties == 0, errors)

    def _solution(self, coef: Array, roundings: Callable[[Array], Array]) -> Solution:
        """Give `coef` = C⁺ cov(X, y) its derivative and its error.

        See `solution_error` for `roundings`.
        """
        found = self.inverse
        error = solution_error(coef, lax.stop_gradient(self.summary), found, roundings)
        coef = with_solution(self.matrix, self.summary.xy, found, coef, not self.summary.fast)
        return Solution(coef, error, found.rank, found.condition)

    def row_space(self) -> Array:
        null = lax.stop_gradient(self.inverse.null)
        return jnp.eye(len(null)) - null @ null.T

    def variances_along(self, vectors: Array) -> Array:
        return jnp.sum(vectors * (self.matrix @ vectors), 0)

    @property
    def _column_sizes(self) -> Array:
        std = self.summary.std
        return std if self.penalty is None else safe_sqrt(std**2 + self.penalty)

    def whitening(self, points: Array) -> Whitener:
        # On columns of unit variance, so that a singular C is resolved alike in any units.
        std = self._column_sizes
        inverse_scale = 1 / jnp.where(std > 0, std, 1)
        penalty = None if self.penalty is None else self.penalty * inverse_scale * inverse_scale
        summary: Any = self.summary.scaled(inverse_scale)
        scaled = dataclasses.replace(self, summary=summary, penalty=penalty)
        found = scaled.inverse
        matrix = found.factor + scaled._separators(points * inverse_scale, found.null)
        return Whitener(matrix * inverse_scale[:, None], found.deficient, found.error)

    def whitening_in_any_basis(self, points: Array) -> Whitener:
        """`whitening` for data in an arbitrary orthonormal basis, on which F Fᵀ does not depend."""
        found, eps = self.inverse, self.summary.data_epsilon
        turn = principal_axes(points @ found.null, min(points.shape), eps)[1]
        matrix = jnp.hstack([found.factor, self._separators(points, found.null @ turn.T)])
        return Whitener(matrix, found.deficient, found.error)

    def _separators(self, points: Array, null: Array) -> Array:
        """The null directions along which the points differ, scaled to have a small variance."""
        squares = short_sum(dot(points, null) ** 2, 0)
        # Roundoff in a null direction lets some of the independent ones leak into it.
        null_error = 1 + short_sum(dot(points, self.inverse.factor).ravel() ** 2)
        roundoff = short_sum((null * self.inverse.roundoff[:, None]) ** 2, 0)
        separates = squares > DATA_ROUNDINGS**2 * roundoff * null_error
        # Slightly different floors keep several separators from tying.
        floors = separator_floor(self.summary.data_epsilon) * np.linspace(1, 2, len(squares), False)
        return null * zero_unless(separates, lax.rsqrt(jnp.where(separates, squares, 1) * floors))

    def eigenpairs(self, k: int, key: Array | None = None) -> Axes:
        def spectrum(summary: S, k: int = len(self.summary.xx)) -> Spectrum:
            return type(self)(summary, None, self.method).spectrum(k)

        found = spectrum(self.summary, k)
        complete = None if k == len(self.summary.xx) else spectrum
        return eigenpairs_of(found, self.summary.xx, complete, self.summary)
