"""What a model does with eigenpairs: fixing their signs, and differentiating them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._backend import fallback_if
from .._linalg.small import short_max
from .._linalg.spectral import MOST_ROTATED, eigh, small_svd
from .._math.arithmetic import diagonal, epsilon, in_range, reciprocal, safe_sqrt, zero_unless
from .._math.implicit import plus_tangent_of, with_derivative
from .._stats.summary import Summary
from .._status import Status, flag
from .factor import Axes
from .spectrum import Spectrum, with_status
from .tolerances import SIGN_ROUNDINGS, TIE_ROUNDINGS, TRUSTED_ERROR, kept_error, resolution

T = TypeVar("T")
WeightedRows = tuple[Array, Array]


def oriented(vectors: Array, eps: Any) -> Array:
    """Flip each row so that its largest entry, or the first of several that tie, is positive."""
    size = jnp.abs(lax.stop_gradient(vectors))
    largest = size >= (1 - SIGN_ROUNDINGS * eps) * short_max(size)[:, None]
    # Earlier entries get more votes, and a negative one half a vote more, which marks it.
    votes = np.arange(size.shape[1], 0, -1, dtype=size.dtype) + 0.5 * (vectors < 0)
    winner = short_max(jnp.where(largest, votes, 0))[:, None]
    return jnp.where(winner > lax.floor(winner), -vectors, vectors)


def singular_axes(matrix: Array) -> tuple[Array, Array]:
    """Singular values and right vectors of a small matrix, with no derivative. Null ones are 0."""
    matrix = lax.stop_gradient(matrix)
    if len(matrix) <= matrix.shape[1]:
        return small_svd(matrix)
    values, left = small_svd(matrix.T)
    return values, left @ matrix * reciprocal(values)[:, None]


def _by_squares(matrix: Array, rank: Array) -> tuple[Array, Array, Array]:
    """`singular_axes` from `eigh` of the smaller product, and the relative error of that."""
    matrix = lax.stop_gradient(matrix)
    wide = len(matrix) <= matrix.shape[1]
    values, vectors = eigh(matrix @ matrix.T if wide else matrix.T @ matrix)
    real = jnp.arange(len(values)) < rank
    singular = zero_unless(real, safe_sqrt(values))
    axes = zero_unless(real[:, None], vectors)
    axes = axes @ matrix * reciprocal(singular)[:, None] if wide else axes
    errors = jnp.where(in_range(values), resolution(values) / 16 * values[0] / values, jnp.inf)
    return singular, axes, jnp.max(zero_unless(real, errors))


def class_axes(
    rows: Array, k: int, summary: Summary, weighted: WeightedRows
) -> tuple[Array, Array, Array]:
    """`principal_axes` of weighted class means, which add up to zero.

    Many of them go to `eigh` first, since a GPU takes a batch of large SVDs one by one.
    """
    if min(rows.shape) <= MOST_ROTATED:
        return principal_axes(rows, k, summary.data_epsilon, weighted)
    *found, error = _by_squares(rows, jnp.sum(weighted[1] > 0) - 1)
    if not summary.fast:
        needed = error > jnp.maximum(summary.data_epsilon, kept_error(error))
        found = fallback_if(needed & summary.valid, found, lambda: [*singular_axes(rows)])
    values, axes, status = principal_axes(rows, k, summary.data_epsilon, weighted, found)
    vague = summary.fast & (error > TRUSTED_ERROR / 16)
    return values, axes, status | flag(vague, Status.ILL_CONDITIONED)


def principal_axes(
    rows: Array,
    k: int,
    data_epsilon: Array,
    weighted: WeightedRows | None = None,
    known: Sequence[Array] | None = None,
) -> tuple[Array, Array, Array]:
    """The eigenpairs of the cross products of a few rows, and the status of a tie after the kth.

    The derivative is that of `weighted` rows with the same products, if they are given. Their
    `singular_axes` may be `known` already.
    """
    singular, axes = known or singular_axes(rows)
    roundoff = resolution(singular) * singular[0]
    error = roundoff * (2 * singular + roundoff)
    every, kept = (
        with_status(singular**2, axes, error, None, n, data_epsilon) for n in (len(singular), k)
    )
    if weighted is not None:
        every = every._replace(vectors=zero_unless(every.values[:, None] > 0, every.vectors))
    values, axes, _ = _differentiable(every, weighted or (rows, jnp.ones(len(rows))), data_epsilon)
    if weighted is not None:
        values = plus_tangent_of(_new_eigenvalue, values, (weighted, axes))
    return values, axes, kept.status & Status.TIED_EIGENVALUES.value


def _new_eigenvalue(inputs: tuple[WeightedRows, Array]) -> Array:
    """As a weight of zero grows, its row's part outside the axes adds to the first null value."""
    (rows, weights), axes = inputs
    outside = jnp.sum((rows - rows @ axes.T @ axes) ** 2, 1)
    first_null = jnp.arange(len(axes)) == jnp.sum(jnp.any(axes != 0, 1))
    return zero_unless(first_null, zero_unless(weights == 0, weights) @ outside)


def eigenpairs_of(
    found: Spectrum,
    covariance: Array | WeightedRows,
    complete: Callable[..., Spectrum] | None,
    summary: Summary,
) -> Axes:
    """`found`, oriented and with derivatives. The arguments are as for `_differentiable`."""
    eps, (values, vectors, uncertainty, status) = summary.data_epsilon, found
    if summary.fast:  # its rounding mixes close vectors that the data could tell apart
        close = values[:-1] - values[1:] < 2 * (uncertainty[:-1] + uncertainty[1:])
        status |= flag(jnp.any(close & (values[1:] > 0)), Status.ILL_CONDITIONED)
    found = found._replace(vectors=oriented(vectors, eps))
    return Axes(*_differentiable(found, covariance, eps, complete, summary), status)


