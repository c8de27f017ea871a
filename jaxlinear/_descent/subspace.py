"""What PCA and LDA by descent share: maximising tr(M⁻¹ WᵀBW), with M = WᵀCW, over the span of W."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from .. import losses
from .._factor.inverse import invert_sums
from .._linalg.iterations import Operator
from .._linalg.small import dot, small_inverse
from .._math.arithmetic import diagonal, epsilon, reciprocal
from .._math.rows import Rows
from .._stats.matrix_free import Centring, centring, covariance_times, relative_weights
from .._stats.summary import Summary
from .defaults import accelerated, stochastic
from .gradients import like_params
from .objective import Objective, tree_norm
from .settings import Settings
from .summaries import steps_on_moments


class Covariance(NamedTuple):
    """Of rescaled columns, as something to multiply by. Few features have it whole."""

    matrix: Array | None
    centred: Centring
    weights: Array | None

    def reweighted(self, rows: Rows) -> Rows:
        return rows._replace(weights=self.weights)

    def operator(self, rows: Rows, batch: Rows | None = None) -> Operator:
        if batch is None and (matrix := self.matrix) is not None:
            return lambda vectors: dot(matrix, vectors)
        chosen = self.reweighted(rows) if batch is None else batch
        return lambda vectors: covariance_times(chosen, self.centred, vectors)


def covariance_of(rows: Rows, summary: Summary, inverse_scale: Array) -> Covariance:
    matrix = summary.scaled(inverse_scale).xx if steps_on_moments(rows) else None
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


def ratio_objective(
    matrices: Callable[[Rows | None], tuple[Operator, Operator]],
    start: Array,
    share: Array,
    loss_unit: Array,
    cheap: bool,
    settings: Settings,
    own_gradient: Callable[[Array, Array, Array], Any] | None,
) -> Objective:
    """Minus `losses.fisher` of the two `matrices`. The optimizer sees it times `share`."""
    d, k = start.shape

    def value(params: Array, batch: Rows | None) -> tuple[Array, Array]:
        criterion = losses.fisher(params, *matrices(batch))
        return -criterion * share, -criterion * loss_unit

    def gradient(params: Array, batch: Rows | None) -> Array:
        if own_gradient is None:
            return -losses.fisher_grad(params, *matrices(batch)) * share
        directions = params[:, 0] if k == 1 else params
        whole = (times(jnp.eye(d, dtype=params.dtype)) for times in matrices(batch))
        return -like_params(own_gradient(directions, *whole), directions).reshape(d, k) * share

    def precondition(gradient: Any, params: Any) -> Array:
        """The gradient times M (WᵀBW)⁻¹ M, so that weak directions move as fast as strong ones."""
        apart, together = (
            lax.stop_gradient(dot(params.T, times(params))) for times in matrices(None)
        )
        floor = 64 * epsilon(params) * jnp.sum(small_inverse(together) * apart)
        inverse = small_inverse(apart + jnp.where(floor > 0, floor, 1) * together)
        scaled = dot(gradient, dot(together, dot(inverse, together)))
        return scaled * lax.stop_gradient(reciprocal(share))

    def variance_reduced(params: Array, batch: Rows | None) -> Array:
        """With WᵀBW and M of all rows. A minibatch's own would mix strong noise into weak axes."""
        apart, together = (dot(params.T, times(params)) for times in matrices(None))
        above, below = (times(params) for times in matrices(batch))
        inverse = small_inverse(together)
        return -2 * share * dot(above - dot(below, dot(inverse, apart)), inverse)

    default = accelerated(jnp.full_like(share, 2))
    if settings.batch_size:
        default = stochastic(0.1 / d**0.5, settings.steps)
    if cheap or not settings.batch_size:
        default = optax.chain(optax.stateless(precondition), default)
    return Objective(
        value,
        gradient,
        lambda params, gradient: tree_norm(gradient) * tree_norm(params) / k**0.5,
        ceiling=jnp.ones_like(share),
        default=default,
        cheap=cheap,
        variance_reduced=variance_reduced if cheap and own_gradient is None else None,
    )
