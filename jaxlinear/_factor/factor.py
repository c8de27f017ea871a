"""The interface that every model gets, whatever its data's shape, type or device."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Generic, Literal, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array

from .._math.arithmetic import norm, reciprocal
from .._stats.summary import Summary
from .inverse import Inverse
from .spectrum import Spectrum

S = TypeVar("S", bound=Summary)

# The user's choice: the quickest that is accurate, products in the data's type, the normal equation
# alone, QR, or an SVD.
Method = Literal["auto", "fast", "normal", "qr", "svd"]


class Solution(NamedTuple):
    coef: Array  # (d, t)
    error: Array  # likely and relative, of the worst target's coefficients on unit-length columns
    rank: Array
    condition: Array  # of the unit-length columns


class Axes(NamedTuple):
    values: Array  # (k,), the largest first
    vectors: Array  # (k, d)
    couplings: Array  # (k, k): the covariances between them, which are zero but within a tie move
    status: Array


class Whitener(NamedTuple):
    matrix: Array  # (d, r)
    deficient: Array
    error: Array  # likely and relative, of whitened vectors
    # The columns' sizes, unless `error` also holds for such a vector's image under `matrix`.
    scale: Array | None = None

    def error_along(self, directions: Array) -> Array:
        """The likely relative error of these directions, which are rows and images under `matrix`.

        Rounding mixes a share of the longest image into each, so short ones have a larger error.
        """
        if self.scale is None:
            return self.error
        longest = jnp.max(norm(self.matrix * self.scale[:, None]))
        ratio = longest * jnp.max(reciprocal(norm(directions * self.scale, 1)))
        return self.error * jnp.where(self.deficient, 1, jnp.maximum(ratio / 8, 1))


@dataclasses.dataclass(frozen=True)
class Factor(ABC, Generic[S]):
    """The summary's covariance with the penalty on its diagonal, C, in factored form.

    A direction is null if rounding could explain it: that of the arithmetic or, where no penalty
    settles it, that of the data. So the rank does not depend on units. Work is done when it is
    first asked for. Derivatives come from the conditions that a result meets, never from a solver.
    """

    summary: S
    penalty: Array | None = None
    method: Method = "auto"

    @property
    @abstractmethod
    def inverse(self) -> Inverse:
        """A root F of C⁺, with the rank, the condition and an error estimate."""

    @abstractmethod
    def solve(self) -> Solution:
        """C⁺ cov(X, y), which has the least norm among solutions."""

    @abstractmethod
    def row_space(self) -> Array:
        """B, where B Bᵀ projects on the directions that are not null. It has no derivative."""

    @abstractmethod
    def whitening(self, points: Array) -> Whitener:
        """F with Fᵀ C F = I, as far as `points`, (n, d), and the class means need it.

        Where C is zero, a direction is dropped if the points agree in it. Otherwise it separates
        them perfectly, and gets a small variance in place of none.
        """

    @abstractmethod
    def spectrum(self, k: int, key: Array | None = None) -> Spectrum:
        """The k leading eigenpairs, with no penalty and no derivative. A `key` asks to iterate."""

    @abstractmethod
    def eigenpairs(self, k: int, key: Array | None = None) -> Axes:
        """`spectrum` with derivatives, and with each vector's largest entry positive."""

    @abstractmethod
    def variances_along(self, vectors: Array) -> Array:
        """vᵀCv for each column v."""
