"""The solvers for large pairwise models, on models that are small enough to have an answer."""

import itertools

import jax
import numpy as np
import pytest
from families import STYLES, Strip, pairwise, strip_edges
from hypothesis import example, given
from hypothesis import strategies as st
from oracle import factor_case, grid_graph
from properties import among, check, examples, slack
from solvers import CLOCK, Only, steps, workspace

import lifted_jax as lj
from lifted_jax._ground.pairwise import independent_sets, peeling_order
from lifted_jax._methods.decomposition.stars import StarDescent
from lifted_jax._methods.exact.forest import TreeContraction
from lifted_jax._methods.messages import modes, propagator
from lifted_jax._methods.messages.bethe import DensePropagation
from lifted_jax._methods.messages.cuts import MinimumCut
from lifted_jax._methods.messages.labelling import DenseStars
from lifted_jax._methods.messages.mean_field import DenseMeanField
from lifted_jax._methods.messages.pairwise import wire_pairwise
from lifted_jax._methods.messages.reweighted import Reweighted

SOLVERS = [
    (Reweighted(), "sum"),
    (DensePropagation(in_portfolio=True), "sum"),
    (DenseMeanField(), "sum"),
    (DenseStars(), "map"),
    (StarDescent(name="dual"), "map"),
]
each_solver = pytest.mark.parametrize(("solver", "task"), SOLVERS, ids=[solver.name for solver, _ in SOLVERS])
seeds = st.integers(0, 2**32 - 1)


def check_solver(case, solver, task):
    try:
        return check(case, Only(solver), task)
    except lj.InputError as error:
        assert "would meet a zero" in str(error) and isinstance(solver, DenseMeanField)
        return None


def holds(model, solver, task):
    """The solver's last result, which holds the exact value."""
    value = lj.infer(model, lj.Exact(), task=task).upper
    result = lj.infer(model, Only(solver), task=task)
    assert result.lower - slack(value) <= value <= result.upper + slack(value)
    return result, value


def attractive(seed, scale, states=2, length=12, width=4):
    """A Potts grid with couplings of any strength."""
    rng, edges = np.random.default_rng(seed), strip_edges(length, width)
    pairs = rng.random((len(edges), 1, 1)) * np.eye(states) + rng.normal(size=(len(edges), 1, 1))
    return scale * rng.normal(size=(length * width, states)), edges, scale * pairs


def with_states_swapped(tables, seed):
    unaries, edges, pairs = tables
    state = np.random.default_rng(seed).integers(2, size=(len(unaries), 1)) ^ np.arange(2)
    first, second = state[edges.T]
    pairs = pairs[np.arange(len(edges))[:, None, None], first[:, :, None], second[:, None]]
    return np.take_along_axis(unaries, state, 1), edges, pairs


@each_solver
@examples(20)
@given(case=st.builds(Strip, among(*STYLES), seeds, st.just(12), st.just(2), among(2, 3)))
@example(case=Strip("unaries", 0, 12))
def test_bounds_hold_at_extreme_numbers(solver, task, case):
    check_solver(case, solver, task)


@each_solver
@examples(6)
@given(seed=seeds, scale=among(0.3, 3, 300, 1e4), states=among(2, 5))
def test_bounds_hold_on_potts_grids(solver, task, seed, scale, states):
    holds(pairwise(*attractive(seed, scale, states)), solver, task)


@each_solver
def test_variables_may_differ_in_their_states(solver, task):
    rng, sizes = np.random.default_rng(0), [2, 3, 4, 2, 3, 2]
    scopes = [*itertools.combinations(range(5), 2), (0,), (2,), (5,)]
    case = factor_case(sizes, [([scope], rng.normal(size=[sizes[v] for v in scope])) for scope in scopes])
    result = lj.infer(case.model, Only(solver), task=task)
    assert result.lower - 1e-9 <= case.value(task) <= result.upper + 1e-9
    assert result.upper_from != "range" or result.lower_from != "range"


