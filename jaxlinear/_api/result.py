"""What all results share: they are frozen pytrees that can be batched, checked and stored."""

import dataclasses
import json
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import nan_unless
from .._status import FitError, Status, has
from . import digests
from .arrays import is_concrete, on_host
from .keys import Keys
from .labels import positions
from .messages import explain, listing, warn

T = TypeVar("T")


def static() -> Any:
    """A field that belongs to the pytree's structure."""
    return dataclasses.field(metadata={"static": True})


def digest_field() -> Any:
    """The field for a hash of the result's names, as `digests` explains."""
    return dataclasses.field(kw_only=True, default_factory=lambda: jnp.zeros(4, jnp.int32))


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


def show(value: Any) -> str:
    """A few numbers in full, anything else by its shape."""
    if not jax.tree_util.all_leaves([value]) and value is not None:
        return repr(jax.tree.map(show, value)).replace("'", "")
    if is_concrete(value) and np.size(value) <= 8:
        text = np.array2string(
            np.asarray(jax.device_get(value)), formatter={"float_kind": "{:.6g}".format}
        )
        return " ".join(text.split())
    return f"{value.dtype}{list(value.shape)}" if hasattr(value, "shape") else repr(value)


def named(result: T, **names: Any) -> T:
    """Attach names to `result`. They are stored beside its pytree, not in it:

    feature_names, target_names   of the columns
    classes, groups               tables of keys, and key_columns for the names of their parts
    ids                           the places that a selection's members had in their batch
    by_id                         "groups" or "classes", if moments came from plain ids of those
    run_in                        which members of a rolling batch are expected to be short of rows
    advice                        for some bits of the status, the very cause and its remedy
    """
    known = {name: value for name, value in names.items() if value is not None}
    if known:
        vars(result)["_named"] = vars(result).get("_named", {}) | known
        if isinstance(result, OfColumns):
            result._stamp(known)
    return result


def named_like(result: T, source: Any) -> T:
    """Give `result` the names of `source`, and the digest of any names that `source` has lost."""
    own = getattr(result, "_digest")  # noqa: B009
    if is_concrete(source._digest):
        old = on_host(source._digest)
        vars(result)["_digest"] = digests.overwritten(own, True, old) if old.any() else own
    else:
        vars(result)["_digest"] = source._digest.astype(own.dtype)
    return named(result, **names_of(source))


def zeros_like(array: Any) -> np.ndarray:
    """Zeros on the host, to fill a field that an older pickle lacks."""
    return np.zeros(array.shape, array.dtype)


def key_names(found: Keys, kind: str) -> dict[str, Any]:
    """The arguments of `named` that store these labels as "classes" or "groups"."""
    has_keys = found.table is not None and len(found.table)
    return {kind: found.table, "key_columns": found.columns} if has_keys else {}


def keys_of(result: Any, kind: str = "groups") -> Keys:
    """The table that new keys are looked up in."""
    names = names_of(result)
    table = names.get(kind, names.get("ids") if kind == "groups" else None)
    return Keys(None, table, names.get("key_columns"))


def names_of(result: Any) -> dict[str, Any]:
    return dict(vars(result).get("_named", {}))


class Batchable:
    """A pytree whose leaves may have leading batch axes, as `jax.vmap` leaves them."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; () unless this came out of `vmap`, `scan`, groups or windows."""
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Self:
        """Members of a batch, by group key, or indexed as an array of `batch_shape` would be."""
        self._require_batch()
        return self._members(positions(index, names_of(self).get("groups")))

    def _members(self, index: Any) -> Self:
        names = names_of(self)
        kind, keys = "groups" if "groups" in names else "ids", keys_of(self).table
        names = {name: names[name] for name in names.keys() - {kind, "run_in"}}
        index = index if isinstance(index, tuple) else (index,)
        index = tuple(np.asarray(part) if isinstance(part, list) else part for part in index)
        axes = len(self.batch_shape)
        with jax.transfer_guard("allow"):  # an index comes from the host
            known = is_concrete([part for part in index if isinstance(part, Array)])
            # This raises for an index out of range, which JAX would clamp.
            if known and np.broadcast_to(0, self.batch_shape)[index].ndim == axes == 1:
                names[kind] = (np.arange(self.batch_shape[0]) if keys is None else keys)[index]
            taken = jax.tree.map(
                lambda leaf: leaf[*index, *[slice(None)] * (leaf.ndim - axes)], self
            )
        return named(taken, **names)

    def __iter__(self) -> Iterator[Self]:
        self._require_batch()
        return map(self._members, range(self.batch_shape[0]))

    def __getstate__(self) -> dict[str, Any]:
        """Float64 is stored as NumPy arrays, which JAX cannot round on their way back in."""
        state = dict(vars(self))
        fields = {name: value for name, value in state.items() if name != "_named"}
        leaves = jax.tree.leaves(fields, lambda node: isinstance(node, Batchable))
        if not any(
            isinstance(leaf, Array) and is_concrete(leaf) and leaf.dtype == np.float64
            for leaf in leaves
        ):
            return state
        return state | _on_arrays(jax.device_get, fields) | {"_float64": True}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if state.pop("_float64", False):
            if jax.dtypes.canonicalize_dtype(np.float64) == np.float64:
                state |= _on_arrays(
                    jax.device_put, {k: v for k, v in state.items() if k != "_named"}
                )
            else:
                warn(
                    f"this {type(self).__name__} was saved in float64, but x64 is off. Its arrays "
                    "keep their digits, but what is computed from them is float32; call "
                    "jax.config.update('jax_enable_x64', True) first."
                )
        vars(self).update(state)
        self._upgrade(vars(self))

    def _upgrade(self, state: dict[str, Any]) -> None:
        """Bring the fields of an older release's pickle up to date, in place."""

    def _for_members(self, function: Callable[..., T], in_axes: Any = 0) -> Callable[..., T]:
        """`function`, mapped over the axes of this batch."""
        for _ in self.batch_shape:
            function = jax.vmap(function, in_axes)
        return function

    def _require_batch(self) -> None:
        if not self.batch_shape:
            raise TypeError(f"this {type(self).__name__} is not a batch, so it has no members")

    def _require_single(self, method: str) -> None:
        if self.batch_shape:
            name = type(self).__name__
            raise ValueError(
                f"{name}.{method} got a batch of shape {self.batch_shape}. Map it, as in "
                f"jax.vmap(jl.{name}.{method})(batch, X), with in_axes=(0, None) for a shared X, "
                "or take one member with batch[i]."
            )


