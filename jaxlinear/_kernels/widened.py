"""Running a function of one data set in float64, inside a program of any precision."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from . import device, primitive
from .arithmetic import is_float, varying_like
from .program import Program
from .tiles import Levels

T = TypeVar("T")


def widened(function: Callable[..., T], data: Any, *options: Any, extra_bytes: int = 0) -> T:
    """`function(data, *options)` under `device.tracing_for`, with floats returned in data's type.

    The `options` arrive in the working type, and `data` as it is, so that it is never copied.
    `function` must take every array as an argument. It adds `extra_bytes` to the size of `data`.
    """
    leaves, structure = jax.tree.flatten((data, options))
    leaves = [jnp.asarray(leaf) for leaf in leaves]
    dtype = next(leaf.dtype for leaf in leaves if is_float(leaf))

    @jax.jit  # traced once, however often it is batched and differentiated
    def narrowed(*arrays: Array) -> T:
        data, options = jax.tree.unflatten(structure, arrays)
        result = function(data, *device.widen(options))
        return jax.tree.map(lambda a: a.astype(dtype) if is_float(a) else a, result)

    no_mesh = jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))
    with device.tracing_for(device.current()), no_mesh:
        shapes = narrowed.eval_shape(*(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in leaves))
    outputs, result_structure = jax.tree.flatten(shapes)
    program = Program(
        lambda *arrays: jax.tree.leaves(narrowed(*arrays)),
        tuple(outputs),
        Levels((), ((),) * len(leaves)),
        extra_bytes,
    )
    results = primitive.run(program, *varying_like(leaves, leaves))
    return jax.tree.unflatten(result_structure, results)
