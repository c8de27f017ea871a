"""Why a run has not converged, in words: how far it is, why it stopped, and what to do."""

from typing import Any

import jax
import numpy as np
from jax import Array

from .._api.arrays import is_concrete, on_host
from .._factor.tolerances import TRUSTED_ERROR
from .._status import Status
from .settings import Settings
from .trace import Trace
from .verdict import Ending

ANOTHER_LOSS = (
    "the gradient that was given is not that of this fit's loss, which the run is judged by; if "
    "that is a mistake, find it with jl.check_gradient, and to minimise another loss use jl.descend"
)


def advice_on(
    result: Any, ending: Ending, gap: Array, trace: Trace, settings: Settings, is_default: bool
) -> dict[Status, str] | None:
    """None if the run has converged or is traced. `is_default` is about its optimizer."""
    figures = result.status, ending._replace(params=None), gap, trace
    if not is_concrete(figures) or not on_host(result.status).any():
        return None
    _, ending, gap, trace = jax.device_get(figures)
    if ending.mismatch:
        return {Status.NOT_CONVERGED: f"{_distance(gap)}, and {ANOTHER_LOSS}"}
    reason, remedy = _reason(ending, gap, trace, settings, is_default)
    return {Status.NOT_CONVERGED: f"{_distance(gap)}; {reason}; {remedy}"}


def _distance(gap: Any) -> str:
    if not np.isfinite(gap):
        return "the run has not been shown to be within 1% of the optimum"
    percent = np.format_float_positional(100 * float(gap), 2, fractional=False, trim="-")
    margin = ", and OK needs 0.1% unless the gradient is at rounding" * bool(
        TRUSTED_ERROR / 10 < gap < TRUSTED_ERROR
    )
    return f"the run is about {percent}% from the optimum{margin}"


def _reason(
    ending: Ending, gap: Any, trace: Trace, settings: Settings, is_default: bool
) -> tuple[str, str]:
    steps = int(trace.steps)
    if steps < settings.steps and ending.uses_tol:
        return f"it stopped after {steps} steps because it met tol", "lower tol"
    if steps < settings.steps:
        reason = f"it stopped after {steps} steps because its gradient was at rounding"
        has_wider_type = np.isfinite(gap) and gap.dtype == np.float32
        return reason, "use float64" if has_wider_type else "add a penalty"
    used = f"it used all {steps} steps"
    if ending.uses_tol and not ending.met_tol and gap <= TRUSTED_ERROR / 10:
        return f"{used} and did not meet tol", "raise tol"
    if _still_falls(trace.loss) or _still_falls(trace.gradient_norm):
        return f"{used} and was still gaining", "take more steps"
    if ending.at_rounding or is_default:
        return f"{used} and had stopped gaining", "pass optimizer=optax.lbfgs()"
    return f"{used} and had stopped gaining", "lower the learning rate"


def _still_falls(figures: Any) -> bool:
    """Whether the last quarter lies lower, on the whole, than nearly all of the one before."""
    *_, earlier, last = np.array_split(figures, 4)
    return not len(last) or bool(np.median(last) < np.percentile(earlier, 10))
