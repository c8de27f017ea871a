"""The mergeable summary behind every closed form: weights, means and a centred covariance."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._linalg.small import dot, outer_sum, short_max, short_sum
from .._math.arithmetic import (
    diagonal,
    epsilon,
    in_range,
    plus_on_diagonal,
    ratio,
    reciprocal,
    safe_sqrt,
    tree_where,
    zero_unless,
)
from .._math.compensated import DoubleWord, rounded_once
from .._math.implicit import plus_tangent_of
from .._math.rows import Rows

OF_TARGETS = "y_centre", "xy", "yy", "y_finite"  # the fields whose last axis is the targets'


class Sums(NamedTuple):
    """Weighted sums about an origin, or what they add to the means and covariances."""

    x: Array  # (K, d)
    y: Array  # (1, t)
    xx: Array
    xy: Array
    yy: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Summary:
    """The weights, means and covariances of d features in K classes, and of t targets.

    K is 1 without labels, and t is 0 without y.

    Covariances are about the class means, and per unit of weight. A centre is an origin near the
    data plus an offset, which keeps the digits of differences between means. The fields from
    `y_centre` on are the only ones that depend on y, so a `vmap` over y leaves the rest unbatched.
    """

    count: Array  # rows of non-zero weight
    weights: Array  # (K,)
    squared_shares: Array  # summed over the rows: one over their effective number
    x_centre: DoubleWord  # (K, d)
    xx: Array  # (d, d)
    rounding: Array  # (d,): the error of one rounding in each variance's sum
    finite: Array  # false after any invalid row; the arrays above then hold zeros
    data_epsilon: Array  # the rounding of the values that were summed, relative to their spread
    mean_epsilon: Array  # (2,): and to the means of X and y, which is less if they had low words
    y_centre: DoubleWord  # (1, t)
    xy: Array  # (d, t)
    yy: Array  # (t,)
    y_finite: Array  # (t,); a target that is not holds zeros
    # (d,), after `about`: the share of `data_epsilon` that is left of each column's rounding.
    rounded_share: Array | None = dataclasses.field(default=None, kw_only=True)
    # For `method="fast"`: products are in the data's type, and no factor of it has a fallback.
    fast: bool = dataclasses.field(default=False, kw_only=True, metadata={"static": True})

    def replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    def sums(self) -> dict[str, Any]:
        """The fields that every kind of summary has."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(Summary)}

    def parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arrays of `sums` that do not depend on y, and those that do."""
        of_X = {name: field for name, field in self.sums().items() if name != "fast"}
        return of_X, {name: of_X.pop(name) for name in OF_TARGETS}

    @property
    def total(self) -> Array:
        return short_sum(self.weights)

    @property
    def valid(self) -> Array:
        return self.finite & (self.total > 0) & jnp.all(self.y_finite)

    @property
    def centres(self) -> tuple[DoubleWord, DoubleWord]:
        return self.x_centre, self.y_centre

    @property
    def means(self) -> Array:
        """The mean of each class, (K, d)."""
        return self.x_centre.value

    @property
    def mean(self) -> Array:
        return self.means[0]

    @property
    def y_mean(self) -> Array:
        return self.y_centre.value[0]

    @property
    def variances(self) -> Array:
        return diagonal(self.xx)

    @property
    def std(self) -> Array:
        """The standard deviations."""
        return safe_sqrt(self.variances)

    @property
    def y_std(self) -> Array:
        return safe_sqrt(self.yy)

    @property
    def abs_mean(self) -> Array:
        """For each column, the largest magnitude of its class means."""
        return short_max(jnp.abs(self.means), 0)

    @property
    def mean_error(self) -> Array:
        """For each column, how far rounding could have moved a value of the size of its mean."""
        # The errors of splitting must stay under 1% of a direction that counts. They average out
        # over many rows, so few rows need a wider margin.
        of_few_rows = 800 * self.split_error[0] / jnp.sqrt(jnp.maximum(self.count, 1))
        return jnp.maximum(self.mean_epsilon[0], of_few_rows) * self.abs_mean

    @property
    def split_error(self) -> Array:
        """For X and y, the likely relative change of a value that was split into words, or 0."""
        return zero_unless(self.mean_epsilon < self.data_epsilon, self.mean_epsilon / 100)

    @property
    def y_mean_error(self) -> Array:
        return self.mean_epsilon[1] * jnp.abs(lax.stop_gradient(self.y_mean))

    @property
    def column_epsilon(self) -> Array:
        """The rounding of each column's values, relative to its `std`."""
        return self.data_epsilon * (1 if self.rounded_share is None else self.rounded_share)

    @property
    def varies(self) -> Array:
        """Whether each column's values differ by more than their rounding."""
        return self.std > self.mean_error

    @property
    def surely_constant(self) -> Array:
        """Whether each variance is zero, as that of a column of ones, and not through underflow."""
        return (self.variances == 0) & in_range((epsilon(self.xx) * self.abs_mean) ** 2)

    @property
    def out_of_range(self) -> Array:
        """Whether a variance has underflowed or overflowed, so that its column looks constant."""
        return jnp.any(
            ~in_range(self.variances) & ~in_range(self.abs_mean**2) & (self.abs_mean > 0)
        )

    @property
    def product_epsilon(self) -> Array | float:
        """The rounding of the type that the products were formed in."""
        return self.data_epsilon if self.fast else epsilon(self.xx)

    @property
    def cross_products_in_range(self) -> Array:
        """For each target of a `fast` summary, whether the terms of `xy` fitted the data's type."""
        # The exponents of a float reach about 5.5 times as far as its digits.
        sizes, least = self.std[:, None] * self.y_std, self.data_epsilon**4
        fits = ((sizes > least) & (sizes < 1 / least)) | (self.std[:, None] == 0)
        return jnp.all(fits, 0) & in_range(self.yy)

    def products(self, left: Array, right: Array) -> Array:
        """leftᵀ right, or only its diagonal if `xx` holds only variances."""
        return outer_sum(left, right) if self.xx.ndim == 2 else jnp.sum(left * right, 0)

    def unsquared(self) -> tuple[Array, Array, Array]:
        """Z, e and r, for which the mean squared error of any β is ‖e − Zβ‖² + r²."""
        raise TypeError("sums alone cannot be unsquared")

    def variances_along(self, vectors: Array) -> Array:
        return jnp.sum(vectors * (self.xx @ vectors), 0)

    def mean_squared_error(self, coef: Array, unit: Array) -> tuple[Array, Array]:
        """The mean squared error of `coef` in each target's `unit`, and its rounding error."""
        coef, yy = coef / unit, self.yy / unit / unit
        found = yy - 2 * jnp.sum(coef * self.xy, 0) / unit + self.variances_along(coef)
        rounding = 8 * (self.rounding @ coef**2 + epsilon(yy) * yy)
        return jnp.maximum(found, 0), lax.stop_gradient(rounding)

    def without_targets(self) -> "Summary":
        none = jax.tree.map(
            lambda a: a[..., :0], {name: getattr(self, name) for name in OF_TARGETS}
        )
        return Summary(**self.sums() | none)

    def of_target(self, index: Array) -> Self:
        """The summary with only this target."""
        of_y = {name: getattr(self, name) for name in OF_TARGETS}
        return self.replace(**jax.tree.map(lambda leaf: leaf[..., index[None]], of_y))

    def about(self, x_centre: DoubleWord, y_centre: DoubleWord) -> Self:
        """Move the centres to other points.

        The distance from the means then adds to the covariances.
        """
        X, y = (
            (own.high - new.high) + (own.low - new.low)
            for own, new in [(self.x_centre, x_centre), (self.y_centre, y_centre)]
        )
        rounding = self.rounding + epsilon(X) * X[0] ** 2
        # Data that came with low words knows that distance far better than to `data_epsilon`.
        better = jnp.where(self.mean_epsilon[0] > 0, self.mean_epsilon[0] / self.data_epsilon, 1)
        std, distance, better = lax.stop_gradient((self.std, X[0], better))
        share = ratio(jnp.hypot(std, better * distance), jnp.hypot(std, distance))
        moved = self.replace(x_centre=x_centre, y_centre=y_centre, rounding=rounding)
        return moved.replace(rounded_share=share).with_rows(X, y)

    def about_zero(self) -> Self:
        """The summary about zero, for a fit with no intercept."""
        return self.about(*jax.tree.map(jnp.zeros_like, self.centres))

    def centred_if(self, center: bool) -> Self:
        return self if center else self.about_zero()

    def with_rows(self, X: Array, y: Array) -> Self:
        """Add XᵀX, Xᵀy and the squares of y, for a few more rows, to the covariances."""
        return self.replace(
            xx=self.xx + self.products(X, X),
            xy=self.xy + outer_sum(X, y),
            yy=self.yy + jnp.sum(y * y, 0),
        )

    def plus_identity(self, amount: Array) -> Self:
        """Add `amount` to each feature's variance."""
        xx, rounding = plus_on_diagonal(self.xx, amount), epsilon(amount) * amount
        return self.replace(xx=xx, rounding=self.rounding + lax.stop_gradient(rounding))

    def scaled(self, inverse_scale: Array) -> Self:
        """The summary of the features times `inverse_scale`."""
        return self.replace(
            x_centre=DoubleWord(
                self.x_centre.high * inverse_scale, self.x_centre.low * inverse_scale
            ),
            xx=self.xx * inverse_scale * inverse_scale.reshape(-1, *[1] * (self.xx.ndim - 1)),
            rounding=self.rounding * inverse_scale * inverse_scale,
            xy=self.xy * inverse_scale[:, None],
        )

    def with_targets_over(self, unit: Array) -> "Summary":
        """The sums with each target divided by its `unit`."""
        y_centre = DoubleWord(self.y_centre.high / unit, self.y_centre.low / unit)
        sums = Summary(**self.sums())
        return sums.replace(y_centre=y_centre, xy=self.xy / unit, yy=self.yy / unit / unit)

    def times(self, share: Array) -> Self:
        """Multiply the features' covariance by `share`."""
        return self.replace(xx=share * self.xx, rounding=share * self.rounding)

    def class_offsets(self, priors: Array) -> tuple[DoubleWord, Array]:
        """The overall mean under `priors`, and each class's offset from it (0 if absent)."""
        present, (high, low) = self.weights[:, None] > 0, self.x_centre
        origin = rounded_once(lax.stop_gradient(dot(priors, high)))
        offsets = zero_unless(present, (high - origin) + low)
        shift = dot(priors, offsets)
        return DoubleWord(origin[None], shift[None]), zero_unless(present, offsets - shift)

    def scaled_rows(self, rows: Rows) -> tuple[Array, Array]:
        """X and y, centred and scaled so that their cross products are the covariances."""
        amplitudes = safe_sqrt(rows.shares(self.total))[:, None]
        X = rows.centred_X(self.x_centre, self.finite)
        y = rows.centred_y(self.y_centre, self.y_finite)
        return amplitudes * X, amplitudes * y

    def centred(self, rows: Rows) -> tuple[Array, Array, Array]:
        """`Rows.with_absent` about these means, with each row's share of this weight."""
        rows = rows.zero_unless(self.finite & jnp.all(self.y_finite))
        X, y, weights = rows.with_absent(*self.centres)
        return X, y, weights * reciprocal(self.total)

    def reweighted(self, factor: Array) -> Self:
        """Multiply every weight by `factor`."""
        found = self.replace(weights=self.weights * factor)
        return found._plus_tangents(_reweighted_terms, (Summary(**self.sums()), factor))

    def of_absent_rows(self) -> "Sums":
        """Sums that are zero, but have a derivative with respect to weights of zero.

        A class with no weight has no mean to move. So its centre is a fixed origin, and the
        tangents of that centre and of the covariances are those of plain sums about the origin.
        """
        x_centre, y_centre = (
            zero_unless(self.empty_classes[: len(c.high)], c.value - lax.stop_gradient(c.value))
            for c in self.centres
        )
        return Sums(x_centre, y_centre, *zero_unless(self.count == 0, (self.xx, self.xy, self.yy)))

    @property
    def empty_classes(self) -> Array:
        """Which classes are empty, (K, 1).

        For one class the count tells, as a faded weight may underflow.
        """
        return (self.weights == 0 if len(self.weights) > 1 else self.count[None] == 0)[:, None]

    def _plus_tangents(self, term: Callable[[Any], "Sums"], inputs: Any) -> Self:
        own = Sums(self.x_centre.low, self.y_centre.low, self.xx, self.xy, self.yy)
        x, y, xx, xy, yy = plus_tangent_of(term, own, inputs)
        x_centre, y_centre = DoubleWord(self.x_centre.high, x), DoubleWord(self.y_centre.high, y)
        return self.replace(x_centre=x_centre, y_centre=y_centre, xx=xx, xy=xy, yy=yy)

    def blended(self, other: Self, share: Array, other_share: Array) -> Self:
        """The summary whose covariances are share × self's + other_share × other's."""
        names = "xx", "rounding", "xy", "yy"
        return self.replace(
            **{n: share * getattr(self, n) + other_share * getattr(other, n) for n in names}
        )

    def merge(self, other: Self) -> Self:
        """The summary of both sets of rows. Nothing is subtracted, so no digits are lost."""
        found = self._without_absent()._merge(other._without_absent())
        sides = (Summary(**side.sums()) for side in (self, other, found))
        found = found._plus_tangents(_absent_terms, tuple(sides))
        weights = self.weights + other.weights
        squared = sum(
            s.squared_shares * ratio(s.total, short_sum(weights)) ** 2 for s in (self, other)
        )
        return found.replace(weights=weights, squared_shares=squared)

    def _without_absent(self) -> Self:
        """Stop the derivatives of the weights and centres of empty classes."""
        centres = [
            tree_where(self.empty_classes[: len(c.high)], lax.stop_gradient(c), c)
            for c in self.centres
        ]
        weights = jnp.where(self.empty_classes[:, 0], lax.stop_gradient(self.weights), self.weights)
        return self.replace(weights=weights, x_centre=centres[0], y_centre=centres[1])

    def _merge(self, other: Self) -> Self:
        weights = self.weights + other.weights
        total = jnp.sum(weights)
        own, others = (ratio(side.weights, weights)[:, None] for side in (self, other))
        # A class's two means lie apart, which adds one row's worth to the covariance.
        amplitude = safe_sqrt(own * ratio(other.weights, total)[:, None])

        def join(a: DoubleWord, b: DoubleWord) -> tuple[DoubleWord, Array]:
            """The lighter side moves the heavier one's mean. Two empty ones keep any origin."""
            apart = (b.high - a.high) + (b.low - a.low)
            moved = (
                DoubleWord(a.high, a.low + others * apart),
                DoubleWord(b.high, b.low - own * apart),
            )
            keeps = (own > others) | ((own == others) & (a.high != 0))
            return tree_where(keeps, *moved), amplitude * apart

        (x_centre, X), (y_centre, y) = map(join, self.centres, other.centres)
        blend = self.blended(other, ratio(self.total, total), ratio(other.total, total))
        return blend.replace(
            count=self.count + other.count,
            weights=weights,
            x_centre=x_centre,
            rounding=blend.rounding + epsilon(weights) * jnp.sum(X * X, 0),
            finite=self.finite & other.finite,
            data_epsilon=jnp.maximum(self.data_epsilon, other.data_epsilon),
            mean_epsilon=jnp.maximum(
                *(zero_unless(side.count > 0, side.mean_epsilon) for side in (self, other))
            ),
            y_centre=DoubleWord(y_centre.high[:1], y_centre.low[:1]),  # classes have no targets
            y_finite=self.y_finite & other.y_finite,
        ).with_rows(X, y)

    def emptied(self) -> Self:
        """The summary of no rows."""
        return jax.tree.map(lambda leaf: jnp.full(leaf.shape, leaf.dtype == bool, leaf.dtype), self)


