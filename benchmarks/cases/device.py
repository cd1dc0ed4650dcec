"""JAX's default device beside two of the host's cores. Each job runs in a process of its own."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import Bench, header, row

_SHARE_SECONDS = 20


def _grid(height: int, width: int, states: int = 2, shared: bool = False) -> Any:
    import lifted_jax as lj

    rng, at = np.random.default_rng(0), np.arange(height * width).reshape(height, width)
    edges = np.concatenate([np.stack([rows[:-1], rows[1:]], -1).reshape(-1, 2) for rows in (at, at.T)])
    tables = rng.normal(size=(states, states) if shared else (len(edges), states, states))
    unary = lj.Factors(np.c_[: at.size], rng.normal(size=(at.size, states)))
    return lj.FactorGraph([states] * at.size, [unary, lj.Factors(edges, tables)])


def _ground(graph: Any, task: str = "sum") -> tuple[Any, Any, Any]:
    from lifted_jax._runtime.clock import Clock
    from lifted_jax._solve.problem import Problem, Workspace

    work, clock = Workspace(Problem(graph, task)), Clock(math.inf)
    return work.graph(clock), work.potentials(work.graph(clock)), clock


def _contraction() -> Callable[[], Any]:
    """Contraction: an 8×8 grid with 8 states, with marginals"""
    from lifted_jax._buckets.rotations import Annealing

    graph, potentials, clock = _ground(_grid(8, 8, 8))
    annealing, ticks = Annealing(graph, np.arange(64)), iter(range(10**9))
    annealing.cool(40, np.random.default_rng(0), type(clock)(math.inf, now=ticks.__next__))
    plan = annealing.tree().within(2**27, math.inf, clock).plan(graph, clock)
    return lambda: plan.solve(potentials, clock).marginals(clock)


def _elimination() -> Callable[[], Any]:
    """Elimination: MAP on a 12×7 grid with 6 states"""
    from lifted_jax._buckets.networks import GraphNetwork
    from lifted_jax._buckets.plans import by_buckets

    graph, potentials, clock = _ground(_grid(12, 7, 6), "map")
    plan = by_buckets(GraphNetwork.of(graph), np.arange(84), np.ones(84, bool), clock)
    return lambda: plan.solve(potentials, clock).best(clock)


def _neighbourhoods() -> Callable[[], Any]:
    """Neighbourhoods: 24 worlds of a 20×20 grid with 4 states"""
    from lifted_jax._buckets.neighbourhoods import neighbourhood, solve

    (graph, potentials, clock), rng = _ground(_grid(20, 20, 4), "map"), np.random.default_rng(0)
    maximised, worlds = np.ones(400, bool), rng.integers(4, size=(400, 24))
    order = neighbourhood(graph, maximised, rng.random(400), 2**13, rng, clock)

    def move() -> Any:
        with clock.timing("optimise"):
            return solve(graph, potentials, order, maximised, worlds, clock)

    return move


def _messages() -> Callable[[], Any]:
    """Messages: 30 sweeps on a 300×300 grid with 8 states"""
    import jax

    import lifted_jax as lj

    layer = lj.Layer(_grid(300, 300, 8, shared=True), lj.BeliefPropagation(), steps=30)
    ask = jax.jit(lambda tables: layer(*tables).marginals())
    return lambda: jax.block_until_ready(ask(layer.weights))


def _descent() -> Callable[[], Any]:
    """`gdd`: 20 evaluations on a 300×300 grid with 4 states"""
    import jax

    import lifted_jax as lj

    graph = _grid(300, 300, 4)
    structure = lj.structure(graph, lj.GDD(split="full"), max_entries=10**8)
    ask, placed = jax.jit(lambda own: lj.log_partition(own, structure, steps=20)), jax.device_put(graph)
    return lambda: jax.block_until_ready(ask(placed))


def _chain() -> Callable[[], Any]:
    """A layer's gradient: 256 chains of 200 with 30 states"""
    import jax

    import lifted_jax as lj

    layer = lj.Layer(_grid(1, 200, 30, shared=True))
    step = jax.jit(jax.vmap(jax.grad(lambda unaries: layer(unaries).log_partition())))
    batch = jax.device_put(np.random.default_rng(0).normal(size=(256, 200, 30)))
    return lambda: jax.block_until_ready(step(batch))


_JOBS = {
    job.__name__: job for job in (_contraction, _elimination, _neighbourhoods, _messages, _descent, _chain)
}

