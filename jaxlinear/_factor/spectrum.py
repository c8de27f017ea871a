"""Leading eigenpairs of a covariance: their accuracy, signs, ties and derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._api.status import Status, flag
from .._kernels import spectral
from .._kernels.arithmetic import (
    as_diagonal,
    dot,
    epsilon,
    finite_or_zero,
    length,
    places,
    reciprocal,
    root,
    short_max,
    short_sum,
    where,
)
from .._kernels.batching import alone_or_batched, lanewise, retry
from .._kernels.compensated import exact
from .._kernels.implicit import with_derivative
from .._stats.summary import Summary, in_range
from .tolerances import (
    DATA_ROUNDINGS,
    SIGN_ROUNDINGS,
    SUM_ROUNDINGS,
    TRUSTED_ERROR,
    resolution,
    wanted_accuracy,
)


class Spectrum(NamedTuple):
    """k eigenvalues, the largest first, with no derivative."""

    values: Array  # (k,); zero if under its error
    vectors: Array  # (k, d)
    uncertainty: Array  # (k,): how far the rounding of the arithmetic or the data could move each
    status: Array


def judged(
    values: Array, vectors: Array, error: Array, summary: Summary | None, k: int, eps: Any = None
) -> Spectrum:
    """The first k pairs, given a generous bound on the `error` of each value. One more shows a tie.

    The vectors combine the columns of `summary`, or without one columns of equal size.
    """
    values, error = values[: k + 1], jnp.broadcast_to(error, values.shape)[: k + 1]
    vectors = jnp.concatenate([vectors, vectors[-1:]])[: len(values)]  # the last may be missing
    if summary is None:
        natural = level = root(values[:1]) + 0 * values
    else:
        eps = summary.data_epsilon
        natural, level = (
            lax.sqrt(short_sum((vectors * a) ** 2, 1)) for a in (summary.spread, summary.level)
        )
    values = where(values > error, values, 0)
    blur = DATA_ROUNDINGS * eps * natural
    uncertainty = error + blur * (2 * lax.sqrt(values) + blur)
    # The bound is about 16 times the likely error. A zero is judged on its columns' own variance.
    vague = where(
        values > 0,
        (values > 4 * (blur**2 + (eps * level) ** 2)) & (error > 16 * TRUSTED_ERROR * values),
        (natural > 0) & (error > (TRUSTED_ERROR * natural) ** 2),
    )
    status = flag(jnp.any(vague[:k], 0), Status.ILL_CONDITIONED)
    if k < len(values):
        tied = values[k - 1] - values[k] <= 2 * (uncertainty[k - 1] + uncertainty[k])
        status |= flag(tied, Status.TIED_EIGENVALUES)
    return Spectrum(values[:k], vectors[:k], uncertainty[:k], status)


def of_summary(summary: Summary, k: int, by_svd: bool = False) -> Spectrum:
    """By the fastest solver, and again by one that keeps small values' digits if that falls short."""
    summary = lax.stop_gradient(summary._replace(targets=None))
    if by_svd:
        return _by_svd(summary, k)
    d = len(summary.xx)
    rotates = summary.triangle is None and spectral.rotates(d)
    careful = (
        partial(lanewise, partial(_by_rotations, k=k), d) if rotates else partial(_by_svd, k=k)
    )

    def quick_first(summary: Summary) -> Spectrum:
        values, vectors = spectral.leading_eigh(summary.xx, k)
        error = resolution(values) * values[0]
        found = judged(
            values, vectors, error + _sums_error(summary, vectors, len(values)), summary, k
        )
        accurate = error / 16 <= wanted_accuracy(summary.data_epsilon, values) * values[k - 1]
        accurate &= in_range(values[0]) & (found.status == 0) & (short_max(jnp.abs(vectors[0])) > 0)
        return retry(~accurate & (summary.total > 0), found, careful, summary)

    if not rotates:
        return quick_first(summary)
    return (alone_or_batched(careful, quick_first) if spectral.has_shortcut(d, k) else careful)(
        summary
    )


def of_matrix(matrix: Array, rounding: Array, data_epsilon: Array) -> tuple[Array, Array]:
    """All pairs of a small covariance whose diagonal is known to `rounding`, with derivatives."""
    one, zeros = jnp.ones_like(data_epsilon), jnp.zeros_like(matrix[:1])
    summary = Summary(one, one[None], exact(zeros), matrix, rounding, data_epsilon, jnp.array(True))
    return differentiable_pairs(of_summary(summary, len(matrix)), matrix, False)


def _sums_error(summary: Summary, vectors: Array, count: int) -> Array:
    error = SUM_ROUNDINGS * short_sum(vectors**2 * summary.rounding, 1)
    return jnp.concatenate([error, error[-1:]])[:count]


def _by_rotations(summary: Summary, k: int) -> Spectrum:
    # A shift the size of the rounding gives the null vectors something to be found by.
    variances = summary.variances
    least = where(variances > 0, variances, jnp.inf)
    floor = jnp.minimum(-short_max(-least), 1) * epsilon(variances) ** 2
    shift = 4 * summary.rounding + where(summary.rounding > 0, 0, floor)
    values, vectors = spectral.graded_eigh(
        finite_or_zero(summary.xx + as_diagonal(shift)), summary.data_epsilon
    )
    values, error = (
        values - short_sum(vectors**2 * shift, 1),
        _sums_error(summary, vectors, len(values)),
    )
    return judged(where(values > floor, values, 0), vectors, error, summary, k)


