import os
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings

import jaxlinear as jl

jax.config.update("jax_num_cpu_devices", 2)  # for `shard_map`

# Nearly all of the tests' time is compilation, so programs are kept, for subprocesses too.
for name, value in {
    "jax_compilation_cache_dir": str(Path.home() / ".cache/jaxlinear-tests"),
    "jax_persistent_cache_min_compile_time_secs": 0.05,
}.items():
    jax.config.update(name, type(value)(os.environ.setdefault(name.upper(), str(value))))

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    phases=[Phase.generate],  # shrinking a failure could recompile for minutes
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def strict():
    """Users may turn these on, so the library must never lean on implicit promotion."""
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", jl.FitWarning)
        yield


@pytest.fixture(autouse=True, scope="module")
def release_compiled_programs():
    """Each holds hundreds of memory maps, of which a process may have only so many."""
    yield
    jax.clear_caches()


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that are not quick")


def is_quick(item):
    return not any(map(item.get_closest_marker, ("medium", "slow")))


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the marks
def pytest_collection_modifyitems(config, items):
    for item in items:
        if not item.get_closest_marker("xdist_group"):  # a module's tests share their programs
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
        if is_quick(item):
            item.add_marker("quick")
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


def without_optimisations(wanted):
    jax.config.update("jax_disable_most_optimizations", wanted)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="module")
def quick_compilation():
    """For tests whose subject is not numbers: nearly all of their time is the compiler's."""
    yield from without_optimisations(True)


@pytest.fixture(scope="module")
def optimised_in_ci(request):
    """The same in a quick run, but with `--all` the programs are those that users get."""
    yield from without_optimisations(not request.config.getoption("--all"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
