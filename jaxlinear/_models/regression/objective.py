"""Least squares as something to descend on."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ... import losses
from ..._backend import sum_rows
from ..._descent.defaults import accelerated, preconditioned, stochastic
from ..._descent.gradients import like_params
from ..._descent.objective import Objective, tree_norm
from ..._descent.settings import Settings
from ..._factor.tolerances import NEGLIGIBLE
from ..._math.arithmetic import reciprocal, safe_sqrt
from ..._math.rows import Rows
from .coordinates import Setup


def design(rows: Rows, setup: Setup) -> tuple[Array, Array]:
    """Rows with `setup.weights`, as the optimizer sees them."""
    X, y = setup.columns.of_X(rows), setup.targets.of_y(rows)
    X = jnp.pad(X, [(0, 0), (1, 0)], constant_values=1) if setup.frame.has_ones else X
    amplitudes = safe_sqrt(rows.row_weights())[:, None]
    return amplitudes * X, amplitudes * y


def _squared_errors(params: Array, X: Array, y: Array) -> Array:
    return jax.vmap(losses.mse, (1, None, 1))(params, X, y) * len(X)


def _slopes(params: Array, X: Array, y: Array) -> Array:
    return losses.mse_grad(params, X, y) * len(X)


def least_squares(rows: Rows, setup: Setup, summed: bool, settings: Settings) -> Objective:
    """The weighted mean of squared errors with the penalty, or if `summed` their weighted sum."""
    own_gradient, rows = settings.own_gradient, rows._replace(weights=setup.weights)
    frame, moments, penalties = setup.frame, setup.moments, setup.penalties
    ones, target_unit = int(frame.has_ones), frame.units[1]
    reported = setup.total if summed else jnp.ones_like(setup.total)
    seen = jnp.ones_like(reported) if frame.standardize else reported

    def mean_of(term: Callable[..., Array], params: Array, batch: Rows | None) -> Array:
        chosen, light = (
            rows if batch is None else batch,
            setup._replace(weights=None, moments=None, goal=None),
        )
        total = sum_rows(
            lambda block, params, setup: term(params, *design(block, setup)), chosen, params, light
        )
        return total / len(chosen.X)

    def value(params: Array, batch: Rows | None) -> tuple[Array, Array]:
        if moments and batch is None:
            errors, least = _squared_errors(params, moments.X, moments.y), moments.least
        else:
            errors = mean_of(_squared_errors, params, batch) + jnp.sum(penalties * params**2, 0)
            least = jnp.zeros_like(errors)
        in_own_units = (errors + least) / target_unit / target_unit
        return seen * jnp.sum(errors), reported * jnp.sum(in_own_units)

    def gradient(params: Array, batch: Rows | None) -> Array:
        if moments and batch is None:
            return seen * _slopes(params, moments.X, moments.y)
        return seen * (mean_of(_slopes, params, batch) + 2 * penalties * params)

    def users_gradient(params: Array, batch: Rows | None) -> Array:
        """On the real rows, so that a mistake such as a forgotten 1/m has its real effect."""
        assert own_gradient is not None
        X, y = design(rows if batch is None else batch, setup)
        theta, y = (part.reshape(len(part), *rows.target_shape) for part in (params, y))
        if not summed:
            return like_params(own_gradient(theta, X, y), theta).reshape(params.shape)
        alphas = len(X) * penalties.reshape(-1, *[1] * len(rows.target_shape))
        found = like_params(own_gradient(theta, X, y, alphas), theta)
        return found.reshape(params.shape) * (seen / len(X))

    def standardized_norm(gradient: Array) -> Array:
        if frame.standardize:
            return tree_norm(gradient)
        of_intercept = gradient[:1] * ones
        slopes = gradient[ones:] - frame.mean[:, None] * of_intercept
        slopes *= reciprocal(frame.std)[:, None]
        return tree_norm(jnp.vstack([of_intercept, slopes]) / frame.y_std[None] * reciprocal(seen))

    def as_theta(params: Array) -> Array:
        coef, offset = frame.to_coef(params)
        if frame.standardize and moments is not None:
            coef, offset = moments.to_coef(frame, params)
        theta = jnp.vstack([offset[None][: int(frame.intercept)], coef])
        return theta.reshape(-1, *rows.target_shape)

    # Without the intercept's part, which grows with the target's offset and says nothing of slopes.
    origin = frame.origin().at[0].set(frame.y_mean) if ones else frame.origin()
    scale = 1 / jnp.maximum(standardized_norm(gradient(origin, None)), NEGLIGIBLE)
    sizes, stiffest = jnp.ones_like(origin), jnp.ones_like(seen)
    if not frame.standardize:
        sizes = frame.y_std[None] * reciprocal(frame.std)[:, None]
        sizes = jnp.vstack([jnp.hypot(frame.y_mean, frame.y_std)[None][:ones], sizes])
        stiffest = seen * jnp.maximum(jnp.max(frame.std**2 + frame.mean**2), ones)
    worst = (frame.y_std * target_unit) ** 2 + (ones * frame.y_mean) ** 2
    default = accelerated(2 * stiffest, memory=1)
    if settings.batch_size:
        default = stochastic(0.1 * sizes, settings.steps)
    elif moments is not None and (weak := moments.weak) is not None:
        default = optax.chain(optax.stateless(lambda g, _: preconditioned(g, weak)), default)
    return Objective(
        value,
        gradient if own_gradient is None else users_gradient,
        lambda _, gradient: standardized_norm(gradient) * scale,
        ceiling=seen * jnp.sum(worst),
        default=default,
        valid=setup.columns.valid,
        export=as_theta,
        rows=rows,
        cheap=moments is not None,
        distance=None if setup.goal is None else setup.goal.distance,
    )
