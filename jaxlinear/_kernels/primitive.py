"""The one JAX primitive of this library, and all use of interfaces that JAX does not guarantee.

A `jax.enable_x64` block is not enough for float64 inside a float32 program: a transformation that
binds a product again outside the block cuts it to float32. A primitive hides its body from them.
Each transformation here yields another `Program`, whose body is traced only inside the block.
"""

from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from . import device
from .program import Program

_call = Primitive("jaxlinear")
_call.multiple_results = True


def run(program: Program, *arrays: Any) -> list[jax.Array]:
    return _call.bind(*arrays, program=program)


@_call.def_impl
def _eagerly(*arrays: Any, program: Program) -> Any:
    # Both debugging modes would come back here for ever.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        return jax.jit(partial(run, program))(*arrays)


@_call.def_abstract_eval
def _types(first: Any, *_: Any, program: Program) -> list[Any]:
    like = partial(first.update, sharding=first.sharding.update(spec=PartitionSpec()))
    return [
        like(shape=(*program.levels.sizes, *output.shape), dtype=output.dtype, weak_type=False)
        for output in program.outputs
    ]


def _batch(arrays: Any, axes: Any, *, program: Program) -> tuple[Any, list[int]]:
    program, arrays, axis = program.mapped(arrays, axes)
    return run(program, *arrays), [axis] * len(program.outputs)


def _jvp(primals: Any, tangents: Any, *, program: Program) -> tuple[Any, list[Any]]:
    outputs = run(program, *primals)
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    changes = iter(run(program.tangent(moving), *primals, *(tangents[i] for i in moving)))
    return outputs, [
        next(changes) if output.dtype.kind == "f" else ad.Zero(jax.typeof(output).to_tangent_aval())
        for output in outputs
    ]


def _transpose(cotangents: Any, *arrays: Any, program: Program) -> list[Any]:
    linear = {i: array.aval for i, array in enumerate(arrays) if ad.is_undefined_primal(array)}
    seeds = {i: seed for i, seed in enumerate(cotangents) if not isinstance(seed, ad.Zero)}
    known = [array for i, array in enumerate(arrays) if i not in linear]
    results = run(program.transposed(linear, list(seeds)), *known, *seeds.values()) if seeds else []
    found = dict(zip(linear, results, strict=False))
    return [program.levels.summed(i, found[i]) if i in found else None for i in range(len(arrays))]


def _lower(platform: str, context: Any, *arrays: Any, program: Program) -> Any:
    # Fresh types forget `shard_map`'s varying axes, which every loop's carry would have to match.
    plain = [jax.core.ShapedArray(a.shape, a.dtype, sharding=a.sharding) for a in context.avals_in]
    with device.tracing_for(device.of_platform(platform)):
        return mlir.lower_fun(program.body)(context.replace(avals_in=plain), *arrays)


batching.primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
mlir.register_lowering(_call, partial(_lower, "other"))
for _platform in ("cpu", "cuda", "rocm", "tpu"):
    mlir.register_lowering(_call, partial(_lower, _platform), _platform)
