"""Bounds on a probability."""

import json
from pathlib import Path

import pytest
from oracle import random_case
from scipy.special import expit

import lifted_jax as lj


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["graph", "mln"])
def test_bounds_on_a_probability(kind, seed):
    case = random_case(kind, seed)
    name = next(iter(case.values))
    event, exact = (name, case.marginal(name)) if kind == "mln" else ((name, 0), case.marginal(name)[0])
    low, high = lj.probability_bounds(case.model, event, lj.GDD(), gap=1)
    assert low - 1e-9 <= exact <= high + 1e-9
    assert lj.probability_bounds(case.model, event) == pytest.approx((exact, exact), abs=1e-9)


def test_the_command_bounds_an_atom(cli, write):
    done = cli(
        "infer", write("m", "t = {A, B}\nP(t)\nQ(t)\n1 P(x)\n"), "-q", "Q", "--bound", "P(A)", "--json", "j"
    )
    assert "P(P(A)) is in [0.731059, 0.731059]" in done.stdout
    assert json.loads(Path("j").read_text())["probability_bounds"]["P(A)"] == pytest.approx([expit(1)] * 2)
