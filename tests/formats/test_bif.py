"""BIF, against the enumeration of networks that the tests write themselves."""

import gzip
import itertools
import json
import random
import unicodedata
import warnings
from pathlib import Path

import numpy as np
import pytest

import lifted_jax as lj

NAMES = ["Zoë", "light-on", "x.1", "table", "property", "7", "HR_2", "network"]
STATES = ["<5", "5-12", "12+", ">=7.5", "1.5", "0", "1", "Asy/Patch", "été", "default", "property"]
NOTES = ['property "a; b { c }";', "property position = (1, 2) ;", "property url = http://x.y ;", "/* } ; */"]
RAIN = """network rain {
}
variable Rain {
  type discrete [ 2 ] { yes, no };
}
variable Grass {
  type discrete [ 3 ] { dry, damp, wet };
}
probability ( Rain ) {
  table 0.2, 0.8;
}
probability ( Grass | Rain ) {
  (yes) 0.0, 0.25, 0.75;
  (no) 0.5, 0.375, 0.125;
}
"""
SAVED = [
    lambda text: text.encode(),
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    lambda text: text.replace("\n", "\r").encode(),
    lambda text: unicodedata.normalize("NFD", text).encode(),
    lambda text: text.replace(" ", " \t\N{NO-BREAK SPACE}").replace("\n", " \n\n").encode(),
    lambda text: gzip.compress(text.rstrip().encode()),
]


