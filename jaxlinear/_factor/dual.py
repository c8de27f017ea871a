"""Ridge on wide rows, through the products of the rows: the dual problem.

Z stands for the centred, weighted rows, W for the features' penalty weights and p for the penalty.
With the dual variable a, which is the residual over p, (ZᵀZ + pW) β = Zᵀf − pg becomes

    p a + Z β = f
    Zᵀa − W β = g

This has digits and derivatives also where p, an entry of W or a singular value of Z is zero.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import fallback_if
from .._linalg.small import for_each_vector, in_type_of_left
from .._linalg.spectral import eigh
from .._math.arithmetic import (
    as_diagonal,
    diagonal,
    epsilon,
    in_range,
    norm,
    promote,
    ratio,
    reciprocal,
    safe_sqrt,
    zero_unless,
)
from .._math.implicit import solve_in_two_parts
from .._stats.matrix_free import MatrixFreeSummary
from .._stats.products import gram
from . import tolerances
from .factor import Solution
from .fast import solve_roughly
from .inverse import solve_sums
from .spectrum import RowsAt, graded_svd
from .tolerances import DATA_ROUNDINGS, NEGLIGIBLE, SOLVER_ROUNDINGS, dual_accuracy, resolution

LIKELY_SHARE = 2 / SOLVER_ROUNDINGS  # of the bound on a rounding error that is likely to occur


class DualInverse(NamedTuple):
    """(Z W⁻¹ Zᵀ + p)⁺ = F diag(gains) Fᵀ + u uᵀ / p, beside the free columns. No derivative."""

    factor: Array  # (m, m): F
    gains: Array  # (m, 1), or (m, t) with a penalty for each target
    in_range: Array  # (m,): whether Zᵀ maps each column of F to more than rounding
    null: Array  # (m, 1): u, a unit vector that Zᵀ maps to zero and F leaves out; or zero
    rank: Array  # of Z
    used: Array  # (d, 1) or (d, t): false for a column that is only rounding and has no penalty
    # (d, m): Z times this is an orthonormal basis of the columns where W is 0.
    free: Array | None = None


Factored = tuple[Solution, DualInverse]


class DualProblem(NamedTuple):
    """The two equations at the head of this module. Each array may have a derivative."""

    X: Array  # (m, d), centred, in the type that products with it are formed in
    shares: Array  # (m,): each row's weight in the covariance
    penalty: Array  # (1,) or (t,)
    weights: Array  # (d, 1)
    fast: bool  # and so of no use without a penalty

    def solve(
        self, inverse: DualInverse, y: Array, g: Array | None, zero_shares: bool
    ) -> tuple[Array, Array]:
        """a and β for the centred targets y, (m, t). `zero_shares` says if those can grow."""
        X, shares, penalty, weights, fast = self
        amplitudes, inverse = safe_sqrt(shares)[:, None], lax.stop_gradient(inverse)
        # A square root has no derivative at zero, so such a row joins the second equation.
        absent = zero_unless(shares == 0, shares)[:, None] * reciprocal(penalty)

        def times(beta: Array) -> Array:
            return amplitudes * in_type_of_left(X, zero_unless(inverse.used, beta))

        def transposed(a: Array, of_absent: Array | None = None) -> Array:
            a = amplitudes * a
            a = a - absent * of_absent if zero_shares and of_absent is not None else a
            return zero_unless(inverse.used, promote(a.T.astype(X.dtype) @ X).T)

        def system(a: Array, beta: Array) -> tuple[Array, Array]:
            fitted = in_type_of_left(X, zero_unless(inverse.used, beta))
            return penalty * a + amplitudes * fitted, transposed(a, fitted) - weights * beta

        def solver(f: Array, g: Array) -> tuple[Array, Array]:
            free = inverse.free
            if free is not None:
                basis = amplitudes * (X @ free)
                start = basis @ (free.T @ g)
                f, g = f - penalty * start, g - transposed(start)
            right = f + times(reciprocal(weights) * g)
            if free is not None:
                right -= basis @ (basis.T @ right)
            parts = inverse.gains * (inverse.factor.T @ right)
            seen = inverse.factor @ zero_unless(inverse.in_range[:, None], parts)
            a = inverse.factor @ parts + inverse.null * (
                inverse.null.T @ right * reciprocal(penalty)
            )
            beta = reciprocal(weights) * (transposed(seen) - g)
            if free is None:
                return a, beta
            return start + a - basis @ (basis.T @ a), beta + free @ (basis.T @ (f - times(beta)))

        solve = partial(solve_in_two_parts, system, solver)
        nothing = jnp.zeros((X.shape[1], y.shape[1]))
        g = nothing if g is None else g
        a, beta = solve(amplitudes * y, g + transposed(0 * y, y) if zero_shares else g)

        @jax.checkpoint  # or a derivative would set aside its intermediates, needed or not
        def newton_step() -> Array:
            """With no penalty, dependent rows leave a residual that the equations miss."""
            left = zero_unless(penalty == 0, amplitudes * y - times(beta) - penalty * a)
            return solve(solve(0 * y, transposed(left))[0], nothing)[1]

        if fast:
            return a, beta
        dependent = inverse.rank < jnp.sum(shares > 0)
        return a, beta + fallback_if(dependent & jnp.any(penalty == 0), nothing, newton_step)


def factor_dual(
    summary: MatrixFreeSummary, penalty: Array, weights: Array | None, by_svd: bool
) -> Factored:
    """The solution for the summary's targets, with no derivative, and the factor behind it."""
    summary, penalty, weights = lax.stop_gradient((summary, penalty, weights))
    if weights is not None:
        return _with_weights(summary, penalty, weights)
    if by_svd:
        return _by_svd(summary, penalty)
    quickly = _by_cholesky if len(penalty) == 1 else by_eigenvalues
    needed, found = quickly(summary, penalty)
    if summary.fast:
        return found
    return fallback_if(needed & (summary.most_rank > 0), found, _by_svd, summary, penalty)