def _on_arrays(function: Callable[[Any], Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Apply `function` to the arrays among `fields`. A nested result handles its own."""
    return jax.tree.map(
        lambda leaf: function(leaf) if isinstance(leaf, Array | np.ndarray) else leaf,
        fields,
        is_leaf=lambda node: isinstance(node, Batchable),
    )


class OfColumns(Batchable):
    """Something computed from the columns of a table."""

    def _stamp(self, names: dict[str, Any]) -> None:
        """Put what a pytree can hold of these names into the leaves."""
        if "_digest" in vars(self):
            vars(self)["_digest"] = digests.stamped(vars(self)["_digest"], names)

    def _add_digest(self, state: dict[str, Any]) -> None:
        """Add the digest, which pickles of release 0.3 and earlier lack."""
        state["_digest"] = np.zeros((*self.batch_shape, len(digests.KINDS)), np.int32)
        self._stamp(names_of(self))

    def _lost(self, kind: str) -> Any:
        """For each member, the digest of its names of this kind if it has lost them, and else 0."""
        names = names_of(self)
        if kind in names or (kind == "groups" and "ids" in names) or not hasattr(self, "_digest"):
            return np.zeros((), int)
        return digests.entry(self._digest, kind)

    def _classes(self, count: int) -> np.ndarray:
        lost = self._lost("classes")
        digests.require(
            lost == 0,
            f"this {type(self).__name__} {digests.LOST}, so its classes are unknown; they are the "
            "sorted labels, as np.unique(y) gives them",
        )
        return names_of(self).get("classes", np.arange(count))

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of a frame's columns; None for arrays, and after a JAX transformation."""
        return names_of(self).get("feature_names")

    @property
    def groups(self) -> np.ndarray | None:
        """The key of each member of a batch with one axis: sorted keys, or else its id.

        It is None once a JAX transformation has dropped the keys.
        """
        lost = self._lost("groups")
        if len(self.batch_shape) != 1 or (is_concrete(lost) and lost.any()):
            return None
        keys = keys_of(self).table
        return np.arange(self.batch_shape[0]) if keys is None else keys

    def _names_shown(self) -> str:
        names = names_of(self)
        names = {
            name: names[name] for name in ("feature_names", "classes", "groups") if name in names
        }
        shown = {
            name: listing([repr(str(key)) for key in keys[:99]]) for name, keys in names.items()
        }
        return "".join(f"{name}=({keys}), " for name, keys in shown.items())


class Result(OfColumns):
    """A result with a status."""

    status: Array

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; () unless this came out of `vmap`, `scan`, groups or windows."""
        return tuple(self.status.shape)

    @property
    def ok(self) -> Array:
        """Whether `status` is `OK`, for each member."""
        return ~self.status.astype(bool)

    def check(self) -> Self:
        """Return this result, or raise `FitError` with the causes and the failing members."""
        if isinstance(self.status, jax.core.Tracer):
            raise TypeError(
                "check() needs values, and these are traced. Use `.ok` here, or return the result "
                "and check it outside the transformation."
            )
        if (status := jax.device_get(self.status)).any():
            raise FitError(self._explain(status))
        return self

    def _explain(self, status: np.ndarray) -> str:
        return explain(status, keys_of(self).table, names_of(self).get("advice"))

    def _describe(self, *names: str) -> str:
        status = show(self.status)
        if isinstance(self.status, Array | np.ndarray) and is_concrete(self.status):
            codes = zip(*np.unique(jax.device_get(self.status), return_counts=True), strict=True)
            counted = [(Status(int(code)).name or "", count) for code, count in codes]
            status = ", ".join(f"{n} {name}" if self.status.ndim else name for name, n in counted)
        fields = "".join(f"{name}={show(getattr(self, name))}, " for name in names)
        return f"{type(self).__name__}({self._names_shown()}{fields}status={status})"


def nan_if_invalid(tree: T) -> T:
    """Put the NaNs into each `Result` in `tree` last, where no gradient passes through them."""

    def of_one(result: Any) -> Any:
        if not isinstance(result, Result):
            return result
        valid = ~has(result.status, Status.INVALID_INPUT)

        def fill(leaf: Array) -> Array:
            if leaf.dtype.kind != "f":
                return leaf
            return nan_unless(lax.expand_dims(valid, range(valid.ndim, leaf.ndim)), leaf)

        return jax.tree.map(fill, result)

    return jax.tree.map(of_one, tree, is_leaf=lambda node: isinstance(node, Result))


def with_status_bits(result: T, bits: Array) -> T:
    """A copy, names and all, whose valid members have these bits too."""
    copy, fields = object.__new__(type(result)), dict(vars(result))
    if "status" in fields:
        valid = ~has(fields["status"], Status.INVALID_INPUT)
        fields["status"] = fields["status"] | jnp.where(valid, bits, 0)
    elif "fit" in fields:  # a search has the status of its fit
        fields["fit"] = with_status_bits(fields["fit"], bits)
    vars(copy).update(fields)
    return copy
