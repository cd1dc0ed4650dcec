"""Models and assignments as files."""

from pathlib import Path

import pytest
from oracle import random_case

import lifted_jax as lj


def test_uai_result_files_for_assignments(cli, write):
    write("m", "MARKOV\n3\n2 2 3\n1\n2 0 1\n4\n3 3 0 4\n"), write("e", "1 2 2"), write("q", "1 0")
    assert cli("infer", "m", "-e", "e", "--task", "map", "-r", "r").exit_code == 0
    assert Path("r").read_text() == "MAP\n3 1 1 2\n"
    assert cli("infer", "m", "-q", "@q", "--task", "mmap", "-r", "r").exit_code == 0
    assert Path("r").read_text() == "MMAP\n1 0 0\n"


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize(("kind", "name"), [("graph", "m.uai"), ("mln", "m.uai"), ("mln", "m.mln")])
def test_a_written_model_reads_back(write, kind, name, seed):
    case = random_case(kind, seed)
    lj.write(case.model, name, "e")
    options = {"closed": case.model.closed} if name == "m.mln" else {}
    again = lj.read(name, "e", **options)
    assert lj.infer(again, lj.Exact()).upper == pytest.approx(case.value(), abs=1e-9), case.text
    if options:
        assert again.domains == case.model.domains
        assert again.weights.tolist() == case.model.weights.tolist()
