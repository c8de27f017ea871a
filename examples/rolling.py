"""A Phillips curve that drifts: US inflation on unemployment and its own past, ten years at a time.

The quarterly series for 1959 to 2009 are from FRED and the Bureau of Labor Statistics, as
statsmodels ships them.
"""

import matplotlib.pyplot as plt
import pandas as pd
from statsmodels.datasets import macrodata

import jaxlinear as jl

economy = macrodata.load_pandas().data
X = pd.DataFrame(
    {"unemployment": economy["unemp"], "last quarter's inflation": economy["infl"].shift()}
)
y, complete = economy["infl"], jl.complete_rows(X)

whole = jl.ols(X, y, weights=complete)
print(jl.inference(whole, X, y, weights=complete, cov="HAC", lags=4))

fits = jl.rolling_ols(X, y, 40, weights=complete, min_rows=39)
slopes = pd.DataFrame(fits.to_table()).pivot(index="member", columns="term", values="coef")
slopes = slopes.set_index(economy["year"] + economy["quarter"] / 4)[list(X)]
print(slopes.dropna().iloc[::40].round(2))

ax = slopes.plot(xlabel="end of the window", ylabel="slope", figsize=(8, 4))
ax.axhline(0, color="0.6", linewidth=0.8)
ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
plt.savefig("rolling.png", dpi=110, bbox_inches="tight")
print("Saved rolling.png")
