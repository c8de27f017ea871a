"""The span of the rows, for wide data or a few of many eigenpairs: no d×d matrix is formed.

Z stands for the centred, weighted rows, whose cross products ZᵀZ are the covariance.
"""

from functools import cached_property, partial

import jax.numpy as jnp
from jax import Array, lax

from .. import _backend
from .._backend import retry, reusable
from .._math.arithmetic import (
    as_diagonal,
    cleared,
    diagonal,
    epsilon,
    length,
    reciprocal,
    root,
)
from .._math.compensated import exact
from .._math.implicit import with_derivative, with_derivative_of
from .._stats.unformed import UnformedSummary
from . import leading, tolerances
from .factor import Eigenpairs, Factor, Solution, Whitening
from .inverse import Inverse, invert_sums, with_bases
from .pairs import eigenpairs_of
from .qr import square_factor
from .routes import summarise_whole
from .spectrum import Spectrum, graded_svd, is_accurate, judged, of_rows
from .tolerances import DATA_ROUNDINGS, NEGLIGIBLE, QUICK_CONDITION, SOLVER_ROUNDINGS, resolution

# A solution with no derivative, and F and N of the rows' products Z Zᵀ + penalty·I.
Dual = tuple[Solution, Array, Array]


class Span(Factor[UnformedSummary]):
    @property
    def _penalty(self) -> Array:
        return jnp.zeros(()) if self.penalty is None else self.penalty

    @cached_property
    def _blur(self) -> Array:
        """The size of each column's rounding, where no penalty outweighs it."""
        return cleared(self._penalty == 0, tolerances.blur(lax.stop_gradient(self.summary)))

    @cached_property
    def _constant(self) -> Array:
        return (self.summary.spread <= self._blur) & (self._blur > 0)

    def solve(self) -> Solution:
        """β = Zᵀ(Z Zᵀ + penalty·I)⁺ y."""
        Z, y = self.summary.stand_ins()
        problem = Z, y, self._penalty, self._constant
        frozen = lax.stop_gradient((*problem, self._blur, self.summary.most_rank))
        if self.route in ("qr", "svd"):
            found, *bases = reusable(_by_svd, *frozen)
        else:
            found, *bases = reusable(_by_products, self.summary.data_epsilon, *frozen)
        coef = with_derivative(_dual_solution, found.coef, (*problem, *bases))
        return found._replace(coef=coef, rank=jnp.where(self._penalty > 0, len(coef), found.rank))

    @cached_property
    def inverse(self) -> Inverse:
        """On the span alone, so `null` holds none of the directions outside it."""
        Z = cleared(~self._constant, self.summary.stand_ins()[0])
        frozen = lax.stop_gradient((Z, self._constant, self._blur, self.summary.most_rank))
        left, singular, right, _ = _real_axes(*frozen)
        basis, live = _following(Z, left, singular, right), singular > 0
        sizes = cleared(live, jnp.hypot(singular, lax.sqrt(lax.stop_gradient(self._penalty))))
        reduced = (Z @ basis).T @ (Z @ basis) + as_diagonal(live * self._penalty)
        gains, _ = with_bases(reduced, as_diagonal(reciprocal(sizes)), jnp.zeros_like(reduced))
        strongest = jnp.where(live[0], sizes[0], 1)
        scale = cleared(~self._constant, lax.stop_gradient(self.summary.spread))
        return Inverse(
            basis @ gains,
            jnp.zeros_like(basis),
            live,
            scale,
            jnp.hypot(self._blur, resolution(Z) * scale),
            strongest,
            jnp.min(jnp.where(live, sizes, strongest)),
            jnp.asarray(epsilon(Z), float),
            jnp.array(False),
        )

    def row_space(self) -> Array:
        inverse_root = lax.stop_gradient(self.inverse.root)
        return inverse_root * reciprocal(length(inverse_root))

    def variances_along(self, vectors: Array) -> Array:
        images = self.summary.stand_ins()[0] @ vectors
        return jnp.sum(images**2, 0) + self._penalty * jnp.sum(vectors**2, 0)

    def whitening(self, points: Array) -> Whitening:
        """With D the penalty, C⁻¹ maps the span of the rows into D⁻¹ times that span."""
        summary, eps = self.summary, self.summary.data_epsilon
        rows = summary.rows.cleared(summary.valid)
        inside = rows.centred(rows.X, summary.x_centre)
        _, offsets = summary.class_offsets(summary.weights * reciprocal(summary.total))
        penalised = jnp.all(self._penalty > 0)
        variances = summary.variances + jnp.sum(points**2, 0)
        variances = cleared(variances > (eps * summary.level) ** 2, variances)
        unit = reciprocal(root(jnp.where(penalised, self._penalty, variances)))

        # The rows within the classes and the gaps between them are scaled apart, so that neither
        # is lost in the rounding of the other.
        parts = inside * unit, offsets * unit
        sizes = (jnp.where(penalised, length(lax.stop_gradient(a).ravel()), 1) for a in parts)
        spanning = jnp.vstack([a * reciprocal(size) for a, size in zip(parts, sizes, strict=True)])
        blur = cleared(~penalised, DATA_ROUNDINGS * eps)
        basis, singular, _ = (
            a[..., : len(inside)] for a in basis_of(spanning, summary.count - 1, blur)
        )
        basis *= unit[:, None]

        # In this basis the penalty is the identity. Unused directions get it too, to be harmless.
        reduced = summarise_whole(rows._replace(X=inside @ basis), len(offsets))
        reduced = reduced.replace(x_centre=exact(offsets @ basis), data_epsilon=eps)
        reduced = reduced if summary.share is None else reduced.times(summary.share)
        factor = square_factor(reduced, (penalised | (singular == 0)).astype(float))
        found = factor.whitening_in_any_basis(points @ basis)
        return Whitening(basis @ found.matrix, found.deficient | ~penalised, found.error)

    def spectrum(self, k: int, key: Array | None = None) -> Spectrum:
        summary, exactly = lax.stop_gradient(self.summary), partial(_exact_spectrum, k=k)
        if key is not None:
            return leading.by_iteration(summary, k, key)[0]
        if self.route != "auto" or not leading.pays(summary.rows, k):
            return exactly(summary, by_svd=self.route == "svd")
        found, converged = leading.by_iteration(summary, k, None)
        return retry(~converged & summary.valid, found, exactly, summary)

    def eigenpairs(self, k: int, key: Array | None = None) -> Eigenpairs:
        found, most = self.spectrum(k, key), min(self.summary.rows.X.shape)
        complete = None if k == most else partial(_exact_spectrum, k=most)
        Z = self.summary.stand_ins()[0]
        return eigenpairs_of(found, Z, True, complete, self.summary)


