"""The GPU's back end: cast and sum a block of rows at a time, and wait for the host once."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import (
    epsilon,
    finite_or_zero,
    is_float,
    is_working_type,
    promote,
    reciprocal,
    root,
)
from .._math.rows import Rows
from . import elimination, float32_sums, fusing, products, sums
from .attempts import Attempt, retry
from .batching import any_member, in_lanes
from .elimination import Directions
from .entries import by_entries
from .jacobi import jacobi_svd, two_rows_svd
from .reference import Reference
from .spectral import Pairs
from .sums import Extent, Products, Sums

T = TypeVar("T")

MOST_TERMS = 64  # a reduction with more operands reads the rows more than once
FEW_FEATURES = 8  # up to here, algebra on single numbers beats the library
UNROLLED = 10  # sums of up to this many terms are written out


def _multiply(rows: Rows, n_classes: int, extent: Extent) -> Products:
    if products.count_terms(rows, n_classes, extent) <= MOST_TERMS:
        return products.by_reduction(rows, n_classes, extent)
    if products.fits_one_product(rows, n_classes, extent):
        return products.by_one_product(rows, n_classes)
    return products.by_matrices(rows, n_classes, extent)


def _heaviest_row(rows: Rows) -> sums.Origins:
    """An origin that is present, and so no further from the mean than √m deviations."""
    assert rows.weights is not None
    # Behind a barrier, or the compiler would search constant weights itself, very slowly.
    row = rows.at(jnp.argmax(lax.optimization_barrier(rows.weights))[None])
    return promote((finite_or_zero(row.X), finite_or_zero(row.targets)))


def _in_float64(rows: Rows, n_classes: int, extent: Extent) -> Sums:
    again = partial(sums.in_two_passes, multiply=_multiply, n_classes=n_classes, extent=extent)
    if is_working_type(rows.X):
        return again(rows)
    counted = sums.tally(rows, n_classes)
    origins = sums.typical_row(rows) if rows.weights is None else _heaviest_row(rows)
    about = sums.products_about(origins, rows, counted.scale, _multiply, n_classes, extent)
    found = sums.centred(about, origins, counted)
    return retry(sums.far_from_origin(found), found, again, rows)


def _in_float32_if_accurate(rows: Rows, n_classes: int) -> Sums:
    """A batch with any member that looks correlated goes straight to float64."""
    surely = partial(_in_float64, n_classes=n_classes, extent="covariance")
    multiply = partial(products.in_blocks, products.by_matrices)

    def quickly() -> tuple[Sums, Array]:
        counted = sums.tally(rows, n_classes)
        origins, _ = float32_sums.look_ahead(rows, counted.scale, multiply, n_classes)
        about = sums.products_about(
            origins, rows, counted.scale, multiply, n_classes, "covariance", np.float32
        )
        found = sums.centred(about, origins, counted, epsilon(rows.X))
        return found, ~float32_sums.are_accurate(about, len(rows.X))

    def in_float64() -> tuple[Sums, Array]:
        return Attempt(True).run(surely, rows)

    promising = float32_sums.look_ahead(rows._replace(weights=None), jnp.ones(()), multiply, 1)[1]
    found, needed = lax.cond(
        any_member(~promising), in_float64, jax.named_scope("float32_sums")(quickly)
    )
    return retry(
        needed,
        found,
        partial(sums.in_two_passes, multiply=_multiply, n_classes=n_classes, extent="covariance"),
        rows,
    )


@dataclasses.dataclass(frozen=True)
class GPU(Reference):
    fast_float64: bool = True

    has_float64 = True
    tile_bytes = 1 << 27  # of float32 rows, so that their float64 copy stays under 512 MiB
    shared_bytes = 1 << 30
    retries_last = True
    most_rotated = 64

    def sums(
        self, rows: Rows, n_classes: int, extent: Extent, may_round: bool, more_targets: int = 0
    ) -> Sums:
        many = products.count_terms(rows, n_classes, extent) > MOST_TERMS
        if may_round and many and not self.fast_float64 and float32_sums.have_enough_rows(rows):
            return _in_float32_if_accurate(rows, n_classes)
        return _in_float64(rows, n_classes, extent)

    def invert(self, matrix: Array, noise: Array, unit: Array) -> Directions:
        if len(matrix) > FEW_FEATURES:
            return super().invert(matrix, noise, unit)
        return elimination.by_entries(matrix, noise, unit)

    def eigh(self, matrix: Array) -> Pairs:
        vectors, values = lax.linalg.eigh(matrix, symmetrize_input=False)
        return values[::-1], vectors.T[::-1]

    def axes(self, matrix: Array, accuracy: Array | None) -> Pairs:
        """By the rows' products where that is accurate, since CUDA's SVD loops over a batch."""
        if len(matrix) <= 2:
            return two_rows_svd(matrix)
        if accuracy is None:
            return in_lanes(jacobi_svd)(matrix)
        values, left = self.eigh(finite_or_zero(matrix @ matrix.T))
        singular = root(values)
        found = singular, left @ matrix * reciprocal(singular)[:, None]
        accurate = epsilon(values) * values[0] < accuracy * values[-1]
        return retry(~accurate & jnp.any(matrix != 0), found, jacobi_svd, matrix)

    def power_iteration(self, step: Callable[[T], T], state: T) -> T:
        return step(step(state))

    def vmap(self, member: Callable[..., T], axes: Any, features: int) -> Callable[..., T]:
        return jax.vmap(partial(by_entries, member) if features <= FEW_FEATURES else member, axes)

    def rewrite(self, name: str, types: list[Any], params: dict[str, Any]) -> Any:
        if name != "dot_general" or not is_float(types[0]):
            return None
        dimensions, dtype = params["dimension_numbers"], params["preferred_element_type"]
        terms, rows, columns = fusing.product_sizes(types[0], types[1], dimensions)
        if 0 < terms <= UNROLLED:
            return partial(fusing.product_by, fusing.unrolled_sum, dimensions, dtype)
        if min(rows, columns) == 1:
            return partial(fusing.product_by, lax.reduce_sum, dimensions, dtype)
        return None
