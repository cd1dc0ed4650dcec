"""What each tool's own syntax means, against a plain spelling of the same model or a closed form."""

import itertools
import math
import warnings

import numpy as np
import pytest

import lifted_jax as lj

HEAD = "t = {A, B}\nP(t)\nQ(t)\nR(t)\nS(t, t)\n0.3 P(A)\n-0.8 Q(B)\n0.6 R(A)\n0.5 S(A, B)\n"
SCORED = "*Score(t, float_)\nP(t)\nQ(t)\n"
SCORES = "Score(A, 0.5)\nScore(B, -1.25)\nScore(C, 2)\n"


def exact(model):
    result = lj.infer(model, lj.Exact())
    return result.upper, result.marginals.to_dict()


def same(one, other):
    (value, marginals), (expected, known) = exact(one), exact(other)
    assert value == pytest.approx(expected) and marginals == pytest.approx(known)


def logistic(x):
    return 1 / (1 + math.exp(-x))


@pytest.fixture
def read(write):
    return lambda model, data="", **options: lj.read(write("m.mln", model), write("e.db", data), **options)


SPELLINGS = [
    ("alchemy", "1 P(x) => Q(x) => R(x)", "1 (P(x) => Q(x)) => R(x)"),
    ("alchemy", "1 P(x) => Q(x) => R(x) => P(y)", "1 ((P(x) => Q(x)) => R(x)) => P(y)"),
    ("alchemy", "1 P(x) <=> Q(x) => R(x)", "1 P(x) <=> (Q(x) => R(x))"),
    ("alchemy", "S(x, y!)", "#y[S(x, y)] = 1."),
    ("alchemy", "S(x!, y)\nS(x, y!)", "#x[S(x, y)] = 1.\n#y[S(x, y)] = 1."),
    ("alchemy", "1.5. P(x) ^ Q(x)", "1.5 P(x) ^ Q(x)"),
    ("lomrf", "1 P(x) => Q(x) => R(x)", "1 (P(x) => Q(x)) => R(x)"),
    ("lomrf", "1 P(x) <=> Q(x) => R(x)", "1 (P(x) <=> Q(x)) => R(x)"),
    ("lomrf", "1 P(x) => Q(x) <=> R(x) => P(y)", "1 ((P(x) => Q(x)) <=> R(x)) => P(y)"),
    ("lomrf", "P(x) :- Q(x) ^ !R(x).", "P(x) <=> Q(x) ^ !R(x)."),
    (
        "lomrf",
        "1 P(x) :- Q(x)\n2 P(y) :-\n  S(y, z) ^ R(z)",
        "1 Q(x) => P(x)\n2 S(y, z) ^ R(z) => P(y)\nP(x) => Q(x) v EXIST z S(x, z) ^ R(z).",
    ),
    ("lomrf", "1 P(A) :- Q(x)", "1 Q(x) => P(A)\nP(A) => EXIST x Q(x).\n!P(B)."),
    ("lomrf", "S(x, x) :- Q(x).", "S(x, y) <=> x = y ^ Q(x)."),
    ("pracmln", "1 P(x) ^ Q(x) v R(x)", "1 P(x) ^ (Q(x) v R(x))"),
    ("pracmln", "1 P(?x) ^ Q(?x) v R(?x)", "1 (P(x) ^ Q(x)) v R(x)"),
    (None, "1 P(?x) v Q(?x) ^ R(?x)", "1 P(x) v (Q(x) ^ R(x))"),
    (None, "count(S(x, y) | x) = 1.", "#y[S(x, y)] = 1."),
    (None, "0.7 count(S(x, y)) >= 3", "0.7 #x, y[S(x, y)] >= 3"),
    (None, "pow(2,-1)*pi P(x)", f"{math.pi / 2} P(x)"),
    (None, "-2**2/e P(x)", f"{-4 / math.e} P(x)"),
    (None, "log(1/domSize(t)) P(x) ^ Q(C)", f"{math.log(1 / 3)} P(x) ^ Q(C)"),
    (None, "$w = log(3)\n$w*2 P(x)", f"{math.log(9)} P(x)"),
    ("tuffy", "@1.5 P(x) => Q(x)", "1.5 P(x) => Q(x)"),
    ("tuffy", '[Label] "smoking" 1.5 P(x) => Q(x)', "1.5 P(x) => Q(x)"),
    ("tuffy", "1 S(x, y), [x <> y AND x = A] => P(y)", "1 S(x, y) ^ x != y ^ x = A => P(y)"),
    (
        "tuffy",
        "1 S(x, y), [x == y || NOT x = A && y = A] => P(y)",
        "1 S(x, y) ^ (x = y v x != A ^ y = A) => P(y)",
    ),
    ("tuffy", "1 +P(x), S(x, y) => Q(y)", "1 P(x) ^ S(x, y) => Q(y)"),
    ("tuffy", "T(t a, t b)\nFD: a -> b\n1 T(x, y)", "T(t, t?)\n1 T(x, y)"),
]


