"""How far one fit lies from another."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.descent.loop import Trace
from .._core.result import Batchable, is_concrete, pytree, show, static
from .._core.tables import table
from .._kernels.arithmetic import dot, length, reciprocal
from .._kernels.spectral import small_svd
from .._lda.fit import LDAFit
from .._pca.fit import PCAFit
from .._regression.fit import LinearFit

# What is compared, and what the table lists.
_FIELDS = {
    LinearFit: ("theta", "theta"),
    PCAFit: ("components", "explained_variance"),
    LDAFit: ("directions", "eigenvalues"),
}


@pytree
class Comparison(Batchable):
    """The distance between two fits. It prints as a table.

    Attributes:
        error: ‖θ − θ_ref‖ / ‖θ_ref‖ for regressions, and the largest of `angles` for PCA and LDA.
        angles: the principal angles between the two spans, in radians, largest first; else None.
        gaps: (steps,), the error after each step, if a trace was given; else None.
    """

    error: Array
    angles: Array | None
    gaps: Array | None
    _listed: tuple[Array, Array]
    _field: str = static()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; () unless batches were compared."""
        return tuple(self.error.shape)

    def __repr__(self) -> str:
        if not is_concrete(self) or self.batch_shape:
            return f"Comparison(error={show(self.error)})"
        reference, other = (np.asarray(part) for part in self._listed)
        names = [f"{self._field}{list(index)}" for index in np.ndindex(reference.shape)]
        columns = {"reference": reference, "other": other, "difference": other - reference}
        measure = "relative error" if self.angles is None else "largest principal angle (radians)"
        return f"{table(names, columns)}\n{measure}: {self.error:.3g}"


def compare(reference: Any, other: Any, trace: Trace | None = None) -> Comparison:
    """Measure `other` against `reference`, two fits of one kind and shape, or two batches.

    With the `trace` of a run that kept its iterates, the result has the gap at each step too.

    >>> import jaxlinear as jl
    >>> X, y = [[0], [1], [2]], [1, 3, 4]
    >>> bool(jl.compare(jl.ols(X, y), jl.ols_gd(X, y)[0]).error < 1e-5)
    True
    """
    if type(reference) not in _FIELDS or type(other) is not type(reference):
        raise TypeError(
            f"reference is a {type(reference).__name__} and other a {type(other).__name__}; pass "
            "two fits of one kind, and take an iterative one from its (fit, trace) pair"
        )
    shapes = [getattr(fit, _FIELDS[type(fit)][0]).shape for fit in (reference, other)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"reference has shape {shapes[0]} but other has {shapes[1]}; fit both to the same "
            "columns with the same options"
        )
    if trace is not None and trace.iterates is None:
        raise ValueError("trace has no iterates; run the fit with keep_iterates=True")
    return _compare(reference, other, None if trace is None else trace.iterates)


@jax.jit
def _compare(reference: Any, other: Any, iterates: Array | None) -> Comparison:
    if reference.batch_shape:
        return jax.vmap(_compare)(reference, other, iterates)
    compared, listed = _FIELDS[type(reference)]
    target = getattr(reference, compared)
    linear = isinstance(reference, LinearFit)

    def distances(found: Array) -> Array:
        found = found.astype(target.dtype)
        return _relative_error(target, found)[None] if linear else _angles(target, found)

    final = distances(getattr(other, compared))
    gaps = (
        None
        if iterates is None
        else lax.map(lambda found: distances(found)[0], iterates, batch_size=64)
    )
    both = getattr(reference, listed), getattr(other, listed)
    return Comparison(final[0], None if linear else final, gaps, both, listed)


def _relative_error(reference: Array, found: Array) -> Array:
    difference = length((found - reference).ravel())
    return jnp.where(difference == 0, 0, difference / length(reference.ravel()))


def _angles(reference: Array, found: Array) -> Array:
    """Sines resolve small angles and cosines large ones, so both are taken."""
    finite = jnp.all(jnp.isfinite(reference)) & jnp.all(jnp.isfinite(found))
    first, second = (_basis(lax.stop_gradient(rows)) for rows in (reference, found))
    overlap = dot(first, second.T)
    sines, cosines = small_svd(first - dot(overlap, second))[0], small_svd(overlap)[0]
    return jnp.where(finite, jnp.arctan2(sines, cosines[::-1]), jnp.nan)


def _basis(rows: Array) -> Array:
    """Orthonormal rows with the same span; zero rows, last, if there are too many."""
    return small_svd(rows * reciprocal(length(rows, 1))[:, None])[1]
