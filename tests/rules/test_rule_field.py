"""The contracted expected score, against a sum over every world."""

import itertools
import math

import jax
import numpy as np
import pytest
from scipy.special import entr

import lifted_jax as lj
from lifted_jax._arrays import grid
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.model import model_values
from lifted_jax._rules import planning
from lifted_jax._rules.field import plan_field
from lifted_jax._rules.model import rule_model
from lifted_jax._rules.tying import dense_tyings, tying_by
from lifted_jax._runtime.clock import Clock

THREE = "p = {A, B, C}\nR(p, p)\nS(p)\n"
MODELS = {
    "transitive": (THREE + "0.7 R(x, y) ^ R(y, z) => R(x, z)\n-0.4 S(x) ^ R(x, y) ^ !S(y)\n0.3 !R(A, B)", {}),
    "symmetric": (
        THREE + "R(x, y) => R(y, x).\n0.7 R(x, y) ^ R(y, z) ^ R(x, z)\n-1 R(x, y)",
        {"R": [("A", "B")]},
    ),
    "constants": (
        THREE + "0.5 R(A, y) <=> R(x, B) v S(x)\n0.2 R(x, y) ^ R(y, x) ^ x != y\n1 S(x) ^ x = A",
        {},
    ),
    "like formulas": (THREE + "0.5 R(A, y) ^ R(y, B)\n-0.9 R(B, y) ^ R(y, B)\n0.4 R(C, y) ^ R(y, A)", {}),
    "closed": (
        THREE + "*N(p, p)\n1.2 N(x, y) ^ R(y, z) => R(x, z)\n1 !N(x, y) ^ S(y)",
        {"N": ["AB", "BC", "CC"]},
    ),
    "exclusive": (
        "p = {A, B, C}\nk = {1, 2, 3}\nV(p, k!)\n"
        "0.6 V(x, a) ^ V(y, a)\n0.8 V(x, a) v V(y, b) v V(x, 2)\n1 V(x, a) ^ a < 3",
        {},
    ),
}


def parsed(text, facts):
    model = lj.MLN.parse(text)
    return (
        model.with_data(facts={name: list(map(tuple, rows)) for name, rows in facts.items()})
        if facts
        else model
    )


def field_of(model, tied):
    values, clock = model_values(model), Clock(math.inf)
    rules = rule_model(Atoms(model._theory), len(values), clock)
    tyings = dense_tyings(rules)
    if tied:
        tyings = {name: tying_by(rules, name, {"p": np.array(tied)}, np.array([1])) for name in tyings}
    return rules, tyings, plan_field(rules, tyings, clock).field, values


def by_atom(tying, numbers):
    return np.append(numbers.tied, numbers.listed)[tying.place_of(grid(tying.shape))].reshape(tying.shape)


def enumerated(model, rules, chances):
    """The expected score, the entropy and the chance of keeping the hard rules, from every world."""
    variables = []
    for name, own in chances.items():
        for atom in map(tuple, grid(own.shape)):
            if rules.exclusive(name) and atom[1] == 0:
                variables.append([(own[atom[0], v], [(name, (atom[0], v))]) for v in range(own.shape[1])])
            elif not rules.exclusive(name) and (name not in rules.symmetric or atom[0] <= atom[1]):
                images = {atom, atom[::-1] if name in rules.symmetric else atom}
                variables.append([(1 - own[atom], []), (own[atom], [(name, each) for each in images])])
    worlds = list(itertools.product(*variables))
    chance = np.array([math.prod(p for p, _ in world) for world in worlds])
    true = [{atom for _, atoms in world for atom in atoms} for world in worlds]
    columns = {
        (name, tuple(a)): np.array([(name, tuple(a)) in own for own in true])
        for name in chances
        for a in grid(chances[name].shape)
    }

    def holds(atom):
        known = rules.atoms.relations[atom.predicate].lookup(np.array([atom.terms]))[0] == 1
        return columns.get((atom.predicate, atom.terms), np.full(len(worlds), known))

    theory, weights, score, kept = model._theory, iter(np.asarray(model.weights)), 0.0, True
    for formula in theory.formulas:
        names, weight = sorted(formula.free), None if formula.hard else next(weights)
        for constants in grid([len(theory.domains[formula.types[name]]) for name in names]).tolist():
            truth = logic.truths(
                logic.substitute(formula.tree, dict(zip(names, constants, strict=True))), holds
            )
            score, kept = (score, kept & truth) if formula.hard else (score + weight * truth, kept)
    for name, rows in theory.soft_atoms.items():
        score += sum(
            u * columns[name, tuple(a)] for a, u in zip(rows, np.asarray(model._log_odds[name]), strict=True)
        )
    return chance @ score, entr(chance).sum(), not (chance * ~np.asarray(kept)).any()


def random_chances(field, rng, certain=0.0):
    def draw(zeros):
        return np.where(rng.random(zeros.shape) < certain, -1e4, rng.normal(size=zeros.shape))

    log_odds = jax.tree.map(draw, field.zeros(float))
    for name, own in log_odds.items():
        if (mirror := field.predicates[name].mirror) is not None:
            log_odds[name] = type(own)(own.tied + own.tied.T, own.listed + own.listed[mirror])
    return field.chances(log_odds)


@pytest.mark.parametrize("tied", [None, [0, 0, 0], [0, 1, 1]])
@pytest.mark.parametrize("name", MODELS)
def test_the_expected_score_and_the_entropy_are_those_of_every_world(
    name, tied, float64, unoptimised, monkeypatch
):
    monkeypatch.setattr(planning, "_SMALL", 1)
    model = parsed(*MODELS[name])
    rules, tyings, field, values = field_of(model, tied)
    chances = random_chances(field, np.random.default_rng(0))
    score, entropy, _ = enumerated(model, rules, {n: by_atom(tyings[n], own) for n, own in chances.items()})
    found = jax.jit(type(field).certificate)(field, values, chances)
    assert found.is_feasible
    assert abs(found.value - score - entropy) <= found.allowance + 1e-12 < 1e-9


@pytest.mark.parametrize("tied", [None, [0, 1, 1]])
def test_a_bound_is_feasible_just_if_no_world_of_it_breaks_a_hard_rule(tied, float64, unoptimised):
    model = lj.MLN.parse("p = {A, B, C}\nR(p, p)\nR(x, y) ^ R(y, z) => R(x, z).\n1 R(x, y)")
    (rules, tyings, field, values), rng, seen = field_of(model, tied), np.random.default_rng(0), set()
    certify = jax.jit(type(field).certificate)
    for _ in range(12):
        chances = random_chances(field, rng, 0.6)
        is_kept = enumerated(model, rules, {"R": by_atom(tyings["R"], chances["R"])})[2]
        assert certify(field, values, chances).is_feasible == is_kept
        seen.add(is_kept)
    assert seen == {False, True}


def test_the_field_of_a_symmetric_predicate_is_that_of_one_variable_for_each_pair(float64):
    _, _, field, values = field_of(
        lj.MLN.parse("p = {A, B}\nR(p, p)\nR(x, y) <=> R(y, x).\n0.5 R(x, y)"), None
    )
    np.testing.assert_allclose(
        field.field(field.linear, values, field.zeros(float))[1]["R"].tied, [[0.5, 1], [1, 0.5]]
    )
