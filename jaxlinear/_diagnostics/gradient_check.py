"""A hand-derived gradient against autodiff."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._api import arrays, frames
from .._api.result import Batchable, is_concrete, pytree, show, static
from .._descent.gradients import like_params
from .._math.arithmetic import epsilon

PROBES = 4
PROBE_ROUNDINGS = 8
# Other points lie this many times the parameters' own size away. The nearest that will do is used.
DISTANCES = 0.5 * 8.0 ** np.arange(14)
# An entry shows how it depends on the parameters once it moves by this many tolerances.
TELLING = 300


@pytree
class GradientCheck(Batchable):
    """The verdict on a gradient. It prints the worst entry.

    Attributes:
        ok: whether every entry is finite and within tolerance.
        error: the norm of the difference, relative to the norm of autodiff's gradient.
        factor: c if the gradient is wrong but is c times the right one; else NaN.
    """

    ok: Array
    error: Array
    factor: Array
    _worst: Array  # an index into all entries, leaf after leaf
    _at_worst: Array  # given, autodiff, tolerance
    _elsewhere: Array  # whether the verdict is that of another point
    _transposed: Array
    _rows: Array  # of the first array among the loss's arguments
    _leaves: tuple[tuple[str, tuple[int, ...]], ...] = static()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; () unless this came out of `vmap`."""
        return tuple(self.ok.shape)

    def __bool__(self) -> bool:
        return bool(jax.device_get(self.ok).all())

    def _upgrade(self, state: dict[str, Any]) -> None:
        for name in "_elsewhere", "_transposed", "_rows":  # release 0.1 had none
            state.setdefault(
                name, np.zeros(self.batch_shape, np.int32 if name == "_rows" else bool)
            )

    def __repr__(self) -> str:
        if not is_concrete(self) or self.batch_shape:
            return f"GradientCheck(ok={show(self.ok)}, error={show(self.error)})"
        return jax.device_get(self)._report()

    def _report(self) -> str:
        given, right, tolerance = self._at_worst
        lines = [
            f"gradient {'ok' if self.ok else 'WRONG'}: relative error {self.error:.2g}",
            f"worst entry {self._worst_name()}: given {given:.7g}, autodiff {right:.7g}, "
            f"tolerance {tolerance:.2g}",
        ]
        if self._elsewhere:
            lines.append("that is at another point: the given one cannot tell right from wrong")
        if not (np.isfinite(given) and np.isfinite(right)):
            lines.append("a gradient holds NaN or infinity")
        elif self._transposed:
            lines.append("it is transposed")
        elif np.isfinite(self.factor):
            lines.append(self._about_the_factor())
        return "\n".join(lines)

    def _about_the_factor(self) -> str:
        m = int(self._rows)
        known = {-1.0: "the sign is flipped"}
        stated = f"it is off by a constant factor: {self.factor:.6g} times the right one"
        if m > 4:
            known[m] = f"{stated}, which is the number of rows; is a 1/m missing?"
            known[m / 2] = f"{stated}, which is half the number of rows; is a 2/m missing?"
            known[1 / m] = (
                f"{stated}, which is one over the number of rows; is there a 1/m too many?"
            )
        return next(
            (words for c, words in known.items() if np.isclose(self.factor, c, 1e-3, 0)), stated
        )

    def _worst_name(self) -> str:
        index = int(self._worst)
        for path, shape in self._leaves:
            if index < math.prod(shape):
                place = [int(i) for i in np.unravel_index(index, shape)]
                return f"params{path}{place or ''}"
            index -= math.prod(shape)
        raise IndexError(index)


