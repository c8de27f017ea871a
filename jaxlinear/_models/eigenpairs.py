"""The symmetric eigenproblem a·v = λ·b·v."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._api import arrays, frames, inputs, matrices, options
from .._api.arrays import Data
from .._api.fitting import compiled_fit
from .._api.matrices import Symmetric
from .._api.messages import explain
from .._api.result import Result, named, pytree
from .._backend import fallback_if
from .._factor.inverse import invert_sums
from .._factor.pairs import flagged_at_ties, oriented
from .._factor.tolerances import (
    DATA_ROUNDINGS,
    TRUSTED_ERROR,
    resolution,
    unrepresentable,
    wanted_accuracy,
)
from .._linalg.jacobi import LARGEST_ROTATED, diagonalise
from .._linalg.spectral import eigh
from .._math.arithmetic import as_diagonal, epsilon, norm, ratio, reciprocal, zero_unless
from .._math.implicit import solve_in_two_parts, with_derivative
from .._status import Status, flag, unless_invalid

_ADVICE = {
    Status.INVALID_INPUT: (
        "a or b holds NaN or a value out of its type's range, or is not symmetric, or b is not "
        "positive definite, so the results are NaN; pass (a + a.T) / 2, or add a small multiple of "
        "the identity to b"
    ),
    Status.ILL_CONDITIONED: (
        "under two digits can be trusted, as when b is singular but for rounding, or a value is "
        "out of range; use float64, ask for fewer pairs, or add a small multiple of the identity "
        "to b"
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
        b: (n, n), symmetric and positive definite; the identity by default. It counts as rounded
            to its type. Two frames are matched by their names.
        n_components: k, at most n, which is the default.

    >>> import jaxlinear as jl
    >>> jl.eigenpairs([[2, 0], [0, -3]], [[4, 0], [0, 1]]).values.tolist()
    [0.5, -3.0]
    """
    names = frames.column_names(a, "a")
    a, b = matrices.square(a, "a"), None if b is None else matrices.square(b, "b", names)
    if b is not None and b.shape != a.shape:
        raise ValueError(f"a has shape {a.shape} but b has {b.shape}; make them equal")
    k, dtype = len(a) if n_components is None else n_components, arrays.float_type(a, b)
    k = options.integer(k, "n_components", 1, len(a), ", the size of a")
    given = matrices.symmetric(a, dtype), None if b is None else matrices.symmetric(b, dtype)
    found, tied = _solve(given, k=k)
    return inputs.report(named(flagged_at_ties(found, found.values, tied), feature_names=names))


class _Spectrum(NamedTuple):
    """All pairs, judged by their residuals and not by what their solver promises."""

    values: Array
    vectors: Array
    natural: Array  # the sum of the sizes of the terms that cancel to each value
    error: Array  # of each value
    leaks: Array  # (n, n): vⱼᵀ(a − λᵢb)vᵢ, which over the gap is how much of vⱼ is in vᵢ

    @property
    def gaps(self) -> Array:
        return jnp.abs(self.values - self.values[:, None])

    def is_off(self, k: int, share: Array | float, floor: Array) -> Array:
        """Whether one of the first k pairs is off by more than this `share` of itself.

        An error under `floor` does not count, and nor does a mix of vectors whose values are so
        close. A later pair counts only if it could belong among the first k.
        """
        counts = self.values + self.error >= self.values[k - 1]
        of_values = ~(self.error <= share * jnp.abs(self.values) + floor)
        of_vectors = self.leaks[:k] > share * self.gaps[:k] + floor[:k, None] + floor
        of_vectors &= ~jnp.eye(k, len(floor), dtype=bool)
        return jnp.any(counts & of_values) | jnp.any(of_vectors) | jnp.any(jnp.isnan(self.error))


