"""The symmetric square root of a covariance, its inverse, and the log-determinant."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._backend import fallback_if
from .._math.arithmetic import norm, reciprocal, safe_sqrt, zero_unless
from .._math.implicit import with_derivative
from .._stats.summary import Summary
from .qr import square_factor
from .tolerances import data_error


class Roots(NamedTuple):
    """Where C is singular, the inverse and the determinant leave out its null space."""

    matrix: Array  # C^(1/2)
    inverse: Array
    log_det: Array
    rank: Array
    status: Array


def roots_of(summary: Summary, penalty: Array) -> Roots:
    """Of C + penalty·I. They are smooth also where eigenvalues tie, and so are the derivatives."""
    shifted = summary.plus_identity(penalty)
    values, vectors, _, status = square_factor(shifted).spectrum(len(summary.xx))
    frozen = lax.stop_gradient(summary)
    sizes = safe_sqrt(values)
    sizes = zero_unless((penalty > 0) | (sizes > norm(vectors * data_error(frozen), 1)), sizes)
    found: tuple[Array, ...] = (
        vectors.T * sizes @ vectors,
        vectors.T * reciprocal(sizes) @ vectors,
        2 * jnp.sum(jnp.log(jnp.where(sizes > 0, sizes, 1))),
    )
    found = with_derivative(_correction, found, (shifted.xx, sizes, vectors))
    return Roots(found[0], found[1], found[2], jnp.sum(sizes > 0), status)


# R² = C gives R dR + dR R = dC, which the eigenvectors make diagonal, with sums of roots and no
# gaps. The inverse W has dW = −W dR W, and where C is singular its range turns too.
def _correction(known: tuple[Array, ...], inputs: Any, moved: Any) -> tuple[Array, ...]:
    (R, W, _), (sizes, vectors) = known, lax.stop_gradient(inputs[1:])

    def solve(_: object, b: Array) -> Array:
        return vectors.T @ (vectors @ b @ vectors.T * reciprocal(sizes + sizes[:, None])) @ vectors

    def turn() -> Array:
        half = W @ (W @ (change - (change @ R) @ W))
        return half + half.T

    change = lax.custom_linear_solve(
        lambda E: R @ E + E @ R, moved[0] - R @ R, solve, symmetric=True
    )
    turned = fallback_if(jnp.any(sizes == 0), jnp.zeros_like(W), turn)
    return change, turned - W @ change @ W, 2 * jnp.sum(W * change)
