"""Models and assignments as files."""

from pathlib import Path

import numpy as np
import pytest
from oracle import random_case

import lifted_jax as lj


def test_uai_result_files_for_assignments(cli, write):
    write("m", "MARKOV\n3\n2 2 3\n1\n2 0 1\n4\n3 3 0 4\n"), write("e", "1 2 2"), write("q", "1 0")
    assert cli("infer", "m", "-e", "e", "--task", "map", "-r", "r").exit_code == 0
    assert Path("r").read_text() == "MAP\n3 1 1 2\n"
    assert cli("infer", "m", "-q", "@q", "--task", "mmap", "-r", "r").exit_code == 0
    assert Path("r").read_text() == "MMAP\n1 0 0\n"


@pytest.mark.parametrize(
    ("name", "task", "text"),
    [
        ("m.uai.PR", "sum", "PR\n1\n"),
        ("m.uai.MAR", "sum", "MAR\n2 2 0.3 0.7 2 0.4 0.6\n"),
        ("m.uai.MPE", "map", "MPE\n2 1 1\n"),
        ("m.mmap", "mmap", "MMAP\n1 1 1\n"),
        ("m.MAR", "map", "MAP\n2 1 1\n"),
    ],
)
def test_the_suffix_chooses_the_competitions_result(cli, write, name, task, text):
    done = cli("infer", write("m", "MARKOV 2 2 2 1 2 0 1 4 1 2 3 4"), "-q", 1, "--task", task, "-r", name)
    assert Path(name).read_text() == text
    assert ("for MAR, pass --task sum" in done.stderr) == (name == "m.MAR")


def test_a_hard_zero_in_logs_is_a_number_that_reads_back(write):
    lj.write(lj.FactorGraph([2], [lj.Factors([[0]], [-np.inf, -1e50])]), "m.LG")
    assert np.isfinite(np.array(Path("m.LG").read_text().split()[1:], float)).all()
    assert lj.read("m.LG").tables[0].tolist() == [[-np.inf, -1e50]]


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize(
    ("kind", "name"), [("graph", "m.uai"), ("graph", "m.LG"), ("mln", "m.uai"), ("mln", "m.mln")]
)
def test_a_written_model_reads_back(write, kind, name, seed):
    case = random_case(kind, seed)
    lj.write(case.model, name, "e")
    again = lj.read(name, "e")
    assert lj.infer(again, lj.Exact()).upper == pytest.approx(case.value(), abs=1e-9), case.text
    if name == "m.mln":
        assert (again.formulas, again.domains) == (case.model.formulas, case.model.domains)
        assert again.weights.tolist() == case.model.weights.tolist()
