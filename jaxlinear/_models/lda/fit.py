"""The result of an LDA."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._api import arrays, digests, inputs, keys, labels, matching, options
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.keys import Keys
from ..._api.padding import padded
from ..._api.predicting import for_each_row, formula_of, rounded_off
from ..._api.result import Result, digest_field, names_of, pytree, zeros_like
from ..._factor.pairs import flagged_at_ties
from ..._factor.tolerances import unrepresentable
from ..._linalg.small import short_max
from ..._math.arithmetic import nan_unless, promote, reciprocal, zero_unless
from ..._math.compensated import DoubleWord, exact, low_word, split
from ..._math.implicit import with_derivative_of
from ..._math.rows import Rows
from ..._moments import ClassMoments, fit_from, n_features, sums_of
from ..._stats.stored import Stored, load
from ..._stats.summary import Summary
from ..._status import Status, flag
from .classes import Classes, weigh_classes
from .rule import Rule, slopes_along
from .shrinkage import Shrunk, by_amount
from .solve import Discriminants, discriminants


@pytree
class LDAFit(Result):
    """A fitted linear discriminant.

    A row goes to the class with the largest log(prior) − ‖D(x − mean)‖²/2, where D is `directions`
    and any more that `n_components` left out.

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
    # The digits that rounding took off the directions, the means, (2, classes, d), and the priors.
    _low: tuple[Array, Array, Array]
    _dropped: Array | None  # the directions after the kth
    # Two words of (classes, d): what the directions miss of the scores' slopes. That is rounding,
    # but for a class whose prior is zero. The second word also carries the derivative that the
    # directions miss, as they do at a tie.
    _rest: tuple[Array, Array]
    # (classes + 1,): whole numbers that are labels, or else positions; then −1's label.
    _labels: Array
    _digest: Array = digest_field()

    @property
    def classes(self) -> np.ndarray:
        """The label of each class: sorted keys, or else 0, 1, 2, ..."""
        return self._classes(self.priors.shape[-1])

    def transform(self, X: Data) -> Array:
        """(X − priors @ means) @ directions.T, (m, k), for X of (m, d)."""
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
        their positions in `classes`. Among "distinct" numbers, a negative one below all stands
        for −1.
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
        return inputs.new_rows(X, self, self.means.shape[-1], self.means)

    def _stamp(self, names: dict[str, Any]) -> None:
        super()._stamp(names)
        if "classes" in names and (whole := digests.whole_numbers(names["classes"])) is not None:
            whole = np.append(whole, [min(int(whole.min()), 0) - 1])
            vars(self)["_labels"] = digests.overwritten(self._labels, True, whole)

    def _formula(self, dtype: Any) -> Rule:
        fields = self.directions, self.means, self.priors
        lows = [rounded_off(*pair, dtype) for pair in zip(fields, self._low, strict=True)]
        directions, priors = self.directions + lows[0], self.priors + lows[2]
        shares = priors * reciprocal(jnp.sum(priors))
        origin = lax.stop_gradient(self.means[jnp.argmax(priors)])
        offsets = ((self.means - origin) + lows[1][0]) + lows[1][1]
        shift = shares @ offsets
        dropped = directions[:0] if self._dropped is None else lax.stop_gradient(self._dropped)
        high, low = self._rest
        rest = lax.stop_gradient(high) + with_derivative_of(low, rounded_off(high, low, dtype))
        slopes = slopes_along(jnp.vstack([directions, dropped]), offsets - shift)
        slopes += rest - shares @ rest
        centre = origin[None], shift[None]
        return Rule(centre, offsets - shift, slopes, directions, priors, self._labels)

    def _upgrade(self, state: dict[str, Any]) -> None:
        """Releases up to 0.4 held the centre, the offsets and the slopes apart from the rest."""
        if "_rest" in state:
            return
        fields = self.directions, self.means, self.priors, state.pop("_centre"), state.pop("_coef")
        directions, means, priors, centre, slopes = (
            np.asarray(field, np.longdouble) for field in jax.device_get(fields)
        )
        dtype, low, means_low = self.means.dtype, 0 * directions, 0 * means
        if "_low" in state:
            centre_low, low, slopes_low, offsets_low = jax.device_get(self._low)
            means_low = (centre[..., None, :] - means) + jax.device_get(state.pop("_offsets"))
            means_low += np.sum(centre_low, -2, np.longdouble, keepdims=True) + offsets_low
            slopes += slopes_low
        else:  # releases up to 0.3
            places = np.append(np.arange(means.shape[-2]), -1).astype(np.int32)
            state["_labels"] = np.tile(places, (*self.batch_shape, 1))
            self._add_digest(state)

        def words(array: Any) -> tuple[Any, Any]:
            return array.astype(dtype), (array - array.astype(dtype)).astype(dtype)

        offsets = (means - centre[..., None, :]) + means_low
        offsets -= priors[..., None, :] @ offsets / priors.sum(-1)[..., None, None]
        directions += low
        *_, n_classes, d = means.shape
        spare = min(n_classes - 1, d) - directions.shape[-2]
        state["_low"] = low.astype(dtype), np.stack(words(means_low), -3), zeros_like(self.priors)
        state["_dropped"] = np.zeros((*self.batch_shape, spare, d), dtype) if spare else None
        state["_rest"] = words(slopes - offsets @ directions.mT @ directions)

    def __repr__(self) -> str:
        return self._describe("directions", "eigenvalues", "priors")


