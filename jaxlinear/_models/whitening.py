"""Whitening by the symmetric inverse root of the covariance (ZCA)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._api import arrays, inputs, matching, options
from .._api.arrays import Data
from .._api.fitting import compiled_fit
from .._api.messages import advice_for
from .._api.padding import padded
from .._api.predicting import centre_words, for_each_row, formula_of, rounded_off
from .._api.result import Result, digest_field, pytree
from .._factor import ROUTE_FOR, Route, route_about, summarise, summarise_whole
from .._factor.roots import Span, roots_of, with_lost_directions
from .._factor.span import basis_of
from .._factor.tolerances import DATA_ROUNDINGS, TRUSTED_ERROR, unrepresentable
from .._math.arithmetic import (
    epsilon,
    finite_or_zero,
    nan_unless,
    norm,
    promote,
    reciprocal,
    safe_sqrt,
)
from .._math.compensated import low_word, split
from .._math.implicit import with_derivative_of
from .._math.rows import Rows
from .._moments import Moments, fit_from, sums_of
from .._stats.matrix_free import MatrixFreeSummary
from .._stats.stored import Stored, load
from .._stats.summary import Summary
from .._status import Status, flag, unless_invalid
from .regression.solve import amounts


@pytree
class Whitening(Result):
    """A fitted whitening, for C, the covariance plus αI.

    Attributes:
        mean: (d,).
        log_det: of C; if that is singular, of its eigenvalues that are not zero.
        status: bits of `Status`.
    """

    mean: Array
    log_det: Array
    status: Array
    # C^(1/2) and C^(−1/2), each as two words, of (d, d). Those of wide data are (m, m), within the
    # orthonormal `_basis`, (d, m), outside which C is `_alpha`.
    _root: tuple[Array, Array]
    _inverse: tuple[Array, Array]
    _basis: tuple[Array, Array] | None
    _alpha: Array
    _mean_low: Array  # (2, d)
    _digest: Array = digest_field()

    @property
    def matrix(self) -> Array:
        """The symmetric C^(−1/2), (d, d). For wide data it is formed only here."""
        return self._inverse[0] if self._basis is None else self._for_members(_matrix)(self)

    def transform(self, X: Data) -> Array:
        """(X − mean) @ matrix, (m, d)."""
        return _transform(self, self._rows(X, "transform"))

    def inverse_transform(self, whitened: Data) -> Array:
        """The rows, (m, d), that `transform` turns into these.

        A frame's columns are matched to the features, unless all of their names are others.
        """
        self._require_single("inverse_transform")
        if matching.may_name_features(whitened, self):
            rows = inputs.new_rows(whitened, self, len(self.mean), self.mean, "whitened")
        else:
            whitened = matching.by_number(whitened, "whitened")
            rows = inputs.unnamed_rows(whitened, len(self.mean), self.mean, "whitened")
        return _restore(self, rows)

    def mahalanobis(self, X: Data) -> Array:
        """The squared distance of each row from the mean, (x − mean)ᵀC⁻¹(x − mean): (m,)."""
        return _mahalanobis(self, self._rows(X, "mahalanobis"))

    @classmethod
    def from_moments(cls, m: Moments, alpha: Any = 0.0, *, center: bool = True) -> "Whitening":
        """`whitening` from `moments(X)`. A batch gives a batch."""
        alpha = arrays.shaped(alpha, "alpha", (), sums_of(m, Moments)["size"][0].dtype)
        center = options.boolean(center, "center")
        return inputs.report(fit_from(m, _from_moments, alpha, center=center))

    def _rows(self, X: Data, method: str) -> Rows:
        self._require_single(method)
        return inputs.new_rows(X, self, len(self.mean), self.mean)

    def _formula(self, dtype: Any) -> "_Roots":
        root, inverse, basis = (
            None if words is None else words[0] + rounded_off(*words, dtype)
            for words in (self._root, self._inverse, self._basis)
        )
        return _Roots(
            centre_words(self.mean, self._mean_low, dtype), root, inverse, basis, self._alpha
        )

    def __repr__(self) -> str:
        return self._describe("mean", "log_det")


def whitening(
    X: Data, alpha: Any = 0.0, *, weights: Data = None, center: bool = True, method: str = "auto"
) -> Whitening:
    """The map that gives X the identity as its covariance, and moves it least: C^(−1/2).

    C is the covariance as `np.cov` has it, plus αI. If C is singular, the pseudo-inverse takes the
    place of its inverse, and the status is `RANK_DEFICIENT`. The result is smooth in X also where
    eigenvalues tie, and so has its true gradient there.

    Args:
        X: (m, d).
        alpha: α, at least 0. It may be traced.
        weights: (m,), relative, as `np.cov`'s `aweights`. A row of weight zero is absent.
        center: with False no mean is taken off, and C is XᵀX / (m − 1) + αI.
        method: "auto", or "fast" as for `ols`.

    >>> import jaxlinear as jl
    >>> jl.whitening([[0], [2], [4]]).transform([[6]]).tolist()
    [[2.0]]
    """
    table = inputs.table(X, None, weights)
    alpha = arrays.shaped(alpha, "alpha", (), table.dtype)
    center, route = options.boolean(center, "center"), ROUTE_FOR[options.auto_or_fast(method)]
    found = _from_rows(padded(table.rows), alpha, center=center, route=route)
    return table.deliver(found, amounts={"alpha": alpha}, advice=advice_for(method))


@compiled_fit("center", "route")
def _from_rows(rows: Rows, alpha: Array, *, center: bool, route: Route) -> Whitening:
    summary = summarise(rows, route=route_about(rows, center, route)).centred_if(center)
    if not isinstance(summary, MatrixFreeSummary):
        return _whitening(summary, summary, None, alpha, rows.X.dtype)
    X, _, shares = summary.centred_rows()
    # Faint copies of the absent rows join the span, for the derivatives of their weights.
    faint = epsilon(X) ** 0.25 * norm(summary.std) * reciprocal(norm(X, 1))
    amplitudes = lax.stop_gradient(jnp.where(shares > 0, safe_sqrt(shares), faint))
    most = len(X) if rows.weighted else summary.most_rank
    spanning, eps = amplitudes[:, None] * X, summary.data_epsilon
    # A direction that is rounding, and far under α too, is left to `with_lost_directions`.
    damping = safe_sqrt(lax.stop_gradient(alpha * (1 - summary.squared_shares)))
    unfelt = safe_sqrt(eps) * damping * reciprocal(4 * norm(summary.std))
    cut = lax.stop_gradient(jnp.minimum(DATA_ROUNDINGS * eps, finite_or_zero(unfelt)))

    def rows_at(positions: Array) -> Array:
        return amplitudes[positions, None] * summary.at(positions).centred_rows()[0]

    basis, singular, roundoff, left, inside = basis_of(
        spanning, jnp.asarray(most), cut, eps, rows_at
    )
    # Beside a far row, the spread of the others may be lost in rounding and still outweigh α.
    sizes = jnp.hypot(singular, damping)
    real = (jnp.arange(len(X)) < summary.most_rank) & (sizes > 0)
    lost = jnp.any(real & (roundoff > 8 * TRUSTED_ERROR * sizes))
    inside = with_derivative_of(X @ basis, inside * reciprocal(amplitudes)[:, None])
    reduced = summarise_whole(Rows(inside, weights=shares), route=route)
    reduced = reduced.about_zero().replace(data_epsilon=eps)
    span = Span(basis, singular == 0, left, spanning, inside, amplitudes, shares)
    return _whitening(summary, reduced, span, alpha, rows.X.dtype, lost)


@compiled_fit("center")
def _from_moments(sums: Stored, alpha: Array, *, center: bool) -> Whitening:
    summary = load(sums).without_targets().centred_if(center)
    return _whitening(summary, summary, None, alpha, sums["size"][0].dtype)


def _whitening(
    summary: Summary,
    within: Summary,
    span: Span | None,
    alpha: Array,
    dtype: Any,
    lost: Array | bool = False,
) -> Whitening:
    """Build the result. For wide data, `within` summarises the rows in the basis of their `span`.

    `lost` says that rounding may have hidden a direction of that span.
    """
    alpha, usable = amounts(alpha)
    spare = 1 - summary.squared_shares  # one row has no spread, whatever it is divided by
    unbiased = 1 / jnp.where(spare > epsilon(spare), spare, 1)
    roots, basis = roots_of(within.times(unbiased), alpha), None
    lost |= summary.out_of_range | unrepresentable(jnp.max(roots.inverse), dtype)
    if span is not None:
        roots, basis = with_lost_directions(
            roots, span._replace(shares=span.shares * unbiased), alpha
        )
    outside = len(summary.xx) - len(within.xx)
    log_det = roots.log_det + outside * jnp.log(jnp.where(alpha > 0, alpha, 1))
    deficient = (roots.rank < len(within.xx)) | ((alpha == 0) & (outside > 0))
    # One row has all but a rounding of the weight.
    lost |= (summary.count > 1) & (TRUSTED_ERROR * spare < 16 * epsilon(spare))
    status = (
        roots.status | flag(deficient, Status.RANK_DEFICIENT) | flag(lost, Status.ILL_CONDITIONED)
    )
    mean, *mean_low = split(summary.x_centre, dtype, 3)

    def words(array: Array) -> tuple[Array, Array]:
        return array, low_word(array, dtype)

    return Whitening(
        mean[0],
        log_det,
        unless_invalid(summary.valid & usable, status),
        words(roots.matrix),
        words(roots.inverse),
        None if basis is None else words(basis),
        alpha,
        jnp.vstack(mean_low),
    )


class _Roots(NamedTuple):
    """The fields of a `Whitening`, with their words added up."""

    mean: tuple[Array, ...]  # words of (1, d)
    root: Any
    inverse: Any
    basis: Array | None
    alpha: Array


def _times(fit: _Roots, X: Array, inverse: bool) -> Array:
    """X C^(1/2), or X C^(−1/2)."""
    matrix, basis, outside = fit.inverse if inverse else fit.root, fit.basis, safe_sqrt(fit.alpha)
    if basis is None:
        return X @ matrix
    outside = reciprocal(outside) if inverse else outside
    inside = X @ basis
    rest = X - inside @ basis.T
    # Projected twice, or the rounding of a huge column would count as lying outside.
    return (inside @ matrix - outside * (rest @ basis)) @ basis.T + outside * rest


@compiled_fit()
def _matrix(fit: Whitening) -> Array:
    roots, valid = formula_of(fit, fit.mean.dtype)
    return nan_unless(valid, _times(roots, jnp.eye(len(fit.mean)), True))


def _whitened(fit: _Roots, row: Rows) -> Array:
    return _times(fit, row.centred_X(fit.mean), True)


_transform = for_each_row(_whitened)
_mahalanobis = for_each_row(lambda fit, row: jnp.sum(_whitened(fit, row) ** 2, 1))


@for_each_row
def _restore(fit: _Roots, row: Rows) -> Array:
    return (_times(fit, promote(row.X), False) + fit.mean[1]) + fit.mean[0]
