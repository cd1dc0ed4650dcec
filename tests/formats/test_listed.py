"""The declaration `listed`, against models that state the same facts twice."""

import numpy as np
import pytest

import lifted_jax as lj

RULES = "1.5 Was(x, y) ^ Was(y, z) ^ x != y ^ y != z => Knows(x, z)\n-2 Knows(x, y)\n"
HEAD = "p = {A, B, C, D}\nKnows(p, p)\n"
LISTED, TWICE = f"{HEAD}listed Was = Knows\n{RULES}", f"{HEAD}*Was(p, p)\n{RULES}"
PAIRS = [("A", "B"), ("B", "C"), ("A", "C"), ("C", "D")]


def _agree(model, pairs):
    twice = lj.MLN.parse(TWICE).with_data(facts={"Knows": pairs, "Was": pairs})
    assert "Was" in model.closed
    np.testing.assert_allclose(lj.infer(model).upper, lj.infer(twice).upper)


def test_it_follows_the_evidence_and_is_written(tmp_path):
    model = lj.MLN.parse(LISTED + "Knows(A, B)").with_data(facts={"Knows": PAIRS[1:]})
    _agree(model, PAIRS)
    _agree(model.without_evidence("Knows(A, B)"), PAIRS[1:])
    _agree(model.with_evidence({"Knows(D, A)": True}), [*PAIRS, ("D", "A")])
    lj.write(model, tmp_path / "m.mln", tmp_path / "m.db")
    assert "Was" not in (tmp_path / "m.db").read_text()
    _agree(lj.read(tmp_path / "m.mln", tmp_path / "m.db", query=["Knows", "Was"]), PAIRS)
    _agree(lj.read(tmp_path / "m.mln"), PAIRS[:1])


def test_each_training_database_has_its_own():
    parts = PAIRS, [("D", "B"), ("B", "A")]
    fitted = lj.learn(lj.MLN.parse(LISTED), [{"Knows": own} for own in parts], query="Knows")
    twice = lj.learn(lj.MLN.parse(TWICE), [{"Knows": own, "Was": own} for own in parts], query="Knows")
    np.testing.assert_allclose(fitted.weights, twice.weights, atol=1e-3)
    _agree(fitted.with_weights([1.5, -2]).with_data(facts={"Knows": PAIRS}), PAIRS)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("listed Old = Likes", {}, "declared before it"),
        ("listed Knows = Was", {}, "already declared"),
        ("Was(A, B)", {}, "no evidence of its own"),
        ("Was(x, y) :- Knows(y, x).", {}, "no rule can derive it"),
        ("", {"open": "Was"}, "always closed"),
    ],
)
def test_misuse_is_refused(text, options, cause):
    with pytest.raises(lj.InputError, match=cause):
        lj.MLN.parse(LISTED + text, **options)
