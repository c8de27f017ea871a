"""The CPU's back end: tiles that fit the cache, batches along SIMD lanes, and little LAPACK."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from .._math.arithmetic import is_float, is_working_type
from .._math.rows import Rows
from . import elimination, float32_sums, fusing, ordering, products, spectral, sums
from .attempts import when
from .batching import alone_or_batched, in_lanes
from .elimination import Directions
from .jacobi import jacobi_svd
from .lanes import LANE_FEATURES, mapped_along_lanes
from .reference import Reference
from .slabs import CACHE_BYTES
from .spectral import Pairs
from .sums import Extent, Products, Sums

T = TypeVar("T")

MOST_TERMS = 110  # beyond this many operands a reduction is slow, both to compile and to run
FLOAT32_FEATURES = 21  # from here on float32 sums pay
FLOAT32_WORK = 5e7  # under this many multiplications they save less than they take to compile
# Above this size LAPACK is faster, although its threads then spin and slow the next tile's sums.
ELIMINATED_SIZE = 72
JACOBI_SIZE = 16  # above this size LAPACK is faster, even one matrix at a time
MOST_LEADING = 6  # for more vectors it is faster to find them all
GRADED_SIZE = 512  # above this size the SVD that keeps small values' digits is too slow
FUSED_PRODUCT = 2048  # multiplications for each member of a batch


def _multiply(rows: Rows, n_classes: int, extent: Extent) -> Products:
    if products.count_terms(rows, n_classes, extent) <= MOST_TERMS and is_working_type(rows.X):
        return products.by_reduction(rows, n_classes, extent)
    if products.fits_one_product(rows, n_classes, extent):
        return products.by_one_product(rows, n_classes, products.by_panels)
    return products.by_matrices(rows, n_classes, extent, products.by_panels)


def _in_float64(rows: Rows, n_classes: int, extent: Extent) -> Sums:
    if rows.weights is not None or is_working_type(rows.X) or rows.X_low or rows.y_low:
        return sums.in_two_passes(rows, _multiply, n_classes, extent)
    origins, counted = (
        jax.tree.map(fusing.held, sums.typical_row(rows)),
        sums.tally(rows, n_classes),
    )
    found = sums.products_about(origins, rows, counted.scale, _multiply, n_classes, extent)
    return sums.centred(found, origins, counted)


def _in_float32_if_accurate(rows: Rows, n_classes: int) -> Sums:
    counted = sums.tally(rows, n_classes)
    origins, promising = float32_sums.look_ahead(rows, counted.scale, _multiply, n_classes)
    one_pass = partial(
        sums.products_about, origins, rows, counted.scale, _multiply, n_classes, "covariance"
    )
    found, kept = float32_sums.tried(promising, partial(one_pass, np.float32), len(rows.X))
    found = when(~kept, found, one_pass)
    return sums.centred(found, origins, counted, float32_sums.rounding(kept))


def _has_shortcut(size: int, k: int) -> bool:
    return k <= MOST_LEADING and size >= k + 5


@dataclasses.dataclass(frozen=True)
class CPU(Reference):
    exported: bool = False

    has_float64 = True
    tile_bytes = CACHE_BYTES
    shared_bytes = 1 << 25
    branches_freely = True
    most_rotated = 64

    def sums(
        self, rows: Rows, n_classes: int, extent: Extent, may_round: bool, more_targets: int = 0
    ) -> Sums:
        (m, d), surely = rows.X.shape, partial(_in_float64, n_classes=n_classes, extent=extent)
        if (
            rows.X_low
            or rows.y_low
            or not (may_round and d >= FLOAT32_FEATURES and float32_sums.have_enough_rows(rows))
        ):
            return surely(rows)
        quickly = partial(_in_float32_if_accurate, n_classes=n_classes)
        if d * m * (d + rows.targets.shape[1] + more_targets) >= FLOAT32_WORK:
            return quickly(rows)
        return alone_or_batched(surely, quickly)(rows)

    def invert(self, matrix: Array, noise: Array, unit: Array) -> Directions:
        if len(matrix) <= ELIMINATED_SIZE:
            return elimination.in_place(matrix, noise, unit)
        return super().invert(matrix, noise, unit)

    def eigh(self, matrix: Array) -> Pairs:
        vectors, values = self.library(partial(lax.linalg.eigh, symmetrize_input=False))(matrix)
        return values[::-1], vectors.T[::-1]

    def leading_eigh(self, matrix: Array, k: int) -> Pairs:
        by_library = partial(super().leading_eigh, k=k)
        if not _has_shortcut(len(matrix), k):
            return by_library(matrix)
        return alone_or_batched(by_library, partial(spectral.by_tridiagonal, k=k))(matrix)

    def rotates_first(self, size: int, k: int) -> bool:
        return size <= JACOBI_SIZE and not _has_shortcut(size, k)

    def shares_penalties(self, size: int) -> bool:
        return size > LANE_FEATURES

    def square_svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        graded = len(matrix) <= GRADED_SIZE and not self.exported  # JAX will not export that call
        algorithm = lax.linalg.SvdAlgorithm.QR if graded else None
        return self.library(partial(lax.linalg.svd, algorithm=algorithm))(matrix)

    def axes(self, matrix: Array, accuracy: Array | None) -> Pairs:
        if len(matrix) > JACOBI_SIZE:
            return super().axes(matrix, accuracy)
        return in_lanes(jacobi_svd)(matrix)

    def order_by(self, keys: Array, n_keys: int) -> tuple[Array, Array]:
        return ordering.by_counting(keys, n_keys)

    def vmap(self, member: Callable[..., T], axes: Any, features: int) -> Callable[..., T]:
        if features > LANE_FEATURES:
            return jax.vmap(member, axes)
        return partial(mapped_along_lanes, member, axes)

    def hold(self, array: Array) -> Array:
        return fusing.held(array)

    def library(self, function: Callable[..., T]) -> Callable[..., T]:
        """One matrix at a time: two batched LAPACK calls in one program deadlock jax 0.10."""
        return sequential_vmap(lambda *arrays: function(*arrays))

    def rewrite(self, name: str, types: list[Any], params: dict[str, Any]) -> Any:
        if name in fusing.DISGUISED and is_float(types[0]):
            size = fusing.extent(types[0], params["axes"])
            innermost = types[0].ndim - 1 in params["axes"]
            most = (fusing.SHORT if innermost else LANE_FEATURES) ** len(params["axes"])
            return (
                partial(fusing.disguised, name, axes=params["axes"]) if 0 < size <= most else None
            )
        if name != "dot_general" or not is_float(types[0]):
            return None
        terms, rows, columns = fusing.product_sizes(types[0], types[1], params["dimension_numbers"])
        batched = bool(params["dimension_numbers"][1][0])
        most = FUSED_PRODUCT if batched else fusing.TINY_PRODUCT
        dimensions, dtype = params["dimension_numbers"], params["preferred_element_type"]
        if terms == 1 or (0 < terms <= fusing.SHORT and terms * rows * columns <= most):
            return partial(fusing.product_in_lanes, dimensions, dtype)
        return None
