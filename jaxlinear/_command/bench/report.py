"""A run as text."""

from typing import Any

from ..._api.tables import table
from .record import Record, key, rates, title

# Rows are printed as they are measured, so the widths cannot follow from their content.
LABEL_WIDTH = 46
WIDTHS = {
    "first s": 7, "ms": 8, "spread": 6, "runs": 4, "steps": 5, "fits/s": 13, "error": 5,
    "flagged": 7, "of limit": 8, "x one-liner (error)": 21, "x by SVD (error)": 27, "x saved": 7,
}  # fmt: skip


def label(cell: Record) -> str:
    shape = "x".join(map(str, cell["shape"]))
    return f"{cell['model']} {cell['method']} {cell['dtype']} {shape} {cell['columns']}"


def _figure(value: Any, form: str) -> str:
    return "-" if value is None else format(value, form)


def _figures(cell: Record, saved: Record | None) -> dict[str, str]:
    row = {
        "first s": f"{cell['first_call_seconds']:.1f}",
        "ms": f"{1e3 * cell['median_seconds']:.3g}",
        "spread": f"{cell['spread_seconds'] / cell['median_seconds']:.0%}",
        "runs": str(cell["runs"]),
        "steps": f"{cell['steps']['median']:.0f}" if "steps" in cell else "-",
        "fits/s": f"{cell['fits_per_second']:,.0f}",
        "error": _figure(cell["error"], ".0e"),
        "flagged": str(cell["flagged"]),
        "of limit": f"{cell['share_of_limit']:.1%}",
    }
    for heading, (name, peer) in zip(
        ("x one-liner", "x by SVD"), cell["peers"].items(), strict=False
    ):
        low, high = peer["ratio_quartiles"]
        named = "" if name == "one_liner" else f"{name} "
        row[f"{heading} (error)"] = (
            f"{named}{peer['ratio']:.3g} ±{(high - low) / 2:.1g} ({_figure(peer['error'], '.0e')})"
        )
    if saved is not None:
        rate = rates(saved).get(key(cell))
        row["x saved"] = _figure(rate and cell["fits_per_second"] / rate, ".2f")
    return row


def _crossover(points: list[Record]) -> list[str]:
    columns = {
        f"{side.replace('_', ' ')} {name}": [
            form.format(scale * point[side][field]) for point in points
        ]
        for side in ("closed_form", "descent")
        for name, field, scale, form in [
            ("ms", "median_seconds", 1e3, "{:.4g}"),
            ("error", "error", 1, "{:.0e}"),
        ]
    }
    columns["steps"] = [str(point["descent"]["steps"]["most"]) for point in points]
    ahead = [
        point["shape"][1]
        for point in points
        if point["descent"]["median_seconds"] < point["closed_form"]["median_seconds"]
        and point["descent"]["error"] <= point["target_error"]
    ]
    verdict = (
        f"is ahead at {ahead[0]} features"
        if ahead
        else f"is still behind at {points[-1]['shape'][1]} features"
    )
    return [
        f"\nLeast squares to an error of {points[0]['target_error']:.0e}: descent {verdict}.",
        table(["x".join(map(str, point["shape"])) for point in points], columns),
    ]


def head(record: Record, saved: Record | None) -> str:
    machines = title(record) + ("" if saved is None else f"; the saved run is of {title(saved)}")
    versions = ", ".join(f"{name} {found}" for name, found in record["versions"].items())
    return f"{machines}\n{versions}"


def _line(name: str, figures: dict[str, str], saved: Record | None) -> str:
    shown = [heading for heading in WIDTHS if saved is not None or heading != "x saved"]
    cells = (figures.get(heading, "-").rjust(WIDTHS[heading]) for heading in shown)
    return "  ".join([name.ljust(LABEL_WIDTH), *cells])


def headings(saved: Record | None) -> str:
    return (
        "\nShapes are batch x rows x features. A ratio above 1 means that jaxlinear is faster.\n"
        + _line("", {heading: heading for heading in WIDTHS}, saved)
    )


def row(cell: Record, saved: Record | None) -> str:
    if "skipped" in cell:
        return f"skipped {label(cell)}: {cell['skipped']}"
    return _line(label(cell), _figures(cell, saved), saved)


def foot(record: Record) -> str:
    lines = [
        f"Measured limits in {dtype}: {found['bytes_per_second'] / 1e9:.3g} GB/s, "
        f"{found['flops'] / 1e9:.3g} GFLOP/s."
        for dtype, found in record["limits"].items()
    ]
    points = [point for point in record["crossover"] if "skipped" not in point]
    if descents := [c for c in record["cells"] + [p["descent"] for p in points] if "steps" in c]:
        optimizer, limit = descents[0]["optimizer"], descents[0]["steps"]["limit"]
        lines.append(f"Descent's optimizer is {optimizer}, for at most {limit} steps.")
    lines += _crossover(points) if points else []
    lines += [] if record["complete"] else ["Interrupted: the rest was not measured."]
    return "\n".join(["", *lines])
