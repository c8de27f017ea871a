"""The covariance of the coefficients, and tests of linear restrictions on them."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._api import arrays, frames, matching
from ..._api.arrays import Data
from ..._api.fitting import compiled_fit
from ..._api.messages import explain
from ..._api.result import Result, keys_of, pytree
from ..._factor.inverse import invert_sums
from ..._factor.tolerances import SUM_ROUNDINGS, TRUSTED_ERROR
from ..._math.arithmetic import (
    as_diagonal,
    diagonal,
    epsilon,
    finite_or_zero,
    nan_unless,
    norm,
    promote,
    reciprocal,
    zero_unless,
)
from ..._status import Status, flag, has, unless_invalid
from .design import RowSpace
from .distributions import f_tail

Inference = Any  # of `result.py`, which builds on this module

_ADVICE = {
    Status.RANK_DEFICIENT: (
        "restrictions repeat one another, or the data or its clusters cannot decide so many; drop "
        "some, and see the causes of the inference"
    ),
    Status.ILL_CONDITIONED: (
        "under two digits can be trusted; see the causes of the inference, or use float64"
    ),
}


@pytree
class WaldTest(Result):
    """The outcome of `Inference.wald`.

    Attributes:
        f_value, p_value: (), or (targets,). They are NaN if the test is undefined.
        status: bits of `Status`, with those of the inference.
    """

    f_value: Array
    p_value: Array
    status: Array

    def _explain(self, status: np.ndarray) -> str:
        return explain(status, keys_of(self).table, _ADVICE)

    def __repr__(self) -> str:
        return self._describe("f_value", "p_value")


def checked(R: Data, value: Data, terms: tuple[str, ...], dtype: Any) -> tuple[Array, Array]:
    """Check R and the value, and return them as (q, p) and (q,)."""
    if isinstance(R, Mapping):
        R = {str(name): entry for name, entry in R.items()}
        if strangers := [name for name in R if name not in terms]:
            raise ValueError(f"R names {strangers[0]!r}, but the terms are {', '.join(terms)}")
        zeros = np.zeros(np.shape(next(iter(R.values()), 0)), np.float32)
        R = dict.fromkeys(terms, zeros) | R
    match = matching.entries if frames.column_names(R, "R") is None else matching.columns
    R = arrays.numeric(match(R, terms, "R"), "R")
    if R.ndim not in (1, 2) or R.shape[-1] != len(terms) or not R.size:
        first = ", the intercept's first" * (terms[0] == "intercept")
        raise ValueError(
            f"R has shape {R.shape}, but theta has {len(terms)} entries; give each restriction "
            f"{len(terms)} columns{first}"
        )
    R, value = arrays.cast(R.reshape(-1, len(terms)), dtype), arrays.numeric(value, "value")
    if value.shape not in ((), R.shape[:1]):
        raise ValueError(f"value has shape {value.shape}; pass one number, or {len(R)}")
    return arrays.on_device(R), arrays.on_device(arrays.cast(value, dtype))


def _slopes_of(R: Array, result: Inference) -> tuple[Array, Array]:
    """R θ as a part of the fitted mean, (q, 1), and a combination of the slopes, (q, d)."""
    d = len(result._centre)
    of_intercept = R[:, :1] if R.shape[1] > d else jnp.zeros_like(R[:, :1])
    return of_intercept, R[:, -d:] - of_intercept * result._centre


@compiled_fit()
def covariance(result: Inference) -> Array:
    result, p = promote(result), len(result.theta)
    of_intercept, slopes = _slopes_of(jnp.eye(p), result)
    contrasts = jnp.hstack([of_intercept, slopes @ result._whiten])
    found = contrasts @ finite_or_zero(result._covariance) @ contrasts.T
    found = jnp.moveaxis(found, 0, -1) * result._target_unit**2
    known = ~jnp.isnan(result.stderr).reshape(p, -1)
    return nan_unless(known & known[:, None], found).reshape(p, *result.theta.shape)


@compiled_fit()
def test(result: Inference, R: Array, value: Array) -> WaldTest:
    eps, (p, *target_shape), result = epsilon(result.theta), result.theta.shape, promote(result)
    valid = ~has(result.status, Status.INVALID_INPUT) & jnp.all(jnp.isfinite(jnp.append(R, value)))
    R, value, theta = zero_unless(valid, (R, value, result.theta.reshape(p, -1)))
    whiten, centre = zero_unless(valid, (result._whiten, result._centre))
    of_intercept, slopes = zero_unless(valid, _slopes_of(R, result))
    span = RowSpace(*result._span)
    lengths = norm(slopes * span.inverse_scale, 1)[:, None]
    determined = jnp.all(span.holds(slopes * reciprocal(lengths), eps))

    # Restrictions that are orthonormal where XᵀWX is the identity.
    contrasts = jnp.hstack([of_intercept, slopes @ whiten])
    products = contrasts @ contrasts.T
    basis = invert_sums(products, (eps**2 + epsilon(products)) * diagonal(products))
    turned, count = basis.factor.T @ contrasts, basis.rank.astype(float)
    misses = basis.factor.T @ (R @ theta - value[..., None]) / result._target_unit

    def of_target(covariance: Array, miss: Array) -> tuple[Array, Array, Array]:
        size = lax.stop_gradient(jnp.max(jnp.abs(covariance)))
        matrix = turned @ covariance @ turned.T + as_diagonal(size * ~basis.independent)
        found = invert_sums(matrix, jnp.full(len(matrix), eps * size / SUM_ROUNDINGS))
        gain = jnp.sum(found.factor**2) * size
        return jnp.sum((miss @ found.factor) ** 2), ~found.deficient, gain

    covariances = finite_or_zero(result._covariance)
    statistic, testable, gain = jax.vmap(of_target, (0, 1))(covariances, misses)
    testable &= determined & (count > 0) & (result._cov != "cluster" or count <= result._df_tests)
    defined = ~jnp.all(jnp.isnan(result.t_values.reshape(p, -1)), 0)

    # The inference holds its arrays rounded, and a restriction may cancel their leading digits.
    terms = jnp.abs(R[:, -len(centre) :]) + jnp.abs(of_intercept * centre)
    data_error = eps / 2 * norm((jnp.abs(basis.factor.T) @ terms @ jnp.abs(whiten)).ravel())
    miss_error = eps / 2 * norm(jnp.abs(basis.factor.T) @ (jnp.abs(R) @ jnp.abs(theta)))
    miss_error /= result._target_unit
    miss_error *= jnp.sqrt(gain * reciprocal(jnp.max(jnp.abs(covariances), (1, 2))))
    error = data_error + eps * gain / 4 + miss_error / jnp.sqrt(jnp.maximum(statistic, 1))

    f_value = statistic * reciprocal(count)
    p_value = f_tail(f_value, jnp.maximum(count, 1), jnp.maximum(result._df_tests, 1))
    status = result.status | flag(
        basis.deficient | jnp.any(defined & ~testable), Status.RANK_DEFICIENT
    )
    status |= flag(
        jnp.any(defined & testable & (error > TRUSTED_ERROR / 2)), Status.ILL_CONDITIONED
    )
    f_value, p_value = (
        nan_unless(defined & testable, a).reshape(target_shape) for a in (f_value, p_value)
    )
    return WaldTest(f_value, p_value, unless_invalid(valid, status))
