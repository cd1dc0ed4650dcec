"""The choice of a dialect by flags and marks, against enumeration and Python's own arithmetic."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest

import lifted_jax as lj

HEAD = "Knows(p, p)\nSings(p)\nHums(p)\n"
RULES = "1.5 Sings(x) => Hums(x)\n1.1 Knows(x, y) => (Sings(x) <=> Sings(y))\n"
FACTS = "Knows(Ann, Bo)\nSings(Ann)\n"


def chance_that_bo_sings(weight):
    odds = math.exp(weight) * (1 + math.exp(1.5)) / (2 * math.exp(1.5))
    return odds / (1 + odds)


@pytest.mark.parametrize(
    ("flags", "note", "dialect", "cause", "weight"),
    [
        ("", "", None, None, 1.1),
        ("-ms", "", "alchemy", "-ms", 0.55),
        ("-inferType marginal", "", "lomrf", "-inferType", 0.55),
        ("-q Sings/1", "", "lomrf", "-q Sings/1", 0.55),
        ("-tabuLength 5", "", None, None, 1.1),
        ("-tabuLength 5 -maxTries 2", "", "lomrf", "-tabuLength with -maxTries", 0.55),
        ("--dialect lomrf", "", "lomrf", "--dialect lomrf", 0.55),
        ("-ms --semantics formula", "", "alchemy", "-ms", 1.1),
        ("-ms -cwa Knows --dialect none", "", None, None, 1.1),
        ("-ms", "// lifted-jax: dialect none\n", None, None, 1.1),
        ("", "// lifted-jax: dialect alchemy\n", "alchemy", "the note at m:1", 0.55),
    ],
)
def test_what_chooses_the_dialect(cli, write, flags, note, dialect, cause, weight):
    write("m", note + HEAD + RULES), write("e", FACTS)
    done = cli("infer", "m", "-e", "e", "-q", "Sings,Hums", "--json", "j", *flags.split())
    found = json.loads(Path("j").read_text())
    assert (found.get("dialect"), found.get("dialect_from")) == (dialect, cause)
    assert found["marginals"]["Sings(Bo)"] == pytest.approx(chance_that_bo_sings(weight))
    assert (f"chosen by {cause}" in done.stdout) == bool(dialect)
    assert not (dialect and "another answer" in done.stderr)


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ("1 Sings(?x) => Hums(?x)", "pracmln"),
        ("$w = 2\n$w Sings(x) v Hums(x) ^ Knows(x, x)", "pracmln"),
        ("#unique{+x, +y}\n1 Knows(+x, +y) ^ Sings(Ann)", "pracmln"),
        ("1.5. Sings(x) <=> Hums(x)", "alchemy"),
        ("1 Hums(x) :- Sings(x)", "lomrf"),
        ("1 Knows(x, y), Sings(x) => Sings(y)", "tuffy"),
        ("1 Hums(x) v Knows(x, y) v [x <> y]", "tuffy"),
        ("@1 Hums(x)", "tuffy"),
        ("**Is(p)", "tuffy"),
        ("+Hums(x) := Knows(x, y).", "tuffy"),
        (RULES + "*Is(p)\n#fixweight\n1 Is(x)\nHums(x) :- Knows(x, y), Is(y).", None),
        ('1 Hums("(?x") v Hums("a := b") // Hums(?x)', None),
        ("p = {Ann}\n1 Knows(x, y), Sings(x) => Sings(y)", None),  # Tuffy declares no domain
        ("1 Knows(x, y), Sings(x) => Sings(y) ^ Hums(y)", None),
        ("1 Hums(x) :- Sings(x)\nSings(Ann)", None),
    ],
)
def test_a_mark_reads_a_file_as_its_dialect_does_and_writing_keeps_that(write, text, dialect):
    paths = write("m", HEAD + text), write("e", FACTS)
    marked, named = lj.read(*paths, query="Hums"), lj.read(*paths, query="Hums", dialect=dialect or "none")
    assert marked._theory.dialect == dialect and marked._theory == named._theory
    for model in (marked, lj.read(*paths, query="Hums", dialect="none")):
        lj.write(model, "w.mln")
        again = lj.read("w.mln")
        assert again._theory.dialect == model._theory.dialect
        assert lj.infer(again, lj.Exact()).upper == pytest.approx(lj.infer(model, lj.Exact()).upper)


def test_two_tools_get_a_message(cli, write):
    with pytest.raises(lj.InputError, match=r"<text>:4 is pracmln's, but .* <text>:5 is Tuffy's"):
        lj.MLN.parse(HEAD + "1 Hums(?x)\n@1 Sings(?x)")
    done = cli("infer", "-ms", write("m", HEAD + "1 Hums(?x)"))
    assert done.exit_code == 2 and "-ms is Alchemy's, but a ?x variable" in done.stderr


def test_a_question_has_the_grammar_of_its_model(write):
    model = lj.read(write("m", "t = {A}\nP(t)\nQ(t)\nR(t)\n0 P(?x)"))
    lj.write(model, "w.mln")
    for own in (model, lj.read("w.mln")):
        assert lj.probability(own, "P(A) ^ Q(A) v R(A)").estimate == pytest.approx(5 / 8)


def in_tuffy(words):
    """The value of numbers with signs between them."""
    for level in ("+-%", "*/"):
        if places := [i for i, word in enumerate(words) if word in level]:
            a, sign, b = in_tuffy(words[: places[-1]]), words[places[-1]], in_tuffy(words[places[-1] + 1 :])
            return {"+": a + b, "-": a - b, "*": a * b, "/": a / (b or 1), "%": math.fmod(a, b or 1)}[sign]
    return int(words[0])


@pytest.mark.parametrize("seed", range(12))
def test_tuffys_arithmetic(seed, write):
    rng = np.random.default_rng(seed)
    pairs = zip(rng.choice([*"+-*/%%"], 4).tolist(), rng.choice([*"2458"], 4).tolist(), strict=True)
    rest = [*itertools.chain(*pairs)]
    values = {a: in_tuffy([str(a), *rest]) for a in range(1, 10)}
    condition = f"[a {' '.join(rest)} > {np.median([*values.values()]) + 1e-6:.7f}]"
    text = f"*N(n)\n*Big(n)\nP(n)\nQ(n)\nBig(a) :- N(a), {condition}.\n1 N(a), {condition} => P(a)\n1 !Big(a) v Q(a)"
    model = lj.read(write("m", text), write("e", "".join(f"N({a})\n" for a in values)), query="P,Q")
    lj.write(model, "w.mln")
    above = [value > np.median([*values.values()]) + 1e-6 for value in values.values()]
    for own, name in itertools.product((model, lj.read("w.mln")), "PQ"):
        marginals = lj.infer(own, lj.Exact()).marginals
        assert [marginals[f"{name}({a})"] > 0.6 for a in values] == above


def test_unique_orders_only_the_variables_of_one_type():
    text = "s = {A, B}\nt = {C, D, E}\nP(s, t, s)\n#unique{+?x, +?y, +?z}\n1 P(+?x, +?y, +?z)"
    expected = {f"P({x}, {y}, {z})" for x, z in ("AA", "AB", "BB") for y in "CDE"}
    assert set(lj.MLN.parse(text).formulas) == expected


def test_a_checkpoint_opens_in_a_dialect_only_if_that_changes_no_score(cli, write):
    write("e", FACTS)
    for rules, code in (("1.5 Sings(x) => Hums(x)", 0), (RULES, 2)):
        line = "infer", write("m", HEAD + rules), "-e", "e"
        assert cli(*line, "--checkpoint", "c").exit_code == 0
        done = cli(*line, "-lazy", "--resume", "c")
        assert done.exit_code == code and ("--dialect none" in done.stderr) == bool(code)


@pytest.mark.parametrize(
    "flags",
    [
        "-learnwt -e a.db -queryFile q -r o -mcsatSamples 50 -dMaxIter 100",
        "-t . -ne P/1 -o o -alg CDA -lossAugmented",
    ],
)
def test_tuffy_and_lomrf_learn_with_no_unit_clauses(cli, write, flags):
    (
        write("m", "P(t)\n*Q(t)\n0 !Q(x) v P(x)"),
        write("q", "P(x)"),
        write("a.db", "P(A)\nP(B)\nQ(A)\nQ(B)\nQ(C)"),
    )
    done = cli("learn", "-i", "m", *flags.split(), "--prior", "inf", "--objective", "pseudo")
    assert "Dialect: " in done.stdout
    assert lj.read("o").weights.tolist() == pytest.approx([math.log(2)], abs=1e-3)


def test_alchemys_generative_learner_models_only_the_predicates_it_names(cli, write):
    write("m", "P(t)\nQ(t)\n0 !Q(x) v P(x)"), write("a.db", "P(A)\nP(B)\nQ(A)\nQ(B)\nQ(C)")
    flags = "-g -i m -t a.db -o o -ne P --no-unit-clauses --prior inf"
    done = cli("learn", *flags.split())
    assert "Dialect: Alchemy" in done.stdout
    assert lj.read("o").weights.tolist() == pytest.approx([math.log(2)], abs=1e-3)
