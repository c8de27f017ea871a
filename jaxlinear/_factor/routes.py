"""The one way from rows to a summary that is accurate enough to factor, with its derivative.

Float32 data is summed in float64 where the back end has it, and that is enough. Sums that are no
wider than their data are kept for well-conditioned columns, and QR takes over for the others.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import Triangle, by_target, retry, reusable
from .._math.arithmetic import in_range, is_working_type
from .._math.rows import Rows
from .._stats.ageing import Arranged
from .._stats.groups import Chunks
from .._stats.summary import OF_TARGETS, Summary
from .._stats.sums import differentiable, sums_of
from .._stats.triangular import TriangularSummary, triangle_of
from .._stats.unformed import UnformedSummary
from .._stats.windows import Window, over_windows
from . import leading
from .cholesky import Cholesky
from .factor import Route
from .tolerances import QUICK_CONDITION

T = TypeVar("T")


def summarise(
    rows: Rows, n_classes: int = 1, route: Route = "auto", eigenpairs: int | None = None
) -> Summary:
    """No covariance is formed of wide rows, or if only a few `eigenpairs` of a large one count."""
    iterates = route == "auto" and eigenpairs is not None and leading.pays(rows, eigenpairs)
    if not (route == "rows" or rows.wide or iterates):
        return summarise_whole(rows, n_classes, route)
    found = summarise_whole(rows, n_classes, "rows")
    return UnformedSummary(
        **found.sums(), rows=rows, row_centre=found.x_centre, unit=None, share=None, has_mean=True
    )


def summarise_whole(rows: Rows, n_classes: int = 1, route: Route = "unrounded") -> Summary:
    """Whatever the shape of the rows."""
    parts = partial(_parts, n_classes, route)
    of_X, of_y = reusable(
        partial(by_target, parts) if _needs_triangle(rows, route) else parts, rows
    )
    upper, rest = of_X.pop("upper", None), of_y.pop("rest", None)
    if upper is None:
        return differentiable(Summary(**of_X, **of_y), rows)
    triangle = Triangle(upper, of_y.pop("top"), rest)
    return differentiable(TriangularSummary(**of_X, **of_y, triangle=triangle), rows)


def _parts(n_classes: int, route: Route, rows: Rows) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields that do not depend on y, and those that do."""
    rounds = route == "auto" and not is_working_type(rows.X)
    summary = sums_of(rows, n_classes, whole=route != "rows", may_round=rounds)
    of_X = summary.sums()
    of_y = {name: of_X.pop(name) for name in OF_TARGETS}
    if not _needs_triangle(rows, route):
        return of_X, of_y
    if route in ("qr", "svd") or (route in ("triangle", "residuals") and is_working_type(rows.X)):
        triangle = triangle_of(rows, summary)
    else:
        quick = _quick_triangle(summary, for_residuals=route == "triangle")
        triangle = retry(*quick, triangle_of, rows, summary)
    return of_X | {"upper": triangle.upper}, of_y | {"top": triangle.top, "rest": triangle.rest}


def _needs_triangle(rows: Rows, route: Route) -> bool:
    if route in ("auto", "unrounded", "residuals"):
        return is_working_type(rows.X)
    return route not in ("sums", "rows")


def _quick_triangle(summary: Summary, for_residuals: bool = False) -> tuple[Array, Triangle]:
    """Whether QR must find it again, and the triangle from the sums."""
    factor = Cholesky(summary)
    found, triangle = factor.inverse, factor.triangle()
    kept = ~found.deficient & jnp.all(in_range(jnp.append(summary.variances, summary.yy)))
    if for_residuals:
        kept &= jnp.all(found.error * summary.yy <= summary.data_epsilon * triangle.rest**2)
    else:
        kept &= found.condition <= QUICK_CONDITION
    return ~kept & (summary.total > 0), triangle


def summarise_groups(chunks: Chunks, route: Route = "unrounded") -> Summary:
    """`summarise_whole` for each group: a batch."""
    summaries = chunks.summaries()
    if not _needs_triangle(chunks.rows, route):
        return summaries
    chunks, frozen = lax.stop_gradient((chunks, summaries))
    triangles = chunks.triangles(frozen, *jax.vmap(_quick_triangle)(frozen))
    return TriangularSummary(**summaries.sums(), triangle=triangles)


def summarise_windows(
    model: Callable[..., T],
    table: Arranged,
    window: Window,
    own: Any,
    *shared: Any,
    route: Route = "unrounded",
) -> T:
    """`model(summary, own[row], *shared)` for each. The summaries are never all held at once."""
    of_block, triangles = partial(summarise_whole, route=route), _needs_triangle(table.rows, route)
    return over_windows(model, table, window, of_block, triangles, own, *shared)
