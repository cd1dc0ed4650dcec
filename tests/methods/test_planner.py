"""Which engine the planner gives each need, and what a result says of the methods that did not run."""

import inspect
import itertools
import json
import re

import numpy as np
import pytest
from scipy.special import comb, softmax
from solvers import CLOCK, workspace

import lifted_jax as lj
from lifted_jax._errors import Refusal
from lifted_jax._methods import auto, planner
from lifted_jax._methods.exact.engine import Need, Request
from lifted_jax._runtime.clock import OutOfTime
from lifted_jax._solve.solver import Method, Skipped, Solver


def chain(n):
    tables = np.random.default_rng(0).normal(size=(n - 1, 2, 2))
    return lj.FactorGraph([2] * n, [lj.Factors(np.c_[: n - 1, 1:n], tables)])


@pytest.mark.parametrize("need", [Need.VALUE, Need.WORLDS, Need.FUNCTION])
@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (lj.examples.smokers(3), "BucketElimination"),
        (lj.examples.smokers(500), "Counting"),
        (lj.examples.cities(3, 40), "NestedCounts"),
        (chain(2000), "TreeContraction"),
    ],
    ids=["few people", "many people", "groups", "chain"],
)
def test_every_need_gets_the_same_engine(model, engine, need):
    found = planner.plan(workspace(model), Request(need=need), CLOCK)
    assert (type(found.solver).__name__, found.side) == (engine, "exact") and found.cost > 0


@pytest.mark.parametrize("model", [lj.examples.grid(6), lj.examples.smokers(500), lj.examples.cities(3, 40)])
def test_a_plan_keeps_to_its_budget(model):
    cost = planner.plan(workspace(model), Request(need=Need.FUNCTION, most_entries=1e7), CLOCK).cost
    refusal = planner.plan(workspace(model), Request(need=Need.FUNCTION, most_entries=cost / 2), CLOCK)
    assert isinstance(refusal, Refusal) and f"{cost / 2:,.0f}" in refusal.reason


@pytest.mark.parametrize("module", [auto, planner])
def test_every_solver_that_is_loaded_by_name_exists(module):
    names = re.findall(r'"([a-z_.]+:[A-Z]\w+)"', inspect.getsource(module))
    assert names and all(isinstance(planner.loaded(name, CLOCK), type) for name in names)


def test_a_large_forest_has_exact_gradients():
    graph = chain(600)
    right, structure = lj.infer(graph), lj.structure(graph)
    assert structure.side == "exact"
    assert lj.log_partition(graph, structure) == pytest.approx(right.upper, rel=1e-6)
    np.testing.assert_allclose(lj.marginals(graph, structure)[300], right.marginals[300], atol=1e-5)


def test_learning_on_groups_finds_the_likelihoods_maximum():
    sizes, voters = np.array([40, 50, 60]), np.array([8, 30, 21])
    rules = "V(person)\n*Lives(person, town)\n0 V(x)\n0 Lives(x, t) ^ Lives(y, t) ^ V(x) ^ V(y)"
    model = lj.MLN.parse("person = {1, ..., 150}\ntown = {1, ..., 3}\n" + rules)
    town = np.repeat(np.arange(3), sizes)
    model = model.with_evidence("Lives", true=town[:, None] == np.arange(3))
    world = np.concatenate([np.arange(n) < k for n, k in zip(sizes, voters, strict=True)])
    data = model.with_evidence("V", true=world)
    fitted, report = lj.learn(model, [data], query="V", prior=1e4, return_report=True)
    assert report.exact
    # At the maximum, the expected counts are the data's.
    (field, pull), expected = np.asarray(fitted.weights, float), np.zeros(2)
    for n in sizes:
        k = np.arange(n + 1)
        expected += softmax(np.log(comb(n, k)) + field * k + pull * k**2) @ np.c_[k, k**2]
    np.testing.assert_allclose(expected, [voters.sum(), voters @ voters], rtol=1e-3)


def test_auto_says_why_it_passed_methods_over():
    *_, result = itertools.islice(lj.anytime(lj.examples.grid(16), task="map", max_entries=50_000), 4)
    assert "limit (max_entries=) is 50,000" in result.passed_over["exact"]
    assert result.passed_over["cut"] == "the model is not binary and attractive"
    assert result.passed_over["stars"] == "the model is not a large pairwise one"
    assert not {result.upper_from, result.lower_from, "trw"} & result.passed_over.keys()


def test_an_exact_result_does_not_list_the_engines_that_refused():
    result = lj.infer(lj.examples.cities(3, 40))
    assert result.exact and result.upper_from == "counts" and "counts" not in result.passed_over
    assert lj.infer(lj.examples.smokers(3)).passed_over == {}


def test_the_command_says_why_it_is_not_exact(cli, tmp_path):
    lj.write(lj.examples.grid(16), path := tmp_path / "grid.uai")
    out = tmp_path / "out.json"
    shown = cli("infer", path, "--task", "map", "--max-entries", 50_000, "--gap", 330, "--json", out).stdout
    reason = json.loads(out.read_text())["passed_over"]["exact"]
    assert "--max-entries" in reason and f"No exact method ran: {reason}" in shown


def test_a_run_that_is_cut_short_keeps_its_reasons():
    class Late(Solver):
        def step(self, state, work, progress, clock):
            raise OutOfTime

    class Hopeless(Method):
        name = "hopeless"

        def stages(self):
            return [lambda *_: [Skipped("first", Refusal("too wide")), Late(name="second")]]

    result = lj.infer(lj.examples.grid(3), Hopeless())
    assert (result.stop, result.passed_over) == ("time_limit", {"first": "too wide"})
