"""Least squares from a QR triangle: its rank, its minimum-norm solution, and its error."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from .._core.rank import Directions, directions, without_constants
from .._core.status import TRUSTED_ERROR, Status, flag
from .._kernels import qr
from .._kernels.arithmetic import dot, epsilon, length, reciprocal, varying_like
from .solution import Factors, Problem, Solution, intercept_of


def stable_solution(
    triangle: qr.Triangle, problem: Problem, *, squared: bool = False, by_svd: bool = False
) -> Solution:
    """Solve within the row space of X. A `squared` triangle was rebuilt from moments."""
    r, t = len(triangle.top), len(triangle.rest)
    d = triangle.top.shape[1] - t
    X, blur = without_constants(triangle.top[:, :d], problem.centre.high[0, :d])
    y, damping = triangle.top[:, d:], jnp.sqrt(problem.penalty)
    identity = jnp.eye(d, r, dtype=X.dtype)
    wide = r < d
    most = problem.free_rows
    if not wide:  # the penalty is d more rows, and they count towards the rank
        X, y = _penalised(X, y, damping * identity)
        most = jnp.where(damping > 0, d, most)

    found = directions(X, blur, squared, most)
    rank = jnp.sum(found.real, dtype=jnp.int32)
    whole = rank == d
    basis = lax.cond(whole, lambda: varying_like(identity, rank), lambda: _row_space(found))
    X = dot(X, basis)
    coef, root, rest = _solve_in(basis, found.real, X, y)
    bare_root, deficient = None, ~whole
    weakest = jnp.min(jnp.where(found.real, found.values, jnp.inf))
    if wide:
        bare_root = root
        coef, root, rest = _solve_in(basis, found.real, *_penalised(X, y, damping * basis))
        drowned = (rank.astype(most.dtype) < most) & (
            damping < 10 * jnp.max(found.noise * found.scale)
        )
        deficient = (damping == 0) | drowned
        weakest = jnp.maximum(weakest, damping * reciprocal(jnp.max(found.scale)))
    elif by_svd:
        inverse = found.right.T * reciprocal(found.values)[None] * reciprocal(found.scale)[:, None]
        coef = jnp.where(whole, dot(inverse, dot(found.left.T, y)), coef)

    strongest, eps = found.values[0], epsilon(coef)
    residual = jnp.hypot(rest, triangle.rest)
    target = jnp.hypot(length(triangle.top[:, d:]), triangle.rest)
    size = length(coef * found.scale[:, None])
    error = likely_error(size, target, residual, strongest, weakest, problem.size, squared)
    doubtful = ~jnp.all(error <= TRUSTED_ERROR) | ~jnp.all(jnp.isfinite(coef))
    if squared:  # moments cannot tell a weak direction from none
        doubtful |= rank < jnp.minimum(jnp.sum(found.scale > 0).astype(most.dtype), most).astype(
            rank.dtype
        )
    return Solution(
        Factors(
            coef, intercept_of(coef, problem.centre), root, jnp.where(whole, 0, basis), bare_root
        ),
        jnp.where(deficient, rank, d),
        jnp.where(deficient, 1 / eps, jnp.maximum(strongest / weakest, 1)),
        flag(deficient, Status.RANK_DEFICIENT) | flag(doubtful, Status.ILL_CONDITIONED),
    )


def _penalised(X: Array, y: Array, rows: Array) -> tuple[Array, Array]:
    # On top, because Householder QR is only accurate for heavy rows that come first.
    return jnp.vstack([rows, X]), jnp.pad(y, [(len(rows), 0), (0, 0)])


def _solve_in(basis: Array, used: Array, X: Array, y: Array) -> tuple[Array, Array, Array]:
    """Coefficients, root and residual norm of y on X, whose columns belong to those of `basis`."""
    r = len(used)
    fillers = jnp.eye(r, r + y.shape[1], dtype=X.dtype) * jnp.where(used, 0, 1)[:, None]
    top, rest = qr.compress(jnp.vstack([jnp.hstack([X, y]), fillers]), r)
    both = solve_triangular(top[:, :r], jnp.hstack([jnp.eye(r, dtype=X.dtype), top[:, r:]]))
    both = dot(basis, both)
    return both[:, r:], both[:, :r], rest


def likely_error(
    size: Array,
    target: Array,
    residual: Array,
    strongest: Array | float,
    weakest: Array,
    n_rows: Array,
    squared: bool,
) -> Array:
    """The likely relative error of the coefficients of unit-length columns, whose norm is `size`.

    It is the first-order perturbation bound, except that roundings in different rows are taken to
    average out against the residual. The constant is set by the sweep in the tests.
    """
    exposed = strongest * size + target
    if squared:
        roundings = exposed * strongest / weakest**2
    else:
        roundings = exposed / weakest + 2 * residual / (weakest**2 * jnp.sqrt(n_rows))
    # Coefficients that are zero to three digits of the target have no relative error to speak of.
    return 2 * epsilon(size) * roundings * reciprocal(jnp.maximum(size, 1e-3 * target))


def _row_space(found: Directions) -> Array:
    """An orthonormal basis, in the user's units, of the real directions; zero columns after them.

    Going back to those units would blow up the rounding in an SVD's vectors, and tie a column of
    1e-6 to an unrelated dependency among columns of 1e6. So the basis is first brought to echelon
    form, where such ties show as noise and are cut. The later steps keep zeros at zero.
    """
    real = found.real[None]
    identity = jnp.eye(len(found.real), dtype=found.scale.dtype)

    def eliminate(vectors: Array) -> tuple[Array, Array]:
        packed, _, order = lax.linalg.lu(vectors)
        lower = jnp.where(
            real, jnp.tril(packed, -1) + jnp.eye(len(packed), len(identity), dtype=packed.dtype), 0
        )
        return jnp.zeros_like(lower).at[order].set(lower), jnp.where(
            real, lower[: len(identity)], identity
        )

    def divide(vectors: Array, lower: Array, transpose: bool) -> Array:
        return lax.linalg.triangular_solve(lower, vectors, lower=True, transpose_a=transpose)

    lower, pivot_rows = eliminate(jnp.where(real & (found.scale[:, None] > 0), found.right.T, 0))
    echelon = divide(lower, jnp.where(real.T, pivot_rows, identity), False)
    weakest = jnp.min(jnp.where(found.real, found.values, jnp.inf))
    noise = jnp.minimum(found.noise / weakest, 10 * epsilon(echelon) ** 0.5)
    echelon = jnp.where(jnp.abs(echelon) > noise[:, None], echelon, 0)
    lower, _ = eliminate(echelon * found.scale[:, None])
    gram = jnp.where(real, dot(lower.T, lower), identity)
    return divide(lower, lax.linalg.cholesky(gram, symmetrize_input=False), True)