@pytest.mark.parametrize(("dialect", "written", "plain"), SPELLINGS)
def test_a_spelling_means_what_it_does_in_its_tool(dialect, written, plain, tmp_path):
    model = lj.MLN.parse(HEAD + written, dialect=dialect, semantics="formula")
    expected = lj.MLN.parse(HEAD + plain)
    same(model, expected)
    lj.write(model, tmp_path / "m.mln")
    same(lj.read(tmp_path / "m.mln", dialect="tuffy"), expected)


def random_chain(rng):
    """A formula with no brackets, and its connectives."""
    signs = list(rng.choice(["^", "v", "=>", "<=>"], rng.integers(2, 6)))
    return " ".join(f"X{i} {sign}" for i, sign in enumerate(signs)) + f" X{len(signs)}", signs


def truth(values, signs, levels):
    """By splitting at the loosest level's last sign, or at its first if it groups to the right."""
    if not signs:
        return values[0]
    level = next(level for level in levels if set(level) & set(signs))
    at = [i for i, sign in enumerate(signs) if sign in level][0 if "right" in level else -1]
    a, b = truth(values[: at + 1], signs[:at], levels), truth(values[at + 1 :], signs[at + 1 :], levels)
    return {"^": a and b, "v": a or b, "=>": not a or b, "<=>": a == b}[signs[at]]


LEVELS = {
    None: [["<=>"], ["=>", "right"], ["v"], ["^"]],
    "alchemy": [["<=>"], ["=>"], ["v"], ["^"]],
    "lomrf": [["<=>", "=>"], ["v"], ["^"]],
    "pracmln": [["<=>"], ["=>", "right"], ["^"], ["v"]],
}


@pytest.mark.parametrize("seed", range(15))
def test_each_grammar_on_random_chains_and_a_note_if_they_differ(seed, write, cli):
    text, signs = random_chain(np.random.default_rng(seed))
    worlds = list(itertools.product([False, True], repeat=len(signs) + 1))
    declared = "".join(f"X{i}\n" for i in range(len(signs) + 1))
    priors = "".join(f"{2.0**-i} X{i}\n" for i in range(len(signs) + 1))
    path = write("m.mln", f"{declared}{priors}{text}.")
    tables = set()
    for dialect, levels in LEVELS.items():
        models = tuple(world for world in worlds if truth(world, signs, levels))
        expected = math.log(sum(math.exp(sum(2.0**-i * x for i, x in enumerate(w))) for w in models))
        with warnings.catch_warnings(action="ignore" if dialect is None else "error"):
            assert exact(lj.read(path, dialect=dialect))[0] == pytest.approx(expected), (text, dialect)
        tables.add(models)
    if len(tables) > 1:
        assert cli("infer", path).stderr.count("the tools disagree") == 1


def test_the_note_names_each_difference_in_one_line(write, cli):
    model = write("m.mln", HEAD + "1 P(x) => Q(x) => R(x)\n1 P(x) ^ Q(x) v R(x)\n1 Q(x) => R(x) => P(x)")
    given = "infer", model, "-e", write("e.db", "S(B, B)"), "-q", "P,Q,R"
    (note,) = (line for line in cli(*given).stderr.splitlines() if "disagree" in line)
    assert all(
        part in note for part in ("m.mln:10", "--dialect alchemy", "--dialect pracmln", "leave S open")
    )
    assert "disagree" not in cli(*given, "--dialect", "tuffy").stderr
    with pytest.warns(UserWarning, match='chain of =>.*dialect="alchemy"'):
        lj.read(model)


@pytest.mark.parametrize(
    ("dialect", "closed"),
    [(None, {"Q", "U"}), ("alchemy", {"Q", "R", "U"}), ("tuffy", {"U"}), ("pracmln", {"U"})],
)
def test_which_predicates_are_closed(dialect, closed, read):
    model = read("t = {A, B, C}\nP(t)\nQ(t)\nR(t)\n**U(t)", "Q(A)\n?R(A)", query="P", dialect=dialect)
    unknown = 3 + 2 * ("Q" not in closed) + (1 if "R" in closed else 3)
    assert exact(model)[0] == pytest.approx(unknown * math.log(2))


