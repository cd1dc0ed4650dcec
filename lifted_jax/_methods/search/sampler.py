"""The one sampler: chromatic Gibbs sweeps of a population of chains, each at its own temperature.

This module loads JAX only for sweeps that are compiled.
"""

import itertools
import math
import sys
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, runs, starts
from lifted_jax._ground.graph import CLAUSAL, Graph, Kind
from lifted_jax._methods.search import conditionals
from lifted_jax._methods.search.colouring import colours
from lifted_jax._methods.search.conditionals import Conditionals, Edges, Wanted, conditionals_of
from lifted_jax._runtime import pace
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._runtime.placement import has_accelerator, prefers_compiled
from lifted_jax._solve import tuning

# The kinds of block that it takes. Single moves could not cross the hard tables that otherwise stand for a count.
KINDS = CLAUSAL | {Kind.COUNT}
CHAINS = 8  # fill a CPU's vector of float32
_MOST_ENTRIES = 3e7  # in the rows of all tables once they are padded, unless padding is the lesser part


class Swept(NamedTuple):
    """What some sweeps gave.

    Attributes:
        states: By variable and chain, after the last sweep.
        residual: For each chain, the share of its variables that did not end where they began.
        marginals: By state of the graph and chain, the conditional probability averaged over the sweeps.
        scores: By sweep and chain, how far the score has risen since the call began. Like `marginals`, it is None
            unless it was asked for.
    """

    states: Ints
    residual: Floats
    marginals: Floats | None
    scores: Floats | None


def has_time_to_compile(clock: Clock) -> bool:
    """Whether compiled sweeps would make up, in the time that is left, for loading JAX and compiling them."""
    return clock.remaining > tuning.ANNEALING_COMPILES["jax" in sys.modules]


