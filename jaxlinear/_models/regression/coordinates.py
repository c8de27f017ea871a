"""The parameters that a descent on least squares works in, and the problem as it sees it."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._descent.defaults import weak_directions
from ..._descent.objective import tree_norm
from ..._descent.summaries import steps_on_moments
from ..._factor.choice import square_factor
from ..._factor.tolerances import NEGLIGIBLE
from ..._linalg.small import dot
from ..._math.arithmetic import norm, promote, reciprocal, safe_sqrt, zero_unless
from ..._math.compensated import DoubleWord, exact, split
from ..._math.rows import Rows
from ..._stats.matrix_free import Centring, relative_weights
from .solve import Estimate, Problem, solve


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Coordinates:
    """Parameters are (p, t).

    Standardised, they are the slopes of unit-variance targets on unit-variance columns, and the
    intercept follows from the means. Otherwise they are `theta` itself.
    """

    x_words: tuple[Array, ...]  # of the means, each (1, d); zero without an intercept
    y_words: tuple[Array, ...]
    std: Array  # (d,): √ of the Hessian's diagonal; 0 for a constant column
    y_std: Array  # (t,); 1 for a constant target
    intercept: bool = dataclasses.field(metadata={"static": True})
    standardize: bool = dataclasses.field(metadata={"static": True})

    @property
    def mean(self) -> Array:
        return self.x_words[0][0]

    @property
    def y_mean(self) -> Array:
        return self.y_words[0][0]

    def through(self, coef: Array, offset: Array) -> tuple[DoubleWord, DoubleWord]:
        """The point above the mean of X that a fit passes through."""
        x, y = (DoubleWord(high, sum(low)) for high, *low in promote((self.x_words, self.y_words)))  # type: ignore[arg-type]
        return x, y if not self.has_ones else exact(offset + x.value @ coef)

    @property
    def has_ones(self) -> bool:
        return self.intercept and not self.standardize

    @property
    def units(self) -> tuple[Array, Array]:
        """What columns, (d,), and targets, (t,), are multiplied by."""
        if self.standardize:
            return reciprocal(self.std), reciprocal(self.y_std)
        return jnp.ones_like(self.std), jnp.ones_like(self.y_std)

    def origin(self) -> Array:
        shape = len(self.std) + self.has_ones, len(self.y_std)
        return jnp.zeros(shape, self.mean.dtype)

    def standardized(self, coef: Array) -> Array:
        return coef * self.std[:, None] * reciprocal(self.y_std)[None]

    def gap(self, wrong: Array, shift: Array, coef: Array) -> Array:
        """The worst target's relative error, from those of its standardised slopes and its mean."""
        error = jnp.hypot(wrong, shift / self.y_std) if self.has_ones else wrong
        return jnp.max(error / jnp.maximum(norm(self.standardized(coef)), NEGLIGIBLE))

    def from_theta(self, theta: Array) -> Array:
        return self.standardized(theta[int(self.intercept) :]) if self.standardize else theta

    def to_coef(self, params: Array) -> tuple[Array, Array]:
        if not self.standardize:
            return (params[1:], params[0]) if self.intercept else (params, self.y_mean)
        coef = params * self.y_std[None] * reciprocal(self.std)[:, None]
        return coef, self.y_mean - jnp.sum(self.mean[:, None] * coef, 0)


def coordinates(problem: Problem, intercept: bool, standardize: bool, dtype: Any) -> Coordinates:
    summary = problem.summary
    std = zero_unless(summary.varies, summary.std)
    if problem.penalty is not None:
        damping = safe_sqrt(problem.penalty)
        std = jnp.where(damping > 0, jnp.hypot(std, jnp.where(damping > 0, damping, 1)), std)
    target = summary.y_std
    target = jnp.where(target > summary.y_mean_error, target, 1)
    x_words, y_words = (split(centre, dtype, 3) for centre in summary.centres)
    return Coordinates(x_words, y_words, std, target, intercept, standardize)


