"""Simplifying keeps the value and the way back, and removes what it should."""

import itertools

import numpy as np
import pytest
from oracle import factor_case, random_case, tangle
from solvers import CLOCK, workspace

import lifted_jax as lj
from lifted_jax._buckets.dominance import undominated
from lifted_jax._buckets.networks import GraphNetwork
from lifted_jax._buckets.plans import by_buckets
from lifted_jax._buckets.shifting import shifted
from lifted_jax._buckets.tree import eliminate
from lifted_jax._ground.scoring import ground_scores

CLIQUE = list(itertools.combinations(range(5), 2))


def solved(simplified):
    maximised = simplified.core_maximised
    plan = by_buckets(
        GraphNetwork.of(simplified.graph), np.argsort(maximised, kind="stable"), maximised, CLOCK
    )
    return plan.on_host(simplified.potentials, CLOCK)


@pytest.mark.parametrize("task", ["sum", "map", "mmap"])
@pytest.mark.parametrize("kind", ["graph", "mln", "tangle"])
def test_the_core_has_the_value_of_the_model(kind, task):
    for seed in range(12):
        partial = task == "mmap"
        case = tangle(seed, partial, 0.4) if kind == "tangle" else random_case(kind, seed, partial)
        simplified = workspace(case.model, task).simplified(CLOCK)
        assert solved(simplified).value.value == pytest.approx(case.value(task), abs=1e-8)


@pytest.mark.parametrize("seed", range(8))
def test_marginals_and_best_worlds_come_back_from_the_core(seed):
    case = tangle(seed, zeros=0.6)
    simplified = workspace(case.model).simplified(CLOCK, keep_marginals=True)
    found = simplified.marginals(solved(simplified).marginals(CLOCK)[0])
    np.testing.assert_allclose(found, np.concatenate(list(case.marginals().values())), atol=1e-10)

    simplified = workspace(case.model, "map").simplified(CLOCK)
    best = solved(simplified).best(CLOCK)
    world = simplified.extend(best[:, None], None, None, CLOCK)[0][:, 0]
    assert case.given(dict(enumerate(world)))[0] == pytest.approx(case.value("map"))


def test_the_barren_nodes_of_a_dense_bayesian_network_are_dropped():
    rng = np.random.default_rng(0)
    tables = [np.log(rng.dirichlet([1, 1], [2] * min(child, 4))) for child in range(200)]
    parents = [rng.choice(child, min(child, 4), replace=False) for child in range(200)]
    factors = [lj.Factors([[*own, child]], tables[child]) for child, own in enumerate(parents)]
    simplified = workspace(lj.FactorGraph([2] * 200, factors, evidence={0: 1})).simplified(CLOCK)
    assert not len(simplified.graph.sizes)
    assert solved(simplified).value.value == pytest.approx(tables[0][1], abs=1e-9)


def test_variables_that_determine_each_other_are_merged():
    rng = np.random.default_rng(0)
    shuffle = np.where(np.eye(3)[[1, 2, 0]], 0.0, -np.inf)
    factors = [(CLIQUE, rng.normal(size=(10, 3, 3))), (np.add(CLIQUE, 5), rng.normal(size=(10, 3, 3)))]
    case = factor_case([3] * 10, [*factors, ([(v, v + 5) for v in range(5)], shuffle)])
    simplified = workspace(case.model).simplified(CLOCK)
    assert len(simplified.graph.sizes) == 5
    assert solved(simplified).value.value == pytest.approx(case.value())


def test_zeros_that_leave_no_world_are_a_contradiction():
    less = np.where(np.arange(3)[:, None] < np.arange(3), 0.0, -np.inf)
    with pytest.raises(lj.InputError, match="contradict"):
        workspace(lj.FactorGraph([3] * 5, [lj.Factors(CLIQUE, less)])).simplified(CLOCK)


@pytest.mark.parametrize("task", ["map", "mmap"])
@pytest.mark.parametrize("scale", [1, 1e12])
def test_dead_end_elimination_keeps_a_best_assignment(task, scale):
    removed = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        # Whole numbers make ties.
        pairs = np.where(rng.random((10, 4, 4)) < 0.03, -np.inf, scale * rng.integers(2, size=(10, 4, 4)))
        unary = np.arange(5)[:, None], scale * rng.integers(6, size=(5, 4))
        case = factor_case([4] * 5, [(CLIQUE, pairs), unary], query=range(3) if task == "mmap" else None)
        work = workspace(case.model, task)
        graph = work.graph(CLOCK)
        alive = undominated(graph, work.potentials(graph), work.maximised(graph), CLOCK).reshape(5, 4)
        assert alive[len(case.values) :].all()
        best = case.value(task)
        case.scores[~np.all([alive[v, states] for v, states in case.values.items()], 0)] = -np.inf
        assert case.value(task) == pytest.approx(best, rel=1e-14)
        removed += (~alive).sum()
    assert removed > 10


@pytest.mark.parametrize("seed", range(4))
def test_shifting_changes_no_score_and_tightens_mini_buckets(seed):
    simplified = workspace(tangle(seed).model, "map").simplified(CLOCK)
    graph, before = simplified.graph, simplified.potentials
    after, rounding = shifted(graph, before, np.inf, CLOCK)
    worlds = np.random.default_rng(0).integers(graph.sizes[:, None], size=(len(graph.sizes), 200))
    np.testing.assert_allclose(*(ground_scores(graph, p, worlds) for p in (after, before)), 0, rounding)
    given = np.arange(len(graph.sizes)), simplified.core_maximised, CLOCK
    assert (
        eliminate(graph, after, *given, largest=4).value < eliminate(graph, before, *given, largest=4).value
    )
