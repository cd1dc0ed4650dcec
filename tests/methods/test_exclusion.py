"""Cliques of variables that exclude one another, against enumeration."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import factor_case, people
from properties import among, examples, slack
from solvers import Only

import lifted_jax as lj
from lifted_jax._methods.exclusion.solver import Exclusion


def topics(seed, penalty, scale):
    """Cliques of 3, 3 and 4, and two other variables, with links of either sign among them."""
    rng = np.random.default_rng(seed)
    name = rng.permutation(12)
    inner = [pair for clique in np.split(name[:10], [3, 6]) for pair in itertools.combinations(clique, 2)]
    outer = [pair for pair in itertools.combinations(name, 2) if pair not in inner and rng.random() < 0.3]
    factors = [([(v,)], scale * rng.normal(size=2)) for v in range(12)]
    factors += [([pair], rng.uniform(-1, 1, (2, 2)) + np.diag([0, penalty])) for pair in inner]
    factors += [([pair], rng.uniform(-1.9, 1.9, (2, 2)) + np.eye(2) * scale * rng.random()) for pair in outer]
    return factor_case([2] * 12, factors)


@examples(40)
@given(
    seed=st.integers(0, 2**32 - 1),
    penalty=among(-12, -30, -1e30, -np.inf),
    scale=among(1, 10, 1e4),
    entries=among(None, 300),
)
def test_the_bounds_hold(seed, penalty, scale, entries):
    case = topics(seed, penalty, scale)
    result, value = lj.infer(case.model, Only(Exclusion()), max_entries=entries), case.value("sum")
    assert result.lower - slack(value) <= value <= result.upper + slack(value)
    if penalty <= -1e30 and entries is None and scale < 1e4:
        assert result.exact
        np.testing.assert_allclose(result.marginals[3], case.marginal(3), atol=1e-9)


def test_the_default_bounds_topics_by_exclusion_as_it_would_a_categorical_variable():
    def model(argument, rule):
        text = f"topic = {{1,...,12}}\nIs(person, topic{argument})\n*Cites(person, person)\n0.5 Is(x, 1)\n"
        text += f"1 Cites(x, y) ^ Is(x, t) ^ Is(y, t)\n{rule}"
        ring = [(i, (i + 1) % 30) for i in range(30)]
        return lj.MLN.parse(people(30) + text).with_evidence("Cites", true=ring)

    # A large reward for each topic stands in for "at least one".
    found = lj.infer(model("", "30 Is(x, t)\n-60 Is(x, s) ^ Is(x, t) ^ s != t"), gap=1e-3)
    assert found.upper_from == "cliques"
    assert found.upper == pytest.approx(lj.infer(model("!", "")).upper + 30 * 30, abs=1e-3)


@pytest.mark.parametrize("size", [30, 600])
def test_cliques_go_before_slow_exact_methods_and_contracted_rules(size):
    text = "topic = {1,...,14}\nIs(person, topic)\n*Cites(person, person)\n0.5 Is(x, 1)\n"
    text += "1 Cites(x, y) ^ Is(x, t) ^ Is(y, t)\n!(Is(x, s) ^ Is(x, t) ^ s != t)."
    ring = [(i, (i + 1) % size) for i in range(size)]
    found = lj.infer(lj.MLN.parse(people(size) + text).with_evidence("Cites", true=ring))
    assert found.exact and [each.event for each in found.trace if each.event != "moves"] == [
        "range",
        "eliminate",
    ]
    assert found.upper_from == "cliques"
