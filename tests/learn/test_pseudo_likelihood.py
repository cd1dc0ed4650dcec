import itertools

import numpy as np
import oracle
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

import lifted_jax as lj


def random_problem(seed):
    """A random theory with a world, as a model, a database and, for each variable, the counts in its states."""
    rng = np.random.default_rng(seed)
    theory = oracle._Theory(rng, 3, counting=seed % 3 == 0)
    formulas = [theory.formula(int(rng.integers(1, 3))) for _ in range(3)]
    lines = [f"{kind} = {{{', '.join(names)}}}" for kind, names in theory.domains.items()]
    lines += [
        "K(a, b!)" if name == "K" else oracle._label(name, own) for name, own in theory.predicates.items()
    ]
    lines += [f"0 ({oracle._show(formula)})" for formula in formulas]

    variables = []  # each is a list of states, which set some atoms
    for name in theory.predicates:
        atoms = [(name, atom) for atom in theory.atoms(name)]
        if name == "K":
            rivals = [list(own) for _, own in itertools.groupby(atoms, lambda atom: atom[1][0])]
            variables += [[{atom: np.bool_(atom == true) for atom in own} for true in own] for own in rivals]
        else:
            variables += [[{atom: np.False_}, {atom: np.True_}] for atom in atoms]
    seen = [rng.integers(len(states)) for states in variables]
    world = {atom: on for states, i in zip(variables, seen, strict=True) for atom, on in states[i].items()}
    counts = [
        np.array([[sum(map(int, theory.groundings(f, world | state))) for f in formulas] for state in states])
        for states in variables
    ]
    database = "".join(f"{'' if on else '!'}{oracle._label(*atom)}\n" for atom, on in world.items())
    return lj.MLN.parse("\n".join(lines)), database, counts, seen


@pytest.mark.parametrize("seed", range(40))
def test_it_matches_changing_each_variable_in_turn(seed, write):
    model, database, counts, seen = random_problem(seed)

    def loss(w):
        return w @ w / 2 + sum(logsumexp(own @ w) - own[i] @ w for own, i in zip(counts, seen, strict=True))

    options = {
        "generative": True,
        "prior": 1,
        "unit_clauses": False,
        "objective": "pseudo",
        "return_report": True,
    }
    fitted, report = lj.learn(model, write("d", database), **options)
    assert report.value == pytest.approx(-loss(np.asarray(fitted.weights, float)), abs=1e-5)
    assert report.value >= -minimize(loss, np.zeros(3)).fun - 1e-6


def test_a_variable_that_a_hard_formula_decides_says_nothing():
    model = lj.MLN.parse("t = {0,...,9}\n*Must(t)\nP(t)\nMust(x) => P(x).\nP(x)")
    data = {"Must": np.arange(10) < 6, "P": np.arange(10) < 7}
    fitted = lj.learn(model, data, query="P", prior=np.inf, objective="pseudo")
    assert fitted.weights[0] == pytest.approx(np.log(1 / 3), abs=1e-4)


def test_a_billion_groundings_are_never_listed():
    n, rng = 1000, np.random.default_rng(0)
    cliques = np.arange(n) // 5
    friends = (cliques[:, None] == cliques) & (rng.random((n, n)) < 0.9) | (rng.random((n, n)) < 1e-3)
    np.fill_diagonal(friends, False)
    rules = "F(t, t)\nF(x, y) ^ F(y, z) ^ F(x, z) ^ x != y ^ y != z ^ x != z"
    model = lj.MLN.parse(f"t = {{0,...,{n - 1}}}\n{rules}")
    fitted = lj.learn(model, {"F": friends}, generative=True, prior=np.inf, objective="pseudo")
    f = friends.astype(float)
    closed = (f @ f.T + f.T @ f + f @ f) * (1 - np.eye(n))
    excess = expit(fitted.weights[0] * closed + fitted.weights[1]) - f
    assert [excess.sum(), (excess * closed).sum()] == pytest.approx([0, 0], abs=0.01)


def test_hidden_atoms_are_refused():
    model = lj.MLN.parse("t = {A, B}\nP(t)\nH(t)\nH(x) => P(x)", open="H")
    with pytest.raises(lj.InputError, match="cannot sum out hidden atoms"):
        lj.learn(model, {"P": ["A"]}, query="P", objective="pseudo")


@pytest.mark.parametrize(
    "symmetry, databases", [("R(x, y) => R(y, x).", 1), ("b != a => (R(a, b) <=> R(b, a)).", 3)]
)
def test_an_atom_and_its_mirror_image_are_one_variable(symmetry, databases):
    rng, n = np.random.default_rng(0), 6
    worlds = [np.triu(rng.random((n, n)) < 0.4) for _ in range(databases)]
    worlds = [(own | own.T).astype(int) for own in worlds]

    def counts(r):
        return np.array([r.sum(), n**3 - (r @ r * (1 - r)).sum()])

    changes = []
    for world, (x, y) in itertools.product(worlds, zip(*np.triu_indices(n), strict=True)):
        other = world.copy()
        other[x, y] = other[y, x] = 1 - world[x, y]
        changes.append(counts(other) - counts(world))
    best = minimize(lambda w: np.logaddexp(0, changes @ w).sum() + w @ w / 8, np.zeros(2), tol=1e-9).x
    text = f"p = {{0,...,{n - 1}}}\nR(p, p)\n0 R(x, y)\n0 R(x, y) ^ R(y, z) => R(x, z)\n{symmetry}"
    fitted = lj.learn(lj.MLN.parse(text), [{"R": own > 0} for own in worlds], query=["R"], objective="pseudo")
    assert np.asarray(fitted.weights) == pytest.approx(best, abs=1e-4)
