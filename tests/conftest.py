import gc
import math
import os
from collections import defaultdict
from pathlib import Path

import jax
import pytest
import quick_compiling
from click.testing import CliRunner

import lifted_jax as lj
from lifted_jax._cli.main import command
from lifted_jax._runtime import cache, lowering
from lifted_jax._solve import tuning

ROOT = Path(__file__).parent.parent
# With this line, another process compiles as this one does, and so shares its programs.
QUICK_COMPILING = f"import runpy; runpy.run_path({quick_compiling.__file__!r})\n"
# Nearly all the tests' time is compiling small programs. The package's own keep their options.
_FLAGS = lowering._QUICK | {"xla_backend_optimization_level": 0}
os.environ.setdefault("XLA_FLAGS", " ".join(f"--{k}={str(v).lower()}" for k, v in _FLAGS.items()))
# Workers and later runs share compiled programs.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(ROOT / ".pytest_cache" / "jax"))
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
cache.evict(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]))
gc.set_threshold(50_000)  # tracing makes many objects and few cycles


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the slow tests, and every seed")


def pytest_collection_modifyitems(config, items):
    """By default, leaves out the slow tests and all but a third of each range of seeds. Chosen seeds all stay."""
    if config.getoption("--thorough") or "LIFTED_JAX_SEEDS" in os.environ:
        return
    seeded = {item: getattr(item, "callspec", None) for item in items}
    seeded = {item: spec.params["seed"] for item, spec in seeded.items() if spec and "seed" in spec.params}
    seeds = defaultdict(set)
    for item, seed in seeded.items():
        seeds[item.function].add(seed)
    ranges = {test: len(own) for test, own in seeds.items() if own == set(range(len(own)))}
    left = {
        item for item, seed in seeded.items() if item.function in ranges and 3 * seed >= ranges[item.function]
    }
    left |= {item for item in items if item.get_closest_marker("slow")}
    config.hook.pytest_deselected(items=list(left))
    items[:] = [item for item in items if item not in left]


@pytest.fixture
def shared():
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the public models are not beside this checkout")
    return folder


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file in an empty working folder, and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return name

    return write


@pytest.fixture
def cli():
    return lambda *arguments: CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def smokers():
    return lj.read(ROOT / "examples/smokers.mln", ROOT / "examples/smokers.db", query=["Smokes", "Cancer"])


@pytest.fixture(autouse=True)
def no_solver_fails(caplog):
    """A run survives a solver's numerical failure. A test does not, unless it clears `caplog`."""
    yield
    assert not [record.message for record in caplog.get_records("call") if record.name == "lifted_jax"]


@pytest.fixture
def unoptimised(monkeypatch):
    """Halves the time to compile the package's larger programs, for tests that run each only a few times."""
    monkeypatch.setitem(lowering._QUICK, "xla_backend_optimization_level", 0)


@pytest.fixture
def uncontracted(monkeypatch):
    """Leaves a large rule to the lifted bounds, whose marginals are loose and which estimate nothing."""
    monkeypatch.setattr(tuning, "RULE_GROUNDINGS", math.inf)
    monkeypatch.setattr(tuning, "FEW_RULE_GROUNDINGS", math.inf)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield
