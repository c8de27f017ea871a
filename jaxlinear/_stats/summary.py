"""The mergeable summary behind every closed form: weights, means and a centred covariance."""

import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._kernels import qr
from .._kernels.arithmetic import (
    choose,
    diagonal,
    dot,
    epsilon,
    flip,
    held,
    length,
    ratio,
    root,
    short_max,
    short_sum,
    where,
)
from .._kernels.compensated import Pair, settled


class Targets(NamedTuple):
    """They are kept apart from X, so that a `vmap` over y alone leaves the rest unbatched."""

    mean: Pair  # (1, t)
    xy: Array  # (d, t)
    yy: Array  # (t,)
    finite: Array  # (t,); a target that is not holds zeros


class Summary(NamedTuple):
    """Of d features in K classes (1 without labels), and of t targets.

    Covariances are about the class means, and per unit of weight. A mean is an origin near the
    data plus an offset, which keeps the digits of differences between means.
    """

    count: Array  # type: ignore[assignment]  # rows of non-zero weight
    weights: Array  # (K,)
    mean: Pair  # (K, d)
    xx: Array  # (d, d), or only its diagonal
    rounding: Array  # (d,): the error of one rounding in each variance's sum
    data_epsilon: Array  # the relative rounding of the values that were summed
    finite: Array  # false after any invalid row; the arrays above then hold zeros
    targets: Targets | None = None
    triangle: qr.Triangle | None = None  # the same covariances, unsquared and with no derivative

    @property
    def total(self) -> Array:
        return short_sum(self.weights)

    @property
    def valid(self) -> Array:
        usable = self.finite & (self.total > 0)
        return usable if self.targets is None else usable & jnp.all(self.targets.finite, 0)

    @property
    def y(self) -> Targets:
        assert self.targets is not None
        return self.targets

    @property
    def has_covariance(self) -> bool:
        return self.xx.ndim > self.rounding.ndim

    @property
    def lane_size(self) -> int:
        """The size that `lanewise` goes by. A triangle needs library calls, which have no lanes."""
        return len(self.rounding) if self.triangle is None else sys.maxsize

    @property
    def variances(self) -> Array:
        return self.xx if not self.has_covariance else diagonal(self.xx)

    @property
    def spread(self) -> Array:
        """The standard deviations. A triangle has them also where their squares are no floats."""
        if self.triangle is None:
            return root(self.variances)
        usable = in_range(self.variances)
        return where(usable, root(where(usable, self.variances, 0)), length(self.triangle.upper))

    @property
    def target_spread(self) -> Array:
        if self.triangle is None:
            return root(self.y.yy)
        return jnp.hypot(length(self.triangle.top), self.triangle.rest)

    @property
    def level(self) -> Array:
        """How large each column's values are, to judge their rounding by."""
        return short_max(jnp.abs(self.mean.value), 0)

    def about_zero(self) -> "Summary":
        """The summary for a fit with no intercept: the means join the covariances."""
        mean, zero = self.mean.value, jax.tree.map(jnp.zeros_like, self.mean)
        moved = self._replace(mean=zero, rounding=self.rounding + epsilon(mean) * mean[0] ** 2)
        if self.targets is not None:
            moved = moved._replace(
                targets=self.y._replace(mean=jax.tree.map(jnp.zeros_like, self.y.mean))
            )
        return moved.with_rows(mean, None if self.targets is None else self.y.mean.value)

    def with_rows(self, X: Array, y: Array | None) -> "Summary":
        """With the products of a few more rows added to the covariances."""
        xx = self.xx + (short_sum(X * X) if not self.has_covariance else dot(flip(X), X))
        targets, triangle = self.targets, self.triangle
        if targets is not None and y is not None:
            targets = targets._replace(
                xy=targets.xy + dot(flip(X), y), yy=targets.yy + short_sum(y * y)
            )
        if triangle is not None:
            triangle = qr.with_rows(triangle, *lax.stop_gradient((X, X[:, :0] if y is None else y)))
        return self._replace(xx=xx, targets=targets, triangle=triangle)

    def scaled(self, unit: Array) -> "Summary":
        """The summary of the features times `unit`."""
        targets, triangle = self.targets, self.triangle
        return self._replace(
            mean=Pair(self.mean.high * unit, self.mean.low * unit),
            xx=self.xx * unit * (unit if not self.has_covariance else unit[:, None]),
            rounding=self.rounding * unit * unit,
            targets=targets and targets._replace(xy=targets.xy * unit[:, None]),
            triangle=triangle and triangle._replace(upper=triangle.upper * lax.stop_gradient(unit)),
        )

    def times(self, share: Array) -> "Summary":
        """With the features' covariance multiplied by `share`."""
        triangle, amplitude = self.triangle, lax.sqrt(lax.stop_gradient(share))
        return self._replace(
            xx=share * self.xx,
            rounding=share * self.rounding,
            triangle=triangle and triangle._replace(upper=amplitude * triangle.upper),
        )

    def class_offsets(self, priors: Array) -> tuple[Array, Array]:
        """The mean of the class means under `priors`, and each less that; 0 for an absent class."""
        present, shares = self.weights[:, None] > 0, priors[:, None]
        origin = settled(lax.stop_gradient(short_sum(shares * self.mean.high)))
        offsets = where(present, (self.mean.high - origin) + self.mean.low, 0)
        drift = short_sum(shares * offsets)
        return origin + drift, where(present, offsets - drift, 0)


