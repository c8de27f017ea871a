"""Refinement with residuals in twice the working precision."""

from itertools import zip_longest
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._backend import chunked_vmap, sum_rows
from ..._factor import factorise, summarise, summarise_whole
from ..._factor.tolerances import TRUSTED_ERROR
from ..._math import compensated as double
from ..._math.arithmetic import epsilon, norm, promote, reciprocal, tree_where
from ..._math.compensated import DoubleWord, exact
from ..._math.implicit import with_derivative_of
from ..._math.rows import Rows
from ..._stats.summary import Summary
from ..._status import Status, flag, has, unless_invalid
from .solve import (
    Estimate,
    amounts,
    leave_out,
    make_problem,
    representable,
    solve,
    usable_penalty_weights,
)

MAX_STEPS = 60


class _Units(NamedTuple):
    """Powers of two that bring columns and weights near 1, so that no low word underflows."""

    origin: Array  # (c,)
    columns: Array  # (c,)
    weight: Array


def _index(pair: DoubleWord, *index: slice | None) -> DoubleWord:
    return DoubleWord(pair.high[index], pair.low[index])


def _times(a: DoubleWord, b: DoubleWord, axis: int) -> DoubleWord:
    return double.total(double.multiply(a, b), axis)


def _residual_sums(rows: Rows, theta: DoubleWord, units: _Units) -> DoubleWord:
    """[X | 1]ᵀ W (y − [X | 1] θ) in double words, on columns moved exactly to `units`."""
    every, d = slice(None), rows.X.shape[1]
    # The barrier stops the compiler from folding the error terms away when data is constant.
    table = promote(rows.masked(jnp.hstack([rows.X, rows.targets])))
    table, origin = lax.optimization_barrier((table, units.origin))
    moved = double.two_sum(table, -origin[None])
    for X_low, y_low in zip_longest(rows.X_low, rows.y_low):
        X_low = jnp.zeros_like(rows.X) if X_low is None else X_low
        y_low = jnp.zeros_like(rows.targets) if y_low is None else y_low.reshape(len(table), -1)
        moved = double.add(moved, exact(promote(jnp.hstack([X_low, y_low]))))
    high, low = (part / units.columns[None] for part in moved)
    ones = jnp.ones_like(high[:, :1])
    design = DoubleWord(jnp.hstack([high[:, :d], ones]), jnp.hstack([low[:, :d], 0 * ones]))
    design = _index(design, every, every, None)
    residuals = double.subtract(
        DoubleWord(high[:, d:], low[:, d:]), _times(design, _index(theta, None), 1)
    )
    weighted = double.multiply(
        residuals, exact(promote(rows.row_weights())[:, None] / units.weight)
    )
    return _times(design, _index(weighted, every, None), 0)


def exactly(
    rows: Rows, alpha: Array | None, penalty_weights: Array | None, intercept: bool
) -> Estimate:
    """The fit by QR, made exact unless refinement fails. Its derivative stays."""
    if alpha is not None and alpha.ndim:
        return _by_target(rows, alpha, penalty_weights, intercept)
    summary = (summarise if penalty_weights is None else summarise_whole)(rows, route="qr")
    weights, usable = usable_penalty_weights(penalty_weights)
    summary, _, valid = make_problem(summary, alpha, intercept)
    summary, weights, kept = leave_out(summary, weights)
    alpha = None if alpha is None else amounts(alpha)[0] * (1 if weights is None else weights)
    penalty = None if alpha is None else alpha * reciprocal(summary.total)
    factor, valid = factorise(summary, penalty, "qr"), valid & usable
    found = solve(factor, valid, rows.X.dtype, kept)
    first = found.coef, found.intercept
    problem = lax.stop_gradient((rows, summary, alpha, found.coef, factor.inverse.factor))
    *better, status = _newton(*problem, intercept)
    coef, offset = with_derivative_of(
        first, tree_where(has(status, Status.ILL_CONDITIONED), first, tuple(better))
    )
    status |= found.status & Status.RANK_DEFICIENT.value
    status |= flag(~representable(coef, offset, summary, rows.X.dtype), Status.ILL_CONDITIONED)
    return found._replace(coef=coef, intercept=offset, status=unless_invalid(valid, status))


