"""`discover` finds rules that were planted, in each kind of schema."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import lifted_jax as lj
from lifted_jax._solve import tuning

FAMILY = "Fact(person, relation, person)"


@pytest.fixture(autouse=True)
def two_searches(monkeypatch):
    monkeypatch.setattr(tuning, "SEARCHES", 2)


def family(rng, parent="Parent", size=40):
    """Triples in which everyone has a parent, and nine in ten grandparents are listed."""
    up = {k: int(rng.integers(max(k - 6, 0), k)) for k in range(1, size)}
    rows = [(f"P{k}", parent, f"P{up[k]}") for k in up]
    grand = [(f"P{k}", "Grand", f"P{up[up[k]]}") for k in up if up[k]]
    return pd.DataFrame(rows + [row for k, row in enumerate(grand) if k % 10]), grand[::10]


def department(rng, size=16):
    """A student's adviser is whoever taught the course that they helped with, in the same term."""
    taught = [(f"C{k % 4}", f"Prof{k % 5}", f"T{k // 4}") for k in range(size)]
    helped = [(taught[k], f"S{student}") for student, k in enumerate(rng.integers(size, size=size))]
    given = {"Teaches": taught, "Helps": [(student, term, course) for (course, _, term), student in helped]}
    return given, [(student, teacher) for (_, teacher, _), student in helped]


def test_a_chain_is_found_and_survives_a_file(write):
    odd = 'is a "parent", (x) + y // z'
    triples, held = family(np.random.default_rng(0), odd)
    found = lj.discover(lj.MLN.parse(FAMILY), {"Fact": triples}, query="Fact", per="relation")
    lj.write(found, "found.mln")
    again = lj.read("found.mln")
    assert again.formulas == found.formulas and np.array_equal(again.weights, found.weights)
    model = again.with_data(facts={"Fact": triples})
    people = model.domains["person"]
    odds = np.asarray(lj.log_odds(model, [f"Fact({child}, Grand, x)" for child, _, _ in held]))
    assert [people[k] for k in odds.argmax(1)] == [old for _, _, old in held]
    # At the optimum of the base rate, the formulas as they are written expect as many facts as there are.
    every = lj.log_odds(model, [f"Fact({name}, Grand, x)" for name in people])
    assert expit(np.asarray(every)).sum() == pytest.approx((triples[1] == "Grand").sum(), rel=0.1)


def test_several_databases_give_rules_for_a_new_one():
    rng = np.random.default_rng(0)
    rules = lj.MLN.parse(
        "Teaches(course, person, term)\nHelps(person, term, course)\nAdvised(person, person)"
    )
    data = [given | {"Advised": pairs} for given, pairs in (department(rng) for _ in range(3))]
    found = lj.discover(rules, [data[0], data[1], rules.with_data(facts=data[2])], query="Advised")
    assert not any("Listed" in text for text in found.formulas)
    given, pairs = department(rng)
    table = lj.infer(found.with_data(facts=given)).marginals.to_pandas("Advised").stack()
    assert set(table[table > 0.5].index) == set(pairs)


def test_a_class_comes_from_words_and_from_neighbours():
    rng = np.random.default_rng(0)
    topics = pd.Series(np.arange(120) % 3)
    links = [(k, (k + 3 * step) % 120) for k in range(120) for step in rng.choice(39, 4, replace=False) + 1]
    links = [pair for pair in links if pair[0] % 2]
    words = [(k, f"word {topics[k]}") for k in range(0, 120, 2)] + [(k, "the") for k in range(0, 120, 5)]
    rules = lj.MLN.parse("Cites(paper, paper)\nHas(paper, word)\nTopic(paper, topic!)", open="Topic")
    facts = {"Cites": pd.DataFrame(links), "Has": pd.DataFrame(words), "Topic": topics[:100]}
    found = lj.discover(rules, facts, query="Topic", per="word")
    guesses = lj.infer(found.with_data(facts=facts)).marginals.to_pandas("Topic").idxmax(axis=1)
    assert guesses[topics.index].tolist() == topics.tolist()


