"""Pictures of fits. Each function draws on `ax`, or on the current axes, and returns them.

This module needs matplotlib: `pip install ".[plot]"`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ._api import arrays, frames, inputs
from ._api import keys as codec
from ._api.arrays import Data
from ._descent.trace import Trace
from ._diagnostics.compare import compare
from ._models.lda.fit import LDAFit
from ._models.pca.fit import PCAFit
from ._models.regression.fit import LinearFit
from ._status import Status

__all__ = ["convergence", "fitted_line", "loss_contours", "projection", "scree"]

_MISSING = "missing"


def __dir__() -> list[str]:
    return __all__


def _axes(ax: Axes | None, fit: Any, kinds: tuple[type, ...]) -> Axes:
    if not isinstance(fit, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"the fit is a {type(fit).__name__}; pass a {names}")
    if getattr(fit, "batch_shape", ()):
        raise ValueError("the fit is a batch; plot one member, such as fits[0]")
    return plt.gca() if ax is None else ax


def _dots(count: int) -> dict[str, Any]:
    """Smaller and fainter as they crowd."""
    crowd = max(count / 300, 1)
    return {"s": max(22 / crowd**0.5, 3), "alpha": max(0.8 / crowd**0.4, 0.1), "linewidths": 0}


def _columns(X: Data, y: Data, weights: Data, fit: LinearFit) -> tuple[np.ndarray, np.ndarray, Any]:
    """[X | y] and the weights of the rows that are complete, and the names of X."""
    found = inputs.supervised(X, y, weights, like=fit)
    parts = (found.rows.X, found.rows.X_low), (found.rows.y, found.rows.y_low)
    table = np.c_[tuple(sum(low, np.asarray(high, float)) for high, low in parts)]
    shares = np.asarray(found.rows.row_weights(), float)
    kept = (shares != 0) & np.isfinite(table).all(1)
    return table[kept], shares[kept], found.feature_names


def convergence(
    reference: Any,
    runs: Mapping[str, tuple[Any, Trace]],
    *,
    ax: Axes | None = None,
) -> Axes:
    """Each run's distance to the closed form `reference`, a fit or a bare θ, step by step.

    `runs` maps a label to the (fit, trace) of a run. Unless all had `keep_iterates=True`, it draws
    their losses above the least that any of them reached. With None for `reference` it draws their
    gradient norms.
    """
    ax, traces = _axes(ax, reference, (object,)), [trace for _, trace in runs.values()]
    curves: list[Any]
    if reference is None:
        curves, measure = [trace.gradient_norm for trace in traces], "relative gradient norm"
    elif any(trace.iterates is None for trace in traces):
        losses = [np.asarray(trace.loss) for trace in traces]
        least = np.nanmin(np.concatenate(losses))
        curves = [np.where(loss > least, loss - least, np.nan) for loss in losses]
        measure = "loss above the least of any run"
    else:
        curves = [compare(reference, *run).gaps for run in runs.values()]
        measure = "angle (radians)" if isinstance(reference, PCAFit | LDAFit) else "relative error"
        measure += " against the closed form"
    curves = [np.asarray(c)[: max(int(t.steps), 1)] for c, t in zip(curves, traces, strict=True)]
    for label, curve in zip(runs, curves, strict=True):
        steps = np.arange(1, len(curve) + 1)
        ax.loglog(steps, curve, label=label, marker="o", markevery=[-1], markersize=4)
    first = np.nanmin([np.inf, *(curve[0] for curve in curves)])
    ax.set_ylim(top=min(ax.get_ylim()[1], 100 * max(first, 1)))  # a diverging run goes off it
    ax.set(xlabel="step", ylabel=measure)
    ax.grid(alpha=0.25)
    ax.legend(frameon=False)
    return ax


def loss_contours(
    reference: LinearFit,
    X: Data,
    y: Data,
    runs: Mapping[str, tuple[LinearFit, Trace]],
    *,
    weights: Data = None,
    entries: tuple[int, int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Each run's path over the mean squared error, in the plane of two `entries` of `theta`.

    The other entries are held at `reference`. `runs` is as for `convergence`, with iterates. A run
    that diverged leaves the picture.
    """
    ax = _axes(ax, reference, (LinearFit,))
    theta = np.asarray(reference.theta, float)
    if theta.ndim != 1 or not all(0 <= entry < len(theta) for entry in entries):
        raise ValueError(f"theta has shape {theta.shape}; pass one target, and two of its entries")
    best, corners = theta[list(entries)], []
    for label, (fit, trace) in runs.items():
        if trace.iterates is None:
            raise ValueError(f"run {label!r} has no iterates; run it with keep_iterates=True")
        path = np.vstack([np.asarray(trace.start), np.asarray(trace.iterates)])
        path = path[: int(trace.steps) + 1, entries]
        losses = np.asarray(trace.loss)
        diverged = bool(int(fit.status) & Status.DIVERGED) or losses[-1] > 2 * losses[0]
        style: dict[str, Any] = {"linestyle": ":", "zorder": 1} if diverged else {}
        path = path[: 1 + np.searchsorted(losses, 1e4 * losses[0])] if diverged else path
        ax.plot(
            *path.T,
            marker=".",
            markersize=4,
            linewidth=1,
            label=f"{label} (diverged)" if diverged else label,
            **style,
        )
        corners.append(path[:1] if diverged else path)
    points = np.vstack([best, *corners])
    reach = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), np.abs(best) + 1)
    grid = np.meshgrid(*np.linspace(points.min(0) - reach / 5, points.max(0) + reach / 5, 200).T)

    table, shares, feature_names = _columns(X, y, weights, reference)
    ones = len(theta) - len(reference.coef)
    design = np.pad(table[:, :-1], [(0, 0), (ones, 0)], constant_values=1)
    residuals, plane = design @ theta - table[:, -1], design[:, entries]
    shifts, weighted = np.stack(grid, -1) - best, plane.T * shares / shares.sum()
    excess = np.sum(shifts * (shifts @ (weighted @ plane) + 2 * weighted @ residuals), -1)
    ax.contour(
        *grid,
        excess,
        excess.max() * np.geomspace(1e-4, 1, 12),
        colors="0.75",
        linewidths=0.7,
        zorder=0,
    )
    ax.plot(*best, "k*", markersize=11, label="closed form")
    names = ["intercept"] * ones + list(feature_names or (f"coef[{i}]" for i in range(len(theta))))
    ax.set(xlabel=names[entries[0]], ylabel=names[entries[1]])
    ax.set(xlim=(grid[0].min(), grid[0].max()), ylim=(grid[1].min(), grid[1].max()))
    ax.legend(frameon=False)
    return ax


