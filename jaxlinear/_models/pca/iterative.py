"""Principal component analysis by descent."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._api import arrays, inputs, options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._descent.loop import minimise
from ..._descent.settings import DEFAULT_STEPS, Controls, Settings, run
from ..._descent.subspace import Covariance, covariance_of, orthonormal, ratio_objective
from ..._descent.summaries import Packed, summarise_for_steps
from ..._descent.trace import Trace, exported
from ..._descent.verdict import Ending, with_derivative_of_optimum
from ..._factor import factorise, summarise
from ..._factor.factor import Axes
from ..._factor.pairs import flagged_at_ties, oriented
from ..._factor.tolerances import TRUSTED_ERROR
from ..._math.arithmetic import (
    as_diagonal,
    diagonal,
    epsilon,
    norm,
    normal_noise,
    reciprocal,
    zero_unless,
)
from ..._math.rows import Rows
from ..._stats.summary import Summary, of_covariance
from ..._status import Status
from .closed_form import components_of
from .fit import PCAFit, column_scale, pca_fit, rescaled


def pca_gd(
    X: Data,
    n_components: int | None = None,
    *,
    weights: Data = None,
    center: bool = True,
    standardize: bool = False,
    whiten: bool = False,
    optimizer: Any = None,
    steps: int = DEFAULT_STEPS,
    tol: Any = None,
    gradient: str | Callable[..., Any] = "autodiff",
    batch_size: int | None = None,
    init: Any = None,
    key: Array | None = None,
    progress: bool = False,
    keep_iterates: bool = False,
) -> tuple[PCAFit, Trace]:
    """`pca` by ascent on `losses.projected_variance`, with the options of `ols_gd`.

    The run finds the span of the components, from `init` (a fit, or its components) or else from
    a random start drawn with `key`. A k×k eigenproblem then orders them within that span.

    >>> import jaxlinear as jl
    >>> jl.pca_gd([[0, 1], [2, 1], [4, 1]], 1)[0].explained_variance.round(4).tolist()
    [4.0]
    """
    table = inputs.table(X, None, weights)
    rows, k = table.rows, components_of(table.rows, n_components)
    if init is not None:
        init = arrays.shaped(
            getattr(init, "components", init), "init", (k, rows.X.shape[1]), rows.X.dtype
        )
    flags = {"center": center, "standardize": standardize, "whiten": whiten}
    fit, trace, hint = run(
        _fit, rows, static={"k": k} | {name: options.boolean(flags[name], name) for name in flags},
        fewest_rows=k + 1, random_start=init is None, init=init, optimizer=optimizer, steps=steps,
        tol=tol, gradient=gradient, batch_size=batch_size, key=key, progress=progress,
        keep_iterates=keep_iterates,
    )  # fmt: skip
    return table.deliver(flagged_at_ties(fit, fit.explained_variance), hint=hint), trace


def _fit(
    rows: Rows,
    controls: Controls,
    *,
    settings: Settings,
    k: int,
    center: bool,
    standardize: bool,
    whiten: bool,
) -> tuple[PCAFit, Trace, Array]:
    shape, dtype = (rows.X.shape[1], k), rows.X.dtype
    start = normal_noise(controls.key, shape, dtype) if controls.init is None else controls.init.T
    covariance, start, total, valid, packed = _prepare(
        rows, start, center=center, standardize=standardize
    )
    own = settings.own_gradient
    objective = ratio_objective(
        lambda batch: (covariance.operator(rows, batch), lambda vectors: vectors),
        start,
        jnp.ones_like(total),
        total,
        covariance.matrix is not None,
        settings,
        own and (lambda a, covariance, _: own(a, covariance)),
    )
    ending, trace = minimise(objective, start, covariance.reweighted(rows), controls, settings)
    flags = {"center": center, "standardize": standardize, "whiten": whiten}
    fit, optimum = _with_status(rows, packed, ending, valid, **flags), partial(_optimum, **flags)
    fit = with_derivative_of_optimum(fit, optimum, rows, lax.stop_gradient(fit.components))
    return fit, exported(trace, valid, jnp.transpose), ending.mismatch


@compiled_fit("center", "standardize", "whiten")
def _optimum(
    rows: Rows, components: Array, *, center: bool, standardize: bool, whiten: bool
) -> PCAFit:
    """The closed form, with the signs of these `components`, and within a tie in their basis."""
    summary = summarise(rows, eigenpairs=len(components)).centred_if(center)
    exact = factorise(rescaled(summary, standardize)).eigenpairs(len(components))
    values, turn = lax.stop_gradient((exact.values, components @ exact.vectors.T))
    turn = zero_unless(jnp.abs(values - values[:, None]) <= TRUSTED_ERROR**2 * values, turn)
    turn *= reciprocal(norm(turn, 1))[:, None]
    moved = turn @ (as_diagonal(exact.values - values) + exact.couplings) @ turn.T
    couplings = moved - as_diagonal(diagonal(moved))
    turned = Axes(values + diagonal(moved), turn @ exact.vectors, couplings, exact.status)
    return pca_fit(turned, summary, standardize, whiten, rows.X.dtype)


def _scaled(rows: Rows, summary: Summary, standardize: bool) -> tuple[Array, Array, Covariance]:
    """The covariance has a trace of 1, so that a learning rate has no units."""
    inverse_scale = reciprocal(column_scale(summary, standardize))
    size = norm(summary.std * inverse_scale)
    return inverse_scale, size, covariance_of(rows, summary, inverse_scale * reciprocal(size))


@compiled_fit("center", "standardize")
def _prepare(
    rows: Rows, start: Array, *, center: bool, standardize: bool
) -> tuple[Covariance, Array, Array, Array, Packed]:
    summary, packed = summarise_for_steps(rows)
    summary = summary.centred_if(center)
    _, size, covariance = _scaled(rows, summary, standardize)
    valid = summary.valid & jnp.isfinite(size) & jnp.all(jnp.isfinite(start))
    total = size**2 * summary.count / jnp.maximum(summary.count - 1, 1)
    return covariance, orthonormal(start), total, valid, packed


@compiled_fit("center", "standardize", "whiten")
def _with_status(
    rows: Rows,
    packed: Packed,
    ending: Ending,
    valid: Array,
    *,
    center: bool,
    standardize: bool,
    whiten: bool,
) -> PCAFit:
    summary = summarise_for_steps(rows, 1, packed)[0].centred_if(center)
    inverse_scale, size, covariance = _scaled(rows, summary, standardize)
    times, eps, k = covariance.operator(rows), summary.data_epsilon, ending.params.shape[1]

    # Rayleigh-Ritz, twice: among axes that are nearly right, small variances keep their digits.
    def best_axes(_step: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        basis = state[1].T
        small = basis.T @ times(basis)
        rounding = epsilon(small) * (summary.std * inverse_scale * reciprocal(size)) ** 2 @ basis**2
        if covariance.matrix is None:
            rounding = eps * (diagonal(small) + eps)
        values, turn, couplings, _ = factorise(
            of_covariance((small + small.T) / 2, rounding, eps)
        ).eigenpairs(k)
        return values * size**2, turn @ basis.T, couplings * size**2

    start = jnp.zeros(k), orthonormal(ending.params).T, jnp.zeros((k, k))
    values, vectors, couplings = lax.fori_loop(0, 2, best_axes, start)
    exact = factorise(summary.scaled(inverse_scale)).spectrum(k, jax.random.key(0))
    status = exact.status & ~(Status.TIED_EIGENVALUES.value * (k == min(rows.X.shape)))

    # Each exact axis must lie among the found ones of about its variance.
    best = zero_unless(exact.values[:, None] > exact.uncertainty[:, None], exact.vectors)
    alike = jnp.abs(exact.values[:, None] - exact.values) <= 2 * exact.uncertainty[:, None]
    outside = norm(best - zero_unless(alike, best @ vectors.T) @ vectors, 1)
    wrong = jnp.maximum(jnp.abs(values - exact.values) - exact.uncertainty, 0)
    gap = jnp.max(jnp.maximum(outside, wrong * reciprocal(exact.values)))
    status |= ending.status(gap, status & Status.TIED_EIGENVALUES.value == 0)

    # Signed like the exact axes, where the sign rule is too close to call.
    signed = oriented(exact.vectors, eps)
    turned = oriented(vectors, eps)
    turned *= jnp.where(jnp.sum(turned * signed, 1, keepdims=True) < -0.5, -1.0, 1.0)
    signs = jnp.where(jnp.sum(turned * vectors, 1) < 0, -1.0, 1.0)
    pairs = Axes(values, turned, couplings * signs * signs[:, None], status)
    summary = summary.replace(finite=valid)
    return pca_fit(pairs, summary, standardize, whiten, rows.X.dtype)
