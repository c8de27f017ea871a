"""The result of a PCA."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._api import inputs, matching, options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.predicting import centre_words, for_each_row, rounded_off
from ..._api.result import Result, digest_field, pytree, zeros_like
from ..._factor import factorise, tolerances
from ..._factor.factor import Axes
from ..._factor.pairs import flagged_at_ties
from ..._factor.tolerances import unrepresentable
from ..._math.arithmetic import promote, reciprocal, safe_sqrt, zero_unless
from ..._math.compensated import low_word, split
from ..._math.implicit import with_derivative_of
from ..._math.rows import Rows
from ..._moments import Moments, fit_from, sums_of
from ..._stats.stored import Stored, load
from ..._stats.summary import Summary
from ..._status import Status, flag, unless_invalid


@pytree
class PCAFit(Result):
    """Fitted principal components.

    Attributes:
        components: (k, d), orthonormal rows, the largest variance first.
        mean: (d,).
        scale: (d,), what the centred columns are divided by: 1 unless they were standardised.
        explained_variance: (k,), with m − 1 degrees of freedom.
        explained_variance_ratio: (k,), each one's part of the total variance.
        status: bits of `Status`.
    """

    components: Array
    mean: Array
    scale: Array
    explained_variance: Array
    explained_variance_ratio: Array
    status: Array
    _is_empty: Array  # (k,): whether a whitened component's variance is only rounding
    # (k, k) if whitened: the scores' correlations. They are zero, but change within a tie.
    _correlations: Array | None
    _mean_low: Array  # (2, d), and (k, d): the digits that rounding took off
    _components_low: Array
    _digest: Array = digest_field()

    def transform(self, X: Data) -> Array:
        """Scores, (m, k), of X, (m, d): (X − mean) / scale @ components.T.

        If the fit whitens, they are then divided by √explained_variance.
        """
        self._require_single("transform")
        return _transform(self, inputs.new_rows(X, self, len(self.mean), self.mean))

    def inverse_transform(self, scores: Data) -> Array:
        """The rows, (m, d), that have these scores, (m, k), and nothing outside the components.

        A frame's columns that are numbered, such as "pca0" or "PC1", are taken in that order.
        """
        self._require_single("inverse_transform")
        scores = matching.by_number(scores, "scores")
        return _restore(
            self, inputs.unnamed_rows(scores, len(self.components), self.mean, "scores")
        )

    @classmethod
    def from_moments(
        cls,
        m: Moments,
        n_components: int | None = None,
        *,
        center: bool = True,
        standardize: bool = False,
        whiten: bool = False,
    ) -> "PCAFit":
        """`pca` from `moments(X)`. A batch gives a batch."""
        d = sums_of(m, Moments)["covariance"][0].shape[-1]
        fit = fit_from(
            m,
            _from_moments,
            k=component_count(n_components, d, f"the {d} features"),
            center=options.boolean(center, "center"),
            standardize=options.boolean(standardize, "standardize"),
            whiten=options.boolean(whiten, "whiten"),
        )
        return inputs.report(flagged_at_ties(fit, fit.explained_variance))

    def _upgrade(self, state: dict[str, Any]) -> None:
        state.setdefault("_correlations", None)  # release 0.1
        if "_mean_low" not in state:  # releases up to 0.3
            state["_mean_low"] = np.stack([zeros_like(self.mean)] * 2, -2)
            state["_components_low"] = zeros_like(self.components)
            self._add_digest(state)
        if "_score_scale" in state:  # releases up to 0.4
            scale = jax.device_get(state.pop("_score_scale"))
            state["_is_empty"] = scale == 0
            if self._correlations is None and np.any(np.nan_to_num(scale, nan=1) != 1):
                state["_correlations"] = zeros_like(scale[..., None] * scale[..., None, :])

    def _formula(self, dtype: Any) -> "_Projection":
        axes = self.components + rounded_off(self.components, self._components_low, dtype)
        mean = centre_words(self.mean, self._mean_low, dtype)
        if self._correlations is None:
            return _Projection(mean, axes * reciprocal(self.scale), axes * self.scale)
        k = len(axes)  # it may have been cut down to its first components
        sizes = zero_unless(~self._is_empty[:k], safe_sqrt(self.explained_variance[:k]))[:, None]
        moving = (self._correlations - lax.stop_gradient(self._correlations))[:k, :k]
        forward = _mixed(moving, axes * reciprocal(self.scale) * reciprocal(sizes), -0.5)
        return _Projection(mean, forward, _mixed(moving, axes * self.scale * sizes, 0.5))

    def __repr__(self) -> str:
        return self._describe("components", "explained_variance", "explained_variance_ratio")


def component_count(n_components: int | None, most: int, limit: str) -> int:
    if n_components is None:
        return most
    if isinstance(n_components, float | np.floating) and 0 < n_components < 1:
        raise TypeError(
            f"n_components is {n_components}, but must be a count, since JAX needs shapes in "
            "advance; for the fewest that explain this share of the variance pass "
            f"int((jl.pca(X).explained_variance_ratio.cumsum() < {n_components}).sum()) + 1"
        )
    return options.integer(n_components, "n_components", 1, most, f", which {limit} allow")


def column_scale(summary: Summary, standardize: bool) -> Array:
    """What each column is divided by. It is 0 for a constant one, which is then left out."""
    if not standardize:
        return jnp.ones_like(summary.rounding)
    return zero_unless(summary.varies, summary.std)


def rescaled(summary: Summary, standardize: bool) -> Summary:
    return summary.scaled(reciprocal(column_scale(summary, True))) if standardize else summary


def pca_fit(
    axes: Axes, summary: Summary, standardize: bool, whiten: bool, dtype: jnp.dtype
) -> PCAFit:
    """Build the result. `dtype` is the type that it will be rounded to."""
    (values, vectors, couplings, status), scaled = axes, rescaled(summary, standardize)
    variance = values * (summary.count / jnp.maximum(summary.count - 1, 1))
    total = with_derivative_of(jnp.sum(scaled.variances), jnp.sum(scaled.std**2))
    shares = values * reciprocal(total)
    lost = summary.out_of_range | ~jnp.isfinite(total)
    lost |= jnp.any(unrepresentable(variance, dtype) | unrepresentable(shares, dtype))
    status |= flag(lost, Status.ILL_CONDITIONED)
    is_empty, correlations = jnp.zeros(len(values), bool), None
    if whiten:
        is_empty = ~(values > vectors**2 @ tolerances.data_error(scaled) ** 2)
        unit = zero_unless(~is_empty, reciprocal(safe_sqrt(values)))
        correlations = couplings * unit * unit[:, None]
        status |= flag(jnp.any(is_empty), Status.RANK_DEFICIENT)
    scale = column_scale(summary, standardize)
    mean, *mean_low = split(summary.x_centre, dtype, 3)
    return PCAFit(
        vectors,
        mean[0],
        jnp.where(scale > 0, scale, 1),
        variance,
        shares,
        unless_invalid(summary.valid, status),
        is_empty,
        correlations,
        jnp.vstack(mean_low),
        low_word(vectors, dtype),
    )


@compiled_fit("k", "center", "standardize", "whiten")
def _from_moments(sums: Stored, *, k: int, center: bool, standardize: bool, whiten: bool) -> PCAFit:
    summary, dtype = load(sums).centred_if(center), sums["size"][0].dtype
    axes = factorise(rescaled(summary, standardize)).eigenpairs(k)
    return pca_fit(axes, summary, standardize, whiten, dtype)


class _Projection(NamedTuple):
    mean: tuple[Array, ...]  # words of (1, d)
    forward: Array  # (k, d): from centred rows to scores
    back: Array  # (k, d)


def _mixed(correlations: Array, axes: Array, power: float) -> Array:
    """(I + correlations)^power @ axes, to second order.

    The correlations are zero but for tangents.
    """
    once = correlations @ axes
    series = axes + power * (once + (power - 1) / 2 * (correlations @ once))
    return with_derivative_of(series, axes)


@for_each_row
def _transform(fit: _Projection, row: Rows) -> Array:
    return row.centred_X(fit.mean) @ fit.forward.T


@for_each_row
def _restore(fit: _Projection, scores: Rows) -> Array:
    return (promote(scores.X) @ fit.back + fit.mean[1]) + fit.mean[0]
