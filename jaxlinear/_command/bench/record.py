"""A run as JSON: writing it, and reading one back to compare with."""

import datetime
import json
import math
import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cpuinfo
import jax

from ... import __version__

FORMAT_VERSION = 2

Record = dict[str, Any]


def new(device: Any) -> Record:
    versions = {name: version(name) for name in ("jax", "jaxlib", "numpy", "optax")}
    return {
        "format_version": FORMAT_VERSION,
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "device": {
            "platform": device.platform,
            "kind": device.device_kind,
            "machine": platform.machine(),
            "processor": cpuinfo.get_cpu_info().get("brand_raw", "unknown processor"),
            "cores": os.cpu_count(),
            "runtime": device.client.platform_version,
        },
        "versions": {"jaxlinear": __version__, "python": platform.python_version(), **versions},
        "complete": False,
        "limits": {},
        "cells": [],
        "crossover": [],
    }


def title(record: Record) -> str:
    device = record["device"]
    card = [] if device["platform"] == "cpu" else [device["kind"]]
    host = f"{device['processor']}, {device['cores']} cores"
    return ", ".join([*card, host, f"jax {record['versions']['jax']}", record["date"][:10]])


def key(cell: Record) -> tuple[Any, ...]:
    """Batches are sized to the device, so cells are matched without them and compared by rate."""
    return cell["model"], cell["method"], cell["dtype"], cell["columns"], *cell["shape"][1:]


def rates(record: Record) -> dict[tuple[Any, ...], float]:
    return {key(c): float(c["fits_per_second"]) for c in record["cells"] if "skipped" not in c}


def as_json(record: Record) -> str:
    """With null for what is not finite, which JSON cannot hold."""

    def plain(value: Any) -> Any:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(jax.tree.map(plain, record), indent=1)


def read(path: Path) -> Record:
    """Raises `ValueError`, with what is wrong with the file."""
    try:
        record = json.loads(path.read_bytes())
        found = record["format_version"]
        if found == FORMAT_VERSION:
            title(record), rates(record)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a file that `bench --json` wrote") from error
    if found != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {found}, and this jaxlinear reads {FORMAT_VERSION}"
        )
    return record