def _judged(a: Array, b: Array | None, values: Array, vectors: Array) -> _Spectrum:
    def sizes(matrix: Array) -> Array:
        # A row of zeros has no scale of its own, so it takes the least of the others'.
        peaks = jnp.max(jnp.abs(matrix), 1)
        least = jnp.min(jnp.where(peaks > 0, peaks, jnp.max(peaks)))
        terms = jnp.abs(matrix) + as_diagonal(zero_unless(peaks == 0, least))
        return jnp.sum(jnp.abs(vectors) @ terms * jnp.abs(vectors), 1)

    natural = sizes(a) if b is None else sizes(a) + jnp.abs(values) * sizes(b)
    residuals = vectors @ a - values[:, None] * (vectors if b is None else vectors @ b)
    leaks, gaps = jnp.abs(residuals @ vectors.T), jnp.abs(values - values[:, None])
    # A leak moves a value by its square over the gap, and never by more than itself.
    moved = norm(leaks * ratio(leaks, jnp.maximum(gaps, leaks)), 1)
    return _Spectrum(values, vectors, natural, moved + epsilon(a) * natural, leaks)


@compiled_fit("k")
def _solve(given: tuple[Symmetric, Symmetric | None], *, k: int) -> tuple[Eigenpairs, Array]:
    """The eigenpairs, and whether any tie.

    With Fᵀ b F = I, v is F times an eigenvector of Fᵀ a F.
    """
    (a, valid), b, dtype = given[0].read(), None, given[0].high.dtype
    A, B, F, lost = lax.stop_gradient(a), None, None, jnp.array(False)
    if given[1] is not None:
        b, usable = given[1].read()
        inverse = invert_sums(B := lax.stop_gradient(b), jnp.zeros(len(b)))
        valid, F = valid & usable & ~inverse.deficient, inverse.factor
        lost = ~(inverse.error + given[1].epsilon / inverse.sigma_min**2 <= TRUSTED_ERROR)

    def solved_by(solver: Callable[[Array], tuple[Array, Array]]) -> _Spectrum:
        whitened = A if F is None else F.T @ A @ F
        values, vectors = solver(whitened / 2 + whitened.T / 2)
        return _judged(A, B, values, vectors if F is None else vectors @ F.T)

    found, eps = solved_by(eigh), epsilon(given[0].high)
    if len(a) <= LARGEST_ROTATED:  # in mixed units the library loses the small values
        needed = found.is_off(k, wanted_accuracy(eps, a), resolution(a) * found.natural)
        rotate = partial(diagonalise, vectors=jnp.eye(len(a)), negligible=0.0)
        found = fallback_if(needed & valid, found, solved_by, rotate)

    values, vectors, natural, error, leaks = found
    zero = 2 * resolution(a) * natural
    lost |= found.is_off(k, TRUSTED_ERROR / 2, zero)
    lost |= jnp.any((unrepresentable(values, dtype) & ~(jnp.abs(values) < zero))[:k])
    # A large column's rounding may put its value on the wrong side of a far smaller column's.
    doubt, scale = 4 * (error[:-1] + error[1:]), jnp.minimum(natural[:-1], natural[1:])
    lost |= jnp.any(((-jnp.diff(values) <= doubt) & (doubt > TRUSTED_ERROR / 10 * scale))[:k])
    blur = (DATA_ROUNDINGS * eps + 4 * epsilon(a) / TRUSTED_ERROR) * natural + error
    least_gaps = blur[:-1] + blur[1:] + jnp.diagonal(leaks, 1) / TRUSTED_ERROR
    tied = (-jnp.diff(values) <= least_gaps)[:k]
    status = flag(lost, Status.ILL_CONDITIONED) | flag(
        jnp.any(tied[k - 1 :]), Status.TIED_EIGENVALUES
    )

    pairs = values[:k], oriented(vectors[:k], eps)
    pairs = with_derivative(_correction, pairs, (a, b, values, vectors, 4 * error[:k]))
    return Eigenpairs(*pairs, unless_invalid(valid, status)), jnp.any(tied) & valid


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