@each_solver
@pytest.mark.parametrize("templates", [1, 2, 5])
def test_bounds_hold_on_shared_asymmetric_tables(solver, task, templates):
    rng = np.random.default_rng(templates)
    edges = rng.permuted(strip_edges(6, 3), axis=1)
    pairs = 0.5 * rng.normal(size=(templates, 4, 4))[np.arange(len(edges)) % templates]
    result, value = holds(pairwise(rng.normal(size=(18, 4)), edges, pairs), solver, task)
    assert min(result.upper - value, value - result.lower) < 2


def test_a_shared_asymmetric_table_is_not_copied_for_each_edge():
    rng, states = np.random.default_rng(0), 20
    edges = rng.permuted(strip_edges(20, 10), axis=1)
    model = lj.FactorGraph([states] * 200, [lj.Factors(edges, rng.normal(size=(states, states)))])
    for placed in (
        wire_pairwise(workspace(model, "sum"), CLOCK).graph,
        DenseStars().init(workspace(model, "map"), CLOCK).sets,
    ):
        assert sum(leaf.size for leaf in jax.tree.leaves(placed)) < len(edges) * states**2 / 5


@pytest.mark.parametrize("seed", range(4))
def test_no_phase_of_star_updates_raises_the_bound(seed):
    rng = np.random.default_rng(seed)
    case = factor_case([2] * 9, [grid_graph(3, 2, seed), ([(0, 2, 4, 6, 8)], 3 * rng.normal(size=[2] * 5))])
    values = [step.bounds.upper for step in steps(StarDescent(name="stars"), workspace(case.model, "map"), 6)]
    assert (np.diff(values) <= 1e-10).all() and values[-1] >= case.value("map") - 1e-10


@examples(10)
@given(seed=seeds, scale=among(0.5, 2))
def test_the_bethe_bound_beats_mean_field_on_any_relabelled_attractive_model(seed, scale):
    model = pairwise(*with_states_swapped(attractive(seed, scale), seed))
    result, _ = holds(model, DensePropagation(in_portfolio=True), "sum")
    assert result.lower_from == "bethe"
    assert result.lower > lj.infer(model, Only(DenseMeanField())).lower


def test_a_frustrated_model_gets_no_bethe_bound():
    """Here the Bethe estimate is above ln Z."""
    triangle = factor_case([2] * 3, [([(0, 1), (1, 2), (0, 2)], -3 * np.eye(2))])
    result, value = holds(triangle.model, DensePropagation(in_portfolio=True), "sum")
    assert lj.infer(triangle.model, lj.BeliefPropagation()).estimate > value > result.lower


@examples(20)
@given(seed=seeds, scale=among(1e-3, 1, 1e6))
def test_a_cut_proves_an_attractive_binary_model(seed, scale):
    model = pairwise(*with_states_swapped(attractive(seed, scale), seed))
    result, value = holds(model, MinimumCut(), "map")
    assert result.upper - result.lower <= 1e-6 + 1e-11 * abs(value)
    assert lj.score(model, result.assignment) == pytest.approx(value)


@pytest.mark.parametrize("task", ["sum", "map"])
@examples(20)
@given(case=st.builds(Strip, among(*STYLES), seeds, st.just(70), st.just(1), among(2, 3)))
def test_contraction_on_chains(task, case):
    assert check_solver(case, TreeContraction(), task).exact or case.style not in ("zeros", "-1e30", "mild")


