"""From rows or moments to a factored covariance, with its rank and its error."""

import jax.numpy as jnp
from jax import Array

from .._stats.summary import Summary
from .._stats.unformed import UnformedSummary
from .factor import Factor, Route, Solution
from .pencil import solve_by_target
from .qr import square_factor
from .routes import summarise, summarise_groups, summarise_whole, summarise_windows
from .span import Span

__all__ = [
    "Factor",
    "Route",
    "factorise",
    "solution",
    "summarise",
    "summarise_groups",
    "summarise_whole",
    "summarise_windows",
]


def factorise(summary: Summary, penalty: Array | None = None, route: Route = "auto") -> Factor:
    """The `Factor` that suits what `summary` holds. `penalty` is a number or (d,)."""
    if isinstance(summary, UnformedSummary):
        return Span(summary, penalty, route)
    return square_factor(summary, penalty, route)


def solution(
    summary: Summary, penalty: Array | None, weights: Array | None = None, route: Route = "auto"
) -> Solution:
    """(C + penalty·diag(weights))⁺ cov(X, y). `penalty` is a number, or one for each target."""
    if penalty is None or (weights is None and not penalty.ndim):
        return factorise(summary, penalty, route).solve()
    if isinstance(summary, UnformedSummary):
        if weights is not None:  # with no penalty at all they change nothing
            weights = jnp.where(jnp.any(penalty > 0), weights, 1)
        return Span(summary, penalty, route, weights).solve()
    weights = jnp.ones_like(summary.rounding) if weights is None else weights
    if penalty.ndim:
        return solve_by_target(summary, penalty, weights, route)
    return factorise(summary, penalty * weights, route).solve()
