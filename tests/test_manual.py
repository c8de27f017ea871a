"""Every snippet and example runs."""

import doctest
import importlib
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxlinear as jl

pytestmark = [pytest.mark.medium, pytest.mark.usefixtures("quick_compilation")]

matplotlib.use("agg")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    "banded_ridge": "banded: test R² 0.4",
    "canonical_correlation": "correlations: 0.796 0.201 0.073",  # as statsmodels finds
    "carats_and_grams": "RANK_DEFICIENT",
    "cross_validation": "leave-one-out: alpha 0.00",
    "diamonds": "price = -2255.77 + 7755.77 * carat",
    "flax_model": "the restored model has the same accuracy",
    "groups": "coef=[25202.9 ",  # as NumPy finds for the one group
    "optimizers": "steps per digit",
    "rolling": "Saved rolling.png",
    "stream": "262,144 rows",
    "train_through_ridge": "step 300: error on the rows that ridge did not see 0.00",
    "wine": "largest principal angle",
}
SLOW = {"many-fits.md", "tutorial.md", *EXAMPLES} - {"diamonds", "flax_model", "wine"}


def marked(case, name):
    return pytest.param(case, id=name, marks=[pytest.mark.slow] * (name in SLOW))


def skip_without_nnx(source):
    """NNX uses JAX's private names, so it may not import under the very newest jax."""
    if "import nnx" in source:
        pytest.importorskip("flax.nnx", exc_type=ImportError)


@pytest.fixture(autouse=True)
def strict(tmp_path, monkeypatch):
    """In place of the strict settings: snippets run as users run them."""
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def test_docstrings():
    modules = [module.name for module in pkgutil.walk_packages(jl.__path__, "jaxlinear.")]
    examples = []
    for name in modules:
        module = importlib.import_module(name)
        source = Path(module.__file__).read_text(encoding="utf-8")
        for docstring in re.findall(r'"""(.*?)"""', source, re.S):
            examples.append(doctest.DocTestParser().get_doctest(docstring, {}, name, None, None))
    runner = doctest.DocTestRunner()
    outcomes = [runner.run(example) for example in examples]
    assert sum(outcome.attempted for outcome in outcomes) > 30
    assert not any(outcome.failed for outcome in outcomes)


@pytest.mark.parametrize("page", [marked(page, page.name) for page in PAGES])
def test_pages(page):
    text = page.read_text(encoding="utf-8")
    skip_without_nnx(text)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {})
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    plot = importlib.import_module("jaxlinear.plot")
    assert [
        name for name in [*jl.__all__, *jl.losses.__all__, *plot.__all__] if f"`{name}" not in text
    ] == []


@pytest.mark.parametrize("name", [marked(name, name) for name in EXAMPLES])
@pytest.mark.filterwarnings("ignore::jaxlinear.FitWarning")
def test_examples(name, monkeypatch, capsys):
    skip_without_nnx((ROOT / f"examples/{name}.py").read_text(encoding="utf-8"))
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [name, "0.02"])
    runpy.run_path(str(ROOT / f"examples/{name}.py"))
    assert EXAMPLES[name] in capsys.readouterr().out


def test_the_example_that_sets_up_its_own_devices():
    assert {path.stem for path in ROOT.glob("examples/[a-z]*.py")} == {*EXAMPLES, "probe", "shards"}
    done = subprocess.run(
        [sys.executable, ROOT / "examples/shards.py"], capture_output=True, text=True, timeout=200
    )
    assert done.stdout.count("status=OK") == 2, done.stderr


def test_the_probe_on_a_stand_in_whose_last_layer_knows_the_answer(rng, capsys):
    probe = runpy.run_path(str(ROOT / "examples/probe.py"))
    tokens = re.findall(r" ?[A-Za-z]{1,6}| ?\d+|\S", probe["text"]())[:1280]
    states = rng.normal(100, 1, (2, len(tokens), 8)).astype("f4")
    states[1, np.arange(len(tokens) - 1), list(map(probe["kind_of"], tokens[1:]))] += 20
    probe["main"](tokens, states)
    printed = capsys.readouterr().out
    assert len(re.findall(r"by layer: \[0\.[0-4]\d* +1\. *\]", printed)) == 2, printed
    assert float(re.findall(r"jaxlinear: .* off by (.*)", printed)[0]) < 1e-6
    assert Path("probe.png").exists()
