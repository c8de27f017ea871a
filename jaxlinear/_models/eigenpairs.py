"""The symmetric eigenproblem a·v = λ·b·v."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._api import arrays, inputs, matrices, options
from .._api.arrays import Data
from .._api.fitting import compiled_fit
from .._api.matrices import Symmetric
from .._api.messages import explain
from .._api.result import Result, pytree
from .._factor.inverse import invert_sums
from .._factor.pairs import flagged_at_ties, oriented
from .._factor.tolerances import DATA_ROUNDINGS, TRUSTED_ERROR
from .._linalg.spectral import eigh
from .._math.arithmetic import epsilon, norm, reciprocal, zero_unless
from .._math.implicit import solve_in_two_parts, with_derivative
from .._status import Status, flag, unless_invalid

_ADVICE = {
    Status.INVALID_INPUT: (
        "a or b holds NaN or infinity or is not symmetric, or b is not positive definite, so the "
        "results are NaN; pass (a + a.T) / 2, or add a small multiple of the identity to b"
    ),
    Status.ILL_CONDITIONED: (
        "under two digits can be trusted; use float64, ask for fewer pairs, or add a small "
        "multiple of the identity to b"
    ),
}


@pytree
class Eigenpairs(Result):
    """The outcome of `eigenpairs`.

    Attributes:
        values: (k,), the largest first.
        vectors: (k, n), as rows with vᵀ·b·v = 1 and their largest entry positive.
        status: bits of `Status`.
    """

    values: Array
    vectors: Array
    status: Array

    def _explain(self, status: np.ndarray) -> str:
        return explain(status, advice=_ADVICE)

    def __repr__(self) -> str:
        return self._describe("values", "vectors")


def eigenpairs(a: Data, b: Data = None, n_components: int | None = None) -> Eigenpairs:
    """The largest λ, and their v, with a·v = λ·b·v.

    The gradient is right whenever the pairs that were asked for are distinct, whatever ties there
    are among the others.

    Args:
        a: (n, n), symmetric. It may be indefinite.
        b: (n, n), symmetric and positive definite; the identity by default.
        n_components: k, at most n, which is the default.

    >>> import jaxlinear as jl
    >>> jl.eigenpairs([[2, 0], [0, -3]], [[4, 0], [0, 1]]).values.tolist()
    [0.5, -3.0]
    """
    a, b = matrices.square(a, "a"), None if b is None else matrices.square(b, "b")
    if b is not None and b.shape != a.shape:
        raise ValueError(f"a has shape {a.shape} but b has {b.shape}; make them equal")
    k, dtype = len(a) if n_components is None else n_components, arrays.float_type(a, b)
    k = options.integer(k, "n_components", 1, len(a), ", the size of a")
    given = matrices.symmetric(a, dtype), None if b is None else matrices.symmetric(b, dtype)
    found, tied = _solve(given, k=k)
    return inputs.report(flagged_at_ties(found, found.values, tied))


@compiled_fit("k")
def _solve(given: tuple[Symmetric, Symmetric | None], *, k: int) -> tuple[Eigenpairs, Array]:
    """With whether any pairs tie. For Fᵀ b F = I, v is F times an eigenvector of Fᵀ a F."""
    (a, valid), b, eps = given[0].read(), None, epsilon(given[0].high)
    A, error = lax.stop_gradient(a), jnp.zeros(())
    if given[1] is None:
        values, vectors = eigh(A)
    else:
        b, usable = given[1].read()
        inverse = invert_sums(lax.stop_gradient(b), jnp.zeros(len(b)))
        valid &= usable & ~inverse.deficient
        whitened = inverse.factor.T @ A @ inverse.factor
        values, vectors = eigh((whitened + whitened.T) / 2)
        vectors, error = vectors @ inverse.factor.T, inverse.error

    # How far the rounding of the entries could move each value, and how far the arithmetic's could.
    kept, size = vectors[: k + 1], jnp.max(jnp.abs(values))
    natural = _root_sum_square(A, kept)
    if b is not None:
        natural += jnp.abs(values[: k + 1]) * _root_sum_square(lax.stop_gradient(b), kept)
    roundoff = epsilon(A) * jnp.maximum(4 * size, natural) + error * jnp.abs(values[: k + 1])
    gaps, data_error = -jnp.diff(values[: k + 1]), DATA_ROUNDINGS * eps * natural
    unresolved = TRUSTED_ERROR * gaps <= roundoff[:-1] + roundoff[1:]
    tied = unresolved | (gaps <= data_error[:-1] + data_error[1:])
    vague = roundoff > TRUSTED_ERROR * jnp.maximum(jnp.abs(values[: k + 1]), natural)
    vague &= natural > epsilon(A) * size  # a vector that meets only zeros has the value 0
    status = flag(jnp.any(vague[:k]) | (error > TRUSTED_ERROR), Status.ILL_CONDITIONED)
    status |= flag(jnp.any(tied[k - 1 :]), Status.TIED_EIGENVALUES)

    pairs = values[:k], oriented(vectors[:k], eps)
    pairs = with_derivative(_correction, pairs, (a, b, values, vectors, roundoff[:k]))
    return Eigenpairs(*pairs, unless_invalid(valid, status)), jnp.any(tied) & valid


def _root_sum_square(matrix: Array, vectors: Array) -> Array:
    """Of the terms of vᵀ·matrix·v, for each row v."""
    peak, lengths = jnp.max(jnp.abs(matrix)), norm(vectors, 1)
    squares = (vectors * reciprocal(lengths)[:, None]) ** 2
    found = jnp.sum(squares @ (matrix * reciprocal(peak)) ** 2 * squares, 1)
    return peak * lengths * lengths * jnp.sqrt(found)


# With vᵀbv = 1, each pair solves (a − λb) dv − bv dλ = −(da − λ db) v and −vᵀb dv = vᵀdb v / 2.
# In the basis of all eigenvectors that system is diagonal, and holds only the gaps to this λ.
def _correction(pairs: tuple[Array, Array], inputs: Any, moved: Any) -> tuple[Array, Array]:
    (values, vectors), (a, b) = pairs, inputs[:2]
    every, basis, roundoff = lax.stop_gradient(inputs[2:])
    k, columns = len(values), vectors.T

    def times(b: Array | None, columns: Array) -> Array:
        return columns if b is None else b @ columns

    def system(of_values: Array, of_columns: Array) -> tuple[Array, Array]:
        weighted = times(b, columns)
        turned = a @ of_columns - values * times(b, of_columns) - of_values * weighted
        return -jnp.sum(weighted * of_columns, 0)[None], turned

    def solve(lengths: Array, images: Array) -> tuple[Array, Array]:
        own, gaps = lax.stop_gradient(columns), every[:, None] - every[:k]
        gains = zero_unless(jnp.abs(gaps) > roundoff, reciprocal(gaps))
        return -jnp.sum(own * images, 0)[None], basis.T @ (gains * (basis @ images)) - lengths * own

    weighted = times(moved[1], columns)
    sides = jnp.sum(weighted * columns, 0)[None] / 2, values * weighted - moved[0] @ columns
    of_values, of_columns = solve_in_two_parts(system, solve, *sides)
    return of_values[0], of_columns.T
