"""The one JAX primitive of this library, and all imports that JAX does not guarantee.

A `jax.enable_x64` block is not enough for float64 inside a float32 program: a transformation that
binds a product again outside the block cuts it to float32. A primitive hides its body from them.
Each transformation here yields another `Program`, whose body is traced only when it is lowered.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from .platform import platform_named, tracing_for

Program = Any  # of `program.py`, which builds on this module

trace_state = core.get_opaque_trace_state
inner_jaxprs = core.jaxprs_in_params

with jax.core.eval_context():
    _UNTRACED = trace_state()

_call = core.Primitive("jaxlinear")
_call.multiple_results = True


def outside_transformations() -> bool:
    return bool(trace_state() == _UNTRACED)


def values_are_known(arrays: list[Any]) -> bool:
    """Whether they have values now, as they do outside all transformations and under `grad`."""
    if outside_transformations():
        return True
    probe = jax.lax.iota(np.int32, 1)  # `jit` traces even this
    tracers = [array for array in (probe, *arrays) if isinstance(array, jax.core.Tracer)]
    return all(tracer.to_concrete_value() is not None for tracer in tracers)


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
        like(shape=(*program.axes.sizes, *output.shape), dtype=output.dtype, weak_type=False)
        for output in program.outputs
    ]


def _batch(_: Any, arrays: Any, axes: Any, *, program: Program) -> tuple[Any, list[int | None]]:
    axis = None
    if any(axis is not None for axis in axes):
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
    return [program.axes.summed(i, found[i]) if i in found else None for i in range(len(arrays))]


def _lower(platform: str, context: Any, *arrays: Any, program: Program) -> Any:
    # Fresh types forget `shard_map`'s varying axes, which every loop's carry would have to match.
    plain = [jax.core.ShapedArray(a.shape, a.dtype, sharding=a.sharding) for a in context.avals_in]
    outer_bits = _size_bits()
    exported = context.module_context.lowering_parameters.for_export
    with tracing_for(platform_named(platform)._replace(exported=exported), program.float64_data):
        if context.dim_var_values and _size_bits() != outer_bits:
            context = _with_sizes_converted(context)
        return mlir.lower_fun(program.body)(context.replace(avals_in=plain), *arrays)


def _size_bits() -> int:
    return 8 * jax.dtypes.canonicalize_dtype(np.int64).itemsize


def _with_sizes_converted(context: Any) -> Any:
    """An export hands each function its platform and symbolic sizes, in a type that follows x64."""
    kind = ir.RankedTensorType.get([], ir.IntegerType.get_signless(_size_bits()))
    sizes = [stablehlo.convert(kind, size) for size in context.dim_var_values]
    module = context.module_context.replace(lowering_cache={}, cached_primitive_lowerings={})
    return context.replace(dim_var_values=sizes, module_context=module)


batching.fancy_primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
mlir.register_lowering(_call, partial(_lower, "other"))
for _platform in ("cpu", "cuda", "rocm", "tpu"):
    mlir.register_lowering(_call, partial(_lower, _platform), _platform)
