"""How work is cut up on each platform. The choice is made when a program is lowered."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from jax import lax

T = TypeVar("T")


class Plan(NamedTuple):
    tile_bytes: int  # how much data one step of a loop over members or rows takes
    retry_size: int  # how many members take the stable route at once
    on_host: bool  # branches are free, and LAPACK must get one matrix at a time


CPU = Plan(tile_bytes=2 << 20, retry_size=1, on_host=True)
ACCELERATOR = Plan(tile_bytes=512 << 20, retry_size=256, on_host=False)


def by_platform(run: Callable[..., T], *args: Any) -> T:
    """`run(plan, *args)` under the plan of the platform that the program is lowered for."""
    return lax.platform_dependent(*args, cpu=partial(run, CPU), default=partial(run, ACCELERATOR))


def piece_size(plan: Plan, count: int, item_bytes: int, extra_bytes: int = 0) -> int:
    """How many of `count` items go into each of about equal pieces. Each grows by `extra_bytes`."""
    # A piece has up to four live copies, and together they stay under a quarter of the data.
    budget = min(plan.tile_bytes, max(count * item_bytes // 28, plan.tile_bytes // 4))
    pieces = -(-count // max(budget // max(item_bytes + extra_bytes, 1), 1))
    return -(-count // max(pieces, 1))
