"""Layers on logical constraints."""

import subprocess
import sys
from pathlib import Path

from harness import Bench, header, row

_CIRCUITS = "sudoku_four_by_four", "orders_of_ten", "partitions_of_eight", "the_road_constraints"
_PATIENCE = 60  # seconds for each process


def circuits(bench: Bench) -> None:
    """A jitted ln Z and its gradient for 32 examples, beside a plain diagram and KLay, each in a fresh process."""
    header("constraints", "by", "seconds to build", "seconds to the first step", "ms a step", "mean ln Z")
    for name in _CIRCUITS:
        for way in ("layer", "plain", "klay"):
            command = [sys.executable, Path(__file__).parents[1] / "circuits.py", bench.shared, name, way]
            try:
                found = subprocess.run(command, capture_output=True, check=True, timeout=_PATIENCE).stdout
            except subprocess.TimeoutExpired:
                row(name.replace("_", " "), way, f"no step in {_PATIENCE} s", "", "", "")
                continue
            build, first, step, value = map(float, found.split())
            row(name.replace("_", " "), way, build, first, 1e3 * step, value)


TABLES = (circuits,)
