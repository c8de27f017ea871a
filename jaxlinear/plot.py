"""Pictures of fits. Each function draws on `ax`, or on the current axes, and returns them.

This module needs matplotlib: `pip install ".[plot]"`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ._api import inputs
from ._descent.loop import Trace
from ._api.arrays import Data
from ._diagnostics.compare import compare
from ._lda.fit import LDAFit
from ._pca.fit import PCAFit
from ._regression.fit import LinearFit

__all__ = ["convergence", "fitted_line", "loss_contours", "projection", "scree"]


def __dir__() -> list[str]:
    return __all__


def _axes(ax: Axes | None, fit: Any, kinds: tuple[type, ...]) -> Axes:
    if not isinstance(fit, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"the fit is a {type(fit).__name__}; pass a {names}")
    if fit.batch_shape:  # type: ignore[attr-defined]
        raise ValueError("the fit is a batch; plot one member, such as fits[0]")
    return plt.gca() if ax is None else ax


def _dots(count: int) -> dict[str, Any]:
    """Smaller and fainter as they crowd."""
    crowd = max(count / 300, 1)
    return {"s": max(22 / crowd**0.5, 3), "alpha": max(0.8 / crowd**0.4, 0.1), "linewidths": 0}


def convergence(
    reference: LinearFit | PCAFit | LDAFit,
    runs: Mapping[str, tuple[Any, Trace]],
    *,
    ax: Axes | None = None,
) -> Axes:
    """Each run's distance to the closed form `reference`, step by step.

    `runs` maps a label to the (fit, trace) of a run with `keep_iterates=True`.
    """
    ax = _axes(ax, reference, (LinearFit, PCAFit, LDAFit))
    for label, (fit, trace) in runs.items():
        gaps = np.asarray(compare(reference, fit, trace).gaps)[: max(int(trace.steps), 1)]
        ax.loglog(
            np.arange(1, len(gaps) + 1), gaps, label=label, marker="o", markevery=[-1], markersize=4
        )
    ax.set_ylim(top=min(ax.get_ylim()[1], 100))  # a diverging run leaves the picture
    measure = "relative error" if isinstance(reference, LinearFit) else "angle (radians)"
    ax.set(xlabel="step", ylabel=f"{measure} against the closed form")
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

    The other entries are held at `reference`. `runs` is as for `convergence`.
    """
    ax = _axes(ax, reference, (LinearFit,))
    theta = np.asarray(reference.theta, float)
    if theta.ndim != 1 or not all(0 <= entry < len(theta) for entry in entries):
        raise ValueError(f"theta has shape {theta.shape}; pass one target, and two of its entries")
    best, corners = theta[list(entries)], []
    for label, (_, trace) in runs.items():
        if trace.iterates is None:
            raise ValueError(f"run {label!r} has no iterates; run it with keep_iterates=True")
        path = np.vstack([np.asarray(trace.start), np.asarray(trace.iterates)[: int(trace.steps)]])[
            :, entries
        ]
        ax.plot(*path.T, marker=".", markersize=4, linewidth=1, label=label)
        corners.append(path)
    points = np.vstack([best, *corners])
    reach = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), np.abs(best) + 1)
    grid = np.meshgrid(*np.linspace(points.min(0) - reach / 5, points.max(0) + reach / 5, 200).T)

    rows = inputs.supervised(X, y, weights)
    table, shares = np.asarray(rows.table(), float), np.asarray(rows.row_weights(), float)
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
    names = ["intercept"] * ones + list(
        inputs.column_names(X) or (f"coef[{i}]" for i in range(len(theta)))
    )
    ax.set(xlabel=names[entries[0]], ylabel=names[entries[1]])
    ax.legend(frameon=False)
    return ax


def fitted_line(fit: LinearFit, X: Data, y: Data, *, ax: Axes | None = None) -> Axes:
    """The data and the line of a fit with one feature and one target."""
    ax = _axes(ax, fit, (LinearFit,))
    table = np.asarray(inputs.supervised(X, y).table())
    if fit.coef.size != 1 or table.shape[1] != 2:
        raise ValueError(
            f"fit has {fit.coef.size} coefficients; a line needs one feature and one target"
        )
    (feature,), target = inputs.column_names(X) or ("x",), getattr(y, "name", None) or "y"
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

    `labels`, of any type, colour the rows.
    """
    ax = _axes(ax, fit, (PCAFit, LDAFit))
    scores = np.asarray(fit.transform(X))[:, :2]
    groups = np.zeros(len(scores)) if labels is None else np.asarray(labels)
    if groups.shape != scores.shape[:1]:
        raise ValueError(
            f"X has {len(scores)} rows but labels has shape {groups.shape}; pass one for each"
        )
    bins = np.histogram_bin_edges(scores[np.isfinite(scores)], 40).tolist()
    for group in np.unique(groups):
        mine = scores[groups == group]
        if scores.shape[1] == 1:
            ax.hist(mine[:, 0], bins, alpha=0.6, label=str(group))
        else:
            ax.scatter(*mine.T, label=str(group), **_dots(len(scores)))
    if isinstance(fit, PCAFit):
        names = [
            f"component {i} ({share:.0%})"
            for i, share in enumerate(fit.explained_variance_ratio[:2].tolist(), 1)
        ]
    else:
        names = [f"discriminant {i + 1}" for i in range(scores.shape[1])]
    ax.set(xlabel=names[0], ylabel=[*names, "rows"][1])
    if labels is not None:
        for handle in ax.legend(frameon=False, markerscale=1.5).legend_handles:
            if handle is not None:
                handle.set_alpha(1)
    return ax
