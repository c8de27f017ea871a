"""Warnings that the cast to float32 has cost digits that matter."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from . import weights as weighting
from .messages import warn
from .result import is_concrete

if TYPE_CHECKING:
    from .inputs import Table

SAMPLED_VALUES = 2**16
# Rounding to float32 matters from this share of a column's spread, or from ten times that share
# once the condition number has multiplied it.
NOTICEABLE_ROUNDING = 2e-3


def check(table: "Table", result: Any, window: int | None = None) -> None:
    """Warn if the cast to float32 has blurred a column enough to change the result."""
    if table.rows.exponents is not None and is_concrete(result):
        weighting.check_device(result)
    parts = [part for part in table.originals if part is not None]
    if table.dtype != np.float32 or not any(map(_may_round, parts)):
        return
    share = np.concatenate([_rounding(table, part, window) for part in parts])
    condition = getattr(result, "condition", None)
    if share.max() > 0 and condition is not None and is_concrete(condition):
        status, condition = jax.device_get((result.status, condition))
        typical = np.median(condition[status == 0]) if (status == 0).any() else 1
        share *= max(typical / 10, 1)
    if share.max() > NOTICEABLE_ROUNDING:
        columns = table.columns(share > NOTICEABLE_ROUNDING)
        warn(
            f"float32 cannot hold the digits that matter in {columns}; subtract an offset "
            "first, such as the first value, or call "
            "jax.config.update('jax_enable_x64', True)."
        )


def _rounding(table: "Table", part: Any, window: int | None) -> np.ndarray:
    """Each column's rounding over its spread, among rows that are fitted together."""
    width = int(np.prod(part.shape[1:]))
    if not _may_round(part) or len(part) == 0:
        return np.zeros(width)
    ids, weights = (
        None if not is_concrete(a) else jax.device_get(a)
        for a in (table.rows.labels, table.rows.weights)
    )
    places = np.arange(len(part)) if weights is None else np.flatnonzero(weights)
    if ids is not None and len(places):
        own = places[ids[places] == ids[places[len(places) // 2]]]
        places = own if len(own) > 3 else places
    places = places[-window:] if window else places
    most = min(max(SAMPLED_VALUES // width, 16), 512)
    sample = jax.device_get(part)[places[:: max(len(places) // most, 1)]].reshape(-1, width)
    with np.errstate(all="ignore"):
        sample = sample.astype(float)
        error = np.fmax.reduce(np.abs(sample - sample.astype(np.float32)), initial=0)
        spread = np.fmax.reduce(sample, initial=-np.inf) - np.fmin.reduce(sample, initial=np.inf)
        return np.where((spread > 0) & np.isfinite(error), 4 * error / spread, 0)


def _may_round(array: Any) -> bool:
    wide = array.dtype.itemsize >= (8 if array.dtype.kind == "f" else 4)
    return bool(wide) and is_concrete(array)
