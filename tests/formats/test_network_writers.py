"""Networks in XMLBIF, and in UAI as pyAgrum and pgmpy order it, against the tables that were written."""

import itertools
import random
import warnings
from xml.sax.saxutils import escape

import numpy as np
import pytest

import lifted_jax as lj

STATES = ["'(-inf-4.5]'", "a & b", "<5", "été", '5"', "[1;2["]
DTD = """<?xml version="1.0" encoding="ISO-8859-1"?>
<!-- a network -->
<!DOCTYPE BIF [ <!ELEMENT BIF ( NETWORK )*> <!ATTLIST BIF VERSION CDATA #REQUIRED> ]>
"""


def random_network(seed):
    """The sizes, and for each variable its scope, with itself last, and its table."""
    draws = np.random.default_rng(seed)
    sizes, order = draws.integers(2, 5, 4).tolist(), draws.permutation(4).tolist()
    scopes = [[*draws.permutation(order[: order.index(v)]).tolist(), v] for v in range(4)]
    tables = [draws.dirichlet(np.ones(sizes[s[-1]]), [sizes[v] for v in s[:-1]]) for s in scopes]
    return sizes, scopes, tables


def joint(scopes, tables):
    return np.einsum(*itertools.chain(*zip(tables, scopes, strict=True)), range(4))


def joint_of(graph):
    scopes = [scope for group in graph.factors for scope in group.scopes.tolist()]
    return joint(scopes, [np.exp(table) for stack in graph.tables for table in stack])


def words(numbers):
    return " ".join(map(str, np.ravel(numbers).tolist()))


def uai(writer, sizes, scopes, tables):
    field = writer == "pyAgrum's field"
    lines = ["MARKOV", "4 # nbr Nodes", words(sizes), "4 # nbr Factors "]
    lines = lines if field else ["BAYES", "4", words(sizes), "4"]
    comment = {"pyAgrum": "   # v{}", "annotated": "   # P(v{} | parents)"}.get(writer, "")
    lines += [words([len(s), *(sorted(s) if field else s)]) + comment.format(s[-1]) for s in scopes]
    for scope, table in zip(scopes, tables, strict=True):
        lines.append(f"\n{table.size}" + f" # {{{', '.join(map(str, scope))}}}" * field)
        if writer == "pyAgrum":
            table = np.moveaxis(table, -1, 0)
        lines.append(words(table if writer in ("standard", "annotated") else table.T))
    return "\n".join(lines)


def xmlbif(sizes, scopes, tables, early=False):
    state, block = ("VALUE", "PROBABILITY") if early else ("OUTCOME", "DEFINITION")
    lines = ["<BIF>" if early else '<BIF VERSION="0.3">', "<NETWORK><NAME>n</NAME>"]
    for v, size in enumerate(sizes):
        states = "".join(f"<{state}> {escape(name)}\n</{state}>" for name in STATES[v : v + size + 1][:size])
        states += f"<{state}>last</{state}>" * (v + size > len(STATES))
        lines.append(f'<VARIABLE TYPE="nature"><NAME>v{v}</NAME>{states}<PROPERTY>a</PROPERTY></VARIABLE>')
    for (*parents, v), table in zip(scopes, tables, strict=True):
        given = "".join(f"<GIVEN>v{parent}</GIVEN>" for parent in parents)
        entries = words(np.moveaxis(table, -1, 0) if early else table)
        lines.append(f"<{block}><FOR>v{v}</FOR>{given}<TABLE><!-- 1 -->\n{entries}</TABLE></{block}>")
    return DTD + "\n".join([*lines, "</NETWORK></BIF>"])


@pytest.mark.parametrize("writer", ["standard", "annotated", "pgmpy", "pyAgrum", "pyAgrum's field"])
def test_each_writers_order(write, writer):
    for seed in range(10):
        sizes, scopes, tables = random_network(seed)
        text = uai(writer, sizes, scopes, tables)
        graph = lj.read(write("m", text.replace("\n", "\r\n").encode() if seed % 2 else text))
        lj.write(graph, "again.uai")
        for found in (graph, lj.read("again.uai")):
            assert joint_of(found) == pytest.approx(joint(scopes, tables))


