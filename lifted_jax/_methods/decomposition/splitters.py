"""The two ways to make a lifted bound finer: by classes of ground variables, or by clusters of constants."""

import abc
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._errors import too_many_entries
from lifted_jax._lift.colouring import first_colourings, stable_colouring, subdivide
from lifted_jax._lift.domain_splitting import split_constants
from lifted_jax._lift.lifting import Lifted, lift
from lifted_jax._lift.orbits import Orbits, first_partition
from lifted_jax._lift.partition import Partition
from lifted_jax._lift.splitting import split_members
from lifted_jax._methods.decomposition.lifted_bound import LiftedBound, begin, refined
from lifted_jax._objectives.phase import Optimizer
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import check_time_for
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Saved

_AXIS_COST = 40  # of the first colourings, for each axis of a factor, in entries of elimination


@dataclass(frozen=True)
class Splitter(abc.ABC):
    """A way to refine a bound. It follows one of the split rules, and splits a `share` of the classes at once."""

    rule: str = "objective"
    optimizer: Optimizer = None
    share: float = 0.5

    @abc.abstractmethod
    def first(self, work: Workspace, clock: Clock) -> LiftedBound:
        """The coarsest structure that is worth optimising."""

    @abc.abstractmethod
    def split(self, bound: LiftedBound, work: Workspace, clock: Clock) -> LiftedBound | None:
        """A finer structure, if there is one within the limit."""

    @abc.abstractmethod
    def save(self, bound: LiftedBound) -> Saved: ...

    @abc.abstractmethod
    def restore(self, first: LiftedBound, saved: Saved, work: Workspace, clock: Clock) -> LiftedBound: ...

    def finest(self, bound: LiftedBound, work: Workspace, budget: int, clock: Clock) -> LiftedBound:
        """Splits as far as a budget allows, with no optimising."""
        within = work.varied(max_entries=budget)
        while not bound.finest and (finer := self.split(bound, within, clock)):
            bound = finer
        return bound


def _unties_all(lifted: Lifted) -> bool:
    return len(lifted.member_node) == len(lifted.sizes)


class VariableSplitter(Splitter):
    """Splits classes of the ground model's variables (thesis section 4.3)."""

    def _begin(self, work: Workspace, lifted: Lifted, member: Ints, clock: Clock) -> LiftedBound:
        ground = work.ground(clock)
        final_cost = min(ground.graph.cost, work.limit)
        finest = _unties_all(lifted)
        return begin(work, ground, lifted, member, self.optimizer, final_cost=final_cost, finest=finest)

    def first(self, work: Workspace, clock: Clock) -> LiftedBound:
        graph = work.graph(clock)
        check_time_for(_AXIS_COST * graph.degrees.sum(), clock)
        cost = 0
        for node in first_colourings(graph, work.maximised(graph)):
            clock.check()
            colouring = stable_colouring(graph, node, clock) if self.rule == "full" else node
            lifted, member = lift(graph, colouring)
            cost = lifted.cost
            if cost <= work.limit:
                clock.check()
                return self._begin(work, lifted, member, clock)
        raise too_many_entries(cost, work.limit)

    def _colourings(self, bound: LiftedBound, work: Workspace, clock: Clock) -> Iterator[Ints]:
        """Finer colourings to try, the boldest first."""
        graph = bound.named.graph
        # Once the structure is near the size of the ground model, more small steps only cost time.
        if 2 * bound.cost >= graph.cost or not bound.continuation.steps:
            yield stable_colouring(graph, bound.node, clock)
        regrets = bound.regrets()
        for share in (self.share, self.share / 5):
            leaving = split_members(
                bound.lifted, regrets, self.rule, share, work.rng(bound.continuation.steps)
            )
            yield subdivide(bound.node, leaving[bound.member])

    def split(self, bound: LiftedBound, work: Workspace, clock: Clock) -> LiftedBound | None:
        for node in self._colourings(bound, work, clock):
            clock.check()
            lifted, member = lift(bound.named.graph, node)
            if lifted.cost <= work.limit:
                clock.check()
                parent = np.zeros(len(lifted.sizes), np.int64)
                parent[node] = bound.node
                return refined(bound, work, bound.named, lifted, member, parent, _unties_all(lifted))
        return None

    def save(self, bound: LiftedBound) -> Saved:
        return bound.save() | {"node": bound.node}

    def restore(self, first: LiftedBound, saved: Saved, work: Workspace, clock: Clock) -> LiftedBound:
        if len(saved.get("node", ())) != len(first.member):
            return first
        lifted, member = lift(first.named.graph, subdivide(first.node, saved["node"]))
        if lifted.cost > work.limit:
            return first
        return self._begin(work, lifted, member, clock).restored(saved, work)


class DomainSplitter(Splitter):
    """Splits clusters of constants, with no grounding (thesis Algorithms 9 and 10)."""

    def _begin(self, work: Workspace, orbits: Orbits) -> LiftedBound:
        final_cost = min(orbits.population.cost(None), work.limit)
        return begin(work, orbits, *orbits.lifted, self.optimizer, final_cost=final_cost, finest=False)

    def first(self, work: Workspace, clock: Clock) -> LiftedBound:
        population = work.population(clock)
        assert population is not None
        base = population.base.cluster
        cost = 0.0
        for partition, layer in (first_partition(population), (Partition.within(base), 0 * base)):
            clock.check()
            cost = population.cost(partition)
            if cost <= work.limit:
                orbits = Orbits(population, partition, layer, work.maximised)
                cost = orbits.lifted[0].cost
                if cost <= work.limit:
                    clock.check()
                    return self._begin(work, orbits)
        raise too_many_entries(cost, work.limit)

    def split(self, bound: LiftedBound, work: Workspace, clock: Clock) -> LiftedBound | None:
        old = bound.named
        assert isinstance(old, Orbits)
        regrets = bound.regrets()
        for share in (self.share, self.share / 5):
            clock.check()
            leaving = split_constants(old, regrets, self.rule, share, work.rng(bound.continuation.steps))
            if not leaving.any():
                return None
            orbits = old.cut(leaving, work.maximised, work.limit)
            if orbits and orbits.lifted[0].cost <= work.limit:
                assert orbits.parent is not None
                clock.check()
                return refined(bound, work, orbits, *orbits.lifted, orbits.parent, finest=False)
        return None

    def save(self, bound: LiftedBound) -> Saved:
        assert isinstance(bound.named, Orbits)
        return bound.save() | {"cuts": np.array(bound.named.cuts, np.uint8)}

    def restore(self, first: LiftedBound, saved: Saved, work: Workspace, clock: Clock) -> LiftedBound:
        """Rebuilds a saved bound. Each cut is made again in turn, since the order of the nodes follows from theirs."""
        orbits = first.named
        assert isinstance(orbits, Orbits)
        for bits in saved.get("cuts", ()):
            clock.check()
            leaving = np.unpackbits(bits, count=len(orbits.partition.cluster))
            orbits = orbits.cut(leaving, work.maximised, work.limit)
            if not orbits:
                return first
        return (
            self._begin(work, orbits).restored(saved, work) if orbits.lifted[0].cost <= work.limit else first
        )