_METHODS = {
    "contraction": lambda lj: lj.infer(_grid(20, 20), lj.Exact(), time_limit=300),
    "elimination": lambda lj: lj.infer(_grid(9, 7, 6), lj.Exact(), task="map", time_limit=300),
    "messages: `bp`": lambda lj: lj.infer(_grid(200, 200, 4), "bp", time_limit=_SHARE_SECONDS),
    "messages: `auto` on a large grid": lambda lj: lj.infer(_grid(300, 300, 4), time_limit=_SHARE_SECONDS),
    "sampling": lambda lj: lj.sample(_grid(100, 100), 200, seed=0, time_limit=300),
    "sampling by a beam": lambda lj: lj.sample(_grid(100, 100), 200, method="search", time_limit=60),
    "neighbourhoods": lambda lj: [move() for move in [_neighbourhoods()] * 5],
    "`search`": lambda lj: lj.infer(_grid(30, 30, 4), "search", time_limit=_SHARE_SECONDS),
    "`search`: MAP": lambda lj: lj.infer(_grid(30, 30, 4), "search", task="map", time_limit=_SHARE_SECONDS),
    "`gdd`": lambda lj: lj.infer(_grid(60, 60, 4), "gdd", time_limit=_SHARE_SECONDS),
    "`wmb`": lambda lj: lj.infer(_grid(20, 20, 2), "wmb", time_limit=_SHARE_SECONDS),
    "`hierarchy`": lambda lj: lj.infer(_grid(20, 20, 4), "hierarchy", task="map", time_limit=_SHARE_SECONDS),
    "`spectral`": lambda lj: lj.infer(_grid(30, 30), "spectral", time_limit=_SHARE_SECONDS),
    "`mean-field`": lambda lj: lj.infer(_grid(200, 200, 4), "mean-field", time_limit=_SHARE_SECONDS),
}


def _time(name: str) -> list[Any]:
    """The seconds of a job's first call, the least of its next two, and the device."""
    import jax

    job, seconds = _JOBS[name](), []
    for _ in range(3):
        begin = time.monotonic()
        job()
        seconds.append(time.monotonic() - begin)
    return [seconds[0], min(seconds[1:]), jax.devices()[0].device_kind]


def _share(name: str) -> list[float]:
    """The seconds in compiled programs, and those of all the numerical work."""
    import lifted_jax as lj
    from lifted_jax._runtime import engine
    from lifted_jax._runtime.clock import Clock

    clocks, compiled, start, run = [], [], Clock.__init__, engine.run

    def timed(clock: Clock, *given: Any, **static: Any) -> Any:
        before = clock.seconds["optimise"]
        found = run(clock, *given, **static)
        compiled.append(clock.seconds["optimise"] - before)
        return found

    engine.run, Clock.__init__ = (
        timed,
        lambda own, *given, **named: clocks.append(own) or start(own, *given, **named),
    )
    _METHODS[name](lj)
    return [sum(compiled), sum(clock.seconds["optimise"] for clock in clocks)]


def _in_a_process(function: Callable[[str], Any], name: str, on_host: bool = False) -> Any:
    script = f"import json, sys, cases.device as own; print(json.dumps(own.{function.__name__}(sys.argv[1])))"
    settings = {"JAX_PLATFORMS": "cpu"} if on_host else {"LIFTED_JAX_COMPILE": "always"}
    two_cores = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))] * on_host
    command, folder = [*two_cores, sys.executable, "-c", script, name], Path(__file__).parent.parent
    return json.loads(
        subprocess.check_output(command, cwd=folder, env=os.environ | settings).splitlines()[-1]
    )


def times(bench: Bench) -> None:
    """Seconds for one call, compiled on the default device and as the host would run it on two cores."""
    header("job", "host", "device", "host ÷ device", "the device's first call")
    for name, job in _JOBS.items():
        (_, host, _), (first, device, kind) = (
            _in_a_process(_time, name, on_host) for on_host in (True, False)
        )
        row(job.__doc__, host, device, host / device, first)
    print(f"\nThe device is {kind}.")


def shares(bench: Bench) -> None:
    """The share of each method's numerical time that is in compiled programs, with LIFTED_JAX_COMPILE=always."""
    header("method", "numerical seconds", "compiled")
    for name in _METHODS:
        compiled, numerical = _in_a_process(_share, name)
        row(name, numerical, f"{compiled / numerical:.0%}")


TABLES = times, shares
