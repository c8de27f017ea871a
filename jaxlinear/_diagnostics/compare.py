"""How far one fit lies from another."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._api import arrays, digests, matching
from .._api.fitting import compiled_fit
from .._api.matching import Names
from .._api.result import Batchable, is_concrete, named, names_of, pytree, show, static
from .._api.tables import table, terms
from .._descent.any_loss import Minimum
from .._descent.trace import Trace
from .._factor.pairs import singular_axes
from .._math.arithmetic import nan_unless, norm, promote, reciprocal
from .._models.lda.fit import LDAFit
from .._models.pca.fit import PCAFit
from .._models.regression.fit import LinearFit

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
        gaps: (steps,), the error after each step, if a trace with iterates was given; else None.
        excess_loss: (steps,), a given trace's loss above the least that it reached; else None.
    """

    error: Array
    angles: Array | None
    gaps: Array | None
    excess_loss: Array | None
    _listed: tuple[Array, Array]
    _field: str = static()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; () unless batches were compared."""
        return tuple(self.error.shape)

    def _upgrade(self, state: dict[str, Any]) -> None:
        state.setdefault("excess_loss", None)  # releases up to 0.4

    def __repr__(self) -> str:
        if not is_concrete(self) or self.batch_shape:
            return f"Comparison(error={show(self.error)})"
        (reference, other), error = jax.device_get((self._listed, self.error))
        numbered = [f"{self._field}{list(index)}" for index in np.ndindex(reference.shape)]
        names = names_of(self).get("terms", numbered)
        columns = {"reference": reference, "other": other, "difference": other - reference}
        measure = "relative error" if self.angles is None else "largest principal angle (radians)"
        text = f"{table(names, columns)}\n{measure}: {error:.3g}"
        if self.gaps is not None or self.excess_loss is None:
            return text
        excess = jax.device_get(self.excess_loss)
        steps = 10 ** np.arange(len(str(len(excess))))
        course = ", ".join(f"{excess[step - 1]:.3g} at step {step}" for step in steps)
        hint = "for the error at each step, run the fit with keep_iterates=True"
        return f"{text}\nloss above its least: {course}\n{hint}"


def compare(reference: Any, other: Any, trace: Trace | None = None) -> Comparison:
    """Measure `other` against `reference`, two fits of one kind and shape.

    Either may be a batch, such as a sweep of learning rates, and a regression may be a bare θ.
    The result of `descend` counts as one long θ, and so does a pytree beside it.

    With the `trace` of a run, the result has the loss above its least at each step too, and if the
    run kept its iterates the error at each step.

    >>> import jaxlinear as jl
    >>> X, y = [[0], [1], [2]], [1, 3, 4]
    >>> bool(jl.compare(jl.ols(X, y), jl.ols_gd(X, y)[0]).error < 1e-5)
    True
    """
    if isinstance(reference, Minimum) or isinstance(other, Minimum):
        if trace is not None and trace.iterates is not None:
            trace = dataclasses.replace(trace, iterates=_flat(trace.iterates, trace.loss.ndim))
        reference, other = map(_as_theta, (reference, other))
    fits = [fit for fit in (reference, other) if type(fit) in _FIELDS]
    kinds = {type(fit) if type(fit) in _FIELDS else LinearFit for fit in (reference, other)}
    pairs = [
        fit for fit in (reference, other) if isinstance(fit, tuple) and isinstance(fit[-1], Trace)
    ]
    strangers = [
        fit for fit in (reference, other) if isinstance(fit, Batchable) and fit not in fits
    ]
    if len(kinds) > 1 or pairs or strangers:
        raise TypeError(
            f"reference is a {type(reference).__name__} and other a {type(other).__name__}; pass "
            "two fits of one kind, and take an iterative one from its (fit, trace) pair"
        )
    fields = _FIELDS[kinds.pop()]
    sides = [
        [
            getattr(fit, field) if type(fit) in _FIELDS else arrays.floats(fit, name)
            for field in fields
        ]
        for fit, name in [(reference, "reference"), (other, "other")]
    ]
    iterates = None if trace is None else trace.iterates
    if len(fits) == 2 and reference.feature_names and other.feature_names:
        sides[1], iterates = _in_order(other, sides[1], iterates, reference.feature_names)
    elif len(fits) == 2:
        first, second = (digests.entry(fit._digest, "feature_names") for fit in fits)
        if is_concrete((first, second)) and first.any() and second.any():
            digests.require(
                first.flat[0] == second.flat[0],
                f"reference and other were fitted to columns of different names or orders, and one "
                f"has {digests.LOST}; fit both to the same columns",
            )
    shapes = [side[0].shape for side in sides]
    axes = (
        getattr(fits[0], fields[0]).ndim - len(fits[0].batch_shape)
        if fits
        else min(map(len, shapes))
    )
    batches = [shape[:-axes] for shape in shapes]
    if shapes[0][-axes:] != shapes[1][-axes:] or (all(batches) and batches[0] != batches[1]):
        raise ValueError(
            f"reference has shape {shapes[0]} but other has {shapes[1]}; fit both to the same "
            "columns with the same options"
        )

    measure = partial(_compare, field=fields[1])
    for _ in max(batches, key=len):
        measure = jax.vmap(measure, [0 if batches[side] else None for side in (0, 1, 1, 1)])
    found = measure(*sides, iterates, None if trace is None else trace.loss)
    for fit in fits:
        if isinstance(fit, LinearFit) and fit.feature_names and axes == 1:
            named(found, terms=terms(fit.feature_names, 0, fit._has_intercept))
    return found


def _flat(params: Any, batch_axes: int) -> Array:
    leaves = (arrays.floats(leaf, "params") for leaf in jax.tree.leaves(params))
    return jnp.concatenate([leaf.reshape(*leaf.shape[:batch_axes], -1) for leaf in leaves], -1)


def _as_theta(side: Any) -> Any:
    if isinstance(side, Minimum):
        return _flat(side.params, len(side.batch_shape))
    return side if isinstance(side, Batchable) else _flat(side, 0)


def _in_order(fit: Any, side: list[Array], iterates: Any, wanted: Names) -> tuple[list[Array], Any]:
    """The arrays of `fit`, with its features in the order that is `wanted`."""
    alike = len(wanted) == len(fit.feature_names)
    if not alike or (order := matching.places_of(wanted, fit.feature_names, "other")) is None:
        return side, iterates
    if not isinstance(fit, LinearFit):
        directions, iterates = jax.tree.map(lambda a: a[..., np.array(order)], (side[0], iterates))
        return [directions, side[1]], iterates
    places = np.r_[: fit._has_intercept, np.add(order, fit._has_intercept)].astype(int)
    axis = len(fit.batch_shape) - fit.coef.ndim
    return jax.tree.map(lambda a: jnp.take(a, places, axis), (side, iterates))


@compiled_fit("field")
def _compare(
    reference: list[Array],
    other: list[Array],
    iterates: Array | None,
    loss: Array | None,
    *,
    field: str,
) -> Comparison:
    (target, listed), linear = promote(reference), field == "theta"

    def distances(found: Array) -> Array:
        return _relative_error(target, found)[None] if linear else _angles(target, found)

    final, gaps = distances(other[0]), None
    if iterates is not None:
        gaps = lax.map(lambda found: distances(found)[0], iterates, batch_size=64)
    excess = None if loss is None else loss - jnp.min(loss)
    return Comparison(final[0], None if linear else final, gaps, excess, (listed, other[1]), field)


def _relative_error(reference: Array, found: Array) -> Array:
    difference = norm((found - reference).ravel())
    return jnp.where(difference == 0, 0, difference / norm(reference.ravel()))


def _angles(reference: Array, found: Array) -> Array:
    """Sines resolve small angles and cosines large ones, so both are taken."""
    finite = jnp.all(jnp.isfinite(reference)) & jnp.all(jnp.isfinite(found))
    first, second = (_basis(lax.stop_gradient(rows)) for rows in (reference, found))
    overlap = first @ second.T
    sines, cosines = singular_axes(first - overlap @ second)[0], singular_axes(overlap)[0]
    return nan_unless(finite, jnp.arctan2(sines, cosines[::-1]))


def _basis(rows: Array) -> Array:
    """Orthonormal rows with the same span; zero rows, last, if there are too many."""
    return singular_axes(rows * reciprocal(norm(rows, 1))[:, None])[1]
