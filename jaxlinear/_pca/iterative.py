"""Principal component analysis by descent."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .. import losses
from .._core import inputs
from .._core.descent.loop import Objective, Trace, descend, norm, spoil
from .._core.descent.settings import DEFAULT_STEPS, Controls, Settings, few_features, run
from .._core.descent.subspace import aligned, best_axes, covariance_operator, orthonormal
from .._core.eigen import oriented
from .._core.inputs import Data
from .._core.result import warn
from .._core.rows import Rows
from .._core.status import unless_invalid
from .._core.summarize import differentiable_summary
from .._kernels.arithmetic import dot, reciprocal
from .closed_form import components_of
from .fit import PCAFit, pca_fit
from .routes import by_eigenvalues
from .solve import Solution, column_scale, usable


def pca_gd(
    X: Data,
    n_components: int | None = None,
    *,
    weights: Data = None,
    standardize: bool = False,
    whiten: bool = False,
    optimizer: Any = None,
    steps: int = DEFAULT_STEPS,
    tol: Any = None,
    gradient: str = "autodiff",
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
    rows = inputs.rows(X, None, weights)
    k = components_of(rows, n_components)
    if init is not None:
        init = inputs.shaped(
            getattr(init, "components", init), "init", (k, rows.X.shape[1]), rows.X.dtype
        )
    fit, trace = run(
        _fit, rows, k=k, standardize=inputs.boolean(standardize, "standardize"),
        whiten=inputs.boolean(whiten, "whiten"), init=init, optimizer=optimizer, steps=steps,
        tol=tol, gradient=gradient, batch_size=batch_size, key=key, progress=progress,
        keep_iterates=keep_iterates,
    )  # fmt: skip
    warn(fit)
    return fit, trace


def _fit(
    rows: Rows, controls: Controls, *, settings: Settings, k: int, standardize: bool, whiten: bool
) -> tuple[PCAFit, Trace]:
    few, d = few_features(rows), rows.X.shape[1]
    summary = differentiable_summary(rows, covariance=few)
    valid = usable(summary)
    clean = summary.cleared(valid)
    unit = reciprocal(column_scale(clean, standardize))
    variances = clean.variances * unit**2
    # The optimizer sees the share of the total variance, so a learning rate has no units.
    total, size = jnp.sum(variances), clean.size.high
    share = reciprocal(total)
    loss_units = total * size / jnp.maximum(size - 1, 1)

    def covariance(batch: Rows | None) -> Any:
        times = covariance_operator(rows, batch, clean, unit)
        return lambda vectors: times(vectors) * share

    def value(params: Array, batch: Rows | None) -> tuple[Array, Array]:
        explained = losses.projected_variance(params, covariance(batch))
        return -explained, -explained * loss_units

    objective = Objective(
        value,
        lambda params, batch: -losses.projected_variance_grad(params, covariance(batch)),
        lambda params, gradient: norm(gradient) * norm(params) / k**0.5,
        lambda params: params.T,
        curvature=2 * jnp.max(variances) * share,
        step_size=jnp.asarray(0.1 / d**0.5, unit.dtype),
        ceiling=jnp.ones_like(total),
        quadratic=False,
        cheap=few,
    )
    start = (
        jax.random.normal(controls.key, (d, k), unit.dtype)
        if controls.init is None
        else controls.init.T
    )
    outcome = descend(objective, orthonormal(start), rows, controls, settings)
    values, vectors = best_axes(orthonormal(outcome.params), covariance(None))

    if few:
        matrix = lax.stop_gradient(covariance(None)(jnp.eye(d, dtype=unit.dtype)))
        (_, best), _, status = by_eigenvalues(matrix, k)
        gap = jnp.max(jax.vmap(norm)(best - dot(dot(best, vectors.T), vectors)))
        vectors = aligned(oriented(vectors), best)
        status |= outcome.status(controls.tol, gap, status == 0)
    else:
        vectors, status = oriented(vectors), outcome.status(controls.tol)
    solution = Solution(values * total, vectors, unless_invalid(valid, status))
    return pca_fit(solution, summary, standardize, whiten), spoil(outcome.trace, valid)
