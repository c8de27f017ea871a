"""The check on what a gradient of the user's own returns."""

from typing import Any

import jax
import jax.numpy as jnp


def like_params(found: Any, params: Any) -> Any:
    """`found`, with the structure, shapes and types of `params`."""
    try:
        found = jax.tree.map(lambda leaf, part: jnp.asarray(part, leaf.dtype), params, found)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"gradient must return the structure of params, {jax.tree.structure(params)}"
        ) from error
    pairs = zip(jax.tree.leaves_with_path(params), jax.tree.leaves(found), strict=True)
    for (path, leaf), part in pairs:
        if part.shape != leaf.shape:
            hint = "it is transposed" if part.shape == leaf.shape[::-1] else "return the same shape"
            raise ValueError(
                f"gradient returned shape {part.shape} for params{jax.tree_util.keystr(path)}, "
                f"which has shape {leaf.shape}; {hint}"
            )
    return found
