"""Probabilities, expectations and joint tables, against enumeration and closed forms."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from oracle import factor_case, grid_graph, random_case, spin_glass
from scipy.special import comb, expit, softmax

import lifted_jax as lj
from lifted_jax._queries import joint

pytestmark = pytest.mark.usefixtures("unoptimised")
CLUB = """
person = {ann, "Cy Young", Bo}
topic = {Art, Law, Sea}
Goes(person)
Likes(person, topic!)
Idle(person)
*Knows(person, person)
0.8 Knows(x, y) ^ Goes(x) => Goes(y)
1.1 Goes(x) ^ Likes(x, Art)
-0.4 Goes(Bo)
Knows(Bo, "ann")
Knows("ann", "Cy Young")
"""


@pytest.fixture(scope="module")
def club():
    """The model, and by world who goes, what each likes, and the probability."""
    worlds = np.array(list(itertools.product(*[range(2)] * 3, *[range(3)] * 3)))
    goes, likes = worlds[:, :3] == 1, worlds[:, 3:]
    broken = 1 * (goes[:, 2] > goes[:, 0]) + (goes[:, 0] > goes[:, 1])
    return (
        lj.MLN.parse(CLUB),
        goes,
        likes,
        softmax(1.1 * (goes & (likes == 0)).sum(1) - 0.8 * broken - 0.4 * goes[:, 2]),
    )


def assert_exact(answer, value, width=1e-8):
    assert answer.lower - 1e-9 <= value <= answer.upper + 1e-9 <= answer.lower + width + 1e-9
    assert answer.estimate == pytest.approx(value, abs=1e-8)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["graph", "mln"])
def test_bounds_on_a_probability(kind, seed):
    case = random_case(kind, seed)
    name = next(iter(case.values))
    event, exact = (name, case.marginal(name)) if kind == "mln" else ((name, 0), case.marginal(name)[0])
    low, high = lj.probability_bounds(case.model, event, lj.GDD(), gap=1)
    assert low - 1e-9 <= exact <= high + 1e-9
    assert lj.probability_bounds(case.model, event) == pytest.approx((exact, exact), abs=1e-9)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["graph", "mln", "counting"])
def test_conditionals_and_joint_tables(kind, seed):
    case, rng = random_case(kind, seed), np.random.default_rng(seed)
    names = [list(case.values)[i] for i in rng.integers(len(case.values), size=3)]
    a, b, c = (case.values[name] for name in names)
    p = softmax(case.scores)
    seen = int(c[p.argmax()])
    p = p * (c == seen) / (p @ (c == seen))
    given = {names[2]: seen}
    event, holds = ({names[0]: 0}, a == 0) if kind == "graph" else (f"{names[0]} v !{names[1]}", a >= b)
    assert_exact(lj.probability(case.model, event, given), p @ holds)
    table = lj.joint(case.model, names[:2], given)
    expected = np.zeros(table.shape)
    np.add.at(expected, (a, b), p)
    assert table == pytest.approx(expected, abs=1e-9)


def test_formulas_of_every_kind(club):
    model, goes, likes, p = club
    for event, holds in {
        "Goes(ann) <=> Goes(Cy Young)": goes[:, 0] == goes[:, 1],
        'Likes(Bo, Art) v Likes(Bo, Law) ^ !Goes("ann")': (likes[:, 2] == 0)
        | ((likes[:, 2] == 1) & ~goes[:, 0]),
        "Likes(Bo, Art) ^ Likes(Bo, Law)": 0 * p,
        "Knows(Bo, ann) ^ !Knows(ann, Bo)": 0 * p + 1,
        "EXIST x Goes(x) ^ Likes(x, Sea)": (goes & (likes == 2)).any(1),
        "#x[Goes(x)] >= 2": goes.sum(1) >= 2,
        "Idle(ann) ^ Idle(Bo) ^ Goes(Bo)": goes[:, 2] / 4,
    }.items():
        assert_exact(lj.probability(model, event), p @ holds)
    some = goes.any(1)
    assert_exact(lj.probability(model, "Goes(Bo)", given="EXIST x Goes(x)"), p @ goes[:, 2] / (p @ some))


def test_expectations(club):
    model, goes, likes, p = club
    assert_exact(lj.expectation(model, "Goes(x)"), p @ goes.sum(1), 1e-5)
    assert_exact(lj.expectation(model, "Knows(x, y) ^ Goes(y)"), p @ goes[:, :2].sum(1), 1e-5)
    assert_exact(lj.expectation(model, "Idle(x) ^ Likes(y, Art)"), 1.5 * p @ (likes == 0).sum(1), 1e-5)
    assert_exact(lj.expectation(model, "Knows(x, y)"), 2, 1e-5)
    given = p * goes[:, 2] / (p @ goes[:, 2])
    assert_exact(lj.expectation(model, "!Goes(x)", given="Goes(Bo)"), given @ (~goes).sum(1), 1e-5)
    assert_exact(lj.expectation(model, "Goes(Bo)"), p @ goes[:, 2])


def test_a_joint_table_over_a_choice_and_over_evidence(club):
    model, goes, likes, p = club
    expected = np.zeros((3, 2, 2, 2))
    np.add.at(expected, (likes[:, 2], 1, 1 * goes[:, 0]), p[:, None] / 2)
    assert lj.joint(model, ["Likes(Bo, t)", "Knows(Bo, ann)", "Goes(ann)", "Idle(Bo)"]) == pytest.approx(
        expected
    )


def test_a_population_is_asked_without_grounding():
    n = 3000
    model = lj.MLN.parse(f"p = {{1,...,{n}}}\nV(p)\n0.3 V(x)\n{-1 / n} V(x) ^ V(y)")
    k = np.arange(n + 1)
    p = softmax(np.cumsum(np.log(np.append(1, (n - k[:-1]) / k[1:]))) + 0.3 * k - k * k / n)
    assert_exact(lj.probability(model, "V(1) ^ V(2)"), p @ comb(k, 2) / comb(n, 2))
    assert_exact(lj.probability(model, "#x[V(x)] > 1150"), p[1151:].sum())
    answer = lj.expectation(model, "V(x)")
    assert answer.lower <= p @ k <= answer.upper < answer.lower + 0.01


def test_estimates_are_good_where_the_interval_is_wide(monkeypatch):
    pairs, tables = grid_graph(4, 0.5)
    case = factor_case([2] * 16, [(pairs, tables)])
    p, expected = softmax(case.scores), np.zeros((2, 2, 2))
    np.add.at(expected, (case.values[5], case.values[6], case.values[0]), p)
    assert lj.joint(case.model, [5, 6, 0], method="bp") == pytest.approx(expected, abs=0.003)
    monkeypatch.setattr("lifted_jax._queries.probability.neighbourhood_bounds", lambda *_: (0.0, 1.0))
    answer = lj.probability(case.model, {5: 1, 6: 0}, method="bp")
    assert (answer.lower, answer.upper) == (0, 1)
    assert answer.estimate == pytest.approx(expected[1, 0].sum(), abs=0.003)
    monkeypatch.setattr(joint, "_runs_needed", lambda _: 10**9)
    assert lj.joint(case.model, [5, 6, 0], method="bp") == pytest.approx(expected, abs=0.02)


def test_the_chords_hold_under_loose_bounds(club, monkeypatch):
    monkeypatch.setattr("lifted_jax._queries.estimates._FEWEST_COUNTED", 300)  # however slow the machine is
    model, goes, _, p = club
    for formula, counts in {"Goes(x)": goes.sum(1), "Goes(x) ^ Goes(y)": goes.sum(1) ** 2}.items():
        answer = lj.expectation(model, formula, method="gdd", time_limit=3)
        assert answer.lower <= p @ counts <= answer.upper
        assert answer.estimate == pytest.approx(p @ counts, rel=0.06)


def test_one_atom_of_a_large_chain_needs_only_its_neighbourhood():
    n = 20_000
    fields = np.random.default_rng(0).normal(size=(n, 2))
    pairs = np.c_[np.arange(n - 1), np.arange(1, n)]
    model = lj.FactorGraph([2] * n, [lj.Factors(pairs, np.eye(2)), lj.Factors(np.arange(n)[:, None], fields)])
    exact = lj.infer(model).marginals[777][1]
    assert lj.probability_bounds(model, (777, 1), "bp") == pytest.approx((exact, exact), abs=1e-9)


def test_an_event_on_many_variables():
    case = spin_glass(0, 12)
    best = case.scores.argmax()
    event = {variable: [int(states[best])] for variable, states in case.values.items()}
    assert_exact(lj.probability(case.model, event), softmax(case.scores)[best])


def test_masks_and_rare_conditions():
    model = lj.MLN.parse("t = {A, B}\nP(t)\nQ(t)\n1e30 P(x) => Q(x)\n-900 P(A)\n1 Q(B)")
    assert_exact(lj.probability(model, "Q(B)", given="P(A)"), 2 * np.e / (2 * np.e + 1))
    assert_exact(lj.probability(model, "Q(B)", given="P(A) ^ !Q(A)"), 2 * np.e / (2 * np.e + 1), width=1)
    assert_exact(lj.expectation(model, "P(x)"), np.e / (2 * np.e + 1), 1e-4)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m: lj.probability(m, "Goes(x)"), "free variable x"),
        (lambda m: lj.probability(m, "Goes(Bob) v Goes(Bo)"), "nearest is 'Bo'"),
        (lambda m: lj.probability(m, "Goes(Bo) v"), "syntax error"),
        (lambda m: lj.probability(m, 3), "must be a formula"),
        (lambda m: lj.probability(m, "Goes(Bo)", given="Knows(ann, Bo)"), "no world has"),
        (lambda m: lj.joint(m, ["Goes(Bo)"], given="Likes(Bo, Art) ^ Likes(Bo, Sea)"), "no world has"),
        (lambda m: lj.expectation(m, "Goes(x)", given="#x[Goes(x)] > 3"), "no world has"),
        (lambda m: lj.joint(m, ["Goes(x)"]), "ground atom"),
        (lambda m: lj.joint(m, []), "needs a list"),
        (lambda m: lj.joint(m, ["Goes(Bo)"] * 21), "the limit is"),
    ],
)
def test_a_wrong_question_is_refused(club, ask, message):
    with pytest.raises(lj.InputError, match=message):
        ask(club[0])


def test_the_command_answers_questions(cli, write):
    model = write("m", "t = {A, B}\nP(t)\nQ(t)\n1 P(x)\n")
    asked = "-q", "Q, P(A)  v P(B), EXIST x,y P(x) ^ !P(y)", "--bound", "P( A)", "--samples", 5, "--top", 3
    done = cli("infer", model, *asked, "--json", "j")
    assert "P(P(A)) is in [0.731059, 0.731059]" in done.stdout
    found = json.loads(Path("j").read_text())
    assert found["probability_bounds"]["P(A)"] == pytest.approx([expit(1)] * 2)
    assert found["marginals"]["P(A)  v P(B)"] == pytest.approx(1 - expit(-1) ** 2)
    assert found["marginals"]["EXIST x,y P(x) ^ !P(y)"] == pytest.approx(2 * expit(1) * expit(-1))
    assert [world["score"] for world in found["top"]] == [2, 2, 2]
    assert len(found["samples"]) == 5 and found["samples_exact"]
    assert found["samples"][0].keys() == found["top"][0]["assignment"].keys()
