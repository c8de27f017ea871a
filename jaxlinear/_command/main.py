"""Fit each model both ways on seeded data, and check its hand-derived gradient."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from .._diagnostics.compare import compare
from .._diagnostics.gradient_check import check_gradient
from .._status import Status
from .bench.record import as_json
from .models import MODELS, Arrays, Model
from .one_liners import N_CLASSES


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m jaxlinear",
        description=__doc__,
        epilog="For timings, see: python -m jaxlinear bench --help",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument(
        "--model",
        nargs="+",
        choices=MODELS,
        default=["ols", "pca", "lda"],
        help="models to check",
    )
    parser.add_argument("--rows", type=int, default=64, help="rows of the data")
    parser.add_argument("--features", type=int, default=4, help="columns of the data")
    parser.add_argument(
        "--dtype", choices=["float32", "float64"], default="float32", help="precision"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(argv)
    for name, least in [("rows", N_CLASSES), ("features", 1)]:
        if getattr(options, name) < least:
            parser.error(f"--{name} must be at least {least}")
    return options


def _quickly(function: Callable[..., Any], *args: Any) -> Any:
    """It runs once, on one small data set, so optimising it would cost more than it saves."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})(*args)


def _descend(model: Model, data: Arrays) -> dict[str, Any]:
    def run(data: Arrays) -> Any:
        fit, trace = model.descent(*data)
        return compare(model.closed_form(*data), fit).error, trace.steps, fit.status

    gap, steps, status = _quickly(run, data)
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
    results = {}
    for name in options.model:
        data = MODELS[name].data((options.rows, options.features), options.dtype)
        results[name] = _descend(MODELS[name], data) | _check_gradient(MODELS[name], data)
    return results


_CHECKS = """\
  descent against the closed form: {descent_gap:.1e} after {descent_steps} steps ({descent_status})
  hand-derived gradient against autodiff: {gradient_error:.1e} ({verdict})"""


def main(argv: Sequence[str] | None = None) -> None:
    options = _parse(argv)
    jax.config.update("jax_enable_x64", options.dtype == "float64")
    results, device = _measure(options), jax.devices()[0].device_kind
    if options.json:
        settings = {name: getattr(options, name) for name in ("rows", "features", "dtype")}
        report = {"device": device, "jax": jax.__version__, **settings, "models": results}
        print(as_json(report))
        return
    print(f"{options.rows} rows of {options.features} features, {options.dtype}, on {device}")
    for name, found in results.items():
        print(f"\n{name}")
        print(_CHECKS.format(verdict="ok" if found["gradient_ok"] else "WRONG", **found))
