"""Belief propagation."""

import itertools

import jax
import numpy as np
import pytest
from oracle import factor_case, people
from solvers import Only

import lifted_jax as lj
from lifted_jax._methods.decomposition.stars import StarDescent
from lifted_jax._methods.messages import lifted, propagator

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_belief_propagation_is_exact_on_a_tree_and_lifted_on_a_clique():
    rng = np.random.default_rng(0)
    case = factor_case([3] * 6, [([(i, (i - 1) // 2) for i in range(1, 6)], rng.normal(size=(5, 3, 3)))])
    result = lj.infer(case.model, lj.BeliefPropagation())
    assert (result.stop, result.upper, result.lower) == ("converged", np.inf, -np.inf)
    assert result.estimate == pytest.approx(case.value()) and result.marginals[4] == pytest.approx(
        case.marginal(4)
    )
    clique = lj.MLN.parse(people(50) + "V(person)\n0.002 !(x = y) ^ (V(x) <=> V(y))\n0.3 V(x)")
    k = np.arange(51)
    choose = np.append(0, np.cumsum(np.log((51 - k[1:]) / k[1:])))
    exact = np.logaddexp.reduce(choose + 0.3 * k + 0.002 * (k * (k - 1) + (50 - k) * (49 - k)))
    result = lj.infer(clique, lj.BeliefPropagation())
    assert result.estimate == pytest.approx(exact, abs=0.01) and result.trace[-1].cost == 6


def test_belief_propagation_says_when_it_has_not_converged(cli, write, monkeypatch):
    monkeypatch.setattr(propagator, "_MOST_PHASES", 1)
    pairs = np.array(list(itertools.combinations(range(40), 2)))
    rng = np.random.default_rng(1)
    couplings = rng.normal(0, 2, (len(pairs), 1, 1)) * np.eye(2)
    lj.write(
        lj.FactorGraph([2] * 40, [lj.Factors(pairs, couplings + rng.normal(0, 0.1, couplings.shape))]), "m"
    )
    assert "did not converge" in cli("infer", "m", "--method", "bp").stdout


def tree_of_counts():
    """An exact quota and two soft counts of other lengths, which meet in single variables."""
    rng = np.random.default_rng(0)
    quota = lj.Cardinality(range(40), np.where(np.arange(41) == 5, 0, -np.inf))
    soft = [lj.Cardinality(range(a, b), rng.normal(size=b - a + 1)) for a, b in ((39, 72), (71, 90))]
    return lj.FactorGraph(
        [2] * 90, [lj.Factors(np.arange(90)[:, None], rng.normal(size=(90, 2))), quota, *soft]
    )


def tree_of_clauses():
    """Two clauses of different lengths and mixed signs."""
    signs = "", "!", ""
    clauses = (" v ".join(f"{signs[i % 3]}A({i})" for i in range(*ends)) for ends in ((1, 19), (18, 40)))
    fields = "".join(f"{3 * (-1) ** (i % 3 != 1) + i / 50} A({i})\n" for i in range(1, 40))
    return lj.MLN.parse("p = {{1, ..., 39}}\nA(p)\n{}.\n1.5 {}\n".format(*clauses) + fields)


@pytest.mark.parametrize(("build", "key"), [(tree_of_counts, 39), (tree_of_clauses, "A(18)")])
def test_messages_are_exact_on_a_tree_of_wide_factors(build, key):
    model = build()
    found, exact = lj.infer(model, "bp"), lj.infer(model, "exact")
    assert found.estimate == pytest.approx(exact.upper, abs=1e-7) and found.trace[-1].cost < 1000
    assert found.marginals[key] == pytest.approx(exact.marginals[key], abs=1e-7)
    best = lj.infer(model, "exact", task="map").upper
    assert best - 1e-9 <= lj.infer(model, Only(StarDescent(name="stars")), task="map").upper < best + 0.5


def test_a_layers_sweeps_are_exact_on_a_tree_of_counts():
    model = tree_of_counts()
    layer, exact = lj.Layer(model, lj.BeliefPropagation()), lj.infer(model, "exact")
    value, marginals = jax.jit(lambda: (layer().log_partition(), layer().marginals()))()
    assert value == pytest.approx(exact.upper, abs=1e-3)
    np.testing.assert_allclose(marginals, [exact.marginals[v] for v in range(90)], atol=1e-4)


def test_dense_and_ragged_blocks_agree_on_a_tree_of_triples(monkeypatch):
    rng = np.random.default_rng(0)
    triples = [(0, 1, 2), (2, 3, 4), (4, 5, 6)], rng.normal(size=(3, 3, 2, 3))
    case = factor_case([3, 2, 3, 2, 3, 2, 3, 2], [triples, ([(1, 7)], rng.normal(size=(2, 2)))])
    for least in (1, 10**9):
        monkeypatch.setattr(lifted, "_DENSE_ENTRIES", least)
        result = lj.infer(case.model, "bp")
        assert result.estimate == pytest.approx(case.value())
        assert result.marginals[2] == pytest.approx(case.marginal(2))
        dual = lj.infer(case.model, Only(StarDescent(name="stars")), task="map")
        assert dual.upper == pytest.approx(case.value("map"))
