"""A family of fully factorised distributions, in which the variables of one node share theirs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, runs, totals
from lifted_jax._ground.scoring import total
from lifted_jax._lift.orbits import Orbits
from lifted_jax._methods.mean_field.ascent import Ascent
from lifted_jax._methods.mean_field.monomials import Monomials, ground_monomials
from lifted_jax._methods.mean_field.tied_monomials import corrections, tied_monomials
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, Layout, NamedGraph, Trust
from lifted_jax._solve.problem import Workspace

_LEAST_LOGIT = -1e3  # its exponential is 0, and unlike -inf it can be averaged


@dataclass(frozen=True, eq=False)
class VariationalFamily:
    """The distributions with one factor a node. Vectors are over the nodes' states, unless named `graph_`."""

    named: NamedGraph
    node: Ints
    ascent: Ascent
    graph_logits: Floats
    graph_maximised: Bools

    @staticmethod
    def of(work: Workspace, orbits: Orbits | None, clock: Clock) -> "VariationalFamily":
        """The family with a node for each orbit or, given no orbits, for each ground variable."""
        named = orbits or work.ground(clock)
        graph = named.graph
        potentials = work.potentials(graph)
        if orbits:
            population = orbits.population
            terms = work.once(
                "corrections", lambda: [corrections(population, dense, clock) for dense in population.dense]
            )
            monomials, node = tied_monomials(orbits, terms, potentials)
        else:
            monomials = ground_monomials(graph, potentials)
            node = np.arange(len(graph.sizes))
        clock.check()
        ascent = Ascent(monomials, potentials, growing=orbits is not None)
        logits = np.maximum(potentials[graph.unary], _LEAST_LOGIT)
        return VariationalFamily(named, node, ascent, logits, np.repeat(work.maximised(graph), graph.sizes))

    @property
    def monomials(self) -> Monomials:
        return self.ascent.monomials

    @property
    def tied(self) -> bool:
        return isinstance(self.named, Orbits)

    @property
    def cost(self) -> int:
        return len(self.monomials.states) + len(self.monomials.state_node)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.named, self.monomials.first_state[self.node])

    @cached_property
    def _pooled_state(self) -> Ints:
        """The place of each state of the graph among the nodes' states."""
        return runs(self.layout.first, self.named.graph.sizes)[1]

    def pool(self, by_state: Floats) -> Floats:
        """The mean over each node's variables."""
        graph = self.named.graph
        copies = np.repeat(graph.copies, graph.sizes)
        count = len(self.monomials.state_node)
        summed = totals(self._pooled_state, copies * by_state, count)
        return summed / np.maximum(totals(self._pooled_state, copies, count), 1)

    @cached_property
    def logits(self) -> Floats:
        """The logits that the unary tables alone give."""
        return self.pool(self.graph_logits)

    @cached_property
    def maximised(self) -> Bools:
        return self.pool(self.graph_maximised) > 0

    def rounded(self, logits: Floats, support: Bools) -> Bools:
        """The most probable state of each node."""
        return self.monomials.most_probable(np.where(support, logits, -np.inf))

    def states(self, chosen: Bools) -> Ints:
        return np.flatnonzero(chosen) - self.monomials.first_state[:-1]

    def score(self, chosen: Bools) -> tuple[float, float]:
        """The score of the world with these states, and its rounding allowance."""
        return total([self.ascent.coefficients[self.monomials.within(chosen)]])

    def marginals(self, log_q: Floats, merit: float) -> Beliefs:
        """The marginals of q. Tied variables share their neighbours' field, but each has its own evidence."""
        if not self.tied:
            return Beliefs(self.layout, np.exp(log_q), "mean-field", Trust.MEAN_FIELD, merit)
        graph = self.named.graph
        variable = runs(0, graph.sizes)[0]
        logits = (log_q - self.logits)[self._pooled_state] + self.graph_logits
        mass = np.exp(logits - np.maximum.reduceat(logits, graph.first_state[:-1])[variable])
        mass /= np.bincount(variable, mass)[variable]
        return Beliefs(Layout(self.named, graph.first_state), mass, "mean-field", Trust.MEAN_FIELD, merit)

    def assignment(self, chosen: Bools) -> Beliefs:
        return Beliefs(self.layout, np.where(self.maximised, chosen, np.nan), "search")
