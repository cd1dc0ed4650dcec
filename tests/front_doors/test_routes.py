"""A model is what its text and data say: by whichever route they came, and after writing and reading."""

import gzip
import itertools
import math
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax

import lifted_jax as lj

pytestmark = pytest.mark.filterwarnings("ignore:.*is not a declared")

NAMES = ["A", "B", "cy", "Di Day", "007", 'say "hi", Bo', "a//b", "C:\\", "Zoë", "p", "x0", "v"]
HEAD = "m = {Up, Down}\n*E(p, p)\n*Two(p, p)\nS(p)\nK(p)\nSame(p, p)\nMood(p, m!)\nRain\n"
RULES = [
    "{} E(x, y) ^ S(+y)",
    "{} S(+x) v *K(x)",
    "{} K(x) ^ Mood(x, +t)",
    "#unique{{+x, +y}}\n{} S(+x) ^ S(+y)",
    "{} EXIST y E(x, y) ^ S(y)",
    "{} FORALL y S(y) v (K(x) ^ Rain)",
    "{}*domSize(p) S(x)",
    "{}/domSize(p) K(+x) ^ Rain",
    "#fixweight\n{} Two(x, y) => S(y)",
    "{} Same(x, y) ^ K(x) => K(y)",
    "{} S(x) ^ [len(x) > 2]",
    "Two(+x, y) ^ Rain => (EXIST z Mood(z, Up) v S(z) v !S(y)).",
]
SCOPES = ["+Same(x, y) := E(x, y).", "Same(x, y) := Two(y, x).", "[priorProb=0.3] +Same(x, y) := E(y, x)."]


def spelled(name):
    return '"' + name.replace('"', '""') + '"'


def atom(predicate, row):
    return f"{predicate}({', '.join(map(spelled, row))})"


@dataclass
class Case:
    text: str
    options: dict
    people: list
    facts: list  # a predicate, its constants and a truth
    guesses: dict  # the probabilities of K

    @staticmethod
    def of(seed):
        rng = np.random.default_rng(seed)
        people = rng.choice(NAMES, 3, replace=False).tolist()
        lines = [f"p = {{{spelled(people[0])}}}"] * int(rng.integers(2))
        lines += [rule.format(round(rng.normal(), 2)) for rule in rng.choice(RULES, 4, replace=False)]
        lines += ["Two(x, z) :- E(x, y), E(y, z).", rng.choice(SCOPES)]
        lines += [f"0.4 !S({spelled(people[0])})"] * int(rng.integers(2))
        lines += [f"Mood({spelled(people[0])}, Up)"] * int(rng.integers(2))
        pairs = [(0, 1), (1, 2), *(pair for pair in [(2, 0), (1, 1)] if rng.random() < 0.3)]
        facts = [("E", (people[i], people[j]), True) for i, j in pairs]
        facts += [("S", (people[1],), bool(rng.integers(2)))] * int(rng.integers(2))
        facts += [("K", (people[2],), bool(rng.integers(2)))] * int(rng.integers(2))
        options = {
            "query": [None, "S, Mood", ["Mood", atom("S", people[:1])]][
                rng.integers(3 if lines[0][0] == "p" else 2)
            ],
            "semantics": [None, "alchemy"][rng.integers(2)],
            "dialect": [None, None, "tuffy"][rng.integers(3)],
            **[{}, {"open": "K"}, {"closed": "K"}][rng.integers(3)],
        }
        guesses = {people[1]: 0.8} if rng.random() < 0.5 else {}
        return Case(HEAD + "\n".join(lines) + "\n", options, people, facts, guesses)

    def rules(self):
        return lj.MLN.parse(self.text, **self.options)

    def literals(self):
        return "".join(f"{'' if truth else '!'}{atom(name, row)}\n" for name, row, truth in self.facts)

    def from_files(self, write):
        guesses = "".join(f"{p} {atom('K', [name])}\n" for name, p in self.guesses.items())
        return lj.read(
            write("given.mln", self.text), write("given.db", self.literals() + guesses), **self.options
        )

    def guessed(self, model):
        return model.with_data(probabilities={"K": pd.Series(self.guesses)}) if self.guesses else model