def _differentiable(
    found: Spectrum,
    covariance: Array | WeightedRows,
    eps: Array,
    complete: Callable[..., Spectrum] | None = None,
    *args: Any,
) -> tuple[Array, Array, Array]:
    """The values, vectors and couplings of `found`, with their derivatives.

    They are those of `covariance`, which is a matrix or rows with their weights. Unless `found` has
    all but a null space, `complete(*args)` must, which only a derivative calls.
    """

    def correction(pairs: tuple[Array, ...], inputs: Any, moved: Any) -> tuple[Array, Array, Array]:
        known, eps, args = lax.stop_gradient(inputs[1:])
        together = _in_one_tie(known, eps)
        if complete is not None:
            k, whole = len(known.values), complete(*args)
            # The kept vectors stay as they are: within a tie another solver could choose others.
            parts = zip(known[:3], whole, strict=False)
            values, vectors, uncertainty = (jnp.concatenate([a, b[k:]]) for a, b in parts)
            known = Spectrum(values, vectors, uncertainty, known.status)
        operators = (_operator(c[0]) for c in (inputs, moved))
        return _correction(pairs, known, together, *operators)

    # Zeros that `vmap` maps, as it does their derivative.
    couplings = zero_unless(found.values[:, None] < 0, found.values)
    return with_derivative(correction, (*found[:2], couplings), (covariance, found, eps, args))


def _in_one_tie(found: Spectrum, eps: Array) -> Array:
    """Which pairs of values tie, (k, k). Values that close would cost a gradient its digits."""
    values, _, uncertainty, _ = found
    apart = (
        values[:-1] - values[1:]
        > uncertainty[:-1] + uncertainty[1:] + TIE_ROUNDINGS * eps * values[1:]
    )
    ties = np.tri(len(values), len(apart), -1, values.dtype) @ apart.astype(values.dtype)
    return ties == ties[:, None]


def _operator(covariance: Array | WeightedRows) -> Callable[[Array], Array]:
    if not isinstance(covariance, tuple):
        return lambda x: covariance @ x
    rows, weights = covariance
    return lambda x: rows.T @ (weights[:, None] * (rows @ x))


# ΣV = VS, where S holds the values, and within a tie the couplings, which are zero. There the basis
# is held still: dS = VᵀdΣV and VᵀdV = 0 on each tie's block, and dV S − Σ dV = dΣ V − V dS. Adding
# λ₁ V VᵀdV to the left side enforces VᵀdV = 0. Only gaps between a kept value and another one
# enter, so ties among the discarded do no harm.
def _correction(
    pairs: tuple[Array, ...],
    spectrum: Spectrum,
    together: Array,
    times: Callable[[Array], Array],
    moved_times: Callable[[Array], Array],
) -> tuple[Array, Array, Array]:
    (values, vectors, couplings), (all_values, basis, uncertainty, _) = pairs, spectrum
    k, columns = len(values), vectors.T
    image = moved_times(columns)
    blocks = zero_unless(together, vectors @ image)

    def shifted(x: Array) -> Array:
        turning = columns @ zero_unless(together, vectors @ x)
        return x * values + x @ couplings - times(x) + all_values[0] * turning

    def solve(_: object, b: Array) -> Array:
        gaps = all_values[:k] - all_values[:, None]
        gaps = jnp.where(jnp.abs(gaps) > uncertainty[:k] + uncertainty[:, None], gaps, 0)
        gaps += all_values[0] * jnp.pad(together, [(0, len(basis) - k), (0, 0)])
        inside = basis @ b
        null = (b - basis.T @ inside) * reciprocal(all_values[:k])
        whole = jnp.sum(basis**2) > len(b) - 0.5
        return basis.T @ (reciprocal(gaps) * inside) + jnp.where(whole, 0, null)

    turned = lax.custom_linear_solve(shifted, image - columns @ blocks, solve, symmetric=True)
    return diagonal(blocks), turned.T, zero_unless(~jnp.eye(k, dtype=bool), blocks)


def flagged_at_ties(fit: T, values: Array, tied: Array | None = None) -> T:
    """Add `TIED_EIGENVALUES` to the fit if it is differentiated where its `values`, (..., k), tie.

    Within a tie, eigenvectors are held still as the data moves. That is right for any function of
    their span and of the values, but not for one that pairs each vector with its own value, such as
    VᵀΛV: the pairs have no derivative to carry it. Unless it is known if they are `tied`, the
    values are positive, and tie when they are close.
    """
    if not isinstance(values, jax.core.Tracer) or values.shape[-1] < 2:
        return fit
    if tied is None:
        close = values[..., :-1] < (1 + 2 * TIE_ROUNDINGS * epsilon(values)) * values[..., 1:]
        tied = jnp.any(close, -1)
    flagged = object.__new__(type(fit))
    status = _flag_ties(vars(fit)["status"], tied, values)
    vars(flagged).update(vars(fit), status=status)  # names and all
    return flagged


@jax.custom_jvp
def _flag_ties(status: Array, tied: Array, values: Array) -> Array:
    return status


@_flag_ties.defjvp
def _flag_ties_jvp(primals: tuple[Array, Array, Array], tangents: Any) -> tuple[Array, Any]:
    status, tied, _ = primals
    return status | flag(tied, Status.TIED_EIGENVALUES), np.zeros(status.shape, jax.dtypes.float0)
