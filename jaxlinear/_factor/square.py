"""What the two factors that hold a d×d matrix share."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._linalg.small import dot, short_max, short_sum
from .._math.arithmetic import as_diagonal, cleared, ratio, root
from .._stats.summary import Summary
from .factor import Axes, Factor, S, Solution, Whitener
from .inverse import Inverse, with_solution
from .pairs import eigenpairs_of, principal_axes
from .spectrum import Spectrum
from .tolerances import DATA_ROUNDINGS, NEGLIGIBLE, separator_floor


def solution_error(
    coef: Array, summary: Summary, found: Inverse, roundings: Callable[[Array], Array]
) -> Array:
    """The first-order bound, with a constant that the sweep in the tests sets."""
    size = lax.sqrt(short_sum(ratio(coef * found.scale[:, None], summary.y_spread) ** 2, 0))
    count = roundings((found.strongest * size + 1) / found.weakest)
    errors = 2 * found.rounding * count / jnp.maximum(size, NEGLIGIBLE)
    return short_max(cleared(summary.y_spread != 0, errors))


class SquareFactor(Factor[S]):
    @property
    @abstractmethod
    def whitened_targets(self) -> Array:
        """Fᵀ cov(X, y), with no derivative."""

    def _coefficients(self) -> Array:
        """C⁺ cov(X, y), likewise."""
        return dot(lax.stop_gradient(self.inverse.root), self.whitened_targets)

    @abstractmethod
    def _roundings(self, first_order: Array) -> Array:
        """How many roundings a solution is off by, from those of a fit with no residual by QR."""

    @cached_property
    def _penalties(self) -> Array:
        assert self.penalty is not None
        return jnp.broadcast_to(self.penalty, self.summary.rounding.shape)

    @cached_property
    def matrix(self) -> Array:
        xx = self.summary.xx
        return xx if self.penalty is None else xx + as_diagonal(self._penalties)

    @property
    def _data_errors(self) -> tuple[Array, Array]:
        """The data's epsilon and its mean's error, where no penalty outweighs them."""
        errors = lax.stop_gradient((self.summary.data_epsilon, self.summary.mean_error))
        return errors if self.penalty is None else cleared(self._penalties == 0, errors)

    def solve(self) -> Solution:
        found, coef = self.inverse, self._coefficients()
        error = solution_error(coef, lax.stop_gradient(self.summary), found, self._roundings)
        coef = with_solution(self.matrix, self.summary.xy, found, coef)
        return Solution(coef, error, found.rank, found.condition)

    def row_space(self) -> Array:
        null = lax.stop_gradient(self.inverse.null)
        return jnp.eye(len(null)) - null @ null.T

    def variances_along(self, vectors: Array) -> Array:
        return jnp.sum(vectors * (self.matrix @ vectors), 0)

    def whitening(self, points: Array) -> Whitener:
        # On columns of unit variance, so that a singular C is resolved alike in any units.
        spread = self.summary.spread
        spread = spread if self.penalty is None else root(spread**2 + self.penalty)
        unit = 1 / jnp.where(spread > 0, spread, 1)
        penalty = None if self.penalty is None else self.penalty * unit * unit
        summary: Any = self.summary.scaled(unit)
        scaled = dataclasses.replace(self, summary=summary, penalty=penalty)
        found = scaled.inverse
        matrix = found.root + scaled._separators(points * unit, found.null)
        return Whitener(matrix * unit[:, None], found.deficient, found.error)

    def whitening_in_any_basis(self, points: Array) -> Whitener:
        """For columns that are one of many orthonormal bases: F Fᵀ does not depend on which."""
        found, eps = self.inverse, self.summary.data_epsilon
        turn = principal_axes(points @ found.null, min(points.shape), eps)[1]
        matrix = jnp.hstack([found.root, self._separators(points, found.null @ turn.T)])
        return Whitener(matrix, found.deficient, found.error)

    def _separators(self, points: Array, null: Array) -> Array:
        """The columns of `null` that the points differ along, scaled to a small variance."""
        squares = short_sum(dot(points, null) ** 2, 0)
        # Noise in a null direction lets some of the live ones leak into it.
        leak = 1 + short_sum(dot(points, self.inverse.root).ravel() ** 2)
        noise = short_sum((null * self.inverse.noise[:, None]) ** 2, 0)
        separates = squares > DATA_ROUNDINGS**2 * noise * leak
        # Slightly different floors keep several separators from tying.
        floors = separator_floor(self.summary.data_epsilon) * np.linspace(1, 2, len(squares), False)
        return null * cleared(separates, lax.rsqrt(jnp.where(separates, squares, 1) * floors))

    def eigenpairs(self, k: int, key: Array | None = None) -> Axes:
        def spectrum(summary: S, k: int = len(self.summary.xx)) -> Spectrum:
            return type(self)(summary, None, self.route).spectrum(k)

        found = spectrum(self.summary, k)
        complete = None if k == len(self.summary.xx) else spectrum
        return eigenpairs_of(found, self.summary.xx, complete, self.summary)
