"""A hand-derived gradient against autodiff."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import inputs
from .._core.result import Batchable, is_concrete, pytree, show, static
from .._kernels.arithmetic import epsilon, length, reciprocal

PROBES = 4
PROBE_ROUNDINGS = 8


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
    _leaves: tuple[tuple[str, tuple[int, ...]], ...] = static()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes; () unless this came out of `vmap`."""
        return tuple(self.ok.shape)

    def __bool__(self) -> bool:
        return bool(jnp.all(self.ok))

    def __repr__(self) -> str:
        if not is_concrete(self) or self.batch_shape:
            return f"GradientCheck(ok={show(self.ok)}, error={show(self.error)})"
        given, right, tolerance = np.asarray(self._at_worst)
        lines = [
            f"gradient {'ok' if self.ok else 'WRONG'}: relative error {self.error:.2g}",
            f"worst entry {self._worst_name()}: given {given:.7g}, autodiff {right:.7g}, "
            f"tolerance {tolerance:.2g}",
        ]
        if not (np.isfinite(given) and np.isfinite(right)):
            lines.append("a gradient holds NaN or infinity")
        elif np.isclose(self.factor, -1, rtol=1e-3):
            lines.append("the sign is flipped")
        elif np.isfinite(self.factor):
            lines.append(f"it is off by a constant factor: {self.factor:.4g} times the right one")
        return "\n".join(lines)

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
    one may pass there too: check away from it.

    >>> import jaxlinear as jl
    >>> float(jl.check_gradient(lambda x: x**2, lambda x: x, 3.0).factor)
    0.5
    """
    params = jax.tree.map(_as_float, params)
    args = jax.tree.map(lambda leaf: _as_float(leaf) if _is_float_data(leaf) else leaf, args)
    paths = jax.tree.leaves_with_path(params)
    if not paths:
        raise ValueError("params has no arrays; pass the point at which to check the gradient")

    def both(params: Any, args: Any) -> tuple[list[Any], list[Array]]:
        found = gradient(params, *args)
        try:
            given = jax.tree.leaves(jax.tree.map(lambda _, leaf: jnp.asarray(leaf), params, found))
        except ValueError as error:
            raise ValueError(
                f"gradient must return the structure of params, {jax.tree.structure(params)}"
            ) from error
        for (path, leaf), part in zip(paths, given, strict=True):
            if part.shape != leaf.shape:
                raise ValueError(
                    f"gradient returned shape {part.shape} for params{jax.tree_util.keystr(path)}, "
                    f"which has shape {leaf.shape}; return the same shape"
                )
        return given, jax.tree.leaves(jax.grad(loss)(params, *args))

    leaves, tree = jax.tree.flatten((params, args))
    moved = [
        _nudged(leaf, seed) if _is_float_data(leaf) else [leaf] * PROBES
        for seed, leaf in enumerate(leaves)
    ]
    with jax.default_matmul_precision("highest"):
        samples = [
            both(*jax.tree.unflatten(tree, probe)) for probe in (leaves, *zip(*moved, strict=True))
        ]
    if rtol is None:
        rtol = max(epsilon(leaf) for _, leaf in paths) ** 0.5
    shapes = tuple((jax.tree_util.keystr(path), leaf.shape) for path, leaf in paths)
    ok, error, factor, worst, at_worst = _verdict(samples, rtol)
    return GradientCheck(ok, error, factor, worst, at_worst, shapes)


def _is_float_data(leaf: Any) -> bool:
    if isinstance(leaf, Array | np.ndarray):
        return bool(jnp.issubdtype(leaf.dtype, jnp.floating))
    return hasattr(leaf, "columns") or (
        hasattr(leaf, "to_numpy") and np.asarray(leaf).dtype.kind == "f"
    )


def _as_float(leaf: Any) -> Array:
    array = inputs.numeric(leaf, "params")
    return jnp.asarray(inputs.cast(array, inputs.float_type(array)))


@jax.jit
def _nudged(leaf: Array, seed: int) -> list[Array]:
    """A copy for each probe, moved by a few roundings."""
    noise = jax.random.uniform(jax.random.key(seed), (PROBES, *leaf.shape), leaf.dtype, -1, 1)
    # Whole numbers may be labels or counts, which must keep their meaning.
    size = jnp.where(jnp.all(leaf == jnp.round(leaf)), 0, PROBE_ROUNDINGS * epsilon(leaf))
    return [leaf * (1 + size * part) for part in noise]


@jax.jit
def _verdict(samples: list[Any], rtol: float) -> tuple[Array, Array, Array, Array, Array]:
    dtype = samples[0][1][0].dtype
    stack = jnp.array(
        [
            [jnp.concatenate([leaf.ravel().astype(dtype) for leaf in side]) for side in both]
            for both in samples
        ]
    )
    stack = jax.lax.stop_gradient(stack)
    given, right = stack[0]
    noise = jnp.sum(jnp.nanmax(jnp.abs(stack[1:] - stack[:1]), 0, initial=0), 0)
    tolerance = rtol * jnp.abs(right) + 8 * noise + 4 * epsilon(right) * jnp.max(jnp.abs(right))
    difference = jnp.abs(given - right)
    excess = jnp.where(
        jnp.isfinite(difference), jnp.where(difference > 0, difference / tolerance, 0), jnp.inf
    )
    excess = jnp.where(jnp.isnan(excess), 0, excess)
    ok, worst = jnp.all(excess <= 1), jnp.argmax(excess)

    per_size = reciprocal(length(right))
    factor = jnp.sum((given * per_size) * (right * per_size))
    proportional = jnp.all(
        jnp.abs(given - factor * right) <= jnp.maximum(jnp.abs(factor), 1) * tolerance
    )
    factor = jnp.where(~ok & proportional, factor, jnp.nan)
    error = jnp.where(jnp.all(difference == 0), 0, length(difference) / length(right))
    return ok, error, factor, worst, jnp.stack([given[worst], right[worst], tolerance[worst]])
