"""JAX's machinery, with no mathematics: the primitive, control flow, chunks, blocks and shards."""

from .blocks import is_large, overwrite_columns, stack_rows, sum_rows
from .chunks import chunked_vmap, map_rows
from .control import (
    any_member,
    batch_last,
    fallback_if,
    is_symbolic,
    lapack,
    size_in_bytes,
    varying_like,
)
from .platform import platform, platform_named
from .primitive import outside_transformations, values_are_known
from .program import run_in_float64
from .shards import fold, from_all_devices, on_any_mesh, over_shards
from .sharing import by_penalty, by_target, by_weights

__all__ = [
    "any_member",
    "batch_last",
    "by_penalty",
    "by_target",
    "by_weights",
    "chunked_vmap",
    "fallback_if",
    "fold",
    "from_all_devices",
    "is_large",
    "is_symbolic",
    "lapack",
    "map_rows",
    "on_any_mesh",
    "outside_transformations",
    "over_shards",
    "overwrite_columns",
    "platform",
    "platform_named",
    "run_in_float64",
    "size_in_bytes",
    "stack_rows",
    "sum_rows",
    "values_are_known",
    "varying_like",
]
