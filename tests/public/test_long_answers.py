"""The long form of answers, and what is written of a predicate that is too large to list."""

import json
from pathlib import Path

import numpy as np
import pytest

import lifted_jax as lj
from lifted_jax._models.atoms import Atoms
from lifted_jax._rules.tying import Numbers, Tying
from lifted_jax._solve.marginals import Marginals
from lifted_jax._solve.tied_beliefs import tied_beliefs

RULES = "F(p, p)\nS(p)\n{unary} F(x, y)\n{link} F(x, y) ^ S(x) ^ S(y)\n"


def _rows(frame):
    return {tuple(map(int, row[:2])): row[2] for row in frame.itertuples(index=False)}


@pytest.mark.parametrize(("method", "size"), [(None, 4), (None, 60), (lj.BeliefPropagation(), 60)])
def test_the_long_form_has_the_entries_of_the_array_above_a_level(method, size):
    model = lj.MLN.parse(f"p = {{0,...,{size - 1}}}\n" + RULES.format(unary=-4, link=0.1), query=["F", "S"])
    model = model.with_data(facts={"S": [0, 1], "F": [(2, 3)]})
    found = lj.infer(model, method, time_limit=20, gap=1e3).marginals
    whole = found["F"]
    for level in (None, 0.0, 0.0185, 0.5):
        kept = np.argwhere(whole > (-1 if level is None else level))
        rows = _rows(found.to_pandas("F", long=True, above=level))
        assert rows == pytest.approx({(i, j): whole[i, j] for i, j in kept.tolist()})
    with pytest.raises(lj.InputError, match="long=True"):
        found.to_pandas("F", above=0.5)


def test_tied_beliefs_list_only_the_likely_among_ten_billion_atoms():
    size = 100_000
    model = lj.MLN.parse(f"p = {{0,...,{size - 1}}}\nF(p, p)\n-1 F(x, y)")
    atoms, classes = Atoms(model._theory), (np.arange(size) < 2).astype(np.int64)
    tying = Tying((size, size), (classes, classes), np.array([1, 7 * size + 8]))
    chances = Numbers(np.array([[1e-9, 1e-9], [1e-9, 0.3]]), np.array([1e-5, 0.9]))
    found = Marginals(model, atoms, tied_beliefs(atoms, {"F": tying}, {"F": chances}, "a test"))
    rows = _rows(found.to_pandas("F", long=True, above=0.001))
    assert rows == {(0, 0): 0.3, (1, 0): 0.3, (1, 1): 0.3, (7, 8): 0.9}
    with pytest.raises(lj.InputError, match="atoms above"):
        found.to_pandas("F", long=True, above=0)


@pytest.mark.parametrize("task", ["sum", "map"])
def test_the_command_writes_the_likely_atoms_of_a_large_predicate(cli, write, task):
    rules = write("a.mln", "p = {0,...,19999}\n" + RULES.format(unary=-12, link=13))
    facts = write("a.db", "S(0)\nS(1)\nF(5, 6)\n")
    done = cli("infer", rules, "-e", facts, "-q", "F", "--task", task, "--json", "a.json", "-r", "a.txt")
    assert done.exit_code == 0 and "too many atoms to list" in done.output
    written = json.loads(Path("a.json").read_text())
    value, level = (1 / (1 + np.exp(-1)), 0.001) if task == "sum" else (1, 0)
    expected = {f"F({i},{j})": value for i in range(2) for j in range(2)}
    assert written["marginals" if task == "sum" else "assignment"] == pytest.approx(expected)
    assert written["listed_above"] == {"F": level}
    assert [line.split()[0] for line in Path("a.txt").read_text().splitlines()] == list(expected)
