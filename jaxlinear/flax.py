"""Importing this module lets `flax.serialization` save and restore all results and moments.

>>> import jaxlinear as jl, jaxlinear.flax
>>> from flax.serialization import from_bytes, to_bytes
>>> saved = to_bytes(jl.ols([[0], [1], [2]], [1, 3, 5]))
>>> from_bytes(jl.ols([[0], [1]], [0, 1]), saved).theta.round(4).tolist()
[1.0, 2.0]
"""

import dataclasses
from typing import Any

from flax import serialization

import jaxlinear


def _arrays(result: Any) -> dict[str, Any]:
    """The fields that are children of the pytree. The static ones come from the target."""
    fields = (field for field in dataclasses.fields(result) if not field.metadata.get("static"))
    return {field.name: getattr(result, field.name) for field in fields}


def _to_state(result: Any) -> dict[str, Any]:
    return serialization.to_state_dict(_arrays(result))


def _from_state(target: Any, state: dict[str, Any]) -> Any:
    return dataclasses.replace(target, **serialization.from_state_dict(_arrays(target), state))


for _public in map(vars(jaxlinear).get, jaxlinear.__all__):
    if dataclasses.is_dataclass(_public):
        serialization.register_serialization_state(_public, _to_state, _from_state)
