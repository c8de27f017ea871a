"""LDA with more features than rows."""

import jax.numpy as jnp
from jax import Array, lax

from .._core.eigen import oriented
from .._core.rank import resolution
from .._core.rows import Rows
from .._core.status import Status, flag, unless_invalid
from .._core.summarize import differentiable_summary
from .._kernels.arithmetic import dot, epsilon, reciprocal, root
from .._kernels.batching import retry
from .._kernels.compensated import Pair
from .._kernels.spectral import svd
from .classes import Classes, weigh_classes
from .shrinkage import Shrunk, resolve
from .solve import Solution, solve_tall


def solve_wide(
    rows: Rows, priors: Array | None, amount: Array | Shrunk, n_classes: int, k: int
) -> tuple[Solution, Classes]:
    """Solve in the span of the rows, which holds the answer, and form no d×d matrix."""
    summary = differentiable_summary(rows, n_classes, covariance=False)
    shrunk = resolve(summary, amount)
    classes = weigh_classes(summary, shrunk, priors)
    valid = classes.valid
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
    blur = epsilon(centre) * summary.level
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
    solution, _ = solve_tall(
        reduced,
        priors,
        shrunk._replace(target=target),
        n_classes,
        k,
        gram - lax.stop_gradient(gram),
    )
    status = unless_invalid(valid, solution.status | flag(~penalised, Status.RANK_DEFICIENT))
    directions, coef = (dot(part, basis.T) for part in (solution.directions, solution.coef))
    return Solution(solution.eigenvalues, oriented(directions), coef, status), classes
