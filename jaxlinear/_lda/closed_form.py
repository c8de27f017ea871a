"""Linear discriminant analysis in closed form."""

from functools import partial
from typing import Any

import jax
from jax import Array

from .._core import inputs
from .._core.inputs import Data
from .._core.result import warn
from .._core.rows import Rows
from .._kernels.shards import on_any_mesh
from .fit import LDAFit, check_options, component_count, lda_fit
from .shrinkage import prepare
from .solve import solve_tall
from .wide import solve_wide


def lda(
    X: Data,
    y: Data,
    n_classes: int | None = None,
    *,
    n_components: int | None = None,
    weights: Data = None,
    priors: Data = None,
    shrinkage: Any = 0.0,
) -> LDAFit:
    """The directions w that maximise wᵀS_B w / wᵀS_W w, and the classifier that goes with them.

    Args:
        X: (m, d).
        y: (m,) labels, integers from 0.
        n_classes: inferred if y is concrete.
        n_components: how many directions to keep, at most min(n_classes − 1, m, d), which is the
            default. Predictions always use all of them.
        weights: (m,), relative. A row of weight zero is absent, whatever it holds.
        priors: (n_classes,), relative; the classes' shares of the weight by default.
        shrinkage: γ from 0 to 1 in (1 − γ)C + γ·tr(C)/d·I, or "auto" for Ledoit and Wolf's.

    >>> import jaxlinear as jl
    >>> jl.lda([[0], [2], [4], [6]], [0, 0, 1, 1]).predict([[2.9], [3.1]]).tolist()
    [0, 1]
    """
    rows, n_classes = inputs.labelled(X, y, n_classes, weights)
    k = component_count(n_components, n_classes, min(rows.X.shape))
    options = check_options(n_classes, priors, shrinkage, rows.X.dtype)
    fit = _fit(rows, *options, n_classes=n_classes, k=k)
    warn(fit)
    return fit


@partial(jax.jit, static_argnames=("n_classes", "k"))
@on_any_mesh
def _fit(
    rows: Rows, priors: Array | None, shrinkage: Array | None, *, n_classes: int, k: int
) -> LDAFit:
    rows, amount = prepare(rows, n_classes, shrinkage)
    solve = solve_wide if rows.wide else solve_tall
    return lda_fit(*solve(rows, priors, amount, n_classes, k))
