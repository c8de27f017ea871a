"""Ragged groups: rows are put in order of group, and cut into short chunks of one group each."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._kernels import qr
from .._kernels.arithmetic import reciprocal
from .._kernels.batching import tiled
from .._kernels.compensated import Pair, exact, two_sum
from .rows import Rows
from .summary import Summary, differentiable_summary, spread
