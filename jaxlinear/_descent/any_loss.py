"""Descent on a loss of the user's own."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from .._api import arrays, frames, inputs
from .._api.messages import explain
from .._api.result import Result, names_of, nan_if_invalid, pytree
from .._backend import on_any_mesh, varying_like
from .._math.arithmetic import norm, reciprocal
from .._math.implicit import with_derivative_of
from .._status import Status, flag, unless_invalid
from .defaults import accelerated
from .gradients import like_params
from .newton import newton
from .objective import Objective, default_tol, tree_norm
from .settings import DEFAULT_STEPS, Controls, Settings, checked
from .signature import Signature, signature
from .stages import descend_on
from .trace import Trace
from .verdict import Ending

MOST_PROBES, MOST_GROWTH = 12, 256
_ADVICE = {
    Status.INVALID_INPUT: (
        "the loss or its gradient is not finite at the start, so the result is NaN; mend any "
        "missing value in the arguments, or start elsewhere"
    ),
    Status.RANK_DEFICIENT: (
        "along some direction the loss curves down, or too little to tell where its minimum is; "
        "add a penalty, start elsewhere, or use float64"
    ),
}


@pytree
class Minimum(Result):
    """Where `descend` ended.

    Attributes:
        params: with the structure of the start.
        status: bits of `Status`. `OK` means within 1% of a local minimum.
    """

    params: Any
    status: Array

    def _explain(self, status: np.ndarray) -> str:
        return explain(status, advice=_ADVICE | names_of(self).get("advice", {}))

    def __repr__(self) -> str:
        return self._describe("params")


def descend(
    loss: Callable[..., Any],
    params: Any,
    *args: Any,
    gradient: Callable[..., Any] | None = None,
    optimizer: Any = None,
    steps: int = DEFAULT_STEPS,
    tol: Any = None,
    progress: bool = False,
    keep_iterates: bool = False,
) -> tuple[Minimum, Trace]:
    """Minimise the scalar `loss(params, *args)` from `params`, any pytree of numbers.

    Args:
        gradient: a function of the same arguments, in place of autodiff. If it disagrees with the
            loss, the status is `WRONG_GRADIENT`.
        tol: stop once `Trace.gradient_norm` falls to this, which is `NOT_CONVERGED` if the minimum
            is still far. By default the run stops at rounding level, and with 0 never early.
        optimizer, steps, progress, keep_iterates: as for `ols_gd`.

    >>> import jaxlinear as jl
    >>> found, trace = jl.descend(lambda x, goal: (x - goal) ** 2, 0.0, 3.0)
    >>> round(float(found.params), 4)
    3.0
    """
    for name, function in [("loss", loss), ("gradient", loss if gradient is None else gradient)]:
        if not callable(function):
            raise TypeError(f"{name} is {function!r}; pass a function of (params, *args)")
    params = jax.tree.map(lambda leaf: arrays.numeric(leaf, "params"), params)
    if not jax.tree.leaves(params):
        raise ValueError("params has no arrays; pass the point to start from")
    dtype = arrays.float_type(*jax.tree.leaves(params))
    params = jax.tree.map(lambda leaf: arrays.cast(leaf, dtype), params)
    frames.check_order(**{f"args[{i}]": arg for i, arg in enumerate(args)})
    leaves, structure = jax.tree.flatten(args)
    data = list(map(_as_data, leaves))
    fixed = [leaf if array is None else None for leaf, array in zip(leaves, data, strict=True)]
    settings, controls = checked(
        dtype, optimizer=optimizer, steps=steps, tol=tol, gradient=gradient or "autodiff",
        progress=progress, keep_iterates=keep_iterates,
    )  # fmt: skip
    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        model = _AnyLoss(structure, loss, gradient, fixed, Signature())
        traced = signature(on_any_mesh(model.value_and_slope), params, data)
        model = dataclasses.replace(model, signature=traced)
        found, trace = descend_on(model, (params, data), controls, settings, optimizer)
    return inputs.report(found), trace


def _as_data(leaf: Any) -> Any:
    """An argument that is traced, or None for one that is static, such as a count or a name."""
    if frames.is_frame(leaf) or frames.is_series(leaf) or frames.indexed(leaf) is not None:
        return arrays.numeric(leaf, "args")
    leaf = arrays.unwrapped(leaf)
    return leaf if isinstance(leaf, Array | np.ndarray | np.floating | float) else None


Data = tuple[Any, list[Any]]  # the first parameters, and those of the arguments that are traced


class _Scales(NamedTuple):
    """What the start shows of the loss's units."""

    start: Any
    loss: Array
    steepness: Array  # the size of the gradient
    curvature: Array
    floor: Array  # how large the parameters would be if they were not near zero
    scale: Array  # of the gradient, anywhere near

    @property
    def valid(self) -> Array:
        return jnp.isfinite(self.loss) & jnp.isfinite(self.steepness)


