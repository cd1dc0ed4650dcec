"""Each dialect's syntax, against a plain spelling of the same model or a closed form."""

import itertools
import math
import unicodedata

import numpy as np
import pytest

import lifted_jax as lj

HEAD = "t = {A, B}\nP(t)\nQ(t)\nR(t, t)\n0.3 P(A)\n-0.8 Q(B)\n0.5 R(A, B)\n"
TIME = "time = {1,...,4}\nH(time)\n0.3 H(1)\n-0.5 H(3)\n"


def exact(model):
    result = lj.infer(model, lj.Exact())
    return result.upper, result.marginals


def same(one, other):
    (value, marginals), (expected, known) = exact(one), exact(other)
    assert value == pytest.approx(expected) and marginals.to_dict() == pytest.approx(known.to_dict())


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("1 P(x) ^\n  Q(x) // why\n  => /* a\nb */ R(x, x)", "1 P(x) ^ Q(x) => R(x, x)"),
        ("1 P(x), R(x, y), [x != y] => Q(y)", "1 P(x) ^ R(x, y) ^ !(x = y) => Q(y)"),
        ("1 x =/= y ^ R(x, y)", "1 R(A, B)\n1 R(B, A)"),
        ("1 eXiSt y R(x, y) ^ P(y)", "1 (R(x, A) ^ P(A)) v (R(x, B) ^ P(B))"),
        ("1 Forall y R(x, y)", "1 R(x, A) ^ R(x, B)"),
        ("1e-3 P(x)\n-.5E+1Q(x)", "0.001 P(x)\n-5 Q(x)"),
        ("log(0.7/0.3) P(x)", f"{math.log(7 / 3)} P(x)"),
        ("-log(4)/2+1 (P(x) v Q(x))\nlogx(0) R(x, x)", f"{1 - math.log(2)} P(x) v Q(x)\n-100 R(x, x)"),
        ("2*P(x) ^ Q(x)", "2 P(x) ^ Q(x)\n2 !P(x) ^ Q(x)"),
        ("1 P|Q(x) ^ R(x, x)", "1 P(x) ^ R(x, x)\n1 Q(x) ^ R(x, x)"),
        ("1 R(?x, ?Y) => P(?Y)", "1 R(x, y) => P(y)"),
        ("#unique{+?x, +?y}\n1 P(+?x) ^ P(+?y)", "1 P(x)\n1 P(A) ^ P(B)"),
        ("1 EXIST ?y (R(?x, ?y)) => P(?x)", "1 R(x, A) v R(x, B) => P(x)"),
        ("1 P(?x) ^ Q(?x) v R(?x, ?x)", "1 (P(x) ^ Q(x)) v R(x, x)"),
        ('1 P("A") ^ Q(B)', "1 P(A) ^ Q(B)"),
        ("!Q(A)", "!Q(A)."),
    ],
)
def test_spellings_of_a_formula(written, plain):
    one, other = (lj.infer(lj.MLN.parse(HEAD + text)) for text in (written, plain))
    assert one.upper == pytest.approx(other.upper)
    np.testing.assert_allclose(one.marginals["P"], other.marginals["P"])


def test_how_far_a_quantifier_reaches():
    text = HEAD + "1 EXIST y (R(x, y)) => P(x)"
    same(lj.MLN.parse(text, dialect="pracmln"), lj.MLN.parse(HEAD + "1 R(x, A) v R(x, B) => P(x)"))
    same(lj.MLN.parse(text, dialect="alchemy"), lj.MLN.parse(HEAD + "1 R(x, A) ^ R(x, B) => P(x)"))
    with pytest.warns(UserWarning, match='dialect="pracmln"'):
        lj.MLN.parse(text)


@pytest.mark.parametrize(
    ("written", "count"),
    [
        *(
            (f"H(t) ^ H({after})", lambda h: sum(h[t] & h[t + 1] for t in (1, 2, 3)))
            for after in ("t++", "t + 1", "succ(t)")
        ),
        *(
            (f"H(t) => H({before})", lambda h: sum(h[t] <= h[t - 1] for t in (2, 3, 4)))
            for before in ("t--", "t-1", "t -1")
        ),
        ("s < t ^ H(s) ^ !H(t)", lambda h: sum(h[s] > h[t] for s, t in itertools.combinations(h, 2))),
        ("greaterThan(t, 2) ^ H(t)", lambda h: h[3] + h[4]),
        ("(s + s) <= (t - 1) ^ H(s) ^ H(t)", lambda h: h[1] * (h[3] + h[4])),
        ("t % 2 = 0 ^ H(t / 2 * 3)", lambda h: h[3]),
        ("EXIST t H(t) ^ !H(t++)", lambda h: any(h[t] > h[t + 1] for t in (1, 2, 3))),
        ("#t[H(t) ^ H(t++)] = 1", lambda h: sum(h[t] & h[t + 1] for t in (1, 2, 3)) == 1),
    ],
)
def test_integer_arithmetic(written, count):
    model = lj.MLN.parse(f"{TIME}0.7 {written}")
    worlds = [dict(enumerate(bits, 1)) for bits in itertools.product((0, 1), repeat=4)]
    ln_z = np.logaddexp.reduce([0.7 * count(h) + 0.3 * h[1] - 0.5 * h[3] for h in worlds])
    assert exact(model)[0] == pytest.approx(ln_z)
    for result in itertools.islice(lj.anytime(model, lj.WMB(1)), 3):
        assert result.lower - 1e-8 <= ln_z <= result.upper + 1e-8


