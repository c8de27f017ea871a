"""A change of basis F that makes the within-class covariance C the identity: Fᵀ C F = I."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.implicit import with_derivative
from .._core.rank import clearly_full_rank, directions, resolution
from .._core.status import TRUSTED_ERROR, Status, flag
from .._kernels.arithmetic import dot, epsilon, length, reciprocal
from .._kernels.cholesky import cholesky_solve
from .._kernels.spectral import svd


class Whitening(NamedTuple):
    root: Array  # (d, d)
    floor: Array  # see `separator_floor`; 0 if there is no perfect separator
    status: Array


def separator_floor(like: Array) -> float:
    """The within-class variance, relative to the between-class one, of a perfect separator.

    Its true ratio is zero. This one puts classes about a hundred deviations apart in float32, and
    leaves digits for the other directions.
    """
    return epsilon(like) ** 0.5


def by_cholesky(within: Array, level: Array) -> tuple[Whitening, Array]:
    """The whitening, and whether it is sound. `level` is the size of each column's values."""
    root, _, condition = cholesky_solve(within, within[:, :0])
    sound = condition < epsilon(root) ** (-1 / 5)
    sound &= clearly_full_rank(jnp.diagonal(within), level, condition)
    return Whitening(root, jnp.zeros_like(condition), jnp.int32(0)), sound


def by_svd(
    within_rows: Array, between_rows: Array, blur: Array, most: Array, squared: bool
) -> Whitening:
    """From rows whose cross products are the two covariances; C may be singular.

    Where C is zero, a direction either separates classes perfectly and gets a floor, or is the
    same in every row and is dropped.
    """
    d = within_rows.shape[1]
    found = directions(within_rows, blur, squared, most)
    unit = reciprocal(found.scale)
    real = jnp.where(found.real, reciprocal(found.values), 0)[None] * found.right.T * unit[:, None]
    weakest = jnp.min(jnp.where(found.real, found.values, jnp.inf))
    condition = found.values[0] / weakest

    between = length(between_rows)
    null_unit = jnp.where(found.scale > 0, unit, reciprocal(jnp.where(between > blur, between, 0)))
    null = jnp.where(found.real[None], 0, found.right.T) * null_unit[:, None]
    _, gaps, turn = svd(dot(between_rows, null))
    leak = resolution(real, False) * condition ** (2 if squared else 1) * length(between * unit)
    separates = gaps > length(blur * null_unit) + leak + resolution(real, False)
    # Slightly different floors keep several separators from tying.
    floors = separator_floor(real) * (1 + jnp.arange(len(gaps), dtype=gaps.dtype) / len(gaps))
    gain = jnp.where(separates, reciprocal(gaps * jnp.sqrt(floors)), 0)
    separators = jnp.pad(dot(null, turn.T) * gain[None], [(0, 0), (0, d - len(gaps))])

    error = 2 * epsilon(real) * (condition**2 if squared else 4 * condition)
    return Whitening(
        real + separators[:, ::-1],  # the real directions come first, so the last columns are free
        jnp.where(jnp.any(separates), floors[0], 0),
        flag(~jnp.all(found.real), Status.RANK_DEFICIENT)
        | flag(error > TRUSTED_ERROR, Status.ILL_CONDITIONED),
    )


def differentiable_root(whitening: Whitening, within: Array, between_rows: Array) -> Array:
    # Fᵀ C F = I gives dF = −F (Fᵀ dC F) / 2, up to a rotation that no result depends on.
    def correction(root: Array, _: object, moved: tuple[Array, Array, Array]) -> Array:
        within, between_rows, floor = moved
        apart = dot(between_rows, root)
        return -dot(root, dot(root.T, dot(within, root)) + floor * dot(apart.T, apart)) / 2

    return with_derivative(correction, whitening.root, (within, between_rows, whitening.floor))