def answers(model):
    """ln Z, the closed predicates, and each reported marginal by its atom, with one spelling of each."""
    result = lj.infer(model, lj.Exact())
    assert result.lower == pytest.approx(result.upper)
    marginals = {key.replace('"', ""): value for key, value in result.marginals.to_dict().items()}
    return {"ln Z": result.upper, "closed": model.closed, **marginals}


def assert_same(model, expected):
    found, right = answers(model), answers(expected)
    assert found.pop("closed") == right.pop("closed")
    assert found == pytest.approx(right, abs=1e-9)


def by_text(case):
    return case.guessed(lj.MLN.parse(case.text + case.literals(), **case.options))


def by_rows(case):
    model = case.guessed(case.rules())
    for name, row, truth in reversed(case.facts):
        model = model.with_evidence(name, **{"true" if truth else "false": [row]})
    return model


def by_frames(case):
    frames = {
        name: pd.DataFrame([(*row, truth) for _, row, truth in own])
        for name, own in itertools.groupby(case.facts, lambda fact: fact[0])
    }
    return case.guessed(case.rules().with_data(frames))


def by_mapping(case):
    """A mapping closes no predicate, so it gives only those that are declared closed."""
    model = case.rules()
    for name, row, truth in case.facts:
        one = model.with_evidence({atom(name, row): truth})
        model = one if name == "E" else model.with_evidence(name, **{"true" if truth else "false": [row]})
    return case.guessed(model)


def by_correcting(case):
    """Wrong links first, whose consequences must go with them."""
    model = case.rules().with_evidence("E", true=list(itertools.product(case.people, repeat=2)))
    model = model.without_evidence("E")
    for name, row, truth in case.facts:
        model = model.with_evidence(name, **{"true" if truth else "false": [row]})
    return case.guessed(model)


@pytest.mark.parametrize("seed", range(20))
def test_every_route_to_the_same_data_gives_the_same_answers(write, seed):
    case = Case.of(seed)
    expected = case.from_files(write)
    for route in by_text, by_rows, by_frames, by_mapping, by_correcting:
        assert_same(route(case), expected)


@pytest.mark.parametrize("seed", range(20))
def test_a_written_model_reads_back_the_same_and_takes_more_data_alike(write, seed):
    case, rng = Case.of(seed), np.random.default_rng(seed)
    model = [by_rows, by_text][seed % 2](case).with_evidence({"Rain": True} if seed % 3 else {})
    if seed % 4:
        model = model.with_weights(
            model.weights + rng.normal(size=len(model.weights)) * (rng.random(len(model.weights)) < 0.7)
        )
    if seed % 5 == 0:
        model = model.without_evidence(atom("E", case.people[:2])).with_soft_evidence("Rain", 0.7)
    if seed % 7 == 0:
        model = model.with_soft_evidence("Same", rng.normal(size=(3, 3)))
    lj.write(model, "apart.mln", "apart.db"), lj.write(model, "whole.mln.gz")
    more = {"E": [(case.people[2], "New")]}
    for back in lj.read("apart.mln", "apart.db"), lj.read("whole.mln.gz", **case.options):
        assert back.weights.tolist() == model.weights.tolist()
        assert_same(back, model)
        assert_same(back.with_data(more), model.with_data(more))
    lj.write(lj.read("apart.mln", "apart.db"), "again.mln", "again.db")
    assert sorted(Path("again.db").read_text().split("\n")) == sorted(
        Path("apart.db").read_text().split("\n")
    )


ADDITIONS = [
    lambda model: model.with_evidence({"K(A, C)": True}),
    lambda model: model.with_evidence("K", true=[("A", "C")]),
    lambda model: model.with_data({"K": [("A", "C")]}),
    lambda model: model.with_soft_evidence("S", pd.Series({"A": 0.0, "C": 0.0})).with_evidence(
        {"K(A, C)": True}
    ),
]


