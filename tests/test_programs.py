"""What the float64 core promises: sums that no transformation narrows, and small programs."""

import ast
import graphlib
import re
from functools import partial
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
    "_moments", "_descent", "_models", "_diagnostics", "plot", "sklearn", "__init__", "_command",
    "__main__",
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


def from_moments(kind, summarise, *data):
    return kind.from_moments(summarise(*data))


# Compile time follows the number of fusions. These are for 4096 data sets of 64 × 4.
BUDGETS = {
    "ols": (77, lambda X, y, _: jl.ols(X, y)),
    "normal_equation": (63, lambda X, y, _: jl.normal_equation(X, y)),
    "lstsq": (107, lambda X, y, _: jl.lstsq(X, y)),
    "whitening": (85, lambda X, *_: jl.whitening(X)),
    "eigenpairs": (88, lambda X, *_: jl.eigenpairs(X[:4], X[4:8])),
    "ridge": (79, lambda X, y, _: jl.ridge(X, y, 1.0)),
    "pca": (72, lambda X, *_: jl.pca(X, 2)),
    "lda": (122, lambda X, _, labels: jl.lda(X, labels, 3)),
    "moments": (108, lambda X, y, _: from_moments(jl.LinearFit, jl.moments, X, y)),
    "class_moments": (
        142,
        lambda X, _, labels: from_moments(jl.LDAFit, jl.class_moments, X, labels, 3),
    ),
    "ols_by_group": (217, partial(jl.ols_by_group, n_groups=3)),
    "rolling_ols": (256, lambda X, y, _: jl.rolling_ols(X, y, 40)),
    "ridge_cv": (456, lambda X, y, _: jl.ridge_cv(X, y, [1.0, 2.0])),
    "lda_cv": (384, lambda X, _, labels: jl.lda_cv(X, labels, [0.1, 0.5], 3)),
    "inference": (359, lambda X, y, _: jl.inference(jl.ols(X, y), X, y)),
    "vif": (62, lambda X, *_: jl.vif(X)),
    "curvature": (101, lambda X, *_: jl.curvature(X)),
    "ols_gd": (184, lambda X, y, _: jl.ols_gd(X, y)),
    "ridge_gd": (191, lambda X, y, _: jl.ridge_gd(X, y, 1.0)),
    "pca_gd": (375, lambda X, *_: jl.pca_gd(X, 2)),
    "lda_gd": (494, lambda X, _, labels: jl.lda_gd(X, labels, 3)),
    "descend": (203, lambda X, y, _: jl.descend(jl.losses.mse, X[0], X, y)),
    "compare": (16, lambda X, *_: jl.compare(X[0], X[1])),
    "check_gradient": (
        162,
        lambda X, y, _: jl.check_gradient(jl.losses.mse, jl.losses.mse_grad, X[0], X, y),
    ),
    "complete_rows": (3, lambda X, y, _: jl.complete_rows(X, y)),
}


def fusions(name):
    shapes = [(4096, 64, 4), "f4"], [(4096, 64), "f4"], [(4096, 64), "i4"]
    lowered = jax.jit(jax.vmap(BUDGETS[name][1])).lower(*(jax.ShapeDtypeStruct(*s) for s in shapes))
    lines = lowered.compile().as_text().splitlines()
    # Only newer versions of XLA wrap a bare product in a fusion.
    return sum(" fusion(" in line and "calls=%wrapped_dot" not in line for line in lines)


COMMON = "ols", "pca", "lda", "rolling_ols", "ols_gd"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=pytest.mark.medium if n in COMMON else pytest.mark.slow)
        for n in BUDGETS
    ],
)
def test_programs_stay_within_their_budget(name):
    assert fusions(name) <= BUDGETS[name][0]


@pytest.mark.medium
def test_no_large_product_is_fused_into_another():
    """XLA would form the first again for each tile of the second."""
    shapes = (jax.ShapeDtypeStruct(shape, "f4") for shape in [(30000, 1000), (30000,)])
    program = jax.jit(jl.ols).lower(*shapes).compile().as_text()
    fused = re.findall(r"\n%fused_computation.*?\n}", program, re.DOTALL)
    assert max(body.count(" dot(") for body in fused) == 1


def test_every_public_function_has_a_budget():
    assert set(BUDGETS) == {name for name in jl.__all__ if name.islower()} - {"losses"}
