"""Minimising an objective with any optax optimizer."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from .._backend import any_member, varying_like
from .._linalg.small import computed_once
from .._math.arithmetic import tree_where
from .._math.rows import Rows
from .objective import Objective, default_tol, tree_norm
from .optimizers import stepper
from .progress import Bar
from .settings import Controls, Settings
from .stopping import Record, rule_for
from .trace import Trace, exported
from .verdict import Ending

BLOCK_STEPS = 25  # between branches, each of which makes an accelerator wait for its host
FEWEST_ANCHORS = 20


class _Point(NamedTuple):
    params: Any
    value: Array
    gradient: Any
    loss: Array
    gradient_norm: Array


class _State(NamedTuple):
    point: _Point
    memory: Any
    taken: Array
    running: Array
    exploded: Array
    record: Record
    # A point with the gradient of all rows. A minibatch's error there is taken off its gradient.
    anchor: _Point | None


class Beginning(NamedTuple):
    """The part of a run's first state that does not depend on its optimizer."""

    point: _Point
    record: Record
    running: Array


def _visit(
    objective: Objective,
    analytic: bool,
    params: Any,
    batch: Rows | None,
    anchor: _Point | None = None,
) -> _Point:
    visit = partial(_visit, objective, analytic)
    if analytic:
        value, loss = objective.value(params, batch)
        gradient = objective.gradient(params, batch)
    else:
        (value, loss), gradient = jax.value_and_grad(objective.value, has_aux=True)(params, batch)
    if anchor is not None and (reduced := objective.variance_reduced) is not None:
        gradient = reduced(params, batch) + anchor.gradient - reduced(anchor.params, batch)
    elif anchor is not None:
        gradient += anchor.gradient - visit(anchor.params, batch).gradient
    if batch is not None and objective.cheap:
        return visit(params, None)._replace(value=value, gradient=gradient)
    return _Point(params, value, gradient, loss, objective.gradient_norm(params, gradient))


def begin(objective: Objective, start: Any, controls: Controls, settings: Settings) -> Beginning:
    rule, none = rule_for(objective, start, controls, settings), jnp.int32(0)
    batch = _minibatches(objective.rows, controls, settings.batch_size)(none)
    point = _visit(objective, settings.analytic, start, batch)
    record = rule.record(None, start, point.gradient_norm, none)
    return Beginning(point, record, ~rule.has_arrived(point.gradient_norm, record, none))