def _reweighted_terms(inputs: tuple[Summary, Array]) -> Sums:
    return Sums(*((inputs[1] - 1) * part for part in inputs[0].of_absent_rows()))


def _absent_terms(inputs: tuple[Summary, Summary, Summary]) -> Sums:
    """What the rows of weight zero in an empty side add to the tangents of a merge."""
    *sides, merged = inputs
    per_class, per_total = (ratio(jnp.ones(()), w) for w in (merged.weights[:, None], merged.total))

    def of_side(side: Summary) -> Sums:
        own, weights = side.of_absent_rows(), zero_unless(side.empty_classes, side.weights[:, None])
        x, y = (
            lax.stop_gradient((a.high - b.high) + (a.low - b.low))
            for a, b in zip(side.centres, merged.centres, strict=True)
        )
        x_half, y_half = own.x + weights * x / 2, own.y + weights[:1] * y / 2
        half = side.products(x_half, x)
        return Sums(
            (own.x + weights * x) * per_class,
            (own.y + weights[:1] * y) * per_class[:1],
            (own.xx + half + half.T + jnp.sum(weights) * side.xx) * per_total,
            (own.xy + x_half[:1].T @ y + x[:1].T @ y_half) * per_total,
            (own.yy + 2 * jnp.sum(y_half * y, 0)) * per_total,
        )

    # The weight that they add dilutes the covariances.
    added = (
        sum(jnp.sum(zero_unless(side.empty_classes[:, 0], side.weights)) for side in sides)
        * per_total
    )
    x, y, xx, xy, yy = jax.tree.map(jnp.add, *map(of_side, sides))
    return Sums(x, y, xx - added * merged.xx, xy - added * merged.xy, yy - added * merged.yy)


def of_covariance(matrix: Array, rounding: Array, data_epsilon: Any) -> Summary:
    """The summary of rows that are known only by their covariance.

    `rounding` is the error of its diagonal.
    """
    d, one = len(matrix), jnp.ones((), matrix.dtype)
    zeros, nothing = jnp.zeros((1, d), matrix.dtype), jnp.zeros((1, 0), matrix.dtype)
    return Summary(
        count=one,
        weights=one[None],
        squared_shares=one,
        x_centre=DoubleWord(zeros, zeros),
        xx=matrix,
        rounding=rounding,
        finite=jnp.array(True),
        data_epsilon=one * data_epsilon,
        mean_epsilon=jnp.full(2, one * data_epsilon),
        y_centre=DoubleWord(nothing, nothing),
        xy=matrix[:, :0],
        yy=nothing[0],
        y_finite=jnp.zeros(0, bool),
    )
