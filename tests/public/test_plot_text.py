"""A user's text stays text in every plot. Matplotlib cannot draw these names as mathematics."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import lifted_jax as lj

NAMES = ["$_$", "_a$\\b$"]


def drawn(plot, *arguments):
    ax = plot(*arguments, ax=Figure().add_subplot())
    ax.figure.draw_without_rendering()
    return ax


def test_a_legend_has_every_label(smokers):
    ax = drawn(lj.plot.interval, dict.fromkeys(NAMES, lj.infer(smokers)))
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == NAMES


@pytest.mark.parametrize("count", [2, 20])
def test_variables_and_states(count):
    names = [f"$_{i}_$" for i in range(count)]
    unary = lj.Factors(np.arange(count)[:, None], np.zeros(2))
    graph = lj.FactorGraph([2] * count, [unary], names=names, states=[NAMES] * count)
    assert drawn(lj.plot.marginals, lj.infer(graph)).get_yticklabels()[0].get_text().startswith(names[0])


@pytest.mark.parametrize("predicate", [None, "S", "K"])
def test_constants(predicate):
    result = lj.infer(lj.MLN.parse('p = {"$_$", "$^$"}\nS(p)\nK(p, p)\n1 K(x, y) ^ S(x)'))
    assert any(
        "$_$" in text.get_text() for text in drawn(lj.plot.marginals, result, predicate).get_yticklabels()
    )
