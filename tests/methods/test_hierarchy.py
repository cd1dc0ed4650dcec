"""Hierarchical state-space partitions, and cardinality factors."""

import itertools

import numpy as np
import pytest
from families import strip_edges
from oracle import Case, factor_case, random_case
from solvers import workspace

import lifted_jax as lj
from lifted_jax._methods.hierarchy.cycles import cycle
from lifted_jax._methods.hierarchy.moves import RegionEdges
from lifted_jax._methods.hierarchy.solver import HierarchySolver
from lifted_jax._methods.hierarchy.state_splitting import finer_groups
from lifted_jax._runtime.clock import Clock


def dense_scores(run, worlds):
    """The sum of all levels' tables in each world."""
    total, states = np.full(len(worlds), run.constant), worlds
    for level in run.levels:
        nodes = np.arange(level.region_graph.nodes)
        total += level.unary[nodes, states].sum(1)
        for scope, table in zip(level.region_graph.scopes, level.regions, strict=True):
            total += table[tuple(states[:, scope].T)]
        groups = np.pad(level.group[nodes, states], ((0, 0), (0, 1)))
        states = (
            groups[:, level.region_graph.children[:, 0]] * level.width
            + groups[:, level.region_graph.children[:, 1]]
        )
    return total


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("task", ["map", "sum"])
def test_no_change_raises_the_bound_or_alters_a_score(task, seed):
    rng, sizes = np.random.default_rng(seed), [3, 3, 2, 3, 3, 3, 3]
    scopes = [*itertools.combinations(range(7), 2), (0, 3, 5), (6, 2, 1)]
    factors = [([scope], rng.normal(size=[sizes[v] for v in scope])) for scope in scopes]
    factors[0][1][0, 1] = -np.inf
    case, clock = factor_case(sizes, factors), Clock(600)
    run, bounds = HierarchySolver().init(workspace(case.model, task), clock).hierarchy, [np.inf]
    worlds, possible = np.array(list(case.values.values())).T, case.scores > -np.inf
    for number, width in [(None, 0), (0, 2), (1, 2), (0, 3), (2, 3), (1, 9), (2, 81)]:
        if number is not None:
            level = run.levels[number]
            run.levels.extend([level.add_level()] * (level is run.levels[-1]))
            level.split(run.levels[number + 1], finer_groups(level, width, "objective", rng), width)
        for changed in (True, False):
            run = cycle(run, changed, clock)
            bounds.append(run.bound())
            np.testing.assert_allclose(dense_scores(run, worlds[possible]), case.scores[possible], atol=1e-8)
    assert (np.diff(bounds) <= 1e-8).all() and bounds[-1] == pytest.approx(case.value(task), abs=1e-8)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["graph", "mln"])
@pytest.mark.parametrize("task", ["map", "sum"])
def test_small_models_end_at_the_exact_value(task, kind, seed):
    case = random_case(kind, 2 * seed + 3)
    assert lj.infer(case.model, lj.Hierarchy(), task=task).upper == pytest.approx(
        case.value(task), abs=1e-6
    ), case.text


def cardinality_case(seed):
    rng, count = np.random.default_rng(seed), 7
    scopes = [[[0, 1, 2, 3, 4, 5, 6], [4, 1, 2], [1, 2], [6]], [[0, 1, 2, 3], [2, 3, 4, 5, 6], [0, 6]]][
        seed % 2
    ]
    tabular = [(np.arange(count)[:, None], rng.normal(size=(count, 2)))]
    tabular += [([(0, 5), (5, 3), (3, 1)], rng.normal(size=(2, 2)))] * (seed % 4 > 1)
    evidence, values = {2: 1} if seed > 3 else {}, [rng.normal(0, 2, len(scope) + 1) for scope in scopes]
    values[0][2] = -np.inf
    case = factor_case([2] * count, tabular, evidence)
    states = case.values | evidence
    scores = case.scores + sum(
        v[sum(states[i] for i in scope)] for scope, v in zip(scopes, values, strict=True)
    )
    factors = [*case.model.factors, *map(lj.Cardinality, scopes, values)]
    return Case(lj.FactorGraph([2] * count, factors, evidence=evidence), scores, case.values)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("task", ["map", "sum"])
@pytest.mark.parametrize("method", [lj.Hierarchy(), lj.Exact(), lj.GDD()], ids=lambda method: method._name)
def test_cardinality_factors_against_enumeration(method, task, seed):
    case = cardinality_case(seed)
    exact = case.value(task)
    for result in itertools.islice(
        lj.anytime(case.model, method, task=task), 4 if method == lj.GDD() else None
    ):
        assert result.lower - 1e-8 <= exact <= result.upper + 1e-8
    assert method == lj.GDD() or result.upper == pytest.approx(exact, abs=1e-6)
    if task == "map":
        assert float(lj.score(case.model, result.assignment)) == pytest.approx(result.lower, abs=1e-4)
    elif result.exact:
        assert result.marginals[4] == pytest.approx(case.marginal(4), abs=1e-6)


@pytest.mark.parametrize(("task", "combine"), [("sum", np.logaddexp), ("map", np.maximum)])
def test_1024_variables_under_nested_factors(task, combine):
    rng = np.random.default_rng(0)
    order, unary = rng.permutation(1024), rng.normal(size=(1024, 2))
    factors = [lj.Factors(np.arange(1024)[:, None], unary)]

    def by_count(variables):
        if len(variables) == 1:
            return unary[variables[0]]
        cut = len(variables) // 3 + 1 if len(variables) > 2 else 1
        left, right, total = (
            by_count(variables[:cut]),
            by_count(variables[cut:]),
            np.full(len(variables) + 1, -np.inf),
        )
        for k, value in enumerate(left):
            total[k : k + len(right)] = combine(total[k : k + len(right)], value + right)
        factors.append(lj.Cardinality(variables, values := rng.normal(size=len(total))))
        return total + values

    exact = combine.reduce(by_count(order))
    result = lj.infer(lj.FactorGraph([2] * 1024, factors), lj.Hierarchy(), task=task)
    assert result.exact and result.upper == pytest.approx(exact, abs=1e-7)


def test_a_sweep_of_a_grid_takes_a_few_batches_for_each_diagonal():
    edges = RegionEdges.of(list(map(tuple, strip_edges(100, 100).tolist())), 100 * 100)
    moves, _ = edges.sweeps(entries=4)
    assert (moves.node < 100 * 100).sum() == 4 * len(edges.node)
    assert len(moves.kind) < 20 * 2 * 100
