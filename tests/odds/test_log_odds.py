"""Log-odds against differences of scores that are summed over every grounding."""

import itertools
import pickle

import jax
import numpy as np
import pytest
from scipy.special import logit, logsumexp

import lifted_jax as lj
from lifted_jax import _limits
from lifted_jax._models.logic import Atom, Count, Exists, Iff, Not, Or
from lifted_jax._solve import tuning

HEAD = "e = {A, B, C, D}\nr = {R, S}\nF(e, r, e)\nK(e, e)\nP(e)\nT(e, r!)\nreal V(e, r)\nlisted L = F\n"
SIGNATURES = {"F": "ere", "K": "ee", "P": "e", "T": "er", "L": "ere"}
CONSTANTS = {"e": "ABCD", "r": "RS"}
PATTERNS = [
    [
        "F(A, R, x)",
        "K(x, B)",
        "F(x, S, C)",
        "F(B, S, x)",
        "K(x, x)",
        "P(x)",
        "T(x, S)",
        "F(A, R, x)",
        "F(x, R, x)",
    ],
    ["T(B, x)", "F(A, x, B)", "F(C, x, C)", "T(D, x)"],
]


def _truths(tree, names, sizes, world):
    """A tree's truth, with an axis for each variable."""
    match tree:
        case Atom(predicate, terms):
            axes = np.indices(sizes, sparse=True)
            index = tuple(axes[names.index(term)] if isinstance(term, str) else term for term in terms)
            return np.asarray(index[0] == index[1] if predicate[0] == "=" else world[predicate][index] != 0)
        case Not(body):
            return ~_truths(body, names, sizes, world)
        case Or(parts):
            return sum(_truths(part, names, sizes, world) for part in parts) > 0
        case Iff(left, right):
            return _truths(left, names, sizes, world) == _truths(right, names, sizes, world)
        case Exists(bound, body):
            every = np.broadcast_to(_truths(body, names, sizes, world), sizes)
            count = every.sum(tuple(map(names.index, bound)), keepdims=True)
            return (tree.low <= count) & (count <= tree.high) if isinstance(tree, Count) else count > 0
    return np.asarray(tree)


def _standing(model, world, soft):
    """A world's score, and the truth of each hard grounding."""
    theory, weights, score, hard = model._theory, iter(model.weights), (soft * world["K"]).sum(), [True]
    for formula in theory.formulas:
        names = list(formula.types)
        sizes = [len(theory.domains[kind]) for kind in formula.types.values()]
        true = np.broadcast_to(_truths(formula.tree, names, sizes, world), sizes)
        for atom in theory.multipliers(formula):
            axes = np.indices(sizes, sparse=True)
            true = (
                true
                * world["V"][tuple(axes[names.index(t)] if isinstance(t, str) else t for t in atom.terms)]
            )
        true = true[tuple(slice(None) if name in formula.free else 0 for name in names)]
        if formula.hard:
            hard += np.ravel(true).tolist()
        else:
            score += next(weights) * true.sum()
    return score, np.array(hard)


def _expected(model, world, soft, pattern):
    name, words = pattern[0], pattern[2:-1].split(", ")
    kinds, row = SIGNATURES[name], []
    for constant in CONSTANTS[kinds[words.index("x")]]:
        atom = tuple(CONSTANTS[k].index(w.replace("x", constant)) for k, w in zip(kinds, words, strict=True))
        states = []
        for truth in (False, True):
            changed = world[name].copy()
            if name == "T":  # it has two states
                changed[atom[0]] = not truth
            changed[atom] = truth
            states.append(_standing(model, world | {name: changed}, soft))
        (off, held), (on, holds) = states
        row.append(
            on - off + (np.inf if (holds & ~held).any() else 0) - (np.inf if (held & ~holds).any() else 0)
        )
    return row


