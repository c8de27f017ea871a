"""The one way from rows to a summary that is accurate enough to factor, with its derivative.

| Data and device                    | Quick try                 | Sure route   |
| float32, few features              | none                      | float64 sums |
| float32, many features or slow f64 | float32 sums              | float64 sums |
| float64, or a TPU                  | sums in the data's type   | QR           |

A quick try is kept where the columns are well conditioned. Only the other members take the sure
route, and a program holds only the routes of its own row.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from .._api.result import nan_if_invalid
from .._kernels import device, qr
from .._kernels.arithmetic import as_diagonal, epsilon, held, reciprocal, root, short_sum
from .._kernels.batching import retry, when
from .._kernels.shards import on_any_mesh
from .._kernels.tiles import map_in_tiles, size_in_bytes
from .._kernels.widened import widened
from .._stats import resamples, sums
from .._stats.groups import Chunks
from .._stats.rows import Rows
from .._stats.summary import Summary, in_range
from .._stats.windows import over_windows
from . import tolerances
from .factor import factor

T = TypeVar("T")

# "wide" is "auto" without float32 sums. "sums" and "qr" force one route, and "variances" leaves
# out the covariances between features.
Route = Literal["auto", "wide", "sums", "qr", "variances"]


def fitting(*static: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Compile `model(data, *options, **static)` for the working type, with NaNs put in last."""

    def compiled(model: Callable[..., T]) -> Callable[..., T]:
        def call(data: Any, *options: Any, **settings: Any) -> T:
            extra = 0
            if isinstance(data, Rows):
                extra = len(data.X) * sums.indicator_bytes(data, settings.get("n_classes", 1))
            return widened(
                lambda *args: nan_if_invalid(model(*args, **settings)),
                data,
                *options,
                extra_bytes=extra,
            )

        call.__name__ = call.__qualname__ = model.__name__
        return jax.jit(on_any_mesh(call), static_argnames=static)

    return compiled


def summarise(rows: Rows, n_classes: int = 1, route: Route = "auto") -> Summary:
    """The differentiable summary of `rows`."""
    return sums.differentiable(_sharing(lax.stop_gradient(rows), n_classes, route), rows)


def sums_are_wider(rows: Rows) -> bool:
    return bool(rows.X.dtype != device.working_type())


@partial(jax.jit, static_argnames=("n_classes", "route"))
def _routes(rows: Rows, n_classes: int, route: Route) -> Summary:
    if route == "variances":
        return sums.by_sums(rows, n_classes, "variances")
    if route == "auto":
        return _narrow_or_wide(rows, n_classes)
    return _with_triangle(sums.by_sums(rows, n_classes), rows, route)


def _settled(route: Route, rows: Rows) -> Route:
    """It stays "auto" only where float32 sums pay. `rows` is one data set, or a tile of them."""
    X, here = rows.X, device.current()
    (m, d), targets = X.shape[-2:], 0 if rows.y is None else rows.y.size
    many = d >= tolerances.NARROW_FEATURES if here.is_cpu else not here.fast_float64
    much = X.ndim > 2 or d * (m * d + targets) >= tolerances.NARROW_WORK
    pays = many and much and m >= tolerances.narrow_rows(d)
    return "wide" if route == "auto" and not (pays and X.dtype != device.working_type()) else route


def _narrow_or_wide(rows: Rows, n_classes: int) -> Summary:
    narrow, wide = (
        jax.jit(partial(sums.by_sums, n_classes=n_classes, narrow=n)) for n in (True, False)
    )

    m, d = rows.X.shape

    def attempt(rows: Rows) -> tuple[Summary, Array]:
        summary = narrow(rows)
        return summary, _nearly_uncorrelated(summary, m >= 4 * d**1.5)

    if not device.current().is_cpu:  # each branch is a wait for the host
        summary, kept = attempt(rows)
    else:
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, rows))
        summary, kept = when(_promising(rows), blank, attempt, rows)
    return when(~kept, summary, wide, rows)


def _promising(rows: Rows) -> Array:
    """A guess from a few rows, which saves correlated data a wasted pass."""
    few = jax.tree.map(sums.pilot, rows._replace(y=None, labels=None))
    X = device.widen(few.masked(few.X))
    X = few.masked(X - short_sum(X) * reciprocal(jnp.sum(few.present, dtype=X.dtype)))
    squares, neighbours = short_sum(X * X), short_sum(X[:, 1:] * X[:, :-1])
    correlations = neighbours**2 * reciprocal(squares[1:] * squares[:-1])
    return jnp.mean(correlations) < tolerances.PILOT_CORRELATION


def _nearly_uncorrelated(summary: Summary, plenty: bool) -> Array:
    """A proof without a factorisation: ‖E‖⁸ ≤ ‖E⁴‖², where E holds the correlations.

    With `plenty` of rows E is so small that the looser ‖E‖⁴ ≤ ‖E²‖² will do.
    """
    variances = summary.variances
    unit = reciprocal(root(variances))
    excess = ((summary.xx - as_diagonal(variances)) * unit * unit[:, None]).astype(jnp.float32)
    power = excess @ excess
    if not plenty:
        power = held(power)  # or XLA forms it again for each tile of the next product
        power = power @ power
    # Products must be far from both ends of float32's range, and the origin near the mean.
    usable = in_range(variances**2, jnp.float32) & (
        summary.rounding < 8 * epsilon(power) * variances
    )
    kept = jnp.all(usable) & (
        short_sum(short_sum(power * power)) < tolerances.NARROW_RADIUS ** (4 if plenty else 8)
    )
    if summary.targets is None:
        return kept
    return kept & jnp.all(in_range(summary.y.yy**2, jnp.float32) | (summary.y.yy == 0))


