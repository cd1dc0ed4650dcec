"""Rules that define a function by cases, against enumeration."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

import lifted_jax as lj

HEADER = """
    s = {A, B}\nd = {0,...,4}\nop = {Plus, Minus, Times}\nr = {-3,...,9}\nflag = {F}
    Digit(s, d!)\nOp(op!)\nResult(r!)\nOn(flag)
"""
BOTH = "Digit(A, a) ^ Digit(B, b) ^ "


def gives(value, r):
    return r == value or not -3 <= value <= 9


RULES = {
    "a rule for each operator": (
        ["Op(Plus) => Result(a + b)", "Op(Minus) => Result(a - b)", "Op(Times) => Result(a * b)"],
        lambda a, b, o, r, on: gives([a + b, a - b, a * b][o], r),
    ),
    "equations, which forbid what is out of range": (
        ["Op(Plus) ^ Result(t) => t = a + b", "Op(Times) ^ Result(t) => t = a * b"],
        lambda a, b, o, r, on: [r == a + b, True, r == a * b][o],
    ),
    "the operator as a variable": (
        ["Op(o) ^ o = Plus => Result(a + b)", "Op(o) ^ o != Plus => Result(2 * a)"],
        lambda a, b, o, r, on: gives(2 * a if o else a + b, r),
    ),
    "comparisons": (
        ["a >= b => Result(a - b)", "a < b => Result(b - a)"],
        lambda a, b, o, r, on: r == abs(a - b),
    ),
    "rules that overlap and disagree": (
        [
            "On(F) => Result(a + b)",
            "(Op(Minus) v Op(Times)) => Result(a * b)",
            "!On(F) ^ Digit(B, 0) => Result(a - 1)",
        ],
        lambda a, b, o, r, on: (
            (not on or r == a + b) and (o == 0 or gives(a * b, r)) and (on or b != 0 or r == a - 1)
        ),
    ),
}
EVIDENCE = {
    "Op(Times)": lambda w: w[2] == 2,
    "On(F)": lambda w: w[4] == 1,
    "Digit(A, 2)": lambda w: w[0] == 2,
}


def model_of(rules):
    return lj.MLN.parse(HEADER + "".join(f"{BOTH}{rule}.\n" for rule in rules))


@pytest.mark.parametrize("evidence", [None, *EVIDENCE])
@pytest.mark.parametrize("name", RULES)
def test_cases_agree_with_enumeration(name, evidence):
    (rules, holds), rng = RULES[name], np.random.default_rng(0)
    digits, results = rng.normal(size=(2, 5)), rng.normal(size=13)
    model = model_of(rules).with_soft_evidence("Digit", digits).with_soft_evidence("Result", results)
    worlds = itertools.product(range(5), range(5), range(3), range(-3, 10), range(2))
    worlds = [w for w in worlds if holds(*w) and (evidence is None or EVIDENCE[evidence](w))]
    right = logsumexp([digits[0, a] + digits[1, b] + results[r + 3] for a, b, _, r, _ in worlds])
    found = lj.infer(model.with_evidence({evidence: True}) if evidence else model, lj.Exact())
    assert found.upper == pytest.approx(right)


def test_evidence_that_breaks_a_case_names_its_rule():
    facts = dict.fromkeys(["Digit(A, 1)", "Digit(B, 2)", "Op(Minus)", "Result(3)"], True)
    with pytest.raises(lj.InputError, match="a - b"):
        lj.infer(model_of(RULES["a rule for each operator"][0]).with_evidence(facts))


def test_a_layer_looks_the_operators_up():
    layer = lj.Layer(model_of(RULES["comparisons"][0]), inputs=["Digit"])
    assert layer.side == "exact"
    assert layer(Digit=np.zeros((2, 5))).log_prob(Result=3 + 1) == pytest.approx(np.log(8 / 25), abs=1e-5)


def test_a_division_by_zero_leaves_a_wide_result_free():
    rules = "s = {A, B}\nd = {0,...,9}\nr = {0,...,199}\nDigit(s, d!)\nResult(r!)\nOp(s!)\n"
    rules += f"{BOTH}Op(A) => Result(a / b).\n{BOTH}Op(B) => Result(a * b)."
    scores, (a, b) = np.random.default_rng(0).normal(size=200), np.indices((10, 10))
    quotients = np.where(b == 0, logsumexp(scores), scores[a // np.maximum(b, 1)])
    layer = lj.Layer(lj.MLN.parse(rules), inputs=["Result"])
    assert layer(Result=scores).log_partition() == pytest.approx(
        logsumexp([quotients, scores[a * b]]), abs=1e-4
    )
