"""Arrays in, arrays out: the only code that knows a device, a batch layout or a JAX internal.

`backend()` is the `Reference`, or a tuned subclass of it, for the platform being lowered for.
"""

from .attempts import fall_back, inside, one_by_one, retry, reusable, zero_unless
from .batching import any_member, varying_like
from .choice import backend_for
from .context import current as backend
from .elimination import Directions, extremes, of_triangle
from .fusing import dot, short_sum
from .launcher import launch
from .ordering import stable_order
from .primitive import outside_transformations, values_are_known
from .qr import (
    Triangle,
    add_rows,
    compress,
    compress_tall,
    householder,
    merge_stack,
    merge_triangles,
)
from .shards import fold, from_all_devices, on_any_mesh, over_row_shards
from .sharing import by_penalty, by_target, centred_sums
from .slabs import stack_over_slabs, sum_over_slabs
from .spectral import eigh, graded_axes, graded_eigh, svd
from .stepping import branch_unless_idle, steps_while
from .tiles import each, map_rows, mapped_in_tiles

__all__ = [
    "Directions",
    "Triangle",
    "add_rows",
    "any_member",
    "backend",
    "backend_for",
    "branch_unless_idle",
    "by_penalty",
    "by_target",
    "centred_sums",
    "compress",
    "compress_tall",
    "dot",
    "each",
    "eigh",
    "extremes",
    "fall_back",
    "fold",
    "from_all_devices",
    "graded_axes",
    "graded_eigh",
    "householder",
    "inside",
    "launch",
    "map_rows",
    "mapped_in_tiles",
    "merge_stack",
    "merge_triangles",
    "of_triangle",
    "on_any_mesh",
    "one_by_one",
    "outside_transformations",
    "over_row_shards",
    "retry",
    "reusable",
    "short_sum",
    "stable_order",
    "stack_over_slabs",
    "steps_while",
    "sum_over_slabs",
    "svd",
    "values_are_known",
    "varying_like",
    "zero_unless",
]
