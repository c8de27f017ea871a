"""Variance inflation factors."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._api import advice, inputs
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.messages import explain, listing, warn
from ..._api.padding import padded
from ..._api.result import is_concrete
from ..._factor import summarise
from ..._factor.tolerances import TRUSTED_ERROR
from ..._inference.vif import _Named
from ..._math.arithmetic import nan_unless
from ..._math.rows import Rows
from ..._status import FitWarning, Status, flag, unless_invalid
from .design import analyse


def vif(X: Data, *, weights: Data = None) -> Any:
    """1 / (1 − R²) of each column on the others and an intercept, (d,).

    A column that is constant, or an exact combination of others, gets infinity. Outside any
    transformation a `FitWarning` names those columns. For a frame the result is a NumPy array that
    prints with the column names. What rounding leaves under two digits of is NaN.

    >>> import jaxlinear as jl
    >>> jl.vif([[1, 1], [1, -1], [-1, 1], [-1, -1]]).round(4).tolist()
    [1.0, 1.0]
    """
    table = inputs.table(X, None, weights)
    factors, status = _vif(padded(table.rows))
    if not is_concrete(factors):
        return factors
    names, (values, status) = table.feature_names, jax.device_get((factors, status))
    collinear = [names[i] if names else str(i) for i in np.flatnonzero(np.isinf(values))]
    if collinear:
        message = f"columns {listing(collinear)} are constant or collinear; drop or combine some"
        warn(f"{Status.RANK_DEFICIENT.name}: {message}.", FitWarning)
    elif status:
        warn(explain(status) + advice.causes(table, {}), FitWarning)
    if names is None:
        return factors
    named = values.view(_Named)
    named.names = names
    return named


@compiled_fit()
def _vif(rows: Rows) -> tuple[Array, Array]:
    """The diagonal of the inverse of the correlation matrix."""
    factor, span = analyse(summarise(rows))
    summary, found = factor.summary, factor.inverse
    factors = jnp.sum(found.factor**2, 1) * summary.std**2
    factors = jnp.where(span.holds_axes(summary.data_epsilon), factors, jnp.inf)
    trusted = found.error <= TRUSTED_ERROR
    status = flag(~trusted, Status.ILL_CONDITIONED)
    known = summary.valid & (trusted | jnp.isinf(factors))
    return nan_unless(known, factors), unless_invalid(summary.valid, status)