def test_a_unary_head_keeps_the_given_formulas():
    rng = np.random.default_rng(0)
    names = np.array([f"P{k}" for k in range(400)])
    old, smokes, boss = rng.random(400) < 0.5, rng.random(400) < 0.5, rng.permutation(400)
    ill = rng.logistic(size=400) < 2 * old + 3 * smokes[boss] - 2.5
    rules = lj.MLN.parse("Old(p)\nSmokes(p)\nBoss(p, p)\nIll(p)\nOld(x) ^ Ill(x)")
    given = {"Old": names[old], "Smokes": names[smokes], "Boss": np.c_[names, names[boss]]}
    found = lj.discover(rules, given | {"Ill": names[ill]}, query="Ill")
    assert found.formulas[0] == "Old(x) ^ Ill(x)" and found.weights[0] > 0.5
    p = lj.infer(found.with_data(facts=given)).marginals.to_pandas("Ill")[names]
    assert np.abs(p - expit(2 * old + 3 * smokes[boss] - 2.5)).mean() < 0.08


def test_a_symmetric_relation_has_rules_for_a_pair_that_is_missing_both_ways():
    cliques = [(f"P{a}", f"P{b}") for a in range(40) for b in range(40) if a != b and a // 5 == b // 5]
    missing = [{f"P{k}", f"P{k + 1}"} for k in range(0, 40, 5)]
    facts = {"Knows": [pair for pair in cliques if set(pair) not in missing]}
    found = lj.discover(lj.MLN.parse("Knows(person, person)"), facts, query="Knows")
    table = lj.infer(found.with_data(facts={"Knows": [*facts["Knows"], ("P9", "P30")]})).marginals
    assert table["Knows(P0, P1)"] > 20 * table["Knows(P0, P20)"] and table["Knows(P30, P9)"] > 0.9


def test_the_size_of_a_class_does_not_give_its_members_away():
    labels = {f"P{k}": f"C{k % 2}" for k in range(32)}
    found = lj.discover(lj.MLN.parse("Is(person, class!)"), {"Is": labels}, query="Is")
    assert not any("Listed" in text for text in found.formulas)


def test_real_features_get_coefficients():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["Length", "Links"])
    rules = lj.MLN.parse("real Size(item, feature)\nSpam(item)")
    data = rules.with_data(values={"Size": x}, facts={"Spam": x @ [2, -1] > rng.logistic(size=1000)})
    found = lj.discover(rules, data, query="Spam", per="feature")
    weights = dict(zip(found.formulas, found.weights, strict=True))
    np.testing.assert_allclose([weights[f"Spam(x) * Size(x, {name})"] for name in x], [2, -1], atol=0.3)


def test_a_head_with_three_arguments():
    rng = np.random.default_rng(0)
    pairs = [(f"C{k}", f"P{rng.integers(8)}") for k in range(20)]
    facts = [(course, person, f"T{term}") for course, person in pairs for term in range(4)]
    found = lj.discover(
        lj.MLN.parse("Teaches(course, person, term)"), {"Teaches": facts[1:]}, query="Teaches"
    )
    model = found.with_data(facts={"Teaches": facts[1:]})
    odds = np.asarray(lj.log_odds(model, ["Teaches(C0, x, T0)"]))[0]
    assert model.domains["person"][odds.argmax()] == pairs[0][1] and odds.max() > 0


def test_the_command_writes_a_model_that_learns_again(write, cli):
    triples, _ = family(np.random.default_rng(1))
    data = write("a.db", "".join(f"{name}({child}, {old})\n" for child, name, old in triples.values))
    rules = write("a.mln", "Parent(person, person)\nGrand(person, person)")
    done = cli("discover", rules, "-t", data, "-q", "Grand", "-o", "found.mln")
    assert done.exit_code == 0 and "Parent(x, y) ^ Parent(y, z)" in done.stdout
    found = lj.read("found.mln")
    assert "Parent" in found.closed
    np.testing.assert_allclose(lj.learn(found, data).weights, found.weights, atol=1.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query": None}, "name the predicates"),
        ({"query": "Fac"}, "no predicate 'Fac'"),
        ({"per": "relations"}, "the nearest is 'relation'"),
        ({"per": 3}, "names of types"),
        ({"data": []}, "no database"),
        ({"data": {}}, "no true atom of Fact"),
        ({"data": pd.DataFrame([["A", "R", "B"]])}, "needs its predicate"),
        ({"rules": FAMILY}, "MLN.parse"),
        ({"rules": lj.MLN.parse(FAMILY, open="Fact")}, "no false atom"),
        ({"time_limit": 0}, "time ran out"),
    ],
)
def test_bad_input_is_refused(options, message):
    usual = {
        "rules": lj.MLN.parse(FAMILY),
        "data": {"Fact": [("A", "R", "B")]},
        "query": "Fact",
        "per": "relation",
    }
    with pytest.raises(lj.InputError, match=message):
        lj.discover(**usual | options)
