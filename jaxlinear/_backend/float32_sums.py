"""Where float64 products are slow, float32 ones serve columns that are nearly uncorrelated."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import as_diagonal, choose, diagonal, in_range, promote, reciprocal, root
from .._math.rows import Rows
from . import sums
from .batching import any_member
from .fusing import held
from .sums import Multiply, Origins, Products

PILOT_ROWS = 32
RADIUS = 0.75  # they are kept if the correlations' eigenvalues are this near 1
# They are not even tried if neighbouring columns of the pilot have this mean squared correlation.
PILOT_CORRELATION = 0.3


def have_enough_rows(rows: Rows) -> bool:
    """With fewer, even independent columns are too correlated by chance."""
    m, d = rows.X.shape
    return bool(m >= d * max(12, 4 * d**0.25))


def _pilot(table: Array) -> Array:
    """A few rows, evenly spread."""
    return lax.slice_in_dim(table, 0, len(table), max(len(table) // PILOT_ROWS, 1))[:PILOT_ROWS]


def look_ahead(
    rows: Rows, scale: Array, multiply: Multiply, n_classes: int
) -> tuple[Origins, Array]:
    """Origins that float32 holds, and a guess that saves correlated data a wasted pass."""
    few = jax.tree.map(_pilot, rows)
    per_row = reciprocal(jnp.sum(few.present, dtype=float))
    X, y = promote((few.masked(few.X), few.masked(few.targets)))
    origins = jnp.sum(X, 0, keepdims=True) * per_row, jnp.sum(y, 0, keepdims=True) * per_row
    X = few.masked(X - origins[0])
    squares, neighbours = jnp.sum(X * X, 0), jnp.sum(X[:, 1:] * X[:, :-1], 0)
    correlation = jnp.mean(neighbours**2 * reciprocal(squares[1:] * squares[:-1]))
    if rows.weights is not None:
        origins = sums.means(rows, scale, multiply, n_classes)
    # Not a cast and back, which XLA deletes on a GPU.
    rounded = partial(lax.reduce_precision, exponent_bits=8, mantissa_bits=23)
    return (rounded(origins[0]), rounded(origins[1])), correlation < PILOT_CORRELATION


def tried(promising: Array, products: "partial[Products]", m: int) -> tuple[Products, Array]:
    """`products()` if any member is `promising`, and whether this member may keep them."""

    def attempt() -> tuple[Products, Array]:
        found = products()
        return found, promising & are_accurate(found, m)

    attempt = jax.jit(attempt)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt))
    return lax.cond(any_member(promising), attempt, lambda: blank)


def rounding(kept: Array) -> Any:
    return choose(kept, *(np.float64(np.finfo(kind).eps) for kind in (np.float32, np.float64)))


def are_accurate(found: Products, m: int) -> Array:
    """A proof without a factorisation: ‖E‖⁸ ≤ ‖E⁴‖², where E holds the correlations.

    With plenty of rows E is so small that the looser ‖E‖⁴ ≤ ‖E²‖² will do.
    """
    per_weight = reciprocal(jnp.sum(found.weights))
    xx = (found.xx - found.x.T @ (found.x * reciprocal(found.weights)[:, None])) * per_weight
    variances, plenty = diagonal(xx), m >= 4 * len(xx) ** 1.5
    unit = reciprocal(root(variances))
    excess = ((xx - as_diagonal(variances)) * unit * unit[:, None]).astype(jnp.float32)
    power = excess @ excess
    if not plenty:
        power = held(power)  # or XLA forms it again for each tile of the next product
        power = power @ power
    # Products must be far from both ends of float32's range, and the origin near the mean.
    near = diagonal(found.xx) * per_weight < 8 * variances
    yy = found.yy * per_weight - (found.y * per_weight) ** 2
    usable = in_range(variances**2, jnp.float32) & near, in_range(yy**2, jnp.float32) | (yy == 0)
    return jnp.all(jnp.concatenate(usable)) & (jnp.sum(power**2) < RADIUS ** (4 if plenty else 8))
