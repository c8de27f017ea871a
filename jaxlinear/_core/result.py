"""What all results share: they are frozen pytrees that can be batched, checked and stored."""

import dataclasses
import json
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax import Array

from .status import FitError, FitWarning, Status, explain, has

T = TypeVar("T")


def static() -> Any:
    """A field that belongs to the pytree's structure."""
    return dataclasses.field(metadata={"static": True})


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a public frozen dataclass that JAX can flatten and `jax.export` can serialise."""
    cls = dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    cls.__module__ = "jaxlinear"  # pickles must not depend on the private layout
    jax.tree_util.register_dataclass(cls)
    jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=f"jaxlinear.{cls.__name__}",
        serialize_auxdata=lambda fields: json.dumps(fields).encode(),
        deserialize_auxdata=lambda data: _tuples(json.loads(data)),
    )
    return cls


def is_concrete(tree: Any) -> bool:
    """Whether this process can read every leaf: none is traced, abstract or on another host."""
    return all(
        isinstance(leaf, np.ndarray | np.generic)
        or (
            isinstance(leaf, Array)
            and not isinstance(leaf, jax.core.Tracer)
            and (leaf.is_fully_addressable or leaf.is_fully_replicated)
        )
        for leaf in jax.tree.leaves(tree)
    )


def show(value: Any) -> str:
    """A few numbers in full, anything else by its shape."""
    if is_concrete(value) and np.size(value) <= 8:
        text = np.array2string(np.asarray(value), formatter={"float_kind": "{:.6g}".format})
        return " ".join(text.split())
    return f"{value.dtype}{list(value.shape)}" if hasattr(value, "shape") else repr(value)


class Batchable:
    """A pytree whose leaves may have leading batch axes, as `jax.vmap` leaves them."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; () unless this came out of `vmap`, `scan` or groups."""
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Self:
        """Members of a batch, indexed as an array of `batch_shape` would be."""
        if not self.batch_shape:
            raise TypeError(f"this {type(self).__name__} is not a batch, so it has no members")
        if is_concrete(jax.tree.map(lambda i: i if isinstance(i, Array) else None, index)):
            np.broadcast_to(0, self.batch_shape)[index]  # JAX would clamp an index out of range
        index = index if isinstance(index, tuple) else (index,)
        index = tuple(np.asarray(part) if isinstance(part, list) else part for part in index)
        axes = len(self.batch_shape)
        return jax.tree.map(lambda leaf: leaf[*index, *[slice(None)] * (leaf.ndim - axes)], self)

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(self.batch_shape[0] if self.batch_shape else 1))

    def _require_single(self, method: str) -> None:
        if self.batch_shape:
            name = type(self).__name__
            raise ValueError(
                f"{name}.{method} got a batch of shape {self.batch_shape}. Map it, as in "
                f"jax.vmap(jl.{name}.{method})(batch, X), with in_axes=(0, None) for a shared X, "
                "or take one member with batch[i]."
            )


class Result(Batchable):
    """A result with a status."""

    status: Array

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; () unless this came out of `vmap`, `scan` or groups."""
        return tuple(self.status.shape)

    @property
    def ok(self) -> Array:
        """Whether `status` is `OK`, for each member."""
        return self.status == 0

    def check(self) -> Self:
        """Return this result, or raise `FitError` with the causes and the failing members."""
        if isinstance(self.status, jax.core.Tracer):
            raise TypeError(
                "check() needs values, and these are traced. Use `.ok` here, or return the result "
                "and check it outside the transformation."
            )
        if np.any(self.status):
            raise FitError(explain(np.asarray(self.status)))
        return self

    def _describe(self, *names: str) -> str:
        status = show(self.status)
        if isinstance(self.status, Array | np.ndarray) and is_concrete(self.status):
            codes = zip(*np.unique(self.status, return_counts=True), strict=True)
            counted = [(Status(int(code)).name or "", count) for code, count in codes]
            status = ", ".join(f"{n} {name}" if self.status.ndim else name for name, n in counted)
        fields = "".join(f"{name}={show(getattr(self, name))}, " for name in names)
        return f"{type(self).__name__}({fields}status={status})"


def guarded(function: Callable[..., Array]) -> Callable[..., Array]:
    """Compile a function of (fit, *data). An invalid fit gives NaN, but no NaN in any gradient."""

    def run(fit: Result, *data: Any) -> Array:
        invalid = has(fit.status, Status.INVALID_INPUT)
        fit, data = jax.tree.map(lambda leaf: _fill(invalid, 0, leaf), (fit, data))
        return _fill(invalid, jnp.nan, function(fit, *data))

    return jax.jit(run)


def _fill(condition: Array, value: float, leaf: Array) -> Array:
    inexact = jnp.issubdtype(leaf.dtype, jnp.inexact)
    return jnp.where(condition, value, leaf) if inexact else leaf


def nan_if_invalid(result: T) -> T:
    """Put the NaNs in last, where no gradient has to pass through them."""
    invalid = has(result.status, Status.INVALID_INPUT)  # type: ignore[attr-defined]
    return jax.tree.map(lambda leaf: _fill(invalid, jnp.nan, leaf), result)


def warn(result: Result, stacklevel: int = 3) -> None:
    """Outside any transformation, give one `FitWarning` for a status other than `OK`."""
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(result))
    if not traced and is_concrete(result.status):
        status = np.asarray(result.status)
        if status.any():
            warnings.warn(explain(status), FitWarning, stacklevel)
