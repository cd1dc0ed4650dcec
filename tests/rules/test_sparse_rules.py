"""Mean field on tyings that it refines, against the dense form, enumeration and closed forms."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import entr, logsumexp

import lifted_jax as lj
from lifted_jax._methods.rules import refinement
from lifted_jax._methods.rules.mean_field import RuleMeanField
from lifted_jax._methods.rules.sparse import SparseMeanField, _refined
from lifted_jax._rules import unary
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.marginals import Marginals
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._solve.solver import Progress


def solved(solver, model):
    """A solver's lower bound and its marginals on R, once it is done."""
    work, clock, bounds = Workspace(Problem(model=model)), Clock(math.inf), Bounds()
    state = solver.init(work, clock)
    while True:
        step = solver.step(state, work, Progress(), clock)
        state, bounds = step.state, merge(bounds, step.bounds)
        if step.done:
            return bounds.lower, np.asarray(Marginals(model, work.atoms, bounds.marginals)["R"]), state


@pytest.fixture
def always_tied(monkeypatch):
    monkeypatch.setattr(unary, "_DENSE", 0)
    monkeypatch.setattr(unary, "_LISTED_SHARE", 0)
    monkeypatch.setattr(tuning, "RULE_REFINEMENT_GAIN", math.inf)


def test_refinement_nearly_reaches_the_dense_form(always_tied):
    rng, n = np.random.default_rng(0), 60
    links = {name: rng.integers(n, size=(25, 2)).tolist() for name in ("R", "N")}
    rules = f"p = {{0,...,{n - 1}}}\nR(p, p)\n*N(p, p)\n-5 R(x, y)\n4 N(x, y) ^ R(y, z) => R(x, z)"
    model = lj.MLN.parse(rules, query="R").with_data(facts=links)
    (dense, right, _), (lower, found, state) = (
        solved(RuleMeanField(), model),
        solved(SparseMeanField(), model),
    )
    assert dense - 0.5 < lower <= dense + 1e-3
    np.testing.assert_allclose(found, right, atol=0.01)
    tying = state.guess.tyings["R"]
    assert 1 < math.prod(tying.cells) <= 64 and 25 < len(tying.listed) < 100


def test_a_tied_bound_under_a_hard_rule_is_below_the_sum_over_worlds(always_tied, monkeypatch):
    monkeypatch.setattr("lifted_jax._methods.rules.pushes._RARE", 0.3)
    rules = "p = {0,...,3}\nR(p, p)\n-4 R(x, y)\nR(x, y) ^ R(y, z) => R(x, z)."
    lower, found, _ = solved(
        SparseMeanField(), lj.MLN.parse(rules, query="R").with_data(facts={"R": [[0, 1], [1, 2]]})
    )
    worlds = np.array(list(itertools.product([0, 1], repeat=16))).reshape(-1, 4, 4)
    kept = worlds[((worlds @ worlds > 0) <= worlds).all((1, 2)) & (worlds[:, 0, 1] * worlds[:, 1, 2] > 0)]
    exact = logsumexp(-4 * kept.sum((1, 2)))
    assert exact - 0.3 < lower <= exact and found[0, 2] == 1


def test_a_long_chain_is_listed_before_any_ascent():
    rules = "p = {0,...,49999}\nR(p, p)\n-25 R(x, y)\n-40 R(x, y) ^ R(y, z) ^ !R(x, z)"
    model = lj.MLN.parse(rules, query="R").with_data(facts={"R": [[i, i + 1] for i in range(20)]})
    work, clock = Workspace(Problem(model=model)), Clock(math.inf)
    guess = _refined(refinement.Guess.first(work.rules(clock), work.values, clock), clock)
    assert guess.tyings["R"].rows.tolist() == np.transpose(np.triu_indices(21, 1)).tolist()


@pytest.mark.slow
def test_the_default_method_finds_the_better_phase_of_ten_billion_atoms():
    """Independent links with one chance have a closed form, whose best is near the full graph."""
    n = 100_000
    rules = f"p = {{1,...,{n}}}\nR(p, p)\n!R(x, x).\nR(x, y) => R(y, x).\n-3 R(x, y)\n"
    rules += f"{3.1 / n:.8f} R(x, y) ^ R(y, z) ^ R(x, z)"
    result, p = lj.infer(lj.MLN.parse(rules), until="marginals"), 1 - np.geomspace(1e-9, 1, 100_001)
    values = n * (n - 1) / 2 * (entr(p) + entr(1 - p) - 6 * p) + 3.1 * (n - 1) * (n - 2) * p**3
    assert result.lower == pytest.approx(values.max(), rel=1e-8)
    assert result.marginals and result.marginals["R(1, 2)"] == pytest.approx(p[values.argmax()], abs=1e-6)
