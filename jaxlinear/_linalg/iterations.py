"""Solvers that need only products with a symmetric positive semi-definite matrix."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._math.arithmetic import epsilon, norm, reciprocal, safe_sqrt, zero_unless
from .qr import householder
from .spectral import eigh

Operator = Callable[[Array], Array]

NEW_BLOCKS = 3  # in each cycle
KEPT_BLOCKS = 2  # from the cycle before


class _Krylov(NamedTuple):
    basis: Array  # (d, blocks·p): after a cycle, the best vectors first
    images: Array
    following: Array  # (d, p): what the last image adds to the basis
    values: Array
    residuals: Array
    passes: Array


def lanczos(
    times: Operator,
    start: Array,
    k: int,
    tolerance: float,
    passes: int,
    gives_up: bool,
) -> tuple[Array, Array, Array, Array]:
    """Leading eigenpairs by block Lanczos with thick restarts, from the columns `start`, (d, p).

    It returns p values, p vectors as rows, and for the first k the residuals and the gaps that
    they are judged against. It stops once each residual is under `tolerance` times its gap,
    or if it `gives_up`, once the gaps show that this will take more than `passes`.
    """
    d, p = start.shape
    blocks = min(NEW_BLOCKS + KEPT_BLOCKS, d // p)
    kept = max(blocks - NEW_BLOCKS, min(blocks - 1, 1))

    def beyond(basis: Array, columns: Array) -> Array:
        return columns - basis @ (basis.T @ columns)

    def extend(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        basis, images, new = state
        new += epsilon(new) * jnp.roll(start, i, 0)  # in case that nothing at all is new
        # Twice, since what is left of a converged image is rounding, at no right angle to anything.
        earlier = zero_unless(jnp.arange(blocks * p) < i * p, basis)
        new = lax.fori_loop(0, 2, lambda _, a: householder(beyond(earlier, a))[0], new)
        image, put = times(new), partial(lax.dynamic_update_slice_in_dim, start_index=i * p, axis=1)
        return put(basis, new), put(images, image), image

    def cycle(state: _Krylov) -> _Krylov:
        first = jnp.where(state.passes > 0, kept, 0)
        basis, images, last = lax.fori_loop(first, blocks, extend, state[:3])
        small = basis.T @ images
        values, turn = eigh((small + small.T) / 2)
        best, images = basis @ turn.T, images @ turn.T
        residuals = norm(images[:, :k] - best[:, :k] * values[:k])
        following = beyond(basis, last) if kept else images
        return _Krylov(
            best, images, following, values[:p], residuals, state.passes + blocks - first
        )

    def gaps(values: Array) -> Array:
        return values[:k] - (values[-1] if k < p < d else 0)

    def short_of_it(state: _Krylov) -> Array:
        gap, values = gaps(state.values), state.values[:k]
        excess = state.residuals * reciprocal(tolerance * gap)
        # A Chebyshev polynomial gains a factor of about 1 + 2√(gap / value) with each pass.
        gain = 2 * safe_sqrt(gap * reciprocal(values)) * (passes - state.passes)
        hopeless = gives_up & jnp.any(jnp.log(jnp.maximum(excess, 1)) > gain)
        return jnp.any(state.residuals > tolerance * gap) & (state.passes < passes) & ~hopeless

    empty, ones = jnp.zeros((d, blocks * p), start.dtype), jnp.ones(k, start.dtype)
    state = _Krylov(empty, empty, start, jnp.zeros(p, start.dtype), ones, jnp.zeros((), int))
    found = lax.while_loop(short_of_it, cycle, state)
    return found.values, found.basis[:, :p].T, found.residuals, gaps(found.values)


def conjugate_gradients(
    times: Operator, targets: Array, tolerance: Array | float, most_steps: int
) -> tuple[Array, Array]:
    """Solutions for the columns of `targets`, and their residuals' relative sizes."""
    size = norm(targets)
    first = targets * reciprocal(size)
    State = tuple[Array, Array, Array, Array, Array]

    def step(state: State) -> State:
        solution, residual, direction, squares, done = state
        image = times(direction)
        moving = squares > tolerance**2
        stride = jnp.where(moving, squares * reciprocal(jnp.sum(direction * image, 0)), 0)
        residual -= stride * image
        new = jnp.sum(residual**2, 0)
        onward = jnp.where(moving, residual + new * reciprocal(squares) * direction, 0)
        return solution + stride * direction, residual, onward, new, done + 1

    solution, _, _, squares, _ = lax.while_loop(
        lambda state: jnp.any(state[3] > tolerance**2) & (state[4] < most_steps),
        step,
        (0 * first, first, first, jnp.sum(first**2, 0), jnp.int32(0)),
    )
    return solution * size, lax.sqrt(squares)
