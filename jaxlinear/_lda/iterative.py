"""Linear discriminant analysis by descent."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .. import losses
from .._core import inputs
from .._core.descent.loop import Objective, Trace, descend, norm, spoil
from .._core.descent.settings import DEFAULT_STEPS, Controls, Settings, few_features, run
from .._core.descent.subspace import Operator, best_axes, covariance_operator, orthonormal
from .._core.eigen import Spectrum, oriented
from .._core.inputs import Data
from .._core.rank import resolution
from .._core.result import warn
from .._core.rows import Rows
from .._core.status import TRUSTED_ERROR, Status, flag, unless_invalid
from .._core.summarize import differentiable_summary
from .._kernels.arithmetic import dot, epsilon, length, reciprocal, root
from .._kernels.cholesky import cholesky_solve
from .classes import weigh_classes
from .fit import LDAFit, check_options, component_count, lda_fit
from .shrinkage import prepare, resolve
from .solve import Solution
from .whitening import separator_floor


def lda_gd(
    X: Data,
    y: Data,
    n_classes: int | None = None,
    *,
    n_components: int | None = None,
    weights: Data = None,
    priors: Data = None,
    shrinkage: Any = 0.0,
    optimizer: Any = None,
    steps: int = DEFAULT_STEPS,
    tol: Any = None,
    gradient: str = "autodiff",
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
    rows, n_classes = inputs.labelled(X, y, n_classes, weights)
    k = component_count(n_components, n_classes, min(rows.X.shape))
    if init is not None:
        init = inputs.matrix(getattr(init, "directions", init), "init")
        shape = (min(len(init), n_classes - 1, *rows.X.shape), rows.X.shape[1])
        init = inputs.shaped(init, "init", shape, rows.X.dtype)
    fit, trace = run(
        _fit, rows, *check_options(n_classes, priors, shrinkage, rows.X.dtype),
        n_classes=n_classes, k=k, init=init, optimizer=optimizer, steps=steps, tol=tol,
        gradient=gradient, batch_size=batch_size, key=key, progress=progress,
        keep_iterates=keep_iterates,
    )  # fmt: skip
    warn(fit)
    return fit, trace


def _fit(
    rows: Rows,
    priors: Array | None,
    shrinkage: Array | None,
    controls: Controls,
    *,
    settings: Settings,
    n_classes: int,
    k: int,
) -> tuple[LDAFit, Trace]:
    few, d, width = few_features(rows), rows.X.shape[1], min(n_classes - 1, *rows.X.shape)
    rows, amount = prepare(rows, n_classes, shrinkage)
    summary = differentiable_summary(rows, n_classes, covariance=few)
    shrunk = resolve(summary, amount)
    classes = weigh_classes(summary, shrunk, priors)
    clean = summary.cleared(classes.valid)

    # The optimizer sees columns of unit within-class variance. One that has none gets the floor.
    blur = epsilon(classes.centre) * clean.level
    variances, apart = shrunk.keep * clean.variances + shrunk.target, length(classes.between_rows)
    flat = root(variances) <= blur
    floor = jnp.where(flat & (apart > blur), separator_floor(blur) * apart**2, 0)
    unit = reciprocal(root(jnp.where(flat, floor, variances)))
    diagonal = jnp.where(unit > 0, (shrunk.target + floor) * unit**2, 1)
    between_rows = classes.between_rows * unit[None]

    def between(vectors: Array) -> Array:
        return dot(between_rows.T, dot(between_rows, vectors))

    def within(batch: Rows | None) -> Operator:
        times = covariance_operator(rows, batch, clean, jnp.where(flat, 0, unit))
        return lambda vectors: shrunk.keep * times(vectors) + diagonal[:, None] * vectors

    # Like the class means, noise that has been through C lies in the span of the data.
    noise = within(None)(jax.random.normal(controls.key, (d, width), unit.dtype))
    start = noise * reciprocal(length(noise))[None]
    if width == len(between_rows):
        start = between_rows.T * reciprocal(length(between_rows.T))[None] + 0.1 * start
    if controls.init is not None:
        given = controls.init.T * reciprocal(unit)[:, None]
        start = jnp.hstack([given, start[:, given.shape[1] :]])
    start = orthonormal(lax.stop_gradient(start), within(None))
    size = lax.stop_gradient(losses.fisher(start, between, within(None)))
    share = reciprocal(size)

    def value(params: Array, batch: Rows | None) -> tuple[Array, Array]:
        criterion = losses.fisher(params, between, within(batch))
        return -criterion * share, -criterion

    objective = Objective(
        value,
        lambda params, batch: -losses.fisher_grad(params, between, within(batch)) * share,
        lambda params, gradient: norm(gradient) * norm(params) / width**0.5,
        lambda params: (params * unit[:, None]).T,
        curvature=jnp.full_like(size, 8),
        step_size=jnp.asarray(0.1 / d**0.5, unit.dtype),
        ceiling=jnp.ones_like(size),
        quadratic=False,
        cheap=few,
    )
    outcome = descend(objective, start, rows, controls, settings)
    values, axes = best_axes(orthonormal(outcome.params, within(None)), between)
    directions = axes * unit[None]
    coef = dot(dot(classes.offsets, directions.T), directions)

    singular = jnp.any(flat) | (jnp.any(shrunk.target == 0) & (clean.size.high - n_classes < d))
    status = outcome.status(controls.tol)
    if few:
        matrix, offsets = lax.stop_gradient(
            (within(None)(jnp.eye(d, dtype=unit.dtype)), classes.offsets * unit[None])
        )
        _, best, condition = cholesky_solve(matrix, offsets.T)
        solvable = condition * resolution(condition, squared=True) < 1
        gap = norm(coef * reciprocal(unit)[None] - best.T) * reciprocal(norm(best))
        singular |= ~solvable
        vague = solvable & (2 * epsilon(gap) * condition**2 > TRUSTED_ERROR)
        status = outcome.status(controls.tol, gap, solvable) | flag(vague, Status.ILL_CONDITIONED)
    if k < width:
        error = jnp.broadcast_to(resolution(values, squared=False) * values[0], values.shape)
        status |= flag(Spectrum(values, axes, error).tied_after(k), Status.TIED_EIGENVALUES)
    status |= classes.status | flag(singular, Status.RANK_DEFICIENT)
    solution = Solution(
        values[:k], oriented(directions[:k]), coef, unless_invalid(classes.valid, status)
    )
    return lda_fit(solution, classes), spoil(outcome.trace, classes.valid)
