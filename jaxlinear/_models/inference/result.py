"""The result of `inference`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._api import arrays, frames, inputs, options, tables
from ..._api import weights as weighting
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.messages import explain
from ..._api.predicting import centre_words, for_each_row
from ..._api.result import (
    Result,
    digest_field,
    is_concrete,
    keys_of,
    named,
    names_of,
    on_host,
    pytree,
    static,
    zeros_like,
)
from ..._math.arithmetic import epsilon, nan_unless, promote, safe_sqrt
from ..._math.rows import Rows
from ..._status import Status
from ..regression.line import Digits, Line, digits_from_level, line_of
from . import wald
from .design import RowSpace
from .distributions import t_critical

# Why a figure is NaN, by bit of `Inference._causes`.
CAUSES = (
    "the input is invalid: it has NaN, infinity, a negative weight, a missing key or too few rows",
    "collinear or constant columns leave some coefficients undetermined; see jl.vif",
    "there are no more rows than coefficients, so no residual degrees of freedom",
    "a row has a leverage of 1, for which HC2 and HC3 are undefined; drop the column that singles "
    "it out, or use classical errors",
    "the fit is penalised, unconverged or of other rows, and not the least-squares fit of these",
    "the target is constant, so R² and F are undefined",
    "the fit is perfect: its residuals are only rounding, so no test is defined",
    "the robust covariance is singular, as with dummies of one row, so some tests are undefined",
    "F needs more clusters than there are slopes; test fewer at once with wald",
    "there is no slope for F to test",
    "there is only one cluster, and errors need two; use cov='HC1' if rows are independent",
    "the two-way covariance is not positive semidefinite, so some combinations have a negative "
    "variance; cluster one way",
)
_STATUS_OF_CAUSES = {
    Status.INVALID_INPUT: (0,),
    Status.RANK_DEFICIENT: (1, 2, 3, 7, 10),
    Status.ILL_CONDITIONED: (6, 11),
    Status.NOT_CONVERGED: (4,),
}


@pytree
class Inference(Result):
    """Uncertainty of a least-squares fit. It prints as a regression table.

    With several targets, every array but `df_model` and `df_resid` gains a last axis for them.

    Attributes:
        theta, stderr, t_values, p_values: (p,), in the order of the fit's `theta`.
        sigma: the residual standard error, for a weight of 1.
        r2, adjusted_r2: about the mean, or about zero if there is no intercept or constant column.
        f_value, f_p_value: the test that all slopes are zero, under the chosen covariance.
        df_model, df_resid: the slopes tested, and the rows of non-zero weight less all that was
            fitted. Clustered tests have one degree of freedom fewer than there are clusters.
        status: bits of `Status`.
    """

    theta: Array
    stderr: Array
    t_values: Array
    p_values: Array
    sigma: Array
    r2: Array
    adjusted_r2: Array
    f_value: Array
    f_p_value: Array
    df_model: Array
    df_resid: Array
    status: Array
    _causes: Array
    _centre: Array  # (d,)
    _whiten: Array  # (d, r)
    _covariance: Array  # (t, 1 + r, 1 + r): of the fitted mean and the whitened slopes
    _span: tuple[Array, Array, Array]
    _target_unit: Array  # (t,): the unit that `_covariance` is in
    _df_tests: Array
    _digits: Digits  # the fit's
    # The digits that rounding took off the centre, (2, d), and `_whiten`.
    _low: tuple[Array, Array]
    _cov: str = static()
    _digest: Array = digest_field()

    @property
    def causes(self) -> tuple[str, ...]:
        """In words, why any figure is NaN or flagged."""
        bits = jax.device_get(self._causes)
        return tuple(cause for bit, cause in enumerate(CAUSES) if np.any(bits >> bit & 1))

    @property
    def covariance(self) -> Array:
        """Of `theta`, (p, p); NaN where `stderr` is."""
        return self._for_members(wald.covariance)(self)

    def wald(self, R: Data, value: Data = 0) -> "wald.WaldTest":
        """The F test that R @ theta = value, for R of (q, p) or (p,), and `value` () or (q,).

        A frame, series or dict is matched to the names of the terms, and a dict may leave out
        zeros. With several targets each is tested on its own.
        """
        R, value = wald.checked(R, value, tuple(self._terms()), self.theta.dtype)
        found = self._for_members(lambda member: wald.test(member, R, value))(self)
        named(found, **names_of(self))
        if (
            is_concrete(self.status)
            and is_concrete(found.status)
            and (on_host(found.status) & ~on_host(self.status)).any()
        ):
            inputs.report(found)
        return found

    def _explain(self, status: np.ndarray) -> str:
        """By the causes of the members that have this `status`."""
        bits = np.where(status != 0, jax.device_get(self._causes), 0)
        advice = {
            bit: "; ".join(found)
            for bit, places in _STATUS_OF_CAUSES.items()
            if (found := [CAUSES[place] for place in places if np.any(bits >> place & 1)])
        }
        return explain(status, keys_of(self).table, advice)

    def confidence_interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """Lower and upper bounds on `theta`, from Student's t."""
        bounds = self._for_members(_confidence, (0, 0, None, 0))
        return bounds(self.theta, self.stderr, self._probability(level), self._df_tests)

    def prediction_interval(
        self, X: Data, level: Any = 0.95, *, weights: Data = None, noise: bool = True
    ) -> tuple[Array, Array]:
        """Lower and upper bounds on new targets at X, (m, d); without `noise`, on their mean.

        `weights` are those of the new rows, on the scale of the fit's. A row outside the span of
        the fitted rows gets NaN.
        """
        self._require_single("prediction_interval")
        rows = inputs.new_rows(X, self, len(self._centre), self._centre)
        if weights is not None:
            frames.check_order(X=X, weights=weights)
            weights, shape = arrays.numeric(weights, "weights"), rows.X.shape[:-1]
            weights = arrays.per_row(weights, "weights", *shape) if len(shape) == 1 else weights
            weights, exponents = weighting.narrowed(weights.reshape(shape), rows.X.dtype)
            rows = rows._replace(weights=weights, exponents=exponents)
        return _predict(self, rows, self._probability(level), noise=options.boolean(noise, "noise"))

    def to_table(self, level: Any = 0.95) -> dict[str, np.ndarray]:
        """Columns for `pd.DataFrame` or `pl.DataFrame`, with a row for each member and term."""
        names = "coef", "stderr", "t_value", "p_value", "lower", "upper"
        return tables.tidy(self, self._terms(), dict(zip(names, self._by_term(level), strict=True)))

    def _terms(self) -> list[str]:
        d, p = self._centre.shape[-1], self.theta.shape[len(self.batch_shape)]
        return tables.terms(self.feature_names, d, p > d)

    def _by_term(self, level: Any) -> tuple[Array, ...]:
        figures = self.theta, self.stderr, self.t_values, self.p_values
        return *figures, *self.confidence_interval(level)

    def _upgrade(self, state: dict[str, Any]) -> None:
        if "_names" in state:  # release 0.1
            named(self, feature_names=state.pop("_names"))
            state["_target_unit"] = np.ones(self._covariance.shape[:-2], self._covariance.dtype)
            state["_df_tests"] = self.df_resid
        if "_digits" in state:
            return
        theta, centre = jax.device_get((self.theta, self._centre))
        axis = len(self.batch_shape)
        ones, coef = np.split(theta, [-centre.shape[-1]], axis)
        intercept = ones.sum(axis)
        if "_low" in state:  # release 0.4
            slopes, level = jax.device_get((state.pop("_slopes"), state.pop("_level")))
            low = ((slopes[0] - coef.reshape(slopes[0].shape)) + slopes[1]).reshape(coef.shape)
            # Its level was that at the exact centre.
            rest = np.sum(jax.device_get(self._low[0]), -2, float)
            level = level[0], level[1] - np.sum(rest[..., None] * np.add(*slopes, dtype=float), -2)
            state["_digits"] = digits_from_level(coef, intercept, centre, low, level)
            return
        no_words = np.stack([zeros_like(intercept)] * 2, axis)
        state["_digits"] = centre, zeros_like(coef), no_words
        state["_low"] = np.stack([zeros_like(centre)] * 2, -2), zeros_like(self._whiten)
        self._add_digest(state)

    def _formula(self, dtype: Any) -> tuple["Inference", Line, tuple[Array, ...]]:
        """The result itself, the fitted line, and the words of the centre."""
        ones, coef = jnp.split(self.theta, [len(self.theta) - len(self._centre)])
        line = line_of(coef, jnp.sum(ones, 0), self._digits, dtype)
        return self, line, centre_words(self._centre, self._low[0], dtype)

    def _probability(self, level: Any) -> Array:
        if isinstance(level, int | float) and not 0 < level < 1:
            raise ValueError(f"level is {level}; pass a number between 0 and 1, such as 0.95")
        return arrays.shaped(level, "level", (), self.theta.dtype)

    def __repr__(self) -> str:
        if not is_concrete(self) or self.batch_shape:
            return self._describe("theta", "stderr")
        names, p = self._terms(), len(self.theta)
        headings = "coef", "stderr", "t", "p", "[0.025", "0.975]"
        figures, df = jax.device_get((self._by_term(0.95), (self.df_model, self._df_tests)))
        overall = self.r2, self.adjusted_r2, self.f_value, self.f_p_value, self.sigma
        lines = []
        for target, (r2, adjusted, f, f_p, sigma) in enumerate(
            zip(*map(np.ravel, jax.device_get(overall)), strict=True)
        ):
            columns = (np.reshape(figure, (p, -1))[:, target] for figure in figures)
            lines += [f"target {target}"] * (self.theta.ndim == 2)
            lines.append(tables.table(names, dict(zip(headings, columns, strict=True))))
            lines.append(
                f"R² {r2:.4f}, adjusted {adjusted:.4f}; "
                f"F({df[0]:.0f}, {df[1]:.0f}) "
                f"= {f:.5g}, p = {f_p:.3g}; sigma {sigma:.5g}; {self._cov} covariance"
            )
        return "\n".join([*lines, *(f"Note that {cause}." for cause in self.causes)])


