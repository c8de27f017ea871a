"""What the float64 core promises: sums that no transformation narrows, in a sound layout."""

import ast
import graphlib
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from oracles import conditioned, error, theta

import jaxlinear as jl


def slopes(X, y):
    return jl.ols(X, y).coef


def exported(X, y):
    return jax.export.deserialize(
        jax.export.export(jax.jit(jax.vmap(slopes)))(X, y).serialize()
    ).call(X, y)


TRANSFORMED = {
    "vmap(jit)": jax.vmap(jax.jit(slopes)),
    "vjp(jit(vmap))": lambda *data: jax.vjp(jax.jit(jax.vmap(slopes)), *data)[0],
    "jvp(checkpoint)": lambda *data: jax.jvp(jax.checkpoint(jax.vmap(slopes)), data, data)[0],
    "scan": lambda *data: jax.lax.map(lambda pair: slopes(*pair), data),
    "export": exported,
}


@pytest.mark.parametrize("d", [4, 24])
@pytest.mark.parametrize("name", TRANSFORMED)
def test_no_transformation_narrows_the_sums(rng, name, d):
    """In float32 the normal equation would have no correct digit here."""
    X = conditioned(rng, 100, d, 1e4).astype("f4")
    y = (X.sum(1) + 1e-3 * rng.normal(size=100)).astype("f4")
    found = TRANSFORMED[name](np.stack([X, X]), np.stack([y, y]))
    assert found.dtype == "f4" and not jax.config.jax_enable_x64
    assert error(found[1], theta(X, y)[1:]) < 1e-6


def test_what_rests_on_no_guarantee_is_in_one_file():
    sources = {path.name: path.read_text() for path in Path(jl.__file__).parent.rglob("*.py")}
    assert not [
        name
        for name, text in sources.items()
        if re.search(r"jax\._src|from sklearn\S* import.* _", text)
    ]
    assert [
        name for name, text in sources.items() if re.search(r"jax\.(extend|interpreters)", text)
    ] == ["primitive.py"]


LAYERS = [
    "_status", "_math", "_backend", "_linalg", "_stats", "_factor", "_api", "_inference", "losses",
    "_moments", "_descent", "_models", "_diagnostics", "plot", "sklearn", "__init__", "flax",
    "_command", "__main__",
]  # fmt: skip


def imports(package):
    """For each module, as a path without its suffix, the package's own modules that it imports."""

    def module(path):
        return next(p for p in (path, path / "__init__") if p.with_suffix(".py").exists())

    for path in package.rglob("*.py"):
        found = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                for name in node.names:
                    is_module = (base / name.name).with_suffix(".py").exists()
                    found.add(module(base / name.name if is_module else base).relative_to(package))
        yield path.with_suffix("").relative_to(package), found


def test_imports_point_downward_and_form_no_circle():
    graph = dict(imports(Path(jl.__file__).parent))
    graphlib.TopologicalSorter(graph).prepare()
    for module, used in graph.items():
        assert all(LAYERS.index(other.parts[0]) <= LAYERS.index(module.parts[0]) for other in used)


@pytest.mark.medium
def test_no_large_product_is_fused_into_another():
    """XLA would form the first again for each tile of the second."""
    shapes = (jax.ShapeDtypeStruct(shape, "f4") for shape in [(30000, 1000), (30000,)])
    program = jax.jit(jl.ols).lower(*shapes).compile().as_text()
    fused = re.findall(r"\n%fused_computation.*?\n}", program, re.DOTALL)
    assert max(body.count(" dot(") for body in fused) == 1
