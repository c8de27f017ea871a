"""LDA with the shrinkage chosen by cross-validation."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from ..._api import arrays
from ..._api.arrays import Data
from ..._api.fitting import each, fitting, one_by_one, sum_over_slabs
from ..._api.folds import folds_of
from ..._api.padding import padded
from ..._api.result import Result, key_names, named, names_of, pytree
from ..._api.status import Status, flag, unless_invalid
from ..._api.ties import flagged_at_ties
from ..._factor import summarise
from ..._factor.tolerances import TRUSTED_ERROR
from ..._math.arithmetic import epsilon, promote, reciprocal
from ..._math.compensated import Pair
from ..._math.rows import Rows
from ..._stats import folds as folding
from ..._stats.folds import Folds
from .classes import weigh_classes
from .closed_form import from_rows
from .fit import LDAFit, check_options, component_count, labelled
from .shrinkage import by_amount
from .solve import whitening


@pytree
class LDACV(Result):
    """The outcome of `lda_cv`.

    Attributes:
        fit: `lda` on all rows, at `shrinkage`.
        shrinkage: the best one.
        scores: (shrinkages,), the mean of the folds' weighted error rates, so lower is better.
    """

    fit: LDAFit
    shrinkage: Array
    scores: Array

    @property
    def status(self) -> Array:  # type: ignore[override]
        """That of `fit`."""
        return self.fit.status

    def __repr__(self) -> str:
        return self._describe("shrinkage", "scores")


def lda_cv(
    X: Data,
    y: Data,
    shrinkages: Data,
    n_classes: int | str | None = None,
    *,
    folds: Data = 5,
    n_folds: int | str | None = None,
    n_components: int | None = None,
    weights: Data = None,
    priors: Data = None,
) -> LDACV:
    """`lda` at the one of `shrinkages` with the fewest held-out errors, or the larger of a tie.

    Args:
        shrinkages: (shrinkages,), each from 0 to 1.
        folds: a count, for that many folds stratified by class; or (m,) keys, or ids from 0.
        n_folds: how many fold ids there are; inferred if they are concrete.

    >>> import jaxlinear as jl
    >>> X, y = [[0], [1], [2], [3], [7], [8], [9], [10]], list("aaaabbbb")
    >>> float(jl.lda_cv(X, y, [0.25, 0.5], folds=2).shrinkage)
    0.5
    """
    table, classes, n_classes = labelled(X, y, weights, n_classes)
    rows = padded(table.rows)
    priors = check_options(classes.table, n_classes, priors, 0, table.dtype)[0]
    layout, ids = folds_of(folds, n_folds, table, rows)
    result = _search(
        rows,
        ids,
        arrays.grid(shrinkages, "shrinkages", table.dtype),
        priors,
        n_classes=n_classes,
        folds=layout,
        k=component_count(n_components, n_classes, min(table.rows.X.shape)),
    )
    result = dataclasses.replace(result, fit=flagged_at_ties(result.fit, result.fit.eigenvalues))
    table.deliver(result, amounts={"priors": priors}, **key_names(classes, "classes"))
    named(result.fit, **names_of(result))
    return result


@fitting("n_classes", "folds", "k")
def _search(
    rows: Rows,
    ids: Array | None,
    shrinkages: Array,
    priors: Array | None,
    *,
    n_classes: int,
    folds: Folds,
    k: int,
) -> LDACV:
    if ids is None:
        ids = folding.stratified(rows.present, jnp.asarray(rows.labels), n_classes, folds.count)
    frozen = lax.stop_gradient((rows, shrinkages, priors))  # a count of errors has no derivative
    rates, doubtful, used = one_by_one(
        lambda fold: _error_rates(*frozen, ids == fold, folds, n_classes), jnp.arange(folds.count)
    )
    scores = jnp.sum(rates, 0) / jnp.maximum(jnp.sum(used), 1)
    best = jnp.argmax(jnp.where(scores <= jnp.min(scores) + 64 * epsilon(scores), shrinkages, -1))

    fit = from_rows(rows, priors, shrinkages[best], auto=False, n_classes=n_classes, k=k)
    valid = folding.usable(ids, rows.present, folds.count) & jnp.all(
        (shrinkages >= 0) & (shrinkages <= 1)
    )
    valid &= fit.status != Status.INVALID_INPUT.value
    status = unless_invalid(valid, fit.status | flag(jnp.any(doubtful), Status.ILL_CONDITIONED))
    return LDACV(dataclasses.replace(fit, status=status), shrinkages[best], scores)


def _error_rates(
    rows: Rows,
    shrinkages: Array,
    priors: Array | None,
    held_out: Array,
    folds: Folds,
    n_classes: int,
) -> tuple[Array, Array, Array]:
    """One fold's rate for each shrinkage; whether any is in doubt; and whether it has rows."""
    train, test = rows.only(~held_out), folds.gathered(rows, held_out)
    summary = summarise(train, n_classes, "unrounded")
    classes = weigh_classes(summary, by_amount(summary, None), priors)

    def slopes(shrinkage: Array) -> tuple[Array, Array]:
        F, _, error = whitening(summary, by_amount(summary, shrinkage), classes)
        return classes.offsets @ F @ F.T, error > TRUSTED_ERROR

    def errors(slab: Rows, coefs: Array, centre: Pair, thresholds: Array) -> Array:
        X = slab.centred_X(centre)
        predicted = jnp.argmax(jnp.einsum("skd,md->skm", coefs, X) - thresholds[:, :, None], 1)
        return (predicted != slab.labels) @ promote(slab.row_weights())

    coefs, doubtful = each(slopes, shrinkages)
    thresholds = jnp.sum(coefs * classes.offsets, 2) / 2 - jnp.log(classes.priors)
    total = jnp.sum(promote(test.row_weights()))
    wrong = sum_over_slabs(
        errors, test, coefs, classes.centre, thresholds, extra_bytes=thresholds.size
    )
    return wrong * reciprocal(total), jnp.any(doubtful), total > 0
