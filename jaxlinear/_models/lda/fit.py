"""The result of an LDA."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._api import arrays, digests, inputs, keys, labels, matching, options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.keys import Keys
from ..._api.padding import padded
from ..._api.predicting import centre_words, for_each_row
from ..._api.result import Result, digest_field, names_of, pytree, zeros_like
from ..._factor.pairs import flagged_at_ties
from ..._math.arithmetic import nan_unless, reciprocal, zero_unless
from ..._math.compensated import low_word, split
from ..._math.implicit import plus_tangent_of
from ..._math.rows import Rows
from ..._moments import ClassMoments, fit_from, n_features, sums_of
from ..._stats.stored import Stored, load
from ..._stats.summary import Summary
from ..._status import Status, has
from .classes import Classes, weigh_classes
from .shrinkage import Shrunk, by_amount
from .solve import Discriminants, discriminants

# A likelihood ratio is cut to e to this power, so that a derivative stays finite in float32.
MOST_LOG_RATIO = 60


@pytree
class LDAFit(Result):
    """A fitted linear discriminant.

    Attributes:
        directions: (k, d), each with unit within-class variance, the best first.
        eigenvalues: (k,), of S_W⁻¹S_B.
        means: (classes, d). An absent class has the overall mean.
        priors: (classes,). An absent class has 0.
        status: bits of `Status`.
    """

    directions: Array
    eigenvalues: Array
    means: Array
    priors: Array
    status: Array
    _centre: Array  # (d,)
    _coef: Array  # (classes, d): the slope of each class's score
    _offsets: Array  # (classes, d): the means less the centre
    # The digits that rounding took off the centre, (2, d), and the directions, slopes and offsets.
    _low: tuple[Array, Array, Array, Array]
    _labels: Array  # (classes + 1,): whole numbers that are labels, or else places; then −1's label
    _digest: Array = digest_field()

    @property
    def classes(self) -> np.ndarray:
        """The label of each class: sorted keys, or else 0, 1, 2, ..."""
        return self._classes(self.priors.shape[-1])

    def transform(self, X: Data) -> Array:
        """X, (m, d), centred and projected on the directions: (m, k)."""
        return _transform(self, self._rows(X, "transform"))

    def decision_function(self, X: Data) -> Array:
        """Each class's linear score, (m, classes): its log-probability, less a row's constant."""
        return _decision_function(self, self._rows(X, "decision_function"))

    def predict_log_proba(self, X: Data) -> Array:
        """Log-probabilities, (m, classes)."""
        return _log_probabilities(self, self._rows(X, "predict_log_proba"))

    def predict_proba(self, X: Data) -> Array:
        """Probabilities, (m, classes)."""
        return _probabilities(self, self._rows(X, "predict_proba"))

    def predict(self, X: Data) -> Any:
        """The likeliest class of each row, (m,); −1 if the row or the fit is not finite.

        Text labels come back as a NumPy array, with None for −1. Inside a transformation they are
        their places in `classes`. Among "distinct" numbers, a negative one below all stands for −1.
        """
        rows, table = self._rows(X, "predict"), names_of(self).get("classes")
        if table is not None:
            return labels.decode(_predict(self, rows), table)
        found = _predict_label(self, rows)
        if not arrays.is_traced(found):
            digests.require(
                self._lost("classes") <= 0,
                f"this LDAFit has {digests.LOST}, and with them its labels; for those take "
                "np.unique(y)[fit.predict_proba(X).argmax(-1)]",
            )
        return found

    def score(self, X: Data, y: Data, *, weights: Data = None) -> Array:
        """The share of rows that are predicted right."""
        table = inputs.table(X, None, weights, like=self)
        self._rows(table.rows.X, "score")
        table.look_up(y, "y", self, "classes")
        return _score(padded(table.rows), self)

    @classmethod
    def from_moments(
        cls,
        m: ClassMoments,
        *,
        n_components: int | None = None,
        priors: Data = None,
        shrinkage: Any = 0.0,
    ) -> "LDAFit":
        """`lda` from `class_moments`. A batch gives a batch."""
        sums = sums_of(m, ClassMoments)
        n_classes, by_name = sums["weight"][0].shape[-1], matching.labels_of(priors) is not None
        if isinstance(shrinkage, str):
            raise ValueError(
                f"shrinkage is {shrinkage!r}, but 'auto' needs the rows; pass a number from 0 to 1"
            )
        classes = m.classes if by_name else None
        *amounts, _ = check_options(classes, n_classes, priors, shrinkage, sums["size"][0].dtype)
        k = component_count(n_components, n_classes, n_features(m))
        fit = fit_from(m, _from_moments, *amounts, k=k)
        # Moments hold no labels as leaves, so any are as lost as text.
        if "classes" not in names_of(m):
            vars(fit)["_digest"] = digests.as_text(fit._digest, "classes")
        return inputs.report(flagged_at_ties(fit, fit.eigenvalues))

    def _rows(self, X: Data, method: str) -> Rows:
        self._require_single(method)
        return inputs.new_rows(X, self, len(self._centre), self._centre)

    def _stamp(self, names: dict[str, Any]) -> None:
        super()._stamp(names)
        if "classes" in names and (whole := digests.whole_numbers(names["classes"])) is not None:
            whole = np.append(whole, min(whole.min(), 0) - 1)
            vars(self)["_labels"] = digests.overwritten(self._labels, True, whole)

    def _upgrade(self, state: dict[str, Any]) -> None:
        if "_low" not in state:  # releases up to 0.3
            means, centre = jax.device_get((self.means, self._centre))
            state["_offsets"] = offsets = means - centre[..., None, :]
            lost = (means.astype(float) - centre[..., None, :] - offsets).astype(means.dtype)
            centre_low = np.stack([zeros_like(centre)] * 2, -2)
            state["_low"] = centre_low, zeros_like(self.directions), zeros_like(means), lost
            places = np.append(np.arange(means.shape[-2]), -1).astype(np.int32)
            state["_labels"] = np.tile(places, (*self.batch_shape, 1))
            self._add_digest(state)

    def __repr__(self) -> str:
        return self._describe("directions", "eigenvalues", "priors")


def labelled(X: Data, y: Data, weights: Data, n_classes: Any) -> tuple[inputs.Table, Keys, int]:
    """The table, its classes and their number."""
    table, classes, count = inputs.classified(X, y, weights, n_classes)
    if not isinstance(n_classes, str | None) and count != n_classes:
        raise ValueError(f"n_classes is {n_classes}, but y has {count} labels; leave it out")
    if count < 2 and n_classes is None and classes.table is None:
        raise ValueError(
            "y holds no label above 0, but plain integers are places from 0 and LDA needs two "
            "classes; for other labels pass n_classes='distinct'"
        )
    return table, classes, count


def component_count(n_components: int | None, n_classes: int, d: int) -> int:
    options.integer(n_classes, "n_classes", 2, why=", since LDA tells classes apart")
    most = min(n_classes - 1, d)
    if n_components is None:
        return most
    why = f", which {n_classes} classes and the shape of X allow"
    return options.integer(n_components, "n_components", 1, most, why)


def check_options(
    classes: Any, n_classes: int, priors: Data, shrinkage: Any, dtype: Any
) -> tuple[Array | None, Array | None, bool]:
    """The priors, the shrinkage if it is a number other than 0, and whether it is "auto"."""
    if priors is not None:
        names = range(n_classes) if classes is None else classes
        priors = matching.entries(priors, names, "priors", keys.spelt)
        priors = arrays.shaped(priors, "priors", (n_classes,), dtype)
    if shrinkage is None or isinstance(shrinkage, str):
        if shrinkage != "auto":
            raise ValueError(f"shrinkage is {shrinkage!r}; pass a number from 0 to 1, or 'auto'")
        return priors, None, True
    return priors, arrays.optional_amount(shrinkage, "shrinkage", dtype), False


def lda_fit(found: Discriminants, classes: Classes, dtype: Any) -> LDAFit:
    """`dtype` is the type that the fit will be rounded to."""
    (eigenvalues, directions, coef, status), offsets = found, classes.offsets
    centre, *centre_low = split(classes.centre, dtype, 3)
    low = jnp.vstack(centre_low), *(low_word(part, dtype) for part in (directions, coef, offsets))
    figures = directions, eigenvalues, classes.centre.value + offsets, classes.priors, status
    return LDAFit(*figures, centre[0], coef, offsets, low, jnp.append(jnp.arange(len(coef)), -1))  # type: ignore[arg-type]


def from_summary(
    summary: Summary, shrunk: Shrunk, priors: Array | None, k: int, dtype: Any
) -> LDAFit:
    classes = weigh_classes(summary, shrunk, priors)
    return lda_fit(discriminants(summary, shrunk, classes, k), classes, dtype)


@compiled_fit("k")
def _from_moments(sums: Stored, priors: Array | None, shrinkage: Array | None, *, k: int) -> LDAFit:
    summary = load(sums)
    return from_summary(summary, by_amount(summary, shrinkage), priors, k, sums["size"][0].dtype)


def _centred(fit: LDAFit, rows: Rows) -> tuple[Array, Array, Array]:
    """X and the class means less the centre, and the slopes of the scores."""
    centre_low, _, coef_low, offsets_low = fit._low
    X = rows.centred_X(centre_words(fit._centre, centre_low))
    return X, fit._offsets + offsets_low, fit._coef + coef_low


@for_each_row
def _transform(fit: LDAFit, row: Rows) -> Array:
    return _centred(fit, row)[0] @ (fit.directions + fit._low[1]).T


def _log_priors(fit: LDAFit) -> Array:
    return jnp.where(fit.priors > 0, jnp.log(jnp.where(fit.priors > 0, fit.priors, 1)), -jnp.inf)


def _scores(fit: LDAFit, rows: Rows) -> Array:
    X, offsets, coef = _centred(fit, rows)
    return X @ coef.T - (jnp.sum(coef * offsets, 1) / 2 - _log_priors(fit))


def _log_likelihoods(fit: LDAFit, rows: Rows) -> Array:
    """Measured from each row's best class, so that a far class costs no digits."""
    (X, offsets, coef), best = _centred(fit, rows), jnp.argmax(_scores(fit, rows), 1)
    apart = jax.lax.map(
        lambda own: jnp.sum((coef - own[0]) * (offsets - own[1]), 1) / 2,
        (coef, offsets),
        batch_size=32,
    )
    return (X - offsets[best]) @ coef.T - apart[best]