def _around(centre: Array, stderr: Array, level: Array, df: Array) -> tuple[Array, Array]:
    margin = t_critical(level, df) * stderr
    return centre - margin, centre + margin


_confidence = compiled_fit()(_around)


def fitted_variance(contrasts: Array, covariance: Array) -> Array:
    """The variance, (m, t), of each contrast, (m, 1 + d), of the mean and whitened slopes."""
    return jnp.sum((contrasts @ covariance) * contrasts, 2).T


@for_each_row
def _predict(formula: Any, row: Rows, level: Array, *, noise: bool) -> tuple[Array, Array]:
    (result, line, centre), unweighted = formula, row._replace(weights=None)
    X, fitted = unweighted.centred_X(centre), line.at(unweighted)
    contrasts = jnp.pad(X @ (result._whiten + result._low[1]), [(0, 0), (1, 0)], constant_values=1)
    stderr = safe_sqrt(fitted_variance(contrasts, result._covariance)) * result._target_unit
    if noise:
        stderr = jnp.hypot(stderr, result.sigma.ravel() / jnp.sqrt(promote(row.row_weights())))
    stderr = nan_unless(RowSpace(*result._span).holds(X, epsilon(row.X))[:, None], stderr)
    shape = len(X), *result.theta.shape[1:]
    return _around(fitted.reshape(shape), stderr.reshape(shape), level, result._df_tests)
