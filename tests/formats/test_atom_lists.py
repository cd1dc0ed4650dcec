"""Long runs of ground atoms mean what their lines mean one by one."""

import numpy as np
import pytest

import lifted_jax as lj
from lifted_jax._formats.mln import atom_lists

HEAD = "t = {C3, C1}\nP(t)\nR(t, u)\n1 R(x, y) => P(x)\n"
RNG = np.random.default_rng(0)
SOFT = [f"{w:.3e} {'!' * (i % 7 == 0)}P(C{i % 90})" for i, w in enumerate(RNG.normal(size=100))]
HARD = [f"{'!' * (i % 5 == 0)}R(c{i % 11},{' ' * (i % 2)}{i})" for i in range(100)]


def outcome(write, soft, hard):
    try:
        model = lj.read(write("m.mln", HEAD + "\n".join(soft)), write("e.db", "\n".join(hard)), query=["P"])
    except lj.InputError as error:
        return str(error)
    return model._theory.fingerprint, model._theory.domains, [part.tolist() for part in model._parts()]


@pytest.mark.parametrize(
    ("in_model", "in_database"),
    [
        ("", ""),
        ("0.5 P(x)", "P(C7) // why"),
        ('2 P("C5")', "0.3 R(c1, 1000)"),
        ("1e60 P(C1)", ""),
        ("1 P(C1, C2)", ""),
        ("#fixweight", "u = {a, b}"),
        ("", "R(c1)"),
        ("", "R(c0, 0)"),
    ],
)
def test_a_run_is_read_as_its_lines_are(write, monkeypatch, in_model, in_database):
    files = [*SOFT[:50], in_model, *SOFT[50:]], [*HARD[:50], in_database, *HARD[50:]]
    monkeypatch.setattr(atom_lists, "_MOST_LINES", 85)
    together = outcome(write, *files)
    monkeypatch.setattr(atom_lists, "_LEAST_LINES", np.inf)
    assert together == outcome(write, *files)


@pytest.mark.parametrize(
    "between", ["", "R(x, 1)", "?R(C1, 777)", "R(C0, 0)", "R(C1)", "v P(C1)", "#fixweight", "1 P(C2)"]
)
@pytest.mark.parametrize("dialect", ["", "// lifted-jax: dialect lomrf"])
def test_facts_in_a_model_are_read_as_their_lines_are(write, monkeypatch, between, dialect):
    facts = [line.replace("c", "C").replace("C2", '"c2"') for line in HARD]
    lines = [dialect, *facts[:50], between, *facts[50:], *SOFT]
    together = outcome(write, lines, [])
    monkeypatch.setattr(atom_lists, "_LEAST_LINES", np.inf)
    assert together == outcome(write, [f"{line} // apart" for line in lines], [])


def test_only_the_lines_beside_a_run_are_left():
    taken = []
    numbered = enumerate(["P(A)", *HARD, "P(B)"], 1)
    left = atom_lists.beside_lists(numbered, False, lambda atoms: not taken.append(atoms))
    assert list(left) == [(1, "P(A)"), (102, "P(B)")]
    assert [(atoms.name, atoms.arity, atoms.lines[0], atoms.negated.sum()) for atoms in taken] == [
        ("R", 2, 2, 20)
    ]