@pytest.mark.parametrize("seed", range(4))
def test_pracmlns_probabilities_are_the_marginals(seed, read):
    rng = np.random.default_rng(seed)
    weights, given = rng.normal(0, 2, 2).round(2), rng.uniform(0.02, 0.98, 3).round(3)
    text = f"t = {{A, B}}\nP(t)\nQ(t)\n{weights[0]} P(x) ^ P(y) ^ Q(y)\n{weights[1]} P(x) => Q(x)"
    model = read(text, "{} P(A)\n{} P(B)\n{} Q(A)".format(*given), dialect="pracmln")
    # Iterative proportional fitting of the whole joint table.
    worlds = np.array(list(itertools.product([0, 1], repeat=4)))
    p, q = worlds[:, :2], worlds[:, 2:]
    joint = np.exp(weights[0] * p.sum(1) * (p * q).sum(1) + weights[1] * (q >= p).sum(1))
    for _, (column, wanted) in itertools.product(range(3000), zip(worlds.T, given, strict=False)):
        joint *= np.where(column, wanted / joint[column == 1].sum(), (1 - wanted) / joint[column == 0].sum())
    marginals = exact(model)[1]
    assert [marginals[a] for a in ("P(A)", "P(B)", "Q(A)", "Q(B)")] == pytest.approx(joint @ worlds, abs=1e-6)


@pytest.mark.parametrize("weight", [40, 500, 1e6])
def test_probabilities_against_huge_weights(weight, read):
    text = f"S(t)\nC(t)\n{weight} S(x) => C(x)\n{-0.6 * weight} C(x)"
    marginals = exact(read(text, "1e-9 S(A)\n0.999 S(B)\n0.5 C(D)", dialect="pracmln"))[1]
    assert [marginals[atom] for atom in ("S(A)", "S(B)", "C(D)")] == pytest.approx(
        [1e-9, 0.999, 0.5], rel=1e-4
    )


def test_probabilities_that_cannot_all_hold(read):
    with pytest.raises(lj.InputError, match="cannot all be met"):
        read("P(t)\nQ(t)\nP(x) => Q(x).", "0.9 P(A)\n0.2 Q(A)", dialect="pracmln")


def test_probabilities_of_exclusive_atoms(read):
    model = read(
        "c = {R, G, B}\nIs(t, c!)\n2 Is(x, R)", "0.2 Is(A, R)\n0.5 Is(A, G)\n0.3 Is(A, B)", dialect="pracmln"
    )
    assert list(exact(model)[1].values()) == pytest.approx([0.2, 0.5, 0.3], abs=1e-6)


def test_a_weight_from_the_evidence(read):
    marginals = exact(read(SCORED + "w: Score(x, w) => P(x)", SCORES, query="P"))[1]
    assert marginals == pytest.approx({"P(A)": logistic(0.5), "P(B)": logistic(-1.25), "P(C)": logistic(2)})


@pytest.mark.parametrize(
    ("condition", "chosen"),
    [
        ("s > 0.4", "AC"),
        ("s =< 0.5 AND s <> -1.25", "A"),
        ("abs(s) * 2 >= 2.5 && s < 2", "B"),
        ("s / 4 = 0.5 OR floor(s) = -2", "BC"),
        ('lower(x) = "b" || contains("CD", x)', "BC"),
        ('substr(x, "CAT")', "AC"),
        ('len(concat(x, "yz")) = 3 AND NOT startsWith(x, "A")', "BC"),
    ],
)
def test_a_condition(condition, chosen, read):
    marginals = exact(read(SCORED + f"1 Score(x, s), [{condition}] => P(x)", SCORES, query="P"))[1]
    assert marginals == pytest.approx({f"P({x})": logistic(x in chosen) for x in "ABC"})


def test_learning_keeps_a_fixed_weight(read, write):
    rules = read(SCORED + "w: Score(x, w) => P(x)\n@0.25 Q(x)\nP(x) ^ Q(x)")
    fitted = lj.learn(rules, write("t.db", SCORES + "P(A)\nQ(A)\nQ(B)"), query="P,Q")
    assert fitted.weights[:4].tolist() == [0.5, -1.25, 2, 0.25] and fitted.weights[4] != 0


