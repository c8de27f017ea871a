"""Each model's objective beside its hand-derived derivative. No derivative here uses autodiff.

`theta` is (d,) with y of shape (m,), or (d, targets) with y of shape (m, targets). A direction is
(d,), or (d, k) for k of them at once. A symmetric matrix is (d, d), or a function that multiplies
a (d, k) array by it.

>>> import jaxlinear as jl
>>> jl.losses.mse_grad([0.0], [[1.0], [2.0]], [2.0, 4.0]).tolist()
[-10.0]
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import jax
import jax.numpy as jnp
from jax import Array

from ._api import inputs
from ._api.arrays import floats, shaped
from ._linalg.small import dot, small_inverse

P = ParamSpec("P")

__all__ = [
    "fisher",
    "fisher_grad",
    "lda_lagrangian",
    "lda_lagrangian_grad",
    "mse",
    "mse_grad",
    "mse_hessian",
    "pca_lagrangian",
    "pca_lagrangian_grad",
    "projected_variance",
    "projected_variance_grad",
    "ridge",
    "ridge_grad",
]


def __dir__() -> list[str]:
    return __all__


def _formula(function: Callable[P, Array]) -> Callable[P, Array]:
    """Outside `jit`, its constants come from the host, which a transfer guard must not mind."""

    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> Array:
        with jax.transfer_guard_host_to_device("allow"):
            return function(*args, **options)

    return call


def _residuals(theta: Any, X: Any, y: Any) -> tuple[Array, Array, Array]:
    """θ, X and Xθ − y."""
    theta, rows = floats(theta, "theta"), inputs.supervised(X, y).rows
    if theta.shape != (expected := (rows.X.shape[1], *rows.target_shape)):
        raise ValueError(f"theta has shape {theta.shape}; for this X and y pass shape {expected}")
    X = jnp.asarray(rows.X)
    return theta, X, dot(X, theta) - jnp.asarray(rows.y)


def _transposed_times(X: Array, residuals: Array) -> Array:
    return dot(residuals.T, X).T  # XLA would copy X to transpose it


@_formula
def mse(theta: Any, X: Any, y: Any) -> Array:
    """L(θ) = ‖y − Xθ‖² / m."""
    _, X, residuals = _residuals(theta, X, y)
    return jnp.sum(residuals**2) / len(X)


@_formula
def mse_grad(theta: Any, X: Any, y: Any) -> Array:
    """∂L/∂θ = 2 Xᵀ(Xθ − y) / m."""
    _, X, residuals = _residuals(theta, X, y)
    return _transposed_times(X, residuals) * (2 / len(X))


@_formula
def mse_hessian(theta: Any, X: Any, y: Any) -> Array:
    """∂²L/∂θ² = 2 XᵀX / m, (d, d): the same for each target, and for any θ."""
    _, X, _ = _residuals(theta, X, y)
    return dot(X.T, X) * (2 / len(X))


@_formula
def ridge(theta: Any, X: Any, y: Any, alpha: Any) -> Array:
    """L(θ) = ‖y − Xθ‖² + α‖θ‖². Every entry of θ is penalised, so centre X and y first."""
    theta, _, residuals = _residuals(theta, X, y)
    return jnp.sum(residuals**2) + alpha * jnp.sum(theta**2)


@_formula
def ridge_grad(theta: Any, X: Any, y: Any, alpha: Any) -> Array:
    """∂L/∂θ = 2 Xᵀ(Xθ − y) + 2αθ."""
    theta, X, residuals = _residuals(theta, X, y)
    return 2 * _transposed_times(X, residuals) + 2 * alpha * theta


def _columns(directions: Any) -> Array:
    directions = floats(directions, "the direction")
    return directions.reshape(len(directions), -1)


def _times(matrix: Any | Callable[[Array], Array], columns: Array) -> Array:
    if callable(matrix):
        return matrix(columns)
    return dot(shaped(matrix, "the matrix", (len(columns),) * 2, columns.dtype), columns)


def _identity(columns: Array) -> Array:
    return columns


@_formula
def fisher(w: Any, between: Any, within: Any) -> Array:
    """J(w) = wᵀS_B w / wᵀS_W w, and for several directions tr((WᵀS_W W)⁻¹ WᵀS_B W)."""
    W = _columns(w)
    return jnp.sum(small_inverse(dot(W.T, _times(within, W))) * dot(W.T, _times(between, W)).T)


@_formula
def fisher_grad(w: Any, between: Any, within: Any) -> Array:
    """∂J/∂w = 2 (S_B w − J S_W w) / wᵀS_W w; for several, 2 (S_B W − S_W W M⁻¹ WᵀS_B W) M⁻¹.

    M is WᵀS_W W.
    """
    W = _columns(w)
    apart, together = _times(between, W), _times(within, W)
    inverse = small_inverse(dot(W.T, together))
    slopes = 2 * dot(apart - dot(together, dot(inverse, dot(W.T, apart))), inverse)
    return slopes.reshape(jnp.asarray(w).shape)


@_formula
def projected_variance(a: Any, covariance: Any) -> Array:
    """V(a) = aᵀΣa / aᵀa, and for several directions the variance within their span."""
    return fisher(a, covariance, _identity)


@_formula
def projected_variance_grad(a: Any, covariance: Any) -> Array:
    """∂V/∂a = 2 (Σa − V a) / aᵀa: Fisher's, with the identity for S_W."""
    return fisher_grad(a, covariance, _identity)


@_formula
def lda_lagrangian(w: Any, multiplier: Any, between: Any, within: Any) -> Array:
    """wᵀS_B w − λ (wᵀS_W w − 1), for one direction."""
    W = _columns(w)
    return jnp.sum(W * _times(between, W)) - multiplier * (jnp.sum(W * _times(within, W)) - 1)


@_formula
def lda_lagrangian_grad(w: Any, multiplier: Any, between: Any, within: Any) -> Array:
    """∂/∂w = 2 S_B w − 2λ S_W w."""
    W = _columns(w)
    slopes = 2 * _times(between, W) - 2 * multiplier * _times(within, W)
    return slopes.reshape(jnp.asarray(w).shape)


@_formula
def pca_lagrangian(a: Any, multiplier: Any, covariance: Any) -> Array:
    """aᵀΣa − λ (aᵀa − 1), for one direction."""
    return lda_lagrangian(a, multiplier, covariance, _identity)


@_formula
def pca_lagrangian_grad(a: Any, multiplier: Any, covariance: Any) -> Array:
    """∂/∂a = 2Σa − 2λa."""
    return lda_lagrangian_grad(a, multiplier, covariance, _identity)
