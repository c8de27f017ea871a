"""Minimising an objective with any optax optimizer, and judging the outcome."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from .._api.result import Batchable, is_concrete, pytree, show
from .._backend import any_member, branch_unless_idle, short_sum, steps_while, varying_like
from .._math.arithmetic import choose, epsilon, nan_unless
from .._math.rows import Rows
from .defaults import accelerated, stochastic
from .progress import Bar
from .settings import Controls, Settings
from .verdict import Ending

BLOCK_STEPS = 25  # an accelerator asks the host whether to go on only once in so many steps


@pytree
class Trace(Batchable):
    """The course of an iterative fit. Entry i is after step i + 1; a stopped run repeats its last.

    Attributes:
        loss: (steps,), in the user's units. For PCA and LDA it is minus what they maximise.
        gradient_norm: (steps,), relative to the problem's scale. `tol` is compared with it.
        steps: how many steps were taken.
        iterates: with `keep_iterates`, (steps, ...) of `theta`, components or directions.
        start: with `keep_iterates`, the same before the first step.
    """

    loss: Array
    gradient_norm: Array
    steps: Array
    iterates: Array | None
    start: Array | None

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; () unless this came out of `vmap` or `scan`."""
        return tuple(self.steps.shape)

    def __repr__(self) -> str:
        if not is_concrete(self) or not hasattr(self.loss, "shape"):
            return f"Trace(steps={show(self.steps)}, loss={show(self.loss)})"
        loss, norms = (part[..., -1] for part in jax.device_get((self.loss, self.gradient_norm)))
        final = f"final loss={show(loss)}, final gradient_norm={show(norms)}"
        return f"Trace(steps={show(self.steps)}, {final})"


class Objective(NamedTuple):
    """A minibatch argument of None stands for all the rows."""

    value: Callable[[Array, Rows | None], tuple[Array, Array]]  # to minimise; in the user's units
    gradient: Callable[[Array, Rows | None], Array]  # hand-derived
    gradient_norm: Callable[[Array, Array], Array]  # free of units, from parameters and gradient
    curvature: Array  # a lower bound on the largest, to start from
    step_size: Array  # a tenth of the size of each parameter
    ceiling: Array  # a value that no sensible parameters exceed
    quadratic: bool
    cheap: bool  # whether all the rows cost no more than a minibatch
    near: Callable[[Array], Array] | None = None  # keeps a loose `tol` from stopping far off
    evened: Callable[[Array, Array], Array] | None = (
        None  # rescales gradients for the default optimizer
    )


def default_tol(like: Array) -> float:
    return max(8 * epsilon(like), 1e-12)


class _Point(NamedTuple):
    params: Array
    value: Array
    gradient: Array
    loss: Array
    gradient_norm: Array


