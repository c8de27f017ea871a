"""From rows or moments to a factored covariance, with its rank and its error."""

from .factor import Factor, Route
from .routes import summarise, summarise_groups, summarise_whole, summarise_windows
from .solve import factorise, solution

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