def check_gradient(
    loss: Callable[..., Any],
    gradient: Callable[..., Any],
    params: Any,
    *args: Any,
    rtol: float | None = None,
) -> GradientCheck:
    """Check `gradient(params, *args)` against autodiff of `loss(params, *args)`.

    `params` is any pytree of numbers. An entry may differ by `rtol`, which is √eps by default,
    plus the rounding noise of the two gradients. That noise is measured, by moving the parameters
    and float arrays by a few roundings, so a right gradient also passes at the optimum. A wrong
    one would pass there too, or where the gradient hardly depends on the parameters, so from such
    a point the check moves on to the nearest one that can tell.

    >>> import jaxlinear as jl
    >>> float(jl.check_gradient(lambda x: x**2, lambda x: x, 3.0).factor)
    0.5
    """
    # A right gradient's `factor` is NaN, and the user's functions may work on the host.
    with (
        jax.default_matmul_precision("highest"),
        jax.debug_nans(False),
        jax.transfer_guard("allow"),
        np.errstate(all="ignore"),
    ):
        frames.check_order(**{f"args[{i}]": arg for i, arg in enumerate(args)})
        params = jax.tree.map(_as_float, params)
        args = jax.tree.map(lambda leaf: _as_float(leaf) if _is_float_data(leaf) else leaf, args)
        paths = jax.tree.leaves_with_path(params)
        if not paths:
            raise ValueError("params has no arrays; pass the point at which to check the gradient")
        rtol = max(epsilon(leaf) for _, leaf in paths) ** 0.5 if rtol is None else rtol
        check = partial(_check_at, loss, gradient, args, rtol)
        here = check(params)
        elsewhere, found = np.False_, here
        if arrays.is_traced(here) or here.ok:
            point, needed = _telling_point(lambda p: jax.grad(loss)(p, *args), params, here)
            if arrays.is_traced(needed) or needed:
                there = check(point)
                xp, value = _library_for(loss(point, *args), there)
                defined = xp.isfinite(value) & xp.all(xp.isfinite(there.right))
                elsewhere = here.ok & needed & defined & ~there.ok
                found = jax.tree.map(partial(xp.where, elsewhere), there, here)
        rows = next((len(leaf) for leaf in jax.tree.leaves(args) if np.ndim(leaf)), 0)
        shapes = tuple((jax.tree_util.keystr(path), leaf.shape) for path, leaf in paths)
        fields = *found[:5], elsewhere, found.transposed, np.int32(rows)
        return GradientCheck(*map(arrays.on_device, fields), shapes)  # type: ignore[call-arg,arg-type]


class _Verdict(NamedTuple):
    ok: Array
    error: Array
    factor: Array
    worst: Array
    at_worst: Array
    transposed: Array
    right: Array  # all entries of autodiff's gradient
    tolerance: Array


def _library_for(value: Any, *others: Any) -> tuple[Any, Any]:
    """NumPy if all is concrete, since each step of JAX's would be compiled; and `value` for it."""
    if not arrays.is_traced((value, others)):
        return np, jax.device_get(value)
    return jnp, lax.stop_gradient(value)


def _check_at(
    loss: Callable[..., Any], gradient: Callable[..., Any], args: Any, rtol: float, params: Any
) -> _Verdict:
    def both(params: Any, args: Any) -> tuple[list[Any], list[Array]]:
        given = jax.tree.leaves(like_params(gradient(params, *args), params))
        return given, jax.tree.leaves(jax.grad(loss)(params, *args))

    leaves, tree = jax.tree.flatten((params, args))
    moved = [
        _nudged(leaf, seed) if _is_float_data(leaf) else [leaf] * PROBES
        for seed, leaf in enumerate(leaves)
    ]
    probes = leaves, *zip(*moved, strict=True)
    return _verdict([both(*jax.tree.unflatten(tree, probe)) for probe in probes], rtol)


def _telling_point(
    autodiff: Callable[[Any], Any], params: Any, here: _Verdict
) -> tuple[Any, Array]:
    """The nearest point where the gradient has clearly moved, and whether it must be checked."""

    def moved(distance: Any) -> Array:
        xp, slopes = _library_for(jax.tree.leaves(autodiff(_away(params, distance))), here)
        return xp.abs(_flat(xp, slopes, here.right.dtype) - here.right) > TELLING * here.tolerance

    distances = DISTANCES.astype(here.right.dtype)
    if arrays.is_traced(here):
        nearest, needed = _choose_distance(jnp, here, lax.map(moved, distances))
        return _away(params, jnp.asarray(distances)[nearest]), needed
    # Concrete values let a loss branch on them in Python.
    moves: Any = [moved(distances[0])]
    if _choose_distance(np, here, np.stack([*moves, np.ones_like(*moves)]))[1]:  # at the worst
        moves += map(moved, distances[1:])
    nearest, needed = _choose_distance(np, here, np.stack(moves))
    return _away(params, distances[nearest]), needed


def _choose_distance(xp: Any, here: _Verdict, moves: Any) -> tuple[Array, Array]:
    """Choose how far to move from the point, given which entries change at each distance."""
    movable = xp.any(moves, 0)
    nearest = xp.argmax(2 * xp.sum(moves, 1) >= xp.sum(movable))
    drowned = xp.any(movable & (xp.abs(here.right) < 10 * here.tolerance))
    return nearest, (nearest > 0) | drowned


