import gzip
import os
import random

import numpy as np
import pytest

import lifted_jax as lj
from lifted_jax import _limits

MODEL = """// A comment
person = {Anna, Bob}
Smokes(person)
Friends(person, person)
/* another */
1.5 Friends(x, y) ^ Smokes(x) => Smokes(y)
0.7 Smokes(Anna)
"""
EVIDENCE = "Friends(Anna, Bob)\nFriends(Bob, Zoë)\n!Smokes(Zoë)\n"
UAI = "MARKOV\n2\n2 3\n2\n1 0\n2 0 1\n\n2\n1 2\n6\n1 2 3\n4 5 0\n"
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "tabs": lambda text: text.replace(" ", " \t").replace("\n", "  \n\n").encode(),
    "unended": lambda text: text.rstrip().encode(),
}


def ln_z(model):
    result = lj.infer(model)
    assert result.exact
    return result.upper


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_the_way_a_file_is_saved_makes_no_difference(write, save):
    model = lj.read(write("a", save(MODEL)), write("b", save(EVIDENCE)), query="Smokes")
    assert model.domains["person"] == ("Anna", "Bob", "Zoë")
    worlds = [0.7 * a - 1.5 * (a > b) - 1.5 * b for a in (0, 1) for b in (0, 1)]
    assert ln_z(model) == pytest.approx(13.5 + np.logaddexp.reduce(worlds))
    assert ln_z(lj.read(write("c", save(UAI)))) == pytest.approx(np.log(24))


@pytest.mark.parametrize("evidence", ["1 1 0", "1\n1 1 0\n", "1\n1\n1 0"])
def test_uai_evidence_with_or_without_a_sample_count(write, evidence):
    assert ln_z(lj.read(write("m", UAI), write("e", evidence))) == pytest.approx(np.log(9))


def test_bayes_tables_are_taken_as_written(write):
    with pytest.warns(
        UserWarning, match="neither the standard order nor pgmpy's .a row of factor 1 sums to 9"
    ):
        assert ln_z(lj.read(write("m", UAI.replace("MARKOV", "BAYES")))) == pytest.approx(np.log(24))


@pytest.mark.parametrize(
    ("options", "closed"),
    [
        ({}, ()),
        ({"query": "Smokes"}, ("Friends",)),
        ({"query": "Friends(Anna, Bob)"}, ("Smokes",)),
        ({"query": "Smokes", "open": "Friends"}, ()),
        ({"closed": ["Smokes"]}, ("Smokes",)),
    ],
)
def test_open_and_closed_predicates(write, options, closed):
    assert lj.read(write("m", MODEL), write("e", EVIDENCE), **options).closed == closed


def test_soft_evidence_is_no_weight_and_closes_nothing(write):
    model = lj.read(write("m", "P(t)\nQ(t)\nR\n2 R\n0.5 P(1)"), write("e", "0.75 Q(1)\n"), query="P,R")
    assert (model.formulas, model.closed) == (("R",), ())
    assert lj.infer(model).marginals["Q(1)"] == pytest.approx(0.75)


def test_precedence_of_connectives():
    model = lj.MLN.parse("A\nB\nC\n1 !A ^ B v C => A <=> B")
    worlds = np.indices((2, 2, 2)).reshape(3, -1).T.astype(bool)
    scores = [((not ((not a and b) or c)) or a) == b for a, b, c in worlds]
    assert ln_z(model) == pytest.approx(np.logaddexp.reduce(np.array(scores, float)))


@pytest.mark.parametrize(
    ("text", "z"),
    [
        ("MARKOV 2 2 3 2  2 1 0  2 1 0  6 1 2 3 4 5 6  6 1 0 1 0 1 0", 9),  # unsorted, and twice
        ("MARKOV 1 2 1  2 0 0  4 1 2 3 4", 5),  # a variable twice in a scope
        ("MARKOV 3 2 1 5 2  0  2 1 0  1 7  2 1 2", 105),  # an empty scope, one state, an unused variable
        ("# by hand\nc too\nMARKOV // kind\n1 2 1 1 0\n% now tables\n2 1 2 # done", 3),
        ("MARKOV 1 2 2 1 0 1 0  2 1e-400 0  2 2e400 1", 2),
    ],
)
def test_uai_oddities(write, text, z):
    assert ln_z(lj.read(write("m", text))) == pytest.approx(np.log(z))


def test_stray_tokens_after_a_uai_model(write):
    with pytest.warns(UserWarning, match="m:13: ignored 2 tokens"):
        assert ln_z(lj.read(write("m", UAI + "0 END"))) == pytest.approx(np.log(24))


def test_log_space_uai(write):
    assert ln_z(lj.read(write("m.uai.LG", "MARKOV 1 3 1 1 0 3 -2000 -inf -2000"))) == pytest.approx(
        np.log(2) - 2000
    )


def test_limits_come_before_allocation(write, monkeypatch):
    with pytest.raises(lj.InputError, match="factor 0 takes the model past"):
        lj.read(write("m", "MARKOV 2 99999 99999 1 2 0 1"))
    monkeypatch.setattr(_limits, "UNPACKED_BYTES", 1000)
    with pytest.raises(lj.InputError, match="unpacks to over"):
        lj.read(write("m", gzip.compress(b" " * 1001)))


SAMPLES = [
    (MODEL, EVIDENCE),
    (UAI, "1 1 0"),
    (
        'time = {1,...,3}\nt next(t)\n*H(t, time)\nK(t, c!)\nc = {"a b", 2}\nlog(2/3) H(next(x), s++) => K(x, +y)\n'
        "EXIST x K(x, 2), s < 2 => H(x, s).\n#fixweight\n-1 #x[K(x, 2)] > 1\n",
        "B = next(A)\n0.5 H(A, 1)\n?H(B, 2)\n!K(A, 2)\nt = {C}\n",
    ),
]
PIECES = [
    *'()[]{}!?^v=<>+-*/%,.#"|_ \n0129eE\0é',
    "=>",
    "/*",
    "...",
    "EXIST ",
    "nan",
    "-1",
    "1e308",
    "---\n",
    "9" * 20,
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("LIFTED_JAX_SEEDS", "6"))))
def test_mutated_files_end_in_a_result_or_a_message(cli, write, seed):
    rng = random.Random(seed)
    for _ in range(100):
        texts = list(rng.choice(SAMPLES))
        for which in rng.choices([0, 0, 1], k=rng.randint(1, 2)):
            text = texts[which]
            at, other = rng.randrange(len(text) + 1), rng.randrange(len(text) + 1)
            new = rng.choice(["", rng.choice(PIECES), rng.choice(PIECES), text[other : other + 8]])
            texts[which] = text[:at] + new + text[at + rng.choice([0, 1, 1, 5]) :]
        options = "--semantics", rng.choice(["formula", "alchemy"]), "--json", "j", "-r", "r"
        done = cli("infer", write("m", texts[0]), "-e", write("e", texts[1]), *options)
        assert done.exit_code == 0 or (done.exit_code == 2 and done.stderr), texts
