"""Population annealing, against sums over every world."""

import numpy as np
import pytest
from oracle import factor_case, spin_glass
from solvers import CLOCK, workspace

from lifted_jax._methods.search import measures
from lifted_jax._methods.search.penalties import Penalised
from lifted_jax._methods.search.population import Schedule, annealed
from lifted_jax._methods.search.sampler import KINDS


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
    found = measures.log_partition(penalised.kept(population), 1)
    assert abs(found.value - case.value()) < 4 * found.variance**0.5 < 0.4
