"""Principal component analysis by descent."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._api import arrays, inputs, options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._descent.objective import Objective
from ..._descent.settings import DEFAULT_STEPS, Controls, Settings
from ..._descent.stages import fit_by_descent
from ..._descent.subspace import Covariance, Ratio, covariance_of, orthonormal, ratio_objective
from ..._descent.summaries import Packed, summarise_for_steps
from ..._descent.trace import Trace
from ..._descent.verdict import Ending, with_derivative_of_optimum
from ..._factor import factorise, summarise
from ..._factor.factor import Axes
from ..._factor.pairs import flagged_at_ties, oriented
from ..._factor.spectrum import Spectrum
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
    model = _PCA(k, *(options.boolean(flag, name) for name, flag in flags.items()))
    fit, trace = fit_by_descent(
        model, rows, fewest_rows=k + 1, random_start=init is None, init=init, optimizer=optimizer,
        steps=steps, tol=tol, gradient=gradient, batch_size=batch_size, key=key, progress=progress,
        keep_iterates=keep_iterates,
    )  # fmt: skip
    return table.deliver(flagged_at_ties(fit, fit.explained_variance)), trace


class _Prepared(NamedTuple):
    start: Array
    covariance: Covariance
    ratio: Ratio
    exact: Spectrum  # of that covariance
    packed: Packed


@dataclasses.dataclass(frozen=True)
class _PCA:
    """PCA as a `Model` for the descent loop."""

    k: int
    center: bool
    standardize: bool
    whiten: bool

    def prepare(self, data: tuple[Rows], controls: Controls) -> _Prepared:
        (rows,), init = data, controls.init
        shape = rows.X.shape[1], self.k
        start = normal_noise(controls.key, shape, rows.X.dtype) if init is None else init.T
        return _prepare(rows, start, center=self.center, standardize=self.standardize)

    def objective(self, data: tuple[Rows], problem: _Prepared, settings: Settings) -> Objective:
        (rows,), covariance, own = data, problem.covariance, settings.own_gradient
        return ratio_objective(
            lambda batch: (covariance.operator(rows, batch), lambda vectors: vectors),
            problem.ratio,
            covariance.reweighted(rows),
            jnp.transpose,
            settings,
            own and (lambda a, covariance, _: own(a, covariance)),
        )

    def judge(self, data: tuple[Rows], problem: _Prepared, ending: Ending) -> tuple[PCAFit, Array]:
        flags = {"center": self.center, "standardize": self.standardize, "whiten": self.whiten}
        known = problem.packed, problem.exact, ending, problem.ratio.valid
        fit, gap = _with_status(*data, *known, **flags)
        optimum, components = partial(_optimum, **flags), lax.stop_gradient(fit.components)
        return with_derivative_of_optimum(fit, optimum, *data, components), gap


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
def _prepare(rows: Rows, start: Array, *, center: bool, standardize: bool) -> _Prepared:
    summary, packed = summarise_for_steps(rows)
    summary, k = summary.centred_if(center), start.shape[1]
    inverse_scale, size, covariance = _scaled(rows, summary, standardize)
    scaled = summary.scaled(inverse_scale * reciprocal(size))
    exact = factorise(scaled).spectrum(k, jax.random.key(0))
    ties = Status.TIED_EIGENVALUES.value * (k == min(rows.X.shape))  # no pair is left out
    exact = exact._replace(status=exact.status & ~ties)
    ratio = Ratio(
        matrices=None if covariance.matrix is None else (covariance.matrix, None),
        share=jnp.ones(()),
        loss_unit=size**2 * summary.count / jnp.maximum(summary.count - 1, 1),
        maximum=jnp.sum(exact.values),
        axes=zero_unless(exact.values > exact.uncertainty, exact.vectors.T),
        is_unique=exact.status == 0,
        fixed=None,
        weak=None,
        valid=summary.valid & jnp.isfinite(size) & jnp.all(jnp.isfinite(start)),
    )
    return _Prepared(orthonormal(start), covariance, ratio, exact, packed)


@compiled_fit("center", "standardize", "whiten")
def _with_status(
    rows: Rows,
    packed: Packed,
    exact: Spectrum,
    ending: Ending,
    valid: Array,
    *,
    center: bool,
    standardize: bool,
    whiten: bool,
) -> tuple[PCAFit, Array]:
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
        return values, turn @ basis.T, couplings

    start = jnp.zeros(k), orthonormal(ending.params).T, jnp.zeros((k, k))
    values, vectors, couplings = lax.fori_loop(0, 2, best_axes, start)
    # Each exact axis must lie among the found ones of about its variance.
    best = zero_unless(exact.values[:, None] > exact.uncertainty[:, None], exact.vectors)
    alike = jnp.abs(exact.values[:, None] - exact.values) <= 2 * exact.uncertainty[:, None]
    outside = norm(best - zero_unless(alike, best @ vectors.T) @ vectors, 1)
    wrong = jnp.maximum(jnp.abs(values - exact.values) - exact.uncertainty, 0)
    gap = lax.stop_gradient(jnp.max(jnp.maximum(outside, wrong * reciprocal(exact.values))))
    status = exact.status | ending.status(gap, exact.status & Status.TIED_EIGENVALUES.value == 0)

    # Signed like the exact axes, where the sign rule is too close to call.
    signed = oriented(exact.vectors, eps)
    turned = oriented(vectors, eps)
    turned *= jnp.where(jnp.sum(turned * signed, 1, keepdims=True) < -0.5, -1.0, 1.0)
    signs = jnp.where(jnp.sum(turned * vectors, 1) < 0, -1.0, 1.0)
    pairs = Axes(values * size**2, turned, couplings * size**2 * signs * signs[:, None], status)
    summary = summary.replace(finite=valid)
    return pca_fit(pairs, summary, standardize, whiten, rows.X.dtype), gap
