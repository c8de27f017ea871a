"""Three ways to the spectrum of a covariance: from the matrix, from the rows, from a sketch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.eigen import Spectrum, oriented
from .._core.rank import in_range, resolution
from .._core.status import TRUSTED_ERROR, Status, flag
from .._kernels.arithmetic import dot, epsilon, finite_or_zero, length, short_max, varying_like
from .._kernels.spectral import eigh, graded_axes, leading_eigh, svd

OVERSAMPLING = 10
MAX_PASSES = 40


class Axes(NamedTuple):
    pairs: tuple[Array, Array]  # the kept values and vectors
    spectrum: Spectrum  # all of them; only derivatives read it, so otherwise it is not stored
    status: Array


def _axes(spectrum: Spectrum, k: int, status: Array) -> Axes:
    pairs = spectrum.values[:k], oriented(spectrum.vectors[:k])
    return Axes(pairs, spectrum, status | flag(spectrum.tied_after(k), Status.TIED_EIGENVALUES))


def _above_rounding(values: Array, vectors: Array) -> Spectrum:
    error = resolution(values, squared=False) * values[0]
    return Spectrum(
        jnp.where(values > error, values, 0), vectors, jnp.broadcast_to(error, values.shape)
    )


def by_eigenvalues(covariance: Array, k: int) -> Axes:
    """Errors are eps times λ₁."""
    return _axes(_above_rounding(*eigh(covariance)), k, jnp.int32(0))


def by_covariance(covariance: Array, k: int) -> tuple[Axes, Array]:
    """The same, found faster, and whether they are about as good as an SVD's."""
    axes = _axes(_above_rounding(*leading_eigh(covariance, k)), k, jnp.int32(0))
    values, vectors = axes.pairs
    sound = in_range(values[0]) & (values[-1] > epsilon(values) ** (1 / 3) * values[0])
    sound &= (axes.status == 0) & (short_max(jnp.abs(vectors[0]), 0) > 0)
    return axes._replace(spectrum=_above_rounding(*eigh(covariance))), sound


def by_svd(rows: Array, k: int, level: Array, squared: bool = False) -> Axes:
    """From rows whose cross products are the covariance; `squared` ones were rebuilt from it.

    `level` is each column's mean, whose rounding a variance must exceed to mean anything.
    """
    singular, vectors = graded_axes(rows)
    sizes = length(rows)
    noise = resolution(rows, squared=False) * length(vectors * sizes[None], 1)
    # Far under σ₁ an SVD promises nothing, so such a value must be borne out by its vector.
    borne_out = jnp.abs(length(dot(rows, vectors.T)) - singular) <= TRUSTED_ERROR * singular
    noise = jnp.where(borne_out, noise, resolution(rows, squared=False) * singular[0])
    uncertainty = 2 * singular * noise + noise**2
    if squared:
        uncertainty = jnp.maximum(uncertainty, noise**2 / resolution(rows, squared=False))
    values = jnp.where(singular**2 > uncertainty, singular**2, 0)
    blur = 2 * epsilon(rows) * length(vectors[:k] * level[None], 1)
    vague = (values[:k] > blur**2) & (uncertainty[:k] > 16 * TRUSTED_ERROR * values[:k])
    lost = (singular[0] > 0) & ~in_range(singular[0] ** 2)
    status = flag(lost | jnp.any(vague), Status.ILL_CONDITIONED)
    return _axes(Spectrum(values, vectors, uncertainty), k, status)


def sketch_size(k: int, shape: tuple[int, ...]) -> int:
    return min(2 * k + OVERSAMPLING, *shape)


def by_sketch(rows: Array, k: int, key: Array) -> Axes:
    """Subspace iteration from a random start, until the first k axes stop moving."""
    rows = finite_or_zero(rows)
    size, eps = sketch_size(k, rows.shape), epsilon(rows)

    def improve(
        state: tuple[Array, Array, Array, Array, Array],
    ) -> tuple[Array, Array, Array, Array, Array]:
        image, *_, passes = state
        basis = jnp.linalg.qr(image)[0]
        right, singular, left = svd(dot(basis.T, rows).T)
        image = dot(rows, right)
        residual = length(image - dot(basis, left.T) * singular[None])[:k]
        # A vector's error is its residual over the gap to what the sketch leaves out.
        gap = singular[:k] - (singular[-1] if size < min(rows.shape) else 0)
        settled = residual <= resolution(rows, squared=False) * singular[0]
        error = jnp.max(jnp.where(settled, 0, residual / gap))
        return image, singular, right.T, error, passes + 1

    start = jax.random.normal(key, (size, rows.shape[1]), rows.dtype)
    state = dot(rows, start.T), start[:, 0], start, jnp.full((), jnp.inf, rows.dtype), jnp.int32(0)
    _, singular, vectors, error, _ = lax.while_loop(
        lambda state: (state[3] > eps**0.5 / 10) & (state[4] < MAX_PASSES),
        improve,
        varying_like(state, rows),
    )
    noise = resolution(rows, squared=False) * singular[0]
    values = jnp.where(singular > 2 * noise, singular**2, 0)
    spectrum = Spectrum(values, vectors, 2 * singular * noise + noise**2)
    return _axes(spectrum, k, flag(~(error <= TRUSTED_ERROR / 2), Status.NOT_CONVERGED))


def no_axes(k: int, r: int, d: int, like: Array) -> Axes:
    values = jnp.zeros(r, like.dtype)
    return _axes(Spectrum(values, jnp.zeros((r, d), like.dtype), values), k, jnp.int32(0))
