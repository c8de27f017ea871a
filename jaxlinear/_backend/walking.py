"""Running a traced program again, equation by equation, in another form."""

from collections.abc import Callable
from typing import Any

import numpy as np

# From an equation and the values of its arguments to those of its results.
Step = Callable[[Any, list[Any]], list[Any]]

ELEMENTWISE = frozenset(
    (
        *("abs", "add", "add_any", "div", "integer_pow", "max", "min", "mul", "neg", "sub"),
        *("clamp", "floor", "reduce_precision", "rsqrt", "sign", "sqrt", "square"),
        *("and", "eq", "ge", "gt", "is_finite", "le", "lt", "ne", "not", "or", "select_n"),
        *("convert_element_type", "copy", "stop_gradient"),
    )
)
CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "custom_jvp_call": "call_jaxpr"}
SHARING = "with_its_doubt"  # the name of what `attempts.inside` wraps


def _called(equation: Any) -> Any:
    """The program that a plain call runs. A rule for a shared X has no more work to do by now."""
    name, params = equation.primitive.name, equation.params
    if name == "custom_vmap_call":
        names = [inner.params.get("name") for inner in params["call"].eqns]
        return params["call"] if names == [SHARING] else None
    return params.get(CALLS.get(name))


def walk(
    step: Step, closed: Any, arguments: list[Any], wanted: list[bool] | None = None
) -> list[Any]:
    """The results of `closed`. Calls are written out, and work that is not `wanted` is left out."""
    jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    known = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*consts, *arguments), strict=True))
    needed = {id(v) for i, v in enumerate(jaxpr.outvars) if wanted is None or wanted[i]}
    equations = []
    for equation in reversed(jaxpr.eqns):
        if any(id(variable) in needed for variable in equation.outvars):
            needed.update(map(id, equation.invars))
            equations.append(equation)

    def read(variable: Any) -> Any:
        is_literal = hasattr(variable, "val")
        return np.asarray(variable.val, variable.aval.dtype) if is_literal else known.get(variable)

    for equation in reversed(equations):
        values, inner = list(map(read, equation.invars)), _called(equation)
        if inner is None:
            results = step(equation, values)
        else:
            results = walk(step, inner, values, [id(v) in needed for v in equation.outvars])
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))
