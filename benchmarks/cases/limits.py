"""Awkward shapes under a short time limit. A run may take the limit, a tenth more, and three seconds."""

import itertools
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import Bench, header, row, wait

import lifted_jax as lj

LIMIT = 2.0
RNG = np.random.default_rng(0)


def _grid(rows: int, columns: int) -> np.ndarray:
    at = np.arange(rows * columns).reshape(rows, columns)
    return np.r_[np.c_[at[:, :-1].ravel(), at[:, 1:].ravel()], np.c_[at[:-1].ravel(), at[1:].ravel()]]


def _star(leaves: int, hubs: int = 1) -> np.ndarray:
    return np.c_[np.tile(np.arange(hubs), leaves), hubs + np.arange(leaves).repeat(hubs)]


def _scopes(n: int, count: int, arity: int) -> np.ndarray:
    return (RNG.integers(n, size=(count, 1)) + RNG.integers(1, n // arity, (count, arity)).cumsum(1)) % n


def _graph(scopes: np.ndarray, states: int = 2, shared: bool = False) -> lj.FactorGraph:
    n, shape = int(scopes.max()) + 1, (states,) * scopes.shape[1]
    tables = RNG.normal(size=shape if shared else (len(scopes), *shape))
    return lj.FactorGraph([states] * n, [lj.Factors(scopes, tables), _fields(RNG.normal(size=(n, states)))])


def _fields(tables: np.ndarray) -> lj.Factors:
    return lj.Factors(np.arange(len(tables))[:, None], tables)


def _cut(edges: np.ndarray) -> lj.FactorGraph:
    """The flow must cross the whole graph."""
    n = int(edges.max()) + 1
    pull = np.where(np.arange(n) < n // 2, 1e-3, -1e-3) * RNG.random(n)
    return lj.FactorGraph([2] * n, [lj.Factors(edges, 100 * np.eye(2)), _fields(np.c_[np.zeros(n), pull])])


def _counts(scopes: np.ndarray | list[np.ndarray]) -> lj.FactorGraph:
    n = int(np.concatenate(list(scopes)).max()) + 1
    counts = [lj.Cardinality(scope, RNG.normal(size=len(scope) + 1)) for scope in scopes]
    return lj.FactorGraph([2] * n, [*counts, _fields(RNG.normal(size=(n, 2)))])


def _lines(at: np.ndarray) -> np.ndarray:
    return np.r_[at, at.T]


def _apart(count: int) -> lj.FactorGraph:
    factors = [lj.Factors(scope[None], RNG.normal(size=(2, 2))) for scope in _scopes(count // 3, count, 2)]
    return lj.FactorGraph([2] * (count // 3), factors)


def _network(n: int, *lines: str, soft: str = "", query: str | None = None) -> lj.MLN:
    model = lj.MLN.parse("\n".join([f"p = {{1, ..., {n}}}", *lines]), query=query)
    for name in soft:
        arity = next(line for line in lines if line.startswith(name)).count("p")
        model = model.with_soft_evidence(name, RNG.normal(size=(n,) * arity))
    return model


def _predicates(count: int, n: int, rule: str, rules: int) -> lj.MLN:
    lines = [f"{RNG.normal():.3f} " + rule.format(*scope) for scope in _scopes(count, rules, 3)]
    return _network(n, *(f"S{i}(p)" for i in range(count)), *lines)


def _friends(n: int, edges: np.ndarray, rule: str) -> lj.MLN:
    model = _network(n, "*F(p, p)", "S(p)", rule, soft="S")
    return model.with_data(facts={"F": edges + 1})


_SYMMETRIC = "R(p, p)", "!R(x, x).", "R(x, y) => R(y, x)."
_SMOKERS = "S(p)", "F(p, p)", "0.01 F(x, y) ^ S(x) => S(y)"
_PERMUTATION = "K(p, p!)", "K(x, z) ^ K(y, z) => x = y."
SHAPES: dict[str, tuple[str, Callable[[], lj.FactorGraph | lj.MLN]]] = {
    "cut of a chain": ("map", lambda: _cut(_grid(1, 30_000))),
    "cut of a strip": ("map", lambda: _cut(_grid(20_000, 3))),
    "cut of a grid": ("map", lambda: _cut(_grid(500, 500))),
    "long chain": ("sum map", lambda: _graph(_grid(1, 1_000_000))),
    "long ladder": ("sum mmap", lambda: _graph(_grid(100_000, 2))),
    "large grid": ("sum map", lambda: _graph(_grid(600, 600))),
    "star": ("sum mmap", lambda: _graph(_star(300_000))),
    "hubs": ("sum map", lambda: _graph(_star(10_000, 30))),
    "few hubs": ("sum", lambda: _graph(_star(30_000, 3))),
    "complete graph": ("sum map", lambda: _graph(np.argwhere(np.tri(900, k=-1)))),
    "sparse graph": ("sum map", lambda: _graph(_scopes(100_000, 300_000, 2))),
    "triples": ("sum map", lambda: _graph(_scopes(30_000, 100_000, 3))),
    "wide tables": ("sum map", lambda: _graph(_scopes(300, 40, 17))),
    "shared wide table": ("sum map", lambda: _graph(_scopes(3000, 2000, 16), shared=True)),
    "shared table": ("sum map mmap", lambda: _graph(_grid(6, 6), 1200, shared=True)),
    "shared table on a chain": ("sum map", lambda: _graph(_grid(1, 2000), 500, shared=True)),
    "shared table on a grid": ("sum map", lambda: _graph(_grid(60, 60), 100, shared=True)),
    "many states": ("sum map", lambda: _graph(_grid(3, 3), 700)),
    "a million states": ("sum", lambda: _graph(np.arange(5)[:, None], 1_000_000)),
    "factors one by one": ("sum", lambda: _apart(20_000)),
    "huge count": ("sum map mmap", lambda: _counts([np.arange(500_000)])),
    "large count": ("sum map", lambda: _counts([np.arange(40_000)])),
    "many small counts": ("sum map", lambda: _counts(_scopes(20_000, 10_000, 5))),
    "crossing counts": ("sum map", lambda: _counts(_lines(np.arange(300**2).reshape(300, 300)))),
    "nested counts": ("sum map", lambda: _counts([np.arange(n) for n in range(2, 1500)])),
    "regular graph": ("sum map", lambda: _network(200, *_SYMMETRIC, "#y[R(x, y)] = 5.")),
    "small regular graph": ("sum", lambda: _network(60, *_SYMMETRIC, "#y[R(x, y)] = 4.")),
    "permutation": ("sum map", lambda: _network(100, *_PERMUTATION, soft="K")),
    "huge domain": ("sum map mmap", lambda: _network(3_000_000, *_SMOKERS, query="S,F")),
    "soft smokers": ("sum map", lambda: _network(20_000, *_SMOKERS, soft="S")),
    "soft pairs": ("sum map", lambda: _network(700, *_SMOKERS, soft="F")),
    "transitivity": ("sum map", lambda: _network(90, "F(p, p)", "1 F(x, y) ^ F(y, z) => F(x, z)", soft="F")),
    "wide clauses": (
        "sum map",
        lambda: _network(700, "F(p, p)", "EXIST y F(x, y).", "EXIST x F(x, y).", soft="F"),
    ),
    "deep quantifiers": (
        "sum map",
        lambda: _network(25, "F(p, p)", "1 EXIST y FORALL z EXIST w (F(x, y) ^ (F(y, z) v F(z, w)))"),
    ),
    "long formula": (
        "sum",
        lambda: _network(
            8, "F(p, p)", "1 " + " v ".join(f"F({a}, {b})" for a, b in itertools.pairwise("abcdefg"))
        ),
    ),
    "many formulas": ("sum map", lambda: _predicates(30, 20, "S{}(x) ^ S{}(y) => S{}(x)", 5000)),
    "many predicates": ("sum map", lambda: _predicates(3000, 10, "S{}(x) ^ S{}(x) => S{}(x)", 3000)),
    "many cells": ("sum", lambda: _predicates(12, 300, "S{}(x) ^ S{}(y) => S{}(x)", 20)),
    "hub in the evidence": (
        "sum map",
        lambda: _friends(3000, _star(2999), "0.1 F(x, y) ^ F(x, z) ^ S(y) => S(z)"),
    ),
    "chain in the evidence": (
        "sum map",
        lambda: _friends(100_000, _grid(1, 100_000), "1 F(x, y) ^ S(x) => S(y)"),
    ),
    "many choices": ("sum map", lambda: _network(1000, "K(p, p!)", "0.1 K(x, z) ^ K(y, z)", soft="K")),
}


def once(name: str, task: str, limit: float = LIMIT) -> None:
    """Prints the seconds of one run, and how it ended."""
    model = SHAPES[name][1]()
    if task == "mmap" and isinstance(model, lj.FactorGraph):
        model = lj.FactorGraph(model.domain_sizes, model.factors, query=range(0, len(model.domain_sizes), 2))
    begin = time.monotonic()
    try:
        outcome = lj.infer(model, task=task, time_limit=limit).stop
    except lj.InputError:
        outcome = "refused"
    print(time.monotonic() - begin, outcome)


def overruns(bench: Bench) -> None:
    """Seconds for `infer` with a limit of 2, each in a fresh process. None should pass 5.2."""
    header("shape", "task", "seconds", "stop", "MB")
    for name, (tasks, _) in SHAPES.items():
        for task in tasks.split():
            command = [sys.executable, "-c", f"from cases.limits import once; once({name!r}, {task!r})"]
            process = subprocess.Popen(
                command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True
            )
            memory = wait(process)
            seconds, outcome = process.communicate()[0].split()
            row(name, task, float(seconds), outcome, memory)


TABLES = [overruns]
