"""Runs the notebooks at a small size."""

from pathlib import Path

import nbclient
import nbformat
import pytest
from conftest import QUICK_COMPILING, ROOT

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_a_notebook_has_outputs_and_runs(path, monkeypatch):
    monkeypatch.setenv("LIFTED_JAX_SMALL", "1")
    notebook = nbformat.read(path, 4)
    assert any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(QUICK_COMPILING))
    nbclient.execute(notebook, cwd=Path(path).parent, timeout=300)
