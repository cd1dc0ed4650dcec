"""The sampler's speed, beside two peers."""

import gzip
import math
import time
from collections.abc import Callable

import numpy as np
from harness import Bench, header, row

import lifted_jax as lj
from lifted_jax._methods.search.colouring import colours
from lifted_jax._methods.search.sampler import Sampler
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Problem, Workspace

_CHAINS = 64
Run = Callable[[np.ndarray], object]  # sweeps once for each inverse temperature


def _rate(run: Run, updates: int, coldness: tuple[float, float], sweeps: int) -> float:
    """Millions of updates a second, once it has compiled."""
    schedule = np.geomspace(*coldness, sweeps)
    run(schedule)
    begin = time.perf_counter()
    run(schedule)
    return sweeps * updates / (time.perf_counter() - begin) / 1e6


def _dwave(edges: np.ndarray, coupling: float) -> Run:
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    model = dimod.BQM.from_ising({}, dict.fromkeys(map(tuple, edges.tolist()), -coupling))
    return lambda betas: SimulatedAnnealingSampler().sample(
        model, beta_schedule_type="custom", beta_schedule=betas, seed=0
    )


def _thrml(edges: np.ndarray, coupling: float, colour: np.ndarray) -> Run:
    """Its program has one temperature, which does not change its speed."""
    import jax
    import jax.numpy as jnp
    from thrml import Block, SamplingSchedule, SpinNode, sample_states
    from thrml.models import IsingEBM, IsingSamplingProgram

    nodes = [SpinNode() for _ in colour]
    pairs, weights = [(nodes[a], nodes[b]) for a, b in edges], jnp.full(len(edges), coupling)
    blocks = [Block([nodes[v] for v in np.flatnonzero(colour == own)]) for own in np.unique(colour)]
    program = IsingSamplingProgram(
        IsingEBM(nodes, pairs, jnp.zeros(len(nodes)), weights, jnp.array(0.2)), blocks, []
    )
    start = [jnp.zeros(len(block.nodes), bool) for block in blocks]

    def chains(sweeps: int, keys: jax.Array) -> list:
        schedule = SamplingSchedule(sweeps, 1, 1)
        return jax.vmap(lambda key: sample_states(key, program, schedule, start, [], [Block(nodes)]))(keys)

    compiled, keys = jax.jit(chains, static_argnums=0), jax.random.split(jax.random.key(0), _CHAINS)
    return lambda betas: jax.block_until_ready(compiled(len(betas), keys))


def _row(name: str, edges: np.ndarray, coupling: float, coldness: tuple[float, float]) -> None:
    count, clock, rng = int(edges.max()) + 1, Clock(math.inf), np.random.default_rng(0)
    model = lj.FactorGraph([2] * count, [lj.Factors(edges, coupling * (2 * np.eye(2) - 1))])
    work = Workspace(Problem(model, "sum", None, 0))
    graph = work.graph(clock)
    sampler, states = (
        Sampler(graph, work.potentials(graph), clock, True),
        rng.integers(2, size=(count, _CHAINS)),
    )

    def ours(metropolis: bool) -> Run:
        return lambda betas: sampler.sweep(states, 1 / betas, rng, clock, metropolis=metropolis)

    row(
        name,
        *(_rate(ours(metropolis), count * _CHAINS, coldness, 1000) for metropolis in (False, True)),
        _rate(_dwave(edges, coupling), count, coldness, 5000),
        _rate(_thrml(edges, coupling, colours(graph, clock)), count * _CHAINS, coldness, 50),
    )


def flips(bench: Bench) -> None:
    """Millions of attempted flips a second. Ours and THRML run 64 chains, and dwave-samplers one."""
    header("Model", "Gibbs", "Metropolis", "dwave-samplers", "THRML")
    index = np.arange(12**3).reshape(12, 12, 12)
    cube = np.concatenate([np.c_[index.ravel(), np.roll(index, 1, axis).ravel()] for axis in range(3)])
    _row("12³ Ising, critical", cube, 1.0, (0.2217, 0.2217))
    for name in "G1", "G55":
        with gzip.open(bench.shared / f"data/optimisation/{name}.cut.gz", "rt") as file:
            edges = np.loadtxt(file, int, skiprows=1)[:, :2] - 1
        _row(f"{name}, annealed", edges, -1.0, (0.1, 3.0))


TABLES = [flips]
