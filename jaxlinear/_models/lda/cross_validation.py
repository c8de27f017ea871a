"""LDA with the shrinkage chosen by cross-validation."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._api import arrays
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.padding import padded
from ..._api.result import Result, key_names, named, names_of, pytree
from ..._backend import chunked_vmap, fallback_if, sum_rows
from ..._factor import summarise
from ..._factor.pairs import flagged_at_ties
from ..._factor.tolerances import TRUSTED_ERROR
from ..._math.arithmetic import epsilon, promote, reciprocal
from ..._math.compensated import DoubleWord
from ..._math.rows import Rows
from ..._stats.summary import Summary
from ..._status import Status, flag, unless_invalid
from .. import folds as folding
from ..folds import Folds, folds_of
from .classes import weigh_classes
from .fit import LDAFit, check_options, component_count, from_summary, labelled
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
        """The status of `fit`."""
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
    result = table.deliver(result, amounts={"priors": priors}, **key_names(classes, "classes"))
    named(result.fit, **names_of(result))
    return result


@compiled_fit("n_classes", "folds", "k")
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
    # A count of errors has no derivative.
    search = _Search(
        *lax.stop_gradient((shrinkages, priors)), ids, folds, n_classes, rows.X.shape[1]
    )
    if rows.wide:
        summary = summarise(rows, n_classes)
        rates, doubtful, used = search.of_wide_rows(*lax.stop_gradient((rows, summary)))
    else:
        sums = folding.fold_sums(rows, ids, folds, n_classes)
        summary = sums.summary_of(rows)
        rates, doubtful, used = sums.map(partial(search.of_fold, sums.rows, search.shrinkages, 0))
    scores = jnp.sum(rates, 0) / jnp.maximum(jnp.sum(used), 1)
    best = jnp.argmax(jnp.where(scores <= jnp.min(scores) + 64 * epsilon(scores), shrinkages, -1))

    fit = from_summary(summary, by_amount(summary, shrinkages[best]), priors, k, rows.X.dtype)
    valid = folding.usable(ids, rows.present, folds.count) & jnp.all(
        (shrinkages >= 0) & (shrinkages <= 1)
    )
    valid &= fit.status != Status.INVALID_INPUT.value
    status = unless_invalid(valid, fit.status | flag(jnp.any(doubtful), Status.ILL_CONDITIONED))
    return LDACV(dataclasses.replace(fit, status=status), shrinkages[best], scores)


class _Search(NamedTuple):
    shrinkages: Array
    priors: Array | None
    ids: Array
    folds: Folds
    n_classes: int
    n_features: int

    def of_fold(
        self, rows: Rows, shrinkages: Array, error: Any, fold: Array, train: Summary, _: Any
    ) -> tuple[Array, Array, Array]:
        """The error rate for each shrinkage; whether each is in doubt; and whether it has rows.

        `shrinkages` is a vector or one number. `error` is that of the rows' products.
        """
        test = self.folds.gathered(rows, self.ids == fold)
        classes = weigh_classes(train, by_amount(train, None), self.priors)

        def slopes(shrinkage: Array) -> tuple[Array, Array]:
            shrunk = by_amount(train, shrinkage, self.n_features)
            F, _, own, _ = whitening(train, shrunk, classes)
            own += 0 if shrunk.target is None else error * reciprocal(shrunk.target[0])
            return classes.offsets @ F @ F.T, own > TRUSTED_ERROR

        def errors(block: Rows, coefs: Array, centre: DoubleWord, thresholds: Array) -> Array:
            scores = jnp.einsum("...kd,md->...km", coefs, block.centred_X(centre))
            predicted = jnp.argmax(scores - thresholds[..., None], -2)
            return (predicted != block.labels) @ promote(block.row_weights())

        coefs, doubtful = (
            chunked_vmap(slopes, shrinkages) if shrinkages.ndim else slopes(shrinkages)
        )
        thresholds = jnp.sum(coefs * classes.offsets, -1) / 2 - jnp.log(classes.priors)
        total = jnp.sum(promote(test.row_weights()))
        wrong = sum_rows(
            errors, test, coefs, classes.centre, thresholds, extra_bytes=thresholds.size
        )
        return wrong * reciprocal(total), doubtful, total > 0

    def of_wide_rows(self, rows: Rows, summary: Summary) -> tuple[Array, Array, Array]:
        """Shrunk LDA is the same in any orthonormal basis, so one Gram matrix serves all folds."""
        (reduced, error), shrunk = folding.in_their_span(rows, summary), self.shrinkages > 0
        sums = folding.fold_sums(reduced, self.ids, self.folds, self.n_classes)
        rates, doubtful, used = sums.map(
            partial(self.of_fold, reduced, jnp.where(shrunk, self.shrinkages, 1), error)
        )

        def refitted(shrinkage: Array, fold: Array) -> tuple[Array, Array]:
            train = summarise(rows.only(self.ids != fold), self.n_classes)
            return self.of_fold(rows, shrinkage, 0, fold, train, None)[:2]

        def mended(own: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            """Refit from the rows if nothing is shrunk, or if a far row swamps the Gram matrix."""
            shrinkage, rates, doubtful = own
            return fallback_if(
                (shrinkage == 0) | jnp.any(doubtful),
                (rates, doubtful),
                lambda: lax.map(partial(refitted, shrinkage), jnp.arange(self.folds.count)),
            )

        rates, doubtful = lax.map(mended, (self.shrinkages, rates.T, doubtful.T))
        return rates.T, doubtful.T, used
