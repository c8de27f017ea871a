"""Fisher's directions: whiten the within-class covariance, then find the class means' axes."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._api.status import Status, flag, unless_invalid
from .._factor.factor import Factor, factor
from .._factor.pairs import differentiable_pairs, orientation
from .._factor.spectrum import judged
from .._factor.tolerances import DATA_ROUNDINGS, TRUSTED_ERROR, resolution, separator_floor
from .._kernels.arithmetic import dot, flip, held, places, root, short_sum, where
from .._kernels.batching import lanewise
from .._kernels.spectral import small_svd
from .._stats.summary import Summary
from .classes import Classes
from .shrinkage import Shrunk


class Solution(NamedTuple):
    eigenvalues: Array  # (k,)
    directions: Array  # (k, d)
    coef: Array  # (classes, d): C⁻¹ times each offset
    status: Array


def whitening(
    summary: Summary, shrunk: Shrunk, classes: Classes, any_basis: bool = False
) -> tuple[Array, Factor]:
    """F with Fᵀ C F = I for the shrunk within-class covariance C, and the factor behind it.

    Where C is zero, a direction is either the same in every row, and is dropped, or it separates
    classes perfectly, and gets a small variance in place of none. With `any_basis` the columns are
    one of many orthonormal bases, and F Fᵀ must not depend on which.
    """
    spread, penalty = summary.spread, None
    if shrunk.keep is not None and shrunk.target is not None:
        summary = summary.times(shrunk.keep)
        spread = root(summary.spread**2 + shrunk.target)
    # On columns of unit variance, so that a singular C is resolved alike in any units.
    unit = jnp.ones_like(spread) if any_basis else 1 / where(spread > 0, spread, 1)
    if shrunk.target is not None:
        penalty = shrunk.target * unit * unit
    found = factor(summary.scaled(unit), penalty)

    between, null = held(classes.between_rows * unit), found.null
    if any_basis:
        count = min(len(between), len(unit))
        null = dot(null, flip(principal_axes(dot(between, null), count, summary.data_epsilon)[1]))
    apart = dot(between, null)
    squares = short_sum(apart * apart)
    # Noise in a null direction lets some of the live ones leak into it.
    leak = 1 + short_sum(short_sum(dot(between, found.root) ** 2))
    noise = short_sum((null * found.noise[:, None]) ** 2)
    separates = squares > DATA_ROUNDINGS**2 * lax.stop_gradient(noise * leak)
    # Slightly different floors keep several separators from tying.
    steps = places(len(squares), unit).astype(unit.dtype) / len(squares)
    floors = separator_floor(summary.data_epsilon) * (1 + steps)
    gain = where(separates, lax.rsqrt(where(separates, squares, 1) * floors), 0)
    separators = null * held(gain)
    whole = jnp.concatenate([found.root, separators], 1) if any_basis else found.root + separators
    return held(whole * unit[:, None]), found


def discriminants(
    summary: Summary, shrunk: Shrunk, classes: Classes, k: int, any_basis: bool = False
) -> Solution:
    """With w = F v, S_B w = λ S_W w says that v is a principal axis of the whitened class means."""
    return lanewise(
        partial(_discriminants, k=k, any_basis=any_basis),
        max(summary.lane_size, len(summary.weights) + 4),
        summary,
        shrunk,
        classes,
    )


def _discriminants(
    summary: Summary, shrunk: Shrunk, classes: Classes, k: int, any_basis: bool
) -> Solution:
    whiten, found = whitening(summary, shrunk, classes, any_basis)
    values, axes, status = principal_axes(
        dot(held(classes.between_rows), whiten), k, summary.data_epsilon
    )
    directions = dot(axes, flip(whiten))
    status |= classes.status | flag(found.deficient, Status.RANK_DEFICIENT)
    status |= flag(~(found.error <= TRUSTED_ERROR), Status.ILL_CONDITIONED)
    return Solution(
        values,
        orientation(directions, summary.data_epsilon) * directions,
        class_slopes(whiten, classes),
        unless_invalid(classes.valid, status),
    )


def class_slopes(whiten: Array, classes: Classes) -> Array:
    return dot(dot(classes.offsets, whiten), flip(whiten))


def principal_axes(means: Array, k: int, data_epsilon: Array) -> tuple[Array, Array, Array]:
    """The first k eigenvalues and axes of whitened `between_rows`, and the status of a tie."""
    singular, axes = small_svd(lax.stop_gradient(means))
    noise = resolution(singular) * singular[0]
    error = noise * (2 * singular + noise)
    every, kept = (
        judged(singular**2, axes, error, None, n, data_epsilon) for n in (len(singular), k)
    )
    values, axes = differentiable_pairs(every, means, True)
    return values[:k], axes[:k], kept.status & Status.TIED_EIGENVALUES.value
