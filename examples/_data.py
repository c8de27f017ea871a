"""The diamonds data from ggplot2, as plotnine ships it."""

import pandas as pd
from plotnine.data import diamonds as _shipped

SIZES = ["carat", "depth", "table", "x", "y", "z"]


def diamonds() -> pd.DataFrame:
    """All but the 20 diamonds with a side of zero."""
    return _shipped.query("x > 0 and y > 0 and z > 0")