def random_network(seed):
    """The text, each variable's states, and the joint distribution."""
    rng, draws = random.Random(seed), np.random.default_rng(seed)
    states = {name: rng.sample(STATES, rng.randint(1, 3)) for name in rng.sample(NAMES, rng.randint(1, 5))}
    names, quote, comma = list(states), rng.choice(["", '"']), rng.choice([", ", ",", " "])

    def listed(words):
        return comma.join(quote + word + quote for word in words)

    def numbers(entries):
        return comma.join(map(repr, entries.ravel().tolist())) + ";"

    def block(heading, lines):
        lines = [*lines, *rng.sample(NOTES, rng.randint(0, 2))]
        return heading + ' { // a "note\n' + "\n".join(rng.sample(lines, len(lines))) + "\n}\n"

    blocks = [
        block(f"variable {listed([name])}", [f"type discrete[{len(own)}] {{{listed(own)}}};"])
        for name, own in states.items()
    ]
    order, operands = rng.sample(names, len(names)), []
    for position, name in enumerate(order):
        parents = rng.sample(order[:position], rng.randint(0, min(position, 3)))
        shape = [len(states[parent]) for parent in parents]
        table = draws.dirichlet(np.ones(len(states[name])), shape)
        rows = list(np.ndindex(*shape))
        if not parents or rng.random() < 0.3:
            lines = [f"table {numbers(np.moveaxis(table, -1, 0))}"]
        else:
            lines = []
            if rng.random() < 0.5:
                default = table[rows[0]] = np.eye(len(states[name]))[0]
                rows = rng.sample(rows[1:], len(rows) // 2)
                for row in set(np.ndindex(*shape)) - set(rows):
                    table[row] = default
                lines.append(f"default {numbers(default)}")
            for row in rows:
                given = [states[parent][state] for parent, state in zip(parents, row, strict=True)]
                lines.append(f"({listed(given)}) {numbers(table[row])}")
        heading = listed([name]) + (rng.choice([" | ", "|", " "]) + listed(parents) if parents else "")
        blocks.insert(rng.choice([0, len(blocks)]), block(f"probability ( {heading} )", lines))
        operands += [table, [names.index(member) for member in (*parents, name)]]
    text = "// Bayesian network\n" + rng.choice(["", block('network "a b"', [])]) + "".join(blocks)
    return text, states, np.einsum(*operands, range(len(names)))


@pytest.mark.parametrize("seed", range(36))
def test_a_random_network_however_it_is_saved(write, seed):
    text, states, joint = random_network(seed)
    save, names = SAVED[seed % len(SAVED)], list(states)
    model = lj.read(write("m", save(text)))
    for world in itertools.islice(np.ndindex(joint.shape), 0, None, 1 + joint.size // 12):
        named = {name: states[name][state] for name, state in zip(names, world, strict=True)}
        assert np.exp(lj.score(model, named)) == pytest.approx(joint[world])
    seen = int(joint.reshape(len(joint), -1).sum(1).argmax())
    evidence = write("e", save(f"# seen\n{names[0]} = {states[names[0]][seen]}\n"))
    result = lj.infer(lj.read("m", evidence, query=names[-1]))
    assert result.exact and result.upper == pytest.approx(np.log(joint[seen].sum()), abs=1e-9)
    if len(names) > 1:
        last = joint[seen].reshape(-1, joint.shape[-1]).sum(0)
        assert result.marginals.to_dict() == {names[-1]: pytest.approx(last / last.sum())}


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_network_gives_one_message(write, seed):
    text, rng = random_network(seed)[0], random.Random(seed)
    for _ in range(40):
        with pytest.raises(lj.InputError, match=r"\Am(:\d+)?: .*\Z"):
            lj.read(write("m", text[: rng.randrange(text.index("{"), text.rindex("}"))]))
        at = rng.randrange(len(text))
        new = rng.choice([*'{}()[];,|"*/-e0 \n\0', "", "/*", "nan", "9" * 30, "table", text[at // 2 :][:20]])
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                model = lj.read(write("m", text[:at] + new + text[at + rng.choice([0, 1, 5]) :]))
        except lj.InputError as error:
            assert str(error).startswith("m:")
        else:
            assert sum(len(group.scopes) for group in model.factors) == len(model.domain_sizes)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  (no) 0.5, 0.375, 0.125;\n", "", "m:12: the row (no) of Grass is missing"),
        ("table 0.2, 0.8;", "", "m:9: the table of Rain is missing"),
        ("(no)", "(yes)", "m:14: the row (yes) of Grass is given twice"),
        ("(no)", "(No)", "m:14: variable Rain has no state 'No'; the nearest is 'no'"),
        ("(no)", "(no, no)", "m:14: Grass has 1 parent, but this row gives states for 2"),
        ("0.375, ", "", "m:14: the row (no) of Grass needs 3 numbers, not 2"),
        ("0.375", "-0.375", "m:14: a probability must be a number, 0 or more, not '-0.375'"),
        ("0.125;", "0.125", "m:14: syntax error"),
        ("[ 3 ]", "[ 4 ]", "m:7: variable Grass is declared with 4 states, but lists 3"),
        ("damp", "dry", "m:7: variable Grass lists the state 'dry' twice"),
        ("discrete [ 3 ]", "continuous", "m:6: variable Grass needs one type"),
        ("variable Grass", "variable Rain", "m:6: variable Rain is declared twice"),
        ("| Rain", "| Rian", "m:12: no variable is named 'Rian'; the nearest is 'Rain'"),
        ("| Rain", "| Grass", "m:12: the heading names Grass twice"),
        ("Grass | Rain", "Rain", "m:12: variable Rain has a second probability block"),
        ("( Rain )", "( Rain | Grass )", "m:9: the network has a cycle: 'Rain -> Grass -> Rain'"),
        ("probability ( Rain ) {\n  table 0.2, 0.8;\n}", "", "m:3: variable Rain has no probability block"),
        ("0.125;\n}", "0.1", "m:14: the file ends before"),
        ("variable Grass", "/* variable Grass", "m:6: this /* comment is never closed"),
    ],
)
def test_each_fault_is_named(cli, write, old, new, message):
    done = cli("infer", write("m", RAIN.replace(old, new)))
    assert done.exit_code == 2 and message in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ("1 0 1", "e:1: syntax error: expected NAME=STATE"),
        ("\nRain=0", "e:2: variable Rain has no state '0'"),
        ("rain=no", "e:1: no variable is named 'rain'"),
        ("Rain=no\nRain=yes", "e:2: contradictory evidence: Rain is yes here, but no at e:1"),
    ],
)
def test_each_fault_in_evidence_is_named(cli, write, evidence, message):
    assert message in cli("infer", write("m", RAIN), "-e", write("e", evidence)).stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.2, 0.8", "2, 8", "m:9: the table of Rain sums to 10"),
        ("no };", 'no }; property "observed maybe";', "m:4: this property is not taken as evidence"),
    ],
)
def test_what_other_tools_would_read_otherwise_gets_a_warning(cli, write, old, new, message):
    done = cli("infer", write("m", RAIN.replace(old, new)))
    assert done.exit_code == 0 and message in done.stderr and done.stderr.count("\n") == 1


def test_names_with_spaces_and_intervals_need_no_quotes(cli, write):
    text = RAIN.replace("Rain", "Rain today").replace("yes", "a lot").replace("no", "(0,1]")
    done = cli("infer", write("m", text), "-q", "Rain today", "--bound", 'Rain today="(0,1]"', "--json", "j")
    result = json.loads(Path("j").read_text())
    assert done.exit_code == 0 and result["marginals"] == {"Rain today": pytest.approx([0.2, 0.8])}
    assert result["probability_bounds"] == {"Rain today=(0,1]": pytest.approx([0.8, 0.8])}


