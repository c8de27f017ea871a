"""Fit each model both ways on seeded data, check its gradient, and time a batch of fits."""

import argparse
import json
import math
import sys
import time
import timeit
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from .._core.status import Status
from .._diagnostics.compare import compare
from .._diagnostics.gradient_check import check_gradient
from .models import MODELS, N_CLASSES, Arrays, Model

CHECKED_MEMBERS = 32


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m jaxlinear",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument(
        "--model", choices=["all", *MODELS], default="all", help="all is ols, pca and lda"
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
    on_device = jax.device_put(data)
    start = time.perf_counter()
    fit_all = jax.jit(jax.vmap(model.closed_form)).lower(*on_device).compile()
    compile_seconds = time.perf_counter() - start
    fits = jax.device_get(fit_all(*on_device))
    seconds = min(
        timeit.repeat(lambda: jax.block_until_ready(fit_all(*on_device)), number=1, repeat=5)
    )
    errors = []
    for found, *member in zip(model.answer(fits)[:CHECKED_MEMBERS], *data, strict=False):
        right = model.reference(*(part.astype(float) for part in member))
        errors.append(np.linalg.norm(found - right) / np.linalg.norm(right))
    return fits[0], {
        "compile_seconds": compile_seconds,
        "run_seconds": seconds,
        "fits_per_second": len(data[0]) / seconds,
        "error_against_float64": float(np.max(errors)),
        "flagged": int(np.count_nonzero(fits.status)),
    }


def _examine(model: Model, data: Arrays, closed_form: Any) -> dict[str, Any]:
    """Descent and the gradient check, on the first data set."""
    first = [part[0] for part in data]
    point = np.linspace(1, 2, first[0].shape[1], dtype=first[0].dtype)

    def both(closed_form: Any, first: Any, point: Any, arguments: Any) -> Any:
        fit, trace = model.iterative(*first)
        check = check_gradient(model.loss, model.gradient, point, *arguments)
        return compare(closed_form, fit).error, trace.steps, fit.status, check.ok, check.error

    # It runs once, on one small data set, so optimising it would cost more than it saves.
    quick = jax.jit(both, compiler_options={"xla_backend_optimization_level": 0})
    gap, steps, status, ok, error = quick(closed_form, first, point, model.loss_arguments(*first))
    return {
        "descent_gap": float(gap),
        "descent_steps": int(steps),
        "descent_status": Status(int(status)).name,
        "gradient_ok": bool(ok),
        "gradient_error": float(error),
    }


_REPORT = """
{name}
  descent against the closed form: {descent_gap:.1e} after {descent_steps} steps ({descent_status})
  hand-derived gradient against autodiff: {gradient_error:.1e} ({verdict})
  compile {compile_seconds:.2f} s, run {milliseconds:.3g} ms, {fits_per_second:,.0f} fits/s
  worst error against float64: {error_against_float64:.1e}; flagged fits: {flagged}"""


def main(argv: Sequence[str] | None = None) -> None:
    options = _parse(argv)
    jax.config.update("jax_enable_x64", options.dtype == "float64")
    names = ["ols", "pca", "lda"] if options.model == "all" else [options.model]
    shape = options.batch, options.rows, options.features
    results, jobs = {}, []
    for name in names:
        rng = np.random.default_rng(0)
        data = MODELS[name].data(rng, rng.standard_normal(shape, options.dtype))
        closed_form, results[name] = _time_batch(MODELS[name], data)
        jobs.append((MODELS[name], data, closed_form))
    with ThreadPoolExecutor() as pool:  # nothing here is timed, so it may compile side by side
        for name, found in zip(names, pool.map(_examine, *zip(*jobs, strict=True)), strict=True):
            results[name] |= found

    device = jax.devices()[0].device_kind
    if options.json:
        settings = {name: getattr(options, name) for name in ("batch", "rows", "features", "dtype")}
        models = {
            name: {
                key: None if isinstance(value, float) and not math.isfinite(value) else value
                for key, value in found.items()
            }
            for name, found in results.items()
        }
        json.dump(
            {"device": device, "jax": jax.__version__, **settings, "models": models},
            sys.stdout,
            indent=2,
        )
        print()
        return
    print(
        f"{shape[0]} data sets of {shape[1]} rows and {shape[2]} features, "
        f"{options.dtype}, on {device}"
    )
    for name, found in results.items():
        verdict = "ok" if found["gradient_ok"] else "WRONG"
        print(
            _REPORT.format(
                name=name, verdict=verdict, milliseconds=1e3 * found["run_seconds"], **found
            )
        )
