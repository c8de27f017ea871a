"""The result of a regression."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .._core import inputs
from .._core.inputs import Data
from .._core.moments import Moments, summary_of
from .._core.result import Result, guarded, nan_if_invalid, pytree, static, warn
from .._core.rows import Rows
from .._core.summary import Summary
from .._kernels.arithmetic import dot, reciprocal
from .._kernels.shards import on_any_mesh
from .solution import Solution
from .solve import solve_summary


@pytree
class LinearFit(Result):
    """A fitted linear model, y ≈ X @ coef + intercept.

    Attributes:
        coef: (d,), or (d, targets) if y had two axes.
        intercept: () or (targets,); zero if none was fitted.
        rank: of the centred columns, with ridge's penalty; the intercept is not counted.
        condition: an estimate of the condition number of the centred, unit-length columns;
            1/eps if the rank is deficient.
        status: bits of `Status`.
    """

    coef: Array
    intercept: Array
    rank: Array
    condition: Array
    status: Array
    _has_intercept: bool = static()

    @property
    def theta(self) -> Array:
        """The intercept, if one was fitted, and then `coef`."""
        if not self._has_intercept:
            return self.coef
        axis = len(self.batch_shape)
        return jnp.concatenate([jnp.expand_dims(self.intercept, axis), self.coef], axis)

    def predict(self, X: Data) -> Array:
        """Predictions for X, (m, d): (m,) or (m, targets)."""
        self._require_single("predict")
        return _predict(self, inputs.features(X, len(self.coef), self.coef))

    def score(self, X: Data, y: Data, *, weights: Data = None) -> Array:
        """R², averaged over the targets."""
        self._require_single("score")
        rows = inputs.supervised(inputs.features(X, len(self.coef), self.coef), y, weights)
        if (found := rows.parts()[1].shape[1]) != self.intercept.size:
            raise ValueError(
                f"y has {found} targets but the fit has {self.intercept.size}; pass the same ones"
            )
        return _score(self, rows)

    @classmethod
    def from_moments(cls, m: Moments, alpha: Any = 0.0, *, intercept: bool = True) -> "LinearFit":
        """Least squares, or ridge if `alpha` > 0, from `moments(X, y)`. A batch gives a batch.

        Moments square the condition number: the error is about `condition`²·eps.
        """
        summary = summary_of(m, Moments)
        if m._target_shape is None:
            raise ValueError("m holds no targets; build it with jl.moments(X, y)")
        alpha = inputs.shaped(alpha, "alpha", (), summary.size.high.dtype)
        intercept = inputs.boolean(intercept, "intercept")
        fit = _from_moments(summary, alpha, intercept=intercept, target_shape=m._target_shape)
        warn(fit)
        return fit

    def __repr__(self) -> str:
        return self._describe("coef", "intercept", "rank", "condition")


def assemble(
    coef: Array,
    offset: Array,
    rank: Array,
    condition: Array,
    status: Array,
    intercept: bool,
    target_shape: tuple[int, ...],
) -> LinearFit:
    coef, offset = coef.reshape(len(coef), *target_shape), offset.reshape(target_shape)
    return nan_if_invalid(LinearFit(coef, offset, rank, condition, status, intercept))


def linear_fit(solution: Solution, intercept: bool, target_shape: tuple[int, ...]) -> LinearFit:
    factors, rank, condition, status = solution
    return assemble(
        factors.coef, factors.intercept, rank, condition, status, intercept, target_shape
    )


@partial(jax.jit, static_argnames=("intercept", "target_shape"))
@on_any_mesh
def _from_moments(
    summary: Summary, alpha: Array, *, intercept: bool, target_shape: tuple[int, ...]
) -> LinearFit:
    def fit(summary: Summary) -> LinearFit:
        return linear_fit(solve_summary(summary, alpha, intercept), intercept, target_shape)

    return summary.each(fit)


def predictions(fit: LinearFit, X: Array) -> Array:
    product = dot(X, fit.coef)
    return product + jnp.broadcast_to(fit.intercept, product.shape)


_predict = guarded(predictions)


@guarded
def _score(fit: LinearFit, rows: Rows) -> Array:
    X, y = jnp.split(rows.table(), [len(fit.coef)], axis=1)
    shares = rows.shares(jnp.sum(rows.row_weights()))[:, None]
    residual = jnp.sum(shares * (y - predictions(fit, X).reshape(y.shape)) ** 2, 0)
    centred = y - jnp.sum(shares * y, 0, keepdims=True)
    centred -= jnp.sum(shares * centred, 0, keepdims=True)
    spread = jnp.sum(shares * centred**2, 0)
    # Like scikit-learn, a constant target scores 1 if it is met and 0 if not.
    explained = jnp.where((spread == 0) & (residual > 0), 0, 1 - residual * reciprocal(spread))
    return jnp.where(rows.weights_valid, jnp.mean(explained), jnp.nan)
