"""Linear discriminant analysis by descent."""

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
from ..._descent.loop import minimise
from ..._descent.settings import DEFAULT_STEPS, Controls, Settings, run
from ..._descent.subspace import Covariance, covariance_of, gram_times, orthonormal, ratio_objective
from ..._descent.summaries import Packed, steps_on_moments, summarise_for_steps
from ..._descent.trace import Trace, exported
from ..._descent.verdict import Ending, solve_with_bound, with_derivative_of_optimum
from ..._factor.pairs import flagged_at_ties, oriented, principal_axes
from ..._factor.tolerances import NEGLIGIBLE, separator_floor
from ..._linalg.iterations import Operator
from ..._math.arithmetic import norm, normal_noise, reciprocal, safe_sqrt
from ..._math.rows import Rows
from ..._stats.summary import Summary
from ..._status import Status, flag, unless_invalid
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
    fit, trace, hint = run(
        _fit, rows, *amounts, static={"auto": auto, "n_classes": n_classes, "k": k},
        fewest_rows=n_classes, init=init, optimizer=optimizer, steps=steps, tol=tol,
        gradient=gradient, batch_size=batch_size, key=key, progress=progress,
        keep_iterates=keep_iterates, random_start=init is None or len(init) < most,
    )  # fmt: skip
    return table.deliver(
        flagged_at_ties(fit, fit.eigenvalues),
        hint=hint,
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


def _fit(
    rows: Rows,
    priors: Array | None,
    shrinkage: Array | None,
    controls: Controls,
    *,
    settings: Settings,
    k: int,
    auto: bool,
    n_classes: int,
) -> tuple[LDAFit, Trace, Array]:
    shape = rows.X.shape[1], min(n_classes - 1, *rows.X.shape)
    noise = normal_noise(controls.key, shape, rows.X.dtype)
    problem, static = (rows, priors, shrinkage), {"auto": auto, "n_classes": n_classes}
    scatters, start, share, valid, packed = _prepare(*problem, noise, controls.init, **static)
    objective = ratio_objective(
        lambda batch: (scatters.between, scatters.within(rows, batch)),
        start,
        share,
        jnp.ones_like(share),
        scatters.pooled.matrix is not None,
        settings,
        settings.own_gradient,
    )
    ending, trace = minimise(objective, start, scatters.pooled.reweighted(rows), controls, settings)
    fit = _with_status(*problem, packed, ending, valid, k=k, **static)
    fit = with_derivative_of_optimum(fit, partial(discriminate, k=k, **static), *problem)
    trace = exported(trace, valid, lambda params: (params * scatters.inverse_scale[:, None]).T)
    return fit, trace, ending.mismatch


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


@compiled_fit("auto", "n_classes")
def _prepare(
    rows: Rows,
    priors: Array | None,
    shrinkage: Array | None,
    noise: Array,
    init: Array | None,
    *,
    auto: bool,
    n_classes: int,
) -> tuple[_Scatters, Array, Array, Array, Packed]:
    scatters, _, _, classes, _, packed = _make_problem(rows, priors, shrinkage, auto, n_classes)
    within, means, valid = scatters.within(rows), scatters.between_rows.T, classes.valid
    # Like the class means, noise that has been through C lies in the span of the data.
    start = within(noise)
    start *= reciprocal(norm(start))
    if start.shape == means.shape:
        start = means * reciprocal(norm(means)) + 0.1 * start
    if init is not None:
        valid &= jnp.all(jnp.isfinite(init))
        start = jnp.hstack(
            [init.T * reciprocal(scatters.inverse_scale)[:, None], start[:, len(init) :]]
        )
    start = orthonormal(lax.stop_gradient(start), within)
    share = reciprocal(lax.stop_gradient(losses.fisher(start, scatters.between, within)))
    return scatters, start, share, valid, packed


@compiled_fit("k", "auto", "n_classes")
def _with_status(
    rows: Rows,
    priors: Array | None,
    shrinkage: Array | None,
    packed: Packed,
    ending: Ending,
    valid: Array,
    *,
    k: int,
    auto: bool,
    n_classes: int,
) -> LDAFit:
    scatters, summary, shrunk, classes, singular, _ = _make_problem(
        rows, priors, shrinkage, auto, n_classes, packed
    )
    within, inverse_scale, eps = scatters.within(rows), scatters.inverse_scale, summary.data_epsilon

    def best_in(span: Array) -> Discriminants:
        basis = orthonormal(span, within)
        values, axes, status = principal_axes(scatters.between_rows @ basis, k, eps)
        directions, basis = axes @ basis.T * inverse_scale, basis * inverse_scale[:, None]
        coef = classes.offsets @ basis @ basis.T
        return Discriminants(values[:k], oriented(directions, eps), coef, status)

    found = best_in(ending.params)
    doubt: Any
    if steps_on_moments(rows):
        exact, doubt = lax.stop_gradient(discriminants(summary, shrunk, classes, k)), 0
    else:
        means, floor = lax.stop_gradient((scatters.between_rows.T, jnp.min(scatters.diagonal)))
        frozen = lax.stop_gradient(scatters).within(lax.stop_gradient(rows))
        span, doubt = solve_with_bound(frozen, means, inverse_scale > 0, floor)
        exact, doubt = lax.stop_gradient(best_in(span)), jnp.max(doubt * reciprocal(norm(span)))
    status = exact.status | classes.status | flag(singular, Status.RANK_DEFICIENT)
    unique = status & (Status.RANK_DEFICIENT | Status.TIED_EIGENVALUES).value == 0

    std = reciprocal(inverse_scale)
    best = exact.directions[:k]
    alike = jnp.sum(found.directions[:k] * best * std**2, 1)
    signs = jnp.where(jnp.pad(alike, (0, len(found.directions) - k)) < 0, -1.0, 1.0)[:, None]
    # The run does not see a class whose prior is zero.
    coef = jnp.where(classes.priors[:, None] > 0, found.coef, exact.coef)
    found = found._replace(directions=signs * found.directions, coef=coef)
    least = NEGLIGIBLE**2 * exact.eigenvalues[0]
    turned = norm((found.directions[:k] - best) * std, 1)
    turned *= reciprocal(norm(best * std, 1))
    moved = jnp.abs(found.eigenvalues - exact.eigenvalues)
    moved *= reciprocal(jnp.maximum(exact.eigenvalues, least))
    slopes = norm(((found.coef - exact.coef) * std).ravel())
    slopes *= reciprocal(norm((exact.coef * std).ravel()))
    of_pairs = jnp.maximum(jnp.where(exact.eigenvalues > least, turned, 0), moved)
    gap = jnp.maximum(jnp.max(of_pairs), slopes) + doubt
    status = unless_invalid(valid, status | ending.status(gap, unique))
    return lda_fit(found._replace(status=status), classes, rows.X.dtype)
