"""The one summary of a descent's rows. It prepares the run, and afterwards judges it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._factor.routes import frozen_summary, matrix_free
from .._math.arithmetic import is_float
from .._math.rows import Rows
from .._stats.summary import Summary
from .._stats.tangents import differentiable

MOMENT_FEATURES = 256  # up to here a d×d matrix costs less than the first few passes over the rows

Packed = Any  # a summary's floats as their bits, which the loop's type cannot round


def steps_on_moments(rows: Rows) -> bool:
    """With few features the steps work on the covariance, and otherwise on the rows."""
    return rows.X.shape[1] <= (32 if rows.wide else MOMENT_FEATURES)


def summarise_for_steps(
    rows: Rows, n_classes: int = 1, packed: Packed = None
) -> tuple[Summary, Packed]:
    """The summary, with its derivative. If it is given `packed`, the rows are not summed again."""
    if packed is None:
        # A triangle only for float64 data, so that every platform packs the same arrays.
        whole: Any = "auto" if rows.X.dtype == np.float64 else "sums"
        frozen = frozen_summary(rows, n_classes, whole if steps_on_moments(rows) else "rows")
        # Float64 data's sums pass as they are: a TPU may refuse to show their bits.
        packed = frozen if rows.X.dtype == np.float64 else jax.tree.map(_bits, frozen)
    else:
        frozen = jax.tree.map(_float, packed)
    summary = differentiable(frozen, rows)
    return summary if steps_on_moments(rows) else matrix_free(summary, rows), packed


def _bits(leaf: Array) -> Array:
    """Two words. A cast to narrower ones would do, but not in an export with a symbolic batch."""
    if not is_float(leaf):
        return leaf
    bits = lax.bitcast_convert_type(leaf, np.dtype(f"u{leaf.dtype.itemsize}"))
    return jnp.stack([bits, bits >> 32], -1).astype(np.uint32)


def _float(leaf: Array) -> Array:
    if leaf.dtype != np.uint32:
        return leaf
    words = leaf.astype(jax.dtypes.canonicalize_dtype(np.uint64))
    bits = words[..., 0] | words[..., 1] << 32
    return lax.bitcast_convert_type(bits, jax.dtypes.canonicalize_dtype(float))