def test_datalog_adds_facts(read):
    text = (
        "*Edge(t, t)\n*Two(t, t)\nP(t)\nTwo(x, z) :- Edge(x, y), Edge(y, z), [x <> z].\n1 Two(x, y) => P(y)"
    )
    marginals = exact(read(text, "Edge(A, B)\nEdge(B, C)\nEdge(B, A)\nEdge(C, D)", query="P"))[1]
    assert marginals == pytest.approx({f"P({x})": logistic(x in "CD") for x in "ABCD"})


def test_atoms_out_of_scope_are_false(read):
    text = "*Near(t, t)\nSame(t, t)\n+Same(x, y) := Near(x, y).\n1 Same(x, y)"
    value, marginals = exact(read(text, "Near(A, B)\nNear(C, A)", query="Same"))
    assert marginals == pytest.approx({"Same(A,B)": logistic(1), "Same(C,A)": logistic(1)})
    assert value == pytest.approx(2 * math.log1p(math.e))


def test_rockits_cardinality(read):
    text = "*May(s, t)\nIs(s, t)\n|y| !May(x, y) v Is(x, y) <= 1"
    value = exact(read(text, "May(A, U)\nMay(A, V)\nMay(B, W)", query="Is"))[0]
    assert value == pytest.approx(math.log(3 * 2 * 2**3))


def test_constants_with_signs_and_quotes(read):
    model = read("Is(w, s!)\n1 Is(?w, a:b-1)\n2 Is(go!, ?s) ^ ?s =/= a:b-1", "Is(n.01, c!d)", query="Is")
    assert exact(model)[1]["Is(go!,c!d)"] == pytest.approx(logistic(1))
    quoted = read('P(t)\n1 P("say \\"hi\\", Bo")', '!P("C:\\")', query="P")
    assert exact(quoted)[1] == pytest.approx({'P("say ""hi"", Bo")': logistic(1)})


def test_a_predicate_is_named_with_its_arity(read):
    same(read(HEAD, query="P/1,S/2", closed="Q/1"), read(HEAD, query="P,S", closed="Q"))
    with pytest.raises(lj.InputError, match=r"S takes \(t, t\)"):
        read(HEAD, query="S/1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("w: P(x)", "must be an argument"),
        ("w: P(w)", "A is no number"),
        ("domSize(u) P(x)", "names no type"),
        ("log(domSize(t)-2) P(x)", "finite number"),
        ("__import__(1) P(x)", "__import__"),
        ("1 P(x) v Q(x) :- R(x)", "one atom"),
        ("SE(P(A)) = 0.3", "ProbCog"),
        ("@P(x) :- Q(x).", "during or after"),
        ("T(t a, t b)\nFD: a -> c", "must name arguments"),
        ("S(x!)", "arity"),
        ("U(u)\n+U(x) := P(x).", "both a t and a u"),
        ("1 P(x) := Q(x).", "takes no weight"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(lj.InputError, match=message):
        lj.MLN.parse(HEAD + text)


SAMPLES = [
    *(HEAD + written for _, written, _ in SPELLINGS),
    SCORED + SCORES + 'w: Score(x, w), [abs(w) > 0.5 AND substr(lower(x), 1, 1) <> "a\\"b"] => P(x)',
    "*E(t, t)\n*T(t, t)\nP(t)\nE(A, B)\nT(x, z) :- E(x, y), E(z, y).\n[priorProb=0.3] +P(x) := T(x, y).",
    "*M(s, t)\nIs(s, t)\nM(A, B)\n*Gap(a, b) := [a - b]\n|y| !M(x, y) v Is(x, y) <= 1\n1 Is(x, y) ^ Gap(2, 1) > 0",
]


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_file_is_read_or_gets_a_message(seed):
    rng, outcomes = np.random.default_rng(seed), set()
    pieces = [*'()[]|,.!?*+:=<>"$@#\\ \n0xA', ":-", ":=", "=>", " AND ", "count(", ""]
    for text in rng.choice(SAMPLES, 300).tolist():
        at = int(rng.integers(len(HEAD) * text.startswith(HEAD), len(text)))
        damaged = text[:at] + str(rng.choice(pieces)) + text[at + int(rng.integers(3)) :]
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                lj.MLN.parse(damaged, dialect=[None, "tuffy", "pracmln", "lomrf"][seed % 4])
            outcomes.add("read")
        except lj.InputError as error:
            assert "\n" not in str(error), damaged
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
