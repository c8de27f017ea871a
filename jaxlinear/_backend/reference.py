"""The plain back end. It serves TPUs and unknown devices, and checks the tuned ones."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._math.rows import Rows
from . import elimination, ordering, products, spectral
from .elimination import Directions
from .slabs import DEVICE_BYTES
from .spectral import Pairs
from .sums import Extent, Sums, in_two_passes

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Reference:
    """Each function takes one data set or matrix, and has no derivative."""

    has_float64: ClassVar[bool] = False  # whether float32 data is worked on in float64
    tile_bytes: ClassVar[int] = DEVICE_BYTES  # how much data a step over members or rows takes
    shared_bytes: ClassVar[int] = DEVICE_BYTES  # of a temporary, for members that share their X
    retries_last: ClassVar[bool] = False  # whether all retries wait for one branch at the end
    branches_freely: ClassVar[bool] = False  # whether a branch costs less than a small product
    most_rotated: ClassVar[int] = 0  # the largest matrix for `graded_eigh`, which needs float64

    def sums(
        self, rows: Rows, n_classes: int, extent: Extent, may_round: bool, more_targets: int = 0
    ) -> Sums:
        """With `may_round`, well-conditioned float32 columns may be multiplied in float32.

        `more_targets` are to be multiplied with X later, in the same type.
        """
        multiply = partial(products.in_blocks, products.by_matrices)
        return in_two_passes(rows, multiply, n_classes, extent)

    def invert(self, matrix: Array, noise: Array, unit: Array) -> Directions:
        """Of a covariance with a unit diagonal, whose columns were multiplied by `unit`."""
        return elimination.by_cholesky(matrix, noise, unit)

    def eigh(self, matrix: Array) -> Pairs:
        # Sorted here, since XLA's own solver does not always sort.
        vectors, values = lax.linalg.eigh(matrix, symmetrize_input=False)
        order = jnp.argsort(-values)
        return values[order], vectors.T[order]

    def leading_eigh(self, matrix: Array, k: int) -> Pairs:
        """The first k + 1 values and k vectors. The vectors may be zero if values tie."""
        values, vectors = spectral.eigh(matrix)
        return values[: k + 1], vectors[:k]

    def rotates_first(self, size: int, k: int) -> bool:
        """Whether `graded_eigh` is as quick as `leading_eigh`."""
        return False

    def shares_penalties(self, size: int) -> bool:
        """Whether one `eigh` is quicker than a batch of Cholesky factorisations."""
        return False

    def square_svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        left, values, right = lax.linalg.svd(matrix)
        order = jnp.argsort(-values)
        return left[:, order], values[order], right[order]

    def axes(self, matrix: Array, accuracy: Array | None) -> Pairs:
        """Singular values and right vectors of a small matrix that is not tall; a null one is zero.

        They need only be good to `accuracy`, if that is given.
        """
        return spectral.axes_by_svd(matrix)

    def order_by(self, keys: Array, n_keys: int) -> tuple[Array, Array]:
        """The stable order of `keys`, which are below `n_keys`, and how often each occurs."""
        return ordering.by_sorting(keys, n_keys)

    def power_iteration(self, step: Callable[[T], T], state: T) -> T:
        """Enough steps to estimate a condition number."""
        return lax.fori_loop(0, 4, lambda _, state: step(state), state)

    def vmap(self, member: Callable[..., T], axes: Any, features: int) -> Callable[..., T]:
        """`jax.vmap` for a fit to so many features. The result may have no derivative."""
        return jax.vmap(member, axes)

    def hold(self, array: Array) -> Array:
        """`array`, with its derivative, and computed once however often it is read."""
        return array

    def library(self, function: Callable[..., T]) -> Callable[..., T]:
        """How a factorisation from the platform's library is to meet a batch."""
        return function

    def rewrite(self, name: str, types: list[Any], params: dict[str, Any]) -> Any:
        """A faster function in place of this primitive, or None."""
        return None