@pytest.mark.parametrize("task", ["sum", "map"])
@examples(8)
@given(seed=seeds, bushiness=among(0.02, 1, 10))
def test_contraction_agrees_with_elimination_on_forests(task, seed, bushiness):
    rng, later = np.random.default_rng(seed), np.arange(1, 200)
    edges = np.c_[later, (later * rng.random(199) ** bushiness).astype(int)][rng.random(199) < 0.95]
    edges = rng.permuted(rng.permutation(200)[edges], axis=1)
    model = pairwise(rng.normal(size=(200, 3)), edges, rng.normal(size=(len(edges), 3, 3)))
    found, exact = lj.infer(model, Only(TreeContraction()), task=task), lj.infer(model, lj.Exact(), task=task)
    assert found.exact and found.upper == pytest.approx(exact.upper, abs=1e-9)
    if task == "sum":
        np.testing.assert_allclose(*([r.marginals[v] for v in range(200)] for r in (found, exact)), atol=1e-9)
    else:
        np.testing.assert_array_equal(np.asarray(found.assignment), np.asarray(exact.assignment))


def test_dense_belief_propagation_agrees_with_the_lifted_one():
    model = pairwise(*attractive(0, 1.0, 5))
    dense, lifted = lj.infer(model, Only(DensePropagation())), lj.infer(model, lj.BeliefPropagation())
    assert dense.stop == "converged" and dense.estimate == pytest.approx(lifted.estimate, abs=1e-7)
    np.testing.assert_allclose(dense.marginals[7], lifted.marginals[7], atol=1e-6)


def test_the_default_bounds_a_large_grid_by_messages():
    result = lj.infer(pairwise(*attractive(1, 1.0, length=45, width=45)), gap=60)
    assert (result.lower_from, result.stop) == ("bethe", "gap")


@pytest.mark.parametrize(("quick_links", "upper_steps"), [(0, 1), (np.inf, 0)])
def test_a_slow_search_for_modes_waits_for_one_upper_bound(monkeypatch, quick_links, upper_steps):
    monkeypatch.setattr(modes, "_QUICK_LINKS", quick_links)

    class Both(Only):
        def stages(self):
            return [lambda *_: [modes.Weighing(propagator=self.solver), Reweighted()]]

    result = lj.infer(pairwise(*attractive(1, 1.0)), Both(DensePropagation(in_portfolio=True)))
    events = [phase.event for phase in result.trace if phase.event in ("messages", "modes")]
    assert events.index("modes") == upper_steps and events[-1] == "messages"


def test_messages_keep_a_network_s_symmetries_with_no_pooling(monkeypatch):
    text = "p = {A, B, C, D, E}\nV(p)\nK(p, p)\n0.3 V(x)\n0.4 K(x, y) ^ (V(x) <=> V(y))"
    ring = list(zip("ABCDE", "BCDEA", strict=True))
    model = lj.MLN.parse(text, query="V").with_evidence("K", true=ring).with_evidence({"V(A)": True})
    method = Only(DensePropagation())
    pooled = lj.infer(model, method).marginals["V"]
    monkeypatch.setattr(propagator, "_MANY_TABLES", 0)
    np.testing.assert_allclose(lj.infer(model, method).marginals["V"], pooled, atol=1e-12)
    assert pooled[1] == pooled[4] > pooled[2] == pooled[3]


def test_an_assignment_is_an_array_of_labels():
    unaries, edges, pairs = attractive(2, 1.0, 5, length=45, width=45)
    result = lj.infer(pairwise(unaries, edges, pairs), task="map", gap=1)
    labels = np.asarray(result.assignment)
    score = unaries[np.arange(45**2), labels].sum() + pairs[np.arange(len(edges)), *labels[edges.T]].sum()
    assert result.stop == "gap" and score == pytest.approx(result.lower)


@pytest.mark.parametrize("seed", range(3))
def test_sets_are_independent_and_a_peeling_leaves_few_later_neighbours(seed):
    rng, later = np.random.default_rng(seed), np.repeat(np.arange(1, 3000), 3)
    ends = np.array([later, (later * rng.random(len(later)) ** 2).astype(int)])
    first, second = independent_sets(3000, ends, 3000, rng, CLOCK)[ends]
    assert (first != second).all()
    assert np.bincount(peeling_order(3000, ends)[ends].min(0)).max() <= 3
