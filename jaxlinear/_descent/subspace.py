"""What PCA and LDA by descent share: maximising tr(M⁻¹ WᵀBW), with M = WᵀCW, over the span of W."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from .. import losses
from .._api.fitting import compiled_fit
from .._factor.inverse import invert_sums
from .._linalg.iterations import Operator
from .._linalg.small import dot, small_inverse
from .._math.arithmetic import diagonal, epsilon, promote, reciprocal
from .._math.compensated import exact, split
from .._math.rows import Rows
from .._stats.matrix_free import Centring, centring, covariance_times, relative_weights
from .._stats.summary import Summary
from .defaults import accelerated, preconditioned, stochastic, weak_directions
from .gradients import like_params
from .objective import Objective, tree_norm
from .settings import Settings
from .summaries import steps_on_moments

Words = tuple[Array, ...]  # of the data's type, which add up to a matrix


def in_words(matrix: Array, dtype: Any) -> Words:
    return split(exact(matrix), dtype, 1 if dtype == np.float64 else 2)


def _times(matrix: Words | None) -> Operator:
    """Multiplication by the matrix, in the type of the vectors. None stands for the identity."""
    if matrix is None:
        return lambda vectors: vectors
    return lambda vectors: dot(reduce(lax.add, (w.astype(vectors.dtype) for w in matrix)), vectors)


class Covariance(NamedTuple):
    """The covariance of the rescaled columns, as an operator.

    With few features it is formed whole.
    """

    matrix: Words | None
    centred: Centring
    weights: Array | None

    def reweighted(self, rows: Rows) -> Rows:
        return rows._replace(weights=self.weights)

    def operator(self, rows: Rows, batch: Rows | None = None) -> Operator:
        if batch is None and self.matrix is not None:
            return _times(self.matrix)
        chosen = self.reweighted(rows) if batch is None else batch
        return lambda vectors: covariance_times(chosen, self.centred, vectors)


def covariance_of(rows: Rows, summary: Summary, inverse_scale: Array) -> Covariance:
    matrix = (
        in_words(summary.scaled(inverse_scale).xx, rows.X.dtype) if steps_on_moments(rows) else None
    )
    return Covariance(
        matrix,
        centring(summary.x_centre, inverse_scale, summary.valid, rows),
        relative_weights(rows, summary),
    )


def gram_times(rows: Array, vectors: Array) -> Array:
    return dot(rows.T, dot(rows, vectors))


def orthonormal(vectors: Array, metric: Operator = lambda vectors: vectors) -> Array:
    """Columns with the same span that are orthonormal under `metric`."""

    def once(_: int, vectors: Array) -> Array:
        gram = dot(vectors.T, metric(vectors))
        return dot(vectors, invert_sums((gram + gram.T) / 2, epsilon(gram) * diagonal(gram)).factor)

    # The second round mends what the first loses to its squared condition number.
    return lax.fori_loop(0, 2, once, vectors)


def weak_beside(fixed: Array, words: Words) -> Array:
    """`weak_directions` of a matrix, among those at right angles to the `fixed` columns."""
    matrix, along = reduce(lax.add, promote(words)), fixed @ fixed.T
    across = jnp.eye(len(fixed)) - along
    hessian = across @ lax.stop_gradient(matrix) @ across + along
    root = invert_sums(hessian, jnp.full(len(fixed), epsilon(matrix))).factor
    return weak_directions(matrix, across @ root)


class Ratio(NamedTuple):
    """What the steps know of the problem, beside its two operators."""

    # B and C as matrices, if the features are few; None for a C that is the identity.
    matrices: tuple[Words, Words | None] | None
    share: Array  # what the optimizer sees the ratio multiplied by
    loss_unit: Array  # and what the trace does
    maximum: Array
    axes: Array  # (d, k): the exact directions, of unit length or zero. They only stop the run
    is_unique: Array  # whether their span is
    # Orthonormal columns that span B, if it has no more than k of them. Steps at right angles to
    # these leave WᵀBW as it is, and what remains is to minimise WᵀCW, which is convex.
    fixed: Array | None
    weak: Array | None  # of `weak_directions`, for that problem
    valid: Array


# In float32 the gradient along a weak direction is lost in the rounding of the strong ones: at a
# condition number of 100, that alone keeps a run 0.1% to 1% away. So with few features the ratio
# and its gradient are worked out in the working type, and only then rounded.


@compiled_fit()
def _ratio(params: Array, matrices: Any, maximum: Array) -> tuple[Array, Array]:
    """The ratio, and how far it is below its maximum.

    A line search can see small gains in the latter.
    """
    found = losses.fisher(promote(params), *map(_times, matrices))
    return found, maximum - found


@compiled_fit()
def _slope(params: Array, matrices: Any) -> Array:
    return losses.fisher_grad(promote(params), *map(_times, matrices))


@compiled_fit()
def _preconditioned_by_matrices(gradient: Array, params: Array, matrices: Any, fixed: Any) -> Array:
    # The gradient has been rounded, but the nearer the run is, the less that matters.
    size = jnp.minimum(tree_norm(promote(gradient)) * tree_norm(params), 1)
    rounding = jnp.maximum(epsilon(gradient) * size, epsilon(params))
    return _preconditioned(promote(gradient), params, map(_times, matrices), fixed, rounding)


def _preconditioned(
    gradient: Array, params: Array, operators: Iterable[Operator], fixed: Any, rounding: Any
) -> Array:
    """The gradient times M (WᵀBW)⁻¹ M, so that weak directions move as fast as strong ones."""
    params = lax.stop_gradient(params)
    apart, together = (lax.stop_gradient(dot(params.T, times(params))) for times in operators)
    floor = 64 * rounding * jnp.sum(small_inverse(together) * apart)
    inverse = small_inverse(apart + jnp.where(floor > 0, floor, 1) * together)
    found = dot(gradient, dot(together, dot(inverse, together)))
    return found if fixed is None else found - gram_times(fixed.T, found)


def ratio_objective(
    operators: Callable[[Rows | None], tuple[Operator, Operator]],
    ratio: Ratio,
    rows: Rows,
    export: Callable[[Array], Array],
    settings: Settings,
    own_gradient: Callable[[Array, Array, Array], Any] | None,
) -> Objective:
    """Minus `losses.fisher` of the two `operators`, which take a minibatch."""
    (d, k), share, cheap = ratio.axes.shape, ratio.share, ratio.matrices is not None

    def value(params: Array, batch: Rows | None) -> tuple[Array, Array]:
        if cheap and batch is None:
            criterion, shortfall = _ratio(params, ratio.matrices, ratio.maximum)
        else:
            criterion = losses.fisher(params, *operators(batch))
            shortfall = ratio.maximum - criterion
        return shortfall * share, -criterion * ratio.loss_unit

    def gradient(params: Array, batch: Rows | None) -> Array:
        if own_gradient is not None:
            directions = params[:, 0] if k == 1 else params
            whole = (times(jnp.eye(d, dtype=params.dtype)) for times in operators(batch))
            found = like_params(own_gradient(directions, *whole), directions).reshape(d, k)
        elif cheap and batch is None:
            found = _slope(params, ratio.matrices)
        else:
            found = losses.fisher_grad(params, *operators(batch))
        return -found * share

    def precondition(gradient: Any, params: Any) -> Array:
        fixed = None if settings.batch_size else ratio.fixed
        if cheap and own_gradient is None and not settings.batch_size:
            frozen = lax.stop_gradient((params, ratio.matrices))
            found = _preconditioned_by_matrices(gradient, *frozen, fixed)
        else:
            found = _preconditioned(gradient, params, operators(None), fixed, epsilon(params))
        if fixed is not None and ratio.weak is not None:
            found = preconditioned(found, ratio.weak)
        return found * reciprocal(share)

    def variance_reduced(params: Array, batch: Rows | None) -> Array:
        """With WᵀBW and M of all rows. A minibatch's own would mix strong noise into weak axes."""
        apart, together = (dot(params.T, times(params)) for times in operators(None))
        above, below = (times(params) for times in operators(batch))
        inverse = small_inverse(together)
        return -2 * share * dot(above - dot(below, dot(inverse, apart)), inverse)

    def distance(params: Array) -> Array:
        """The distance of the exact axes from the span of the parameters."""
        shadows = dot(params, dot(small_inverse(dot(params.T, params)), dot(params.T, ratio.axes)))
        return jnp.where(ratio.is_unique, tree_norm(ratio.axes - shadows), jnp.inf)

    default = accelerated(jnp.full_like(share, 2), 0.98 if ratio.fixed is None else 1)
    if settings.batch_size:
        default = stochastic(0.1 / d**0.5, settings.steps)
    if cheap or not settings.batch_size:
        default = optax.chain(optax.stateless(precondition), default)
    return Objective(
        value,
        gradient,
        lambda params, gradient: tree_norm(gradient) * tree_norm(params) / k**0.5,
        ceiling=1 + ratio.maximum * share,
        default=default,
        valid=ratio.valid,
        export=export,
        rows=rows,
        cheap=cheap,
        distance=distance,
        variance_reduced=variance_reduced if cheap and own_gradient is None else None,
    )
