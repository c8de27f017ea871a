"""Fisher's directions: whiten the within-class covariance, then find the class means' axes."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.covariance import Factored
from .._core.eigen import Spectrum, differentiable_pairs, orientation
from .._core.implicit import with_derivative
from .._core.rank import in_range, resolution, triangle_from_moments
from .._core.rows import Rows, triangle
from .._core.status import Status, flag, unless_invalid
from .._core.summarize import differentiate_summary, summarize_and_solve
from .._core.summary import Summary
from .._kernels.arithmetic import dot, epsilon
from .._kernels.batching import retry, tiled
from .._kernels.spectral import small_svd
from .classes import Classes, weigh_classes
from .shrinkage import Shrunk, resolve
from .whitening import Whitening, by_cholesky, by_svd, differentiable_root


class Solution(NamedTuple):
    eigenvalues: Array  # (k,)
    directions: Array  # (k, d)
    coef: Array  # (classes, d): C⁻¹ times each offset
    status: Array


def _within_covariance(summary: Summary, shrunk: Shrunk) -> Array:
    covariance = summary.cleared(shrunk.valid).covariance.high
    return shrunk.keep * covariance + shrunk.target[None] * jnp.eye(
        len(covariance), dtype=covariance.dtype
    )


Amount = Array | Shrunk


def _by_cholesky(summary: Summary, priors: Array | None, amount: Amount) -> tuple[Whitening, Array]:
    """The whitening, and whether it must be redone."""
    shrunk = resolve(summary, amount)
    whitening, sound = by_cholesky(_within_covariance(summary, shrunk), summary.level)
    return whitening, weigh_classes(summary, shrunk, priors).valid & ~sound


def _by_svd(
    top: Array, summary: Summary, priors: Array | None, amount: Amount, squared: bool
) -> Whitening:
    shrunk = resolve(summary, amount)
    within_rows = jnp.vstack([jnp.diag(jnp.sqrt(shrunk.target)), jnp.sqrt(shrunk.keep) * top])
    between_rows = weigh_classes(summary, shrunk, priors).between_rows
    added = jnp.sum(shrunk.target > 0) - jnp.sum(shrunk.class_weights > 0)
    most = summary.size.high + added.astype(top.dtype)
    return by_svd(within_rows, between_rows, epsilon(top) * summary.level, most, squared)


def solve_tall(
    rows: Rows,
    priors: Array | None,
    amount: Amount,
    n_classes: int,
    k: int,
    extra: Array | None = None,
) -> tuple[Solution, Classes]:
    """`extra` is zero, and its derivative is added to that of the within-class covariance."""

    def first_attempt(
        summary: Summary, priors: Array | None, amount: Amount
    ) -> tuple[Summary, Whitening, Array]:
        return summary.without_covariance(), *_by_cholesky(summary, priors, amount)

    def from_rows(rows: Rows, summary: Summary, priors: Array | None, amount: Amount) -> Whitening:
        top = triangle(rows, summary.total, summary.mean).top
        return _by_svd(top, summary, priors, amount, squared=False)

    frozen_rows, *options = lax.stop_gradient((rows, priors, amount))
    summary, (brief, whitening, needed) = summarize_and_solve(
        first_attempt, frozen_rows, *options, n_classes=n_classes
    )
    # Only derivatives read the whole summary, so otherwise a batch does not store it.
    brief = brief._replace(mean=summary.mean)
    whitening = retry(needed, whitening, from_rows, frozen_rows, brief, *options)
    found = tiled(partial(_fisher, k=k), whitening, brief, *options)
    return _differentiate(
        found, whitening, differentiate_summary(summary, rows), priors, amount, k, extra
    )


def solve_summary(
    summary: Summary, priors: Array | None, amount: Amount, k: int
) -> tuple[Solution, Classes]:
    """The same from moments alone, which have squared the condition number."""

    def from_matrix(summary: Summary, priors: Array | None, amount: Amount) -> Whitening:
        top = triangle_from_moments(summary.covariance.high).top
        whitening = _by_svd(top, summary, priors, amount, squared=True)
        lost = jnp.any((summary.variances > 0) & ~in_range(summary.variances))
        return whitening._replace(status=whitening.status | flag(lost, Status.ILL_CONDITIONED))

    frozen = lax.stop_gradient((summary, priors, amount))
    whitening, needed = tiled(_by_cholesky, *frozen)
    whitening = retry(needed, whitening, from_matrix, *frozen)
    found = tiled(partial(_fisher, k=k), whitening, *frozen)
    return _differentiate(found, whitening, summary, priors, amount, k, None)


Found = tuple[Solution, Classes, Spectrum]


def _fisher(
    whitening: Whitening, summary: Summary, priors: Array | None, amount: Amount, k: int
) -> Found:
    """With w = F v, S_B w = λ S_W w says that v is a principal axis of the whitened class means."""
    classes = weigh_classes(summary, resolve(summary, amount), priors)
    root = jnp.where(classes.valid, whitening.root, 0)
    singular, axes = small_svd(dot(classes.between_rows, root))
    noise = resolution(singular, squared=False) * singular[0]
    spectrum = Spectrum(singular**2, axes, 2 * singular * noise + noise**2)
    signs = orientation(dot(axes, root.T))
    spectrum = spectrum._replace(vectors=signs * axes)
    status = (
        classes.status | whitening.status | flag(spectrum.tied_after(k), Status.TIED_EIGENVALUES)
    )
    numbers = _unwhiten(spectrum.values[:k], spectrum.vectors[:k], root, classes)
    return Solution(*numbers, unless_invalid(classes.valid, status)), classes, spectrum


def _unwhiten(
    values: Array, axes: Array, root: Array, classes: Classes
) -> tuple[Array, Array, Array]:
    return values, dot(axes, root.T), dot(dot(classes.offsets, root), root.T)


def _differentiate(
    found: Found,
    whitening: Whitening,
    summary: Summary,
    priors: Array | None,
    amount: Amount,
    k: int,
    extra: Array | None,
) -> tuple[Solution, Classes]:
    """The steps of `_fisher` again, each with its derivative."""
    solution, classes, spectrum = found

    def steps(_: object, __: object, moved: Any) -> tuple[Any, Any]:
        whitening, spectrum, summary, priors, amount, extra = moved
        shrunk = resolve(summary, amount)
        classes = weigh_classes(summary, shrunk, priors)
        within = _within_covariance(summary, shrunk) + (0 if extra is None else extra)
        whitening = jax.tree.map(lambda leaf: jnp.where(classes.valid, leaf, 0), whitening)
        root = differentiable_root(whitening, within, classes.between_rows)
        whitened = dot(classes.between_rows, root)
        between = Factored(whitened, whitened[:, :0], jnp.ones_like(whitened[:, 0]))
        pairs = differentiable_pairs((spectrum.values[:k], spectrum.vectors[:k]), spectrum, between)
        return _unwhiten(*pairs, root, classes), classes[:3]

    inputs = whitening, spectrum, summary, priors, amount, extra
    (values, directions, coef), (priors, centre, offsets) = with_derivative(
        steps, (solution[:3], classes[:3]), inputs
    )
    return Solution(values, directions, coef, solution.status), Classes(
        priors, centre, offsets, classes.status
    )
