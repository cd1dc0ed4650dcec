"""A model's unary part and penalties, against the score of its formulas grounded one by one."""

import math

import numpy as np
import pytest

import lifted_jax as lj
from lifted_jax._arrays import grid
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.model import model_values
from lifted_jax._rules import likely, unary
from lifted_jax._rules.model import rule_model
from lifted_jax._rules.penalties import Penalties
from lifted_jax._rules.tying import Numbers, Tying, tying_by
from lifted_jax._runtime.clock import Clock

CLOCK = Clock(math.inf)
HEAD = "p = {A, B, C}\nk = {1, 2, 3}\nR(p, p)\nS(p)\nV(p, k!)\n*N(p, p)\n"
ATOMS = ["R(x, y)", "R(y, z)", "R(x, z)", "R(y, x)", "R(x, x)", "R(A, y)", "R(B, y)", "S(x)", "S(y)"]
ATOMS += ["V(x, a)", "V(y, a)", "V(y, b)", "V(x, 2)", "N(x, y)", "N(y, z)", "(x = y)"]


def random_model(seed):
    rng, lines = np.random.default_rng(seed), ["0.1 R(x, y)"]
    for _ in range(5):
        atoms = rng.choice(ATOMS[:-1], 1).tolist() + rng.choice(ATOMS, rng.integers(3)).tolist()
        if "(x = y)" in atoms:
            atoms[0] = "R(x, y)"
        text = str(rng.choice([" v ", " ^ ", " v "])).join(rng.choice(["", "!"]) + atom for atom in atoms)
        is_hard = " v " in text and rng.random() < 0.2
        lines.append(f"{text}." if is_hard else f"{rng.normal():.3f} {text}")
    lines += ["0.5 R(A, y) ^ S(y)", "-0.9 R(B, y) ^ S(y)", "R(x, y) => R(y, x)." * (seed % 2)]
    lines += ["R(x, x).", "V(A, 1).", "!S(C).", ""][seed % 4 :][:1]
    facts = {"N": [("A", "B"), ("B", "C"), ("C", "C")], "R": [("A", "C")]}
    model = lj.MLN.parse(HEAD + "\n".join(lines), query=["R", "S", "V"]).with_data(facts=facts)
    return model.with_soft_evidence("S", rng.normal(size=3))


def parts_of(model):
    values = model_values(model)
    rules = rule_model(Atoms(model._theory), len(values), CLOCK)
    own = unary.unary_part(rules, values, CLOCK)
    return rules, own, Penalties.of(rules, values, own.rules)


def stated_scores(model, rules, worlds):
    count = len(worlds["R"])

    def holds(atom):
        if atom.predicate in worlds:
            return worlds[atom.predicate][:, *atom.terms]
        return np.full(count, rules.relations[atom.predicate].lookup(np.array([atom.terms]))[0] == 1)

    theory, weights = model._theory, iter(np.asarray(model.weights))
    scores = worlds["S"] @ np.asarray(model._log_odds["S"], float)
    for formula in theory.formulas:
        names, weight = sorted(formula.free), None if formula.hard else float(next(weights))
        for constants in grid([3] * len(names)).tolist():
            truth = logic.truths(
                logic.substitute(formula.tree, dict(zip(names, constants, strict=True))), holds
            )
            scores = scores + (np.where(truth, 0, -np.inf) if formula.hard else weight * truth)
    return scores


@pytest.mark.parametrize("seed", range(24))
def test_a_world_scores_the_best_value_less_its_penalties(seed, monkeypatch):
    monkeypatch.setattr(likely, "_CHUNK", 7)
    if seed % 3:
        monkeypatch.setattr(unary, "_DENSE", 0)
        monkeypatch.setattr(unary, "_LISTED_SHARE", 0)
    model, rng = random_model(seed), np.random.default_rng(seed)
    rules, own, penalties = parts_of(model)
    r = rng.random((200, 3, 3)) < rng.random((200, 1, 1))
    r[:, 0, 2] = True
    worlds = {"R": r | r.mT if seed % 2 else r, "S": rng.random((200, 3)) < 0.5}
    worlds["V"] = rng.integers(3, size=(200, 3, 1)) == np.arange(3)
    chances = {n: Numbers(np.full(t.cells, 0.4), np.full(len(t.listed), 0.3)) for n, t in own.tyings.items()}
    kept, is_complete = penalties.none(), False
    while not is_complete:
        new, is_complete = penalties.broken(own.tyings, chances, 20, CLOCK, kept=kept, least=0)
        kept = kept.joined(new)
    states = np.zeros((200, rules.atoms.end_key + 1), int)
    states[:, -1], scores = 1, np.full(200, own.constant + penalties.best)
    for name, world in worlds.items():
        family, atoms, true = rules.atoms.families[name], grid(world.shape[1:]), world.reshape(200, -1)
        keys, odds = np.unique(family.locate(atoms)[0]), own.of(name, atoms)
        states[:, keys] = world.argmax(2) if name == "V" else true
        counted = atoms[:, 0] <= atoms[:, -1] if name in rules.symmetric else True
        scores += (
            np.where(true, np.where(odds == np.inf, 0, odds), np.where(odds == np.inf, -np.inf, 0))
        ).sum(1, where=counted)
    holds = ((states[:, kept.variables] == kept.states) == kept.truths).all(2)
    scores -= np.where(holds, kept.costs, 0).sum(1)
    np.testing.assert_allclose(scores, stated_scores(model, rules, worlds), atol=1e-5)


TRANSITIVE = "R(p, p)\n-0.5 R(x, y) ^ R(y, z) ^ !R(x, z)"


@pytest.mark.parametrize("linear", [False, True])
def test_the_groundings_found_are_the_heaviest(linear, monkeypatch):
    monkeypatch.setattr(likely, "_CHUNK", 500)
    penalties = parts_of(lj.MLN.parse("p = {1,...,30}\n" + TRANSITIVE))[2]
    q = np.random.default_rng(0).random((30, 30)) ** 3
    np.fill_diagonal(q, 0)
    a, b, c = q[:, :, None], q[None], 1 - q[:, None]
    beliefs = {"R": Tying.dense(q.shape)}, {"R": Numbers(q, np.zeros(0))}
    found, is_complete = penalties.broken(*beliefs, 100, CLOCK, linear=linear, effort=15_000)
    assert not is_complete
    np.testing.assert_allclose(
        np.sort(found.masses), np.sort(a + b + c - 2 if linear else a * b * c, None)[-100:]
    )


def test_ten_billion_atoms_are_searched_by_their_exceptions():
    rules, own, penalties = parts_of(lj.MLN.parse("p = {1,...,100000}\n" + TRANSITIVE + "\n-25 R(x, y)"))
    assert own.log_odds["R"].tied == -25 and own.copies["R"].tied == 1e10
    tyings = {"R": tying_by(rules, "R", {}, np.array([1, 100_002]))}
    found, is_complete = penalties.broken(
        tyings, {"R": Numbers(np.full((1, 1), 1e-11), np.ones(2))}, 9, CLOCK
    )
    assert is_complete and found.variables.tolist() == [[1, 2, 100_002]]
    assert found.truths.tolist() == [[True, False, True]]
    assert (
        penalties.broken(tyings, {"R": Numbers(np.full((1, 1), 0.5), np.full(2, 0.5))}, 9, CLOCK)[0].size == 9
    )