def _posterior(fit: LDAFit, rows: Rows) -> tuple[Array, Array]:
    """Log-probabilities and probabilities, with their derivatives at a prior of zero."""
    likelihoods = _log_likelihoods(fit, rows)
    odds = likelihoods + _log_priors(fit)
    logs = jax.nn.log_softmax(odds)

    def of_zero_priors(inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        priors, ratios, probabilities = inputs
        gained = zero_unless(priors == 0, priors) * jnp.exp(jnp.minimum(ratios, MOST_LOG_RATIO))
        total = jnp.sum(gained, 1, keepdims=True)
        return -total + 0 * gained, gained - total * probabilities

    ratios = likelihoods - jax.nn.logsumexp(odds, 1, keepdims=True)
    found = logs, jnp.exp(logs)
    return plus_tangent_of(of_zero_priors, found, (fit.priors, ratios, found[1]))


def _likeliest(fit: LDAFit, rows: Rows) -> Array:
    odds = _log_likelihoods(fit, rows) + _log_priors(fit)
    return jnp.where(jnp.isfinite(jnp.max(odds, 1)), jnp.argmax(odds, 1), -1)


_decision_function = for_each_row(_scores)
_log_probabilities = for_each_row(lambda fit, row: _posterior(fit, row)[0])
_probabilities = for_each_row(lambda fit, row: _posterior(fit, row)[1])
_predict = for_each_row(_likeliest)


@for_each_row
def _predict_label(fit: LDAFit, row: Rows) -> Array:
    return fit._labels[_likeliest(fit, row)]


@compiled_fit()
def _score(rows: Rows, fit: LDAFit) -> Array:
    predicted = _likeliest(fit, rows._replace(weights=None, labels=None))
    known = (predicted >= 0) & (rows.labels >= 0) & ~has(fit.status, Status.INVALID_INPUT)  # type: ignore[operator]
    weights = zero_unless(known, jnp.ones(len(known)) if rows.weights is None else rows.weights)
    weights = weights.astype(float)
    weights *= reciprocal(jnp.max(weights))
    right = jnp.sum(zero_unless(jnp.asarray(predicted == rows.labels), weights))
    share = right * reciprocal(jnp.sum(weights))
    return nan_unless(rows.weights_valid & jnp.all(known | ~rows.present), share)