@pytest.mark.parametrize("add", ADDITIONS)
@pytest.mark.parametrize(
    ("rule", "log_odds"),
    [
        ("0.5 K(x, y) ^ S(+y)", [0, 0, 0.5]),
        ("domSize(p) S(x)", [3, 3, 3]),
        ("1/domSize(p) S(+x)", [1 / 3] * 3),
    ],
)
def test_a_new_constant_has_its_closed_form(add, rule, log_odds):
    model = add(lj.MLN.parse(f"p = {{A, B}}\n*K(p, p)\nS(p)\n{rule}"))
    np.testing.assert_allclose(lj.infer(model).marginals["S"], expit(log_odds))


def test_a_weight_that_was_set_stays_when_its_domain_grows():
    model = lj.MLN.parse("p = {A, B}\nS(p)\ndomSize(p) S(+x)").with_weights([2.0, 0.25])
    assert model.with_evidence({"S(C)": True}).weights.tolist() == [3, 0.25, 3]
    grown = jax.jit(lambda weights: model.with_weights(weights).with_evidence("S", true=["C"]).weights)
    assert grown(model.weights).tolist() == [3, 0.25, 3]


def test_a_weight_waits_for_an_empty_domain():
    rules = lj.MLN.parse("S(p)\n*K(p)\nlog(1/domSize(p)) S(x)")
    assert rules.with_data({"K": ["A", "B"]}).weights.tolist() == [math.log(1 / 2)]
    with pytest.raises(lj.InputError, match="has no weight"):
        lj.infer(rules)


PATHS = "*E(n, n)\n*Two(n, n)\nSame(n, n)\nTwo(x, z) :- E(x, y), E(y, z).\n[priorProb=0.3] Same(x, y) := Two(x, y).\n"


def test_what_was_derived_follows_the_facts():
    def derived(model):
        found = lj.infer(model).marginals
        return found["Two(A, C)"], round(found["Same(A, C)"], 9)

    model = lj.MLN.parse(PATHS + "E(A, B)", dialect="none").with_evidence({"E(B, C)": True})
    assert derived(model) == (1, 0.3)
    for cut, expected in (
        (model.with_evidence({"E(A, B)": False}), (0, 0)),
        (model.without_evidence("E(A, B)"), (0.5, 0.3)),  # with an unknown atom, the rule defines its head
        (model.without_evidence(), (0, 0)),
    ):
        assert derived(cut) == pytest.approx(expected)
        assert derived(cut.with_evidence({"E(A, B)": True, "E(B, C)": True})) == (1, 0.3)
    assert derived(model.with_evidence("Two", false=[("A", "C")])) == (0, 0)
    assert derived(model.with_evidence({"Two(A, C)": True}).without_evidence("E")) == (1, 0.3)
    assert derived(model.without_evidence("Two(A, C)")) == (0.5, 0.3)
    assert derived(model.with_data(probabilities={"Same": {("A", "C"): 0.9}})) == (1, 0.9)
    replaced = model.with_soft_evidence("Same", np.full((3, 3), logit(0.6)))
    assert derived(replaced.with_evidence({"E(C, A)": True})) == (1, 0.6)


@pytest.mark.parametrize("seed", range(6))
def test_retracting_many_patterns_frees_just_their_atoms(seed):
    rng, names = np.random.default_rng(seed), ["A", "B", "C"]
    truths = rng.random((3, 3, 3)) < 0.5
    model = lj.MLN.parse("p = {A, B, C}\n" + "*" * (seed % 2) + "T(p, p, p)")
    model = model.with_evidence("T", true=truths, false=None if seed % 2 else ~truths)
    patterns = rng.choice([*names, *names, "x", "y"], (6, 3)).tolist()
    expected = truths.astype(float)
    for pattern, x, y in itertools.product(patterns, range(3), range(3)):
        expected[tuple({"A": 0, "B": 1, "C": 2, "x": x, "y": y}[term] for term in pattern)] = 0.5
    freed = model.without_evidence([f"T({', '.join(pattern)})" for pattern in patterns])
    np.testing.assert_allclose(lj.infer(freed).marginals["T"], expected)


