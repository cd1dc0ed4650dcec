"""Explanations, against enumeration and closed forms."""

import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from oracle import _free, _label, _show, _Theory, random_case
from scipy.special import expit, logsumexp

import lifted_jax as lj
from lifted_jax._queries.explain.neighbours import count_distribution
from lifted_jax._queries.runs import Runs

CLUB = """
p = {Ann, Bo, Cy}
*Knows(p, p)
Goes(p)
1.5 Knows(x, y) ^ Goes(x) => Goes(y)
-1 Goes(x)
Knows(Ann, Cy)
Knows(Bo, Cy)
Goes(Ann)
"""


@pytest.fixture
def no_inference(monkeypatch):
    monkeypatch.setattr(Runs, "marginals", lambda *_: pytest.fail("it ran inference"))


def nats(explanation):
    return [reason.nats for reason in explanation]


def test_evidence_gives_the_reasons_without_inference(no_inference):
    found = lj.explain(lj.MLN.parse(CLUB + "Goes(Bo)\n-2 Goes(Cy)"), "Goes(Cy)")
    assert found[:] == [
        (-2, "soft evidence", "Goes(Cy)"),
        (1.5, "Knows(x, y) ^ Goes(x) => Goes(y)", "Knows(Ann, Cy) ^ Goes(Ann) => Goes(Cy)"),
        (1.5, "Knows(x, y) ^ Goes(x) => Goes(y)", "Knows(Bo, Cy) ^ Goes(Bo) => Goes(Cy)"),
        (-1, "Goes(x)", "Goes(Cy)"),
    ]
    assert (found.total, found.observed, found.marginals_from) == (0, None, None)
    assert found.to_pandas().groupby("formula").nats.sum()["Knows(x, y) ^ Goes(x) => Goes(y)"] == 3
    assert "+1.5  Knows(Bo, Cy) ^ Goes(Bo) => Goes(Cy)" in str(pickle.loads(pickle.dumps(found)))


def test_a_result_spares_the_run(no_inference):
    model = lj.MLN.parse(CLUB)
    result = lj.infer(model)
    assert nats(lj.explain(model, "Goes(Cy)", result)) == pytest.approx(
        [1.5, -1, 1.5 * result.marginals["Goes(Bo)"]]
    )
    assert nats(lj.explain(model, "Goes(Cy)", lj.infer(model, task="map"))) == [1.5, -1]
    with pytest.raises(lj.InputError, match="the same model"):
        lj.explain(model.with_weights([1, 1]), "Goes(Cy)", result)


