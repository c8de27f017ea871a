"""Telling when the functions that a user passes are those of an earlier call."""

import dataclasses
import types
from typing import Any

import jax
import numpy as np


class _SameObject:
    def __init__(self, value: Any) -> None:
        self.value = value  # kept alive, so that its id is not reused

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SameObject) and other.value is self.value


@dataclasses.dataclass
class Fingerprints:
    """It also notes what it meets on the way."""

    traced: bool = False
    modules: set[str] = dataclasses.field(default_factory=set)  # of the functions
    _open: set[int] = dataclasses.field(default_factory=set)

    def of(self, value: Any) -> Any:
        """Equal for optimizers that optax built from equal numbers, though `adam(.1) != adam(.1)`.

        Another function counts by identity, as it does for `jax.jit`.
        """
        if isinstance(value, bool | int | float | str | np.generic | None):
            return type(value), value
        self.traced |= isinstance(value, jax.core.Tracer)
        if id(value) in self._open:
            return _SameObject(value)
        self._open.add(id(value))
        found = self._of_parts(value)
        self._open.remove(id(value))
        return found

    def _of_parts(self, value: Any) -> Any:
        if isinstance(value, dict):
            return dict, self.of(list(value.items()))
        if isinstance(value, tuple | list):
            return type(value), *map(self.of, value)
        if not isinstance(value, types.FunctionType):
            return _SameObject(value)
        module = value.__globals__.get("__name__", "")
        self.modules.add(module)
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        closed = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
        held = self.of([closed, value.__defaults__, value.__kwdefaults__])
        if module.startswith("optax."):
            return value.__code__, held
        return _SameObject(value)
