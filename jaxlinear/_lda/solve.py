"""Fisher's directions: whiten the within-class covariance, then find the class means' axes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core import summary as summaries
from .._core.covariance import Factored
from .._core.eigen import Spectrum, differentiable_pairs
from .._core.rank import in_range, resolution, triangle_from_moments
from .._core.rows import Rows, triangle
from .._core.status import Status, flag, unless_invalid
from .._core.summary import Summary
from .._kernels.arithmetic import dot, epsilon
from .._kernels.batching import retry, tiled
from .._kernels.compensated import Pair
from .._kernels.spectral import small_svd
from .classes import Classes, weigh_classes
from .shrinkage import Shrunk, resolve
from .whitening import Whitening, by_cholesky, by_svd, differentiable_root


class Solution(NamedTuple):
    eigenvalues: Array  # (k,)
    directions: Array  # (k, d)
    coef: Array  # (classes, d): C⁻¹ times each offset
    status: Array


def within_covariance(summary: Summary, shrunk: Shrunk) -> Array:
    covariance = summary.cleared(shrunk.valid).covariance.high
    return shrunk.keep * covariance + shrunk.target[None] * jnp.eye(
        len(covariance), dtype=covariance.dtype
    )


class _Posed(NamedTuple):
    """What the stable whitening needs beside the rows or moments."""

    shrunk: Shrunk
    classes: Classes
    level: Array  # (d,): the size of each column's values
    most: Array  # a bound on the rank


def _first_attempt(
    summary: Summary, priors: Array | None, amount: Array | Shrunk
) -> tuple[_Posed, Whitening, Array]:
    shrunk = resolve(summary, amount)
    classes = weigh_classes(summary, shrunk, priors)
    level = jnp.max(jnp.abs(summary.mean.high), 0)
    whitening, sound = by_cholesky(within_covariance(summary, shrunk), level)
    absent = jnp.sum(shrunk.class_weights > 0) - jnp.sum(shrunk.target > 0)
    posed = _Posed(shrunk, classes, level, summary.size.high - absent.astype(level.dtype))
    return posed, whitening, classes.valid & ~sound


def _stable_whitening(top: Array, posed: _Posed, squared: bool) -> Whitening:
    shrunk, classes, level, most = posed
    within_rows = jnp.vstack([jnp.diag(jnp.sqrt(shrunk.target)), jnp.sqrt(shrunk.keep) * top])
    return by_svd(within_rows, classes.between_rows, epsilon(level) * level, most, squared)


def solve_tall(
    rows: Rows,
    priors: Array | None,
    amount: Array | Shrunk,
    n_classes: int,
    k: int,
    extra: Array | None = None,
) -> tuple[Solution, Classes]:
    def first_attempt(rows: Rows, *options: Array) -> tuple[Summary, _Posed, Whitening, Array]:
        summary = summaries.summarize(rows, n_classes)
        return summary, *_first_attempt(summary, *options)

    def from_rows(rows: Rows, total: Array, mean: Pair, posed: _Posed) -> Whitening:
        return _stable_whitening(triangle(rows, total, mean).top, posed, squared=False)

    frozen = lax.stop_gradient((rows, priors, amount))
    summary, posed, whitening, needed = tiled(first_attempt, *frozen)
    whitening = retry(needed, whitening, from_rows, frozen[0], summary.total, summary.mean, posed)
    return _finish(whitening, summaries.differentiate(summary, rows), priors, amount, k, extra)


def solve_summary(
    summary: Summary, priors: Array | None, amount: Array | Shrunk, k: int
) -> tuple[Solution, Classes]:
    """The same from moments alone, which have squared the condition number."""

    def from_matrix(covariance: Array, posed: _Posed) -> Whitening:
        whitening = _stable_whitening(triangle_from_moments(covariance).top, posed, squared=True)
        squares = jnp.diagonal(covariance)
        lost = jnp.any((squares > 0) & ~in_range(squares))
        return whitening._replace(status=whitening.status | flag(lost, Status.ILL_CONDITIONED))

    frozen = lax.stop_gradient((summary, priors, amount))
    posed, whitening, needed = tiled(_first_attempt, *frozen)
    whitening = retry(needed, whitening, from_matrix, frozen[0].covariance.high, posed)
    return _finish(whitening, summary, priors, amount, k)


def _finish(
    whitening: Whitening,
    summary: Summary,
    priors: Array | None,
    amount: Array | Shrunk,
    k: int,
    extra: Array | None = None,
) -> tuple[Solution, Classes]:
    shrunk = resolve(summary, amount)
    classes = weigh_classes(summary, shrunk, priors)
    valid, between_rows = classes.valid, classes.between_rows
    within = within_covariance(summary, shrunk)
    within = within if extra is None else within + extra
    whitening = jax.tree.map(lambda leaf: jnp.where(valid, leaf, 0), whitening)
    root = differentiable_root(whitening, within, between_rows)

    whitened = dot(between_rows, root)
    singular, axes = tiled(small_svd, lax.stop_gradient(whitened))
    noise = resolution(singular, squared=False) * singular[0]
    spectrum = Spectrum(singular**2, axes, 2 * singular * noise + noise**2)
    between = Factored(whitened, whitened[:, :0], jnp.ones_like(whitened[:, 0]))
    eigenvalues, axes = differentiable_pairs((spectrum.values[:k], axes[:k]), spectrum, between)

    status = (
        classes.status | whitening.status | flag(spectrum.tied_after(k), Status.TIED_EIGENVALUES)
    )
    coef = dot(dot(classes.offsets, root), root.T)
    return Solution(eigenvalues, dot(axes, root.T), coef, unless_invalid(valid, status)), classes
