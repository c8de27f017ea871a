"""One regression for each group of a long table."""

from typing import Any

import jax
from jax import Array

from ..._api import arrays, inputs, options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.padding import padded
from ..._factor import route_about, summarise_groups
from ..._math.rows import Rows
from ..._stats.groups import into_chunks
from ..._stats.summary import Summary
from .fit import LinearFit, linear_fit
from .solve import estimate


def ols_by_group(
    X: Data,
    y: Data,
    groups: Data,
    n_groups: int | str | None = None,
    *,
    weights: Data = None,
    alpha: Any = 0.0,
    intercept: bool = True,
) -> LinearFit:
    """`ols`, or `ridge` if `alpha` > 0, on the rows of each group: a batch of `n_groups` fits.

    `groups` is (m,) or several columns, in any order. It holds keys such as text, and then
    `fits["Austin"]` picks a fit, or else ids from 0, and `n_groups` is inferred if those are
    concrete. With `n_groups="distinct"` any numbers are keys, such as years.

    A group with no rows is `INVALID_INPUT`. A missing key or an id out of range makes every group
    so, since its row could belong to any: give it a weight of zero to leave it out.

    >>> import jaxlinear as jl
    >>> jl.ols_by_group([[0], [0], [1], [1]], [1, 0, 3, 5], [0, 1, 0, 1]).coef.round(4).tolist()
    [[2.0], [5.0]]
    """
    table = inputs.supervised(X, y, weights)
    n_groups, names = table.by_group(groups, n_groups)
    alpha = arrays.optional_amount(table.penalty(alpha), "alpha", table.dtype)
    fits = _fit(
        padded(table.rows),
        alpha,
        n_groups=n_groups,
        intercept=options.boolean(intercept, "intercept"),
    )
    return table.deliver(fits, amounts={"alpha": alpha}, **names)


@compiled_fit("n_groups", "intercept", linear_in_y=True)
def _fit(rows: Rows, alpha: Array | None, *, n_groups: int, intercept: bool) -> LinearFit:
    def fit(summary: Summary) -> LinearFit:
        found = estimate(summary, alpha, intercept, rows.X.dtype)
        return linear_fit(found, intercept, rows.target_shape, rows.X.dtype)

    return jax.vmap(fit)(
        summarise_groups(into_chunks(rows, n_groups), route_about(rows, intercept))
    )
