"""The error for data that is not real numbers, with a remedy that suits it and its argument."""

import datetime
import re
from typing import Any

import numpy as np

_SPELT_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")


def not_numbers(name: str, example: Any) -> TypeError:
    if isinstance(example, str | bytes):
        example = example if isinstance(example, str) else example.decode("latin1")
        what, remedy = "text", _for_text(name, example)
    elif isinstance(example, complex | np.complexfloating):
        what, remedy = "complex numbers", "pass the real and imaginary parts as separate columns"
    elif isinstance(example, datetime.timedelta | np.timedelta64):
        what, remedy = "durations", "convert them to numbers, such as t.dt.total_seconds()"
    elif isinstance(example, datetime.date | np.datetime64):
        what, remedy = "dates", "convert them to numbers, such as (t - t.min()).dt.days"
    else:
        what, remedy = f"objects ({type(example).__name__})", "pass one number in each cell"
    return TypeError(
        f"{name} must hold real numbers but holds {what} such as '{example}'; {remedy}"
    )


def _for_text(name: str, example: str) -> str:
    if _SPELT_NUMBER.fullmatch(example):
        return "encode it as the numbers that it spells, with astype(float) or polars' cast(float)"
    if name.endswith("of X"):
        return (
            "drop it, or encode its categories as numbers, with pd.get_dummies(X, drop_first=True) "
            "or polars' X.to_dummies(column, drop_first=True)"
        )
    if name == "X":
        return "encode it with pd.get_dummies(pd.DataFrame(X).infer_objects(), drop_first=True)"
    if name == "y" or name.endswith("of y"):
        return "if these are classes, fit them with jl.lda(X, y)"
    return "pass numbers"