def fitted_line(fit: LinearFit, X: Data, y: Data, *, ax: Axes | None = None) -> Axes:
    """The data and the line of a fit with one feature and one target."""
    ax = _axes(ax, fit, (LinearFit,))
    table, _, feature_names = _columns(X, y, None, fit)
    if fit.coef.size != 1 or table.shape[1] != 2:
        raise ValueError(
            f"fit has {fit.coef.size} coefficients; a line needs one feature and one target"
        )
    (feature,), target = feature_names or ("x",), getattr(y, "name", None) or "y"
    ends = np.array([np.nanmin(table[:, 0]), np.nanmax(table[:, 0])])
    ax.scatter(*table.T, **_dots(len(table)))
    sign = "−" if fit.coef.item() < 0 else "+"
    equation = (
        f"{target} = {fit.intercept.item():.6g} {sign} {abs(fit.coef.item()):.6g} × {feature}"
    )
    ax.plot(ends, np.asarray(fit.predict(ends[:, None])), color="C3", label=equation)
    ax.set(xlabel=feature, ylabel=target)
    ax.legend(frameon=False)
    return ax


def scree(fit: PCAFit, *, ax: Axes | None = None) -> Axes:
    """Each component's share of the variance, and the running total."""
    ax = _axes(ax, fit, (PCAFit,))
    shares = np.asarray(fit.explained_variance_ratio)
    numbers = np.arange(1, len(shares) + 1)
    ax.bar(numbers, shares, label="each")
    ax.plot(numbers, np.cumsum(shares), "o-", color="C1", markersize=4, label="together")
    ax.set(
        xlabel="component",
        ylabel="share of the variance",
        ylim=(0, 1.04),
        xlim=(0.4, len(shares) + 0.6),
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False)
    return ax


