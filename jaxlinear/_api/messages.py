"""Warnings that point at the user's own line."""

import inspect
import warnings
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
MOST_NAMED = 10


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    level, frame = 1, inspect.currentframe()
    while frame is not None and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, level)


def listing(items: list[str]) -> str:
    return ", ".join(items[:MOST_NAMED] + ["..."] * (len(items) > MOST_NAMED))