def _check(rules, rng, density=0.35):
    world = {name: rng.random([len(CONSTANTS[k]) for k in SIGNATURES[name]]) < density for name in "FKP"}
    world |= {"L": world["F"], "T": rng.integers(3, size=(4, 1)) == np.arange(2)}
    world["V"], soft = rng.normal(size=(4, 2)) * (rng.random((4, 2)) < 0.8), rng.normal(size=(4, 4))
    numbers = {
        (e, r): world["V"][i, j] for (i, e), (j, r) in itertools.product(enumerate("ABCD"), enumerate("RS"))
    }
    model = (
        lj.MLN.parse(HEAD + "\n".join(rules)).with_data(values={"V": numbers}).with_soft_evidence("K", soft)
    )
    for name in "FKPT":
        model = model.with_evidence(name, true=world[name])
    model = model.with_weights(rng.normal(size=len(model.weights)))
    for patterns in PATTERNS:
        with np.errstate(invalid="ignore"):
            expected = [_expected(model, world, soft, pattern) for pattern in patterns]
        np.testing.assert_allclose(lj.log_odds(model, patterns), expected, atol=1e-9, err_msg=str(rules))


def _formula(rng, depth, names):
    def term(kind):
        pool = names if kind == "e" else "q"
        return rng.choice(list(CONSTANTS[kind] if rng.random() < (0.15 if kind == "e" else 0.75) else pool))

    kind = rng.choice(["atom", "^", "^", "^", "v", "=>", "<=>", "!", "EXIST", "#"]) if depth else "atom"
    if kind == "atom":
        name = rng.choice(list("FKPTLLL"))
        atom = f"{name}({', '.join(terms := list(map(term, SIGNATURES[name])))})"
        other = rng.choice(list(names))
        return (
            f"({atom} ^ {terms[0]} != {other} ^ L({other}, R, {term('e')}))" if rng.random() < 0.2 else atom
        )
    if kind in ("EXIST", "#"):
        new = "uw"[depth % 2]
        start = f"L({term('e')}, {term('r')}, {new}) {rng.choice(['^', '^', 'v'])}"
        body = f"{start} {_formula(rng, depth - 1, names + new)}"
        return (
            f"(EXIST {new} ({body}))"
            if kind == "EXIST"
            else f"(#{new}[{body}] {rng.choice(['>= 2', '= 1', '<= 1'])})"
        )
    parts = [_formula(rng, depth - 1, names) for _ in range(2)]
    return f"!({parts[0]})" if kind == "!" else f"({parts[0]} {kind} {parts[1]})"


@pytest.mark.parametrize("seed", range(10))
def test_random_formulas(seed):
    rng = np.random.default_rng(seed)
    _check([f"1 {_formula(rng, 2 + k % 2, 'xyz')}" for k in range(4)], rng, rng.choice([0.2, 0.5, 0.8]))


APART = "x != y ^ x != w ^ x != z ^ y != w ^ y != z ^ w != z"
THREE = f"L(x, R, y) ^ L(w, S, y) ^ L(w, R, z) ^ {APART}"


@pytest.mark.parametrize(
    "rules",
    [
        [
            f"1 {THREE} => F(x, R, z)",
            f"1 (EXIST y, w ({THREE})) ^ F(x, S, z)",
            f"1 #y, w[{THREE}] >= 2 ^ F(x, R, z)",
            "1 #y[L(y, R, z) ^ y != x] >= 2 ^ F(x, R, z)",
            "1 #y[L(x, S, y) v L(y, R, z)] >= 3 => F(x, S, z)",
            "1 P(x) ^ P(z) ^ F(x, +q, z)",
            "1 x = z ^ F(x, S, z)",
            "1 (EXIST q L(x, q, y)) ^ (EXIST q L(z, q, y)) => F(x, S, z)",
        ],
        [
            "1 K(x, y) ^ K(y, z) => K(x, z)",
            "1 F(x, R, y) ^ F(y, S, z) => P(z)",
            "1 L(x, q, y) ^ L(y, q, z) => F(x, q, z)",
        ],
        [
            "K(x, y) => K(y, x).",
            "L(x, R, y) => P(x).",
            "P(x) => T(x, R).",
            "F(x, q, y) => !K(x, y).",
            "1 T(x, +q)",
        ],
        [
            "1 P(x) * V(x, +q)",
            "1 (K(x, y) ^ K(y, x)) * V(x, q)",
            "1 (L(x, q, y) => T(y, q)) * V(x, q) * V(y, R)",
        ],
    ],
)
def test_chains_constraints_and_multipliers(rules):
    _check(rules, np.random.default_rng(0), 0.5)


