"""What `vif` returns for a frame. Pickles name this module and class, so neither may move."""

import numpy as np

from .._api import tables


class _Named(np.ndarray):
    """An array that prints beside a frame's column names. What is derived from it does not."""

    names: tuple[str, ...] | None = None

    def __repr__(self) -> str:
        if self.names is None:
            return repr(np.asarray(self))
        return tables.table(self.names, {"vif": self})

    __str__ = __repr__
