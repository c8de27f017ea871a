"""Time ols, pca and lda beside the one-liner, lstsq or svd, and the device's own limits."""

import argparse
import contextlib
import importlib.util
import itertools
import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
from tqdm.auto import tqdm

from ..._backend import platform_named
from ..models import COLUMNS, RACED
from ..one_liners import N_CLASSES
from . import cells, record, report
from .cells import Cell, Shape
from .record import Record
from .timing import limits

METHODS = "closed", "fast", "descent"
DTYPES = "float32", "float64"
PICTURES = ".png", ".svg", ".pdf"


def _shape(text: str) -> Shape:
    parts = text.lower().split("x")
    if len(parts) != 3 or not all(part.isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not BATCHxROWSxFEATURES, such as 4096x64x4")
    batch, m, d = map(int, parts)
    if batch < 1 or d < 2 or m < d + N_CLASSES:
        raise argparse.ArgumentTypeError(
            f"{text} needs a batch of 1 or more, 2 features or more, and {N_CLASSES} more rows "
            "than features"
        )
    return batch, m, d


def _output(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(
            f"cannot write {text}; name a file in a folder that exists"
        )
    return path


def _picture(text: str) -> Path:
    if Path(text).suffix.lower() not in PICTURES:
        raise argparse.ArgumentTypeError(f"{text} must end in {', '.join(PICTURES)}")
    if importlib.util.find_spec("matplotlib") is None:
        raise argparse.ArgumentTypeError('it needs matplotlib: pip install ".[plot]"')
    return _output(text)


def _saved(text: str) -> Record:
    try:
        return record.read(Path(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _device(text: str) -> Any:
    name, _, index = text.partition(":")
    try:
        return jax.local_devices(backend=name)[int(index or 0)]
    except (RuntimeError, IndexError, ValueError) as error:
        found = ", ".join(f"{device.platform}:{device.id}" for device in jax.local_devices())
        raise argparse.ArgumentTypeError(f"JAX has no device {text!r}; it finds {found}") from error


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m jaxlinear bench", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="float32 and one shape, in under a minute")
    add("--model", nargs="+", choices=RACED, default=RACED)
    add("--method", nargs="+", choices=METHODS, help="by default, all")
    add("--columns", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    add("--dtype", nargs="+", choices=DTYPES, help="by default, both where the device has them")
    add(
        "--shape",
        nargs="+",
        type=_shape,
        metavar="BATCHxROWSxFEATURES",
        help="in place of the ladder",
    )
    add("--device", type=_device, help="such as cpu, gpu or gpu:1; by default JAX's first")
    add("--json", type=_output, metavar="FILE", help="record the results")
    add("--plot", type=_picture, metavar="FILE", help="draw the results")
    add("--against", type=_saved, metavar="FILE", help="compare with a run that --json recorded")
    options = parser.parse_args(argv)
    options.device = options.device or jax.local_devices()[0]
    if (
        "float64" in (options.dtype or ())
        and not platform_named(options.device.platform).has_float64
    ):
        parser.error(f"{options.device.device_kind} has no float64")
    return options


def _plan(options: argparse.Namespace) -> tuple[list[Cell], list[Cell]]:
    """The cells, and the sizes at which descent races the closed form."""
    device, quick = options.device, options.quick
    has_float64 = platform_named(device.platform).has_float64
    dtypes = options.dtype or DTYPES[: 1 + (has_float64 and not quick)]
    methods = options.method or METHODS
    plan = [
        Cell(model, method, dtype, shape, columns)
        for dtype, model, method in itertools.product(dtypes, options.model, methods)
        for columns in options.columns
        for shape in options.shape or cells.ladder(device, method, dtype, columns, quick)
    ]
    # Cells that share their peers' programs come one after another.
    plan.sort(key=lambda cell: (cell.dtype, RACED.index(cell.model), cell.shape[::-1]))
    races = "ols" in options.model and {"closed", "descent"} <= set(methods)
    shapes: Any = cells.crossover_shapes(device) if races and not (options.shape or quick) else []
    return list(dict.fromkeys(plan)), [Cell("ols", "both", dtypes[0], shape) for shape in shapes]


def _rough_seconds(cell: Cell) -> float:
    """On two CPU cores: the compilations, and then XᵀX for all runs of all contenders."""
    return 4 + math.prod(cell.shape) * cell.shape[-1] / 2e9


def _attempt(measure: Callable[[], Record]) -> Record:
    try:
        return measure()
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return {"skipped": f"does not fit in memory: {str(error).splitlines()[0]}"}


def _run(options: argparse.Namespace, found: Record) -> None:
    device, budget = options.device, 0.1 if options.quick else 0.3
    plan, races = _plan(options)
    print(report.head(found, options.against))
    if not options.quick:
        minutes = math.ceil(sum(map(_rough_seconds, plan + races)) / 60)
        print(
            f"{len(plan + races)} cells to measure: about {minutes} min on two CPU cores. "
            "Ctrl-C keeps what was measured, and --quick takes under a minute."
        )
    print(report.headings(options.against), flush=True)
    with tqdm(plan + races, unit="cell", leave=False) as bar:
        for cell in bar:
            bar.set_description(report.label(cell._asdict()))
            with jax.enable_x64(cell.dtype == "float64"), jax.default_device(device):
                if cell.dtype not in found["limits"]:
                    found["limits"][cell.dtype] = limits(cell.dtype, device.platform == "cpu")
                if cell in races:
                    measure = partial(cells.crossover, cell.shape, cell.dtype, device, budget)
                else:
                    measure = partial(
                        cells.measure, cell, device, found["limits"][cell.dtype], budget
                    )
                result = cell._asdict() | _attempt(measure)
            found["crossover" if cell in races else "cells"].append(result)
            if cell in plan or "skipped" in result:
                with bar.external_write_mode():
                    print(report.row(result, options.against), flush=True)
            if options.json:  # after every cell, so that even a killed run leaves its results
                options.json.write_text(record.as_json(found))
    found["complete"] = True


def main(argv: Sequence[str]) -> int:
    options = _parse(argv)
    found = record.new(options.device)
    with contextlib.suppress(KeyboardInterrupt):
        _run(options, found)
    if options.json:
        options.json.write_text(record.as_json(found))
    print(report.foot(found))
    if options.plot:
        from .chart import draw  # matplotlib is optional

        draw(found, options.against, options.plot)
    return 0 if found["complete"] else 130
