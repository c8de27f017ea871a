"""The result of `inference`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import inputs
from .._core.inputs import Data
from .._core.result import Result, is_concrete, pytree, static
from .._core.tables import table
from .._kernels.arithmetic import dot, einsum, root
from .design import Span
from .distributions import t_critical

# Why a figure is NaN, by bit of `Inference._causes`.
CAUSES = (
    "the input is invalid: it holds NaN, infinity or a negative weight, or has no rows",
    "collinear or constant columns leave some coefficients undetermined; see jl.vif",
    "there are no more rows than coefficients, so no residual degrees of freedom",
    "a row has a leverage of 1, for which HC2 and HC3 are undefined; use HC0 or HC1",
    "the fit is penalised, unconverged or of other rows, and not the least-squares fit of these",
    "the target is constant, so R² and F are undefined",
)


@pytree
class Inference(Result):
    """Uncertainty of a least-squares fit. It prints as a regression table.

    With several targets, every array but `df_model` and `df_resid` gains a last axis for them.

    Attributes:
        theta, stderr, t_values, p_values: (p,), in the order of the fit's `theta`.
        sigma: the residual standard error, for a weight of 1.
        r2, adjusted_r2: about the mean, or about zero if there is no intercept.
        f_value, f_p_value: the test that all slopes are zero, under the chosen covariance.
        df_model, df_resid: the rank, and the rows of non-zero weight less all that was fitted.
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
    _names: tuple[str, ...] | None = static()
    _cov: str = static()

    @property
    def causes(self) -> tuple[str, ...]:
        """In words, why any figure is NaN."""
        bits = np.asarray(self._causes)
        return tuple(cause for bit, cause in enumerate(CAUSES) if np.any(bits >> bit & 1))

    def confidence_interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """Lower and upper bounds on `theta`, from Student's t."""
        self._require_single("confidence_interval")
        return _around(self.theta, self.stderr, self._level(level), self.df_resid)

    def prediction_interval(
        self, X: Data, level: Any = 0.95, *, weights: Data = None, noise: bool = True
    ) -> tuple[Array, Array]:
        """Lower and upper bounds on new targets at X, (m, d); without `noise`, on their mean.

        `weights` are those of the new rows, on the scale of the fit's. A row outside the span of
        the fitted rows gets NaN.
        """
        self._require_single("prediction_interval")
        rows = inputs.rows(inputs.features(X, len(self._centre), self._centre), None, weights)
        noise_weights = (
            1 / rows.row_weights() if inputs.boolean(noise, "noise") else np.zeros(1, rows.X.dtype)
        )
        return _predict(self, rows.X, noise_weights, self._level(level))

    def _level(self, level: Any) -> Array:
        if isinstance(level, int | float) and not 0 < level < 1:
            raise ValueError(f"level is {level}; pass a number between 0 and 1, such as 0.95")
        return inputs.shaped(level, "level", (), self.theta.dtype)

    def __repr__(self) -> str:
        if not is_concrete(self) or self.batch_shape:
            return self._describe("theta", "stderr")
        d, p = len(self._centre), len(self.theta)
        names = ["intercept"] * (p - d) + list(self._names or (f"x{i}" for i in range(d)))
        headings = "coef", "stderr", "t", "p", "[0.025", "0.975]"
        figures = self.theta, self.stderr, self.t_values, self.p_values, *self.confidence_interval()
        overall = self.r2, self.adjusted_r2, self.f_value, self.f_p_value, self.sigma
        lines = []
        for target, (r2, adjusted, f, f_p, sigma) in enumerate(
            zip(*map(np.ravel, overall), strict=True)
        ):
            columns = (np.reshape(figure, (p, -1))[:, target] for figure in figures)
            lines += [f"target {target}"] * (self.theta.ndim == 2)
            lines.append(table(names, dict(zip(headings, columns, strict=True))))
            lines.append(
                f"R² {r2:.4f}, adjusted {adjusted:.4f}; "
                f"F({self.df_model:.0f}, {self.df_resid:.0f}) "
                f"= {f:.5g}, p = {f_p:.3g}; sigma {sigma:.5g}; {self._cov} covariance"
            )
        return "\n".join([*lines, *(f"NaN because {cause}." for cause in self.causes)])


@jax.jit
def _around(centre: Array, stderr: Array, level: Array, df: Array) -> tuple[Array, Array]:
    margin = t_critical(level, df) * stderr
    return centre - margin, centre + margin


def fitted_variance(centred: Array, whiten: Array, covariance: Array) -> Array:
    """Of the fitted values at `centred` rows: (m, t)."""
    scores = jnp.pad(dot(centred, whiten), [(0, 0), (1, 0)], constant_values=1)
    return jnp.sum(einsum("mi,tij->mtj", scores, covariance) * scores[:, None], 2)


@jax.jit
def _predict(result: Inference, X: Array, noise: Array, level: Array) -> tuple[Array, Array]:
    centred, d = X - result._centre[None], len(result._centre)
    theta = result.theta.reshape(len(result.theta), -1)
    fitted = dot(X, theta[-d:]) + (theta[:1] if len(theta) > d else 0)
    variance = fitted_variance(centred, result._whiten, result._covariance)
    variance += noise[:, None] * result.sigma.reshape(1, -1) ** 2
    stderr = jnp.where(Span(*result._span).holds(centred)[:, None], root(variance), jnp.nan)
    shape = len(X), *result.theta.shape[1:]
    return _around(fitted.reshape(shape), stderr.reshape(shape), level, result.df_resid)