def labelled(X: Data, y: Data, weights: Data, n_classes: Any) -> tuple[inputs.Table, Keys, int]:
    """The table, its classes and their number."""
    table, classes, count = inputs.classified(X, y, weights, n_classes)
    if count < 2 and n_classes is None and classes.table is None:
        raise ValueError(
            "y holds no label above 0, but plain integers are positions from 0 and LDA needs two "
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
    """Build the result. `dtype` is the type that it will be rounded to."""
    (eigenvalues, every, slopes, status), (priors, centre, offsets, _) = found, classes
    k, most = len(eigenvalues), min(len(offsets) - 1, offsets.shape[1])
    every = jnp.pad(every[:most], [(0, max(most - len(every), 0)), (0, 0)])
    directions, dropped = every[:k], lax.stop_gradient(promote(split(exact(every[k:]), dtype)[0]))
    means, *means_low = split(DoubleWord(centre.high, centre.low + offsets), dtype, 3)
    rest = slopes - slopes_along(jnp.vstack([directions, dropped]), offsets)
    rest_high, rest_low = promote(split(exact(lax.stop_gradient(rest)), dtype))
    lost = unrepresentable(eigenvalues[0], dtype) | unrepresentable(
        short_max(jnp.abs(slopes).ravel()), dtype
    )
    return LDAFit(
        directions,
        eigenvalues,
        means,
        priors,
        status | flag(lost & classes.valid, Status.ILL_CONDITIONED),
        (low_word(directions, dtype), jnp.stack(means_low), low_word(priors, dtype)),
        dropped if k < most else None,
        (rest_high, with_derivative_of(rest, rest_low)),
        jnp.append(jnp.arange(len(offsets)), -1),
    )


def from_summary(
    summary: Summary, shrunk: Shrunk, priors: Array | None, k: int, dtype: Any
) -> LDAFit:
    classes = weigh_classes(summary, shrunk, priors)
    return lda_fit(discriminants(summary, shrunk, classes, k), classes, dtype)


@compiled_fit("k")
def _from_moments(sums: Stored, priors: Array | None, shrinkage: Array | None, *, k: int) -> LDAFit:
    summary = load(sums)
    return from_summary(summary, by_amount(summary, shrinkage), priors, k, sums["size"][0].dtype)


_transform = for_each_row(Rule.transform)
_decision_function = for_each_row(Rule.scores)
_log_probabilities = for_each_row(lambda rule, row: rule.posterior(row)[0])
_probabilities = for_each_row(lambda rule, row: rule.posterior(row)[1])
_predict = for_each_row(Rule.likeliest)
_predict_label = for_each_row(lambda rule, row: rule.labels[rule.likeliest(row)])


@compiled_fit()
def centre_and_slopes(fit: LDAFit) -> tuple[Array, Array]:
    """The centre, (d,), and the slopes of the classes' scores, (classes, d), for the estimator."""
    rule = formula_of(fit, fit.means.dtype)[0]
    return jnp.add(*rule.centre)[0], rule.slopes


@compiled_fit()
def _score(rows: Rows, fit: LDAFit) -> Array:
    rule, valid = formula_of(fit, rows.X.dtype)
    predicted = rule.likeliest(rows._replace(weights=None, labels=None))
    known = (predicted >= 0) & (rows.labels >= 0) & valid  # type: ignore[operator]
    weights = zero_unless(known, jnp.ones(len(known)) if rows.weights is None else rows.weights)
    weights = weights.astype(float)
    weights *= reciprocal(jnp.max(weights))
    right = jnp.sum(zero_unless(jnp.asarray(predicted == rows.labels), weights))
    share = right * reciprocal(jnp.sum(weights))
    return nan_unless(rows.weights_valid & jnp.all(known | ~rows.present), share)