def test_pgmpys_rows_are_not_taken_for_rounded_standard_ones(write):
    graph = lj.read(write("m", "BAYES 2 2 2 2 1 0 2 0 1 2 0.5 0.5 4 0.9 0.11 0.1 0.89"))
    assert np.exp(graph.tables[1][0]) == pytest.approx(np.array([[0.9, 0.1], [0.11, 0.89]]))


def test_rows_that_fit_both_orders_are_standard(write):
    text = "BAYES\n2\n3 3\n2\n1 0\n2 0 1\n\n3\n1 0 0\n9\n0 1 0 0 0 1 1 0 0"
    assert lj.infer(lj.read(write("m", text.replace("\n9", "\n\n9")))).marginals[1] == pytest.approx(
        [0, 1, 0]
    )
    with pytest.warns(UserWarning, match="both the standard order and pgmpy's"):
        assert lj.infer(lj.read(write("m", text))).marginals[1] == pytest.approx([0, 1, 0])


def test_comments_only_like_pyagrums_leave_the_standard_order(write):
    sizes, scopes, tables = random_network(0)
    text = uai("annotated", sizes, scopes, tables).replace("  # P(", "# ").replace(" | parents)", "")
    with pytest.warns(UserWarning, match="comments are like pyAgrum's"):
        assert joint_of(lj.read(write("m", text))) == pytest.approx(joint(scopes, tables))


@pytest.mark.parametrize(("new", "message"), [("# {9, ", "does not list"), ("# ", "4 tables have 3")])
def test_a_field_needs_its_comments(write, new, message):
    with pytest.raises(lj.InputError, match=message):
        lj.read(write("m", uai("pyAgrum's field", *random_network(0)).replace("# {", new, 1)))


@pytest.mark.parametrize("seed", range(12))
def test_xmlbif_however_it_is_saved(write, seed):
    sizes, scopes, tables = random_network(seed)
    text = xmlbif(sizes, scopes, tables, early=seed % 4 == 3)
    graph = lj.read(
        write("m.bif", [text.encode("latin-1"), "\n " + text, text.encode("utf-8-sig")][seed % 3])
    )
    assert joint_of(graph) == pytest.approx(joint(scopes, tables))
    assert list(graph.states[0]) == STATES[: sizes[0]]


def test_observed_in_xmlbif_is_evidence(write):
    sizes, scopes, tables = random_network(0)
    text = xmlbif(sizes, scopes, tables).replace(">a<", ">observed a &amp; b<", 1)
    assert lj.infer(lj.read(write("m", text))).upper == pytest.approx(np.log(joint(scopes, tables)[1].sum()))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("]>", '<!ENTITY a "b"> ]>', "m:3: the entity 'a' is not read"),
        ("]>", '<!ENTITY % a SYSTEM "other.dtd"> ]>', "m:3: the entity 'a' is not read"),
        ("<NAME>n", "<NAME>&n;", "m:5: syntax error in the XML: undefined entity"),
        ("nature", "decision", "m:6: variable v0 has the type 'decision'"),
        ("</NETWORK>", "</NETWORK><NETWORK/>", "m:4: this BIF needs one NETWORK, not 2"),
        ("<FOR>v0", "<FOR>v1", "second DEFINITION|names v1 twice"),
        ("<!-- 1 -->", "0.5", "the table of v0 needs"),
        ("</BIF>", "", "cut short"),
        ("<NAME>n", "<a>" * 200, "over 100 deep"),
    ],
)
def test_each_fault_in_xmlbif_is_named(write, old, new, message):
    with pytest.raises(lj.InputError, match=message):
        lj.read(write("m", xmlbif(*random_network(0)).replace(old, new, 1)))


@pytest.mark.parametrize("writer", ["XMLBIF", "pgmpy", "pyAgrum", "pyAgrum's field"])
def test_a_damaged_file_gives_one_message(write, writer):
    network, rng = random_network(1), random.Random(0)
    text = xmlbif(*network) if writer == "XMLBIF" else uai(writer, *network)
    for _ in range(150):
        at, new = rng.randrange(len(text)), rng.choice([*'<>/&"#{},0 \n\0', "", "nan", "9" * 30])
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                graph = lj.read(write("m", text[:at] + new + text[at + rng.choice([0, 1, 5, 10**6]) :]))
        except lj.InputError as error:
            assert str(error).startswith("m:") and "\n" not in str(error)
        else:
            assert sum(len(group.scopes) for group in graph.factors) == 4