def test_a_long_chain_in_time_costs_no_more_than_its_length():
    model = lj.MLN.parse("time = {1,...,5000}\nH(time)\nH(t) => H(t++).")
    assert lj.infer(model).upper == pytest.approx(np.log(5001))


def test_functions_take_their_values_from_the_database(write):
    head = "person = {Anna, Bob, Cy}\nS(person)\n0.4 S(Cy)\n"
    rules = "person motherOf(person)\n1 S(motherOf(x)) => S(x)\n2 motherOf(motherOf(x)) = Anna ^ S(x)"
    model = lj.read(write("m", head + rules), write("e", "Anna = motherOf(Bob)\nBob = motherOf(Cy)"))
    same(model, plain := lj.MLN.parse(head + "1 S(Anna) => S(Bob)\n1 S(Bob) => S(Cy)\n2 S(Cy)"))
    assert model.closed == ()
    lj.write(model, "m2", "e2")
    same(lj.read("m2", "e2"), plain)
    with pytest.raises(lj.InputError, match=r"e:2: .*a function takes one value"):
        lj.read("m", write("e", "Anna = motherOf(Bob)\nCy = motherOf(Bob)"))


def test_pracmln_constants_and_optional_arguments(write):
    text = "colour(thing, hue?)\nhue = {red, blue}\n1 colour(?x, red)\n1 colour(cup, blue)"
    marginals = exact(lj.read(write("m", text), write("e", "thing = {\nmug}")))[1]
    assert marginals["colour(mug,red)"] == pytest.approx(np.e / (2 + np.e))
    assert marginals.to_dict()["colour(cup,blue)"] == pytest.approx(np.e / (1 + 2 * np.e))


def test_includes_are_relative_and_read_once(write, tmp_path):
    (tmp_path / "d").mkdir()
    write("d/head", HEAD), write("d/more", '#include "head"\n1 P(x)'), write("d/facts.db", "Q(A)")
    model = lj.read(write("m", '#include "d/head"\n#include <d/more>\n#include "d/facts.db"'))
    same(model, lj.MLN.parse(HEAD + "1 P(x)").with_evidence("Q", true=["A"]))


def test_databases(write):
    facts = "t = {C,\n D}\nP(A)\nP(A).\n?P(B)\nZ(A)\np(B)\nZ(B)\n0.75 !Q(C)\n---\n"
    with pytest.warns(
        UserWarning, match=r"e:6: skipped 3 atoms of 2 undeclared predicates \(Z, p\); is p meant"
    ):
        marginals = exact(lj.read(write("m", HEAD), write("e", facts), query="Q"))[1]
    assert marginals["P"].tolist() == [1, 0.5, 0, 0] and marginals["Q(C)"] == pytest.approx(0.25)


def test_accents_however_they_are_composed(write):
    model = lj.read(write("m", "P(t)\n1 P(Zoë)"), write("e", unicodedata.normalize("NFD", "P(Zoë)")))
    assert model.domains["t"] == ("Zoë",)


def test_learning_from_one_file_of_databases_with_a_fixed_weight(write):
    model = lj.MLN.parse("P(t)\nQ(t)\n#fixweight\n1.5 Q(x)\nP(x)")
    data = write("e", "P(A)\nQ(A)\n---\nQ(A)\n---\nP(A)\n---\nP(A)")
    fitted = lj.learn(model, data, query="P,Q", prior=np.inf)
    np.testing.assert_allclose(fitted.weights, [1.5, np.log(3)], atol=1e-4)
    with pytest.raises(lj.InputError, match="4 separate databases"):
        lj.read(write("m", "P(t)\nQ(t)"), data)


