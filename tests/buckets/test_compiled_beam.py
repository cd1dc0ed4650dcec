"""A beam's compiled steps, against enumeration and against the host's."""

import numpy as np
import pytest
from oracle import tangle
from solvers import CLOCK, workspace

from lifted_jax._buckets.beam import search
from lifted_jax._methods.search.guides import guide_for
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock


@pytest.fixture(autouse=True)
def narrow_beams_are_compiled(monkeypatch):
    monkeypatch.setattr("lifted_jax._buckets.beam._WIDE", 2)
    monkeypatch.setenv("LIFTED_JAX_COMPILE", "always")


def beam(case, task):
    work = workspace(case.model, task)
    guide = guide_for(work, work.simplified(CLOCK).core_maximised, 9, CLOCK)
    to_beat = None if task == "sum" else -np.inf
    return lambda width, seed, clock=CLOCK: search(
        guide.tree, guide.components, width, 20, np.random.default_rng(seed), clock, to_beat
    )


@pytest.mark.parametrize("task", ["sum", "map"])
@pytest.mark.parametrize(("seed", "zeros", "width"), [(0, 0.1, 16), (1, 0.4, 4)])
def test_one_program_bounds_both_sides_as_the_host_does(task, seed, zeros, width, monkeypatch):
    case, clock = tangle(seed, zeros=zeros), Clock(np.inf)
    run, value = beam(case, task), case.value(task)
    found = run(width, 0, clock)
    assert clock.compilations <= 1 and clock.seconds["optimise"] > 0
    assert found.lower - 1e-9 <= value <= found.upper + 1e-9
    monkeypatch.setenv("LIFTED_JAX_COMPILE", "auto")
    if task == "map":
        on_host = run(width, 0)
        assert (found.lower, found.upper) == pytest.approx((on_host.lower, on_host.upper))
        np.testing.assert_array_equal(found.states[:, 0], on_host.states[:, 0])


def test_compiled_steps_estimate_z_with_no_bias():
    case = tangle(1)
    run, value = beam(case, "sum"), case.value()
    found = [run(4, seed) for seed in range(300)]
    assert all(each.lower - 1e-9 <= value <= each.upper + 1e-9 for each in found)
    ratios = np.exp([each.estimate - value for each in found])
    assert ratios.std() > 0.05 and abs(ratios.mean() - 1) < 3 * ratios.std() / 300**0.5


def test_the_host_goes_on_while_the_step_compiles(monkeypatch):
    monkeypatch.setenv("LIFTED_JAX_COMPILE", "auto")
    case, clock, asked = tangle(1), Clock(np.inf), []
    run = beam(case, "sum")
    on_host = run(4, 0)
    monkeypatch.setattr("lifted_jax._buckets.beam.prefers_compiled", lambda: True)
    monkeypatch.setattr(engine, "prepare", lambda *_, **__: asked.append(True))
    assert run(4, 0, clock).estimate == on_host.estimate and asked and not clock.compilations
