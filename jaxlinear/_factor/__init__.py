"""From rows or moments to a factored covariance, with its rank and its error."""

from .factor import Factor, Method
from .routes import (
    ROUTE_FOR,
    Route,
    route_about,
    summarise,
    summarise_groups,
    summarise_whole,
    summarise_windows,
)
from .solve import factorise, solution

__all__ = [
    "ROUTE_FOR",
    "Factor",
    "Method",
    "Route",
    "factorise",
    "route_about",
    "solution",
    "summarise",
    "summarise_groups",
    "summarise_whole",
    "summarise_windows",
]