def constant_columns(summary: MatrixFreeSummary, penalty: Array) -> tuple[Array, Array]:
    """Each column's rounding where no penalty outweighs it, and whether that is all of it."""
    data_error = zero_unless(
        jnp.any(penalty == 0), tolerances.data_error(lax.stop_gradient(summary))
    )
    return data_error, (summary.std <= data_error) & (data_error > 0)


def _by_cholesky(summary: MatrixFreeSummary, penalty: Array) -> tuple[Array, Factored]:
    """Solve through the Cholesky factor of Z Zᵀ + p. The first result asks for the SVD instead."""
    (Z, y), constant = summary.design_matrix(), constant_columns(summary, penalty)[1]
    # Centred rows sum to zero. That null vector gets a typical eigenvalue, and is taken out after.
    shares = zero_unless(summary.finite & summary.has_mean, summary.rows.shares(summary.total))
    null = safe_sqrt(shares)[:, None]
    typical = jnp.sum(summary.variances) * reciprocal(summary.count)
    products, rounding = summary.row_products(Z)
    added = typical * null * null.T + as_diagonal(jnp.broadcast_to(penalty, len(Z)))
    matrix, rounding = products + added, rounding + epsilon(Z) * diagonal(added)
    solve = solve_roughly if summary.fast else partial(solve_sums, reveals_rank=False)
    found, a = solve(matrix, rounding, y)
    kept = found.rank == jnp.where(penalty[0] > 0, len(Z), summary.count)
    # A column that is only rounding must be left out, unless it is too small to matter.
    left_out = jnp.sum(zero_unless(constant, summary.variances))
    kept &= left_out <= epsilon(Z) * jnp.max(found.scale) ** 2
    rank, used = summary.most_rank.astype(jnp.int32), ~constant[:, None]
    inverse = DualInverse(
        found.factor - null @ (null.T @ found.factor),
        jnp.ones((len(Z), 1)),
        found.independent,
        null,
        rank,
        used,
    )
    Z = summary.again(Z, a)
    coef = zero_unless(used, promote(summary.for_products(a.T) @ summary.for_products(Z)).T)
    # A huge column's coefficient is a sum that cancels, however well conditioned the rows are.
    cancelled = summary.product_epsilon * norm(a) * norm(summary.variances)
    scale = jnp.hypot(summary.std, safe_sqrt(penalty)) if summary.fast else summary.std
    size, error = norm(scale[:, None] * coef), found.error
    if summary.fast:
        error += 2 * jnp.max(ratio(cancelled, jnp.maximum(size, NEGLIGIBLE * norm(y))), initial=0)
        error = jnp.where(kept, error, jnp.inf)
    kept &= (error <= dual_accuracy(summary)) & jnp.all(cancelled <= dual_accuracy(summary) * size)
    return ~kept, (Solution(coef, error, rank, found.condition), inverse)


