"""Hard constraints as penalties, which tempered chains can cross.

A world that breaks none keeps its score. So the model's Z is the penalised one's, times the chance of breaking none.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._ground.graph import Block, Graph, Kind
from lifted_jax._methods.search.population import Population, scores_of
from lifted_jax._methods.search.sampler import Sampler
from lifted_jax._runtime.clock import Clock

_BROKEN = 0.3  # constraints in a chain at the end, on average. Fewer would spend the sweeps on frozen chains
_LEAST_PENALTY = 2.0
_MOST_CHANGE = 2.0  # nats, or half of the penalty, from one cooling to the next


def _nearest_allowed(block: Block, entries: Floats) -> tuple[Floats, Floats]:
    """What stands for each entry of a block's templates before its penalty, and how many times it is penalised.

    A count is penalised for each step to the nearest that is allowed, which leads the chains there. A table's zero
    stands in for the mean of its other entries, so the table's scale does not matter.
    """
    allowed = np.isfinite(entries)
    finite = np.where(allowed, entries, 0.0)
    if block.kind is not Kind.COUNT:
        return (finite.sum(1) / np.maximum(allowed.sum(1), 1))[:, None] + 0 * finite, 1.0 - allowed
    count = np.arange(width := entries.shape[1])
    below = np.maximum.accumulate(np.where(allowed, count, -2 * width), 1)
    above = np.minimum.accumulate(np.where(allowed, count, 3 * width)[:, ::-1], 1)[:, ::-1]
    nearest = np.where(count - below < above - count, below, above)
    return np.take_along_axis(finite, nearest.clip(0, width - 1), 1), abs(nearest - count).astype(float)


@dataclass(frozen=True, eq=False)
class Penalised:
    """A graph in which each zero of a factor has a new form, worth `bases - penalty * faults`.

    The unary tables keep their zeros, which no chain needs to cross.
    """

    graph: Graph
    bases: Floats
    faults: Floats
    constraints: int  # the factors that have a zero

    @staticmethod
    def of(graph: Graph, potentials: Floats) -> "Penalised":
        bases, faults, blocks, constraints = [potentials], [np.zeros(len(potentials))], [], 0
        for block in graph.blocks:
            forms = block.templates.reshape(len(block.templates), -1).copy()
            if (zeros := np.isneginf(entries := potentials[forms])).any():
                base, fault = _nearest_allowed(block, entries)
                forms[zeros] = sum(map(len, bases)) + np.arange(zeros.sum())
                bases.append(base[zeros])
                faults.append(fault[zeros])
                constraints += int(zeros.sum(1).astype(bool)[block.template].sum())
                block = replace(block, templates=forms.reshape(block.templates.shape))
            blocks.append(block)
        graph = replace(graph, blocks=tuple(blocks)) if constraints else graph
        return Penalised(graph, np.concatenate(bases), np.concatenate(faults), constraints)

    @property
    def first_penalty(self) -> float:
        """A penalty at which few constraints are broken, if each is as easy to break as to keep."""
        return math.log(max(self.constraints, 1) / _BROKEN) + 1

    def sampler(self, penalty: float, clock: Clock) -> Sampler:
        return Sampler(self.graph, self.bases - penalty * self.faults, clock, True)

    def broken(self, states: Ints) -> Floats:
        """How many times each column of `states` is penalised."""
        return scores_of(self.graph, self.faults, states) if self.constraints else np.zeros(states.shape[1])

    def kept(self, population: Population) -> Population:
        """The population of the model itself, in which a chain that breaks a constraint has no weight."""
        is_broken = self.broken(population.states).reshape(population.log_weights.shape) > 0
        return replace(population, log_weights=np.where(is_broken, -np.inf, population.log_weights))

    def next_penalty(self, penalty: float, population: Population) -> float:
        """The penalty for the next cooling, given where one at this penalty ended."""
        broken = population.shares() @ self.broken(population.states)
        most = max(_MOST_CHANGE, penalty / 2)
        change = np.clip(math.log(max(broken, 1 / len(population.scores)) / _BROKEN) / 2, -most, most)
        return max(penalty + float(change), _LEAST_PENALTY)
