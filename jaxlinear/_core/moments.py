"""Summaries that users hold: for streams, groups and shards."""

import dataclasses
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from .._kernels.arithmetic import einsum, reciprocal
from .._kernels.compensated import Pair
from .._kernels.shards import merge_devices, on_any_mesh
from . import inputs
from .groups import group_summaries, into_chunks
from .inputs import Data
from .result import Batchable, pytree, show, static
from .rows import Rows
from .summarize import differentiable_summary
from .summary import Summary, merge


class _Mergeable(Batchable):
    # Plain arrays by name, so that what users store does not depend on private classes.
    _sums: dict[str, tuple[Array, Array]]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; () unless this came out of `vmap`, `scan` or groups."""
        return tuple(self.count.shape)

    @property
    def count(self) -> Array:
        """The number of rows of non-zero weight, as a float."""
        return self._sums["size"][0]

    def merge(self, other: Self) -> Self:
        """The moments of both sets of rows. Batches merge member by member."""
        mine, theirs = summary_of(self, type(self)), summary_of(other, type(self), "other")
        if self._layout() != other._layout():
            raise ValueError(
                f"cannot merge moments of different shapes, {self._layout()} and other with "
                f"{other._layout()}; build both from the same columns, classes or groups"
            )
        return self._holding(_merge(mine, theirs))

    def all_reduce(self, axis_name: Any) -> Self:
        """Inside `shard_map` or a named `vmap`: the moments of the rows along `axis_name`."""
        return self._holding(merge_devices(summary_of(self, type(self)), _merge, axis_name))

    def _holding(self, summary: Summary) -> Self:
        return dataclasses.replace(self, _sums=_sums(summary))  # type: ignore[type-var]

    def _layout(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._layout()}, count={show(self.count)})"


@pytree
class Moments(_Mergeable):
    """Count, means and centred cross products of X, and of y if it was given."""

    _sums: dict[str, tuple[Array, Array]]
    _target_shape: tuple[int, ...] | None = static()

    @property
    def weight(self) -> Array:
        """The sum of the weights."""
        return self._sums["weight"][0][..., 0]

    @property
    def mean(self) -> Array:
        """The weighted mean of X, (d,)."""
        return self._sums["mean"][0][..., 0, : self._sums["covariance"][0].shape[-1]]

    @property
    def scatter(self) -> Array:
        """Σ w (x − mean)(x − mean)ᵀ, (d, d)."""
        covariance = self._sums["covariance"][0]
        return covariance[..., : covariance.shape[-1], :] * self.weight[..., None, None]

    def _layout(self) -> str:
        d = self._sums["covariance"][0].shape[-1]
        return f"features={d}, target_shape={self._target_shape}, batch_shape={self.batch_shape}"


@pytree
class ClassMoments(_Mergeable):
    """Count, class means and the pooled cross products about them."""

    _sums: dict[str, tuple[Array, Array]]

    @property
    def weights(self) -> Array:
        """The sum of the weights in each class, (classes,)."""
        return self._sums["weight"][0]

    @property
    def means(self) -> Array:
        """(classes, d); zero for a class with no rows."""
        return self._sums["mean"][0]

    @property
    def within_scatter(self) -> Array:
        """S_W = Σₖ Σ w (x − mₖ)(x − mₖ)ᵀ, (d, d)."""
        return self._sums["covariance"][0] * jnp.sum(self.weights, -1)[..., None, None]

    @property
    def between_scatter(self) -> Array:
        """S_B = Σₖ Nₖ (mₖ − m)(mₖ − m)ᵀ, (d, d)."""

        def of_one(summary: Summary) -> Array:
            weights = summary.weight.high
            _, offsets = summary.class_offsets(weights * reciprocal(summary.total))
            return einsum("ki,kj->ij", weights[:, None] * offsets, offsets)

        return summary_of(self, ClassMoments).each(of_one)

    def _layout(self) -> str:
        classes, d = self.means.shape[-2:]
        return f"features={d}, classes={classes}, batch_shape={self.batch_shape}"


def _sums(summary: Summary) -> dict[str, tuple[Array, Array]]:
    return {name: (pair.high, pair.low) for name, pair in summary._asdict().items()}


def summary_of(m: Any, kind: type, name: str = "m") -> Summary:
    if not isinstance(m, kind):
        maker = "moments" if kind is Moments else "class_moments"
        raise TypeError(f"{name} is a {type(m).__name__}; pass the result of jl.{maker}")
    return Summary(**{field: Pair(*pair) for field, pair in m._sums.items()})  # type: ignore[attr-defined]


@jax.jit
def _merge(first: Summary, second: Summary) -> Summary:
    dtype = inputs.float_type(first.size.high, second.size.high)
    first, second = jax.tree.map(lambda leaf: leaf.astype(dtype), (first, second))
    return first.each(merge, second)


@partial(jax.jit, static_argnames="n_classes")
@on_any_mesh
def _summarize(rows: Rows, *, n_classes: int) -> Summary:
    return differentiable_summary(rows, n_classes)


@partial(jax.jit, static_argnames="n_groups")
@on_any_mesh
def _summarize_groups(rows: Rows, *, n_groups: int) -> Summary:
    return group_summaries(into_chunks(rows, n_groups))


def moments(
    X: Data,
    y: Data = None,
    *,
    weights: Data = None,
    groups: Data = None,
    n_groups: int | None = None,
) -> Moments:
    """Summarise rows for `LinearFit.from_moments` and `PCAFit.from_moments`.

    Args:
        X: (m, d); m may be 0.
        y: (m,) or (m, targets).
        weights: (m,). They must be on the same scale in all chunks that are merged.
        groups: (m,) ids from 0, in any order; the result is then a batch of `n_groups`.
        n_groups: inferred if `groups` is concrete. Give it for chunks that will be merged.

    >>> import jaxlinear as jl
    >>> m = jl.moments([[0], [1]], [1, 3]).merge(jl.moments([[2]], [5]))
    >>> jl.LinearFit.from_moments(m).theta.round(4).tolist()
    [1.0, 2.0]
    """
    if groups is None:
        if n_groups is not None:
            raise ValueError("n_groups is given but groups is not; pass the group of each row")
        rows = inputs.rows(X, y, weights)
        summary = _summarize(rows, n_classes=1)
    else:
        rows, n_groups = inputs.labelled(X, groups, n_groups, weights, ("groups", "n_groups"), y)
        summary = _summarize_groups(rows, n_groups=n_groups)
    return Moments(_sums(summary), None if y is None else rows.target_shape)


def class_moments(X: Data, y: Data, n_classes: int, *, weights: Data = None) -> ClassMoments:
    """Summarise rows, (m, d), with labels y from 0, for `LDAFit.from_moments`.

    >>> import jaxlinear as jl
    >>> jl.class_moments([[0], [2], [4], [6]], [0, 0, 1, 1], 2).between_scatter.tolist()
    [[16.0]]
    """
    rows, n_classes = inputs.labelled(X, y, n_classes, weights)
    return ClassMoments(_sums(_summarize(rows, n_classes=n_classes)))