@dataclasses.dataclass(frozen=True)
class _AnyLoss:
    """A `Model`. Its signature stands for the functions, and for the arguments that are `fixed`."""

    structure: Any
    loss: Callable[..., Any] = dataclasses.field(compare=False)
    gradient: Callable[..., Any] | None = dataclasses.field(compare=False)
    fixed: list[Any] = dataclasses.field(compare=False)
    signature: Signature

    def functions(self, leaves: list[Any]) -> tuple[Callable[[Any], Array], Callable[[Any], Any]]:
        """The loss and its gradient, of the parameters alone."""
        pairs = zip(leaves, self.fixed, strict=True)
        args = self.structure.unflatten([b if a is None else a for a, b in pairs])

        def value(params: Any) -> Array:
            found = jnp.asarray(self.loss(params, *args))
            if found.shape:
                raise ValueError(
                    f"loss returned shape {found.shape}; return a scalar, such as its mean"
                )
            return found.astype(jax.tree.leaves(params)[0].dtype)

        def slope(params: Any) -> Any:
            if self.gradient is None:
                return jax.grad(value)(params)
            return like_params(self.gradient(params, *args), params)

        return value, slope

    def value_and_slope(self, params: Any, leaves: list[Any]) -> Any:
        value, slope = self.functions(leaves)
        return jax.value_and_grad(value)(params), self.gradient and slope(params)

    def prepare(self, data: Data, controls: Controls) -> _Scales:
        start, (value, slope) = lax.stop_gradient(data[0]), self.functions(data[1])
        loss, first = lax.stop_gradient((value(start), (slope := jax.jit(slope))(start)))
        steepness, size = _size(first), _size(start)
        unit = jnp.where(steepness > 0, steepness, 1)
        relative = partial(_relative, slope, unit)
        curvature = unit * _first_curvature(relative, start, size, ravel_pytree(first)[0] / unit)
        reach = jnp.sqrt(2 * jnp.abs(loss)) * jnp.sqrt(reciprocal(curvature))
        floor = jnp.minimum(steepness * reciprocal(curvature) + reach, 1)
        scale = steepness + curvature * (size + floor)
        return _Scales(data[0], loss, steepness, curvature, floor, scale)

    def objective(self, data: Data, problem: _Scales, settings: Settings) -> Objective:
        (value, slope), (start, loss, steepness, curvature, floor, scale) = (
            self.functions(data[1]),
            problem,
        )
        slope, tol, unit = (
            jax.jit(slope),
            default_tol(start),
            jnp.where(steepness > 0, steepness, 1),
        )
        relative = partial(_relative, slope, unit)

        def is_near(params: Any) -> Array:
            """Whether the gradient is within its change over a rounding of the parameters."""
            params = lax.stop_gradient(params)
            here = relative(params)
            change = unit * _change(relative, params, here, 2 * tol * (_size(params) + floor / 100))
            # A kink changes it much over no distance, so it must also have fallen since the start.
            most = jnp.minimum(change + 2e-3 * tol * jnp.minimum(steepness, 1), tol**0.5 * scale)
            return unit * tree_norm(here) <= most

        stride = steepness * reciprocal(curvature)
        return Objective(
            lambda params, _: (value(params),) * 2,
            lambda params, _: slope(params),
            lambda _, gradient: tree_norm(
                jax.tree.map(lambda leaf: leaf / jnp.where(scale > 0, scale, 1), gradient)
            ),
            ceiling=jnp.abs(loss) + scale * stride + jnp.finfo(loss.dtype).tiny,
            default=accelerated(curvature),
            valid=problem.valid,
            export=lambda params: params,
            near=is_near,
        )

    def judge(self, data: Data, problem: _Scales, ending: Ending) -> tuple[Minimum, Array]:
        (value, slope), start = self.functions(data[1]), problem.start
        slope, (last, unravel) = jax.jit(slope), ravel_pytree(ending.params)
        gap, flat, solve = newton(lambda point: value(unravel(point)), last, ravel_pytree(start)[0])
        # A kink has no curvature to show, so the gradient must also have fallen since the start.
        steepness = _size(slope(lax.stop_gradient(ending.params)))
        fallen = steepness <= default_tol(start) ** 0.25 * problem.scale
        gap = jnp.where(fallen, gap, jnp.inf)
        status = ending._replace(at_rounding=fallen).status(gap)
        status |= flag(flat & (status == 0), Status.RANK_DEFICIENT)
        status = jnp.where(ending.mismatch, Status.WRONG_GRADIENT.value, status)  # the root cause

        # Each Newton step with the Hessian held still gives one more order of the derivative.
        optimum = lax.stop_gradient(last)
        for _ in range(2):
            step = solve(ravel_pytree(slope(unravel(optimum)))[0])
            optimum -= step - lax.stop_gradient(step)
        params = unravel(with_derivative_of(jnp.where(status == 0, optimum, last), last))
        found = Minimum(params, unless_invalid(problem.valid, status.astype(jnp.int32)))
        return nan_if_invalid(found), gap


def _relative(slope: Callable[[Any], Any], unit: Array, params: Any) -> Array:
    """The gradient as one vector, in units of the first, so that its squares stay in range."""
    return ravel_pytree(lax.stop_gradient(slope(params)))[0] / unit


def _size(tree: Any) -> Array:
    """A loss may have any units, so the squares must not leave the range of floats."""
    return norm(ravel_pytree(lax.stop_gradient(tree))[0])


def _change(slope: Callable[[Any], Array], params: Any, gradient: Array, distance: Array) -> Array:
    """The size of the gradient's change over this distance downhill."""
    flat, unravel = ravel_pytree(params)
    return tree_norm(
        slope(unravel(flat - distance * (gradient * reciprocal(tree_norm(gradient))))) - gradient
    )


def _first_curvature(
    slope: Callable[[Any], Array], start: Any, size: Array, gradient: Array
) -> Array:
    """Over a distance in which the gradient, of length 1 or 0, changes by about as much.

    That is searched for, since a loss may have any units. `size` is that of `start`.
    """
    steepness = tree_norm(gradient)

    def grow(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        stride = state[0] / jnp.maximum(4 * state[1], 1 / MOST_GROWTH)
        return stride, _change(slope, start, gradient, stride), state[2] + 1

    stride, change, _ = lax.while_loop(
        lambda state: (state[1] < steepness / 8) & (state[2] < MOST_PROBES),
        grow,
        varying_like((1e-4 / MOST_GROWTH * (size + 0.1), 0 * size, jnp.int32(0)), gradient),
    )
    return jnp.where(jnp.isfinite(change), jnp.maximum(change, steepness / 8), 8) / stride
