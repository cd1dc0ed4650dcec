"""Estimates of ln Z, beside known values."""

import numpy as np
from harness import Bench, header, row

import lifted_jax as lj


def dimers(bench: Bench) -> None:
    """Dimer coverings of a square grid with a limit of 20 s, against Kasteleyn's formula."""
    header("side", "source", "error", "reported error")
    for side in (40, 60):
        index = np.arange(side**2).reshape(side, side)
        edges = np.concatenate([np.c_[rows[:-1].ravel(), rows[1:].ravel()] for rows in (index, index.T)])
        factors = []
        for site in index.ravel():
            scope = np.flatnonzero((edges == site).any(1))
            is_covered = np.indices([2] * len(scope)).sum(0) == 1
            factors.append(lj.Factors(scope[None], np.where(is_covered, 0.0, -np.inf)[None]))
        result = lj.infer(lj.FactorGraph([2] * len(edges), factors), time_limit=20)
        modes = 4 * np.cos(np.pi * np.arange(1, side // 2 + 1) / (side + 1)) ** 2
        row(
            side,
            result.estimate_from,
            result.estimate - np.log(modes[:, None] + modes).sum(),
            result.estimate_error,
        )


def cut_bounds(bench: Bench) -> None:
    """The default's spectral bound on Gset's cuts, and the seconds from the call until it is found."""
    import lifted_jax as lj

    header("graph", "nodes", "best known cut", "bound", "seconds")
    for name, best in ("G1", 11_624), ("G22", 13_359), ("G55", 10_299):
        rows = np.loadtxt(bench.shared / f"data/optimisation/{name}.cut.gz", int, skiprows=1)
        nodes, tables = int(rows[:, :2].max()), np.multiply.outer(rows[:, 2], 1 - np.eye(2))
        result = lj.infer(
            lj.FactorGraph([2] * nodes, [lj.Factors(rows[:, :2] - 1, tables)]), task="map", time_limit=10
        )
        last = [point for point in result.trace if point.event == "spectral"][-1]
        row(name, f"{nodes:,}", f"{best:,}", f"{last.upper:,.1f}", last.seconds)


TABLES = dimers, cut_bounds
