"""Fit each model both ways on seeded data, check its gradient, and time a batch of fits."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from .._api.status import Status
from .._diagnostics.compare import compare
from .._diagnostics.gradient_check import check_gradient
from .bench.record import as_json
from .bench.timing import jitted, race
from .models import MODELS, Arrays, Model
from .one_liners import N_CLASSES


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m jaxlinear",
        description=__doc__,
        epilog="For the full benchmark, see: python -m jaxlinear bench --help",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument(
        "--model",
        nargs="+",
        choices=MODELS,
        help="models to check and time; with none, ols, pca and lda are checked and ols is timed",
    )
    parser.add_argument("--batch", type=int, default=4096, help="data sets in the timed batch")
    parser.add_argument("--rows", type=int, default=64, help="rows of each data set")
    parser.add_argument("--features", type=int, default=4, help="columns of each data set")
    parser.add_argument(
        "--dtype", choices=["float32", "float64"], default="float32", help="precision"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(argv)
    for name, least in [("batch", 1), ("rows", N_CLASSES), ("features", 1)]:
        if getattr(options, name) < least:
            parser.error(f"--{name} must be at least {least}")
    return options


def _time_batch(model: Model, data: Arrays) -> tuple[Any, dict[str, Any]]:
    batch = jitted("batch", jax.vmap(model.closed_form), *jax.device_put(data))
    race([batch], 1.0)
    fits = jax.device_get(batch.run())
    return fits[0], {
        "compile_seconds": batch.compile_seconds,
        "run_seconds": min(batch.seconds),
        "fits_per_second": len(data[0]) / min(batch.seconds),
        "error_against_float64": model.error(data)(fits),
        "flagged": int(np.count_nonzero(fits.status)),
    }


def _quickly(function: Callable[..., Any], *args: Any) -> Any:
    """It runs once, on one small data set, so optimising it would cost more than it saves."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})(*args)


def _descend(model: Model, first: Arrays, known: Any) -> dict[str, Any]:
    """Descent beside the closed form, which may be `known` from a batch."""

    def run(first: Arrays, known: Any) -> Any:
        fit, trace = model.descent(*first)
        closed_form = model.closed_form(*first) if known is None else known
        return compare(closed_form, fit).error, trace.steps, fit.status

    gap, steps, status = _quickly(run, first, known)
    return {
        "descent_gap": float(gap),
        "descent_steps": int(steps),
        "descent_status": Status(int(status)).name,
    }


def _check_gradient(model: Model, first: Arrays) -> dict[str, Any]:
    point = np.linspace(1, 2, first[0].shape[1], dtype=first[0].dtype)
    check = partial(check_gradient, model.loss, model.gradient)
    found = _quickly(check, point, *model.loss_arguments(*first))
    return {"gradient_ok": bool(found.ok), "gradient_error": float(found.error)}


def _measure(options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    results: dict[str, dict[str, Any]] = {}
    for name in options.model or ["ols", "pca", "lda"]:
        model = MODELS[name]
        timed = bool(options.model) or name == "ols"
        shape = options.batch if timed else 1, options.rows, options.features
        data = model.data(shape, options.dtype)
        known, results[name] = _time_batch(model, data) if timed else (None, {})
        first = tuple(part[0] for part in data)
        results[name] |= _descend(model, first, known) | _check_gradient(model, first)
    return results


_CHECKS = """\
  descent against the closed form: {descent_gap:.1e} after {descent_steps} steps ({descent_status})
  hand-derived gradient against autodiff: {gradient_error:.1e} ({verdict})"""
_TIMES = """\
  batch: compile {compile_seconds:.2f} s, run {milliseconds:.3g} ms, {fits_per_second:,.0f} fits/s
  worst error against float64: {error_against_float64:.1e}; flagged fits: {flagged}"""


def main(argv: Sequence[str] | None = None) -> None:
    options = _parse(argv)
    jax.config.update("jax_enable_x64", options.dtype == "float64")
    results, device = _measure(options), jax.devices()[0].device_kind
    if options.json:
        settings = {name: getattr(options, name) for name in ("batch", "rows", "features", "dtype")}
        report = {"device": device, "jax": jax.__version__, **settings, "models": results}
        print(as_json(report))
        return
    print(
        f"{options.batch} data sets of {options.rows} rows and {options.features} features, "
        f"{options.dtype}, on {device}"
    )
    for name, found in results.items():
        print(f"\n{name}")
        print(_CHECKS.format(verdict="ok" if found["gradient_ok"] else "WRONG", **found))
        if "run_seconds" in found:
            print(_TIMES.format(milliseconds=1e3 * found["run_seconds"], **found))