def test_the_rules_file_keeps_its_own_facts_for_other_data(write):
    model = lj.MLN.parse("*Good(c)\nt boss(t)\nHot(t)\nGood(R)\n2 Good(k) => Hot(boss(x))")
    lj.write(model.with_evidence({"Hot(A)": False}), "m.mln", "m.db")
    assert Path("m.db").read_text() == "!Hot(A)\n"
    other = lj.read("m.mln", write("other.db", "A = boss(B)"))
    assert lj.infer(other).marginals["Hot(A)"] == pytest.approx(expit(2))
    lj.write(other, "whole.mln")
    assert_same(lj.read("whole.mln"), other)


@pytest.mark.parametrize("dialect", ["alchemy", "pracmln", "lomrf"])
def test_a_dialect_is_not_applied_twice(write, dialect):
    text = "t = {A, B}\nP(t)\nQ(t)\nR(t)\n1 P(x) ^ Q(x) v R(x)\n2 P(x) => Q(x) => R(x)\n0.5 R(x) :- P(y) ^ Q(x)\n"
    model = lj.read(write("m", text), write("e", "?P(A)\nQ(A)"), dialect=dialect, query="R")
    model = model.with_table(["P(x) ^ Q(x) v R(x)"], [0.0, 0.7])
    lj.write(model, "m.mln")
    assert_same(lj.read("m.mln"), model)
    assert_same(lj.read("m.mln", dialect=dialect), model)


def test_options_override_those_in_the_file(write):
    text = "p = {A, B}\nS(p)\nK(p)\n1 S(x) <=> K(x)"
    lj.write(lj.MLN.parse(text, query="S", closed="K", semantics="alchemy"), "m.mln")
    options = {"query": "K", "open": "K", "semantics": "formula"}
    assert_same(lj.read("m.mln", **options), lj.MLN.parse(text, **options))


@pytest.mark.parametrize(
    ("note", "message"),
    [
        ("query Q", "m:3: undeclared predicate Q"),
        ("closed Q", "m:3: .* no predicate 'Q'"),
        ("semantics tuffy", "m:3: unknown semantics"),
        ("quarry P", "m:3: .* not understood"),
        ("template 0 P(+x)\n1 P(A)", "m:3: .*end"),
        ("template 0 P(+x)\n1 !P(A)\n// lifted-jax: end", "m:4: .* no further formula"),
    ],
)
def test_a_damaged_note_is_refused(write, note, message):
    with pytest.raises(lj.InputError, match=message):
        lj.read(write("m", f"t = {{A}}\nP(t)\n// lifted-jax: {note}"))


def test_the_ending_chooses_the_format(write):
    tables = [lj.Factors([[0]], np.log([0.2, 0.8])), lj.Factors([[0, 1]], np.log([[0.9, 0.1], [0.3, 0.7]]))]
    graph = lj.FactorGraph([2, 2], tables, names=["Rain", "Wet lawn"], states=[["yes", "no"]] * 2)
    for name in "g.bif", "g.BIF.gz", "g.uai.gz", "g.LG.gz", "g":
        lj.write(graph.with_evidence({"Wet lawn": "yes"}), name, "e")
        assert lj.infer(lj.read(name, "e")).upper == pytest.approx(math.log(0.42))
    assert gzip.decompress(Path("g.BIF.gz").read_bytes()) == Path("g.bif").read_bytes()
    rules = lj.MLN.parse("t = {A}\nP(t)\n1 P(x)")
    for model, name in (graph, "x.mln"), (graph, "x.xdsl"), (rules, "x.bif"), (rules, "x.wfomcs.gz"):
        with pytest.raises(lj.InputError, match="end the name with"):
            lj.write(model, name)
        assert not Path(name).exists()


TOPICS = "*Seen(doc, topic)\n{}Topic(doc, topic!)\nHot(doc)\n0 Hot(x)\n"


