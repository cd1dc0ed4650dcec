"""Command lines that were written for Alchemy, Tuffy or LoMRF."""

import json
from pathlib import Path

import numpy as np
import pytest

import lifted_jax as lj

MODEL = "t = {A, B}\nP(t)\n1 P(x)\n-3 P(B)\n"
MARGINALS = "P(A) 0.731059\nP(B) 0.119203\n"


@pytest.mark.parametrize(
    ("flags", "fields", "text"),
    [
        ("-m", {"task": "map"}, "P(A)\n"),
        ("-a 1 -m false", {"task": "map"}, "P(A) 1\nP(B) 0\n"),
        ("-ms -seed 4 -maxSeconds 50", {"stop": "settled"}, MARGINALS),
        ("-p", {"stop": "settled"}, MARGINALS),
        ("-marginal", {"stop": "settled"}, MARGINALS),
        ("-infer marginal", {"stop": "settled"}, MARGINALS),
        ("-inferType map -mapOutput positive", {"task": "map", "dialect": "lomrf"}, "P(A)\n"),
        ("-timeout 50", {"task": "map", "dialect": "tuffy"}, "P(A)\n"),
        ("-timeout 50 --until marginals", {"task": "sum"}, MARGINALS),
        ("-timeout 50 --method bp", {"task": "sum"}, MARGINALS),
        ("-infer MAP", {"task": "map"}, "P(A) 1\nP(B) 0\n"),
        ("-bp", {"method": "bp"}, MARGINALS),
        ("-bp --method exact", {"method": "exact"}, MARGINALS),
    ],
)
def test_infer_does_what_a_flag_asks_for(cli, write, flags, fields, text):
    done = cli("infer", *flags.split(), "-i", write("m", MODEL), "-qP", "-r", "-m", "--json", "j")
    assert done.exit_code == 0 and not done.stderr and Path("-m").read_text() == text
    assert json.loads(Path("j").read_text()).items() >= fields.items()


@pytest.mark.parametrize(
    "line",
    [
        "-mln m -evidence e -queryFile q -marginal -closedWorld R -ow Q -result r",
        "-i m -e e -q P -cwa R/1 -owa Q/1 -r r",
        "--input m --evidence e --query P/1 --closed-world-assumption R/1 -owa Q/1 --result r",
        "-im -ee -fq -cw R -ow Q -rr",
    ],
)
def test_each_spelling_names_the_same_files_and_predicates(cli, write, line):
    write("m", "t = {A, B}\nP(t)\nQ(t)\nR(t)\nP(x) <=> Q(x) v R(x)."), write("e", "Q(A)"), write("q", "P")
    assert cli("infer", *line.split()).exit_code == 0
    assert Path("r").read_text() == "P(A) 1\nP(B) 0.5\n"


def test_flags_that_are_not_needed_share_one_line(cli, write):
    done = cli("infer", "-maxSteps", "-1", "-epsilonError", 0.1, "-lazy", write("m", MODEL), "-r", "r")
    assert done.exit_code == 0 and Path("r").read_text() == MARGINALS
    assert "-maxSteps, -epsilonError, -lazy are not needed" in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("infer m -m -ms", "-m and -ms each choose"),
        ("infer m -decision", "-decision is for utilities"),
        ("infer m -queryEvidence", "-queryEvidence has no counterpart"),
        ("infer m -maxSteps", "-maxSteps needs a value"),
        ("infer m -maxSeconds soon", "-maxSeconds needs a number"),
        ("infer m -maxStep 5", "-maxSteps"),
        ("infer m -infer fast", "LoMRF's -infer needs map or marginal"),
        ("infer m -inference gurobi", "No such option '-inference'"),
        ("infer m -lazy -marginal", "-lazy is Alchemy's, but -marginal is Tuffy's"),
        ("infer m -dual", "Tuffy's -dual asks for two tasks"),
        ("infer m -resume saved", "--resume"),
        ("learn m -t a -output o", "--output"),
        ("learn m -t a -o o -time-limit 5", "--time-limit"),
        ("learn m -t a -o o -priorMean 1", "-priorMean has no counterpart"),
        ("learn m -t a -o o -d -g", "give one"),
        ("learn m,n -t a,b -o o -multipleDatabases", "there are 1 for 2 databases"),
    ],
)
def test_a_flag_that_cannot_be_followed_is_named(cli, write, line, message):
    done = cli(*line.split())
    assert done.exit_code == 2 and message in done.stderr


@pytest.mark.parametrize(
    ("flags", "odds"),
    [
        ("-i m", 2 / 1),  # one world, of A, B and C
        ("-i m -multipleDatabases", 2 / 3),  # A and C; A, B and C
        ("-i m,more,none -multipleDatabases", 2 / 4),  # and D in the first
    ],
)
def test_learn_does_what_the_flags_ask_for(cli, write, flags, odds):
    write("m", "P(t)\nQ(t)\nP(x)"), write("more", "t = {D}"), write("none", "")
    write("a", "P(A)\nQ(C)"), write("b", "P(B)\nQ(A)\nQ(C)")
    usual = "-d -ne P -t a,b -o o -noAddUnitClauses -noPrior -priorStdDev 0.01 -dMaxMin 2 --objective pseudo"
    assert cli("learn", *flags.split(), *usual.split()).exit_code == 0
    assert lj.read("o").weights.tolist() == pytest.approx([np.log(odds)], abs=1e-3)
