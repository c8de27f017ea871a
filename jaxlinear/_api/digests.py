"""Names ride beside a result's pytree, so JAX's transformations drop them. A digest is a leaf.

It has an entry for each of `KINDS`, which is 0 where there were no names. So a result that has
lost its names can still refuse data that it would misread, and other names need no compilation.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import keys
from .arrays import is_concrete, on_host

KINDS = "feature_names", "target_names", "classes", "groups"
LOST = "lost its names in a JAX transformation such as jit, vmap, scan or device_put"


def digest(names: Any) -> int:
    """A hash of the names, in 24 bits so that float32 holds it.

    It is negative for labels that are whole numbers, since those could be mistaken for positions.
    """
    if names is None or not len(names):
        return 0
    whole = whole_numbers(names) if isinstance(names, np.ndarray) else None
    if whole is not None and np.array_equal(whole, np.arange(len(whole))):
        return 0
    text = repr(list(map(keys.spelt, names))).encode() if whole is None else whole.tobytes()
    value = int.from_bytes(hashlib.sha256(text).digest()[:3]) or 1
    return value if whole is None else -value


def whole_numbers(table: np.ndarray) -> np.ndarray | None:
    """The keys as int32, if that holds them."""
    if not keys.are_numbers(table):
        return None
    values = table.astype(float)
    usable = np.all((values == np.round(values)) & (np.abs(values) < 2**31 - 1))
    return values.astype(np.int32) if usable else None


def stamped(leaf: Any, names: Mapping[str, Any]) -> Any:
    """`leaf`, (..., kinds), with the digests of those `names` that are known."""
    names = {"groups": names.get("ids"), **names}
    known = np.array([names.get(kind) is not None for kind in KINDS])
    new = np.array([digest(names.get(kind)) for kind in KINDS])
    return overwritten(leaf, known, new) if known.any() else leaf


def overwritten(leaf: Any, chosen: Any, new: np.ndarray) -> Any:
    """Replace the `chosen` entries along the last axis of `leaf` with `new`, compiling nothing."""
    new, chosen = (np.broadcast_to(part, leaf.shape) for part in (new.astype(leaf.dtype), chosen))
    if not is_concrete(leaf):
        return jnp.where(chosen, new, leaf)
    found = np.where(chosen, new, on_host(leaf))
    if not isinstance(leaf, jax.Array):
        return found
    with jax.ensure_compile_time_eval():
        if leaf.committed:
            return jax.make_array_from_callback(leaf.shape, leaf.sharding, found.__getitem__)
        return jax.device_put(found)


def as_text(leaf: Any, kind: str) -> Any:
    """Mark the labels of this kind as text, because the result stores them in no leaf."""
    chosen = np.array(KINDS) == kind
    if is_concrete(leaf):
        return overwritten(leaf, chosen, np.abs(on_host(leaf))) if on_host(leaf).any() else leaf
    return jnp.where(np.broadcast_to(chosen, leaf.shape), jnp.abs(leaf), leaf)


def entry(leaf: Any, kind: str) -> Any:
    """Each member's digest of this kind. It is on the host unless it is traced."""
    return (on_host(leaf) if is_concrete(leaf) else leaf)[..., KINDS.index(kind)]


def require(condition: Any, problem: str) -> Any:
    """Raise unless it holds everywhere. If it is traced, return it: the caller puts NaNs in."""
    if not is_concrete(condition):
        return jnp.all(condition)
    if not np.all(condition):
        raise ValueError(problem)
    return None
