"""A checkpoint is for one model."""

import itertools
import json
import os
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest

import lifted_jax as lj
from lifted_jax._solve.digests import digest, first_digest, shares_first_digest


def small_graphs():
    """Each way to lay a few variables out as the scopes of some tables of ones."""
    for shape, length in itertools.product(
        [(), (2,), (1, 2), (2, 2), (4, 2), (2, 2, 2), (3, 2, 2)], range(7)
    ):
        for count, arity in itertools.product(range(1, 7), range(4)):
            if count * arity == length:
                try:
                    yield lj.FactorGraph(
                        [2] * 6, [lj.Factors(np.arange(length).reshape(count, arity), np.ones(shape))]
                    )
                except lj.InputError:
                    continue


def test_graphs_that_differ_only_in_layout_have_different_digests():
    graphs, alike = list(small_graphs()), defaultdict(list)
    assert len(set(map(digest, graphs))) == len(graphs)
    for graph in graphs:
        alike[first_digest(graph)].append(graph)
    twins = [graph for same in alike.values() if len(same) > 1 for graph in same]
    assert twins and all(map(shares_first_digest, twins))


@pytest.mark.parametrize(
    ("head", "one", "other"),
    [
        ('t = {"a b", "ab"}\nP(t)\n2 P("ab")\n', '1 P("a b") ^ P(x)', '1 P("ab") ^ P(x)'),
        ("A\nB\nAvB\n", "1 A v B", "1 AvB"),
    ],
)
def test_a_space_that_matters_makes_another_model(tmp_path, head, one, other):
    lj.infer(model := lj.MLN.parse(head + one), checkpoint=tmp_path / "c")
    assert shares_first_digest(model)
    with pytest.raises(lj.InputError, match="another model"):
        lj.infer(lj.MLN.parse(head + other), resume=tmp_path / "c")
    assert lj.infer(lj.MLN.parse(head + one.replace("1 ", "1   ")), resume=tmp_path / "c", time_limit=0).exact


def test_a_checkpoint_of_another_reading_is_not_believed(tmp_path):
    model = lj.MLN.parse("t = {A}\nP(t)\n1 P(x)")
    lj.infer(model, checkpoint=(path := tmp_path / "c.npz"))
    arrays = dict(np.load(path))
    header = json.loads(arrays["header"].tobytes()) | {"reading": "other", "lower": 9.0, "upper": 9.0}
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    assert lj.infer(model, resume=path).upper == pytest.approx(np.log1p(np.e))


def test_every_process_names_a_model_alike(write):
    formulas = (
        "1 K(x, y) ^ S(y) <=> S(x) v K(z, x)\n2 EXIST u, w K(u, w) ^ K(w, x) ^ u + 1 < w\n1 K(x, +y) => S(x)"
    )
    write("m", f"t = {{1, 2}}\nS(t)\nK(t, t)\n{formulas}")
    program = (
        "from lifted_jax._formats.read import read; from lifted_jax._solve.digests import digest, reading\n"
        "for kind in 'formula', 'alchemy': print(digest(m := read('m', semantics=kind)), reading(m))"
    )
    command = [sys.executable, "-c", program]
    assert len({subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": s}) for s in "123"}) == 1
