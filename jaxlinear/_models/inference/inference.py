"""Standard errors and tests for least squares."""

from types import EllipsisType
from typing import Any

import jax

from ..._api import frames, inputs, keys, options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.padding import lengthened, padded
from ..._api.result import is_concrete, named_like, names_of, on_host
from ..._api.windows import windows_of
from ..regression.fit import LinearFit, by_group
from . import from_rows
from .result import Inference

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")


def inference(
    fit: LinearFit,
    X: Data,
    y: Data,
    *,
    weights: Data = None,
    cov: str = "classical",
    clusters: Data = None,
    lags: int | None = None,
    groups: Data = None,
    window: int | EllipsisType | None = ...,
    halflife: Any = None,
) -> Inference:
    """Standard errors, tests and intervals for `fit`, the least-squares fit of X, y and `weights`.

    What cannot be estimated is NaN, and `causes` says why.

    Args:
        cov: "classical"; "HC0" to "HC3" for errors of unequal variance; "cluster" for errors that
            are correlated within `clusters`, (m,) keys or two columns of them; "HAC" for errors
            that are correlated with those up to `lags` rows away (Newey and West).
        groups: (m,), for the batch that `ols_by_group` fitted to them. The result is a batch too.
        window, halflife: for the batch that `rolling_ols` fitted with these and `groups`.

    >>> import jaxlinear as jl
    >>> X, y = [[0], [1], [2], [3]], [0, 2, 2, 4]
    >>> round(float(jl.inference(jl.ols(X, y), X, y).r2), 4)
    0.9
    """
    if not isinstance(fit, LinearFit):
        raise TypeError(f"fit is a {type(fit).__name__}; pass the LinearFit that jl.ols returns")
    rolls = window is not ... or halflife is not None
    if not rolls and ((fit.batch_shape and groups is None) or "run_in" in names_of(fit)):
        raise ValueError(
            f"fit is a batch of shape {fit.batch_shape}; for rolling fits pass the window=, "
            "halflife= and groups= that rolling_ols had, for fits by group pass groups=, and for a "
            "batch of data sets use jax.vmap(jl.inference)(fits, X, y)"
        )
    cov = options.choice(cov, "cov", COVARIANCES)
    for kind, name, given in [("cluster", "clusters", clusters), ("HAC", "lags", lags)]:
        if (cov == kind) != (given is not None):
            raise ValueError(
                f"cov is {cov!r} and {name} is {'None' if given is None else 'given'}; pass "
                f"cov={kind!r} together with {name}="
            )
    table = inputs.supervised(X, y, weights, like=fit)
    batch = (table.n_rows,) if rolls else fit.batch_shape
    if fit.coef.shape != (shape := (*batch, table.rows.X.shape[1], *table.rows.target_shape)):
        raise ValueError(
            f"fit has coef of shape {fit.coef.shape} but X and y need {shape}; "
            "pass the data it was fitted to"
        )
    ways = [] if clusters is None else _ways(table, clusters)
    static: dict[str, Any] = {
        "cov": cov,
        "lags": lags if lags is None else options.integer(lags, "lags", 0),
    }
    names = names_of(fit)
    if rolls:
        windows = windows_of(table, window, halflife, groups)
        result = windows.run(_of_windows, (fit, ways), **static)
        names["run_in"] = windows.run_in(is_concrete(result.status) and on_host(result.status) == 0)
    else:
        if groups is not None:
            table.look_up(groups, "groups", by_group(fit), "groups")
        rows = padded(table.rows)
        result = _of_table(
            rows, fit, jax.tree.map(lambda a: lengthened(a, len(rows.X)), ways), **static
        )
    return table.deliver(named_like(result, fit), **names)


def _ways(table: inputs.Table, clusters: Data) -> from_rows.Clusters:
    frames.check_order(X=table.given, clusters=clusters)
    columns = keys.columns_of(clusters, "clusters", table.n_rows)
    if len(columns) > 2:
        raise ValueError(
            f"clusters has {len(columns)} columns; pass one, or two to cluster two ways"
        )
    return [table.distinguishing(column, "clusters") for column in columns]


_of_table = compiled_fit("cov", "lags")(from_rows.of_table)
_of_windows = compiled_fit("window", "cov", "lags")(from_rows.of_windows)
