"""The span of the rows, for wide data or a few of many eigenpairs: no d×d matrix is formed.

Z stands for the centred, weighted rows, whose cross products ZᵀZ are the covariance.
"""

import dataclasses
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import fallback_if
from .._linalg.spectral import eigh, leading_eigh
from .._math.arithmetic import (
    as_diagonal,
    diagonal,
    epsilon,
    is_working_type,
    norm,
    promote,
    reciprocal,
    safe_sqrt,
    zero_unless,
)
from .._math.compensated import exact
from .._math.implicit import with_derivative, with_derivative_of
from .._stats.matrix_free import MatrixFreeSummary
from .._status import Status, flag
from . import leading
from .choice import square_factor
from .dual import DualInverse, DualProblem, constant_columns, factor_dual, real_axes
from .factor import Axes, Factor, Solution, Whitener
from .fast import row_rounding
from .inverse import Inverse, invert_sums, with_bases
from .pairs import eigenpairs_of, principal_axes
from .routes import Route, summarise_whole
from .spectrum import RowsAt, Spectrum, graded_svd, is_accurate, of_rows, with_status
from .tolerances import DATA_ROUNDINGS, SUM_ROUNDINGS, TRUSTED_ERROR, resolution

FEWEST_NARROW = 256  # rows, from which a fast PCA gains by a decomposition in float32