class Sampler:
    """A ground graph laid out for Gibbs sampling. A chain that keeps the hard constraints goes on keeping them.

    Its sweeps are compiled where that is preferred, or where it `may_load_jax`.
    """

    def __init__(self, graph: Graph, potentials: Floats, clock: Clock, may_load_jax: bool = False) -> None:
        colour = colours(graph, clock)
        self.graph, self.potentials, self.may_load_jax = graph, potentials, may_load_jax
        self._variables = np.argsort(colour, kind="stable")  # by place
        self._places = np.argsort(self._variables)
        self._bounds = starts(np.bincount(colour))
        self._whole, self._rows = conditionals_of(graph, potentials, self._places)

    @staticmethod
    def suits(graph: Graph) -> bool:
        """Whether there are factors, the wide ones are on binary variables, and the padded rows are not too many."""
        if not graph.blocks or any(
            (graph.sizes[block.scopes] != 2).any() for block in graph.blocks if block.wide
        ):
            return False
        axes = [
            (block.templates.size, size) for block in graph.blocks if not block.wide for size in block.shape
        ]
        padded = (len(graph.sizes) + sum(entries / size for entries, size in axes)) * graph.sizes.max()
        return padded <= max(_MOST_ENTRIES, 2 * (len(graph.unary) + sum(entries for entries, _ in axes)))

    @property
    def is_ising(self) -> bool:
        """Whether a sweep is just matrix products, which makes many chains cheap."""
        return self._whole.edges is None

    @cached_property
    def work(self) -> int:
        """The operations in one sweep by one chain."""
        entries = (self._whole.weights.nnz + 4 * len(self._places)) * int(self.graph.sizes.max())
        return 100 * len(self._bounds) + entries

    def affordable(self, wanted: float, chains: int, clock: Clock) -> int:
        """How many of the wanted sweeps surely fit in the time left. It is at least one."""
        return int(pace.affordable(clock, "gibbs", chains * self.work, wanted))

    def sweep(
        self,
        states: Ints,
        temperatures: Floats,
        rng: np.random.Generator,
        clock: Clock,
        marginals: bool = False,
        scores: bool = False,
        metropolis: bool = False,
    ) -> Swept:
        """Sweeps the columns of `states` once for each row of `temperatures`: one number, or one for each chain.

        With `metropolis`, binary models take that rule. It anneals about twice as fast, but a variable that nothing
        sways flips in every sweep, so it is no way to draw samples.
        """
        wanted = Wanted(marginals, scores, metropolis and self._whole.unary.ndim == 2)
        temperatures = np.asarray(temperatures, self._whole.unary.dtype).reshape(len(temperatures), -1)
        work = self.work * states.shape[1]
        with pace.measuring(clock, "gibbs", work * len(temperatures)), clock.timing("optimise"):
            chains, total, gains = self._run(self._chains(states), temperatures, wanted, rng, clock)
        after, mean = chains[self._places].astype(np.int64), None
        if marginals:
            variable, state = runs(0, self.graph.sizes)
            mean = total[state, self._places[variable]] / total.sum(0)[self._places[variable]]
        return Swept(after, (after != states).mean(0), mean, gains.cumsum(0) if scores else None)

    def _run(
        self, chains: np.ndarray, temperatures: Floats, wanted: Wanted, rng: np.random.Generator, clock: Clock
    ) -> tuple[np.ndarray, Floats, Floats]:
        if (self.may_load_jax or prefers_compiled()) and not clock.compiling_is_over:
            with clock.timing(None):
                compiled = self._on_device
            try:
                return compiled.run(chains, temperatures, wanted, rng, clock)
            except OutOfTime:
                if not clock.compiling_is_over:
                    raise
        return self._on_host(chains, temperatures, wanted, rng, clock)

    def _chains(self, states: Ints) -> np.ndarray:
        """The states by place, with the counts that they give."""
        _, weights, edges = self._whole
        reader = weights if edges is None else edges.strides
        chains = np.zeros((reader.shape[1], states.shape[1]), reader.dtype)
        chains[: len(states)] = states[self._variables]
        if edges and edges.step is not None:
            np.add.at(chains, edges.counter, edges.step * chains[edges.owner])
        return chains

    @cached_property
    def _classes(self) -> list[tuple[slice, Conditionals]]:
        """The places of each colour, and their conditionals."""
        found = []
        for first, end in itertools.pairwise(self._bounds.tolist()):
            unary, weights, edges = (
                self._whole.unary[first:end],
                self._whole.weights[first:end],
                self._whole.edges,
            )
            if edges:
                own = slice(*self._whole.weights.indptr[[first, end]])
                edges, weights = Edges(*(a if a is None else a[own] for a in edges)), weights[:, own]
                edges = edges if edges.owner is None else edges._replace(owner=edges.owner - first)
            is_dense = weights.nnz > conditionals.DENSE * math.prod(weights.shape)
            found.append(
                (slice(first, end), Conditionals(unary, weights.toarray() if is_dense else weights, edges))
            )
        return found

    def _on_host(
        self,
        chains: np.ndarray,
        temperatures: Floats,
        wanted: Wanted,
        rng: np.random.Generator,
        clock: Clock,
    ) -> tuple[np.ndarray, Floats, Floats]:
        shape, is_binary = (len(self._places), chains.shape[1]), self._whole.unary.ndim == 2
        total = np.zeros((2 if is_binary else self._whole.unary.shape[2], *shape * wanted.marginals))
        gains = np.zeros((len(temperatures), shape[1]))
        for temperature, gain in zip(temperatures, gains, strict=True):
            clock.check()
            bits = rng.bit_generator.random_raw(math.prod(shape) // 2 + 1).view(np.uint32)
            bits = bits[: math.prod(shape)].reshape(shape)
            if wanted.metropolis:
                noise = conditionals.metropolis_noise(bits, chains[: shape[0]], temperature, np)
            else:
                noise = conditionals.noise(bits, is_binary, temperature, np)
            for own, part in self._classes:
                scores = conditionals.log_conditionals(part, self._rows, chains)
                new = conditionals.drawn_states(scores, noise[own], temperature, np)
                if (edges := part.edges) and edges.step is not None:
                    chains[edges.counter] += edges.step * (new - chains[own])[edges.owner]
                if wanted.scores:
                    gain += conditionals.gains(scores, chains[own], new, np).sum(0, dtype=float)
                chains[own] = new
                if wanted.marginals:
                    total[:, own] += conditionals.probabilities(scores, temperature, np)
        return chains, total, gains

    @cached_property
    def _on_device(self) -> Any:
        from lifted_jax._methods.search.compiled_sweeps import CompiledSweeps  # loads JAX
        from lifted_jax._methods.search.serial_sweeps import SerialSweeps

        if has_accelerator():
            return CompiledSweeps(self._whole, self._rows, self._bounds)
        return SerialSweeps(self._whole, self._rows, self.graph.sizes[self._variables])
