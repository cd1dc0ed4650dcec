import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lifted_jax as lj

MODEL = "person = {Anna, Bob}\nSmokes(person)\nFriends(person, person)\n1 Smokes(x)\n"
UAI = "MARKOV\n2\n2 2\n1\n2 0 1\n4\n1 2 3 4\n"


@pytest.mark.parametrize(
    ("model", "evidence", "message"),
    [
        (MODEL + "1 Smokes(x) => ^ Smokes(y)", "", "m:5: syntax error"),
        (MODEL + "1 Smokes(x", "", "m:5: syntax error: a bracket is never closed"),
        (MODEL + "1 Drinks(x)", "", "m:5: undeclared predicate Drinks"),
        (MODEL + "1 Friends(x)", "", "m:5: wrong arity: Friends takes 2"),
        (MODEL + "nan Smokes(x)", "", "m:5: a weight must be a finite number"),
        (MODEL, "\nSmokes(Anna, Bob)", "e:2: wrong arity"),
        (
            MODEL,
            "Smokes(Anna)\n!Smokes(Anna)",
            "e:2: contradictory evidence: !Smokes(Anna) here, but Smokes(Anna) at e:1",
        ),
        (MODEL + "Smokes(x).", "!Smokes(Bob)", "m:5: contradictory evidence"),
        ("Age(person, age!)\n1 Age(x, 3)", "Age(A, 1)\nAge(A, 2)", "e:2: contradictory evidence"),
        (UAI[:-3], "", "m:7: short table"),
        (UAI.replace("3", "-3"), "", "m:7: a table entry must be"),
        (UAI, "2\n0 0\n0 1", "e:3: contradictory evidence"),
        (UAI, "1 5 0", "e:1: an observed variable must be from 0 to 1"),
        ("", "", "m: no predicate is declared"),
        (b"\xff\xfe\x00", "", "m:1: this is not UTF-8"),
    ],
)
def test_bad_input_exits_2_with_file_line_and_cause(cli, write, model, evidence, message):
    done = cli("infer", write("m", model), "-e", write("e", evidence), "--json", "out")
    assert done.exit_code == 2 and message in done.stderr and done.stderr.count("\n") == 1
    assert not Path("out").exists()


def test_json_and_alchemy_results(cli, write):
    evidence = write("a", "Smokes(Anna)") + "," + write("b", "Friends(Anna, Bob)")
    done = cli("infer", write("m", MODEL), "-e", evidence, "-q", "Smokes", "--json", "j", "-r", "r")
    assert done.exit_code == 0 and "Closed predicates: Friends" in done.stdout
    assert done.stderr.count("\n") == 1 and "Tuffy and pracmln leave Friends open" in done.stderr
    result = json.loads(Path("j").read_text())
    assert set(result) >= {
        "format",
        "task",
        "method",
        "estimate",
        "stop",
        "device",
        "assignment",
        "compilations",
    }
    assert result["upper"] == pytest.approx(1 + np.log1p(np.e)) and result["exact"]
    assert result["marginals"] == {"Smokes(Bob)": pytest.approx(0.731059)}
    assert set(result["trace"][0]) == {"seconds", "upper", "lower", "cost", "event"}
    assert Path("r").read_text() == "Smokes(Bob) 0.731059\n"


def test_uai_results(cli, write):
    assert cli("infer", write("m", UAI), "--json", "j", "-r", "r").exit_code == 0
    assert json.loads(Path("j").read_text())["marginals"]["1"] == pytest.approx([0.4, 0.6])
    assert Path("r").read_text() == "PR\n1\nMAR\n2 2 0.3 0.7 2 0.4 0.6\n"


@pytest.mark.parametrize(
    ("output", "message"), [("no/where", "folder does not exist"), ("m", "already uses")]
)
def test_a_bad_output_path_is_found_first(cli, write, output, message):
    done = cli("infer", write("m", MODEL), "--json", output)
    assert done.exit_code == 2 and message in done.stderr and Path("m").read_text() == MODEL


def test_no_time_gives_the_first_interval(cli, write):
    assert cli("infer", write("m", MODEL), "--time-limit", 0, "--json", "j").exit_code == 0
    result = json.loads(Path("j").read_text())
    assert result["lower"] < lj.infer(lj.read("m")).upper < result["upper"] and result["stop"] == "time_limit"


def test_the_command_names_flags_and_python_names_arguments(cli, write):
    path = write("m", "MARKOV 3 2 2 2 3 2 0 1 2 1 2 2 0 2" + " 4 1 2 3 4" * 3)
    done = cli("infer", path, "--method", "exact", "--max-entries", 1)
    assert "(--max-entries)" in done.stderr and "use --method wmb" in done.stderr
    with pytest.raises(lj.InputError, match=r'\(max_entries=\).*use method="wmb"'):
        lj.infer(lj.read(path), "exact", max_entries=1)


def test_until_marginals(cli, write):
    assert "the marginals have settled" in cli("infer", write("m", UAI), "--until", "marginals").stdout


def test_the_installed_command(write):
    command = [Path(sys.executable).with_name("lifted-jax"), "infer", write("m", MODEL)]
    assert "(exact)" in subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ("infer", "m"),
        ("learn", "m", "-t", "e", "-q", "Ő", "-o", "ő", "--objective", "pseudo"),
        ("sweep", "c", "--out", "ő"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_terminal_that_lacks_a_letter_gets_its_escape(write, arguments):
    write("m", "t = {A, B}\nŐ(t)\n1 Ő(x)"), write("e", "Ő(A)"), write("c", "model.files: m")
    command, narrow = [sys.executable, "-m", "lifted_jax", *arguments], {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, env=os.environ | narrow, capture_output=True)
    assert done.returncode == 0 and b"\\u015" in done.stdout
