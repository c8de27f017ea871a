"""The mergeable summary behind every closed form: weights, means and a centred covariance."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._kernels import compensated
from .._kernels.arithmetic import choose, dot, einsum, reciprocal, root
from .._kernels.batching import tiled
from .._kernels.compensated import Pair, exact, two_sum
from .._kernels.gram import cross_products
from .._kernels.slabs import reduce_rows
from .implicit import with_derivative
from .rows import Rows, as_blocks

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
        return jnp.concatenate([jnp.diagonal(self.covariance.high), self.variance.high])

    @property
    def valid(self) -> Array:
        return (self.total > 0) & jnp.isfinite(self.total) & jnp.all(jnp.isfinite(self.mean.high))

    def cleared(self, valid: Array) -> "Summary":
        return jax.tree.map(lambda leaf: jnp.where(valid, leaf, 0), self)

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
        origin = jnp.sum(priors[:, None] * self.mean.high, 0, keepdims=True)
        offsets = jnp.where(present, (self.mean.high - origin) + self.mean.low, 0)
        drift = jnp.sum(priors[:, None] * offsets, 0, keepdims=True)
        return (origin + drift)[0], jnp.where(present, offsets - drift, 0)

    def each(self, function: Callable[..., T], *others: "Summary") -> T:
        """`function` of this summary and `others`, mapped over any batch axes."""
        for _ in self.size.high.shape:
            function = jax.vmap(function)
        return function(self, *others)


def summarize(rows: Rows, n_classes: int = 1, *, covariance: bool = True) -> Summary:
    """One pass over the rows, with no derivative. Without `covariance`, d is 0."""
    d = rows.X.shape[1] if covariance else 0
    of_slab = partial(_of_slab, n_classes=n_classes, d=d)
    return reduce_rows(of_slab, merge, rows, least=8 * d)


def differentiable_summary(rows: Rows, n_classes: int = 1, *, covariance: bool = True) -> Summary:
    of_rows = partial(summarize, n_classes=n_classes, covariance=covariance)
    return differentiate(tiled(of_rows, lax.stop_gradient(rows)), rows)


def _of_slab(rows: Rows, n_classes: int, d: int) -> Summary:
    """Centre on a first mean, multiply, and correct for what that mean missed."""
    columns, weights, labels = as_blocks(rows)
    dtype = columns.dtype
    size = jnp.asarray(len(rows.X), dtype)
    if weights is not None:
        size = jnp.sum(weights != 0).astype(dtype)
        weights = jnp.where(weights < 0, jnp.nan, weights)
    total = size if weights is None else jnp.sum(weights)
    shares = None if weights is None else weights * reciprocal(total)

    if labels is None:
        weight = total[None]

        def average(columns: Array) -> Array:
            if shares is None:
                return jnp.mean(columns, (0, 2))[None]
            return jnp.sum(columns * shares[:, None], (0, 2))[None]

        origin = average(columns)
        centred = columns - origin[:, :, None]
    else:
        member = labels[:, None] == jnp.arange(n_classes, dtype=labels.dtype)[None, :, None]
        member = member.astype(dtype) if weights is None else jnp.where(member, weights[:, None], 0)
        stray = (labels < 0) | (labels >= n_classes)
        stray = stray if weights is None else stray & (weights != 0)
        weight = jnp.where(jnp.any(stray) | jnp.isnan(total), jnp.nan, jnp.sum(member, (0, 2)))
        member = member * reciprocal(weight)[None, :, None]

        def average(columns: Array) -> Array:
            return dot(member, columns.mT).sum(0)

        origin = average(columns)
        centred = columns - _own_class(origin, labels)

    drift = average(centred)
    if shares is None:
        cross, squares = jax.tree.map(lambda a: a / size, cross_products(centred, d))
    else:
        cross, squares = cross_products(centred * jnp.sqrt(shares)[:, None], d)
    excess, excess_squares = _spread(weight * reciprocal(total), drift, d)
    return Summary(
        exact(size),
        exact(weight),
        two_sum(origin, drift),
        exact(cross - excess),
        exact(squares - excess_squares),
    )


def _own_class(means: Array, labels: Array) -> Array:
    """Each row's class mean, in the layout of `Blocks.columns`."""
    if len(means) > 8:
        return means.at[labels].get(mode="clip").mT
    own = means[0][None, :, None]
    for label in range(1, len(means)):  # selects fuse into the subtraction; a gather does not
        own = jnp.where(labels[:, None] == label, means[label][None, :, None], own)
    return own


def _spread(shares: Array, offsets: Array, d: int) -> tuple[Array, Array]:
    """Σ share·offset offsetᵀ, cut like `covariance` and `variance`."""
    weighted = shares[:, None] * offsets
    cross = weighted.T * offsets[:, :d] if len(shares) == 1 else dot(weighted.T, offsets[:, :d])
    return cross, jnp.sum(weighted[:, d:] * offsets[:, d:], 0)


def merge(first: Summary, second: Summary) -> Summary:
    """The summary of both sets of rows. The heavier side is moved towards the lighter one."""
    weight = compensated.add(first.weight, second.weight)
    per_total = reciprocal(jnp.sum(weight.high))

    def blend(a: Pair, b: Pair, a_share: Array, b_share: Array, extra: Array | float) -> Pair:
        heavy, light = choose(a_share >= b_share, (a, b), (b, a))
        share = jnp.where(a_share >= b_share, b_share, a_share)
        return compensated.add(heavy, exact(share * _difference(light, heavy) + extra))

    parts = [side.weight.high * reciprocal(weight.high) for side in (first, second)]
    shares = [side.total * per_total for side in (first, second)]
    between, between_squares = _spread(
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


def differentiate(summary: Summary, rows: Rows) -> Summary:
    """`summary`, which was computed from `rows`, with its derivative."""
    return with_derivative(_correction, summary, rows)


# With the means held fixed, dmean = d(Σ w z / Σ w) and dcovariance = d(Σ w z zᵀ / Σ w) for the
# centred rows z: the means' own movement drops out because Σ w z = 0.
def _correction(summary: Summary, _: Rows, rows: Rows) -> Summary:
    usable = summary.valid
    rows, summary = rows.cleared(usable), summary.cleared(usable)
    n_classes, d = len(summary.weight.high), summary.covariance.high.shape[1]
    centred = rows.centred(summary.mean)
    weights = rows.shares(jnp.ones((), centred.dtype))
    weighted = centred * (weights * reciprocal(jnp.sum(weights)))[:, None]
    if rows.labels is None:
        weight, drift = jnp.sum(weights)[None], jnp.sum(weighted, 0)[None]
    else:
        member = jax.nn.one_hot(rows.labels, n_classes, dtype=centred.dtype) * weights[:, None]
        weight = jnp.sum(member, 0)
        drift = einsum("mk,mc->kc", member * reciprocal(weight)[None], centred)
    return Summary(
        summary.size,
        exact(weight),
        exact(drift),
        exact(einsum("mc,md->cd", weighted, centred[:, :d])),
        exact(jnp.sum(weighted[:, d:] * centred[:, d:], 0)),
    )
