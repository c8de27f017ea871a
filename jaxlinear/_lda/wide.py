"""LDA with more features than rows."""

import jax.numpy as jnp
from jax import lax

from .._api.status import Status, flag, unless_invalid
from .._factor.driver import summarise
from .._factor.pairs import orientation
from .._factor.tolerances import DATA_ROUNDINGS
from .._factor.wide import row_space
from .._kernels.arithmetic import cleared, length, reciprocal, root, where
from .._kernels.compensated import exact
from .._stats.rows import Rows
from .._stats.summary import Summary
from .classes import Classes, weigh_classes
from .shrinkage import Shrunk
from .solve import Solution, discriminants


def in_the_span(rows: Rows, summary: Summary, shrunk: Shrunk, classes: Classes, k: int) -> Solution:
    """Solve in the span of the rows, which holds the answer, and form no d×d matrix."""
    rows, eps = rows.cleared(classes.valid), summary.data_epsilon
    inside = rows.centred(rows.X, summary.mean)

    # With D the shrinkage target, C⁻¹ maps the span of the rows into D⁻¹ times that span.
    target = jnp.zeros_like(classes.centre) if shrunk.target is None else shrunk.target
    penalised = jnp.all(target > 0)
    variances = summary.variances + classes.priors @ classes.offsets**2
    metric = where(penalised, target, cleared(variances > (eps * summary.level) ** 2, variances))
    unit = reciprocal(root(metric))

    # The rows within the classes and the gaps between them are scaled apart, so that neither
    # is lost in the rounding of the other.
    parts = [part * unit for part in (inside, classes.offsets)]
    sizes = [where(penalised, lax.stop_gradient(length(part.ravel())), 1) for part in parts]
    spanning = jnp.vstack([a * reciprocal(size) for a, size in zip(parts, sizes, strict=True)])
    blur = where(penalised, 0, DATA_ROUNDINGS * eps)
    orthonormal, real = (
        a[..., : len(inside)] for a in row_space(spanning, summary.count - 1, blur)
    )
    basis = orthonormal * unit[:, None]

    # In this basis the target is the identity. An unused direction gets it too, to stay harmless.
    reduced = summarise(rows._replace(X=inside @ basis), len(summary.weights), "wide")
    reduced = reduced._replace(mean=exact(classes.offsets @ basis), data_epsilon=eps)
    keep = jnp.ones_like(eps) if shrunk.keep is None else shrunk.keep
    shrunk = shrunk._replace(keep=keep, target=(penalised | ~real).astype(keep.dtype))
    within = weigh_classes(reduced, shrunk, classes.priors)
    found = discriminants(reduced, shrunk, within, k, any_basis=True)
    directions = found.directions @ basis.T
    return Solution(
        found.eigenvalues,
        orientation(directions, eps) * directions,
        found.coef @ basis.T,
        unless_invalid(classes.valid, found.status | flag(~penalised, Status.RANK_DEFICIENT)),
    )