def _with_triangle(summary: Summary, rows: Rows, route: Route) -> Summary:
    """For sums no wider than the data: Cholesky's triangle if it will do, or else QR's."""
    if route == "qr":
        return summary._replace(triangle=sums.by_qr(rows, summary))
    if route == "sums" or sums_are_wider(rows):
        return summary
    triangle, needed = _by_cholesky(summary)
    return summary._replace(triangle=retry(needed, triangle, sums.by_qr, rows, summary))


def _by_cholesky(summary: Summary) -> tuple[qr.Triangle, Array]:
    """The triangle from the sums, and whether QR must find it again."""
    found = factor(summary)
    kept = (found.condition <= tolerances.QUICK_CONDITION) & jnp.all(in_range(summary.variances))
    top, rest = summary.xx[:, :0], summary.xx[0, :0]
    if summary.targets is not None:
        kept &= jnp.all(in_range(summary.y.yy))
        top = found.root.T @ summary.y.xy
        rest = root(summary.y.yy - jnp.sum(top * top, 0))
    triangle = qr.Triangle(jnp.triu(found.root.T @ summary.xx), top, rest)
    return triangle, ~kept & (summary.total > 0)


def summarise_groups(chunks: Chunks, route: Route = "wide") -> Summary:
    """`summarise` for each group: a batch."""
    summaries = chunks.merged(jax.vmap(partial(summarise, route="sums"))(chunks.rows))
    if route == "sums" or sums_are_wider(chunks.rows):
        return summaries
    chunks, frozen = lax.stop_gradient((chunks, summaries))
    return summaries._replace(triangle=chunks.triangles(frozen, *jax.vmap(_by_cholesky)(frozen)))


def summarise_windows(
    model: Callable[[Summary], T], rows: Rows, window: int, route: Route = "wide"
) -> T:
    """`model` of the summary of each window: a batch. The summaries are never all held at once."""
    triangles = route != "sums" and not sums_are_wider(rows)
    return over_windows(model, rows, window, partial(summarise, route=route), triangles)


def _sharing(rows: Rows, n_classes: int, route: Route) -> Summary:
    """`_routes`, with the work on an X that `vmap` does not map done once."""
    of_one = partial(_routes, n_classes=n_classes, route=_settled(route, rows))
    call = custom_vmap(lambda rows: of_one(rows))

    @call.def_vmap
    def rule(size: int, batched: Any, rows: Rows) -> tuple[Summary, Any]:
        (mapped,) = batched
        axes = jax.tree.map(lambda flag: 0 if flag else None, mapped)
        if mapped.X:
            found = jax.vmap(partial(of_one, route=_settled(route, rows)), (axes,))(rows)
        elif not (mapped.weights or mapped.labels):
            return _as_more_targets(rows, n_classes, route)
        else:
            found = _reweighted(rows, mapped, size, of_one, route)
        return found, jax.tree.map(lambda _: True, found)

    return call(rows)


def _as_more_targets(rows: Rows, n_classes: int, route: Route) -> tuple[Summary, Any]:
    """The summary, and which of its leaves are batched, for a batch of y."""
    assert rows.y is not None
    size, m, t = *rows.y.shape[:2], math.prod(rows.y.shape[2:])
    y = jnp.moveaxis(rows.y, 0, 1).reshape(m, size * t)
    found = _sharing(rows._replace(y=y), n_classes, route)

    def apart(leaf: Array) -> Array:
        return jnp.moveaxis(leaf.reshape(*leaf.shape[:-1], size, t), -2, 0)

    flags = jax.tree.map(lambda _: False, found)
    flags = flags._replace(targets=jax.tree.map(lambda _: True, found.targets))
    if found.triangle is not None:
        flags = flags._replace(triangle=qr.Triangle(False, True, True))  # type: ignore[arg-type]
    return jax.tree.map(lambda leaf, flag: apart(leaf) if flag else leaf, found, flags), flags


def _reweighted(
    rows: Rows, mapped: Any, size: int, of_one: Callable[[Rows], Summary], route: Route
) -> Summary:
    """A batch of weights or labels for one X."""
    in_tiles = partial(map_in_tiles, extra_bytes=size_in_bytes(rows.X))
    one = rows._replace(weights=None, y=None if mapped.y else rows.y)
    if mapped.y or route in ("qr", "variances") or not resamples.pays(one, size):
        return in_tiles(of_one, size, (mapped,), rows)

    def mend(summary: Summary, far: Array, rows: Rows) -> Summary:
        return _with_triangle(retry(far, summary, sums.by_sums, rows), rows, route)

    found = resamples.summaries(rows)
    flags = jax.tree.map(lambda _: True, found)
    return map_in_tiles(
        mend, size, (*flags, mapped), *found, rows, extra_bytes=size_in_bytes(rows.X) // 16
    )