def _by_svd(summary: Summary, k: int) -> Spectrum:
    if summary.triangle is not None:
        return of_rows(summary.triangle.upper, summary, k)
    # Rows with these cross products, from the correlations, which know nothing of units.
    spread = summary.spread
    unit = reciprocal(spread)
    values, vectors = spectral.eigh(summary.xx * unit * unit[:, None])
    rows = root(values)[:, None] * vectors * spread
    _, singular, vectors, noise = graded_svd(rows, k + 1)
    error = noise * (2 * singular + noise) + _sums_error(summary, vectors, len(singular))
    return judged(singular**2, vectors, error, summary, k)


def graded_svd(rows: Array, count: int | None = None) -> tuple[Array, Array, Array, Array]:
    """The thin SVD, and a generous bound on each singular value's error."""
    left, singular, vectors, images = spectral.svd(rows, count)
    noise = resolution(rows) * length(vectors * length(rows), 1)
    # Far under σ₁ an SVD promises nothing, so such a value must be borne out by its vector.
    borne_out = jnp.abs(images - singular) <= TRUSTED_ERROR / 10 * singular + noise
    return left, singular, vectors, where(borne_out, noise, resolution(rows) * singular[0])


def of_rows(rows: Array, summary: Summary, k: int) -> Spectrum:
    """From rows whose cross products are the covariance."""
    _, singular, vectors, noise = graded_svd(rows, k + 1)
    found = judged(singular**2, vectors, noise * (2 * singular + noise), summary, k)
    lost = jnp.any((singular[:k] > 2 * noise[:k]) & ~in_range(singular[:k] ** 2))
    return found._replace(status=found.status | flag(lost, Status.ILL_CONDITIONED))


def of_wide_rows(rows: Array, summary: Summary, k: int) -> Spectrum:
    """Likewise for fewer rows than columns, through the small matrix of the rows' products."""
    rows, summary = lax.stop_gradient((rows, summary._replace(targets=None)))
    if k == len(rows):
        return of_rows(rows, summary, k)
    values, left = spectral.eigh(rows @ rows.T)
    vectors = (left[: k + 1] * reciprocal(root(values[: k + 1]))[:, None]) @ rows
    error = resolution(values) * values[0]
    found = judged(values, vectors, error, summary, k)
    accurate = in_range(values[0]) & (
        error / 16 <= wanted_accuracy(summary.data_epsilon, values) * values[k - 1]
    )
    return retry(~accurate & (summary.total > 0), found, partial(of_rows, k=k), rows, summary)


def orientation(vectors: Array, eps: Any) -> Array:
    """The signs, (k, 1), that make each row's largest entry, or the first that ties, positive."""
    vectors = lax.stop_gradient(vectors)
    size = jnp.abs(vectors)
    largest = size >= (1 - SIGN_ROUNDINGS * eps) * short_max(size, 1)[:, None]
    # Earlier entries get more votes, and a negative one half a vote more, which marks it.
    votes = (size.shape[1] - places(size.shape[1], size[0])).astype(size.dtype) + where(
        vectors < 0, 0.5, 0 * size
    )
    winner = short_max(where(largest, votes, 0), 1)
    return (1 - 4 * (winner - lax.floor(winner)))[:, None]


def differentiable_pairs(
    found: Spectrum,
    covariance: Array,
    is_rows: bool,
    complete: Callable[..., Spectrum] | None = None,
    *args: Any,
) -> tuple[Array, Array]:
    """The values and vectors of `found`, with their derivatives.

    They are those of `covariance`, or if it `is_rows` of its cross products. Unless `found` has
    all but a null space, `complete(*args)` must, which only a derivative calls.
    """

    def correction(pairs: tuple[Array, Array], inputs: Any, moved: Any) -> tuple[Array, Array]:
        known, args = lax.stop_gradient(inputs[1:])
        if complete is not None:
            k, whole = len(known.values), complete(*args)
            # The kept vectors stay as they are: within a tie another solver could choose others.
            parts = zip(known[:3], whole, strict=False)
            known = Spectrum(*(jnp.concatenate([a, b[k:]]) for a, b in parts), known.status)
        return _correction(pairs, known, *(_operator(c[0], is_rows) for c in (inputs, moved)))

    return with_derivative(correction, found[:2], (covariance, found, args))


def _operator(covariance: Array, is_rows: bool) -> Callable[[Array], Array]:
    return lambda x: dot(covariance.T, dot(covariance, x)) if is_rows else dot(covariance, x)


# From Σv = λv and ‖v‖ = 1: dλ = vᵀ dΣ v, and (λ − Σ) dv = dΣ v − dλ v with dv ⟂ v. Adding λ₁ v vᵀ
# to the left side enforces the last condition. Only gaps between a kept value and another one
# enter, so ties among the discarded do no harm. Within a tie the basis is held still.
def _correction(
    pairs: tuple[Array, Array],
    spectrum: Spectrum,
    times: Callable[[Array], Array],
    moved_times: Callable[[Array], Array],
) -> tuple[Array, Array]:
    (values, vectors), (all_values, basis, uncertainty, _) = pairs, spectrum
    k, columns = len(values), vectors.T
    image = moved_times(columns)
    new_values = short_sum(columns * image)

    def shifted(x: Array) -> Array:
        return x * values - times(x) + all_values[0] * columns * short_sum(columns * x)

    def solve(_: object, b: Array) -> Array:
        gaps = all_values[:k] - all_values[:, None]
        gaps = where(jnp.abs(gaps) > uncertainty[:k] + uncertainty[:, None], gaps, 0)
        gaps = where(jnp.eye(len(basis), k, dtype=bool), all_values[0], gaps)
        inside = dot(basis, b)
        null = (b - dot(basis.T, inside)) * reciprocal(all_values[:k])
        whole = jnp.sum(basis**2) > len(b) - 0.5
        return dot(basis.T, reciprocal(gaps) * inside) + where(whole, 0, null)

    residual = image - columns * new_values
    return new_values, lax.custom_linear_solve(shifted, residual, solve, symmetric=True).T
