"""Linear discriminant analysis by descent."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ... import losses
from ..._api import arrays
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.result import key_names
from ..._descent.objective import Objective
from ..._descent.settings import DEFAULT_STEPS, Controls, Settings
from ..._descent.stages import fit_by_descent
from ..._descent.stopping import NEAR
from ..._descent.subspace import (
    Covariance,
    Ratio,
    Words,
    covariance_of,
    gram_times,
    in_words,
    orthonormal,
    ratio_objective,
    weak_beside,
)
from ..._descent.summaries import Packed, summarise_for_steps
from ..._descent.trace import Trace
from ..._descent.verdict import Ending, solve_with_bound, with_derivative_of_optimum
from ..._factor.pairs import flagged_at_ties, oriented, principal_axes
from ..._factor.tolerances import NEGLIGIBLE, separator_floor
from ..._linalg.iterations import Operator
from ..._math.arithmetic import (
    as_diagonal,
    epsilon,
    norm,
    normal_noise,
    promote,
    reciprocal,
    safe_sqrt,
    zero_unless,
)
from ..._math.rows import Rows
from ..._stats.summary import Summary
from ..._status import Status, flag, has, unless_invalid
from .classes import Classes, weigh_classes
from .closed_form import discriminate
from .fit import LDAFit, check_options, component_count, labelled, lda_fit
from .shrinkage import Shrunk, by_amount, ledoit_wolf
from .solve import Discriminants, discriminants


def lda_gd(
    X: Data,
    y: Data,
    n_classes: int | str | None = None,
    *,
    n_components: int | None = None,
    weights: Data = None,
    priors: Data = None,
    shrinkage: Any = 0.0,
    optimizer: Any = None,
    steps: int = DEFAULT_STEPS,
    tol: Any = None,
    gradient: str | Callable[..., Any] = "autodiff",
    batch_size: int | None = None,
    init: Any = None,
    key: Array | None = None,
    progress: bool = False,
    keep_iterates: bool = False,
) -> tuple[LDAFit, Trace]:
    """`lda` by ascent on `losses.fisher`, with the options of `ols_gd`.

    Predictions need every direction, so the run finds the span of all of them, whatever
    `n_components` is. It starts from `init` (a fit, or its directions), or else near the class
    means. A small eigenproblem then orders the directions within that span.

    >>> import jaxlinear as jl
    >>> jl.lda_gd([[0], [2], [4], [6]], [0, 0, 1, 1])[0].eigenvalues.round(4).tolist()
    [4.0]
    """
    table, classes, n_classes = labelled(X, y, weights, n_classes)
    rows = table.rows
    *amounts, auto = check_options(classes.table, n_classes, priors, shrinkage, table.dtype)
    k = component_count(n_components, n_classes, min(rows.X.shape))
    most = min(n_classes - 1, *rows.X.shape)
    if init is not None:
        init = arrays.matrix(getattr(init, "directions", init), "init")
        shape = (min(len(init), most), rows.X.shape[1])
        init = arrays.shaped(init, "init", shape, rows.X.dtype)
    fit, trace = fit_by_descent(
        _LDA(k, auto, n_classes), rows, *amounts, fewest_rows=n_classes,
        random_start=init is None or len(init) < most, init=init, optimizer=optimizer, steps=steps,
        tol=tol, gradient=gradient, batch_size=batch_size, key=key, progress=progress,
        keep_iterates=keep_iterates,
    )  # fmt: skip
    return table.deliver(
        flagged_at_ties(fit, fit.eigenvalues),
        amounts={"priors": amounts[0]},
        **key_names(classes, "classes"),
    ), trace


class _Scatters(NamedTuple):
    """Both covariances, of columns with unit within-class variance."""

    pooled: Covariance
    keep: Array
    diagonal: Array  # what shrinkage adds, or a floor for a column with no variance
    between_rows: Array
    inverse_scale: Array

    def between(self, vectors: Array) -> Array:
        return gram_times(self.between_rows, vectors)

    def within(self, rows: Rows, batch: Rows | None = None) -> Operator:
        times = self.pooled.operator(rows, batch)
        return lambda vectors: self.keep * times(vectors) + self.diagonal[:, None] * vectors

    def matrices(self, dtype: Any) -> tuple[Words, Words] | None:
        if self.pooled.matrix is None:
            return None
        within = self.keep * sum(promote(self.pooled.matrix)) + as_diagonal(self.diagonal)
        return in_words(self.between_rows.T @ self.between_rows, dtype), in_words(within, dtype)


Given = tuple[Rows, Array | None, Array | None]  # the rows, the priors and the shrinkage


class _Prepared(NamedTuple):
    start: Array
    scatters: _Scatters
    ratio: Ratio
    exact: Discriminants
    doubt: Array  # a bound on the relative error of that
    packed: Packed


@dataclasses.dataclass(frozen=True)
class _LDA:
    """LDA as a `Model` for the descent loop."""

    k: int
    auto: bool
    n_classes: int

    def prepare(self, data: Given, controls: Controls) -> _Prepared:
        X = data[0].X
        noise = normal_noise(controls.key, (X.shape[1], min(self.n_classes - 1, *X.shape)), X.dtype)
        return _prepare(*data, noise, controls.init, **vars(self))

    def objective(self, data: Given, problem: _Prepared, settings: Settings) -> Objective:
        rows, scatters = data[0], problem.scatters
        return ratio_objective(
            lambda batch: (scatters.between, scatters.within(rows, batch)),
            problem.ratio,
            scatters.pooled.reweighted(rows),
            lambda params: (params * scatters.inverse_scale[:, None]).T,
            settings,
            settings.own_gradient,
        )

    def judge(self, data: Given, problem: _Prepared, ending: Ending) -> tuple[LDAFit, Array]:
        known = problem.packed, problem.exact, problem.doubt, ending, problem.ratio.valid
        fit, gap = _with_status(*data, *known, **vars(self))
        return with_derivative_of_optimum(fit, partial(discriminate, **vars(self)), *data), gap


def _make_problem(
    rows: Rows,
    priors: Array | None,
    shrinkage: Array | None,
    auto: bool,
    n_classes: int,
    packed: Packed = None,
) -> tuple[_Scatters, Summary, Shrunk, Classes, Array, Packed]:
    """The array is whether the within-class covariance is plainly singular."""
    rows, automatic = ledoit_wolf(rows, n_classes) if auto else (rows, None)
    summary, packed = summarise_for_steps(rows, n_classes, packed)
    shrunk = automatic or by_amount(summary, shrinkage)
    classes, eps = weigh_classes(summary, shrunk, priors), summary.data_epsilon
    keep = jnp.ones_like(eps) if shrunk.keep is None else shrunk.keep
    target = jnp.zeros_like(summary.rounding) if shrunk.target is None else shrunk.target
    variances, apart = keep * summary.variances + target, norm(classes.between_rows)
    flat = safe_sqrt(variances) <= summary.mean_error
    floor = jnp.where(flat & (apart > summary.mean_error), separator_floor(eps) * apart**2, 0)
    inverse_scale = reciprocal(safe_sqrt(jnp.where(flat, floor, variances)))
    scatters = _Scatters(
        covariance_of(rows, summary, jnp.where(flat, 0, inverse_scale)),
        keep,
        jnp.where(inverse_scale > 0, (target + floor) * inverse_scale**2, 1),
        classes.between_rows * inverse_scale,
        inverse_scale,
    )
    short = jnp.any(target == 0) & (
        summary.count - jnp.sum(classes.priors > 0) < len(inverse_scale)
    )
    return scatters, summary, shrunk, classes, jnp.any(flat) | short, packed


def _best_in(
    span: Array, scatters: _Scatters, rows: Rows, classes: Classes, k: int
) -> Discriminants:
    """The directions within a span of the rescaled columns."""
    basis, eps = orthonormal(span, scatters.within(rows)), jnp.asarray(epsilon(rows.X), float)
    values, axes, status = principal_axes(scatters.between_rows @ basis, k, eps)
    basis *= scatters.inverse_scale[:, None]
    coef = classes.offsets @ basis @ basis.T
    return Discriminants(values[:k], oriented(axes @ basis.T, eps), coef, status)


@compiled_fit("k", "auto", "n_classes")
def _prepare(
    rows: Rows,
    priors: Array | None,
    shrinkage: Array | None,
    noise: Array,
    init: Array | None,
    *,
    k: int,
    auto: bool,
    n_classes: int,
) -> _Prepared:
    scatters, summary, shrunk, classes, singular, packed = _make_problem(
        rows, priors, shrinkage, auto, n_classes
    )
    matrices = scatters.matrices(rows.X.dtype)
    frozen, rows, summary, shrunk, classes = lax.stop_gradient(
        (scatters, rows, summary, shrunk, classes)
    )
    within, means, valid = frozen.within(rows), frozen.between_rows.T, classes.valid
    if matrices is not None:
        exact, doubt = discriminants(summary, shrunk, classes, k), jnp.zeros(())
    else:
        used, floor = frozen.inverse_scale > 0, jnp.min(frozen.diagonal)
        span, errors = solve_with_bound(within, means, used, floor)
        exact = _best_in(span, frozen, rows, classes, k)
        doubt = jnp.max(errors * reciprocal(norm(span)))
    exact = exact._replace(
        status=exact.status | classes.status | flag(singular, Status.RANK_DEFICIENT)
    )

    # Like the class means, noise that has been through C lies in the span of the data.
    start, fixed = within(noise), orthonormal(means)
    start *= reciprocal(norm(start))
    if start.shape == means.shape:
        start = fixed + 0.1 * start
    std = reciprocal(frozen.inverse_scale)
    if init is not None:
        valid &= jnp.all(jnp.isfinite(init))
        start = jnp.hstack([init.T * std[:, None], start[:, len(init) :]])
    start = orthonormal(lax.stop_gradient(start), within)

    ratios = jnp.sum((exact.directions @ classes.between_rows.T) ** 2, 1)
    axes = zero_unless(ratios > NEGLIGIBLE**2 * ratios[0], (exact.directions * std).T)
    axes = jnp.pad(axes * reciprocal(norm(axes)), [(0, 0), (0, start.shape[1])])
    ratio = Ratio(
        matrices,
        share=reciprocal(losses.fisher(start, frozen.between, within)),
        loss_unit=jnp.ones(()),
        maximum=jnp.sum(ratios),
        axes=axes[:, : start.shape[1]],
        is_unique=~has(exact.status, Status.RANK_DEFICIENT) & (doubt <= NEAR),
        fixed=fixed,
        weak=None if matrices is None else weak_beside(fixed, matrices[1]),
        valid=valid,
    )
    return _Prepared(start, scatters, ratio, exact, doubt, packed)


@compiled_fit("k", "auto", "n_classes")
def _with_status(
    rows: Rows,
    priors: Array | None,
    shrinkage: Array | None,
    packed: Packed,
    exact: Discriminants,
    doubt: Array,
    ending: Ending,
    valid: Array,
    *,
    k: int,
    auto: bool,
    n_classes: int,
) -> tuple[LDAFit, Array]:
    scatters, _, _, classes, *_ = _make_problem(rows, priors, shrinkage, auto, n_classes, packed)
    found, status = _best_in(ending.params, scatters, rows, classes, k), exact.status
    unique = ~has(status, Status.RANK_DEFICIENT | Status.TIED_EIGENVALUES)
    std = reciprocal(scatters.inverse_scale)
    best = exact.directions[:k]
    alike = jnp.sum(found.directions[:k] * best * std**2, 1)
    signs = jnp.where(jnp.pad(alike, (0, len(found.directions) - k)) < 0, -1.0, 1.0)[:, None]
    # The run does not see a class whose prior is zero.
    coef = jnp.where(classes.priors[:, None] > 0, found.coef, exact.coef)
    # Where the class means span fewer directions, the run's other ones are arbitrary. They are
    # zero as in the closed form, whose derivative the fit takes.
    spanned = jnp.any(exact.directions[: len(signs)] != 0, 1, keepdims=True)
    found = found._replace(directions=zero_unless(spanned, signs * found.directions), coef=coef)
    least = NEGLIGIBLE**2 * exact.eigenvalues[0]
    turned = norm((found.directions[:k] - best) * std, 1)
    turned *= reciprocal(norm(best * std, 1))
    moved = jnp.abs(found.eigenvalues - exact.eigenvalues)
    moved *= reciprocal(jnp.maximum(exact.eigenvalues, least))
    slopes = norm(((found.coef - exact.coef) * std).ravel())
    slopes *= reciprocal(norm((exact.coef * std).ravel()))
    of_pairs = jnp.maximum(jnp.where(exact.eigenvalues > least, turned, 0), moved)
    gap = lax.stop_gradient(jnp.maximum(jnp.max(of_pairs), slopes) + doubt)
    status = unless_invalid(valid, status | ending.status(gap, unique))
    return lda_fit(found._replace(status=status), classes, rows.X.dtype), gap
