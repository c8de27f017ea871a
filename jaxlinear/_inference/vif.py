"""Variance inflation factors."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import inputs
from .._core.inputs import Data
from .._core.result import is_concrete
from .._core.rows import Rows
from .._core.status import FitWarning, Status, explain
from .._core.tables import table
from .._kernels.arithmetic import length
from .._kernels.shards import on_any_mesh
from .design import analyse, span_of


class _Named(np.ndarray):
    """An array that prints beside a frame's column names. What is derived from it does not."""

    names: tuple[str, ...] | None = None

    def __repr__(self) -> str:
        return repr(np.asarray(self)) if self.names is None else table(self.names, {"vif": self})

    __str__ = __repr__


def vif(X: Data, *, weights: Data = None) -> Any:
    """1 / (1 − R²) of each column on the others and an intercept, (d,).

    A column that is constant, or an exact combination of others, gets infinity. Outside any
    transformation a `FitWarning` names those columns. For a frame the result is a NumPy array that
    prints with the column names.

    >>> import jaxlinear as jl
    >>> jl.vif([[1, 1], [1, -1], [-1, 1], [-1, -1]]).round(4).tolist()
    [1.0, 1.0]
    """
    factors, status = _vif(inputs.rows(X, None, weights))
    if not is_concrete(factors):
        return factors
    names = inputs.column_names(X)
    collinear = [names[i] if names else str(i) for i in np.flatnonzero(np.isinf(factors))]
    if collinear:
        message = f"columns {', '.join(collinear)} are constant or collinear; drop or combine some"
        warnings.warn(f"{Status.RANK_DEFICIENT.name}: {message}.", FitWarning, 2)
    elif status:
        warnings.warn(explain(np.asarray(status)), FitWarning, 2)
    if names is None:
        return factors
    named = np.asarray(factors).view(_Named)
    named.names = names
    return named


@jax.jit
@on_any_mesh
def _vif(rows: Rows) -> tuple[Array, Array]:
    design = analyse(rows._replace(y=jnp.zeros_like(rows.X[:, 0])), intercept=True)
    factors = length(design.solution.factors.root * design.spread[:, None], 1) ** 2
    factors = jnp.where(span_of(design).holds_axes(), factors, jnp.inf)
    return jnp.where(design.problem.valid, factors, jnp.nan), design.solution.status
