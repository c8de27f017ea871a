"""Solvers that need only products with a symmetric positive semi-definite matrix."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from .._backend import eigh, householder
from .._math.arithmetic import length, reciprocal

Operator = Callable[[Array], Array]

PASSES_PER_CYCLE = 4


def lanczos(
    times: Operator, start: Array, k: int, tolerance: Array | float, passes: int
) -> tuple[Array, Array, Array, Array]:
    """Leading eigenpairs by restarted block Lanczos, from the columns `start`, (d, p).

    It returns p values, p vectors as rows, and for the first k the residuals and the gaps that
    they are judged against. It stops once each residual is under `tolerance` times its gap.
    """
    d, p = start.shape
    blocks = min(PASSES_PER_CYCLE + 1, d // p)

    def extend(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        basis, images = state
        new = lax.dynamic_slice_in_dim(images, (i - 1) * p, p, 1)
        # Twice, since what is left of a converged image is rounding, at no right angle to anything.
        new = lax.fori_loop(0, 2, lambda _, a: householder(a - basis @ (basis.T @ a))[0], new)
        return tuple(
            lax.dynamic_update_slice_in_dim(old, part, i * p, 1)
            for old, part in [(basis, new), (images, times(new))]
        )  # type: ignore[return-value]

    State = tuple[Array, Array, Array, Array, Array]

    def cycle(state: State) -> State:
        vectors, images, *_, done = state
        if blocks > 1:
            room = [(0, 0), (0, (blocks - 1) * p)]
            basis, images = lax.fori_loop(
                1, blocks, extend, (jnp.pad(vectors, room), jnp.pad(images, room))
            )
        else:
            basis = householder(images)[0]
            images = times(basis)
        small = basis.T @ images
        values, turn = (part[:p] for part in eigh((small + small.T) / 2))
        vectors, images = basis @ turn.T, images @ turn.T
        return (
            vectors,
            images,
            values,
            length(images - vectors * values)[:k],
            done + max(blocks - 1, 1),
        )

    def gaps(values: Array) -> Array:
        return values[:k] - (values[-1] if k < p < d else 0)

    def short_of_it(state: State) -> Array:
        *_, values, residuals, done = state
        return jnp.any(residuals > tolerance * gaps(values)) & (done < passes)

    basis = householder(start)[0]
    state = basis, times(basis), jnp.zeros(p, start.dtype), jnp.ones(k, start.dtype), jnp.int32(1)
    vectors, _, values, residuals, _ = lax.while_loop(short_of_it, cycle, state)
    return values, vectors.T, residuals, gaps(values)


def conjugate_gradients(
    times: Operator, targets: Array, tolerance: Array | float, most_steps: int
) -> tuple[Array, Array]:
    """Solutions for the columns of `targets`, and their residuals' relative sizes."""
    size = length(targets)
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
