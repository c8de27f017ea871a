"""Why a run of gradient descent on least squares diverges or stalls."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._api import arrays, inputs, options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.padding import padded
from ..._api.result import Batchable, is_concrete, pytree, show
from ..._factor import summarise
from ..._factor.spectrum import graded_svd
from ..._factor.tolerances import DATA_ROUNDINGS
from ..._math.arithmetic import nan_unless, norm
from ..._math.rows import Rows
from .coordinates import coordinates
from .solve import make_problem


@pytree
class Curvature(Batchable):
    """The extreme eigenvalues of the Hessian that `ols_gd` or `ridge_gd` descends on.

    Attributes:
        largest: L.
        smallest: μ. Directions in which the loss is flat are left out: descent never moves there.
    """

    largest: Array
    smallest: Array

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; () unless this came out of `vmap`."""
        return tuple(self.largest.shape)

    @property
    def condition(self) -> Array:
        """L / μ."""
        return self.largest / self.smallest

    @property
    def max_step_size(self) -> Array:
        """2 / L. Plain gradient descent diverges above it."""
        return 2 / self.largest

    @property
    def best_step_size(self) -> Array:
        """2 / (L + μ)."""
        return 2 / (self.largest + self.smallest)

    def rate(self, step_size: Any = None) -> Array:
        """The factor by which a plain step shrinks the error in the long run; above 1, it grows."""
        step = self.best_step_size if step_size is None else step_size
        return jnp.maximum(jnp.abs(1 - step * self.largest), jnp.abs(1 - step * self.smallest))

    def __repr__(self) -> str:
        if not is_concrete(self) or self.batch_shape:
            return f"Curvature(largest={show(self.largest)}, smallest={show(self.smallest)})"
        largest, smallest = map(float, jax.device_get((self.largest, self.smallest)))
        with np.errstate(all="ignore"):
            condition, limit, best = np.divide(
                [largest, 2, 2], [smallest, largest, largest + smallest]
            )
            # The rate is (κ − 1)/(κ + 1), which rounds to 1 long before the step count is lost.
            steps = np.log(10) / (2 * np.arctanh(1 / condition))
        pace = (
            "gains a digit or more at every step"
            if steps <= 1
            else f"takes {steps:.3g} steps per digit"
        )
        return (
            f"Hessian condition number {condition:.4g}\n"
            f"plain descent diverges above a step size of {limit:.4g}\n"
            f"at best (step size {best:.4g}) it {pace}"
        )


def curvature(
    X: Data,
    alpha: Any = None,
    *,
    weights: Data = None,
    intercept: bool = True,
    standardize: bool = True,
) -> Curvature:
    """The curvature that `ols_gd` meets with these options, or `ridge_gd` if `alpha` is given.

    It is NaN for invalid input, and has no derivative.

    >>> import jaxlinear as jl
    >>> round(float(jl.curvature([[1], [3]], intercept=False, standardize=False).max_step_size), 4)
    0.2
    """
    table = inputs.table(X, None, weights)
    return _curvature(
        padded(table.rows),
        None if alpha is None else arrays.shaped(alpha, "alpha", (), table.dtype),
        intercept=options.boolean(intercept, "intercept"),
        standardize=options.boolean(standardize, "standardize"),
    )


@compiled_fit("intercept", "standardize")
def _curvature(rows: Rows, alpha: Array | None, *, intercept: bool, standardize: bool) -> Curvature:
    rows, alpha = lax.stop_gradient((rows, alpha))
    problem = make_problem(summarise(rows, route="qr"), alpha, intercept)
    summary, frame = problem.summary, coordinates(problem, intercept, standardize, float)
    design = summary.unsquared()[0]
    if problem.penalty is not None:
        design = jnp.vstack([design, jnp.sqrt(problem.penalty) * jnp.eye(len(frame.mean))])
    design *= frame.units[0]
    if frame.has_ones:
        design = jnp.vstack([jnp.append(1, frame.mean), jnp.pad(design, [(0, 0), (1, 0)])])
    _, values, vectors, roundoff, _ = graded_svd(design)
    natural = norm(vectors * norm(design), 1)
    real = values > roundoff + DATA_ROUNDINGS * summary.data_epsilon * natural
    extremes = values[0], jnp.min(jnp.where(real, values, values[0]))
    size = 2 * (1 if alpha is None or standardize else summary.total)
    return Curvature(*(nan_unless(problem.valid, size * value**2) for value in extremes))
