"""Least squares with more features than rows, in the span of the rows: no d×d matrix is formed."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._kernels.arithmetic import (
    as_diagonal,
    diagonal,
    epsilon,
    length,
    reciprocal,
    short_max,
    where,
)
from .._kernels.batching import retry
from .._kernels.implicit import with_derivative_of
from .._stats.rows import Rows
from .._stats.summary import Summary
from .._stats.sums import standing_in
from .factor import factor_matrix, with_bases
from .spectrum import graded_svd
from .tolerances import DATA_ROUNDINGS, NEGLIGIBLE, QUICK_CONDITION, SOLVER_ROUNDINGS


class LeastNorm(NamedTuple):
    coef: Array  # (d, t)
    rank: Array
    condition: Array
    error: Array
    root: Array | None  # (d, m), from an SVD: F with F Fᵀ = (ZᵀZ + penalty·I)⁺ on the span


def least_norm(
    rows: Rows, summary: Summary, penalty: Array | None, centred: bool, by_svd: bool
) -> LeastNorm:
    """β = Zᵀ(Z Zᵀ + penalty·I)⁺ y, for the rows Z that stand in for the data.

    Z Zᵀ loses small columns beside large ones. Where that matters, an SVD of Z takes over.
    """
    (m, d), (Z, y) = rows.X.shape, standing_in(rows, summary)
    penalty = jnp.zeros((), Z.dtype) if penalty is None else penalty
    eps, scale = summary.data_epsilon, lax.stop_gradient(summary.spread)
    blur = where(penalty > 0, 0, eps * jnp.hypot(summary.level, DATA_ROUNDINGS * scale))
    Z = where((scale <= blur) & (blur > 0), 0, Z)
    gram = Z @ Z.T + as_diagonal(jnp.full(m, penalty))
    most = summary.count - centred
    frozen = lax.stop_gradient((Z, y, penalty, where(scale > blur, blur, 0), most))

    if by_svd:
        *found, root = _by_svd(*frozen)
    else:
        quick = factor_matrix(lax.stop_gradient(gram), epsilon(gram) * diagonal(gram))
        kept = (penalty > 0) & (quick.rank == m) | (penalty == 0) & (quick.rank == most)
        kept &= quick.error <= eps + 2 * QUICK_CONDITION**2 * epsilon(gram)
        coef = frozen[0].T @ (quick.root @ (quick.root.T @ frozen[1]))
        first = [
            coef,
            quick.root,
            quick.null,
            quick.rank,
            quick.strongest / quick.weakest,
            quick.error,
        ]
        found, root = (
            retry(~kept & (summary.total > 0), first, lambda *a: list(_by_svd(*a)[:-1]), *frozen),
            None,
        )
    coef, *bases, rank, condition, error = found
    inverse_root, _ = with_bases(gram, *bases)
    coef = with_derivative_of(Z.T @ (inverse_root @ (inverse_root.T @ y)), coef)
    return LeastNorm(coef, where(penalty > 0, d, rank), condition, error, root)


def _by_svd(Z: Array, y: Array, penalty: Array, blur: Array, most: Array) -> tuple[Array, ...]:
    left, singular, right, noise = graded_svd(Z)
    real = (singular > noise + length(right * blur, 1)) & (jnp.arange(len(Z)) < most)
    singular, inside = where(real, singular, 0), left.T @ y
    inverse = reciprocal(jnp.hypot(singular, lax.sqrt(penalty)))
    scores = (singular * inverse * inverse)[:, None] * inside
    doubt = (2 / SOLVER_ROUNDINGS * noise * inverse * inverse)[:, None] * inside
    least = NEGLIGIBLE * length(y) * reciprocal(jnp.hypot(singular[0], lax.sqrt(penalty)))
    return (
        right.T @ scores,
        left * inverse,
        where(inverse > 0, 0, left),
        jnp.sum(real, dtype=jnp.int32),
        short_max(where(real, inverse, 0)) * reciprocal(inverse[0]),
        short_max(length(doubt) * reciprocal(jnp.maximum(length(scores), least))),
        where(real, right.T * inverse, 0),
    )


def row_space(rows: Array, most: Array, blur: Array | float = 0.0) -> tuple[Array, Array]:
    """An orthonormal basis, (d, m), that follows the span of wide rows; and which columns it uses.

    It has at most `most` directions, and none under `blur` times the largest.
    """
    left, singular, right, noise = graded_svd(lax.stop_gradient(rows))
    real = (singular > noise + blur * singular[0]) & (jnp.arange(len(singular)) < most)
    moved = rows.T @ (left * where(real, reciprocal(singular), 0))
    used = as_diagonal(real.astype(rows.dtype))
    straighten, _ = with_bases(moved.T @ moved, used, 0 * used)
    return with_derivative_of(moved @ straighten, where(real, right.T, 0)), real