class Compressed(NamedTuple):
    """The problem in as many rows as it has parameters, for few features."""

    X: Array  # p rows with the same penalised loss as all m
    y: Array
    least: Array  # (t,): the constant that they leave out, which would hide progress in rounding
    null: Array  # (d, d): orthonormal columns along which the loss is flat
    exact: Estimate
    weak: Array | None  # of `weak_directions`; textbook steps have none

    def to_coef(self, frame: Coordinates, params: Array) -> tuple[Array, Array]:
        """Without the part that changes no prediction, which depends on a run's path."""
        coef, offset = frame.to_coef(params)
        idle = jnp.linalg.multi_dot([self.null, self.null.T, coef], precision="highest")
        return coef - idle, offset + jnp.sum(frame.mean[:, None] * idle, 0)

    def gap(self, frame: Coordinates, params: Array) -> Array:
        coef, offset = self.to_coef(frame, lax.stop_gradient(params))
        wrong = coef - self.exact.coef
        shift = offset - self.exact.intercept + jnp.sum(frame.mean[:, None] * wrong, 0)
        return frame.gap(norm(frame.standardized(wrong)), shift, self.exact.coef)


class Goal(NamedTuple):
    """`Compressed.gap` as one product, which is cheap enough for every step."""

    params: Array  # (p, t): the exact answer
    metric: Array  # (p, p)
    inverse_size: Array  # (1, t)

    def distance(self, params: Array) -> Array:
        return tree_norm(dot(self.metric, params - self.params) * self.inverse_size)


def _goal(frame: Coordinates, moments: Compressed) -> Goal:
    coef, (unit, target_unit) = moments.exact.coef, frame.units
    felt = (jnp.eye(len(coef)) - moments.null @ moments.null.T) * unit
    params, metric = frame.standardized(coef), frame.std[:, None] * felt
    if not frame.standardize:
        params = coef
    if frame.has_ones:  # its error counts at the mean of X
        params = jnp.vstack([moments.exact.intercept, coef])
        metric = jnp.vstack([jnp.append(1, frame.mean), jnp.pad(metric, [(0, 0), (1, 0)])])
    size = jnp.maximum(norm(frame.standardized(coef)), NEGLIGIBLE) * frame.y_std * target_unit
    return lax.stop_gradient(Goal(params, metric, reciprocal(size)[None]))


class Setup(NamedTuple):
    """The problem in `frame`: minimise the mean of w·(X params − y)², plus Σ penalties·params²."""

    frame: Coordinates
    columns: Centring
    targets: Centring
    weights: Array | None
    penalties: Array  # (p, 1)
    total: Array  # of the user's weights
    moments: Compressed | None
    goal: Goal | None


def set_up(rows: Rows, problem: Problem, frame: Coordinates) -> Setup:
    summary, (unit, target_unit), ones = problem.summary, frame.units, int(frame.has_ones)
    penalty = 0 if problem.penalty is None else problem.penalty

    def centring(words: tuple[Array, ...], unit: Array) -> Centring:
        return Centring(tuple(word * frame.standardize for word in words), unit, problem.valid)

    moments = None
    if steps_on_moments(rows):
        factor = square_factor(summary, problem.penalty)
        whiten = factor.inverse.factor.T
        X = (whiten * reciprocal(unit)) @ (factor.matrix * unit * unit[:, None])
        y = whiten @ summary.xy * target_unit
        least = jnp.maximum((summary.y_std * target_unit) ** 2 - jnp.sum(y**2, 0), 0)
        if ones:  # one more row holds the means
            X = jnp.vstack([jnp.append(1, frame.mean), jnp.pad(X, [(0, 0), (1, 0)])])
            y = jnp.vstack([frame.y_mean, y])
        weak = None
        if frame.standardize:
            weak = weak_directions(
                factor.matrix * unit * unit[:, None], whiten.T * frame.std[:, None]
            )
        optimum = solve(factor, problem.valid, rows.X.dtype)
        moments = Compressed(X, y, least, factor.inverse.null, optimum, weak)
    return Setup(
        frame,
        centring(frame.x_words, unit),
        centring(frame.y_words, target_unit),
        relative_weights(rows, summary),
        jnp.pad(penalty * unit * unit, (ones, 0))[:, None],
        summary.total,
        moments,
        moments and _goal(frame, moments),
    )