def test_a_likely_state_keeps_its_odds_against_many_rivals():
    model = lj.MLN.parse("e = {A, B}\nr = {R, S, U}\nT(e, r!)\n800 T(x, R)\n1 T(x, S)\nT(A, U)")
    scores = np.array([800.0, 1, 0])
    expected = [own - logsumexp(np.delete(scores, k)) for k, own in enumerate(scores)]
    np.testing.assert_allclose(lj.log_odds(model, ["T(A, x)", "T(B, x)"]), [expected] * 2)
    np.testing.assert_allclose(lj.log_odds(model, "T(x, S)"), [[expected[1]] * 2])


def test_joins_that_are_past_the_limit_together_are_split(monkeypatch):
    known = np.random.default_rng(0).random((12, 12)) < 0.3
    model = lj.MLN.parse("e = {0, ..., 11}\nK(e, e)\n1 K(x, y) ^ K(y, z) => K(x, z)").with_evidence(
        "K", true=known
    )
    patterns = [f"K({first}, x)" for first in range(12)]
    whole = lj.log_odds(model, patterns)
    monkeypatch.setattr(_limits, "GROUNDINGS", 200)
    np.testing.assert_allclose(lj.log_odds(model, patterns), whole)


def test_defined_atoms_follow_from_their_rules():
    rules = "n = {A, B, C, D}\nE(n, n)\nReach(n)\nP(n)\nReach(A).\nReach(y) :- Reach(x), E(x, y).\n"
    model = lj.MLN.parse(rules + "0.5 Reach(x)\n2 Reach(x) ^ P(x)\n-1 E(x, y)\nE(A, B)\nE(C, D)")
    expected = [[-1, -0.5, 0, -0.5], [-1, -1, -1, -1], [2, 2, 0, 0], [np.inf, np.inf, -np.inf, -np.inf]]
    np.testing.assert_allclose(lj.log_odds(model, ["E(A, x)", "E(D, x)", "P(x)", "Reach(x)"]), expected)
    np.testing.assert_allclose(
        lj.log_odds(model.with_evidence({"Reach(D)": False}), "E(B, x)"), [[-1, -1, -np.inf, -np.inf]]
    )


@pytest.mark.parametrize("batch", [5, 1000])
def test_it_agrees_with_inference_where_bodies_read_listed_facts(batch, monkeypatch, tmp_path):
    """With a small batch, marginals are worked out as they are read."""
    monkeypatch.setattr(tuning, "ODDS_BATCH_ATOMS", batch)
    rules = f"0.7 {THREE} => F(x, R, z)\n-1 F(x, q, z)\n0.4 #y[L(y, R, z) ^ y != x] >= 1 ^ F(x, R, z)"
    listed = np.random.default_rng(1).random((4, 2, 4)) < 0.5
    model = lj.MLN.parse("e = {A, B, C, D}\nr = {R, S}\nF(e, r, e)\nlisted L = F\n" + rules)
    model = model.with_evidence("F", true=listed).with_soft_evidence("F", np.arange(32).reshape(4, 2, 4) / 16)
    found, unknown = lj.log_odds(model, [f"F({e}, R, x)" for e in "ABCD"]), ~listed[:, 0]
    quick, exact = lj.infer(model, until="marginals", checkpoint=tmp_path / "run"), lj.infer(model, "exact")
    assert quick.marginals_from == "independent" and lj.infer(model).exact
    np.testing.assert_allclose(found[unknown], logit(exact.marginals["F"][:, 0][unknown]), atol=1e-6)
    for result in quick, pickle.loads(pickle.dumps(quick)), lj.infer(model, resume=tmp_path / "run"):
        for key in "F", "F(x, R, B)", "F(A, S, D)":
            np.testing.assert_allclose(result.marginals[key], exact.marginals[key])


@pytest.mark.parametrize(
    ("patterns", "cause"),
    [
        ("K(A, B)", "needs one variable"),
        ("K", "has 2"),
        ("K(Z, x)", "is no e"),
        ("Q(x)", "undeclared"),
        (["P(x)", "T(A, x)"], "each type apart"),
        ("L(A, R, x)", "ask about F"),
        ([3], "neither a predicate nor an atom"),
    ],
)
def test_bad_patterns_are_refused(patterns, cause):
    with pytest.raises(lj.InputError, match=cause):
        lj.log_odds(lj.MLN.parse(HEAD), patterns)


def test_traced_weights_are_refused():
    with pytest.raises(lj.InputError, match="traced"):
        jax.jit(lambda model: lj.log_odds(model, "P(x)"))(lj.MLN.parse(HEAD + "1 P(x)"))