def in_range(squares: Array, dtype: Any = None) -> Array:
    """Whether squares of this size have neither overflowed nor lost digits to underflow."""
    limits = jnp.finfo(squares.dtype if dtype is None else dtype)
    return (squares > float(limits.tiny) * 1e4) & (squares < float(limits.max))


def merge(first: Summary, second: Summary) -> Summary:
    """The summary of both sets of rows. Nothing is subtracted, so no digits are lost."""
    weights = first.weights + second.weights
    total = short_sum(weights)
    parts = [ratio(side.weights, weights)[:, None] for side in (first, second)]
    shares = [ratio(side.total, total) for side in (first, second)]
    # A class's two means lie apart, which adds one row's worth to the covariance.
    amplitude = root(parts[0] * ratio(second.weights, total)[:, None])

    def join(a: Pair, b: Pair) -> tuple[Pair, Array]:
        """The lighter side moves the heavier one's mean."""
        apart = (b.high - a.high) + (b.low - a.low)
        moved = Pair(a.high, a.low + parts[1] * apart), Pair(b.high, b.low - parts[0] * apart)
        return choose(parts[0] >= parts[1], *moved), held(amplitude * apart)

    def blend(a: Array, b: Array) -> Array:
        return shares[0] * a + shares[1] * b

    mean, x_row = join(first.mean, second.mean)
    targets = y_row = triangle = None
    if first.targets is not None:
        a, b = first.y, second.y
        y_mean, y_row = join(a.mean, b.mean)
        targets = Targets(y_mean, blend(a.xy, b.xy), blend(a.yy, b.yy), a.finite & b.finite)
    merged = Summary(
        first.count + second.count,
        weights,
        mean,
        blend(first.xx, second.xx),
        blend(first.rounding, second.rounding) + epsilon(weights) * short_sum(x_row * x_row),
        jnp.maximum(first.data_epsilon, second.data_epsilon),
        first.finite & second.finite,
        targets,
    ).with_rows(x_row, y_row)
    if first.triangle is not None and second.triangle is not None:
        sides = zip((first.triangle, second.triangle), lax.stop_gradient(shares), strict=True)
        one, other = (qr.Triangle(*(lax.sqrt(s) * part for part in side)) for side, s in sides)
        x_row, y_row = lax.stop_gradient((x_row, x_row[:, :0] if y_row is None else y_row))
        more = jnp.vstack([x_row, other.upper]), jnp.vstack([y_row, other.top])
        triangle = qr.merge(one, qr.Triangle(*more, other.rest))
    return merged._replace(triangle=triangle)


def empty_like(summary: Summary) -> Summary:
    """The summary of no rows."""
    return jax.tree.map(lambda leaf: jnp.full_like(leaf, leaf.dtype == bool), summary)
