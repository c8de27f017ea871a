"""The one way from rows to a summary that is accurate enough to factor, with its derivative.

Float32 data is summed in float64 where the back end has it, and that is enough. Sums that are no
wider than their data may not be, so QR of the rows stands behind them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._backend import by_target, fallback_if
from .._linalg.qr import QR
from .._math.arithmetic import in_range, is_working_type, tree_where
from .._math.rows import Rows
from .._stats.decay import SortedRows
from .._stats.deferred import deferred
from .._stats.groups import Chunks
from .._stats.matrix_free import MatrixFreeSummary
from .._stats.products import Extent
from .._stats.summary import Summary
from .._stats.sums import sums_of
from .._stats.tangents import differentiable
from .._stats.triangular import TriangularSummary, triangle_of
from .._stats.windows import Window, over_windows
from . import leading
from .cholesky import Cholesky
from .factor import Method
from .tolerances import QUICK_CONDITION

T = TypeVar("T")

# What a summary holds beside the sums. With sums wider than the data, the first three add nothing.
# deferred    the rows, for a caller that only factorises
# auto        a triangle: from the sums if they are well conditioned, and else from QR of the rows
# residuals   the triangle from QR of the rows
# qr          the triangle from QR of the rows, in any type
# triangle    a triangle that is as good as that, even for the residual
# sums        nothing
# fast        nothing, and the products are in the data's type
# rows        the rows, and of the covariance only its diagonal
Route = Literal["deferred", "auto", "residuals", "qr", "triangle", "sums", "fast", "rows"]
ROUTE_FOR: dict[Method, Route] = {
    "auto": "deferred",
    "fast": "fast",
    "normal": "sums",
    "qr": "qr",
    "svd": "qr",
}


def route_about(rows: Rows, center: bool, route: Route = "auto") -> Route:
    """The route to take, given whether the fit centres the data.

    Float64 sums about zero are wide enough for float32 data, but not for data with low words.
    """
    lacks_digits = not center and bool(rows.X_low) and not is_working_type(rows.X)
    return "triangle" if lacks_digits and route in ("deferred", "auto", "residuals") else route


def summarise(
    rows: Rows, n_classes: int = 1, route: Route = "auto", eigenpairs: int | None = None
) -> Summary:
    """Summarise the rows by this route.

    No covariance is formed if the rows are wide, or if only a few `eigenpairs` of a large one are
    wanted.
    """
    iterates = eigenpairs is not None and leading.pays(rows, eigenpairs)
    iterates &= route in ("deferred", "auto", "fast")
    if not (route == "rows" or rows.wide or iterates):
        return summarise_whole(rows, n_classes, route)
    return matrix_free(summarise_whole(rows, n_classes, "rows").replace(fast=route == "fast"), rows)


def matrix_free(summary: Summary, rows: Rows) -> MatrixFreeSummary:
    """Attach the rows to a summary that holds only variances."""
    known: dict[str, Any] = summary.sums() | {"rows": rows, "row_centre": summary.x_centre}
    return MatrixFreeSummary(**known, inverse_scale=None, share=None, has_mean=True)


def summarise_whole(rows: Rows, n_classes: int = 1, route: Route = "auto") -> Summary:
    """`summarise`, but it forms the covariance even of wide rows."""
    return differentiable(frozen_summary(rows, n_classes, route), rows)


def frozen_summary(rows: Rows, n_classes: int, route: Route) -> Summary:
    """`summarise_whole`, with gradients stopped."""
    rows = lax.stop_gradient(rows)
    of_X, of_y = by_target(partial(_parts, n_classes, route), rows)
    if "r" in of_X:
        triangle = QR(of_X.pop("r"), of_y.pop("qty"), of_y.pop("rest"))
        return TriangularSummary(**of_X, **of_y, triangle=triangle)
    summary = Summary(**of_X, **of_y, fast=route == "fast")
    return deferred(summary, rows) if route == "deferred" and is_working_type(rows.X) else summary


def _parts(n_classes: int, route: Route, rows: Rows) -> tuple[dict[str, Any], dict[str, Any]]:
    """The summary's fields as two dicts: those that do not depend on y, and those that do.

    `by_target` needs them apart, so that a `vmap` over y batches only the second.
    """
    extent: Extent = "variances" if route == "rows" else "covariance"
    summary = sums_of(rows, n_classes, extent, fast=route == "fast")
    of_X, of_y = summary.parts()
    if not _needs_triangle(rows, route):
        return of_X, of_y
    if route == "qr" or (route in ("triangle", "residuals") and is_working_type(rows.X)):
        triangle = triangle_of(rows, summary)
    else:
        quick = _quick_triangle(summary, for_residuals=route == "triangle")
        triangle = fallback_if(*quick, triangle_of, rows, summary)
    return of_X | {"r": triangle.r}, of_y | {"qty": triangle.qty, "rest": triangle.residual_norm}


def _needs_triangle(rows: Rows, route: Route) -> bool:
    if route in ("auto", "residuals"):
        return is_working_type(rows.X)
    return route in ("qr", "triangle")


def _quick_triangle(summary: Summary, for_residuals: bool = False) -> tuple[Array, QR]:
    """The triangle from the Cholesky factor of the sums, after a flag that asks for QR instead."""
    factor = Cholesky(summary, reveals_rank=False)
    found, triangle = factor.inverse, factor.triangle()
    kept = jnp.all(summary.surely_constant | found.independent & in_range(summary.variances))
    kept &= jnp.all(in_range(summary.yy))
    if for_residuals:
        unexplained = jnp.min(triangle.residual_norm**2 / summary.yy, initial=1)
        kept &= found.error <= summary.data_epsilon * unexplained
    else:
        kept &= found.condition <= QUICK_CONDITION
    return ~kept & (summary.total > 0), triangle


def summarise_groups(chunks: Chunks, route: Route = "auto") -> Summary:
    """`summarise_whole` for each group: a batch."""
    summaries = chunks.summaries()
    if not _needs_triangle(chunks.rows, route):
        return summaries
    chunks, frozen = lax.stop_gradient((chunks, summaries))
    needed, quick = jax.vmap(_quick_triangle)(frozen)
    triangles = fallback_if(
        jnp.any(needed),
        quick,
        lambda: jax.vmap(tree_where)(needed, chunks.triangles(frozen), quick),
    )
    return TriangularSummary(**summaries.sums(), triangle=triangles)


def summarise_windows(
    model: Callable[..., T],
    table: SortedRows,
    window: Window,
    own: Any,
    *shared: Any,
    route: Route = "auto",
) -> T:
    """`model(summary, own[row], *shared)` for each. The summaries are never all held at once."""
    of_block, triangles = partial(summarise_whole, route=route), _needs_triangle(table.rows, route)
    return over_windows(model, table, window, of_block, triangles, own, *shared)
