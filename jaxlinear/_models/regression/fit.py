"""The result of a regression."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._api import arrays, frames, inputs, matching, options, tables
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.padding import padded
from ..._api.predicting import for_each_row, formula_of
from ..._api.result import Result, digest_field, names_of, pytree, static, zeros_like
from ..._math.arithmetic import nan_unless, reciprocal, safe_sqrt
from ..._math.rows import Rows
from ..._moments import Moments, fit_from, sums_of
from ..._stats.stored import Stored, load
from .line import Digits, Line, digits_from_level, digits_of, line_of
from .solve import Estimate, estimate


@pytree
class LinearFit(Result):
    """A fitted linear model, y ≈ X @ coef + intercept.

    Predictions follow that formula also after `coef` or `intercept` has been edited or trained.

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
    _digits: Digits
    _has_intercept: bool = static()
    _digest: Array = digest_field()

    @property
    def theta(self) -> Array:
        """The intercept, if one was fitted, and then `coef`."""
        if not self._has_intercept:
            return self.coef
        axis = len(self.batch_shape)
        return jnp.concatenate([jnp.expand_dims(self.intercept, axis), self.coef], axis)

    def predict(self, X: Data, *, groups: Data = None) -> Array:
        """Predictions for X, (m, d): (m,) or (m, targets).

        A batch of fits by group needs each row's key or id in `groups`. A row whose group is
        unknown or invalid gets NaN.
        """
        if groups is None:
            self._require_single("predict")
            return _predict(self, self._rows(X))
        frames.check_order(X=X, groups=groups)
        rows = self._rows(X)
        ids = inputs.places_in(
            by_group(self), "groups", groups, "groups", len(arrays.matrix(rows.X))
        )
        return _predict(self, rows._replace(labels=ids))

    def score(
        self,
        X: Data,
        y: Data,
        *,
        weights: Data = None,
        metric: str = "r2",
        per_target: bool = False,
    ) -> Array:
        """R², or with `metric="correlation"` Pearson's r between y and its prediction.

        It is the mean over the targets, or with `per_target` has the shape of `intercept`.
        """
        self._require_single("score")
        rows = inputs.supervised(X, y, weights, like=self).rows
        self._rows(rows.X)
        found, fitted = (math.prod(shape) for shape in (rows.target_shape, self.coef.shape[1:]))
        if found != fitted:
            raise ValueError(f"y has {found} targets but the fit has {fitted}; pass the same ones")
        return _score(
            padded(rows),
            self,
            metric=options.choice(metric, "metric", ("r2", "correlation")),
            per_target=options.boolean(per_target, "per_target"),
        )

    def to_table(self) -> dict[str, np.ndarray]:
        """Columns for `pd.DataFrame` or `pl.DataFrame`, with a row for each member and term."""
        terms = tables.terms(self.feature_names, self._n_features, self._has_intercept)
        return tables.tidy(self, terms, {"coef": self.theta})

    @property
    def _n_features(self) -> int:
        return self.coef.shape[len(self.batch_shape)]

    def _rows(self, X: Data) -> Rows:
        return inputs.new_rows(X, self, self._n_features, self.coef)

    def _formula(self, dtype: Any) -> tuple[Line, Array]:
        """The fitted line, and an array that has the shape of one row's targets."""
        return line_of(self.coef, self.intercept, self._digits, dtype), self.coef[0]

    def _upgrade(self, state: dict[str, Any]) -> None:
        if "_digits" in state:
            return
        coef, intercept = jax.device_get((self.coef, self.intercept))
        origin = np.zeros((*self.batch_shape, self._n_features), coef.dtype)
        # Releases up to 0.3 had none of these.
        lacking = {"_origin": origin, "_coef_low": zeros_like(coef), "_level": intercept}
        lacking["_level_low"] = zeros_like(intercept)
        origin, low, *level = jax.device_get([state.pop(*entry) for entry in lacking.items()])
        state["_digits"] = digits_from_level(coef, intercept, origin, low, level)
        if "_digest" not in state:
            self._add_digest(state)

    @classmethod
    def from_moments(cls, m: Moments, alpha: Any = 0.0, *, intercept: bool = True) -> "LinearFit":
        """Least squares, or ridge if `alpha` > 0, from `moments(X, y)`. A batch gives a batch."""
        sums = sums_of(m, Moments)
        if m._target_shape is None:
            raise ValueError("m holds no targets; build it with jl.moments(X, y)")
        intercept = options.boolean(intercept, "intercept")
        alpha = matching.entries(alpha, names_of(m).get("target_names"), "alpha")
        alpha = arrays.penalties(alpha, m._target_shape, sums["size"][0].dtype)
        static = {"intercept": intercept, "target_shape": m._target_shape}
        return inputs.report(fit_from(m, _from_moments, alpha, **static))

    def __repr__(self) -> str:
        return self._describe("coef", "intercept", "rank", "condition")


