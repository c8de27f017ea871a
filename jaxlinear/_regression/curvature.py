"""Why a run of gradient descent on least squares diverges or stalls."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core import inputs
from .._core.inputs import Data
from .._core.rank import resolution
from .._core.result import Batchable, is_concrete, pytree, show
from .._core.rows import Rows, triangle
from .._core.summarize import differentiable_summary
from .._kernels.arithmetic import length
from .._kernels.batching import retry
from .._kernels.shards import on_any_mesh
from .._kernels.spectral import graded_svd
from .objective import Coordinates, coordinates
from .solution import Problem, pose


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
        # The rate is (κ − 1)/(κ + 1), which rounds to 1 long before the step count is lost.
        steps = jnp.log(10.0) / (2 * jnp.arctanh(1 / self.condition))
        return (
            f"Hessian condition number {self.condition:.4g}\n"
            f"plain descent diverges above a step size of {self.max_step_size:.4g}\n"
            f"at best (step size {self.best_step_size:.4g}) it takes {steps:.3g} steps per digit"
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
    rows = inputs.rows(X, None, weights)
    return _curvature(
        rows,
        None if alpha is None else inputs.shaped(alpha, "alpha", (), rows.X.dtype),
        intercept=inputs.boolean(intercept, "intercept"),
        standardize=inputs.boolean(standardize, "standardize"),
    )


@partial(jax.jit, static_argnames=("intercept", "standardize"))
@on_any_mesh
def _curvature(rows: Rows, alpha: Array | None, *, intercept: bool, standardize: bool) -> Curvature:
    rows, alpha = lax.stop_gradient((rows, alpha))
    d, zero = rows.X.shape[1], jnp.zeros((), rows.X.dtype)
    summary = differentiable_summary(rows, covariance=False)
    problem = pose(summary, zero if alpha is None else alpha, intercept)

    def extremes(
        rows: Rows, problem: Problem, arrays: tuple[Array, Array, Array]
    ) -> tuple[Array, Array]:
        frame = Coordinates(*arrays, intercept, standardize)
        design = triangle(rows, problem.total, problem.centre).top
        if alpha is not None:
            design = jnp.vstack([design, jnp.sqrt(problem.penalty) * jnp.eye(d, dtype=zero.dtype)])
        design = design * frame.units[0].T
        if frame.has_ones:
            design = jnp.vstack(
                [jnp.append(1, frame.mean)[None], jnp.pad(design, [(0, 0), (1, 0)])]
            )
        _, values, vectors = graded_svd(design)
        real = values > resolution(values, False) * length(vectors * length(design)[None], 1)
        factor = 2 * (1 if alpha is None or standardize else problem.total)
        return factor * values[0] ** 2, factor * jnp.min(jnp.where(real, values, values[0])) ** 2

    frame = coordinates(summary, problem, d, intercept, standardize)
    return Curvature(
        *retry(problem.valid, (zero + jnp.nan, zero + jnp.nan), extremes, rows, problem, frame[:3])
    )
