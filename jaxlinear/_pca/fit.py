"""The result of a PCA."""

from functools import partial

import jax.numpy as jnp
from jax import Array

from .._api import inputs, options
from .._api.arrays import Data
from .._api.result import Result, guarded, named, names_of, pytree
from .._api.status import Status, flag, unless_invalid
from .._factor.driver import fitting
from .._factor.tolerances import DATA_ROUNDINGS, unrepresentable
from .._kernels.arithmetic import dot, reciprocal, root, short_sum, where
from .._kernels.implicit import with_derivative_of
from .._moments import Moments, each, n_features, sums_of
from .._stats.stored import Stored, load
from .._stats.summary import Summary, in_range
from .solve import Axes, column_scale, from_summary, rescaled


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
    _score_scale: Array  # (k,): what scores are divided by; 0 for an empty whitened component

    def transform(self, X: Data) -> Array:
        """Scores, (m, k), of X, (m, d)."""
        self._require_single("transform")
        return _transform(self, inputs.new_rows(X, len(self.mean), self.mean, self.feature_names))

    def inverse_transform(self, scores: Data) -> Array:
        """The rows, (m, d), that have these scores, (m, k), and nothing outside the components."""
        self._require_single("inverse_transform")
        return _restore(
            self, inputs.new_rows(scores, len(self.components), self.mean, name="scores")
        )

    @classmethod
    def from_moments(
        cls,
        m: Moments,
        n_components: int | None = None,
        *,
        standardize: bool = False,
        whiten: bool = False,
    ) -> "PCAFit":
        """`pca` from `moments(X)`. A batch gives a batch."""
        sums, d = sums_of(m, Moments), n_features(m)
        model = partial(
            _from_moments,
            k=component_count(n_components, d, f"the {d} features"),
            standardize=options.boolean(standardize, "standardize"),
            whiten=options.boolean(whiten, "whiten"),
        )
        fit = named(each(model, sums), **names_of(m))
        inputs.report(fit)
        return fit

    def __repr__(self) -> str:
        return self._describe("components", "explained_variance", "explained_variance_ratio")


def component_count(n_components: int | None, most: int, limit: str) -> int:
    if n_components is None:
        return most
    return options.integer(n_components, "n_components", 1, most, f", which {limit} allow")


def pca_fit(
    axes: Axes, summary: Summary, standardize: bool, whiten: bool, dtype: jnp.dtype
) -> PCAFit:
    """`dtype` is the type that the fit will be rounded to."""
    (values, vectors, status), scaled = axes, rescaled(summary, standardize)
    variance = values * (summary.count / jnp.maximum(summary.count - 1, 1))
    total = with_derivative_of(short_sum(scaled.variances), short_sum(scaled.spread**2))
    # Squares that have left the range of floats would pass for those of constant columns.
    faint = ~in_range(summary.spread**2) & ~in_range(summary.level**2) & (summary.level > 0)
    lost = jnp.any(faint) if summary.triangle is None else ~jnp.isfinite(total)
    lost |= jnp.any(unrepresentable(variance, dtype))
    status |= flag(lost, Status.ILL_CONDITIONED)
    score_scale = jnp.ones_like(values)
    if whiten:
        blur = summary.data_epsilon * jnp.hypot(scaled.level, DATA_ROUNDINGS * scaled.spread)
        score_scale = where(values > short_sum((vectors * blur) ** 2, 1), root(variance), 0)
        status |= flag(jnp.any(score_scale == 0), Status.RANK_DEFICIENT)
    scale = column_scale(summary, standardize)
    return PCAFit(
        vectors,
        summary.mean.value[0],
        where(scale > 0, scale, 1),
        variance,
        values * reciprocal(total),
        unless_invalid(summary.valid, status),
        score_scale,
    )


@fitting("k", "standardize", "whiten")
def _from_moments(sums: Stored, *, k: int, standardize: bool, whiten: bool) -> PCAFit:
    summary, dtype = load(sums), sums["size"][0].dtype
    return pca_fit(from_summary(summary, k, standardize), summary, standardize, whiten, dtype)


@guarded
def _transform(fit: PCAFit, X: Array) -> Array:
    axes = fit.components * reciprocal(fit.scale)[None] * reciprocal(fit._score_scale)[:, None]
    return dot(X - jnp.broadcast_to(fit.mean, X.shape), axes.T)


@guarded
def _restore(fit: PCAFit, scores: Array) -> Array:
    centred = dot(scores, fit.components * fit.scale[None] * fit._score_scale[:, None])
    return centred + jnp.broadcast_to(fit.mean, centred.shape)
