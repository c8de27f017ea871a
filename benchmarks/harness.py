"""Reporting races as a table, JSON and a chart. The timing itself is the package's."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlinear._command.bench import record
from jaxlinear._command.bench.timing import Contender, race

PAUSE = 0.12  # until the last library's threads have stopped spinning


def compare(job: str, contenders: list[Contender], budget: float = 1.5) -> list[dict[str, Any]]:
    """A row for each contender, of which the first is ours."""
    race(contenders, budget, PAUSE, fewest=1, most=7)
    ours = contenders[0].median
    fast = next((c.median for c in contenders if c.name == "jaxlinear fast"), None)
    return [
        {
            "job": job,
            "contender": c.name,
            "ms": 1e3 * c.median,
            "spread ms": 1e3 * c.figures()["spread_seconds"],
            "runs": len(c.seconds),
            "ours is x": c.median / ours,
            "fast is x": fast and c.median / fast,
            "error": c.error,
            "flagged": c.flagged,
            "first call s": c.first_seconds,
            "MB": None if c.memory_bytes is None else c.memory_bytes / 1e6,
        }
        for c in contenders
    ]


def machine() -> str:
    return record.title(record.new(jax.devices()[0]))


def show(rows: list[dict[str, Any]]) -> None:
    def cell(value: Any) -> str:
        if value is None or isinstance(value, str | int):
            return "" if value is None else str(value)
        return f"{value:.3g}" if value < 1000 else f"{value:.0f}"

    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([cell(row.get(name)) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    text = ("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
    print(*text, "", sep="\n", flush=True)


def save(rows: list[dict[str, Any]], path: Path) -> None:
    """Write `path`.json, and `path`.png with how many times as fast as each peer jaxlinear is."""
    from matplotlib.figure import Figure

    path.parent.mkdir(parents=True, exist_ok=True)
    saved = {"machine": machine(), "results": rows}
    path.with_suffix(".json").write_text(json.dumps(saved, indent=1))
    jobs = list(dict.fromkeys(row["job"] for row in rows))
    figure = Figure((10, 1.5 + 0.3 * len(jobs)), layout="constrained")
    ax = figure.subplots()
    peers = [row for row in rows if not row["contender"].startswith("jaxlinear")]
    for index, name in enumerate(dict.fromkeys(row["contender"] for row in peers)):
        points = [(r["ours is x"], jobs.index(r["job"])) for r in peers if r["contender"] == name]
        ax.scatter(*np.transpose(points), label=name, s=25, marker="osD^v<>"[index % 7], zorder=3)
    ax.axvline(1, color="0.5")
    ax.set(xscale="log", xlabel="jaxlinear's speed, as times the peer's", title=machine())
    ax.set_yticks(range(len(jobs)), jobs)
    ax.invert_yaxis()
    ax.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path.with_suffix(".png"), dpi=110)
