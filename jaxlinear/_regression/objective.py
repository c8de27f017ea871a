"""Least squares as something to descend on."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .. import losses
from .._core.descent.loop import Objective, norm
from .._core.rows import Rows
from .._core.summary import Summary
from .._kernels.arithmetic import add, dot, epsilon, reciprocal, root
from .._kernels.compensated import Pair
from .._kernels.slabs import reduce_rows
from .solution import Problem, Solution, second_moments


class Coordinates(NamedTuple):
    """The parameters that the optimizer sees, (p, t).

    Standardised, they are the slopes of unit-variance targets on unit-variance columns, and the
    intercept follows from the means. Otherwise they are `theta` itself.
    """

    mean: Array  # (c,); zero without an intercept
    spread: Array  # (d,): √ of the Hessian's diagonal; 0 for a constant column
    target_spread: Array  # (t,)
    intercept: bool
    standardize: bool

    @property
    def has_ones(self) -> bool:
        return self.intercept and not self.standardize

    @property
    def units(self) -> tuple[Array, Array]:
        """What columns, (d, 1), and targets, (1, t), are multiplied by."""
        if self.standardize:
            return reciprocal(self.spread)[:, None], 1 / self.target_spread[None]
        return jnp.ones_like(self.spread)[:, None], jnp.ones_like(self.target_spread)[None]

    def origin(self) -> Array:
        return jnp.zeros(
            (len(self.spread) + self.has_ones, len(self.target_spread)), self.mean.dtype
        )

    def from_theta(self, theta: Array) -> Array:
        if not self.standardize:
            return theta
        return theta[int(self.intercept) :] * self.spread[:, None] / self.target_spread[None]

    def to_coef(self, params: Array) -> tuple[Array, Array]:
        if self.has_ones:
            return params[1:], params[0]
        column_units, target_units = self.units
        coef, d = params * column_units / target_units, len(params)
        return coef, self.mean[d:] - jnp.sum(self.mean[:d, None] * coef, 0)

    def to_theta(self, params: Array) -> Array:
        coef, offset = self.to_coef(params)
        return jnp.vstack([offset[None], coef]) if self.intercept else coef


def _mean_squares(summary: Summary, intercept: bool) -> Array:
    return summary.variances if intercept else summary.variances + summary.mean.high[0] ** 2


def coordinates(
    summary: Summary, problem: Problem, d: int, intercept: bool, standardize: bool
) -> Coordinates:
    mean, squares = problem.centre.high[0], _mean_squares(summary, intercept)
    squares = jnp.where(squares > (epsilon(mean) * mean) ** 2, squares, 0)
    target_spread = jnp.where(squares[d:] > 0, root(squares[d:]), 1)
    return Coordinates(
        mean, root(squares[:d] + problem.penalty), target_spread, intercept, standardize
    )


def _compressed(
    summary: Summary, frame: Coordinates, reference: Solution, penalty: Array
) -> tuple[Array, Array, Array]:
    """d rows with the same penalised loss as all m, and the constant that they leave out.

    Leaving it out lets a line search see progress that rounding would otherwise hide.
    """
    d, whiten = len(frame.spread), reference.factors.root.T
    moments = second_moments(summary, frame.intercept)
    X = dot(whiten, moments[:d] + penalty * jnp.eye(d, dtype=moments.dtype))
    y = dot(whiten, moments[d:].T)
    least = jnp.maximum(_mean_squares(summary, frame.intercept)[d:] - jnp.sum(y**2, 0), 0)
    if frame.has_ones:  # one more row holds the means
        X = jnp.vstack([jnp.append(1, frame.mean[:d])[None], jnp.pad(X, [(0, 0), (1, 0)])])
        return X, jnp.vstack([frame.mean[None, d:], y]), least
    column_units, target_units = frame.units
    return X * column_units.T, y * target_units, least


def _design(rows: Rows, frame: Coordinates, problem: Problem) -> tuple[Array, Array]:
    """These rows as the optimizer sees them; their squared errors sum to their part of the mean."""
    rows = rows.cleared(problem.valid)
    centre = problem.centre if frame.standardize else Pair(*map(jnp.zeros_like, problem.centre))
    X, y = jnp.split(rows.centred(centre), [len(frame.spread)], axis=1)
    column_units, target_units = frame.units
    X = jnp.pad(X, [(0, 0), (1, 0)], constant_values=1) if frame.has_ones else X * column_units.T
    amplitudes = root(rows.shares(problem.total))[:, None]
    return amplitudes * X, amplitudes * y * target_units


def _squared_errors(params: Array, X: Array, y: Array) -> Array:
    return jax.vmap(losses.mse, (1, None, 1))(params, X, y) * len(X)


def _slopes(params: Array, X: Array, y: Array) -> Array:
    return losses.mse_grad(params, X, y) * len(X)


def least_squares(
    rows: Rows,
    summary: Summary,
    problem: Problem,
    frame: Coordinates,
    reference: Solution | None,
    summed: bool,
) -> Objective:
    """The weighted mean of squared errors with the penalty, or if `summed` their weighted sum."""
    d, ones = len(frame.spread), int(frame.has_ones)
    column_units, target_units = frame.units
    penalties = jnp.pad(problem.penalty * column_units**2, [(ones, 0), (0, 0)])
    reported = problem.total if summed else 1
    seen = 1 if frame.standardize else reported
    compressed = reference and _compressed(summary, frame, reference, problem.penalty)

    def over_rows(
        term: Callable[[Array, Array, Array], Array], params: Array, batch: Rows | None
    ) -> Array:
        def of_slab(
            rows: Rows, params: Array, arrays: tuple[Array, Array, Array], problem: Problem
        ) -> Array:
            return term(
                params,
                *_design(rows, Coordinates(*arrays, frame.intercept, frame.standardize), problem),
            )

        return reduce_rows(
            of_slab, add, rows if batch is None else batch, params, frame[:3], problem
        )

    def value(params: Array, batch: Rows | None) -> tuple[Array, Array]:
        if compressed and batch is None:
            errors, least = _squared_errors(params, *compressed[:2]), compressed[2]
        else:
            errors = over_rows(_squared_errors, params, batch) + jnp.sum(penalties * params**2, 0)
            least = jnp.zeros_like(errors)
        return seen * jnp.sum(errors), reported * jnp.sum(errors / target_units[0] ** 2 + least)

    def gradient(params: Array, batch: Rows | None) -> Array:
        if compressed and batch is None:
            return seen * _slopes(params, *compressed[:2])
        return seen * (over_rows(_slopes, params, batch) + 2 * penalties * params)

    def standardized_norm(gradient: Array) -> Array:
        if frame.standardize:
            return norm(gradient)
        level = gradient[:1] * ones
        slopes = (gradient[ones:] - frame.mean[:d, None] * level) * reciprocal(frame.spread)[
            :, None
        ]
        return norm(jnp.vstack([level, slopes]) / frame.target_spread[None]) * reciprocal(
            seen * jnp.ones_like(level[0, 0])
        )

    at_origin = frame.origin()
    # Without the intercept's part, which grows with the target's offset and says nothing of slopes.
    centred_origin = at_origin.at[0].set(frame.mean[d:]) if ones else at_origin
    scale = 1 / jnp.maximum(standardized_norm(gradient(centred_origin, None)), 1e-3)
    sizes = frame.target_spread[None] * reciprocal(frame.spread)[:, None]
    stiffest = jnp.maximum(jnp.max(frame.spread**2 + frame.mean[:d] ** 2), ones)
    return Objective(
        value,
        gradient,
        lambda _, gradient: standardized_norm(gradient) * scale,
        lambda params: frame.to_theta(params).reshape(-1, *rows.target_shape),
        curvature=2 * (jnp.ones_like(stiffest) if frame.standardize else seen * stiffest),
        step_size=0.1
        * (
            jnp.ones_like(sizes)
            if frame.standardize
            else jnp.vstack([jnp.hypot(frame.mean[d:], frame.target_spread)[None][:ones], sizes])
        ),
        ceiling=seen
        * jnp.sum((frame.target_spread**2 + ones * frame.mean[d:] ** 2) * target_units[0] ** 2),
        quadratic=True,
        cheap=reference is not None,
    )
