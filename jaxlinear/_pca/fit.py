"""The result of a PCA."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from .._core import inputs
from .._core.inputs import Data
from .._core.moments import Moments, summary_of
from .._core.result import Result, guarded, nan_if_invalid, pytree, warn
from .._core.status import Status, flag, unless_invalid
from .._core.summary import Summary
from .._kernels.arithmetic import dot, epsilon, length, reciprocal, root
from .._kernels.shards import on_any_mesh
from .solve import Solution, column_scale, solve_summary, usable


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
        return _transform(self, inputs.features(X, len(self.mean), self.mean))

    def inverse_transform(self, scores: Data) -> Array:
        """The rows, (m, d), that have these scores, (m, k), and nothing outside the components."""
        self._require_single("inverse_transform")
        return _restore(self, inputs.features(scores, len(self.components), self.mean, "scores"))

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
        summary = summary_of(m, Moments)
        d = summary.covariance.high.shape[-1]
        fit = _from_moments(
            summary,
            k=component_count(n_components, d, f"the {d} features"),
            standardize=inputs.boolean(standardize, "standardize"),
            whiten=inputs.boolean(whiten, "whiten"),
        )
        warn(fit)
        return fit

    def __repr__(self) -> str:
        return self._describe("components", "explained_variance", "explained_variance_ratio")


def component_count(n_components: int | None, most: int, limit: str) -> int:
    if n_components is None:
        return most
    return inputs.integer(n_components, "n_components", 1, most, f", which {limit} allow")


def pca_fit(solution: Solution, summary: Summary, standardize: bool, whiten: bool) -> PCAFit:
    valid = usable(summary)
    summary = summary.cleared(valid)
    values, vectors, status = solution
    mean, size = summary.mean.high[0], summary.size.high
    scale = column_scale(summary, standardize)
    total = jnp.sum(summary.variances * reciprocal(scale) ** 2)
    variance = values * (size / jnp.maximum(size - 1, 1))
    score_scale = jnp.ones_like(values)
    if whiten:
        blur = epsilon(mean) * length(vectors * (mean * reciprocal(scale))[None], 1)
        score_scale = jnp.where(root(values) > blur, root(variance), 0)
        empty = jnp.any(score_scale == 0)
        status = unless_invalid(valid, status | flag(empty, Status.RANK_DEFICIENT))
    scale = jnp.where(scale > 0, scale, 1)
    ratio = values * reciprocal(total)
    return nan_if_invalid(PCAFit(vectors, mean, scale, variance, ratio, status, score_scale))


@partial(jax.jit, static_argnames=("k", "standardize", "whiten"))
@on_any_mesh
def _from_moments(summary: Summary, *, k: int, standardize: bool, whiten: bool) -> PCAFit:
    def fit(summary: Summary) -> PCAFit:
        summary = summary.without_targets()
        return pca_fit(solve_summary(summary, k, standardize), summary, standardize, whiten)

    return summary.each(fit)


@guarded
def _transform(fit: PCAFit, X: Array) -> Array:
    axes = fit.components * reciprocal(fit.scale)[None] * reciprocal(fit._score_scale)[:, None]
    return dot(X - jnp.broadcast_to(fit.mean, X.shape), axes.T)


@guarded
def _restore(fit: PCAFit, scores: Array) -> Array:
    centred = dot(scores, fit.components * fit.scale[None] * fit._score_scale[:, None])
    return centred + jnp.broadcast_to(fit.mean, centred.shape)