@pytest.mark.parametrize("star", ["", "*"])
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"X": 0.7}, [0.7, 0.15, 0.15]),
        ({"X": 0.25, "Y": 0.75}, [0.25, 0.75, 0]),
        ({"X": 0.6, "Y": 0.0}, [0.6, 0, 0.4]),
    ],
)
def test_the_probabilities_of_an_exclusive_argument_are_its_marginals_by_every_route(
    write, star, given, expected
):
    text, seen = TOPICS.format(star), {"Seen": [("A", "X"), ("A", "Y"), ("A", "Z")]}
    rules, guesses = lj.MLN.parse(text), {"Topic": {("A", topic): p for topic, p in given.items()}}
    write("m", text), write("seen", "Seen(A, X)\nSeen(A, Y)\nSeen(A, Z)")
    write("guesses", "".join(f"{p} Topic(A, {topic})\n" for topic, p in given.items()))
    early = rules.with_data(probabilities=guesses)
    lj.write(early, "early.mln")
    routes = rules.with_data(seen, guesses), early.with_data(seen), lj.read("early.mln").with_data(seen)
    routes += (
        lj.read("m", ["seen", "guesses"]),
        lj.read("m", "guesses").with_data(seen),
        lj.read("early.mln", "seen"),
    )
    for model in routes:
        result = lj.infer(model)
        np.testing.assert_allclose(result.marginals["Topic(A, t)"], expected, atol=1e-12)
        assert result.upper == pytest.approx(math.log(2))


def test_a_probability_replaces_one_from_any_route(write):
    text = "P(t)\nQ(t)\n1.5 P(A)"
    read = lj.read(write("m", text), write("e", "0.9 P(A)\n0.3 P(B)"), query="Q")
    given = lj.MLN.parse(text, query="Q").with_data(probabilities={"P": {"A": 0.9, "B": 0.3}})
    lj.write(read, "read.mln", "read.db"), lj.write(given, "given.mln")
    for model in read, given, lj.read("read.mln", "read.db"), lj.read("given.mln"):
        later = model.with_data({"P": ["C"]}, {"P": {"A": 0.5}})
        np.testing.assert_allclose(lj.infer(later).marginals["P"], [expit(1.5), 0.3, 1])