@pytest.mark.parametrize("seed", range(40))
def test_states_may_hold_signs_with_no_quotes(write, seed):
    signs = [
        "a|b",
        "|",
        "x;y",
        '5"',
        '6"',
        'say "hi"',
        "[1;2)",
        "[2;3[",
        "f(x);y",
        "a | b",
        '"open',
        "a b",
        "c",
    ]
    rng = random.Random(seed)
    states = {name: rng.sample(signs, 3) for name in "ABC"}
    table = np.random.default_rng(seed).dirichlet(np.ones(3), (3, 3))
    lines = [
        f"variable {name} {{\n type discrete [ 3 ] {{ {', '.join(own)} }};\n}}"
        for name, own in states.items()
    ]
    lines += [f"probability ( {name} ) {{ table 0.5, 0.25, 0.25 ; }}" for name in "AB"]
    lines += ["probability ( C | A, B ) {"]
    for a, b in np.ndindex(3, 3):
        lines.append(f"( {states['A'][a]}, {states['B'][b]} ) {', '.join(map(repr, table[a, b].tolist()))};")
    text = "\n".join([*lines, "}"])
    model = lj.read(write("m", f"network n {{\n property a;\n{text}\n}}" if seed % 2 else text))
    lj.write(model, "again.bif")
    for graph in (model, lj.read("again.bif")):
        assert list(map(list, graph.states)) == list(states.values())
        assert np.exp(graph.tables[-1][0]) == pytest.approx(table)


def test_an_enclosing_network_must_be_closed(write):
    with pytest.raises(lj.InputError, match="cut short"):
        lj.read(write("m", RAIN.replace("{\n}", "{", 1)))


@pytest.mark.parametrize("third", ["0.33, 0.33, 0.33", "0.34, 0.34, 0.34"])
def test_rounded_rows_are_normalised(write, third):
    result = lj.infer(lj.read(write("m", RAIN.replace("0.0, 0.25, 0.75", third))))
    assert result.upper == pytest.approx(0, abs=1e-9) and result.marginals["Rain"] == pytest.approx(
        [0.2, 0.8]
    )


def test_a_rounded_row_that_we_write_reads_back_as_it_was(write):
    lj.write(lj.read(write("m", "BAYES 1 3 1 1 0 3 0.33 0.33 0.33")), "m.bif")
    assert lj.infer(lj.read("m.bif")).upper == pytest.approx(np.log(0.99))


@pytest.mark.parametrize("note", ['"observed wet"', "observed wet", 'observed "wet"'])
def test_observed_is_evidence_that_a_file_replaces(write, note):
    write("m", RAIN.replace("wet };", f"wet }}; property {note} ;"))
    assert lj.infer(lj.read("m")).marginals["Rain"] == pytest.approx([0.6, 0.4])
    assert lj.infer(lj.read("m", write("e", "Grass=dry"))).upper == pytest.approx(np.log(0.4))
    lj.write(lj.read("m"), "again.bif", "seen")
    assert lj.infer(lj.read("again.bif", "seen")).upper == pytest.approx(np.log(0.25))


def test_a_star_stands_for_every_state(write):
    model = lj.read(write("m", RAIN.replace("(yes)", "(*)")))
    assert lj.infer(model).marginals["Grass"] == pytest.approx([0.4, 0.35, 0.25])


def test_a_default_row_cannot_pass_the_limit(write):
    text = "".join(f"variable v{i} {{ type discrete [2] {{ a b }}; }}" for i in range(40))
    text += f"probability ({' '.join(f'v{i}' for i in range(40))}) {{ default 1 0; }}"
    with pytest.raises(lj.InputError, match="the table of v0 takes the model past the limit"):
        lj.read(write("m", text))


def test_result_files_have_names_unless_their_suffix_is_uai(cli, write):
    given = "infer", write("m", RAIN), "-e", write("e", "Grass=wet"), "-q", "@" + write("q", "Rain\n")
    for name, task, text in [
        ("r", "sum", "Rain=yes 0.6\nRain=no 0.4\n"),
        ("r.MAR", "sum", "MAR\n2 2 0.6 0.4 3 0 0 1\n"),
        ("best", "map", "Rain=yes\n"),
    ]:
        assert cli(*given, "--task", task, "-r", name).exit_code == 0 and Path(name).read_text() == text
    assert lj.infer(lj.read("m", ["e", "best"])).upper == pytest.approx(np.log(0.15))


@pytest.mark.parametrize("word", ["network", "variable", "probability", "sparse"])
def test_markov_logic_may_begin_with_a_keyword(write, word):
    for text in (
        f"{word} = {{A}}\nP({word})\n1 P(x)",
        f"{word}(t)\nt = {{A}}\n1 {word}(x)",
        f"{word}\n1 {word}",
    ):
        assert lj.infer(lj.read(write("m", text))).upper == pytest.approx(np.log1p(np.e))