def _dual_solution(_: Array, inputs: tuple[Array, ...], moved: tuple[Array, ...]) -> Array:
    (Z, y, penalty), (constant, *bases) = moved[:3], lax.stop_gradient(inputs[3:])
    Z = cleared(~constant, Z)
    inverse_root, _ = with_bases(Z @ Z.T + as_diagonal(jnp.full(len(Z), penalty)), *bases)
    return Z.T @ (inverse_root @ (inverse_root.T @ y))


def _by_products(data_epsilon: Array, *problem: Array) -> Dual:
    """Z Zᵀ loses small columns beside large ones. Where that matters, an SVD of Z takes over."""
    Z, y, penalty, constant, _, most_rank = problem
    gram = Z @ Z.T + as_diagonal(jnp.full(len(Z), penalty))
    found = invert_sums(gram, epsilon(gram) * diagonal(gram))
    kept = found.rank == jnp.where(penalty > 0, len(Z), most_rank)
    kept &= found.error <= data_epsilon + 2 * QUICK_CONDITION**2 * epsilon(gram)
    # A column that is only rounding must be left out, unless it is too small to matter.
    kept &= jnp.sum(cleared(constant, jnp.sum(Z * Z, 0))) <= epsilon(gram) * jnp.max(gram)
    coef = cleared(~constant[:, None], Z.T @ (found.root @ (found.root.T @ y)))
    quick = Solution(coef, found.error, found.rank, found.condition), found.root, found.null
    return retry(~kept & (most_rank > 0), quick, _by_svd, *problem)


def _real_axes(Z: Array, constant: Array, blur: Array, most_rank: Array) -> tuple[Array, ...]:
    """The SVD, with a singular value of zero where it is only rounding."""
    left, singular, right, noise = graded_svd(cleared(~constant, Z))
    real = singular > noise + length(right * cleared(~constant, blur), 1)
    return left, cleared(real & (jnp.arange(len(singular)) < most_rank), singular), right, noise


def _by_svd(Z: Array, y: Array, penalty: Array, *limits: Array) -> Dual:
    left, singular, right, noise = _real_axes(Z, *limits)
    inside, inverse = left.T @ y, reciprocal(jnp.hypot(singular, lax.sqrt(penalty)))
    scores = (singular * inverse * inverse)[:, None] * inside
    doubt = (2 / SOLVER_ROUNDINGS * noise * inverse * inverse)[:, None] * inside
    least = NEGLIGIBLE * length(y) * inverse[0]
    found = Solution(
        right.T @ scores,
        jnp.max(length(doubt) * reciprocal(jnp.maximum(length(scores), least)), initial=0),
        jnp.sum(singular > 0, dtype=jnp.int32),
        jnp.max(cleared(singular > 0, inverse)) * reciprocal(inverse[0]),
    )
    return found, left * inverse, cleared(inverse == 0, left)


def basis_of(rows: Array, most: Array, blur: Array | float = 0.0) -> tuple[Array, Array, Array]:
    """An orthonormal basis, (d, m), that follows the span of wide rows, with its singular values
    and their noise.

    It has at most `most` directions, and none under `blur` times the largest. The rest are zero.
    """
    left, singular, right, noise = graded_svd(lax.stop_gradient(rows))
    possible = jnp.arange(len(singular)) < most
    singular = cleared(possible & (singular > noise + blur * singular[0]), singular)
    return _following(rows, left, singular, right), singular, cleared(possible, noise)


def _following(rows: Array, left: Array, singular: Array, right: Array) -> Array:
    """The right singular vectors as columns, with a derivative that keeps them in the span."""
    moved, used = rows.T @ (left * reciprocal(singular)), as_diagonal(jnp.sign(singular))
    straighten, _ = with_bases(moved.T @ moved, used, 0 * used)
    return with_derivative_of(moved @ straighten, cleared(singular > 0, right.T))


def _exact_spectrum(summary: UnformedSummary, k: int, by_svd: bool = False) -> Spectrum:
    if not summary.rows.wide:
        whole = summarise_whole(summary.rows)
        return square_factor(
            whole if summary.unit is None else whole.scaled(summary.unit)
        ).spectrum(k)
    Z = summary.stand_ins()[0]
    if by_svd or k == len(Z):
        return of_rows(Z, summary, k)
    values, left = _backend.eigh(Z @ Z.T)
    vectors = (left[: k + 1] * reciprocal(root(values[: k + 1]))[:, None]) @ Z
    found = judged(values, vectors, resolution(values) * values[0], summary, k)
    needed = ~is_accurate(values, k, summary.data_epsilon) & (summary.total > 0)
    # The SVD centres the rows again, so that this copy is freed before it makes its own.
    return retry(needed, found, partial(_exact_spectrum, k=k, by_svd=True), summary)