@dataclasses.dataclass(frozen=True)
class DualFactor(Factor[MatrixFreeSummary]):
    """`penalty` may also be (t,), one for each target, but for `whitening`, where it is (d,)."""

    weights: Array | None = None  # (d,), of each feature's penalty

    @property
    def _penalty(self) -> Array:
        return jnp.zeros(()) if self.penalty is None else self.penalty

    @cached_property
    def _dual(self) -> tuple[Solution, DualInverse]:
        by_svd = self.method in ("qr", "svd")
        return factor_dual(self.summary, self._penalty.reshape(-1), self.weights, by_svd)

    def _solve_dual(self, inverse: DualInverse, y: Array | None = None) -> tuple[Array, Array]:
        X, own, shares = self.summary.centred_rows()
        weights = jnp.ones(X.shape[1]) if self.weights is None else self.weights
        X, penalty = self.summary.for_products(X), self._penalty.reshape(-1)
        problem = DualProblem(X, shares, penalty, weights[:, None], self.summary.fast)
        return problem.solve(inverse, own if y is None else y, None, self.summary.rows.weighted)

    def solve(self) -> Solution:
        """β = W⁻¹Zᵀ(Z W⁻¹Zᵀ + penalty·I)⁺ y, where no entry of W is zero."""
        (found, inverse), d = self._dual, len(self.summary.xx)

        def correction(_: Array, inputs: tuple, moved: tuple) -> Array:
            return DualFactor(moved[0], moved[1], self.method, moved[2])._solve_dual(inputs[3])[1]

        inputs = self.summary, self.penalty, self.weights, inverse
        undetermined = jnp.zeros((), int)
        if self.weights is not None and inverse.free is not None:
            undetermined = jnp.sum(self.weights == 0) - jnp.sum(jnp.any(inverse.free != 0, 0))
        rank = jnp.where(jnp.all(self._penalty > 0), d - undetermined, found.rank)
        coef = with_derivative(correction, found.coef, inputs)
        return found._replace(coef=coef, rank=rank.astype(jnp.int32))

    def left_out_residuals(self, intercept: bool) -> Array:
        """Each row's residual under the fit without it, (m, t).

        That is its own residual over the one that it would have as the only target that is not 0.
        """
        X, y, shares = self.summary.centred_rows()
        targets = jnp.hstack([y, jnp.eye(len(y)) - intercept * shares])
        a, coef = self._solve_dual(self._dual[1], targets)
        t, residuals = y.shape[1], targets - X @ coef
        interpolated = jnp.abs(diagonal(residuals[:, t:])) < epsilon(y) ** 0.5
        residuals = jnp.where(interpolated[:, None], a, residuals)
        return residuals[:, :t] * reciprocal(diagonal(residuals[:, t:]))[:, None]

    @cached_property
    def inverse(self) -> Inverse:
        """The inverse within the span of the rows.

        `null` leaves out the directions beyond that span.
        """
        data_error, constant = constant_columns(self.summary, self._penalty)
        Z = zero_unless(~constant, self.summary.design_matrix()[0])
        frozen = lax.stop_gradient((Z, zero_unless(~constant, data_error), self.summary.most_rank))
        left, singular, right, _ = real_axes(*frozen)
        basis, independent = _following(Z, left, singular, right), singular > 0
        sizes = zero_unless(
            independent, jnp.hypot(singular, lax.sqrt(lax.stop_gradient(self._penalty)))
        )
        reduced = (Z @ basis).T @ (Z @ basis) + as_diagonal(independent * self._penalty)
        gains, _ = with_bases(reduced, as_diagonal(reciprocal(sizes)), jnp.zeros_like(reduced))
        sigma_max = jnp.where(independent[0], sizes[0], 1)
        scale = zero_unless(~constant, lax.stop_gradient(self.summary.std))
        return Inverse(
            basis @ gains,
            jnp.zeros_like(basis),
            independent,
            scale,
            jnp.hypot(data_error, resolution(Z) * scale),
            sigma_max,
            jnp.min(jnp.where(independent, sizes, sigma_max)),
            jnp.asarray(epsilon(Z), float),
            jnp.array(False),
        )

    def row_space(self) -> Array:
        inverse_factor = lax.stop_gradient(self.inverse.factor)
        return inverse_factor * reciprocal(norm(inverse_factor))

    def variances_along(self, vectors: Array) -> Array:
        images = self.summary.design_matrix()[0] @ vectors
        return jnp.sum(images**2, 0) + self._penalty * jnp.sum(vectors**2, 0)

    def whitening(self, points: Array) -> Whitener:
        summary = self.summary
        _, offsets = summary.class_offsets(summary.weights * reciprocal(summary.total))
        if self.penalty is None:
            return self._unshrunk_whitening(points, offsets)
        shrunk = jnp.all(self.penalty > 0)
        found = self._shrunk_whitening(offsets, jnp.where(shrunk, self.penalty, 1))

        if summary.fast:
            return found._replace(deficient=~shrunk)

        def unshrunk() -> Whitener:
            """Cut down to the directions that the class means have."""
            F, deficient, error, _ = self._unshrunk_whitening(points, offsets)
            count = min(*offsets.shape, F.shape[1])
            F = F @ principal_axes(offsets @ F, count, summary.data_epsilon)[1][:count].T
            spare = found.matrix.shape[1] - count
            return Whitener(jnp.pad(F, [(0, 0), (0, spare)]), deficient, error)

        return fallback_if(~shrunk & summary.valid, found, unshrunk)

    def _shrunk_whitening(self, offsets: Array, penalty: Array) -> Whitener:
        """Whiten in the span of C⁻¹ times the class means, with the penalty scaled to 1."""
        inverse_scale = lax.rsqrt(lax.stop_gradient(penalty))
        summary = self.summary.scaled(inverse_scale)
        basis = basis_of(offsets * inverse_scale, jnp.sum(summary.weights > 0) - 1)[0]
        found, inverse = factor_dual(summary, jnp.ones(1), None, False)
        X, _, shares = summary.centred_rows()
        weights = (penalty * inverse_scale * inverse_scale)[:, None]
        problem = DualProblem(summary.for_products(X), shares, jnp.ones(1), weights, summary.fast)
        solved = problem.solve(inverse, jnp.zeros((len(X), basis.shape[1])), -basis, True)[1]
        products, rounding = basis.T @ solved, summary.product_epsilon * jnp.sum(basis**2, 0)
        small = invert_sums((products + products.T) / 2, rounding)
        lost = small.rank < jnp.sum(jnp.any(basis != 0, 0))
        error = jnp.where(lost, jnp.inf, small.error + found.error)
        return Whitener(inverse_scale[:, None] * (solved @ small.factor), jnp.array(False), error)

    def _unshrunk_whitening(self, points: Array, offsets: Array) -> Whitener:
        """Whiten in an orthonormal basis of the span of the rows."""
        summary, eps = self.summary, self.summary.data_epsilon
        rows = summary.rows.zero_unless(summary.valid)
        inside = rows.centred_X(summary.x_centre)
        variances = summary.variances + jnp.sum(points**2, 0)
        inverse_scale = reciprocal(
            safe_sqrt(zero_unless(variances > summary.mean_error**2, variances))
        )
        spanning = jnp.vstack([inside, offsets]) * inverse_scale
        axes = basis_of(spanning, summary.count - 1, DATA_ROUNDINGS * eps)
        basis, singular = (part[..., : len(inside)] for part in axes[:2])
        basis *= inverse_scale[:, None]
        reduced = summarise_whole(rows.with_X(inside @ basis), len(offsets)).replace(
            x_centre=exact(offsets @ basis), data_epsilon=eps, mean_epsilon=jnp.full(2, eps)
        )
        # Unused directions get a variance, to be harmless.
        factor = square_factor(reduced, (singular == 0).astype(float))
        found = factor.whitening_in_any_basis(points @ basis)
        return Whitener(basis @ found.matrix, jnp.array(True), found.error)

    def spectrum(self, k: int, key: Array | None = None) -> Spectrum:
        summary, exactly = lax.stop_gradient(self.summary), partial(_exact_spectrum, k=k)
        pays = leading.pays(summary.rows, k)
        if key is not None or (summary.fast and pays):
            return leading.by_iteration(summary, k, jax.random.key(0) if key is None else key)[0]
        if self.method != "auto" or not pays:
            return exactly(summary, by_svd=self.method == "svd")
        found, converged = leading.by_iteration(summary, k, None)
        return fallback_if(~converged & summary.valid, found, exactly, summary)

    def eigenpairs(self, k: int, key: Array | None = None) -> Axes:
        found, most = self.spectrum(k, key), min(self.summary.rows.X.shape)
        complete = None if k == most else partial(_exact_spectrum, k=most)
        X, _, shares = self.summary.centred_rows()
        return eigenpairs_of(found, (X, shares), complete, self.summary)


