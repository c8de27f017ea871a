"""Which directions of a data matrix are real, and which are rounding."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._kernels.arithmetic import dot, epsilon, finite_or_zero, length, reciprocal, root, short_sum
from .._kernels.qr import Triangle
from .._kernels.spectral import library_eigh, svd

# What QR or a Gram matrix may lose, in roundings relative to the largest singular value or
# eigenvalue of the unit-length columns.
SOLVER_ROUNDINGS = 24


def resolution(like: Array, squared: bool) -> float:
    """The smallest relative singular value that rows, or `squared` moments, can tell from zero."""
    return (SOLVER_ROUNDINGS * epsilon(like)) ** (0.5 if squared else 1)


def rounding(mean: Array, deviation: Array) -> Array:
    """How far rounding the data has blurred each column. An exact constant is not blurred."""
    blur = epsilon(mean) * jnp.abs(mean)
    return jnp.where(deviation <= 1e-3 * blur, 0, blur)


def in_range(variances: Array) -> Array:
    """Whether squares of this size have neither overflowed nor lost digits to underflow."""
    limits = jnp.finfo(variances.dtype)
    return (variances > float(limits.tiny) * 1e4) & (variances < float(limits.max))


def clearly_full_rank(variances: Array, mean: Array, condition: Array) -> Array:
    """Whether a Cholesky factor of this condition leaves no doubt for `directions` to settle."""
    blur = jnp.where(in_range(variances), (epsilon(mean) * mean) ** 2 / variances, jnp.inf)
    return 16 * condition**2 * short_sum(blur, 0) < 1


class Directions(NamedTuple):
    """The SVD of unit-length columns, with the real directions first."""

    scale: Array  # (d,): the columns' lengths
    left: Array
    values: Array
    right: Array  # one direction a row
    real: Array  # which of them stand above the noise
    noise: Array  # (d,): the blur of each unit-length column


def directions(matrix: Array, blur: Array, squared: bool, most: Array) -> Directions:
    """Tell at most `most` real directions from those that the columns' `blur` could explain."""
    scale = length(matrix)
    scale = jnp.where(scale > blur, scale, 0)
    left, values, right = svd(matrix * reciprocal(scale)[None])
    noise = jnp.hypot(blur * reciprocal(scale), resolution(matrix, squared) * values[0])
    real = values > length(right * noise[None], 1)
    real &= jnp.cumsum(real).astype(most.dtype) <= most
    # Sorting by counting costs far less compile time than a sort.
    place = jnp.where(real, jnp.cumsum(real), jnp.sum(real) + jnp.cumsum(~real)) - 1
    order = jnp.zeros_like(place).at[place].set(jnp.arange(len(real), dtype=place.dtype))
    return Directions(scale, left[:, order], values[order], right[order], real[order], noise)


def without_constants(matrix: Array, mean: Array) -> tuple[Array, Array]:
    """`matrix` with its constant columns exactly zero, and each column's blur."""
    deviation = length(matrix)
    constant = deviation <= 1e-3 * epsilon(mean) * jnp.abs(mean)
    return jnp.where(constant[None], 0, matrix), rounding(mean, deviation)


def triangle_from_moments(covariance: Array) -> Triangle:
    """Rows with the cross products of `covariance`, (c, d), for when the real ones are gone."""
    d = covariance.shape[1]
    covariance = finite_or_zero(covariance)
    scale = root(jnp.diagonal(covariance))
    unit = reciprocal(scale)
    values, vectors = library_eigh(covariance[:d] * unit[:, None] * unit[None])
    values = root(jnp.where(values > epsilon(values) * values[0], values, 0))
    targets = dot(vectors, covariance[d:].T * unit[:, None]) * reciprocal(values)[:, None]
    top = jnp.hstack([values[:, None] * vectors * scale[None], targets])
    return Triangle(top, jnp.zeros_like(targets[0]))
