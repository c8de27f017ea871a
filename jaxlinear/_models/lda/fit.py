"""The result of an LDA."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._api import arrays, inputs, keys, labels, matching, options
from ..._api.arrays import Data
from ..._api.fitting import fitting
from ..._api.keys import Keys
from ..._api.padding import padded, row_by_row
from ..._api.result import Result, guarded, keys_of, named, names_of, pytree
from ..._api.ties import flagged_at_ties
from ..._math.rows import Rows
from ..._moments import ClassMoments, for_members, n_features, sums_of
from ..._stats.stored import Stored, load
from .classes import Classes, weigh_classes
from .shrinkage import by_amount
from .solve import Discriminants, discriminants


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

    @property
    def classes(self) -> np.ndarray:
        """The label of each class: sorted keys, or else 0, 1, 2, ..."""
        return names_of(self).get("classes", np.arange(self.priors.shape[-1]))

    def transform(self, X: Data) -> Array:
        """X, (m, d), centred and projected on the directions: (m, k)."""
        return row_by_row(_transform, self, self._rows(X, "transform"))

    def decision_function(self, X: Data) -> Array:
        """Each class's linear score, (m, classes): its log-probability, less a row's constant."""
        return row_by_row(_decision_function, self, self._rows(X, "decision_function"))

    def predict_log_proba(self, X: Data) -> Array:
        """Log-probabilities, (m, classes)."""
        return row_by_row(_log_probabilities, self, self._rows(X, "predict_log_proba"))

    def predict_proba(self, X: Data) -> Array:
        """Probabilities, (m, classes)."""
        return row_by_row(_probabilities, self, self._rows(X, "predict_proba"))

    def predict(self, X: Data) -> Any:
        """The likeliest class of each row, (m,); −1 if the row or the fit is not finite.

        Text labels come back as a NumPy array, with None for −1. Inside a transformation they are
        their places in `classes`. Among "distinct" numbers, a negative one below all stands for −1.
        """
        return labels.decode(
            row_by_row(_predict, self, self._rows(X, "predict")), names_of(self).get("classes")
        )

    def score(self, X: Data, y: Data, *, weights: Data = None) -> Array:
        """The share of rows that are predicted right."""
        table = inputs.table(X, None, weights, like=self)
        table.look_up(y, "y", keys_of(self, "classes"))
        rows = table.rows._replace(X=self._rows(table.rows.X, "score"))
        with jax.transfer_guard_host_to_device("allow"):  # padded rows come from the host
            return _score(self, padded(rows))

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
        sums, n_classes = sums_of(m, ClassMoments), len(m.classes)
        if isinstance(shrinkage, str):
            raise ValueError(
                f"shrinkage is {shrinkage!r}, but 'auto' needs the rows; pass a number from 0 to 1"
            )
        *amounts, _ = check_options(m.classes, n_classes, priors, shrinkage, sums["size"][0].dtype)
        k = component_count(n_components, n_classes, n_features(m))
        fit = for_members(lambda sums: _from_moments(sums, *amounts, k=k), sums)
        fit = named(flagged_at_ties(fit, fit.eigenvalues), **names_of(m))
        inputs.report(fit)
        return fit

    def _rows(self, X: Data, method: str) -> Array:
        self._require_single(method)
        return inputs.new_rows(X, len(self._centre), self._centre, self.feature_names)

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


def lda_fit(found: Discriminants, classes: Classes) -> LDAFit:
    eigenvalues, directions, coef, status = found
    means = classes.centre + classes.offsets
    return LDAFit(directions, eigenvalues, means, classes.priors, status, classes.centre, coef)


@fitting("k")
def _from_moments(sums: Stored, priors: Array | None, shrinkage: Array | None, *, k: int) -> LDAFit:
    summary = load(sums)
    shrunk = by_amount(summary, shrinkage)
    classes = weigh_classes(summary, shrunk, priors)
    return lda_fit(discriminants(summary, shrunk, classes, k), classes)


def _less(X: Array, origin: Array) -> Array:
    return X - jnp.broadcast_to(origin, X.shape)


@guarded
def _transform(fit: LDAFit, X: Array) -> Array:
    return _less(X, fit._centre) @ fit.directions.T


def _log_priors(fit: LDAFit) -> Array:
    return jnp.where(fit.priors > 0, jnp.log(jnp.where(fit.priors > 0, fit.priors, 1)), -jnp.inf)


def _scores(fit: LDAFit, X: Array) -> Array:
    threshold = jnp.sum(fit._coef * _less(fit.means, fit._centre), 1) / 2 - _log_priors(fit)
    return _less(_less(X, fit._centre) @ fit._coef.T, threshold)


def _odds(fit: LDAFit, X: Array) -> Array:
    """The scores again, measured from each row's best class: a far class then costs no digits."""
    best = jnp.argmax(_scores(fit, X), -1)
    apart = jax.lax.map(
        lambda own: jnp.sum((fit._coef - own[0][None]) * (fit.means - own[1][None]), 1) / 2,
        (fit._coef, fit.means),
        batch_size=32,
    )
    own_mean, own_apart = (
        table.at[best].get(mode="clip", out_sharding=_like(best)) for table in (fit.means, apart)
    )
    return _less((X - own_mean) @ fit._coef.T - own_apart, -_log_priors(fit))


def _like(rows: Array) -> Any:
    """The sharding of a table gathered by `rows`, which an explicit mesh wants spelled out."""
    sharding = jax.typeof(rows).sharding
    return sharding if sharding.mesh.explicit_axes else None


_decision_function = guarded(_scores)
_log_probabilities = guarded(lambda fit, X: jax.nn.log_softmax(_odds(fit, X)))
_probabilities = guarded(lambda fit, X: jax.nn.softmax(_odds(fit, X)))


@jax.jit
def _predict(fit: LDAFit, X: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        odds = _odds(fit, X)
    return jnp.where(jnp.isfinite(jnp.max(odds, -1)), jnp.argmax(odds, -1).astype(jnp.int32), -1)


@jax.jit
def _score(fit: LDAFit, rows: Rows) -> Array:
    ids = jnp.asarray(rows.labels)
    predicted, weights = _predict(fit, rows.X), rows.row_weights()
    if rows.exponents is not None:
        heaviest = jnp.max(jnp.where(rows.present, rows.exponents, jnp.min(rows.exponents)))
        weights = jnp.ldexp(weights, rows.exponents - heaviest)
    weights /= jnp.max(weights)
    share = jnp.sum(jnp.where(predicted == ids, weights, 0)) / jnp.sum(weights)
    usable = rows.weights_valid & jnp.all((weights == 0) | ((predicted >= 0) & (ids >= 0)))
    return jnp.where(usable, share, 0 / usable.astype(share.dtype))