def _by_target(rows: Rows, alphas: Array, weights: Array | None, intercept: bool) -> Estimate:
    coef, offset, rank, condition, status, x_centre, y_centre = chunked_vmap(
        lambda y, low, alpha: exactly(rows._replace(y=y, y_low=low), alpha, weights, intercept),
        rows.targets.T,
        tuple(word.T for word in rows.y_low),
        alphas,
    )
    status = jnp.bitwise_or.reduce(status)
    status = unless_invalid(~has(status, Status.INVALID_INPUT), status)
    centres = (
        DoubleWord(*(word[0] for word in x_centre)),
        DoubleWord(*(word[:, 0].T for word in y_centre)),
    )
    figures = coef[:, :, 0].T, offset[:, 0], jnp.min(rank), jnp.max(condition), status
    return Estimate(*figures, *centres)


def _newton(
    rows: Rows, summary: Summary, alpha: Array | None, coef: Array, factor: Array, intercept: bool
) -> tuple[Array, Array, Array]:
    """Newton steps from a QR solution until it is exact: its coefficients, intercept and status."""
    d, eps, total = len(coef), epsilon(rows.X), summary.total
    rows = rows.zero_unless(summary.valid)
    penalty = 0 if alpha is None else alpha[..., None]
    means = (jnp.append(*words) for words in zip(*summary.centres, strict=True))
    origin, shift = double.two_sum(*means)
    std = jnp.append(summary.std, summary.y_std)
    units = _Units(origin, double.power_of_two(std), double.power_of_two(total))
    x_units, y_units = units.columns[:d, None], units.columns[None, d:]
    factor, shift = factor * x_units, shift[:d, None] / x_units
    damping = exact(jnp.vstack([penalty / units.weight / x_units / x_units, 0 * x_units[:1]]))

    def refine(
        state: tuple[DoubleWord, Array, Array, Array],
    ) -> tuple[DoubleWord, Array, Array, Array]:
        theta, _, progress, steps = state
        sums = sum_rows(_residual_sums, rows, theta, units, merge=double.add)
        downhill = double.subtract(sums, double.multiply(damping, theta)).high
        downhill = downhill * (units.weight / total)
        of_intercept = downhill[d:] * int(intercept)
        whitened = factor.T @ (downhill[:d] - shift * of_intercept)
        slopes = factor @ whitened
        step = jnp.vstack([slopes, of_intercept - jnp.sum(shift * slopes, 0, keepdims=True)])
        change = jnp.max(norm(step) / jnp.maximum(norm(theta.high), eps))
        # The whitened step is the one that shrinks steadily while refinement converges.
        progress = jnp.stack([jnp.max(norm(jnp.vstack([whitened, of_intercept]))), progress[0]])
        return double.add(theta, exact(step)), change, progress, steps + 1

    def gaining(state: tuple[DoubleWord, Array, Array, Array]) -> Array:
        _, change, (latest, previous), steps = state
        return (steps < 2) | ((change > eps**2) & (latest < 0.9 * previous) & (steps < MAX_STEPS))

    infinity = jnp.full((), jnp.inf, coef.dtype)
    theta = exact(jnp.vstack([coef * x_units / y_units, 0 * y_units]))
    start = theta, infinity, jnp.stack([infinity, infinity]), jnp.int32(0)
    theta, change, _, _ = lax.while_loop(gaining, refine, start)

    back = exact(jnp.vstack([-origin[:d, None] / x_units, jnp.ones_like(x_units[:1])]))
    offset = double.add(_times(back, theta, 0), exact(origin[d:] / y_units[0])).high * y_units[0]
    converged, usable = change <= 2 * eps, change <= TRUSTED_ERROR / 10
    status = flag(~converged, Status.NOT_CONVERGED) | flag(~usable, Status.ILL_CONDITIONED)
    return theta.high[:d] * y_units / x_units, offset, status
