"""One regression for each cut, colour and clarity of diamond."""

import numpy as np
from _data import SIZES, diamonds

import jaxlinear as jl

frame = diamonds()
grouped = frame.groupby(["cut", "color", "clarity"], observed=True)
fits = jl.ols_by_group(frame[SIZES], frame["price"], grouped.ngroup())  # warns of tiny groups
print(fits)

table = grouped.size().to_frame("rows").assign(per_carat=np.asarray(fits.coef[:, 0]))
print(table[np.asarray(fits.ok)].nlargest(5, "rows"))
