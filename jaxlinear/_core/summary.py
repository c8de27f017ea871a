"""The mergeable summary behind every closed form: weights, means and a centred covariance."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._kernels import compensated
from .._kernels.arithmetic import (
    choose,
    diagonal,
    dot,
    reciprocal,
    short_max,
    short_sum,
)
from .._kernels.compensated import Pair, exact, settled

T = TypeVar("T")


class Summary(NamedTuple):
    """Of c columns, the first d of which are features, in k classes (1 without labels).

    Each field carries its rounding error, so that a long chain of merges loses nothing.
    Invalid input shows as NaN in `weight` or `mean`.
    """

    size: Pair  # (): rows of non-zero weight
    weight: Pair  # (k,)
    mean: Pair  # (k, c)
    covariance: Pair  # (c, d): about the class means, divided by the total weight
    variance: Pair  # (c − d,): of the remaining columns

    @property
    def total(self) -> Array:
        return jnp.sum(self.weight.high)

    @property
    def variances(self) -> Array:
        """Of all c columns."""
        return jnp.concatenate([diagonal(self.covariance.high), self.variance.high])

    @property
    def valid(self) -> Array:
        return (self.total > 0) & jnp.isfinite(self.total) & jnp.all(jnp.isfinite(self.mean.high))

    def cleared(self, valid: Array) -> "Summary":
        return jax.tree.map(lambda leaf: jnp.where(valid, leaf, 0), self)

    @property
    def level(self) -> Array:
        """How large each column's values are, to judge their rounding by."""
        return short_max(jnp.abs(lax.stop_gradient(self.mean.high)), 0)

    def without_covariance(self) -> "Summary":
        return self._replace(
            covariance=Pair(*(part[:, :0] for part in self.covariance)),
            variance=exact(self.variances),
        )

    def without_targets(self) -> "Summary":
        d = self.covariance.high.shape[1]
        return self._replace(
            mean=Pair(*(part[:, :d] for part in self.mean)),
            covariance=Pair(*(part[:d] for part in self.covariance)),
            variance=Pair(*(part[:0] for part in self.variance)),
        )

    def class_offsets(self, priors: Array) -> tuple[Array, Array]:
        """The mean of the class means under `priors`, and each less that; 0 for an absent class."""
        present = self.weight.high[:, None] > 0
        origin = settled(jnp.sum(priors[:, None] * self.mean.high, 0, keepdims=True))
        offsets = jnp.where(present, (self.mean.high - origin) + self.mean.low, 0)
        drift = jnp.sum(priors[:, None] * offsets, 0, keepdims=True)
        return (origin + drift)[0], jnp.where(present, offsets - drift, 0)

    def each(self, function: Callable[..., T], *others: "Summary") -> T:
        """`function` of this summary and `others`, mapped over any batch axes."""
        for _ in self.size.high.shape:
            function = jax.vmap(function)
        return function(self, *others)


def spread_of(shares: Array, offsets: Array, d: int) -> tuple[Array, Array]:
    """Σ share·offset offsetᵀ, cut like `covariance` and `variance`."""
    weighted = shares[:, None] * offsets
    cross = weighted.T * offsets[:, :d] if len(shares) == 1 else dot(weighted.T, offsets[:, :d])
    return cross, short_sum(weighted[:, d:] * offsets[:, d:], 0)


def merge(first: Summary, second: Summary) -> Summary:
    """The summary of both sets of rows. The heavier side is moved towards the lighter one."""
    weight = compensated.add(first.weight, second.weight)
    per_total = reciprocal(jnp.sum(weight.high))

    def blend(a: Pair, b: Pair, a_share: Array, b_share: Array, extra: Array | float) -> Pair:
        heavy, light = choose(a_share >= b_share, (a, b), (b, a))
        share = jnp.where(a_share >= b_share, b_share, a_share)
        return compensated.add(heavy, exact(settled(share * _difference(light, heavy) + extra)))

    parts = [side.weight.high * reciprocal(weight.high) for side in (first, second)]
    shares = [side.total * per_total for side in (first, second)]
    between, between_squares = spread_of(
        parts[0] * second.weight.high * per_total,
        _difference(first.mean, second.mean),
        first.covariance.high.shape[1],
    )
    return Summary(
        compensated.add(first.size, second.size),
        weight,
        blend(first.mean, second.mean, parts[0][:, None], parts[1][:, None], 0.0),
        blend(first.covariance, second.covariance, shares[0], shares[1], between),
        blend(first.variance, second.variance, shares[0], shares[1], between_squares),
    )


def _difference(a: Pair, b: Pair) -> Array:
    return (a.high - b.high) + (a.low - b.low)
