"""DIMACS CNF files, against enumeration."""

import gzip
import itertools
import math

import numpy as np
import pytest

import lifted_jax as lj
from lifted_jax._errors import LimitError
from lifted_jax._formats import dimacs


def weighted_worlds(clauses, weights):
    worlds = np.array(list(itertools.product((0, 1), repeat=len(weights))))
    mass = weights[np.arange(len(weights)), worlds].prod(1)
    for clause in clauses:
        mass = mass * (worlds[:, np.abs(clause) - 1] == (clause > 0)).any(1)
    return worlds, mass


@pytest.mark.parametrize("seed", range(16))
def test_a_random_formula_has_its_weighted_count(write, monkeypatch, seed):
    rng, count = np.random.default_rng(seed), 9
    monkeypatch.setattr(dimacs, "_ENTRIES", (0, 2**20)[seed % 2])
    signed = lambda variables: variables * rng.choice([-1, 1], len(variables))  # noqa: E731
    clauses = [signed(rng.integers(1, count + 1, rng.integers(2, 7))) for _ in range(6)]
    clauses += [signed(1 + rng.permutation(count)[:width]) for width in (1, 5, 5, 7, 9)]
    weights, lines = np.ones((count, 2)), []
    for variable in rng.permutation(count)[: seed % 5]:
        top, is_alone = int(rng.integers(1, 8)), rng.random() < 0.5
        weights[variable] = 1 - top / 8 if is_alone else 2.5, top / 8
        lines += [f"c p weight {variable + 1} {top}/8 0"] + [f"c p weight {-variable - 1} 25e-1 0"] * (
            not is_alone
        )
    gaps = [" ", "\t", "\n", " \r\n", "\nc 1 2 0\n"]
    body = "".join(f"{literal}{rng.choice(gaps)}" for clause in clauses for literal in (*clause, 0))
    ending = rng.choice(["", "\n%\n0\n\n", "\n0\n"])
    text = "\n".join(
        ["c t wmc", *lines[:1], f"p cnf {count} {len(clauses)}", *lines[1:], body + ending]
    ).encode()
    result = lj.infer(lj.read(write("m", gzip.compress(text) if seed % 3 else text)))
    worlds, mass = weighted_worlds(clauses, weights)
    assert result.upper == pytest.approx(math.log(mass.sum())) == result.lower
    np.testing.assert_allclose(
        [result.marginals[v][1] for v in range(count)], mass @ worlds / mass.sum(), atol=1e-9
    )


def test_a_wide_clause_is_small(write):
    graph = lj.read(
        write("m", b"p cnf 300 1\n" + b" ".join(b"%d" % (k * (-1) ** k) for k in range(1, 301)) + b" 0")
    )
    assert sum(table.size for table in graph.tables) < 50
    broken = {variable: 1 - variable % 2 for variable in range(298)}
    assert lj.infer(graph.with_evidence(broken)).upper == pytest.approx(math.log(3))


def test_the_factors_join_another_graph(write):
    factors = lj.read(
        write("m", b"p cnf 15 1\n" + b" ".join(b"%d" % k for k in range(1, 16)) + b" 0")
    ).factors
    assert math.exp(lj.infer(lj.FactorGraph([2] * 15, factors)).upper) == pytest.approx(2**15 - 1)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("p cnf 3 0\n", 8),
        ("p cnf 0 0", 1),
        ("p cnf 2 1\n1 -1 0", 4),
        ("p cnf 2 1\nc p show 2 1 0\n1 1 2 0", 3),
    ],
)
def test_small_formulas(write, text, count):
    assert math.exp(lj.infer(lj.read(write("m", text.encode()))).upper) == pytest.approx(count)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("c\np cnf 2\n1 0", "m:2: syntax error: expected `p cnf"),
        ("p cnf 2 3\n1 2 0\n-1", "m:3: the file ends after 2 of its 3 clauses"),
        ("p cnf 2 1\n1 2 0\n-1 0", "m:1: the header states 1 clauses"),
        ("p cnf 2 1\nc\n1 -3 0", "m:3: the literal -3 is past"),
        ("p cnf 2 1\n1 2.5 0", "m:2: syntax error: expected a literal"),
        ("p cnf 2 1\nx1 2 0", "m:2: XOR"),
        ("p cnf 2 1\nw 1 0.3\n1 2 0", "m:2: Cachet"),
        ("p cnf 1 0\nc weights 0.3 0.7", "m:2: miniC2D"),
        ("p cnf 2 1\nc p show 1 0\n1 2 0", "m:2: projected counting"),
        ("p cnf 2 0\nc p weight 1 -0.5 0", "m:2: a weight must be"),
        ("p cnf 2 0\nc p weight 1 1/0 0", "m:2: a weight must be"),
        ("p cnf 2 0\nc p weight 1 3 0", "m:2: the weight of 1 is over 1"),
        ("p cnf 2 0\nc p weight 3 0.5 0", "m:2: the literal 3 is not"),
        ("p cnf 2 0\nc p weight 1 0.5 0\nc p weight 1 0.6 0", "m:3: the literal 1 has two weights"),
        ("p cnf 99999999999 0", "m:1: .* the limit is"),
    ],
)
def test_a_damaged_file_has_one_message(write, text, message):
    with pytest.raises((lj.InputError, LimitError), match=f"^{message}"):
        lj.read(write("m", text.encode()))


def test_the_empty_clause_leaves_no_world(write):
    with pytest.raises(lj.InputError, match="no world satisfies"):
        lj.infer(lj.read(write("m", b"p cnf 2 2\n1 2 0\n0\n")))
