"""The numerical core of `discover`, against enumerated paths and planted rules."""

import itertools

import numpy as np
import pytest
from scipy.special import expit

from lifted_jax._discover.counting import Pairs
from lifted_jax._discover.examples import Atoms, Effort, draw_examples
from lifted_jax._discover.graph import Multigraph
from lifted_jax._discover.records import Condition, Degree, Holds, Paths, Relation, Same, Step, Target
from lifted_jax._discover.search import search
from lifted_jax._solve import tuning


def relations_of(tables):
    return [Relation((0, 0), np.argwhere(table)) for table in tables]


def simple_paths(matrices):
    """Sums over all tuples of different constants."""
    names, apart = "abcd"[: len(matrices) + 1], 1 - np.eye(len(matrices[0]))
    steps, pairs = list(itertools.pairwise(names)), list(itertools.combinations(names, 2))
    terms = ",".join(map("".join, steps + pairs))
    return np.einsum(f"{terms}->a{names[-1]}", *matrices, *[apart] * len(pairs), optimize=len(names) < 4)


def planted(n, seed=0):
    """The third relation holds for 80% of the pairs that the first and then the inverse of the second join."""
    rng = np.random.default_rng(seed)
    first, second = rng.random((2, n, n)) < 1.5 / n
    body = (first.astype(np.float32) @ second.T > 0) & ~np.eye(n, dtype=bool)
    return [first, second, rng.random((n, n)) < np.where(body, 0.8, 0.2 / n)], body


@pytest.mark.parametrize("dense", [0, 12])
def test_every_plan_counts_the_simple_paths(monkeypatch, dense):
    monkeypatch.setattr(tuning, "DENSE_WALK_ENTRIES", dense)
    tables = np.random.default_rng(0).random((2, 6, 6)) < 0.45
    steps = [matrix.astype(float) for table in tables for matrix in (table, table.T)]
    pairs = Pairs(Multigraph([6], relations_of(tables), []), *np.divmod(np.arange(36), 6))
    for length in 1, 2, 3:
        for chain in itertools.product(range(4), repeat=length):
            expected = simple_paths([steps[step] for step in chain]).ravel()
            for plan in [(0, 0), (0, 1), (1, 0), (1, 1)][: (1, 3, 4)[length - 1]]:
                pairs.plan = lambda _, plan=plan: (0.0, *plan)
                np.testing.assert_array_equal(pairs.paths(chain), expected)


def test_the_sampled_false_atoms_stand_for_all_of_them():
    tables, body = planted(600)
    atoms = Atoms(Multigraph([600], relations_of(tables), []), Target(2), None)
    effort = Effort(10_000, 10_000, 20_000, 30, 1e6, 3)
    examples = draw_examples(atoms, effort, np.random.default_rng(0), lambda: 0.0)
    x, z = examples.pairs.x, examples.pairs.z
    np.testing.assert_array_equal(examples.true, tables[2][x, z])
    false = examples.weights * ~examples.true
    assert false.sum() == pytest.approx((~tables[2]).sum(), rel=0.05)
    assert false @ body[x, z] == pytest.approx((body & ~tables[2]).sum(), rel=0.15)


def test_a_planted_chain_comes_first_and_the_weights_are_log_odds():
    tables, body = planted(400)
    found = search([400], relations_of(tables), [Target(2)], seconds=1, longest=2)
    assert found.rules[1].body.steps == (Step(0, False), Step(1, True))
    log_odds = np.zeros(body.shape)
    for _, rule, weight in found.rules:
        matrix = lambda step: (tables[step.relation].T if step.inverse else tables[step.relation]) * 1.0  # noqa: E731
        if isinstance(rule, Paths):
            counts = np.linalg.multi_dot([np.eye(400), *(matrix(s) * (1 - np.eye(400)) for s in rule.steps)])
            log_odds += weight * (counts >= rule.at_least if rule.at_least else counts) * (1 - np.eye(400))
        elif isinstance(rule, Degree):
            counts = matrix(rule.step).sum(1, keepdims=True) - matrix(rule.step) * (rule.step.relation == 2)
            log_odds += weight * ((counts.T if rule.end else counts) >= rule.at_least)
        else:
            log_odds += weight * (np.eye(400) if isinstance(rule, Same) else 1)
    assert expit(log_odds[body]).mean() == pytest.approx(tables[2][body].mean(), abs=0.05)
    assert expit(log_odds[~body]).mean() == pytest.approx(tables[2][~body].mean(), rel=0.3)


def test_no_fact_supports_itself():
    tables = np.random.default_rng(0).random((2, 40, 40)) < 0.1
    found = search([40], relations_of(tables), [Target(0), Target(1)], seconds=1)
    assert found.held_out < 0.05
    assert all(abs(rule.weight) < 2 for rule in found.rules if rule.body is not None)


def test_a_pair_of_conditions_is_found_among_labelled_rows():
    rng = np.random.default_rng(0)
    words = rng.random((20, 300)) < 0.3
    labels = np.c_[np.arange(200), words[7, :200]]
    conditions = [Condition(0, np.flatnonzero(word)) for word in words]
    conditions += [Condition(1, np.array([k])) for k in (0, 1)]
    target = Target(0, exclusive=0, rows=np.arange(200))
    found = search([300, 2], [Relation((0, 1), labels)], [target], conditions, seconds=1)
    weights = {rule.body: rule.weight for rule in found.rules}
    assert weights.get(Holds(7, 21), 0) - weights.get(Holds(7, 20), 0) > 4


def test_with_no_time_each_target_has_its_base_rate():
    tables, _ = planted(100)
    found = search([100], relations_of(tables), [Target(0), Target(2)], seconds=0)
    assert found.searched == 0
    rates = expit([rule.weight for rule in found.rules])
    np.testing.assert_allclose(rates, [tables[0].mean(), tables[2].mean()], rtol=0.01)


@pytest.mark.parametrize("readable", [False, True])
@pytest.mark.parametrize("facts", [0, 1, 3, 4])
def test_tiny_relations_get_finite_weights(readable, facts):
    pairs = np.array([(0, 1), (1, 1), (1, 0), (0, 0)])[:facts]
    found = search([2], [Relation((0, 0), pairs, readable)], [Target(0)], seconds=1)
    assert expit(found.rules[0].weight) == pytest.approx(facts / 4, abs=0.2)
