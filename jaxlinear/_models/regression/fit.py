"""The result of a regression."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._api import arrays, frames, inputs, labels, matching, options, tables
from ..._api.arrays import Data
from ..._api.fitting import fitting
from ..._api.keys import Keys
from ..._api.padding import padded, row_by_row
from ..._api.result import Result, guarded, keys_of, named, names_of, pytree, static
from ..._api.status import Status, has
from ..._math.arithmetic import cleared, length, nan_unless, promote, reciprocal, root
from ..._math.rows import Rows
from ..._moments import Moments, for_members, sums_of
from ..._stats.stored import Stored, load
from .solve import Estimate, estimate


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

    def predict(self, X: Data, *, groups: Data = None) -> Array:
        """Predictions for X, (m, d): (m,) or (m, targets).

        A batch of fits by group needs each row's key or id in `groups`. A row whose group is
        unknown or invalid gets NaN.
        """
        if groups is None:
            self._require_single("predict")
            return row_by_row(_predict, self, self._rows(X))
        frames.check_order(X=X, groups=groups)
        X = arrays.matrix(self._rows(X))
        ids = labels.look_up(groups, "groups", len(X), groups_of(self))
        return row_by_row(_predict_by_group, self, X, ids)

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
        if (found := int(np.prod(rows.target_shape))) != self.intercept.size:
            raise ValueError(
                f"y has {found} targets but the fit has {self.intercept.size}; pass the same ones"
            )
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

    def _rows(self, X: Data) -> Array:
        return inputs.new_rows(X, self._n_features, self.coef, self.feature_names)

    @classmethod
    def from_moments(cls, m: Moments, alpha: Any = 0.0, *, intercept: bool = True) -> "LinearFit":
        """Least squares, or ridge if `alpha` > 0, from `moments(X, y)`. A batch gives a batch."""
        sums = sums_of(m, Moments)
        if m._target_shape is None:
            raise ValueError("m holds no targets; build it with jl.moments(X, y)")
        model = partial(
            _from_moments,
            intercept=options.boolean(intercept, "intercept"),
            target_shape=m._target_shape,
        )
        alpha = matching.entries(alpha, names_of(m).get("target_names"), "alpha")
        alpha = arrays.penalties(alpha, m._target_shape, sums["size"][0].dtype)
        fit = named(for_members(lambda sums: model(sums, alpha), sums), **names_of(m))
        inputs.report(fit)
        return fit

    def __repr__(self) -> str:
        return self._describe("coef", "intercept", "rank", "condition")


def linear_fit(found: Estimate, intercept: bool, target_shape: tuple[int, ...]) -> LinearFit:
    coef, offset, *rest = found
    coef, offset = coef.reshape(len(coef), *target_shape), offset.reshape(target_shape)
    return LinearFit(coef, offset, *rest, intercept)  # type: ignore[call-arg,arg-type]


def groups_of(fits: Result) -> Keys:
    if len(fits.batch_shape) != 1:
        raise ValueError(
            f"groups is given, but the fit's batch shape is {fits.batch_shape}; pass the result of "
            "jl.ols_by_group"
        )
    return keys_of(fits)


@fitting("intercept", "target_shape")
def _from_moments(
    sums: Stored, alpha: Array, *, intercept: bool, target_shape: tuple[int, ...]
) -> LinearFit:
    found = estimate(load(sums), alpha, intercept, sums["size"][0].dtype)
    return linear_fit(found, intercept, target_shape)


@guarded
def _predict(fit: LinearFit, X: Array) -> Array:
    product = X @ fit.coef
    return product + jnp.broadcast_to(fit.intercept, product.shape)


@jax.jit
def _predict_by_group(fits: LinearFit, X: Array, ids: Array) -> Array:
    known = (ids >= 0) & (ids < len(fits.status))
    own = jax.tree.map(lambda leaf: leaf.at[ids].get(mode="clip"), fits)
    own = dataclasses.replace(own, status=jnp.where(known, own.status, Status.INVALID_INPUT.value))
    return jax.vmap(_predict)(own, X)


@fitting("metric", "per_target")
def _score(rows: Rows, fit: LinearFit, *, metric: str, per_target: bool) -> Array:
    valid = rows.weights_valid & ~has(fit.status, Status.INVALID_INPUT)
    rows, (coef, offset) = rows.cleared(valid), cleared(valid, (fit.coef, fit.intercept))
    X, y = promote((rows.masked(rows.X), rows.masked(rows.targets)))
    shares = rows.shares(jnp.sum(promote(rows.row_weights())))
    amplitudes, predicted = root(shares)[:, None], X @ coef.reshape(len(coef), -1)

    def centred(table: Array) -> Array:
        """About a row first, so that a constant column comes out as zeros."""
        table -= table[jnp.argmax(shares)]
        return amplitudes * (table - shares @ table)

    spread = length(centred(y))
    if metric == "correlation":  # it is 0 if either side is constant
        predicted = centred(predicted)
        units = centred(y) * reciprocal(spread), predicted * reciprocal(length(predicted))
        scores = jnp.sum(units[0] * units[1], 0)
    else:  # like scikit-learn, a constant target scores 1 if it is met and 0 if not
        residual = length(amplitudes * (y - predicted - offset))
        missed = (spread == 0) & (residual > 0)
        scores = jnp.where(missed, 0, 1 - (residual * reciprocal(spread)) ** 2)
    return nan_unless(valid, scores.reshape(offset.shape) if per_target else jnp.mean(scores))
