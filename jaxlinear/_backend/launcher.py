"""Running a function of one data set in the working type, inside a program of any precision."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._math.arithmetic import is_float, promote
from . import choice, context, primitive
from .attempts import Attempt
from .batching import varying_like
from .program import Program
from .tiles import Levels

T = TypeVar("T")


def launch(
    function: Callable[..., T], data: Any, options: Any, linear: Any, only_hope: bool
) -> tuple[T, Array | None]:
    """`function(data, *options)` for the platform that it is lowered for, rounded to data's type.

    The `options` arrive in the working type, and `data` as it is, so that it is never copied.
    `linear` is an array of `data` that the result is linear in, or None. With `only_hope` the
    program holds no retry, and the second result says whether it needed one.
    """
    given, structure = jax.tree.flatten((data, options))
    leaves = [jnp.asarray(leaf) for leaf in given]
    dtype = next(leaf.dtype for leaf in leaves if is_float(leaf))

    def rounded(leaf: Array) -> Array:
        narrow = {"f": dtype, "i": np.dtype(np.int32)}
        return leaf.astype(narrow.get(leaf.dtype.kind, leaf.dtype))

    @partial(jax.jit, static_argnums=0)  # traced once, however it is batched and differentiated
    def model(hopeful: bool, arrays: Any, known: Any = None) -> tuple[T, Array, list[Array]]:
        data, options = jax.tree.unflatten(structure, arrays)
        attempt = Attempt(hopeful, None if known is None else iter(known))
        result, doubt = attempt.run(function, data, *promote(options))
        return jax.tree.map(rounded, result), doubt, attempt.kept

    # Every back end gives results of the same types. The CPU's trace is the likeliest to be used.
    shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
    no_mesh = jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))
    with context.tracing_for(choice.backend_for("cpu"), float64=True), no_mesh:
        result, _, kept = model.eval_shape(only_hope, shapes)

    def member(hopeful: bool, *arrays: Array) -> tuple[list[Array], Array]:
        result, doubt, _ = model(hopeful or only_hope, list(arrays))
        if only_hope:  # zeros, since a result in doubt could trip `jax_debug_nans`
            result = jax.tree.map(lambda leaf: jnp.where(doubt, jnp.zeros_like(leaf), leaf), result)
            return [*jax.tree.leaves(result), doubt], jnp.array(False)
        return jax.tree.leaves(result), doubt

    def keeps(hopeful: bool, *arrays: Array) -> tuple[list[Array], Array]:
        result, doubt, found = model(hopeful, list(arrays))
        words = map(_as_words, found) if _types(found) == _types(kept) else map(_blank, kept)
        return [*jax.tree.leaves(result), *words], doubt

    def reuses(hopeful: bool, *arrays: Array) -> tuple[list[Array], Array]:
        own, words = list(arrays[: len(leaves)]), arrays[len(leaves) :]
        usable = _types(model.eval_shape(hopeful, own)[2]) == _types(kept)  # as on a CPU
        result, doubt, _ = model(hopeful, own, [*map(_from_words, words, kept)] if usable else None)
        return jax.tree.leaves(result), doubt

    outputs, result_structure = jax.tree.flatten(result)
    program = Program(
        member,
        (*outputs, *[jax.ShapeDtypeStruct((), bool)] * only_hope),
        Levels((), ((),) * len(leaves)),
        dtype == np.float64,
        (frozenset(i for i, leaf in enumerate(given) if leaf is linear),),
        (keeps, reuses, tuple(map(_word_type, kept))) if kept else None,
    )
    found = primitive.run(program, *varying_like(leaves, leaves))
    result = jax.tree.unflatten(result_structure, found[: len(outputs)])
    return result, found[-1] if only_hope else None


def _types(arrays: list[Any]) -> list[Any]:
    return [(array.shape, array.dtype) for array in arrays]


# Kept floats travel as integers, which JAX neither rounds to float32 nor differentiates.
def _word_type(like: Any) -> jax.ShapeDtypeStruct:
    if not is_float(like):
        return jax.ShapeDtypeStruct(like.shape, like.dtype)
    return jax.ShapeDtypeStruct((*like.shape, 2), np.uint32)


def _blank(like: Any) -> Array:
    return jnp.zeros_like(_word_type(like))


def _as_words(value: Array) -> Array:
    return lax.bitcast_convert_type(value, np.uint32) if is_float(value) else value


def _from_words(words: Array, like: Any) -> Array:
    return lax.bitcast_convert_type(words, like.dtype) if is_float(like) else words
