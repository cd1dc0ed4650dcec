"""Formulas that must not become tables or be walked tuple by tuple, against closed forms."""

import numpy as np
import pytest

import lifted_jax as lj


def people(count):
    return f"person = {{{', '.join(f'P{i}' for i in range(count))}}}\n"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (
            "30 EXIST x P(x)",
            np.logaddexp(30 + 68 * np.log1p(np.exp(-3)) + np.log1p(-((1 + np.exp(-3)) ** -68)), 0),
        ),
        ("exist x P(x).", np.log((1 + np.exp(-3)) ** 68 - 1)),
        ("210 ForAll x P(x)", np.logaddexp(68 * np.log1p(np.exp(-3)), 6 + np.log1p(-np.exp(-210)))),
    ],
)
def test_a_wide_clause_costs_little_and_is_exact(rule, expected):
    result = lj.infer(lj.MLN.parse(people(68) + f"P(person)\n-3 P(x)\n{rule}"), lj.GDD())
    assert result.lower - 1e-9 <= expected <= result.upper + 1e-9
    assert result.trace[-1].cost < 2000


def test_a_wide_part_inside_an_equivalence():
    model = lj.MLN.parse(people(12) + "P(person)\nT\n1.5 T <=> (EXIST x P(x))\n-1 P(x)\n0.3 T")
    none, some = 1.0, (1 + np.exp(-1)) ** 12 - 1
    expected = np.log(none * (np.exp(1.5) + np.exp(0.3)) + some * (1 + np.exp(1.8)))
    result = lj.infer(model, lj.GDD(), gap=1e-3)
    assert expected - 3 < result.lower <= expected <= result.upper + 1e-9 < expected + 3


def test_cost_follows_the_undecided_groundings():
    count = 100_000  # 10^15 tuples
    text = people(count) + "*F(person, person)\nS(person)\n0.5 F(x, y) ^ F(y, z) ^ S(x) => S(z)"
    model = lj.MLN.parse(text).with_evidence("F", true=[(0, 1), (1, 2)])
    result = lj.infer(model, lj.GDD())
    expected = 0.5 * (count**3 - 1) + (count - 2) * np.log(2) + np.log(3 * np.exp(0.5) + 1)
    assert result.upper == pytest.approx(expected, rel=1e-15)
    assert result.marginals["S(P2)"] == pytest.approx(2 * np.exp(0.5) / (3 * np.exp(0.5) + 1))


def test_too_many_groundings_are_refused_with_the_formula():
    text = people(1000) + "F(person, person)\n1 F(x, y) ^ F(y, z) => F(x, z)"
    with pytest.raises(lj.InputError, match=r":3: this formula needs 1e\+09 groundings"):
        lj.infer(lj.MLN.parse(text), lj.GDD())


@pytest.mark.parametrize("rules", ["P(x).\n!P(P0).", "(P(x) <=> !P(y)) v x = y."])
def test_a_model_that_no_world_satisfies_is_reported(rules):
    with pytest.raises(lj.InputError, match="contradictory"):
        lj.infer(lj.MLN.parse(people(3) + "P(person)\n" + rules))
