"""A progress bar driven from inside a compiled loop."""

from typing import Any

import jax
from jax import Array
from tqdm.auto import tqdm


class Bar:
    """One for each compiled loop. It opens at the first step and closes at the last."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._bar: Any = None

    def report(self, step: Array) -> None:
        """Call in the loop, with the number of steps done, which must not be batched."""
        jax.debug.callback(self._show, step)

    def _show(self, step: Any) -> None:
        if self._bar is None:
            self._bar = tqdm(total=self._steps, unit="step")
        self._bar.update(max(int(step) - self._bar.n, 0))
        if int(step) == self._steps:
            self._bar.close()
            self._bar = None