class Basis(NamedTuple):
    """Only `vectors` has a derivative."""

    vectors: Array  # (d, m)
    singular: Array
    roundoff: Array  # of those
    left: Array
    coordinates: Array  # rows @ vectors


def basis_of(
    rows: Array,
    most: Array,
    cut: Array | float = 0.0,
    eps: Array | float = 0.0,
    rows_at: RowsAt | None = None,
) -> Basis:
    """An orthonormal basis that follows the span of wide rows, from their SVD.

    It has at most `most` directions, and none under `cut` times the largest. The rest are zero.
    One that rounding the rows by `eps` could explain is kept, but held still.
    """
    frozen = lax.stop_gradient(rows)
    left, singular, right, roundoff, coordinates = graded_svd(frozen, rows_at=rows_at)
    possible = jnp.arange(len(singular)) < most
    singular = zero_unless(possible & (singular > roundoff + cut * singular[0]), singular)
    moves = singular * resolution(rows) > roundoff * eps
    basis = _following(rows, left, singular, right, moves)
    return Basis(basis, singular, roundoff, left, zero_unless(singular > 0, coordinates))


def _following(
    rows: Array, left: Array, singular: Array, right: Array, moves: Array | bool = True
) -> Array:
    """The right singular vectors as columns, with a derivative that keeps them in the span."""
    basis, used = zero_unless(singular > 0, right.T), as_diagonal(jnp.sign(singular))
    moved = jnp.where(moves, rows.T @ (left * reciprocal(singular)), basis)
    # It does not turn within the span, where a small singular value would make it turn very fast.
    turn = basis.T @ moved
    moved -= moved @ (turn - lax.stop_gradient(turn))
    straighten, _ = with_bases(moved.T @ moved, used, 0 * used)
    return with_derivative_of(moved @ straighten, basis)


def _exact_spectrum(summary: MatrixFreeSummary, k: int, by_svd: bool = False) -> Spectrum:
    if not summary.rows.wide:
        route: Route = "fast" if summary.fast else "deferred"
        whole = summarise_whole(summary.rows, route=route).centred_if(summary.has_mean)
        whole = whole if summary.inverse_scale is None else whole.scaled(summary.inverse_scale)
        return square_factor(whole).spectrum(k)
    Z = summary.design_matrix()[0]
    if by_svd or k == len(Z):
        return of_rows(Z, summary, k)
    products, rounding = summary.row_products(Z)
    if summary.fast and not is_working_type(summary.rows.X) and len(Z) >= max(8 * k, FEWEST_NARROW):
        values, left, turned = leading_eigh(products, k + 1)
    else:
        values, left, turned = *(part[: k + 1] for part in eigh(products)), jnp.zeros(k + 1)
    mixes = summary.for_products(left * reciprocal(safe_sqrt(values))[:, None])
    vectors = promote(mixes @ summary.for_products(summary.again(Z, mixes)))
    error = resolution(values) * values[0]
    if summary.fast:
        error += SUM_ROUNDINGS * left**2 @ row_rounding(products, rounding)
        error += jnp.minimum(turned, TRUSTED_ERROR) ** 2 * jnp.abs(values)
        found = with_status(values, vectors, error, summary, k)
        vague = jnp.any((found.values > 0) & ~(turned[:k] <= TRUSTED_ERROR / 4))
        return found._replace(status=found.status | flag(vague, Status.ILL_CONDITIONED))
    found = with_status(values, vectors, error, summary, k)
    needed = ~is_accurate(values, k, summary.data_epsilon) & (summary.total > 0)
    # The SVD centres the rows again, so that this copy is freed before it makes its own.
    return fallback_if(needed, found, partial(_exact_spectrum, k=k, by_svd=True), summary)
