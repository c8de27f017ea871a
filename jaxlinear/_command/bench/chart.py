"""A run as a picture."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .record import Record, key, rates, title
from .report import label


def _times(found: list[Record]) -> np.ndarray:
    """The lower quartiles, the medians and the upper quartiles."""
    return np.sort([[own["median_seconds"], *own["quartile_seconds"]] for own in found]).T


def draw(record: Record, saved: Record | None, path: Path) -> None:
    cells, points = (
        [c for c in record[part] if "skipped" not in c] for part in ("cells", "crossover")
    )
    figure = Figure((14 if points else 10, 2.5 + 0.3 * len(cells)), layout="constrained")
    figure.suptitle(title(record))
    speed, accuracy, *rest = figure.subplots(1, 2 + bool(points))
    series: dict[str, list[tuple[int, Record]]] = {}
    for place, cell in enumerate(cells):
        for name, own in ({"jaxlinear": cell} | cell["peers"]).items():
            series.setdefault(name.replace("_", "-"), []).append((place, own))
    for (name, found), marker in zip(series.items(), "os^v", strict=False):
        at, sizes = np.array([(place, cells[place]["shape"][0]) for place, _ in found]).T
        slow, median, fast = sizes / _times([own for _, own in found])[::-1]
        speed.errorbar(median, at, xerr=[median - slow, fast - median], fmt=marker, label=name)
        accuracy.plot([own["error"] for _, own in found], at, marker)
    places = range(len(cells))
    if saved is not None:
        earlier = [rates(saved).get(key(cell), float("nan")) for cell in cells]
        speed.plot(earlier, places, "kx", label=f"saved: {title(saved)}")
    for ax, name in [(speed, "fits a second"), (accuracy, "error against float64")]:
        ax.set(xscale="log", xlabel=name, ylim=(len(cells), -1))
        ax.set_yticks(places, [label(cell) if ax is speed else "" for cell in cells])
        ax.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    for ax in rest:
        features = [point["shape"][1] for point in points]
        for side, style in [("closed_form", "o-k"), ("descent", "o--m")]:
            low, median, high = 1e3 * _times([point[side] for point in points])
            ax.errorbar(
                features,
                median,
                [median - low, high - median],
                fmt=style,
                label=side.replace("_", " "),
            )
        ax.set(xscale="log", yscale="log")
        ax.set(xlabel="features", ylabel="ms for one least-squares fit")
        ax.legend(frameon=False)
    figure.savefig(path, dpi=110)