def linear_fit(
    found: Estimate, intercept: bool, target_shape: tuple[int, ...], dtype: Any
) -> LinearFit:
    """Build the result. `dtype` is the type that it will be rounded to."""
    coef = found.coef.reshape(len(found.coef), *target_shape)
    figures = coef, found.intercept.reshape(target_shape), found.rank, found.condition, found.status
    return LinearFit(*figures, digits_of(found, target_shape, dtype), intercept)


def by_group(fits: Result) -> Result:
    if len(fits.batch_shape) != 1:
        raise ValueError(
            f"groups is given, but the fit's batch shape is {fits.batch_shape}; pass the result of "
            "jl.ols_by_group"
        )
    return fits


@compiled_fit("intercept", "target_shape", shares_X=True)
def _from_moments(
    sums: Stored, alpha: Array, *, intercept: bool, target_shape: tuple[int, ...]
) -> LinearFit:
    dtype = sums["size"][0].dtype
    return linear_fit(estimate(load(sums), alpha, intercept, dtype), intercept, target_shape, dtype)


@for_each_row
def _predict(formula: tuple[Line, Array], row: Rows) -> Array:
    return formula[0].at(row).reshape(1, *formula[1].shape)


@compiled_fit("metric", "per_target")
def _score(rows: Rows, fit: LinearFit, *, metric: str, per_target: bool) -> Array:
    (line, like_targets), valid = formula_of(fit, rows.X.dtype)
    valid &= rows.weights_valid
    X, y, weights = rows.zero_unless(valid).with_absent(
        [line.origin[None]], [line.level.high[None]]
    )
    shares, predicted = weights * reciprocal(jnp.sum(weights)), line.deviations(X)

    def centred(table: Array) -> Array:
        """About a row first, so that a constant column comes out as zeros."""
        table -= table[0 if rows.weights is None else jnp.argmax(shares)]
        return table - shares @ table

    def size(table: Array) -> Array:
        """The weighted root mean square, with no overflow."""
        peak = jnp.max(jnp.abs(rows.masked(lax.stop_gradient(table))), 0)
        table *= reciprocal(peak)
        return peak * safe_sqrt(jnp.sum(shares[:, None] * table * table, 0))

    std = size(centred(y))
    if metric == "correlation":  # it is 0 if either side is constant
        predicted = centred(predicted)
        units = centred(y) * reciprocal(std), predicted * reciprocal(size(predicted))
        scores = jnp.sum(shares[:, None] * units[0] * units[1], 0)
    else:  # like scikit-learn, a constant target scores 1 if it is met and 0 if not
        residual = size(y - predicted)
        missed = (std == 0) & (residual > 0)
        scores = jnp.where(missed, 0, 1 - (residual * reciprocal(std)) ** 2)
    return nan_unless(valid, scores.reshape(like_targets.shape) if per_target else jnp.mean(scores))
