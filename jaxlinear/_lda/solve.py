"""Fisher's directions: whiten the within-class covariance, then take the axes of the class means."""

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
from .._kernels.arithmetic import dot, epsilon, reciprocal, root
from .._kernels.batching import retry, tiled
from .._kernels.compensated import Pair
from .._kernels.spectral import small_svd, svd
from . import shrinkage as shrinkages
from .shrinkage import Shrunk
from .whitening import Whitening, by_cholesky, by_svd, differentiable_root


class Classes(NamedTuple):
    priors: Array  # (classes,); 0 for an absent class
    centre: Array  # (d,)
    offsets: Array  # (classes, d): the class means less the centre
    status: Array

    @property
    def between_rows(self) -> Array:
        """One row fewer than there are classes, with the between-class covariance as products."""
        amplitudes = root(self.priors)[:, None]
        rows = amplitudes * self.offsets
        # Σ √πₖ·rowₖ = 0, so a reflection of √π onto the first axis empties the first row.
        return rows[1:] - amplitudes[1:] * (rows[:1] / (1 + amplitudes[:1]))


class Solution(NamedTuple):
    eigenvalues: Array  # (k,)
    directions: Array  # (k, d)
    coef: Array  # (classes, d): C⁻¹ times each offset
    status: Array


def weigh_classes(summary: Summary, shrunk: Shrunk, priors: Array | None) -> Classes:
    present = shrunk.class_weights > 0
    given = shrunk.class_weights if priors is None else priors
    valid = (
        shrunk.valid & jnp.all((given >= 0) & jnp.isfinite(given)) & jnp.any(present & (given > 0))
    )
    given = jnp.where(valid & present, given, 0)
    priors = given * reciprocal(jnp.sum(given))
    status = unless_invalid(valid, flag(~jnp.all(present), Status.EMPTY_CLASS))
    return Classes(priors, *summary.cleared(valid).class_offsets(priors), status)


def _valid(classes: Classes) -> Array:
    return classes.status != Status.INVALID_INPUT.value


def within_covariance(summary: Summary, shrunk: Shrunk) -> Array:
    covariance = summary.cleared(shrunk.valid).covariance.high
    return shrunk.keep * covariance + shrunk.target[None] * jnp.eye(
        len(covariance), dtype=covariance.dtype
    )


def solve_rows(
    rows: Rows, priors: Array | None, shrinkage: Array | None, n_classes: int, k: int
) -> tuple[Solution, Classes]:
    """A `shrinkage` of None stands for Ledoit and Wolf's."""
    amount: Array | Shrunk
    if shrinkage is None:
        rows, amount = shrinkages.ledoit_wolf(rows, n_classes)
    else:
        amount = shrinkage
    if rows.wide:
        return _solve_wide(rows, priors, amount, n_classes, k)
    return _solve_tall(rows, priors, amount, n_classes, k)


def resolve(summary: Summary, amount: Array | Shrunk) -> Shrunk:
    return amount if isinstance(amount, Shrunk) else shrinkages.fixed(summary, amount)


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
    return posed, whitening, _valid(classes) & ~sound


def _stable_whitening(top: Array, posed: _Posed, squared: bool) -> Whitening:
    shrunk, classes, level, most = posed
    within_rows = jnp.vstack([jnp.diag(jnp.sqrt(shrunk.target)), jnp.sqrt(shrunk.keep) * top])
    return by_svd(within_rows, classes.between_rows, epsilon(level) * level, most, squared)


def _solve_tall(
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
    valid, between_rows = _valid(classes), classes.between_rows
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


def _solve_wide(
    rows: Rows, priors: Array | None, amount: Array | Shrunk, n_classes: int, k: int
) -> tuple[Solution, Classes]:
    """Solve in the span of the rows, which holds the answer, and form no d×d matrix."""
    summary = summaries.differentiable_summary(rows, n_classes, covariance=False)
    shrunk = resolve(summary, amount)
    classes = weigh_classes(summary, shrunk, priors)
    valid = _valid(classes)
    rows, summary = rows.cleared(valid), summary.cleared(valid)
    centre = classes.centre[None]
    centred = rows._replace(labels=None).centred(Pair(centre, jnp.zeros_like(centre)))
    centred -= (
        dot(rows.shares(summary.total), centred)[None]
        * (rows.row_weights() != 0).astype(centre.dtype)[:, None]
    )

    # With D the shrinkage target, C⁻¹ maps the span of the rows into D⁻¹ times that span.
    penalised = jnp.all(shrunk.target > 0)
    variances = summary.variances + dot(classes.priors, classes.offsets**2)
    blur = epsilon(centre) * jnp.max(jnp.abs(summary.mean.high), 0)
    metric = jnp.where(penalised, shrunk.target, jnp.where(variances > blur**2, variances, 0))
    unit = reciprocal(root(metric))

    def combinations(scaled: Array, most: Array) -> Array:
        left, values, _ = svd(scaled)
        real = (values > resolution(values, False) * values[0]) & (
            jnp.arange(len(values), dtype=most.dtype) < most
        )
        return left * jnp.where(real, reciprocal(values), 0)[None]

    scaled = centred * unit[None]
    blank = jnp.zeros((len(scaled), len(scaled)), scaled.dtype)
    mix = retry(valid, blank, combinations, *lax.stop_gradient((scaled, summary.size.high - 1)))
    orthonormal = dot(scaled.T, mix)
    basis = orthonormal * unit[:, None]
    unused = jnp.all(mix == 0, 0)
    target = jnp.where(penalised | unused, 1, 0).astype(unit.dtype)
    # The target is the identity in this basis, but the derivative needs it as a function.
    gram = jnp.where(penalised, dot(orthonormal.T, orthonormal), 0)
    reduced = rows._replace(X=dot(centred, basis))
    solution, _ = _solve_tall(
        reduced,
        priors,
        shrunk._replace(target=target),
        n_classes,
        k,
        gram - lax.stop_gradient(gram),
    )
    status = unless_invalid(valid, solution.status | flag(~penalised, Status.RANK_DEFICIENT))
    lifted = (dot(part, basis.T) for part in (solution.directions, solution.coef))
    return Solution(solution.eigenvalues, *lifted, status), classes