def by_eigenvalues(summary: MatrixFreeSummary, penalty: Array) -> tuple[Array, Factored]:
    """Like `_by_cholesky`, but one eigendecomposition serves any number of penalties."""
    Z, y = summary.design_matrix()
    values, vectors = eigh(gram(Z))
    gains = reciprocal(jnp.maximum(values, 0)[:, None] + penalty)
    last = jnp.maximum(summary.most_rank.astype(int) - 1, 0)  # centring and absent rows add zeros
    error = 2 * epsilon(Z) * jnp.max(gains[-1] * reciprocal(gains[0]))
    condition = safe_sqrt(jnp.max(gains[last] * reciprocal(gains[0])))
    coef = ((vectors.T @ (gains * (vectors @ y))).T @ Z).T
    usable = jnp.all(penalty > 0) & in_range(values[0])
    found = Solution(coef, jnp.where(usable, error, jnp.inf), jnp.int32(len(Z)), condition)
    used = jnp.ones((Z.shape[1], len(penalty)), bool)
    inverse = DualInverse(vectors.T, gains, gains[:, 0] > 0, 0 * Z[:, :1], found.rank, used)
    return ~(found.error <= dual_accuracy(summary)), (found, inverse)


def real_axes(
    Z: Array, data_error: Array, most_rank: Array, rows_at: RowsAt | None = None
) -> tuple[Array, ...]:
    """The SVD, with a singular value of zero where it is only rounding.

    Last comes the likely error of each value. That of a zero includes what was dropped.
    """
    left, singular, right, roundoff, _ = graded_svd(Z, rows_at=rows_at)
    real = singular > roundoff + for_each_vector(lambda v: norm(v * data_error), right)
    real &= jnp.arange(len(singular)) < most_rank
    errors = LIKELY_SHARE * roundoff + zero_unless(~real, singular)
    return left, zero_unless(real, singular), right, errors


def _by_svd(summary: MatrixFreeSummary, penalty: Array) -> Factored:
    (Z, y), (data_error, constant) = summary.design_matrix(), constant_columns(summary, penalty)

    def rows_at(positions: Array) -> Array:
        return zero_unless(~constant, summary.at(positions).design_matrix()[0])

    axes = real_axes(*zero_unless(~constant, (Z, data_error)), summary.most_rank, rows_at)
    used = ~constant[:, None] | (penalty > 0)
    return _from_axes(axes, zero_unless(~constant, summary.std), y, penalty, used)


