"""A slab of columns, laid out so that their cross products are fast."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .arithmetic import diagonal, einsum, short_sum
from .slabs import block_count

SIMD_WIDTH = 4
NARROW = 16  # fewer features do not fill the registers, so the rows must run along them
UNTRANSPOSED = 56  # from here on, transposing one side costs more than it saves
PANEL = 128  # a product of two panels this wide runs at full speed
MOST_PANELS = 4
FEW_CLASSES = 8


def _inner(left: Array, right: Array, right_axes: str = "kjr") -> Array:
    return short_sum(einsum(f"kir,{right_axes}->kij", left, right), 0)


def _across(left: Array, right: Array) -> Array:
    return short_sum(einsum("kri,krj->kij", left, right), 0)


def _sums(stack: Array) -> Array:
    # Axes of size one send the library's sum down a slow path.
    rows = jnp.squeeze(stack, tuple(axis for axis in (0, 1) if stack.shape[axis] == 1))
    return short_sum(jnp.sum(rows, -1).reshape(stack.shape[:2]), 0)


class Columns(NamedTuple):
    """d features, then targets up to column c, then an indicator for each class.

    The rows are cut into blocks that are short enough to sum accurately.
    """

    broad: Array  # (blocks, rows, d): the features; none of them if they are narrow
    stack: Array  # (blocks, columns, rows): all other columns
    weights: Array | None  # (blocks, rows); a row of weight zero holds zeros
    labels: Array | None  # (blocks, rows)

    @property
    def _start(self) -> int:
        return self.broad.shape[2]

    def _from(self, start: int, stop: int | None = None) -> Array:
        return self.stack[:, start - self._start : None if stop is None else stop - self._start]

    def _against(self, others: Array, c: int) -> Array:
        """`others`, laid out like `stack`, against the first c columns."""
        narrow = _inner(others, self._from(self._start, c))
        return jnp.hstack([_inner(others, self.broad, "krj"), narrow]) if self._start else narrow

    def _totals(self) -> Array:
        return jnp.concatenate([short_sum(jnp.sum(self.broad, 1), 0), _sums(self.stack)])

    def scaled(self, factors: Array | None) -> "Columns":
        """Each row times its factor."""
        if factors is None:
            return self
        return self._replace(
            broad=self.broad * factors[:, :, None], stack=self.stack * factors[:, None]
        )

    def minus(self, origins: Array) -> "Columns":
        """Each row less the origin, (classes, columns), of its class."""

        def own(origins: Array, row_axis: int) -> Array:
            if self.labels is not None and len(origins) > FEW_CLASSES:
                return jnp.moveaxis(origins.at[self.labels].get(mode="clip"), 1, row_axis)
            chosen, *others = (jnp.expand_dims(origin, (0, row_axis)) for origin in origins)
            for label, origin in enumerate(others, 1):  # selects fuse with the subtraction
                assert self.labels is not None
                chosen = jnp.where(
                    jnp.expand_dims(self.labels, 3 - row_axis) == label, origin, chosen
                )
            return chosen

        return self._replace(
            broad=self.broad - own(origins[:, : self._start], 1),
            stack=self.stack - own(origins[:, self._start :], 2),
        )

    def class_sums(self, c: int, factors: Array | None) -> Array:
        """Of the rows times their factors, and then of the factors: (classes, c + 1)."""
        if self.labels is None:
            return self.scaled(factors)._totals()[None]
        members = self.scaled(factors)._from(c)
        return jnp.hstack([self._against(members, c), _sums(members)[:, None]])

    def products(self, d: int, c: int) -> tuple[Array, Array, Array]:
        """The first c columns against the first d, the others' squares, and the class sums."""
        if d == 0:
            squares = self._replace(broad=self.broad**2, stack=self.stack**2)._totals()[:c]
            return jnp.zeros((c, 0), squares.dtype), squares, self._against(self._from(c), c)
        if self._start:
            every = self._by_panels()
        else:  # the library's product is far faster if its right side fills whole registers
            every = _inner(self.stack, self.stack[:, : d + -d % SIMD_WIDTH])
        if every.shape[1] >= c:
            return every[:c, :d], diagonal(every)[d:c], every[c:, :c]
        every = every[:, :d]
        # Targets come with one indicator, and are not multiplied by each other.
        targets = self._from(d, c)
        sums = jnp.hstack([every[c:], _sums(targets * self._from(c))[None]])
        return every[:c], _sums(targets**2), sums

    def _by_panels(self) -> Array:
        """Every column against the features. Of their symmetric part only a triangle is formed."""
        d = self._start
        width = -(-d // (MOST_PANELS * PANEL)) * PANEL
        edges = [*range(0, max(d - width // 2, 1), width), d]
        if d < UNTRANSPOSED:
            return _inner(jnp.concatenate([self.broad.mT, self.stack], 1), self.broad, "krj")
        if len(edges) == 2:
            return _across(jnp.concatenate([self.broad, self.stack.mT], 2), self.broad)
        strips: list[Array] = []
        for start, stop in itertools.pairwise(edges):
            panel = self.broad[:, :, start:stop]
            above = [earlier[start:stop].T for earlier in strips]
            below = _across(self.broad[:, :, start:], panel)
            strips.append(jnp.vstack([*above, below, _inner(self.stack, panel, "krj")]))
        return jnp.hstack(strips)

    def against_residuals(self, coef: Array, factors: Array | None) -> Array:
        """Xᵀ (factors · (y − X coef)), for columns without indicators."""
        d, t = coef.shape
        if self._start:
            fitted = einsum("kri,it->ktr", self.broad, coef)
        elif t == 1:
            fitted = short_sum(self.stack[:, :d] * coef[None], 1)[:, None]
        else:
            fitted = einsum("kir,it->ktr", self.stack[:, :d], coef)
        residuals = self._from(d) - fitted
        residuals = residuals if factors is None else residuals * factors[:, None]
        if self._start:
            return _inner(residuals, self.broad, "krj").T
        return _inner(self.stack if t == 1 else self.stack[:, :d], residuals)[:d]


def lay_out(
    X: Array, y: Array | None, weights: Array | None, labels: Array | None, n_classes: int
) -> Columns:
    """Of X, (m, d), and y, (m, t). Without labels, one class means one column of ones."""
    m, d = X.shape
    count = block_count(m, d)
    if m % count and weights is None:
        weights = jnp.ones(m, X.dtype)

    def cut(leaf: Array) -> Array:
        if m % count:
            leaf = jnp.pad(leaf, [(0, -m % count)] + [(0, 0)] * (leaf.ndim - 1))
        return leaf.reshape(count, -1, *leaf.shape[1:])

    X, y, weights, labels = jax.tree.map(cut, (X, y, weights, labels))
    if labels is None:
        indicators = jnp.ones((count, n_classes, X.shape[1]), X.dtype)
    else:
        indicators = jax.nn.one_hot(labels, n_classes, dtype=X.dtype, axis=1)
    broad, narrow = (X[:, :, :0], [X.mT]) if d < NARROW else (X, [])
    stack = jnp.concatenate([*narrow, *([] if y is None else [y.mT]), indicators], 1)
    if weights is not None:
        broad = jnp.where(weights[:, :, None] != 0, broad, 0)
        stack = jnp.where(weights[:, None] != 0, stack, 0)
    return Columns(broad, stack, weights, labels)
