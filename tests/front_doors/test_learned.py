"""Training data give one model however they arrive, and the file that `learn` writes is that model."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logit, logsumexp

import lifted_jax as lj

pytestmark = pytest.mark.filterwarnings("ignore:.*read as a fact of every database")

DECLARATIONS = "kind = {R, G}\n*Edge(n, n)\n*Two(n, n)\n*Good(kind)\nIs(n, kind)\nFlag(n)\nHot(n)\n"
FORMULAS = "0 Is(x, +k) ^ Hot(x)\n0 Edge(x, y) ^ Hot(x) ^ Hot(y)\n0 Flag(x) ^ Hot(x)\n"
EXTRAS = {
    "plain": "",
    "datalog": "Two(x, z) :- Edge(x, y), Edge(y, z).\n0 Two(x, z) ^ Hot(z)\n",
    "fact": "Good(R)\n0 Is(x, k) ^ Good(k) ^ Flag(x) ^ Hot(x)\n",
    "scope": "+Hot(y) := Edge(x, y).\n",
    "prior": "[priorProb=0.2] +Hot(y) := Edge(x, y).\n",
    "decided": "Hot(x) :- Flag(x), Is(x, R).\n",
}


def random_database(rng):
    nodes = [f"N{i}" for i in range(rng.integers(4, 6))]
    facts = {
        "Is": [(node, str(rng.choice(["R", "G"]))) for node in nodes],
        "Edge": [pair for pair in itertools.permutations(nodes, 2) if rng.random() < 0.25],
        "Flag": [(node,) for node in nodes if rng.random() < 0.5],
        "Hot": [(node,) for node in nodes if rng.random() < 0.5],
    }
    return {name: rows for name, rows in facts.items() if rows}


def as_text(database):
    return "".join(f"{name}({', '.join(row)})\n" for name, rows in database.items() for row in rows)


def problem(extra, count=12):
    rng = np.random.default_rng(list(EXTRAS).index(extra))
    return DECLARATIONS + FORMULAS + EXTRAS[extra], [random_database(rng) for _ in range(count)]


@pytest.mark.parametrize("extra", EXTRAS)
def test_every_route_gives_the_same_weights(extra, write):
    text, databases = problem(extra)
    model, files = lj.MLN.parse(text), [write(f"d{i}", as_text(own)) for i, own in enumerate(databases)]
    routes = [
        files,
        write("all", "---\n".join(map(as_text, databases))),
        databases,
        [model.with_data(facts=own) for own in databases],
        [lj.read(write("m", text), file) for file in files],
        [lj.MLN.parse(DECLARATIONS).with_data(facts=own) for own in databases],
    ]
    first, *others = (lj.learn(model, route, query="Hot", objective="pseudo") for route in routes)
    assert np.abs(first.weights).min() > 0
    for other in others:
        assert other.formulas == first.formulas
        np.testing.assert_allclose(other.weights, first.weights, atol=1e-5)


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_learned_file_is_the_learned_model(extra, write, cli):
    text, (*databases, new) = problem(extra)
    data = write("d", "---\n".join(map(as_text, databases)))
    done = cli("learn", write("m", text), "-t", data, "-q", "Hot", "-o", "out.mln", "--objective", "pseudo")
    assert done.exit_code == 0
    fitted = lj.learn(lj.read("m"), data, query="Hot", objective="pseudo")
    lj.write(fitted, "again.mln")
    new = {name: new.get(name, []) for name in ("Is", "Edge")}  # with no fact to close Flag
    models = [fitted.with_data(facts=new), lj.read("again.mln").with_data(facts=new)]
    models += [lj.read("out.mln", write("e", as_text(new)), query=query) for query in (None, "Hot")]
    first, *others = map(lj.infer, models)
    assert all("Flag" in model.closed for model in models) and Path("out.mln").read_text()
    for other in others:
        assert other.upper == pytest.approx(first.upper, abs=1e-4)
        assert other.marginals.to_dict() == pytest.approx(first.marginals.to_dict(), abs=1e-4)


@pytest.mark.parametrize("extra", ["scope", "prior", "decided"])
def test_the_fit_maximises_what_inference_says_of_the_labels(extra):
    """By enumeration of the atoms that the rules leave unknown. A label on any other atom is evidence."""
    text, databases = problem(extra, 8)
    cases = []
    for own in databases:
        kinds, edges = dict(own["Is"]), own.get("Edge", [])
        flags, labels = ({node for (node,) in own.get(name, [])} for name in ("Flag", "Hot"))
        if extra == "decided":
            labels |= {node for node in flags if kinds[node] == "R"}
            unknown = {node for node in kinds if node not in flags or kinds[node] != "R"}
        else:
            unknown = {node for _, node in edges}
        chosen = (set(some) for size in range(6) for some in itertools.combinations(unknown, size))
        counts = [
            [
                *(sum(kinds[node] == kind for node in hot) for kind in "RG"),
                sum({a, b} <= hot for a, b in edges),
                len(flags & hot),
                len(hot),
                len(hot & unknown) * logit(0.2) * (extra == "prior"),
            ]
            for hot in [labels, *(labels - unknown | some for some in chosen)]
        ]
        cases.append(np.array(counts))

    def loss(w):
        scores = [counts @ np.append(w, 1) for counts in cases]
        return w @ w / 8 + sum(logsumexp(own[1:]) - own[0] for own in scores)

    best = minimize(loss, np.zeros(5))
    fitted, report = lj.learn(lj.MLN.parse(text), databases, query="Hot", return_report=True)
    assert report.exact and report.value == pytest.approx(-best.fun, abs=1e-4)
    np.testing.assert_allclose(fitted.weights, best.x, atol=0.01)


@pytest.mark.parametrize("objective", ["auto", "pseudo", "bethe", "bound"])
@pytest.mark.parametrize("asked", [{"query": "Same"}, {"generative": True}], ids=["query", "generative"])
def test_only_atoms_in_scope_count(objective, asked):
    pairs = [(f"A{i}", f"B{i}") for i in range(40)]
    model = lj.MLN.parse("*Near(r, r)\nSame(r, r)\n+Same(x, y) := Near(x, y).")
    fitted = lj.learn(model, {"Near": pairs, "Same": pairs[:10]}, objective=objective, prior=np.inf, **asked)
    marginals = lj.infer(fitted.with_data(facts={"Near": [("C", "D")]})).marginals
    assert (marginals["Same(C, D)"], marginals["Same(D, C)"]) == pytest.approx((0.25, 0), abs=0.005)


def test_a_question_mark_in_scope_is_hidden(write):
    model = write("m", "*Near(r)\nP(r)\n+P(x) := Near(x).")
    data = write("d", "".join(f"Near(N{i})\n" for i in range(6)) + "P(N0)\n?P(N1)\n?P(N2)\n!Near(Far)")
    for route in data, lj.read(model, data):
        fitted = lj.learn(lj.read(model), route, query="P", prior=np.inf)
        assert fitted.weights[0] == pytest.approx(logit(0.25), abs=0.01)


@pytest.mark.parametrize("star", ["", "*"])
def test_the_fitted_model_infers_what_was_predicted_from_what_was_given(star):
    items = [f"I{i}" for i in range(40)]
    facts = {"Item": items, "Flag": items[:20], "Bad": items[:18] + items[-2:]}
    model = lj.MLN.parse(f"*Item(i)\nFlag(i)\n{star}Bad(i)\nFlag(x) ^ Bad(x)")
    fitted = lj.learn(model, facts, query="Bad", prior=np.inf)
    for new in {"Item": ["N"]}, {"Item": ["N"], "Flag": ["M"], "Bad": ["M"]}:
        assert lj.infer(fitted.with_data(facts=new)).marginals["Bad(N)"] == pytest.approx(0.1, abs=1e-3)
    np.testing.assert_allclose(lj.learn(fitted, facts, prior=np.inf).weights, fitted.weights, atol=1e-4)
    turned = lj.learn(fitted, facts, query="Flag")
    assert "Bad" in turned.closed and "Flag" not in turned.closed
