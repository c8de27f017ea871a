"""The mergeable summary behind every closed form: weights, means and a centred covariance."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._kernels import compensated
from .._kernels.arithmetic import (
    choose,
    column_products,
    diagonal,
    dot,
    einsum,
    reciprocal,
    short_max,
    short_sum,
)
from .._kernels.batching import tiled
from .._kernels.compensated import Pair, exact, two_sum
from .._kernels.slabs import reduce_rows
from .implicit import with_derivative
from .rows import Rows

T = TypeVar("T")

# Such data needs LAPACK, whose threads spin after each call and would slow the next tile's
# products. Its summaries are small enough to store, so a batch is solved in a second walk.
APART_FEATURES = 24
APART_ROWS_PER_FEATURE = 16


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


def summarize_and_solve(
    solve: Callable[..., T], rows: Rows, *args: Any, n_classes: int = 1, covariance: bool = True
) -> tuple[Summary, T]:
    """The summary and `solve(summary, *args)`, with no derivative, tuned for batches."""
    of_rows = partial(summarize, n_classes=n_classes, covariance=covariance)
    m, d = rows.X.shape
    if d >= APART_FEATURES and m >= APART_ROWS_PER_FEATURE * d:
        summary = tiled(of_rows, rows)
        return summary, tiled(solve, summary, *args)

    def both(rows: Rows, *args: Any) -> tuple[Summary, T]:
        summary = of_rows(rows)
        return summary, solve(summary, *args)

    return tiled(both, rows, *args)


def differentiable_summary(rows: Rows, n_classes: int = 1, *, covariance: bool = True) -> Summary:
    of_rows = partial(summarize, n_classes=n_classes, covariance=covariance)
    return differentiate(tiled(of_rows, lax.stop_gradient(rows)), rows)


def _of_slab(rows: Rows, n_classes: int, d: int) -> Summary:
    """Centre on a first mean, multiply, and correct for what that mean missed."""
    columns = rows.columns(n_classes)
    weights, labels = columns.weights, columns.labels
    c = sum(part.shape[1] for part in rows.parts())
    size = total = jnp.asarray(len(rows.X), rows.X.dtype)
    shares, per_row = None, 1 / len(rows.X)
    if weights is not None:
        size = jnp.sum(weights != 0).astype(size.dtype)
        total = jnp.sum(jnp.where(weights < 0, jnp.nan, weights))
        shares, per_row = weights * reciprocal(total), 1

    sums = columns.class_sums(c, shares)
    class_shares = jnp.ones(1, size.dtype)
    if labels is not None:
        class_shares = diagonal(sums[:, c:]) * per_row
        stray = (labels < 0) | (labels >= n_classes)
        total = jnp.where(
            jnp.any(stray if weights is None else stray & (weights != 0)), jnp.nan, total
        )
    per_class = (reciprocal(class_shares) * per_row)[:, None]
    origin = jnp.where(jnp.arange(c + n_classes)[None] < c, sums * per_class, 0)

    centred = columns.minus(origin).scaled(None if shares is None else jnp.sqrt(shares))
    cross, squares, missed = centred.products(d, c)
    drift = missed * per_class
    excess, excess_squares = _spread(class_shares, drift, d)
    return Summary(
        exact(size),
        exact(class_shares * total),
        two_sum(origin[:, :c], drift),
        exact(cross * per_row - excess),
        exact(squares * per_row - excess_squares),
    )


def _spread(shares: Array, offsets: Array, d: int) -> tuple[Array, Array]:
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


# For the centred rows z and their shares s of the weight, dmean = Σ (ds z + s dx) within a class,
# and dcovariance = Σ (ds z zᵀ + s z dxᵀ + s dx zᵀ): the means' movement drops out as Σ s z = 0.
def _correction(summary: Summary, rows: Rows, moved: Rows) -> Summary:
    usable = summary.valid
    rows, moved, summary = rows.cleared(usable), moved.cleared(usable), summary.cleared(usable)
    n_classes, d = len(summary.weight.high), summary.covariance.high.shape[1]
    one = jnp.ones((), rows.X.dtype)
    members = jnp.ones((len(rows.X), 1), one.dtype)
    if rows.labels is not None:
        members = jax.nn.one_hot(rows.labels, n_classes, dtype=one.dtype)

    # X and y stay apart, so that in reverse each gradient is written in one fused pass.
    centred = rows.centred_parts(summary.mean)
    shares = rows.shares(summary.total)[:, None]
    class_shares = members * rows.shares(one)[:, None] * reciprocal(summary.weight.high)[None]
    changes = moved.present_parts()
    mean = jnp.hstack([column_products(class_shares, change) for change in changes])
    features, feature_changes = centred[0][:, :d], changes[0][:, :d]
    one_way = jnp.vstack([column_products(shares * z, feature_changes) for z in centred])
    other_way = [column_products(shares * features, change).T for change in changes[1:]]
    covariance = one_way + jnp.vstack(
        [one_way[: rows.X.shape[1]].T if d else one_way[: rows.X.shape[1]], *other_way]
    )
    pairs = list(zip(centred, changes, strict=True))[bool(d) :]
    variance = jnp.concatenate(
        [one[None][:0], *(2 * jnp.sum(shares * z * dz, 0) for z, dz in pairs)]
    )

    weight = summary.weight.high
    if rows.weights is not None:
        table, weights = jnp.hstack(centred), moved.shares(one)[:, None]
        weight = jnp.sum(members * weights, 0)
        weighted = table * (weights * reciprocal(jnp.sum(weight)))
        mean += einsum(
            "mk,mc->kc", members * weights * reciprocal(summary.weight.high)[None], table
        )
        covariance += einsum("mc,md->cd", weighted, table[:, :d])
        variance += jnp.sum(weighted[:, d:] * table[:, d:], 0)
    return Summary(summary.size, exact(weight), exact(mean), exact(covariance), exact(variance))