def _from_axes(
    axes: tuple[Array, ...], spreads: Array, y: Array, penalty: Array, used: Array
) -> Factored:
    """The solution from the SVD of a matrix whose columns have the lengths `spreads`."""
    left, singular, right, errors = axes
    inside, real = left.T @ y, singular > 0
    inverse = reciprocal(jnp.hypot(singular[:, None], lax.sqrt(penalty)))
    scores = singular[:, None] * inverse * inverse * inside
    doubt = errors[:, None] * inverse * inverse * inside
    least = NEGLIGIBLE * norm(y) * inverse[0]
    coef = (scores.T @ right).T  # `right.T @ scores` would copy the large matrix
    in_span = norm(doubt) * reciprocal(jnp.maximum(norm(scores), least))
    # Rounding also tilts the span, which moves each column's coefficient as far as the column
    # lies outside it. The long columns of a far row have small coefficients, and feel that most.
    outside = lax.fori_loop(  # a sum over the axes would hold all their squares at once
        0,
        len(right),
        lambda k, rest: rest - zero_unless(real[k], right[k] ** 2),
        jnp.ones_like(right[0]),
    )
    reach = norm(zero_unless(outside > NEGLIGIBLE, outside * spreads**2))
    tilt = LIKELY_SHARE * resolution(y) * norm(reach * inverse * inverse * inside)
    tilt *= reciprocal(jnp.maximum(norm(spreads[:, None] * coef), NEGLIGIBLE * norm(y)))
    found = Solution(
        coef,
        jnp.max(in_span + tilt, initial=0),
        jnp.sum(real, dtype=jnp.int32),
        jnp.max(zero_unless(real[:, None], inverse) * reciprocal(inverse[0])),
    )
    size = jnp.max(inverse, 1)  # half of the gain goes into F, so that no square overflows
    gains = (inverse * reciprocal(size)[:, None]) ** 2
    return found, DualInverse(left * size, gains, real, 0 * left[:, :1], found.rank, used)


def _with_weights(summary: MatrixFreeSummary, penalty: Array, weights: Array) -> Factored:
    """Solve with penalty weights, after projecting the unpenalised columns out of the others."""
    (Z, y), most_rank = summary.design_matrix(), summary.most_rank
    inverse_scale = zero_unless((weights == 0) & summary.varies, reciprocal(summary.std))

    def of_free_columns() -> Array:
        _, singular, right, roundoff, _ = graded_svd(Z * inverse_scale)
        real = singular > roundoff + DATA_ROUNDINGS * summary.data_epsilon * singular[0]
        real &= jnp.arange(len(singular)) < most_rank
        return inverse_scale[:, None] * right.T * zero_unless(real, reciprocal(singular))

    free = fallback_if(jnp.any(inverse_scale > 0), jnp.zeros_like(Z.T), of_free_columns)
    basis, gains, n_free = Z @ free, reciprocal(safe_sqrt(weights)), jnp.sum(jnp.any(free != 0, 0))
    rest, data_error = Z - basis @ (basis.T @ Z), resolution(Z) * norm(Z)
    lost = norm(zero_unless(norm(rest) <= data_error, gains * data_error))
    spreads, gains = gains * norm(Z), zero_unless(norm(rest) > data_error, gains)
    left, singular, right, errors = real_axes(rest * gains, jnp.zeros(()), most_rank - n_free)
    possible = jnp.arange(len(singular)) < most_rank - n_free
    of_data = LIKELY_SHARE * norm(right * (gains * data_error), 1)
    errors = zero_unless(possible, jnp.maximum(errors, of_data))
    used = jnp.ones((len(weights), 1), bool)
    axes = left, singular, right, errors
    found, inverse = _from_axes(axes, spreads, y - basis @ (basis.T @ y), penalty, used)
    coef = gains[:, None] * found.coef
    coef += free @ (basis.T @ (y - Z @ coef))
    sizes = jnp.hypot(jnp.append(singular, 0), safe_sqrt(jnp.min(penalty)))
    error = jnp.max(jnp.append(errors, LIKELY_SHARE * lost) * reciprocal(sizes))
    rank = (found.rank + n_free).astype(jnp.int32)
    return Solution(coef, found.error + error, rank, found.condition), inverse._replace(free=free)
