"""The sums and cross products of one slab of columns."""

import itertools
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import device
from .arithmetic import IN_BOUNDS, flip, short_sum
from .batching import in_lanes
from .slabs import BLOCK_ROWS, ONE_BLOCK

MOST_TERMS = 110  # beyond this many operands a reduction is slow, both to compile and to run
PANEL = 128  # a product of two panels this wide runs at full speed
MOST_PANELS = 4
FEW_TARGETS = 8

Extent = Literal["means", "variances", "covariance"]  # how much of XᵀX is wanted


class Products(NamedTuple):
    """Weighted sums over the rows. There are K classes, d features and t targets."""

    weights: Array  # (K,)
    x: Array  # (K, d)
    xx: Array  # (d, d), or only its diagonal
    y: Array | None  # (t,)
    xy: Array | None  # (d, t)
    yy: Array | None  # (t,)


def products(
    X: Array,
    y: Array | None,
    shares: Array | None,
    labels: Array | None,
    n_classes: int,
    extent: Extent,
) -> Products:
    """Rows that are absent must hold zeros. Boolean `shares` only say which those are."""
    d, t = X.shape[1], 0 if y is None else y.shape[1]
    squares = d * (d + 1) // 2 if extent == "covariance" else d
    few = squares + (d + 1) * (n_classes + t) + t <= MOST_TERMS
    fuses = few and X.dtype == np.float64 and device.current().is_cpu
    return (_by_reduction if fuses else _by_matrices)(X, y, shares, labels, n_classes, extent)


def memberships(shares: Array | None, labels: Array | None, n_classes: int, like: Array) -> Array:
    """Each row's share in each class, (K, m)."""
    shares = jnp.ones(len(like), like.dtype) if shares is None else shares.astype(like.dtype)
    if labels is None:
        return shares[None]
    return (labels == lax.iota(labels.dtype, n_classes)[:, None]) * shares


def _by_matrices(
    X: Array,
    y: Array | None,
    shares: Array | None,
    labels: Array | None,
    n_classes: int,
    extent: Extent,
) -> Products:
    members = memberships(shares, labels, n_classes, X)
    weighted = shares is not None and shares.dtype != bool
    left = X * shares[:, None].astype(X.dtype) if weighted else X  # type: ignore[index]
    t = 0 if y is None else y.shape[1]
    scaled = y * members.T if weighted and y is not None else y
    others = members if scaled is None or t > FEW_TARGETS else jnp.concatenate([members, scaled.T])
    xx = _symmetric(left, X) if extent == "covariance" else jnp.sum(left * X, 0)
    sums = _flat_times(others, X)
    counted = shares is None and labels is None
    weights = jnp.full(1, len(X), X.dtype) if counted else jnp.sum(members, 1)
    if scaled is None or y is None:
        return Products(weights, sums, xx, None, None, None)
    xy = _across(left, y) if t > FEW_TARGETS else sums[1:].T
    return Products(weights, sums[:1], xx, jnp.sum(scaled, 0), xy, jnp.sum(scaled * y, 0))


def _flat_times(flat: Array, X: Array) -> Array:
    """`flat @ X`. XLA is slow for a single row, and transposes all of X if only X is batched."""
    batched = flat + 0 * X[0, 0]
    return batched @ X if len(flat) > 1 else (jnp.concatenate([batched, flat]) @ X)[:1]


def _across(left: Array, right: Array) -> Array:
    return lax.dot_general(left, right, (((0,), (0,)), ((), ())))


def _symmetric(left: Array, right: Array) -> Array:
    """leftᵀ right, where that is symmetric. Of a large one only a triangle of panels is formed."""
    d = left.shape[1]
    width = -(-d // (MOST_PANELS * PANEL)) * PANEL
    edges = [*range(0, max(d - width // 2, 1), width), d]
    if len(edges) == 2 or not device.current().is_cpu:
        return _across(left, right)
    strips: list[Array] = []
    for start, stop in itertools.pairwise(edges):
        above = [earlier[start:stop].T for earlier in strips]
        strips.append(jnp.vstack([*above, _across(left[:, start:], right[:, start:stop])]))
    return jnp.hstack(strips)


def _add_all(left: list[Array], right: list[Array]) -> list[Array]:
    return list(map(lax.add, left, right))


def _by_reduction(
    X: Array,
    y: Array | None,
    shares: Array | None,
    labels: Array | None,
    n_classes: int,
    extent: Extent,
) -> Products:
    """One many-operand reduction reads the rows once, and stores nothing on the way."""
    m, d = X.shape
    blocks = m // BLOCK_ROWS if m > ONE_BLOCK and m % BLOCK_ROWS == 0 else 1

    def columns(table: Array) -> list[Array]:
        table = table.reshape(blocks, m // blocks, -1)
        return [lax.slice_in_dim(table, j, j + 1, axis=2) for j in range(table.shape[2])]

    plain = columns(X) + ([] if y is None else columns(y))
    (share,) = [lax.full_like(plain[0], 1)] if shares is None else columns(shares.astype(X.dtype))
    weighted = (
        plain if shares is None or shares.dtype == bool else [lax.mul(share, z) for z in plain]
    )
    terms, c = [share, *weighted], len(plain)
    if labels is not None:
        (label,), zero = columns(labels), lax.full_like(share, 0)
        masks = [lax.eq(label, np.int32(k)) for k in range(n_classes)]
        terms = [lax.select(mask, term, zero) for mask in masks for term in terms]
    first = len(terms)
    of_X = {
        "means": [],
        "variances": [(i, i) for i in range(d)],
        "covariance": [(i, j) for i in range(d) for j in range(i + 1)],
    }[extent]
    of_y = [(i, j) for i in range(d, c) for j in (*range(d), i)] if of_X else []
    terms += [lax.mul(weighted[i], plain[j]) for i, j in of_X + of_y]
    sums = lax.reduce(terms, [np.zeros((), X.dtype)] * len(terms), _add_all, (1,))

    def arranged(*sums: Array) -> Products:
        every = short_sum(lax.concatenate(sums, 1), 0)
        lanes, xx = every.shape[1:], every[first : first + len(of_X)]
        by_class = every[:first].reshape(n_classes, c + 1, *lanes)
        if extent == "covariance":
            high, low = np.maximum(*np.ogrid[:d, :d]), np.minimum(*np.ogrid[:d, :d])
            xx = xx.at[high * (high + 1) // 2 + low].get(**IN_BOUNDS)
        found = by_class[:, 0], by_class[:, 1 : d + 1], xx
        if y is None:
            return Products(*found, None, None, None)
        targets = every[first + len(of_X) :].reshape(len(of_y) // (d + 1), d + 1, *lanes)
        return Products(*found, by_class[0, d + 1 :], flip(targets[:, :d]), targets[:, d])

    return in_lanes(arranged)(*sums)