def _away(params: Any, distance: Any) -> Any:
    """Each entry grows by an uneven part of `distance`. Its sign stays, as a loss may need."""
    xp, params = _library_for(params, distance)

    def of_leaf(seed: int, leaf: Any) -> Array:
        typical = xp.max(xp.abs(leaf), initial=0)
        size = xp.where(leaf != 0, leaf, xp.where(typical > 0, typical, 1e-4))
        part = (0.25 + 0.75 * _noise(xp, leaf, seed)) * distance.astype(leaf.dtype)
        return arrays.on_device((leaf + part * size).astype(leaf.dtype))

    leaves, tree = jax.tree.flatten(params)
    return jax.tree.unflatten(tree, [of_leaf(*pair) for pair in enumerate(leaves)])


def _noise(xp: Any, like: Any, seed: int) -> Any:
    """Evenly spread from 0 to 1, by a hash of each entry's position. It is the same in any `xp`."""
    bits = xp.arange(like.size, dtype=np.uint32) + np.uint32((seed + 1) * 0x9E3779B9 % 2**32)
    for _ in range(3):
        bits = (bits ^ bits >> 15) * np.uint32(0x6C8E9CF5)
    return ((bits >> 8).astype(np.float32) / 2**24).reshape(like.shape).astype(like.dtype)


def _flat(xp: Any, leaves: list[Any], dtype: Any) -> Any:
    return xp.concatenate([leaf.ravel().astype(dtype) for leaf in leaves])


def _is_float_data(leaf: Any) -> bool:
    if isinstance(leaf, Array | np.ndarray):
        return bool(jnp.issubdtype(leaf.dtype, jnp.floating))
    series = hasattr(leaf, "to_numpy") and np.ndim(leaf) == 1
    return frames.is_frame(leaf) or (series and np.asarray(leaf).dtype.kind == "f")


def _as_float(leaf: Any) -> Array:
    array = arrays.numeric(leaf, "params")
    return arrays.on_device(arrays.cast(array, arrays.float_type(array)))


def _nudged(leaf: Array, seed: int) -> list[Array]:
    """A copy for each probe, moved by a few roundings."""
    xp, values = _library_for(leaf)
    # Whole numbers may be labels or counts, which must keep their meaning.
    size = xp.where(xp.all(values == xp.round(values)), 0, PROBE_ROUNDINGS * epsilon(leaf))
    noises = (2 * _noise(xp, leaf, PROBES * seed + probe) - 1 for probe in range(PROBES))
    factors = (1 + size.astype(leaf.dtype) * noise for noise in noises)
    return [arrays.on_device((values * factor).astype(leaf.dtype)) for factor in factors]


def _verdict(samples: list[Any], rtol: float) -> _Verdict:
    """Compare the given gradient with autodiff's, at the point and then at each probe."""
    xp, samples = _library_for(samples, rtol)
    dtype = samples[0][1][0].dtype
    stack = xp.array([[_flat(xp, side, dtype) for side in both] for both in samples])
    given, right = stack[0]
    noise = xp.sum(xp.nanmax(xp.abs(stack[1:] - stack[:1]), 0, initial=0), 0)
    peak, difference = xp.max(xp.abs(right)), xp.abs(given - right)
    tolerance = rtol * xp.abs(right) + 8 * noise + 4 * epsilon(right) * peak
    excess = xp.where(difference > 0, difference / tolerance, 0)
    excess = xp.where(xp.isfinite(difference), xp.where(xp.isnan(excess), 0, excess), xp.inf)
    ok, worst = xp.all(excess <= 1), xp.argmax(excess)

    # Both are divided by the largest entry, so that their squares stay in range.
    scaled_given, scaled_right = stack[0] / xp.where(peak > 0, peak, 1)
    squares = xp.sum(scaled_right**2)
    factor = xp.where(peak > 0, xp.sum(scaled_given * scaled_right) / squares, 0)
    proportional = xp.all(
        xp.abs(given - factor * right) <= xp.maximum(xp.abs(factor), 1) * tolerance
    )
    factor = xp.where(~ok & proportional, factor, xp.nan)
    error = xp.sqrt(xp.sum((scaled_given - scaled_right) ** 2) / squares)
    error = xp.where(xp.all(difference == 0), 0, error)
    turned = [leaf.T if leaf.shape == leaf.T.shape else leaf for leaf in samples[0][0]]
    transposed = ~ok & xp.all(xp.abs(_flat(xp, turned, dtype) - right) <= tolerance)
    at_worst = xp.stack([given[worst], right[worst], tolerance[worst]])
    return _Verdict(ok, error, factor, worst, at_worst, transposed, right, tolerance)
