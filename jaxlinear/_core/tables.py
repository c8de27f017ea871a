"""Plain-text tables for results that print."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

MOST_ROWS = 60


def table(names: Sequence[str], columns: Mapping[str, Any]) -> str:
    """One line for each name. A long table loses its middle."""
    values = [np.ravel(column) for column in columns.values()]
    lines = [
        ["", *columns],
        *([name, *(f"{v[i]:.6g}" for v in values)] for i, name in enumerate(names)),
    ]
    if len(names) > MOST_ROWS:
        lines[MOST_ROWS // 2 : -MOST_ROWS // 2] = [["..."] * len(lines[0])]
    first, *widths = (max(map(len, cells)) for cells in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
    )
