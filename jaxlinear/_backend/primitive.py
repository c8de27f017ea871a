"""The one JAX primitive of this library, and all imports that JAX does not guarantee.

A `jax.enable_x64` block is not enough for float64 inside a float32 program: a transformation that
binds a product again outside the block cuts it to float32. A primitive hides its body from them.
Each transformation here yields another `Program`, whose body is traced only when it is lowered.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.extend import core
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

if TYPE_CHECKING:
    from .program import Program

trace_state = core.get_opaque_trace_state
jaxpr_as_function = core.jaxpr_as_fun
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


def bind_again(equation: Any, *arrays: Any) -> list[Any]:
    with equation.ctx.manager:
        found = equation.primitive.bind(
            *arrays, **equation.primitive.get_bind_params(equation.params)
        )
    return found if equation.primitive.multiple_results else [found]


def scan_layout(equation: Any) -> tuple[int, int]:
    """How many of a scan's arguments are fixed, and how many are carried."""
    body = equation.params["jaxpr"].jaxpr

    def unsliced(outer: list[Any], inner: list[Any]) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))

    carried = unsliced(equation.outvars, body.outvars)
    return unsliced(equation.invars, body.invars) - carried, carried


def run(program: "Program", *arrays: Any) -> list[jax.Array]:
    return _call.bind(*arrays, program=program)


@_call.def_impl
def _eagerly(*arrays: Any, program: "Program") -> Any:
    # Both debugging modes would come back here for ever.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        return jax.jit(partial(run, program))(*arrays)


@_call.def_abstract_eval
def _types(first: Any, *_: Any, program: "Program") -> list[Any]:
    like = partial(first.update, sharding=first.sharding.update(spec=PartitionSpec()))
    return [
        like(shape=(*program.levels.sizes, *output.shape), dtype=output.dtype, weak_type=False)
        for output in program.outputs
    ]


def _batch(_: Any, arrays: Any, axes: Any, *, program: "Program") -> tuple[Any, list[int | None]]:
    axis = None
    if any(axis is not None for axis in axes):
        program, arrays, axis = program.mapped(arrays, axes)
    return run(program, *arrays), [axis] * len(program.outputs)


def _jvp(primals: Any, tangents: Any, *, program: "Program") -> tuple[Any, list[Any]]:
    forward, again = program.reusing or (program, program)
    found = run(forward, *primals)
    outputs, kept = found[: len(program.outputs)], found[len(program.outputs) :]
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    changes = iter(run(again.tangent(moving), *primals, *kept, *(tangents[i] for i in moving)))
    return outputs, [
        next(changes) if output.dtype.kind == "f" else ad.Zero(jax.typeof(output).to_tangent_aval())
        for output in outputs
    ]


def _transpose(cotangents: Any, *arrays: Any, program: "Program") -> list[Any]:
    linear = {i: array.aval for i, array in enumerate(arrays) if ad.is_undefined_primal(array)}
    seeds = {i: seed for i, seed in enumerate(cotangents) if not isinstance(seed, ad.Zero)}
    known = [array for i, array in enumerate(arrays) if i not in linear]
    results = run(program.transposed(linear, list(seeds)), *known, *seeds.values()) if seeds else []
    found = dict(zip(linear, results, strict=False))
    return [program.levels.summed(i, found[i]) if i in found else None for i in range(len(arrays))]


def _lower(platform: str, context: Any, *arrays: Any, program: "Program") -> Any:
    # Fresh types forget `shard_map`'s varying axes, which every loop's carry would have to match.
    plain = [jax.core.ShapedArray(a.shape, a.dtype, sharding=a.sharding) for a in context.avals_in]
    outer_bits = _size_bits()
    module = context.module_context
    with program.tracing_for(platform, module.backend, module.lowering_parameters.for_export):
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
