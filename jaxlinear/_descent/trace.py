"""The record of a run."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .._api.result import Batchable, is_concrete, pytree, show
from .._math.arithmetic import nan_unless


@pytree
class Trace(Batchable):
    """The course of an iterative fit. Entry i is after step i + 1; a stopped run repeats its last.

    Attributes:
        loss: (steps,), in the user's units. For PCA and LDA it is minus what they maximise.
        gradient_norm: (steps,), relative to the problem's scale. `tol` is compared with it.
        steps: how many steps were taken.
        iterates: with `keep_iterates`, (steps, ...) of `theta`, components, directions or `params`.
        start: with `keep_iterates`, the same before the first step.
    """

    loss: Array
    gradient_norm: Array
    steps: Array
    iterates: Any
    start: Any

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; () unless this came out of `vmap` or `scan`."""
        return tuple(self.steps.shape)

    def __repr__(self) -> str:
        if not is_concrete(self) or not hasattr(self.loss, "shape"):
            return f"Trace(steps={show(self.steps)}, loss={show(self.loss)})"
        loss, norms = (part[..., -1] for part in jax.device_get((self.loss, self.gradient_norm)))
        final = f"final loss={show(loss)}, final gradient_norm={show(norms)}"
        return f"Trace(steps={show(self.steps)}, {final})"


def exported(trace: Trace, valid: Array, export: Callable[[Any], Any]) -> Trace:
    """Convert the iterates to the user's units. The trace of invalid input is NaN, like its fit."""
    kept: tuple[Any, Any] = None, None
    if trace.iterates is not None and trace.start is not None:
        kept = jax.vmap(export)(trace.iterates), export(trace.start)
    loss, norms, iterates, start = jax.tree.map(
        lambda leaf: nan_unless(valid, leaf), (trace.loss, trace.gradient_norm, *kept)
    )
    return Trace(loss, norms, jnp.where(valid, trace.steps, 0), iterates, start)