def minimise(
    objective: Objective, beginning: Beginning, given: Any, controls: Controls, settings: Settings
) -> tuple[Ending, Trace]:
    """Run the loop with the `given` optimizer, or if that is None with the objective's default."""
    first, start, rows = beginning.point, beginning.point.params, objective.rows
    optimizer, opaque = stepper(given or objective.default), objective.near is not None
    rule, visit = (
        rule_for(objective, start, controls, settings),
        partial(_visit, objective, settings.analytic),
    )
    minibatch, bar = _minibatches(rows, controls, settings.batch_size), Bar(settings.steps)
    worst = jnp.maximum(first.value, objective.ceiling)

    def advance(state: _State, step: Array) -> _State:
        point, memory, taken, running, exploded, record, anchor = state
        # A step that is thrown away must not bring NaN into a gradient, as Adam's can.
        gradient = tree_where(running, point.gradient, lax.stop_gradient(point.gradient))
        function = _value_function(objective, minibatch(step), settings.analytic)
        params, memory = optimizer.step(point.params, memory, point.value, gradient, function)
        new = visit(params, minibatch(step + 1), anchor)
        # The last point that is in range is kept, so that the trace and the fit stay finite.
        if opaque:
            in_range = new.gradient_norm <= 1e12
        else:
            in_range = (new.value <= 1e12 * worst) & jnp.isfinite(new.gradient_norm)
        moves = running & in_range
        taken += moves.astype(taken.dtype)
        latest = rule.record(record, new.params, new.gradient_norm, taken)
        arrived = rule.has_arrived(new.gradient_norm, latest, taken)
        return _State(
            tree_where(moves, new, point),
            memory,
            taken,
            moves & ~arrived & (step + 1 < settings.steps),
            # At the optimum, an optimizer that divides by its progress may break down.
            exploded | (running & ~in_range & ~rule.is_small(point.gradient_norm)),
            tree_where(moves, latest, record),
            anchor,
        )

    def entry(state: _State) -> tuple[Array, Any]:
        point = state.point
        return jnp.stack([point.loss, point.gradient_norm]), export(point.params)

    def export(params: Any) -> Any:
        return params if settings.keep_iterates else None

    def anchored(state: _State, block: Array) -> _State:
        """Anew once in an epoch, or more often if that is cheap or the run is short."""
        if state.anchor is None:
            return state
        assert rows is not None and settings.batch_size is not None
        steps = min(len(rows.X) // settings.batch_size, settings.steps // FEWEST_ANCHORS)
        due = block % (1 if objective.cheap else max(steps // BLOCK_STEPS, 1)) == 0
        anchor = lax.cond(due, lambda: visit(state.point.params, None), lambda: state.anchor)
        return state._replace(anchor=anchor)

    def block(state: _State, indices: Array) -> tuple[_State, Any]:
        def run(state: _State) -> tuple[_State, Any]:
            go_on = jax.jit(jax.checkpoint(advance, prevent_cse=False))
            if rule.waits_for_blocks and objective.near is not None:
                near = rule.is_small(state.point.gradient_norm) & objective.near(state.point.params)
                state = state._replace(running=state.running & ~near)
            state = anchored(state, indices[0] // len(indices))
            return lax.scan(lambda old, i: (new := go_on(old, i), entry(new)), state, indices)

        def rest(state: _State) -> tuple[_State, Any]:
            return state, jax.vmap(lambda _: entry(state))(indices)

        found = lax.cond(any_member(state.running), run, rest, state)
        if settings.progress:
            bar.report(jnp.minimum(indices[-1] + 1, settings.steps))
        return found

    anchor = first if settings.batch_size and given is None else None
    _, record, running = beginning
    state = _State(
        first, optimizer.init(start), jnp.int32(0), running, jnp.array(False), record, anchor
    )
    blocks = -(-settings.steps // BLOCK_STEPS)
    indices = jnp.arange(settings.steps + -settings.steps % blocks, dtype=jnp.int32)
    state, records = lax.scan(block, varying_like(state, first), indices.reshape(blocks, -1))
    figures, iterates = jax.tree.map(lambda a: lax.collapse(a, 0, 2)[: settings.steps], records)
    last, (loss, norms) = state.point, figures.T
    if settings.batch_size is not None:
        last = visit(last.params, None)
        loss, norms = loss.at[-1].set(last.loss), norms.at[-1].set(last.gradient_norm)

    if opaque:
        last = last._replace(value=objective.value(last.params, None)[0])

    mismatch = jnp.array(False)
    if settings.own_gradient is not None:
        mismatch = _disagrees(objective, *lax.stop_gradient((start, last.params)))
    # With the gradient of another loss, this one may grow while the run converges.
    grew = (last.value > 1.5 * worst) & (~mismatch | (last.gradient_norm > first.gradient_norm))
    ending = Ending(
        last.params,
        at_rounding=last.gradient_norm <= 30 * default_tol(start),
        met_tol=last.gradient_norm <= rule.tol,
        uses_tol=jnp.array(False) if controls.tol is None else controls.tol > 0,
        diverged=state.exploded | grew | ~jnp.isfinite(last.value),
        mismatch=mismatch,
    )
    trace = Trace(loss, norms, state.taken, iterates, export(start))
    return ending, exported(trace, objective.valid, objective.export)


def _minibatches(
    rows: Rows | None, controls: Controls, size: int | None
) -> Callable[[Array], Rows | None]:
    """Each step's minibatch.

    The same shuffle repeats, so that the noise of a whole epoch cancels.
    """
    if size is None or rows is None:
        return lambda _: None
    shuffled = jax.random.permutation(controls.key, len(rows.X))

    def of_step(step: Array) -> Rows:
        cursor = (step.astype(jnp.uint32) * size % len(rows.X)).astype(jnp.int32)
        return rows.at(shuffled[(cursor + jnp.arange(size, dtype=jnp.int32)) % len(rows.X)])

    return of_step


def _value_function(
    objective: Objective, batch: Rows | None, analytic: bool
) -> Callable[[Any], Array]:
    """The loss as a function, for an optimizer with a line search, which differentiates it."""

    def value(params: Any) -> Array:
        # XLA could copy the value's last product into each test of the search, and round the copies
        # differently. Near the optimum optax's search then neither succeeds nor fails, for ever.
        return computed_once(objective.value(params, batch)[0])

    if not analytic:
        return value
    by_hand = jax.custom_jvp(value)
    by_hand.defjvps(
        lambda change, _, params: optax.tree.vdot(objective.gradient(params, batch), change)
    )
    return by_hand


def _disagrees(objective: Objective, start: Any, last: Any) -> Array:
    """Whether the given gradient is not the value's, at the end or on the way there.

    The start itself is often a kink, or a point where a mistake does not show.
    """

    def at(share: Array) -> Array:
        params = jax.tree.map(lambda a, b: a + share * (b - a), start, last)
        right = jax.grad(lambda params: objective.value(params, None)[0])(params)
        wrong = optax.tree.sub(objective.gradient(params, None), right)
        beyond_rounding = objective.gradient_norm(params, wrong) > 100 * default_tol(start)
        return beyond_rounding & (tree_norm(wrong) > 1e-3 * tree_norm(right))

    return jnp.any(lax.map(at, jnp.array([0.4, 1], jax.tree.leaves(start)[0].dtype)))
