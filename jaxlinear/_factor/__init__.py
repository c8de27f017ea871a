"""From rows or moments to a factored covariance, with its rank and its error."""

from jax import Array

from .._stats.summary import Summary
from .._stats.unformed import UnformedSummary
from .factor import Factor, Route
from .qr import square_factor
from .routes import summarise, summarise_groups, summarise_whole, summarise_windows
from .span import Span

__all__ = [
    "Factor",
    "Route",
    "factorise",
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
