"""Work that is moved to the device gives the host's answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import tangle
from solvers import CLOCK, workspace

import lifted_jax as lj
from lifted_jax._autodiff.precision import outward
from lifted_jax._buckets import small_graphs
from lifted_jax._buckets.neighbourhoods import solve
from lifted_jax._numerics import floored
from lifted_jax._runtime import placement
from lifted_jax._runtime.clock import Clock

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture
def always(monkeypatch):
    return lambda: monkeypatch.setenv("LIFTED_JAX_COMPILE", "always")


@pytest.mark.parametrize("task", ["sum", "map", "mmap"])
def test_elimination_on_the_device_is_exact(task, always, monkeypatch):
    always()
    monkeypatch.setattr(small_graphs, "_MOST_TABLES", 0)
    case = tangle(1, partial=task == "mmap")
    result = lj.infer(case.model, lj.Exact(), task=task)
    assert result.exact and result.compilations and result.upper == pytest.approx(case.value(task), abs=1e-9)
    if task == "sum":
        for variable, own in case.marginals().items():
            np.testing.assert_allclose(result.marginals[variable], own, atol=1e-12)
    else:
        assert result.assignment.to_dict() == lj.infer(case.model, "search", task=task).assignment.to_dict()


@pytest.mark.parametrize("summed", [0, 3])
def test_neighbourhoods_on_the_device_give_the_hosts_worlds(summed, always):
    work = workspace(tangle(2).model)
    graph, rng = work.graph(CLOCK), np.random.default_rng(0)
    potentials = floored(work.potentials(graph), graph.tables)
    worlds = rng.integers(graph.sizes[:, None], size=(len(graph.sizes), 5))
    given = (
        graph,
        potentials,
        list(range(len(graph.sizes) - 2)),
        np.arange(len(graph.sizes)) >= summed,
        worlds,
    )
    on_host, clock = solve(*given, Clock(np.inf)), Clock(np.inf)
    always()
    on_device = solve(*given, clock)
    np.testing.assert_allclose(on_device[1], on_host[1])
    np.testing.assert_array_equal(on_device[0][summed:], on_host[0][summed:])


def test_the_quicker_side_gets_the_work(monkeypatch):
    monkeypatch.setattr(placement, "prefers_compiled", lambda: True)
    for seconds, expected in (({False: 3, True: 1}, True), ({False: 1, True: 3}, False)):
        now, sides = [0.0], []
        clock = Clock(np.inf, now=lambda now=now: now[0])
        for _ in range(4):
            with placement.quicker_side(clock, "work", 1) as compiled:
                now[0] += seconds[compiled]
                sides.append(compiled)
        assert sides == [False, True, expected, expected]


def test_an_unknown_setting_is_refused(monkeypatch):
    monkeypatch.setenv("LIFTED_JAX_COMPILE", "yes")
    with pytest.raises(lj.InputError, match="LIFTED_JAX_COMPILE must be auto or always"):
        lj.infer(lj.examples.grid(3))


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_narrowed_bound_stays_on_its_side(sign, float64):
    """XLA on a GPU may skip a round trip through float32, which this option allows anywhere."""
    values = np.random.default_rng(0).normal(size=1000) * 1e3
    narrow = jax.jit(
        lambda own: outward(own, sign, jnp.float32), compiler_options={"xla_allow_excess_precision": True}
    )
    assert (sign * (np.asarray(narrow(values), np.float64) - values) >= 0).all()
