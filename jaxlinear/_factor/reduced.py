"""Ridge on wide rows, as the same ridge on as few columns as there are rows.

Its solution lies in W⁻¹ times the span of the rows. Columns whose penalty weight in W is zero have
a span of their own.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import zero_unless
from .._math.arithmetic import as_diagonal, cleared, length, promote, reciprocal, root
from .._math.rows import Rows
from .._stats.summary import Summary
from .._stats.unformed import UnformedSummary
from .inverse import with_bases
from .routes import summarise, summarise_whole
from .span import basis_of
from .tolerances import DATA_ROUNDINGS, SOLVER_ROUNDINGS, resolution, varies


class Reduction(NamedTuple):
    basis: Array  # (d, r): the coefficients are this times those of the new columns
    weights: Array  # (r,): their penalty weights
    undetermined: Array  # how many of the columns with no penalty depend on the others
    singular: Array  # of the penalised columns, and a generous bound on the error of each
    noise: Array

    def error(self, penalty: Array) -> Array:
        """The likely relative error that the basis adds to a solution."""
        sizes = jnp.hypot(self.singular, root(jnp.min(penalty)))
        return lax.stop_gradient(jnp.max(2 / SOLVER_ROUNDINGS * self.noise * reciprocal(sizes)))


def reduction(X: Array, summary: Summary, most_rank: Array, weights: Array | None) -> Reduction:
    """For the centred rows X of `summary`."""
    if weights is None:
        basis, *sizes = basis_of(X, most_rank)
        return Reduction(basis, jnp.ones(len(X)), jnp.int32(0), *sizes)
    spread, eps = lax.stop_gradient((summary.spread, summary.data_epsilon))
    unit = cleared((weights == 0) & varies(spread, summary.level, eps), reciprocal(spread))

    def of_free_columns() -> Array:
        found = unit[:, None] * basis_of(X * unit, most_rank, DATA_ROUNDINGS * eps)[0]
        images = X @ found
        gains = as_diagonal(reciprocal(length(lax.stop_gradient(images))))
        return found @ with_bases(images.T @ images, gains, 0 * gains)[0]

    # The penalised columns count only for what the free ones leave of them.
    free = zero_unless(jnp.any(unit > 0), of_free_columns, X.T)
    used, gains = jnp.any(free != 0, 0), reciprocal(root(weights))
    overlap = (X @ free).T @ X
    left = X - (X @ free) @ overlap
    blur = resolution(X) * length(X)
    lost = length(cleared(length(left) <= blur, gains * blur))
    gains = cleared(length(left) > blur, gains)
    basis, singular, noise = basis_of(left * gains, most_rank - jnp.sum(used))
    penalised = gains[:, None] * basis
    noise = jnp.maximum(noise, length(penalised * blur[:, None]))
    penalised -= free @ (overlap @ penalised)
    return Reduction(
        jnp.hstack([penalised, free]),
        jnp.append(jnp.ones(len(X)), ~used),
        jnp.sum(weights == 0, dtype=jnp.int32) - jnp.sum(used, dtype=jnp.int32),
        jnp.append(singular, 0),
        jnp.append(noise, lost),
    )


def reduced_summary(summary: UnformedSummary, weights: Array | None) -> tuple[Summary, Reduction]:
    X, y = summary.stand_ins()
    found, size = reduction(X, summary, summary.most_rank, weights), len(X) ** 0.5
    reduced = summarise_whole(Rows(X @ found.basis * size, y * size)).about_zero()
    return reduced.replace(data_epsilon=summary.data_epsilon), found


def reduced_rows(rows: Rows, intercept: bool, weights: Array | None) -> tuple[Rows, Array | None]:
    """Rows and penalty weights that give the same predictions, and are not wide."""
    if not rows.wide:
        return rows, weights
    plain = rows._replace(labels=None)
    summary = summarise(plain)
    summary = summary if intercept else summary.about_zero()
    X = plain.centred(rows.X, summary.x_centre)
    found = reduction(X, summary, summary.count - intercept, weights)
    rows = rows._replace(X=X @ found.basis, y=promote(rows.y))
    if weights is None:
        return rows, None
    rows = rows._replace(weights=rows.present if rows.weights is None else rows.weights)
    return jax.tree.map(lambda a: jnp.concatenate([a, jnp.zeros_like(a)]), rows), found.weights