def projection(
    fit: PCAFit | LDAFit, X: Data, labels: Sequence[Any] | None = None, *, ax: Axes | None = None
) -> Axes:
    """The rows on the first two axes of a PCA or LDA, or a histogram if there is only one.

    `labels`, of any type, colour the rows. A categorical keeps its order in the legend.
    """
    ax = _axes(ax, fit, (PCAFit, LDAFit))
    scores = np.asarray(fit.transform(X))[:, :2]
    ids, keys = _classes(np.zeros(len(scores)) if labels is None else labels, len(scores))
    colours = _colours(keys)
    if scores.shape[1] == 1:
        bins = np.histogram_bin_edges(scores[np.isfinite(scores)], 40).tolist()
        for index, colour in enumerate(colours):
            ax.hist(scores[ids == index, 0], bins, color=colour, alpha=0.8 / len(keys) ** 0.5)
    else:  # in a shuffled order, so that no class is painted over the others
        order = np.random.default_rng(0).permutation(len(scores))
        ax.scatter(scores[order, 0], scores[order, 1], c=colours[ids[order]], **_dots(len(scores)))
    if isinstance(fit, PCAFit):
        names = [
            f"component {i} ({share:.0%})"
            for i, share in enumerate(fit.explained_variance_ratio[:2].tolist(), 1)
        ]
    else:
        names = [f"discriminant {i + 1}" for i in range(scores.shape[1])]
    ax.set(xlabel=names[0], ylabel=[*names, "rows"][1])
    if labels is not None:
        handles = [
            Line2D([], [], color=colour, marker="o", linestyle="", label=key)
            for key, colour in zip(keys, colours, strict=True)
        ]
        _legend_beside(ax, handles)
    return ax


def _legend_beside(ax: Axes, handles: list[Line2D]) -> None:
    """Outside the axes, where it covers no point. They shrink to keep it on the figure."""
    legend = ax.legend(
        handles=handles,
        frameon=False,
        ncols=1 + len(handles) // 19,
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    figure = ax.get_figure(root=True)
    if figure is not None and figure.get_layout_engine() is None:
        box, width = ax.get_position(), legend.get_window_extent().width / figure.bbox.width
        ax.set_position((box.x0, box.y0, max(box.width - width, box.width / 3), box.height))


def _classes(labels: Any, n_rows: int) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the labels' names. Missing labels are a last class of their own."""
    ids, table, _ = codec.distinct(labels, "labels", n_rows)
    arrays.per_row(ids, "labels", n_rows)
    assert table is not None
    order = np.arange(len(table))
    if categories := frames.categories(labels):
        order = codec.places_among(np.fromiter(categories, object), table, "labels")
        order = order[order != codec.UNKNOWN]
    ids = np.append(np.argsort(order), len(table))[ids]
    return ids, [*map(str, table[order]), *[_MISSING] * (len(table) in ids)]


def _colours(keys: list[str]) -> np.ndarray:
    count = len(keys)
    if count <= 10:
        colours = colormaps["tab10"](np.arange(count))
    elif count <= 20:
        colours = colormaps["tab20"](np.r_[0:20:2, 1:20:2][:count])
    else:
        colours = colormaps["turbo"].resampled(count)(np.arange(count))
    colours[np.array(keys) == _MISSING] = 0.25, 0.25, 0.25, 1
    return colours