@pytest.mark.parametrize(("semantics", "p"), [("alchemy", 0.731059), ("formula", 0.880797)])
def test_the_two_semantics(cli, write, semantics, p):
    arguments = "-e", write("e", "Q"), "-q", "P", "-r", "r", "--semantics", semantics
    done = cli("infer", "-i", write("m", "P\nQ\n2 P <=> Q"), *arguments)
    assert f"P {p:.4f}" in done.stdout and done.stderr.count("\n") == 1 and "m:3" in done.stderr
    done = cli("infer", write("m", "P\nQ\n2 P ^ Q"), *arguments)
    assert "P 0.8808" in done.stdout and not done.stderr


@pytest.mark.parametrize(
    ("written", "clauses"),
    [
        ("2 R(x, y) => P(x) ^ Q(y)", "1 R(x, y) => P(x)\n1 R(x, y) => Q(y)"),
        ("2 P(x) ^ Q(x) ^ (R(x, y) v P(y))", "1 P(x) ^ Q(x)\n1 R(x, y) v P(y)"),
        ("2 FORALL y R(x, y)", "2 R(x, y)"),
        ("2 (EXIST y R(x, y)) <=> P(x)", "1 R(x, y) => P(x)\n1 P(x) => EXIST y R(x, y)"),
        ("4 EXIST x P(x) ^ Q(x)", "".join(f"1 {a}(A) v {b}(B)\n" for a in "PQ" for b in "PQ")),
        ("2 [P(x) <=> Q(x)]", "2 P(x) <=> Q(x)"),
    ],
)
def test_alchemy_shares_a_weight_among_clauses(written, clauses):
    model = lj.MLN.parse(HEAD + written, semantics="alchemy")
    assert model.weights.tolist() == [float(written[0])]
    same(model, lj.MLN.parse(HEAD + clauses))


def test_alchemy_learns_a_weight_for_each_clause(cli, write):
    data = write("e", "P(A)\nQ(A)\nP(B)\nQ(C)\nQ(D)\nt = {E}")
    done = cli(
        "learn",
        "-i",
        write("m", "P(t)\nQ(t)\nP(x) <=> Q(x)"),
        "-t",
        data,
        "-g",
        "-o",
        "out",
        "--semantics",
        "alchemy",
    )
    assert done.exit_code == 0 and set(lj.read("out").formulas[:2]) == {"!P(x) v Q(x)", "P(x) v !Q(x)"}


def test_alchemys_flags(cli, write):
    files = "-i", write("m", HEAD), "-e", write("e", "Q(A)\nR(A, A)"), "-f", write("q", "P(B)\n")
    assert "Closed predicates: R\n" in cli("infer", *files, "-ow", "Q", "-cw", "R").stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 " + "(" * 200 + "P(x)" + ")" * 200, "nested more than"),
        ("1 " + " v ".join(f"(P(C{i}) ^ Q(C{i}))" for i in range(20)), "over 4,096 clauses"),
        ("n = {1,...,99999999999}", "10,000,000 constants"),
        ('#include "m"', "makes a cycle"),
        ('#include "gone"', "does not exist"),
        ("log(0) P(x)", "finite number"),
        ("1e999 P(x)", "finite number"),
        ("1,5 P(x)", "not a comma"),
        ("__import__('os') P(x)", "undeclared|syntax"),
        ("1 P(x++)", "need integers, and A"),
        ("1 R(?x, x)", "add the \\?"),
        ("P(x) => Q(x)", "use lj.learn"),
        ("P(x) <=> Q(x).\nP(x) <=> !Q(x).", "no world satisfies"),
        ("n = {1,...,9000}\nS(n)\n1 x < y ^ S(x) ^ S(y)", "8.1e\\+07 cases"),
    ],
)
def test_refusals(write, text, message):
    with pytest.raises(lj.InputError, match=message):
        lj.infer(lj.read(write("m", HEAD + text), semantics="alchemy"))


@pytest.mark.parametrize(
    "text",
    [
        "t = {C}\nNAME = {A, B}\nP(NAME)\n1 P(x)",
        "P(NAME)\nNAME\t= {A, B}\n1 P(x)\nv !P(A)\nv\nP(B) v\nP(x)",
        "t = {A, B}\nP(t)\n1 P(x) ^ P(NAME) ^ x != NAME\n2 P(A)",
        "t = {A, B}\nP(t)\n1 P(x) ^ P(NAME) => x = NAME\n2 P(A)",
        "t = {A, B}\nP(t)\n1 P(A)\nNAME != x => !P(x) v !P(NAME).",
        "t = {1, 2}\nP(t)\n1 P(2)\nNAME + 1 = x => !P(x) v !P(NAME).",
        "t = {A, B}\nP(t)\n1 P(x) v x = NAME v\nP(NAME)",
    ],
)
def test_a_type_or_variable_named_v_does_not_join_lines(text):
    found, expected = (lj.infer(lj.MLN.parse(text.replace("NAME", name))) for name in "vw")
    assert found.exact and found.upper == pytest.approx(expected.upper)
