"""Empty relations, shared tables and long flows take the work that they need, and give the right value."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.special import logsumexp

import lifted_jax as lj
from lifted_jax._buckets import simplifying
from lifted_jax._ground.grounding import ground
from lifted_jax._lift.lifting import lift
from lifted_jax._lift.population import first_order
from lifted_jax._methods.decomposition import split_or_join
from lifted_jax._methods.messages.cuts import Cut
from lifted_jax._methods.messages.flows import FlowNetwork
from lifted_jax._models.atoms import Atoms
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.problem import Problem, Workspace


@pytest.mark.parametrize("towns", ["t = {X, Y}", ""])
@pytest.mark.parametrize(
    "rule, score",
    [
        ("0.5 Lives(x, t) ^ Lives(y, t) ^ V(x) ^ V(y)", 0.0),
        ("0.5 Keen(x) ^ Keen(y) ^ V(x) ^ V(y)", 0.0),
        ("0.5 Keen(x) ^ V(x) => V(y)", 4.5),
        ("#x[Lives(x, t) ^ V(x)] <= 1.", 0.0),
    ],
)
def test_a_group_with_no_members_is_a_constant(towns, rule, score):
    model = lj.MLN.parse(f"p = {{A, B, C}}\n{towns}\n*Lives(p, t)\n*Keen(p)\nV(p)\n{rule}")
    assert lj.infer(model).upper == pytest.approx(score + 3 * np.log(2))
    assert lj.infer(model, task="map").lower == pytest.approx(score)


@pytest.mark.parametrize("seed", range(10))
def test_push_and_relabel_moves_as_much_as_scipy(seed):
    rng, count = np.random.default_rng(seed), 200
    ends = np.argwhere(np.triu(rng.random((count, count)) < rng.uniform(0.005, 0.05), 1)).T
    capacities, excess = rng.integers(0, 9, ends.shape), rng.integers(-20, 20, count)
    network = FlowNetwork(ends, capacities, excess)
    side = network.saturate(Clock(np.inf))

    matrix = np.zeros((count + 2,) * 2, np.int32)
    matrix[*ends], matrix[*ends[::-1]] = capacities
    matrix[count, :count], matrix[:count, count + 1] = excess.clip(0), (-excess).clip(0)
    most = sparse.csgraph.maximum_flow(sparse.csr_matrix(matrix), count, count + 1).flow_value
    assert excess.clip(0).sum() - network.excess.clip(0).sum() == most
    side = np.append(side, [True, False])
    assert matrix[np.ix_(side, ~side)].sum() == most


def test_a_flow_that_is_cut_short_still_bounds_the_score():
    field = np.where(np.arange(5000) < 2500, 2e-3, -1e-3)
    cut = Cut(field, np.array([np.arange(4999), np.arange(1, 5000)]), np.full(4999, 100.0))
    flow, _ = cut.augmented(0 * cut.penalty, Clock(20, now=itertools.count().__next__))
    assert (np.abs(flow) <= cut.penalty).all()
    assert field.sum() + 1 < cut.surplus(flow).clip(0).sum()


@pytest.mark.parametrize("task", ["sum", "map"])
def test_the_core_of_a_large_graph_shares_its_tables(task, monkeypatch):
    monkeypatch.setattr(simplifying, "_MOST_COPIED", 0)
    rng, edges = np.random.default_rng(0), np.array(list(itertools.combinations(range(5), 2)))
    table, fields = rng.normal(size=(6, 6)), rng.normal(size=(5, 6))
    model = lj.FactorGraph([6] * 5, [lj.Factors(edges, table), lj.Factors(np.arange(5)[:, None], fields)])
    (block,) = Workspace(Problem(model)).simplified(Clock(np.inf)).graph.blocks
    assert (len(block.templates), len(block.scopes)) == (1, 10)

    worlds = np.indices([6] * 5).reshape(5, -1)
    scores = table[*worlds[edges.T]].sum(0) + np.take_along_axis(fields, worlds, 1).sum(0)
    result = lj.infer(model, lj.Search(), task=task)
    value = logsumexp(scores) if task == "sum" else scores.max()
    assert (result.lower, result.upper) == pytest.approx((value, value))


def test_grounding_does_not_begin_a_sort_that_it_cannot_end():
    clock = Clock(1, now=lambda: 0.0)
    clock.paces["host"] = 1e-6
    with pytest.raises(OutOfTime):
        ground(lj.FactorGraph([1200] * 2, [lj.Factors([[0, 1]], np.eye(1200))]), None, clock)


def test_a_permutation_of_one_type_has_one_table():
    model = lj.MLN.parse("p = {1, ..., 40}\nK(p, p!)\nK(x, z) ^ K(y, z) => x = y.")
    population = first_order(Atoms(model._theory), 2, Clock(np.inf))
    assert [len(dense.block.templates) for dense in population.dense] == [1]


def test_a_permutation_of_one_type_is_counted():
    model = lj.MLN.parse("p = {1, ..., 5}\nK(p, p!)\nK(x, z) ^ K(y, z) => x = y.")
    assert lj.infer(model).upper == pytest.approx(np.log(120))


@pytest.mark.parametrize(
    "opening, closing, worlds",
    [
        ("\\exists_{>=0} Y: (", ")", 8),
        ("\\exists_{>=0} Y: (P(X) & ", ")", 8),
        ("\\exists_{>3} Y: (", ") | P(X)", 1),
    ],
)
def test_nested_counts_that_are_decided_stay_small(tmp_path, opening, closing, worlds):
    path = tmp_path / "nested.wfomcs"
    path.write_text(f"\\forall X: ({opening * 30}P(X){closing * 30})\n\nd = 3\n")
    assert lj.infer(lj.read(path)).upper == pytest.approx(np.log(worlds))


def test_a_decided_count_scores_each_grounding(tmp_path):
    path = tmp_path / "decided.wfomcs"
    path.write_text("0.5 \\exists_{>=0} Z: (R(X, Y))\n2 \\exists_{>=0} Z: (Rain)\n\nd = 3\n")
    assert lj.infer(lj.read(path)).upper == pytest.approx(4.5 + 2 + 10 * np.log(2))


def test_a_tree_far_past_its_limit_is_refused_before_its_tables_are_copied(monkeypatch):
    monkeypatch.setattr(split_or_join, "lift", None)
    edges = np.array(list(itertools.combinations(range(5), 2)))
    model = lj.FactorGraph([30] * 5, [lj.Factors(edges, np.random.default_rng(0).normal(size=(30, 30)))])
    with pytest.raises(lj.InputError, match="entries"):
        lj.infer(model, lj.WMB(), max_entries=1000)


def test_lifting_refuses_regions_past_its_limit():
    graph = ground(lj.FactorGraph([30] * 3, [lj.Factors([[0, 1], [1, 2]], np.eye(30))]), None, Clock(np.inf))
    assert sum(regions.cost for regions in lift(graph, np.arange(3), limit=1800)[0].regions) == 1800
    with pytest.raises(lj.InputError, match="1,800"):
        lift(graph, np.arange(3), limit=1799)