def descend(
    objective: Objective, start: Array, rows: Rows, controls: Controls, settings: Settings
) -> tuple[Ending, Trace]:
    """The trace's iterates are the optimizer's own parameters."""
    tol = default_tol(start) if controls.tol is None else controls.tol
    optimizer = optax.with_extra_args_support(_optimizer(objective, settings))
    exact = settings.batch_size is None or objective.cheap
    bar = Bar(settings.steps)
    if settings.batch_size is not None:
        shuffled = jax.random.permutation(controls.key, len(rows.X))

    def minibatch(taken: Array) -> Rows | None:
        if settings.batch_size is None:
            return None
        cursor = (taken.astype(jnp.uint32) * settings.batch_size % len(rows.X)).astype(jnp.int32)
        # One shuffle, walked round and round: the noise of whole epochs cancels.
        places = (cursor + jnp.arange(settings.batch_size, dtype=jnp.int32)) % len(rows.X)
        return rows.at(shuffled[places])

    def value_of(batch: Rows | None) -> Callable[[Array], Array]:
        def value(params: Array) -> Array:
            return objective.value(params, batch)[0]

        if not settings.analytic:
            return value
        by_hand = jax.custom_jvp(value)  # a line search differentiates this itself
        by_hand.defjvps(
            lambda change, _, params: jnp.sum(objective.gradient(params, batch) * change)
        )
        return by_hand

    def visit(params: Array, batch: Rows | None) -> _Point:
        if settings.analytic:
            (value, loss), gradient = (
                objective.value(params, batch),
                objective.gradient(params, batch),
            )
        else:
            (value, loss), gradient = jax.value_and_grad(objective.value, has_aux=True)(
                params, batch
            )
        if batch is not None and objective.cheap:
            return visit(params, None)._replace(value=value, gradient=gradient)
        return _Point(params, value, gradient, loss, objective.gradient_norm(params, gradient))

    def arrived(point: _Point) -> Array:
        small = exact & (point.gradient_norm <= tol) & (tol > 0)
        if controls.tol is None or not settings.stops_early or (near := objective.near) is None:
            return small
        return lax.cond(
            branch_unless_idle(small), lambda: small & near(point.params), lambda: small
        )

    first = visit(start, minibatch(jnp.int32(0)))
    worst = jnp.maximum(first.value, objective.ceiling)

    State = tuple[_Point, Any, Array, Array, Array]

    def advance(state: State, step: Array) -> State:
        point, memory, taken, running, exploded = state
        extras = {
            "value": point.value,
            "grad": point.gradient,
            "value_fn": value_of(minibatch(step)),
        }
        with jax.numpy_dtype_promotion("standard"):  # optax's Adam fails under "strict"
            updates, memory = optimizer.update(point.gradient, memory, point.params, **extras)
        new = visit(optax.apply_updates(point.params, updates), minibatch(step + 1))
        # The last point that is in range is kept, so that the trace and the fit stay finite.
        in_range = (new.value <= 1e12 * worst) & jnp.isfinite(new.gradient_norm)
        moves = running & in_range
        taken += moves.astype(taken.dtype)
        return (
            choose(moves, new, point),
            memory,
            taken,
            moves & ~arrived(new) & (step + 1 < settings.steps),
            exploded | (running & ~in_range),
        )

    def record(state: State) -> tuple[Array, Array | None]:
        point = state[0]
        return jnp.stack([point.loss, point.gradient_norm]), export(point.params)

    def export(params: Array) -> Array | None:
        return params if settings.keep_iterates else None

    def block(state: State, indices: Array) -> tuple[State, Any]:
        def run(state: State) -> tuple[State, Any]:
            go_on = jax.jit(jax.checkpoint(advance, prevent_cse=False))
            return steps_while(lambda state: state[3], go_on, record, state, indices)

        def rest(state: State) -> tuple[State, Any]:
            return state, jax.vmap(lambda _: record(state))(indices)

        found = lax.cond(any_member(state[3]), run, rest, state)
        if settings.progress:
            bar.report(jnp.minimum(indices[-1] + 1, settings.steps))
        return found

    state = first, optimizer.init(start), jnp.int32(0), ~arrived(first), jnp.array(False)
    blocks = -(-settings.steps // BLOCK_STEPS)
    indices = jnp.arange(settings.steps + -settings.steps % blocks, dtype=jnp.int32)
    (last, _, taken, _, exploded), records = lax.scan(
        block, varying_like(state, first), indices.reshape(blocks, -1)
    )
    figures, iterates = jax.tree.map(lambda a: lax.collapse(a, 0, 2)[: settings.steps], records)
    loss, norms = figures.T
    if settings.batch_size is not None:
        last = visit(last.params, None)
        loss, norms = loss.at[-1].set(last.loss), norms.at[-1].set(last.gradient_norm)
    trace = Trace(loss, norms, taken, iterates, export(start))
    at_rounding = last.gradient_norm <= 30 * default_tol(start)
    asked = (None, None) if controls.tol is None else (last.gradient_norm <= tol, controls.tol > 0)
    diverged = exploded | (last.value > 1.5 * worst)
    return Ending(last.params, at_rounding, asked[0], asked[1], diverged), trace


def _optimizer(objective: Objective, settings: Settings) -> optax.GradientTransformation:
    if settings.optimizer is not None:
        return settings.optimizer
    if settings.batch_size is not None:
        return stochastic(lax.stop_gradient(objective.step_size), settings.steps)
    nesterov = accelerated(objective.curvature, 1.0 if objective.quadratic else 0.98)
    if (evened := objective.evened) is None:
        return nesterov
    return optax.chain(optax.stateless(lambda gradient, params: evened(params, gradient)), nesterov)


def norm(x: Array) -> Array:
    """For judging a run, so it has no derivative."""
    return jnp.sqrt(short_sum(lax.stop_gradient(x).ravel() ** 2))


def exported(trace: Trace, valid: Array, export: Callable[[Array], Array]) -> Trace:
    """With its iterates in the user's units. The trace of invalid input is NaN, like its fit."""
    kept = (None, None)
    if trace.iterates is not None and trace.start is not None:
        kept = jax.vmap(export)(trace.iterates), export(trace.start)  # type: ignore[assignment]
    loss, norms, iterates, start = jax.tree.map(
        lambda leaf: nan_unless(valid, leaf), (trace.loss, trace.gradient_norm, *kept)
    )
    return Trace(loss, norms, jnp.where(valid, trace.steps, 0), iterates, start)
