"""The spectral bound."""

import itertools

import numpy as np
import pytest
from oracle import factor_case, spin_glass
from solvers import own_upper, steps, workspace

import lifted_jax as lj
from lifted_jax._methods.spectral import solver
from lifted_jax._methods.spectral.algebra import OnDevice


def test_the_tied_bound_holds_with_private_relations():
    model = lj.examples.smokers(60).with_evidence("Smokes", true=[0, 1], false=[2])
    *_, result = itertools.islice(lj.anytime(model, lj.Spectral()), 30)
    exact = lj.infer(model, lj.Exact()).upper
    assert exact - 1e-9 <= own_upper(result, "spectral") < exact + 10


def test_spectral_refuses_other_models():
    with pytest.raises(lj.InputError, match="binary pairwise"):
        lj.infer(factor_case([3] * 3, [([(0, 1), (1, 2), (0, 2)], np.eye(3))]).model, lj.Spectral())


def test_triangles_close_the_gap_on_a_frustrated_cycle():
    """The plain semidefinite bound on the best cut of a 5-cycle is 4.52."""
    model = lj.FactorGraph([2] * 5, [lj.Factors([(i, (i + 1) % 5) for i in range(5)], 1 - np.eye(2))])
    assert 4 - 1e-9 <= own_upper(lj.infer(model, lj.Spectral(), task="map", gap=0.01), "spectral") < 4.05


@pytest.mark.parametrize("task", ["sum", "map"])
def test_the_algebra_of_an_accelerator_gives_the_bound_of_the_host(task, monkeypatch):
    def upper():
        return steps(solver.SpectralSolver(), workspace(case.model, task), 12)[-1]

    case = spin_glass(0)
    on_host = upper()
    monkeypatch.setattr(solver, "default_algebra", OnDevice)
    on_device = upper()
    assert on_device.event == "triangles"
    assert case.value(task) <= on_device.bounds.upper == pytest.approx(on_host.bounds.upper, abs=0.05)