@pytest.mark.parametrize("kind", ["mln", "counting", "graph"])
@pytest.mark.parametrize("seed", range(12))
def test_the_nats_add_up_to_the_log_odds_given_the_rest(kind, seed, no_inference):
    case = random_case(kind, seed)
    world = {name: int(own[case.scores.argmax()]) for name, own in case.values.items()}
    for name in list(world)[:: max(len(world) // 3, 1)]:
        # The rivals of a `!` atom change with it.
        rest = {own: state for own, state in world.items() if own != name and not _are_rivals(own, name)}
        agree = np.all(
            [case.values[own] == state for own, state in rest.items()] + [case.scores == case.scores], 0
        )
        state = world[name] if kind == "graph" else 1
        odds = [
            logsumexp([-np.inf, *case.scores[agree & ((case.values[name] == state) == side)]])
            for side in (1, 0)
        ]
        if kind == "graph":
            found = lj.explain(case.model.with_evidence(rest), {name: state})
        else:
            model = case.model
            for own, truth in rest.items():
                predicate, *constants = own.replace("(", ",").rstrip(")").split(",")
                model = model.with_evidence(predicate, **{("false", "true")[truth]: [tuple(constants)]})
            found = lj.explain(model, name)
        if found.observed is None:  # The oracle counts the rivals of a true `!` atom as unknown.
            assert found.total == pytest.approx(odds[0] - odds[1], abs=1e-9), case.text


def _are_rivals(one, other):
    return isinstance(one, str) and one[0] == "K" and one.split(",")[0] == other.split(",")[0]


@pytest.mark.parametrize("seed", range(40))
def test_each_push_is_the_expected_change_of_its_grounding(seed):
    rng = np.random.default_rng(seed)
    theory = _Theory(rng, 3, counting=seed % 2)
    theory.domains = {"a": ["A0", "A1"] + ["A2"] * ("R" not in theory.predicates), "b": ["B0", "B1", "B2"]}
    atoms = [(name, own) for name in theory.predicates for own in theory.atoms(name)]
    target = "P", ("A0",)
    unknown = [atoms[i] for i in rng.permutation(len(atoms))[:7] if atoms[i][0] != "K"]
    unknown = list(
        dict.fromkeys([target, *unknown, *(own for own in atoms if own[0] == "K" and own[1][0] == "A0")])
    )
    known = {
        own: own[1][1] == "B0" if own[0] == "K" else rng.random() < 0.5 for own in atoms if own not in unknown
    }
    formulas = [theory.formula(3) for _ in range(3)]
    lines = [f"{kind} = {{{', '.join(names)}}}" for kind, names in theory.domains.items()]
    lines += ["K(a, b!)" if name == "K" else _label(name, kinds) for name, kinds in theory.predicates.items()]
    lines += [f"0.7 {_show(own)}" for own in formulas if _free(own) or own[0] not in ("atom", "!")]
    lines += ["!" * (not truth) + _label(*own) for own, truth in known.items() if own[1]]
    unknown += [own for own in known if not own[1]]
    model = lj.MLN.parse("\n".join(lines))
    result = lj.infer(model, "exact")
    bits = np.array(list(itertools.product([False, True], repeat=len(unknown)))).T
    world = {own: np.bool_(truth) for own, truth in known.items()} | dict(zip(unknown, bits, strict=True))
    share = np.where(world[target], 1.0, -1.0)
    for own in unknown[1:]:
        chance = result.marginals[_label(*own)]
        share *= np.where(world[own], chance, 1 if own[0] == "K" else 1 - chance)
    if "K" in theory.predicates:
        share *= sum(1 * world["K", ("A0", own)] for own in theory.domains["b"]) == 1
    scored = (own for own in formulas if f"0.7 {_show(own)}" in lines)
    expected = [0.7 * (share * truth).sum() for own in scored for truth in theory.groundings(own, world)]
    found = nats(lj.explain(model, "P(A0)", result))
    assert np.all(np.diff(np.abs(found)) <= 0)
    found, expected = (sorted(own for own in side if abs(own) > 1e-9) for side in (found, expected))
    assert found == pytest.approx(expected, abs=1e-9), "\n".join(lines)


def test_hard_formulas():
    text = "p = {Ann, Bo}\nA(p)\nB(p)\nC(p)\nA(x) => B(x).\n0.5 B(x)\n"
    assert lj.explain(lj.MLN.parse(text + "A(Ann)"), "B(Ann)")[0] == (
        np.inf,
        "A(x) => B(x)",
        "A(Ann) => B(Ann)",
    )
    assert nats(lj.explain(lj.MLN.parse(text + "!B(Ann)"), "A(Ann)")) == [-np.inf]
    assert nats(lj.explain(lj.MLN.parse(text), "A(Ann)")) == pytest.approx([np.log(expit(0.5 + np.log(2)))])
    with pytest.raises(lj.InputError, match=r"neither true nor false.*A\(Ann\) => B\(Ann\)"):
        lj.explain(lj.MLN.parse(text + "B(x) => C(x).\nA(Ann)\n!C(Ann)"), "B(Ann)")


def test_an_exclusive_argument_shares_the_odds_with_its_rivals(no_inference):
    text = "t = {Art, Bio, Law}\n*Has(page, word)\nTopic(page, t!)\n2 Has(p, Cell) => Topic(p, Bio)\n"
    text += "1 Has(p, Court) ^ Topic(p, Law)\nHas(P, Cell)\nHas(P, Court)\n"
    found = lj.explain(lj.MLN.parse(text), "Topic(P, Bio)")
    assert found.total == pytest.approx(2 - np.logaddexp(0, 1))
    assert nats(found)[:2] == pytest.approx([2, -expit(1)])
    assert nats(lj.explain(lj.MLN.parse(text + "!Topic(P, Art)"), "Topic(P, Bio)")) == pytest.approx([2, -1])
    observed = lj.explain(lj.MLN.parse(text + "Topic(P, Law)"), "Topic(P, Bio)")
    assert observed.observed is False and observed[:] == found[:]


def test_quantifiers_show_a_witness_or_their_count(no_inference):
    text = "*Parent(p, p)\nGrand(p, p)\n2 (EXIST y (Parent(x, y) ^ Parent(y, z))) => Grand(x, z)\n"
    text += "0.5 #y[Parent(x, y)] >= 2 ^ Grand(x, z)\nParent(A, B)\nParent(A, C)\nParent(C, D)\n"
    path, count = lj.explain(lj.MLN.parse(text), "Grand(A, D)")
    assert path.grounding == "((Parent(A, C) ^ Parent(C, D))) => Grand(A, D)  // witness 1 of 1"
    assert count.grounding == "#y[Parent(A, y)] >= 2 ^ Grand(A, D)  // the count is 2"


def test_a_real_number_multiplies_the_push(no_inference):
    rules = lj.MLN.parse("real Near(p, p)\nGoes(p)\n2 (Goes(x) ^ Goes(y) ^ x != y) * Near(x, y)\nGoes(Bo)")
    model = rules.with_data(values={"Near": {("Ann", "Bo"): 0.25, ("Bo", "Ann"): -3.0, ("Ann", "Ann"): 9.0}})
    assert [(reason.nats, reason.grounding) for reason in lj.explain(model, "Goes(Ann)")] == [
        (-6, "(Goes(Bo) ^ Goes(Ann)) * Near(Bo, Ann)  // times -3"),
        (0.5, "(Goes(Ann) ^ Goes(Bo)) * Near(Ann, Bo)  // times 0.25"),
    ]


def test_a_large_sparse_model_lists_only_the_paths_to_the_atom(no_inference):
    links = [(f"N{i}", f"N{i + step}") for i in range(5000) for step in (1, 2)]
    rules = lj.MLN.parse("*Link(n, n)\nFar(n, n)\n1 Link(a, b) ^ Link(b, c) ^ Link(c, d) => Far(a, d)")
    assert nats(lj.explain(rules.with_evidence("Link", true=links), "Far(N10, N14)")) == [1, 1, 1]


def test_a_factor_graph_with_its_neighbours_at_their_marginals():
    rng = np.random.default_rng(0)
    pair, triple, counts = rng.normal(size=(2, 3)), rng.normal(size=(2, 2, 2)), rng.normal(size=4)
    factors = [lj.Factors([[0, 1]], pair), lj.Factors([[2, 0, 2]], triple), lj.Cardinality([0, 2, 3], counts)]
    graph = lj.FactorGraph([2, 3, 2, 2], factors, names=list("abcd"), evidence={"d": 1}).with_soft_evidence(
        "a", [0, 9]
    )
    _, b, c, _ = (lj.infer(graph).marginals[name] for name in "abcd")
    expected = [9, (pair[1] - pair[0]) @ b, np.diag(triple[:, 1] - triple[:, 0]) @ c, np.diff(counts)[1:] @ c]
    assert nats(lj.explain(graph, "a")) == pytest.approx(sorted(expected, key=abs, reverse=True))
    assert lj.explain(graph, "a=0").total == pytest.approx(-sum(expected))


def test_long_counts_keep_their_mean():
    true = np.random.default_rng(0).random((1, 5000))
    assert count_distribution(true, 1 - true)[0] @ np.arange(5001) == pytest.approx(true.sum())


def test_a_notebook_escapes_the_constants():
    model = lj.MLN.parse('p = {"<b>{0}"}\nGoes(p)\n1 Goes(x)')
    shown = lj.explain(model, 'Goes("<b>{0}")')._repr_html_()
    assert shown.count("&lt;b&gt;{0}") == 2 and "<b>" not in shown


@pytest.mark.parametrize(
    ("atom", "message"),
    [("Goes", "ground atom"), ("Goes(x)", "ground atom"), ("Goes(Di)", "no p of the model"), (3, "neither")],
)
def test_a_wrong_atom_is_refused(atom, message):
    with pytest.raises(lj.InputError, match=message):
        lj.explain(lj.MLN.parse(CLUB), atom)


def test_a_recursive_definition_is_refused():
    text = "n = {A, B}\nOn(n, n)\nReach(n)\nReach(A).\nReach(y) :- Reach(x), On(x, y)."
    with pytest.raises(lj.InputError, match="recursive definition of Reach"):
        lj.explain(lj.MLN.parse(text), "On(A, B)")


def test_the_command_prints_and_stores_the_reasons(cli, write):
    found = cli("infer", write("club.mln", CLUB + "Goes(Bo)"), "--explain", "Goes(Cy)", "--json", "out.json")
    assert "Goes(Cy): +2 nats from 3 reasons" in found.stdout
    stored = json.loads(Path("out.json").read_text())["explanations"]["Goes(Cy)"]
    assert stored[-1] == {"nats": -1, "formula": "Goes(x)", "grounding": "Goes(Cy)"}
    assert cli("infer", "club.mln", "--explain", "Goes(Cy)").stdout.startswith("Goes(Cy): +2 nats")
    inferred = cli("infer", write("open.mln", CLUB), "--explain", "Goes(Cy)").stdout
    assert inferred.startswith("ln Z") and "at the others' marginals (exact)" in inferred
    assert cli("infer", "club.mln", "--explain", "Goes(Di)").exit_code == 2
