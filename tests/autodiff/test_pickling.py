"""A structure gives the same answers after it has been used, pickled and read back."""

import pickle

import numpy as np
import pytest

import lifted_jax as lj

pytestmark = pytest.mark.usefixtures("unoptimised")


def _network(text, people):
    return lj.MLN.parse(f"p = {{1, ..., {people}}}\nV(p)\nR(p, p)\n{text}")


def _ring():
    rng, places = np.random.default_rng(0), np.arange(6)
    return lj.FactorGraph(
        [2] * 6, [lj.Factors(np.c_[places, np.roll(places, 1)], rng.normal(size=(6, 2, 2)))]
    )


CASES = {
    "counting": (lambda: _network("0.1 V(x) ^ R(x, y) => V(y)\n1 EXIST y R(x, y)", 80), None),
    "recursion": (lambda: _network("0.3 R(x, x)\n#y[R(x, y)] = 1.\n#x[R(x, y)] = 1.", 30), lj.Exact()),
    "groups": (lambda: _network("0.01 V(x) ^ V(y)", 80).with_soft_evidence("V", np.arange(80) / 80), None),
    "elimination": (_ring, lj.Exact()),
    "bound": (_ring, lj.GDD()),
    "messages": (_ring, lj.BeliefPropagation()),
    "mean field": (_ring, lj.MeanField()),
}


@pytest.mark.parametrize("case", CASES)
def test_a_structure_survives_pickling(case):
    build, method = CASES[case]
    model = build()
    structure = lj.structure(model, method)
    key = "V" if isinstance(model, lj.MLN) else 0
    before = lj.marginals(model, structure, steps=5)[key]
    copy = pickle.loads(pickle.dumps(structure))
    assert copy.side == structure.side
    np.testing.assert_array_equal(lj.marginals(model, copy, steps=5)[key], before)
