"""A run as a picture."""

from pathlib import Path

from matplotlib.figure import Figure

from .record import Record, key, rates, title
from .report import label


def draw(record: Record, saved: Record | None, path: Path) -> None:
    cells, points = (
        [c for c in record[part] if "skipped" not in c] for part in ("cells", "crossover")
    )
    figure = Figure((14 if points else 10, 2.5 + 0.3 * len(cells)), layout="constrained")
    figure.suptitle(title(record))
    speed, accuracy, *rest = figure.subplots(1, 2 + bool(points))
    places = range(len(cells))
    series = {"jaxlinear": cells} | {
        name: [c["peers"][name] for c in cells] for name in ("one_liner", "lstsq")
    }
    for (name, found), marker in zip(series.items(), "os^", strict=True):
        speeds = [
            c["shape"][0] / own["median_seconds"] for c, own in zip(cells, found, strict=True)
        ]
        speed.plot(speeds, places, marker, label=name.replace("_", "-"))
        accuracy.plot([own["error"] for own in found], places, marker)
    if saved is not None:
        earlier = [rates(saved).get(key(cell), float("nan")) for cell in cells]
        speed.plot(earlier, places, "kx", label=f"saved: {title(saved)}")
    for ax, name in [(speed, "fits a second"), (accuracy, "error against float64")]:
        ax.set(xscale="log", xlabel=name, ylim=(len(cells), -1))
        ax.set_yticks(places, [label(cell) if ax is speed else "" for cell in cells])
        ax.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    for ax in rest:
        features = [point["shape"][1] for point in points]
        for side, style in [("closed_form", "o-k"), ("descent", "o--m")]:
            times = [1e3 * point[side]["median_seconds"] for point in points]
            ax.loglog(features, times, style, label=side.replace("_", " "))
        ax.set(xlabel="features", ylabel="ms for one least-squares fit")
        ax.legend(frameon=False)
    figure.savefig(path, dpi=110)