def test_a_database_that_was_read_keeps_its_soft_labels(write):
    rules = write("m", "c = {X, Y, Z}\nP(t)\nIs(t, c!)")
    data = write("d", "0.8 P(A)\n0.4 P(B)\n0.6 Is(A, X)\n0.2 Is(B, X)\n0.8 Is(B, Y)")
    lj.write(lj.read(rules, data), "copy.mln")
    for database in data, lj.read(rules, data), lj.read("copy.mln"):
        weights = lj.learn(lj.read(rules), database, query="P, Is", prior=np.inf).weights
        assert expit(weights[0]) == pytest.approx(0.6, abs=1e-3)
        np.testing.assert_allclose(softmax(weights[1:]), [0.4, 0.5, 0.1], atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*a fact of every database")
@pytest.mark.parametrize("semantics", ["formula", "alchemy"])
def test_the_learned_file_predicts_as_the_fitted_model_does(write, cli, semantics):
    text = "*Edge(n, n)\n*Two(n, n)\n*Good(c)\nHas(n, w)\nHot(n)\nGood(R)\nTwo(x, z) :- Edge(x, y), Edge(y, z).\n"
    text += "Two(x, z) ^ Good(k) => Hot(z)\nHas(x, +w) => Hot(x)\nHas(x, +w) ^ Two(x, x) => Hot(x).\n"
    rows = (
        f"Edge(A{i}, B{i})\nEdge(B{i}, C{i})\nHot(C{i})\nHas({'AC'[i % 2]}{i}, W{i % 2})\n" for i in range(6)
    )
    write("m", text), write("t", "".join(rows))
    assert cli("learn", "m", "-t", "t", "-q", "Hot", "-o", "out", "--semantics", semantics).exit_code == 0
    fitted = lj.learn(lj.read("m", semantics=semantics), "t", query="Hot")
    new = {"Edge": [("A", "B"), ("B", "A"), ("B", "C")], "Has": [("A", "Unseen"), ("B", "W0")]}
    write("e", "".join(f"{atom(name, row)}\n" for name, own in new.items() for row in own))
    assert_same(lj.read("out", "e"), fitted.with_data(new))
    assert_same(lj.read("out").with_data({"Edge": new["Edge"]}), fitted.with_data({"Edge": new["Edge"]}))
    found = lj.infer(lj.read("out", "e")).marginals
    assert found["Hot(A)"] == 1 and found["Hot(C)"] > 0.7


def test_evidence_changes_under_jit_beside_a_scope_with_a_prior():
    text = "p = {A, B, C}\n*Near(p)\nS(p)\nK(p)\n1 S(x) ^ K(x)\n[priorProb=0.3] S(x) := Near(x).\nNear(A)\nNear(B)"
    model = lj.MLN.parse(f"{text}\n0.4 S(A)")

    def score(model, world):
        return lj.score(model.with_evidence({"Near(C)": True, "Near(B)": False, "K(A)": True}), world)

    world = {"S": np.array([1, 0, 1]), "K": np.array([1, 1, 0])}
    assert jax.jit(score)(model, world) == pytest.approx(1.4 + 2 * logit(0.3), abs=1e-5)
    assert jax.jit(score)(model, world | {"S": np.array([1, 1, 1])}) == -np.inf


def test_probabilities_of_a_given_choice_are_one_prior_in_training(tmp_path):
    (tmp_path / "m.mln").write_text("m = {Up, Down, Flat}\nMood(p, m!)\nS(p)\n0 Mood(x, Up) ^ S(x)\n")
    guesses, labels = {"A": 0.9, "B": 0.2, "C": 0.6, "D": 0.3}, ["A", "C"]
    lines = [f"{p} Mood({name}, Up)" for name, p in guesses.items()] + [f"S({name})" for name in labels]
    (tmp_path / "d.db").write_text("\n".join(lines))
    rules = lj.read(tmp_path / "m.mln")
    framed = rules.with_data({"S": labels}, {"Mood": {(name, "Up"): p for name, p in guesses.items()}})
    routes = framed, tmp_path / "d.db", lj.read(tmp_path / "m.mln", tmp_path / "d.db")
    weights = [lj.learn(rules, data, query="S").weights[0] for data in routes]
    assert weights == pytest.approx([weights[0]] * 3, abs=1e-4) and weights[0] > 0.1


def test_a_constant_that_a_table_names_joins_as_any_other():
    rules = "S(p)\nK(p)\n0.3 S(+x)\n1/domSize(p) K(x)"
    terms, table = ["S(B)", "#x[K(x)]"], [[0.0, 0.5, 0.2], [1.0, 0.0, -1.0]]
    grown, declared = (
        lj.MLN.parse(f"p = {{{names}}}\n{rules}").with_table(terms, table) for names in ("A", "A, B")
    )
    assert grown.formulas == declared.formulas and grown.weights.tolist() == declared.weights.tolist()
    assert grown.weights[:3].tolist() == [0.3, 0.3, 0.5]
    with pytest.raises(lj.InputError, match="'B' in the table's terms is no p"):
        lj.MLN.parse(f"// lifted-jax: domains fixed\np = {{A}}\n{rules}").with_table(terms, table)


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model.with_evidence({"T(B, W)": True}),
        lambda model: model.with_data(probabilities={"S": {"B": 0.2, "A": 0.9}}),
    ],
)
def test_probabilities_follow_an_edit_under_jit(edit):
    probabilities = {"S": {"A": 0.3}, "T": {("A", "U"): 0.3, ("B", "V"): 0.6}}
    model = lj.MLN.parse("S(p)\nT(p, t!)\n1 S(x)\n0.5 T(x, +y)\n0.4 S(A)").with_data({}, probabilities)
    best = lj.infer(edit(model), task="map")
    world = {name: best.assignment[name] for name in "ST"}
    traced = jax.jit(lambda model, world: lj.score(edit(model), world))
    assert traced(model, world) == pytest.approx(best.lower, abs=1e-5)
