"""Population annealing, against sums over every world."""

import math

import numpy as np
import pytest
from oracle import factor_case, spin_glass
from solvers import CLOCK, steps, workspace

import lifted_jax as lj
from lifted_jax._methods.search import measures
from lifted_jax._methods.search.penalties import Penalised
from lifted_jax._methods.search.population import Leg, Population, Schedule, annealed
from lifted_jax._methods.search.sampler import KINDS
from lifted_jax._methods.search.tempering import MarginalTempering, Tempering
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.solver import Progress


@pytest.fixture(autouse=True)
def on_the_host(monkeypatch):
    """These models are swept sooner than a sweep is compiled."""
    monkeypatch.setattr(CLOCK, "compiling_is_over", True)


def colourings():
    """Weighted colourings of a wheel, with a state that a unary table forbids and tables far from 0."""
    rng = np.random.default_rng(0)
    edges = [(i, (i + 1) % 6) for i in range(6)] + [(i, 6) for i in range(6)]
    tables = np.where(np.eye(4, dtype=bool), -np.inf, rng.normal(-50, 0.5, (12, 4, 4)))
    return factor_case([4] * 7, [(edges, tables), ([(0,)], np.array([[0.0, -np.inf, 1.0, 0.0]]))])


@pytest.mark.parametrize("size", [1, 32])
@pytest.mark.parametrize("make", [lambda: spin_glass(0), colourings])
def test_the_weights_average_to_the_partition_function(make, size):
    case, rng = make(), np.random.default_rng(0)
    work = workspace(case.model)
    graph = work.graph(CLOCK, KINDS)
    penalised = Penalised.of(graph, work.potentials(graph))
    sampler = penalised.sampler(penalised.first_penalty, CLOCK)
    population = annealed(sampler, Schedule.first(sampler, rng), 32, 1024 // size, size, rng, CLOCK)
    found = measures.log_partition(penalised.kept(population))
    assert abs(found.value - case.value()) < 4 * found.variance**0.5 < 0.4


def rounds(solver, work, count, state=None):
    """The step that ends this many rounds in all."""
    [step] = steps(solver, work, 1, state)
    while step.state.rounds < count:
        [step] = steps(solver, work, 1, step.state)
    return step


def two_modes():
    """Twelve spins that turn over together, with a field that makes one way three times as likely."""
    pairs = np.c_[np.triu_indices(12, 1)]
    return factor_case(
        [2] * 12, [(pairs, np.tile(np.eye(2), (len(pairs), 1, 1))), ([(0,)], np.log([[1, 3]]))]
    )


@pytest.mark.parametrize("make", [two_modes, colourings])
def test_the_estimate_and_the_marginals_are_within_their_errors(make):
    case = make()
    bounds = rounds(MarginalTempering(), workspace(case.model), 4).bounds
    assert abs(bounds.estimate.value - case.value()) < 4 * bounds.estimate.error < 0.3
    exact = np.concatenate([case.marginal(v) for v in range(len(case.model.domain_sizes))])
    assert np.sqrt(np.mean((bounds.marginals.probabilities - exact) ** 2)) < 3 * bounds.marginals.error < 0.1
    assert (bounds.lower, bounds.upper) == (-np.inf, np.inf)


def test_a_hard_count_is_reached_from_far_away():
    count = lj.Cardinality(range(40), np.where(np.arange(41) == 3, 0.0, -np.inf))
    estimate = rounds(Tempering(), workspace(lj.FactorGraph([2] * 40, [count])), 3).bounds.estimate
    assert abs(estimate.value - math.log(math.comb(40, 3))) < 4 * estimate.error < 1


def test_constraints_that_no_chain_keeps_are_refused():
    clique = lj.Factors(np.c_[np.triu_indices(12, 1)], np.where(np.eye(3), -np.inf, 0.0))
    solver, work = Tempering(), workspace(lj.FactorGraph([3] * 12, [clique]))
    [first] = steps(solver, work, 1)
    assert first.bounds.estimate is None
    assert "hard constraints" in solver.step(first.state, work, Progress(), CLOCK).reason


def test_an_estimate_that_a_bound_refutes_has_no_error_and_no_marginals():
    case = two_modes()
    work, above = workspace(case.model), Bounds.below(case.value() + 5, 0.0, "mean-field")
    [step] = steps(Tempering(), work, 1, rounds(Tempering(), work, 2).state, bounds=above)
    assert step.bounds.estimate.error == math.inf and step.bounds.marginals is None


def test_degenerate_weights_and_a_drift_give_large_errors():
    rng = np.random.default_rng(0)
    legs = (Leg(1.0, 32, 100.0),)
    logs = rng.normal(-50, 10, (16, 1))  # whose exponentials have the mean 1
    found = measures.log_partition(
        Population(np.zeros((1, 16), int), np.zeros(16), logs, np.arange(16), legs)
    )
    assert found.value < -20 and found.error > 10
    quick, slow = measures.Measure(0.0, 1e-4, 0.0, 32, 1.0), measures.Measure(3.0, 1e-4, 0.0, 64, 2.0)
    assert slow.after(quick).value == 3 and slow.after(slow.after(quick)).error >= 3


def test_a_checkpoint_keeps_the_rounds_of_its_own_model_only():
    model = two_modes().model
    solver, work = Tempering(), workspace(model)
    state = rounds(solver, work, 3).state
    saved, fresh = solver.save(state), solver.init(work, CLOCK)
    assert (
        rounds(solver, work, 4, solver.restore(fresh, saved, work, CLOCK)).state.value.effort
        > state.value.effort
    )
    work.starts_warm = True
    assert solver.restore(fresh, saved, work, CLOCK).value is None
