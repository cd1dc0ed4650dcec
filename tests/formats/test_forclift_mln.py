"""Forclift's Markov logic files, against enumeration by the format's own meaning, and against closed forms."""

import itertools
import math
import operator
import random

import numpy as np
import pytest
from scipy.special import logsumexp

import lifted_jax as lj

ARITY = {"rain": 0, "p": 1, "r": 2}
CONNECT = {"^": operator.and_, "v": operator.or_, "=>": operator.le, "<=": operator.ge, "<=>": operator.eq}


def model(tmp_path, text, evidence=None):
    (tmp_path / "model.mln").write_text(text)
    if evidence:
        (tmp_path / "facts.db").write_text(evidence)
    return lj.read(tmp_path / "model.mln", evidence and tmp_path / "facts.db")


def drawn(seed):
    """A random file on two constants, and the log weight of each world."""
    rng = random.Random(seed)
    atoms = [(name, row) for name, arity in ARITY.items() for row in itertools.product((0, 1), repeat=arity)]
    worlds = np.arange(2 ** len(atoms))
    truth = {atom: worlds >> i & 1 == 1 for i, atom in enumerate(atoms)}

    def formula(depth):
        if not depth:
            name, sign = rng.choice(list(ARITY)), rng.choice(["", "!"])
            terms = rng.choices("xy", k=ARITY[name])
            text = f"{sign}{name}({','.join(terms)})" if terms else sign + name
            return text, lambda at: truth[name, tuple(at[term] for term in terms)] ^ bool(sign)
        connective = rng.choice([*CONNECT, "<="])
        parts = [formula(rng.randrange(depth)) for _ in range(rng.choice([2, 3]))]

        def holds(at):
            values = [own(at) for _, own in parts]
            first, *rest = values[::-1] if connective == "<=" else values
            for value in rest:
                first = CONNECT["=>" if connective == "<=" else connective](first, value)
            return first

        return "(" + f" {connective} ".join(text for text, _ in parts) + ")", holds

    lines, scores = [rng.choice(["t = 2 {A}", "t=2{A, B}"])], np.zeros(len(worlds))
    for name, arity in ARITY.items():
        true, false = rng.choice([0.5, 1, 3]), rng.choice([1, 2])
        lines.append(f"{name}{'(' + ', '.join('t' * arity) + ')' if arity else ''} {true} {false}")
        scores += sum(np.log(np.where(own, true, false)) for atom, own in truth.items() if atom[0] == name)
    for is_hard in (False, rng.random() < 0.5):
        (text, holds), weight = formula(2), round(rng.uniform(-2, 2), 2)
        constraints = rng.sample(["x != y", "y != A", "x ≠ A"], rng.randint(0, 2))
        whole = ", ".join([f"r(x,y) v {text}", *constraints])
        lines.append(f"{whole}." if is_hard else f"{weight} {whole}")
        for x, y in itertools.product((0, 1), repeat=2):
            at = {"x": x, "y": y, "A": 0}
            if all(at[own[0]] != at[own[-1]] for own in constraints):
                true = truth["r", (x, y)] | holds(at)
                scores += np.where(true, 0, -np.inf) if is_hard else weight * true
    return "\n".join(lines), scores


@pytest.mark.parametrize("seed", range(12))
def test_a_random_file_agrees_with_enumeration(tmp_path, seed):
    text, scores = drawn(seed)
    assert lj.infer(model(tmp_path, text)).upper == pytest.approx(logsumexp(scores)), text


@pytest.mark.parametrize(
    ("text", "z"),
    [
        ("p(t) 3 0.5\nt = {A, B}", 3.5**2),
        ("t = 3 {}\np(t) 2 0", 8),
        ("t = {A}\np(t)\nq(t)\nq(x) <= p(x).", 3),
        ("t = 2 {}\np(t)\nwet <= p(x).", 5),
        ("t = 3 {}\nr(t, t)\nexist y r(x, y), x != y.", 6**3),
        ("t = {young, old}\nyoung = 2 {}\nold = 3 {}\np(t)\n1 p(x), x in old", 4 * (1 + math.e) ** 3),
        ("t = {1, 2}\np(t)\np(x) ^ x <= y => p(y).", 3),  # a comparison is no mark
    ],
)
def test_closed_forms(tmp_path, text, z):
    read = model(tmp_path, text)
    assert lj.infer(read).upper == pytest.approx(math.log(z))
    lj.write(read, tmp_path / "again.mln")
    assert lj.infer(lj.read(tmp_path / "again.mln")).upper == pytest.approx(math.log(z))


@pytest.mark.parametrize(
    ("text", "evidence", "message"),
    [
        ("t = 1 {A, B}\np(t)", None, ":1: t lists 2 constants, but its size is 1"),
        ("t = 99999999999 {}\np(t)", None, ":1: the domain t takes the model past the limit"),
        ("t = 2 {}\np(t) 1 -1", None, ":2: the factor -1 is negative"),
        ("t = 2 {}\np(t)\n1 p(x), x != y", None, ":3: y in 'x != y' is no variable"),
        ("t = 2 {}\np(t)\n1 p(x), x in u", None, ":3: u is no domain"),
        ("t = 2 {}\np(t)\n1 p(x) <= p(y) => p(x)", None, ":3: a formula has both => and <="),
        ("t = 2 {A}\np(t)", "p(Bo)", "Bo, which is not among the 2 constants"),
    ],
)
def test_a_damaged_file_gets_one_message(tmp_path, text, evidence, message):
    with pytest.raises(lj.InputError, match=message):
        model(tmp_path, text, evidence)
