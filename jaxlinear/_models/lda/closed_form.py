"""Linear discriminant analysis in closed form."""

from typing import Any

from jax import Array

from ..._api import options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.messages import advice_for
from ..._api.padding import padded
from ..._api.result import key_names
from ..._factor import ROUTE_FOR, Route, summarise
from ..._factor.pairs import flagged_at_ties
from ..._math.rows import Rows
from .fit import LDAFit, check_options, component_count, from_summary, labelled
from .shrinkage import by_amount, ledoit_wolf


def lda(
    X: Data,
    y: Data,
    n_classes: int | str | None = None,
    *,
    n_components: int | None = None,
    weights: Data = None,
    priors: Data = None,
    shrinkage: Any = 0.0,
    method: str = "auto",
) -> LDAFit:
    """The directions w that maximise wᵀS_B w / wᵀS_W w, and the classifier that goes with them.

    Args:
        X: (m, d).
        y: (m,) labels: text or categories, which `predict` then returns, or integers from 0.
        n_classes: inferred if y is concrete. "distinct" takes any numbers as labels, such as ±1.
        n_components: how many directions to keep, at most min(n_classes − 1, m, d), which is the
            default. Predictions always use all of them.
        weights: (m,), relative. A row of weight zero is absent, whatever it holds.
        priors: (n_classes,), or a dict or series by class. They are relative, and by default the
            classes' shares of the weight.
        shrinkage: γ from 0 to 1 in (1 − γ)C + γ·tr(C)/d·I, or "auto" for Ledoit and Wolf's.
        method: "auto", or "fast" as for `ols`.

    >>> import jaxlinear as jl
    >>> jl.lda([[0], [2], [4], [6]], [0, 0, 1, 1]).predict([[2.9], [3.1]]).tolist()
    [0, 1]
    """
    table, classes, n_classes = labelled(X, y, weights, n_classes)
    k = component_count(n_components, n_classes, min(table.rows.X.shape))
    *amounts, auto = check_options(classes.table, n_classes, priors, shrinkage, table.dtype)
    route = ROUTE_FOR[options.auto_or_fast(method)]
    fit = discriminate(
        padded(table.rows), *amounts, auto=auto, n_classes=n_classes, k=k, route=route
    )
    return table.deliver(
        flagged_at_ties(fit, fit.eigenvalues),
        amounts={"priors": amounts[0]},
        advice=advice_for(method),
        **key_names(classes, "classes"),
    )


@compiled_fit("auto", "n_classes", "k", "route")
def discriminate(
    rows: Rows,
    priors: Array | None,
    shrinkage: Array | None,
    *,
    auto: bool,
    n_classes: int,
    k: int,
    route: Route = "deferred",
) -> LDAFit:
    rows, automatic = ledoit_wolf(rows, n_classes) if auto else (rows, None)
    summary = summarise(rows, n_classes, route)
    return from_summary(
        summary, automatic or by_amount(summary, shrinkage), priors, k, rows.X.dtype
    )
