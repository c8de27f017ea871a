"""One regression for each cut, colour and clarity of diamond."""

import pandas as pd
from _data import SIZES, diamonds

import jaxlinear as jl

frame = diamonds()
grades = frame[["cut", "color", "clarity"]].astype(str).agg(" ".join, axis=1)
fits = jl.ols_by_group(frame[SIZES], frame["price"], grades)  # warns of tiny groups
print(fits["Ideal E VS2"])

table = pd.DataFrame(fits.to_table())
print(table.query("term == 'carat' and status == 'OK'").head())
